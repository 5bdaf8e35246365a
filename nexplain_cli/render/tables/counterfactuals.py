"""Counterfactuals for the terminal."""

from collections.abc import Iterable, Iterator, Sequence

from nexplain_cli.core.results.counterfactuals import Answer, Cell, RowAnswers
from nexplain_cli.render.digits import number, row_title
from nexplain_cli.render.tables.page import Page, Screen

ROWS_SHOWN = 20


def counterfactual_tables(blocks: Iterable[Sequence[RowAnswers]], screen: Screen) -> Iterator[bytes]:
    """Stops the search once the screen is full."""
    for shown, row in enumerate(row for block in blocks for row in block):
        page = Page(screen)
        if shown:
            page.line()
        if shown == ROWS_SHOWN:
            page.line(f"Showing the first {ROWS_SHOWN} rows. Choose with --rows, or get all with --format csv.", "dim")
            yield page.finish()
            return
        page.line(f"{row_title(row.row, row.id)}: now {outcome_text(*row.now)}. Goal: {row.goal}", "bold")
        if row.found and not row.already_met:
            sections = [_section(n, answer) for n, answer in enumerate(row.counterfactuals, 1)]
            page.table(["", "feature", "from", "to", "distance", "gives"], sections, "rlrrrl")
        page.line(row.verdict, "" if row.optimal else "dim")
        yield page.finish()


def outcome_text(prediction: str | float, probability: float | None) -> str:
    text = prediction if isinstance(prediction, str) else f"{prediction:.7g}"
    return text if probability is None else f"{text} (goal's probability {probability:.5g})"


def cell_text(cell: Cell) -> str:
    """With every digit, since a rounded value may miss the goal."""
    return "(gap)" if cell is None else str(cell)


def _section(place: int, answer: Answer) -> Iterator[list[str]]:
    gives = outcome_text(answer.prediction, None) + (
        "" if answer.probability is None else f" ({answer.probability:.5g})"
    )
    for n, (name, change) in enumerate(answer.changes.items()):
        first = (str(place), number(answer.distance), gives) if not n else ("", "", "")
        yield [first[0], name, *map(cell_text, change), *first[1:]]
