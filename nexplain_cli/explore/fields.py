"""The page's field for each column: a menu of levels, or a slider over the data."""

import math
from typing import Any

import numpy as np

from nexplain_cli.core.inputs.features import Features
from nexplain_cli.core.row_store import RowStore


def fields(layout: Features, rows: RowStore) -> list[dict[str, Any]]:
    lows, highs, wholes = zip(
        *((block.values.min(axis=0), block.values.max(axis=0), (block.values % 1 == 0).all(axis=0)) for block in rows),
        strict=True,
    )
    spans = zip(np.min(lows, axis=0).tolist(), np.max(highs, axis=0).tolist(), np.all(wholes, axis=0), strict=True)
    group_of = {column: name for name, columns in layout.members if name in layout.groups for column in columns}
    return [
        {"name": name, "group": group_of.get(n)}
        | ({"levels": layout.categories[n].levels} if n in layout.categories else _slider(*span))
        for n, (name, span) in enumerate(zip(layout.columns, spans, strict=True))
    ]


def _slider(low: float, high: float, whole: bool) -> dict[str, float]:
    """Round steps, from 100 to 1,000 of them, over the range of the data."""
    if low == high:
        low, high = low - max(1, abs(low) / 2), high + max(1, abs(low) / 2)
    power = max(math.floor(math.log10(high / 2 - low / 2) + math.log10(2)) - 2, 0 if whole else -300)
    step = float(f"1e{power}")
    return {
        "min": float(f"{math.floor(low / step)}e{power}"),
        "max": float(f"{math.ceil(high / step)}e{power}"),
        "step": step,
    }
