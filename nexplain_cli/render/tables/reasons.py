"""Principal reasons for the terminal."""

from collections.abc import Sequence

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.render.digits import Digits, number, row_title
from nexplain_cli.render.question import explained
from nexplain_cli.render.tables.page import Cell, Page
from nexplain_cli.render.tables.waterfall import SCORE_WORDS


def show_reasons(page: Page, rows: Sequence[Attributions]) -> None:
    for row in rows:
        page.line()
        predicted = "" if row.predictions is None else f": predicted {page.name(row.predictions[0], 40)}"
        page.line(row_title(row.rows[0], None if row.ids is None else row.ids[0]) + predicted, "bold")
        for target in range(len(row)):
            _show(page, row.take(slice(target, target + 1)))


def _show(page: Page, row: Attributions) -> None:
    if not (reasons := (row.reasons or [[]])[0]):
        return page.line(f"Nothing raises {explained(row)}.")
    page.line(f"What most raises {explained(row)}")
    digits, worded = Digits(reason["score"] for reason in reasons), "text" in reasons[0]
    single = {name for name, columns in row.metadata.schema.members if len(columns) == 1} if row.features else set()
    body: list[list[Cell]] = []
    for rank, reason in enumerate(reasons, 1):
        value = "missing" * (reason["feature"] in single) if reason["input"] is None else reason["input"]
        cells = [page.name(reason["feature"]), page.name(value, 14) if isinstance(value, str) else number(value)]
        body.append([str(rank), *cells, digits.signed(reason["score"]), *[reason.get("text") or ""] * worded])
    headers = ["", "reason", "value", SCORE_WORDS[row.metadata.command], *["text"] * worded]
    page.table(headers, [body], "rbrr" + "l" * worded)
