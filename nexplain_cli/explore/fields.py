"""The page's field for each column: a menu of levels, or a slider over the data."""

import math
from typing import Any

import numpy as np

from nexplain_cli.core.inputs.features import Features
from nexplain_cli.core.inputs.gaps import GAPS
from nexplain_cli.core.row_store import RowStore


def fields(layout: Features, rows: RowStore) -> list[dict[str, Any]]:
    if layout.medium == "image":
        return []
    if layout.medium == "text":
        return [{"name": name, "group": None, "is_text": True} for name in layout.columns]
    spans = [
        (np.fmin.reduce(block.values), np.fmax.reduce(block.values), (block.values % 1 > 0).any(axis=0))
        for block in rows
    ]
    lows, highs, fractions = zip(*spans, strict=True)
    # A column may have nothing but gaps.
    low, high = np.nan_to_num([np.fmin.reduce(lows), np.fmax.reduce(highs)]).tolist()
    whole = ~np.any(fractions, axis=0)
    group_of = {column: name for name, columns in layout.members if name in layout.groups for column in columns}

    def choices(n: int) -> dict[str, Any]:
        if n in layout.categories:
            return {"levels": layout.categories[n].levels}
        if n in layout.indices:
            return {"min": layout.indices[n].start, "max": layout.indices[n].stop - 1, "step": 1, "is_index": True}
        return _slider(low[n], high[n], whole[n])

    return [
        {"name": name, "group": group_of.get(n)}
        | choices(n)
        | ({"gap": _gap_text(layout, n)} if n in layout.fillable else {})
        | ({"fill": layout.written(n, layout.fills[n])} if n in layout.fills else {})
        | ({"held": True} if n in layout.held else {})
        for n, name in enumerate(layout.columns)
    ]


def _gap_text(layout: Features, column: int) -> str | None:
    """What `--set` reads as missing: nothing, unless that is a level."""
    category = layout.categories.get(column)
    return next((text for text in sorted(GAPS) if not category or math.isnan(category.code(text, True))), None)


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
