"""Predictions for the terminal."""

from collections.abc import Iterable, Sequence

import numpy as np
from rich.text import Text

from nexplain_cli.core.results.predictions import Predictions
from nexplain_cli.render.lines import largest_first
from nexplain_cli.render.tables.page import COLUMN_WIDTH, Column, Page, Screen, get_all, width_of
from nexplain_cli.render.text import Digits, number, printable, row_title
from nexplain_cli.render.views import views_of_predictions

ROWS_SHOWN, IMAGES_SHOWN, CLASSES_SHOWN = 20, 5, 5
WORDS = ("text", "id", "prediction")  # The other columns hold numbers.


def prediction_table(blocks: Iterable[Predictions], threshold: float | None, screen: Screen) -> bytes:
    rows: list[tuple[Predictions, int]] = []
    count = 0
    for block in blocks:
        rows += [(block, n) for n in range(min(len(block.outputs), ROWS_SHOWN - len(rows)))]
        count += len(block.outputs)
    page, views, names = Page(screen), views_of_predictions(block), block.names
    page.heading(f"Predictions: {block.task.removesuffix('-model')} model", {"threshold": threshold})
    if block.answers is not None:
        for row in rows:
            _show_answer(page, *row)
        page.left_out(len(rows), count, "rows", get_all())
    elif block.listed:
        _show_listed(page, rows, count)
    elif views.lists_likeliest and block.probabilities is not None and len(names) > CLASSES_SHOWN:
        for row in rows[:IMAGES_SHOWN]:
            _show_likeliest(page, *row)
        shown = (
            f"{len(rows[:IMAGES_SHOWN])} of {count:,} rows, and the {CLASSES_SHOWN} likeliest of {len(names):,} classes"
        )
        page.line(f"Showing {shown}. {get_all()}", "dim")
    elif (fit := _show_outputs(page, rows, views.prints_inputs)) < len(names) or len(rows) < count:
        page.line(f"Showing {len(rows)} of {count:,} rows and {fit} of {len(names):,} outputs. {get_all()}", "dim")
    return page.finish()


def _show_outputs(page: Page, rows: Sequence[tuple[Predictions, int]], with_texts: bool) -> int:
    """Returns how many outputs fit."""
    first, width = rows[0][0], page.screen.width
    columns = {"row": [str(block.rows.numbers[n]) for block, n in rows], "text": []}
    if first.rows.ids is not None:
        room = 16 if with_texts else max(16, width // 3)  # for a sequence and a time
        columns["id"] = [page.name(np.asarray(block.rows.ids)[n], room) for block, n in rows]
    if first.classes is not None:
        columns["prediction"] = [page.name(str(np.asarray(block.classes)[n]), 16) for block, n in rows]
    if first.probabilities is not None and not np.allclose(first.probabilities, first.outputs, atol=1e-4):
        # The outputs are logits, and a threshold applies to the probability.
        own = (np.asarray(block.probabilities)[n, first.names.index(np.asarray(block.classes)[n])] for block, n in rows)
        columns["probability"] = [f"{each:.4f}" for each in own]
    if first.errors is not None:
        errors = [np.asarray(block.errors)[n] for block, n in rows]
        columns["reconstruction error"] = list(map(Digits(errors).plain, errors))
    room = max(12, width - 34 - 12 * (len(columns) - 2))
    columns["text"] = [page.start(" | ".join(block.rows.values[n]), room) for block, n in rows if with_texts]
    columns = {key: cells for key, cells in columns.items() if cells}
    fit = page.fitting(len(first.names), width_of(columns))
    outputs = np.array([block.outputs[n, :fit] for block, n in rows])
    plain = Digits(outputs.flat).plain
    page.columns(
        *(Column(key, cells, "b" if key in WORDS else "r") for key, cells in columns.items()),
        *(Column(page.name(first.names[n], COLUMN_WIDTH), map(plain, outputs[:, n])) for n in range(fit)),
    )
    return fit


def _title(block: Predictions, n: int) -> str:
    return row_title(block.rows.numbers[n], None if block.rows.ids is None else block.rows.ids[n])


def _show_listed(page: Page, rows: Sequence[tuple[Predictions, int]], count: int) -> None:
    def cell(value: object) -> str:
        return number(value) if isinstance(value, float) else page.start(str(value), 40)

    for block, n in rows[:IMAGES_SHOWN]:
        assert block.listed is not None
        (key, columns, _), lines = block.listed, block.listed.lines[n]
        page.line()
        page.line(_title(block, n), "bold")
        if not lines:
            page.line("Nothing is found.")
            continue
        fit = page.fitting(len(columns), 0)
        body = [list(map(cell, line[:fit])) for line in lines[:ROWS_SHOWN]]
        kinds = "".join("b" if isinstance(value, str) else "r" for value in lines[0][:fit])
        page.table([page.name(name, COLUMN_WIDTH) for name in columns[:fit]], [body], kinds)
        page.left_out(fit, len(columns), "columns", get_all())
        page.left_out(ROWS_SHOWN, len(lines), key, get_all())
    page.left_out(IMAGES_SHOWN, count, "rows", get_all())


def _show_answer(page: Page, block: Predictions, n: int) -> None:
    """The answer is indented, so that no line of it can pass for one of the page's own."""
    page.line()
    page.line(page.start(f"{_title(block, n)}: {block.rows.values[n, 0]}", page.screen.width), "bold")
    for line in block.outputs[n, 0].split("\n"):
        for piece in page.wrapped(Text(printable(line)), 2):
            page.styled(Text("  ") + piece)
    if not block.outputs[n, 0].strip():
        page.line("The answer is empty, or only white space.", "dim")


def _show_likeliest(page: Page, block: Predictions, n: int) -> None:
    assert block.probabilities is not None
    shown = largest_first(block.probabilities[n], CLASSES_SHOWN)[0]
    page.line()
    page.line(_title(block, n), "bold")
    page.columns(
        Column("class", [page.start(block.names[k], 40) for k in shown], "b"),
        Column("probability", map("{:.4f}".format, block.probabilities[n, shown])),
        Column("output", map(Digits(block.outputs[n, shown]).plain, block.outputs[n, shown])),
    )
