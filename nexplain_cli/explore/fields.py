"""The page's field for each column: a menu of levels, or a slider over the data."""

import math
from typing import Any

import numpy as np

from nexplain_cli.core.categories import GAPS
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.schema import Schema


def fields(schema: Schema, rows: RowStore) -> list[dict[str, Any]]:
    if schema.kind == "image":
        return []
    if schema.kind == "text":
        return [{"name": name, "group": None, "is_text": True} for name in schema.columns]
    spans = [
        (np.fmin.reduce(block.values), np.fmax.reduce(block.values), (block.values % 1 > 0).any(axis=0))
        for block in rows
    ]
    lows, highs, fractions = zip(*spans, strict=True)
    # A column may have nothing but gaps.
    low, high = np.nan_to_num([np.fmin.reduce(lows), np.fmax.reduce(highs)]).tolist()
    whole = ~np.any(fractions, axis=0)
    group_of = {column: name for name, columns in schema.members if name in schema.groups for column in columns}

    def choices(n: int) -> dict[str, Any]:
        if n in schema.categories:
            return {"levels": schema.categories[n].levels}
        if n in schema.indices:
            return {"min": schema.indices[n].start, "max": schema.indices[n].stop - 1, "step": 1, "is_index": True}
        return _slider(low[n], high[n], whole[n])

    return [
        {"name": name, "group": group_of.get(n)}
        | choices(n)
        | ({"gap": _gap_text(schema, n)} if n in schema.fillable else {})
        | ({"fill": schema.written(n, schema.fills[n])} if n in schema.fills else {})
        | ({"held": True} if n in schema.aux_inputs else {})
        for n, name in enumerate(schema.columns)
    ]


def _gap_text(schema: Schema, column: int) -> str | None:
    """What `--set` reads as missing: nothing, unless that is a level."""
    category = schema.categories.get(column)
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
