"""A library's parser, for a block of CSV with nothing unusual in it."""

import warnings
from collections.abc import Sequence

import numpy as np
import orjson

from nexplain_cli.engine.arrays import Array
from nexplain_cli.readers.tables.csv.shape import CsvShape

Parsed = tuple[Array, dict[int, Sequence[str]]]


def parse_plain(lines: list[str], shape: CsvShape, features: list[int], texts: list[int]) -> Parsed | None:
    """The features' values, and the cells of the columns in `texts`. A feature among those is left at 0."""
    numeric = set(features) - set(texts)
    if '"' in "".join(lines):
        return None
    only_numbers = len(numeric) == len(features) and shape.delimiter == ","
    if only_numbers and (numbers := _as_json(lines, shape.width)) is not None:
        return numbers.take(features, axis=1), {place: _cells_at(lines, place, shape.width) for place in texts}
    fields = [(str(place), "f8" if place in numeric else "O") for place in range(shape.width)]
    try:
        with warnings.catch_warnings(action="error"):
            table = np.loadtxt(
                lines,
                dtype=np.float64 if len(numeric) == len(fields) else fields,
                delimiter=None if shape.delimiter == " " else shape.delimiter,
                comments=None,
                ndmin=2 if len(numeric) == len(fields) else 1,
            )
    except (ValueError, UserWarning):
        return None
    if table.ndim == 2 and table.shape[1] != len(fields):
        return None
    if table.ndim == 2:
        values = table.take(features, axis=1)
    else:
        values = np.column_stack(
            [table[str(place)] if place in numeric else np.zeros(len(table)) for place in features]
        )
    if not np.isfinite(values).all():
        return None
    return values, {place: table[str(place)].tolist() for place in texts}


def _cells_at(lines: list[str], place: int, width: int) -> list[str]:
    """Split from the nearer end."""
    after = width - place
    if place < after:
        return [line.split(",", place + 1)[place] for line in lines]
    return [line.rsplit(",", after)[-after] for line in lines]


def _as_json(lines: list[str], width: int) -> Array | None:
    """Most tables of numbers are JSON but for their brackets, and orjson parses that three times faster than NumPy."""
    try:
        # A null ends each line, and becomes NaN: if those fill the last column alone, every line has the right width.
        numbers = np.fromiter(orjson.loads(f"[{',null,'.join(lines)},null]"), np.float64).reshape(len(lines), width + 1)
    except (ValueError, TypeError):
        return None
    return numbers if np.isfinite(numbers[:, :width]).all() else None
