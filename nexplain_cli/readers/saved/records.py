"""From lists of JSON records to columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.engine.arrays import Array

Record = Mapping[str, Any]


def column_of(records: Sequence[Record], key: str, dtype: type = object) -> Array | None:
    return np.array([record[key] for record in records], dtype) if key in records[0] else None


def padded(lines: Sequence[Sequence[Any]], filler: Any, dtype: type) -> Array:
    width = max(map(len, lines))
    return np.array([[*line, *[filler] * (width - len(line))] for line in lines], dtype)


def warnings_of(document: Record) -> tuple[Diagnostic, ...]:
    return tuple(
        Diagnostic(each["code"], each["message"], tuple(each["rows"]), each["count"]) for each in document["warnings"]
    )
