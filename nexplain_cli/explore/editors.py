"""How the page shows a row and lets it be changed. It chooses by the kind of input here, and nowhere else."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nexplain_cli.core.categories import GAPS
from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.errors import InputError, listed, option
from nexplain_cli.readers.tables.selection import parse_changes, with_changes


class Editor:
    """Each column is a menu of levels, or a slider over the data."""

    edits_by_option = True  # A command repeats the page's edits with `set`.

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    def values(self, row: Rows) -> list[Any]:
        return self.schema.as_written(row.values)[0]

    def changes(self, assignments: Sequence[str]) -> dict[int, float]:
        """Returns the columns' new values. Each assignment is NAME=VALUE."""
        return parse_changes(assignments, self.schema)

    def edited(self, row: Rows, assignments: Sequence[str]) -> Rows:
        return with_changes(row, self.changes(assignments))

    def fields(self, rows: RowStore) -> list[dict[str, Any]]:
        schema = self.schema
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


class TextEditor(Editor):
    edits_by_option = False

    def changes(self, assignments: Sequence[str]) -> dict[int, float]:
        return {}

    def edited(self, row: Rows, assignments: Sequence[str]) -> Rows:
        """A text is taken exactly as it is."""
        columns, values = self.schema.columns, row.values.copy()
        for assignment in assignments:
            if not (names := [name for name in columns if assignment.startswith(f"{name}=")]):
                raise InputError(f"expected NAME=TEXT, where NAME is one of: {listed(columns)}.")
            name = max(names, key=len)
            values[0, columns.index(name)] = assignment[len(name) + 1 :]
        return replace(row, values=values)

    def fields(self, rows: RowStore) -> list[dict[str, Any]]:
        return [{"name": name, "group": None, "is_text": True} for name in self.schema.columns]


class ImageEditor(Editor):
    """An image is only shown."""

    def values(self, row: Rows) -> list[Any]:
        return []

    def changes(self, assignments: Sequence[str]) -> dict[int, float]:
        return {}

    def fields(self, rows: RowStore) -> list[dict[str, Any]]:
        return []


EDITORS: dict[str, type[Editor]] = {"text": TextEditor, "image": ImageEditor}


def editor_for(model: Model) -> Editor:
    if editor := EDITORS.get(model.schema.kind):
        return editor(model.schema)
    if model.resize:
        raise InputError(
            f"the page has a field for each step, so its rows need one length. Give {option('window')} too."
        )
    if model.medium.parts or not model.schema.numeric:
        raise InputError(
            f"the page shows tables, texts and images, and this model reads {model.schema.kind} data. "
            f"Use contrib or feature-importance with {option('plot')}."
        )
    return Editor(model.schema)


def _gap_text(schema: Schema, column: int) -> str | None:
    """Returns a text that is read as missing in this column: the empty one, unless that is a level."""
    category = schema.categories.get(column)
    return next((text for text in sorted(GAPS) if not category or math.isnan(category.code(text, True))), None)


def _slider(low: float, high: float, whole: bool) -> dict[str, float]:
    """Returns from 100 to 1,000 round steps over the range of the data."""
    if low == high:
        low, high = low - max(1, abs(low) / 2), high + max(1, abs(low) / 2)
    power = max(math.floor(math.log10(high / 2 - low / 2) + math.log10(2)) - 2, 0 if whole else -300)
    step = float(f"1e{power}")
    return {
        "min": float(f"{math.floor(low / step)}e{power}"),
        "max": float(f"{math.ceil(high / step)}e{power}"),
        "step": step,
    }
