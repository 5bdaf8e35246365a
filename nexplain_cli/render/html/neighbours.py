"""A row beside its nearest training rows, as the cells of a table with a line of headers."""

import numpy as np

from nexplain_cli.core.results.report import Case
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.render.digits import number, row_title
from nexplain_cli.render.safe_text import shortened

MOST_COLUMNS, LONGEST_CELL, LONGEST_TEXT = 10, 30, 400


def neighbour_table(case: Case, schema: Schema) -> list[list[str]]:
    assert case.nearest is not None
    rows, said = case.nearest.rows, case.nearest.predictions
    names = [row_title(n, None if rows.ids is None else rows.ids[k]) for k, n in enumerate(rows.numbers)]
    outcomes = [] if rows.labels is None else [["Label", _labels(case.row)[0], *_labels(rows)]]
    outcomes += [] if said is None else [["Predicted", *map(_cell, said)]]
    if schema.kind == "text":
        texts = [shortened(" | ".join(each), LONGEST_TEXT) for each in rows.values]
        columns = [["Training", *names], *([line[0], *line[2:]] for line in outcomes), ["Text", *texts]]
        return list(map(list, zip(*columns, strict=True)))
    written = schema.as_written(np.vstack([case.row.values, rows.values]))
    leading = np.argsort(-abs(case.explanation.scores[0]), kind="stable")
    shown = [column for feature in leading for column in schema.members[feature][1]][:MOST_COLUMNS]
    lines = [[shortened(schema.columns[n], LONGEST_CELL), *(_cell(row[n]) for row in written)] for n in shown]
    return [["", "This row", *(f"Training {name[0].lower()}{name[1:]}" for name in names)], *lines, *outcomes]


def _labels(rows: Rows) -> list[str]:
    return [""] * len(rows) if rows.labels is None else [_cell(", ".join(each)) for each in rows.labels]


def _cell(value: str | float | None) -> str:
    return "missing" if value is None else shortened(value, LONGEST_CELL) if isinstance(value, str) else number(value)
