"""Counterfactuals and curves for the terminal."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from nexplain_cli.core.results.counterfactuals import Answer, RowAnswers
from nexplain_cli.core.results.dependence import Curve, Dependence, points_of
from nexplain_cli.errors import option
from nexplain_cli.render.question import CURVE_MEANINGS, Question, curve_name, curves_question, method_of
from nexplain_cli.render.tables.page import COLUMN_WIDTH, Column, Page, Screen, get_all
from nexplain_cli.render.text import Digits, number, row_title

ROWS_SHOWN = 20
CURVES_A_TABLE = 5
CONSTRAINTS = {
    "freeze": "frozen",
    "only_up": "only up",
    "only_down": "only down",
    "range": "ranges",
    "cost": "costs",
    "max_changes": "most changes",
    "tied": "levels go together in",
}


def counterfactual_tables(
    blocks: Iterable[Sequence[RowAnswers]], constraints: Mapping[str, Any], threshold: float | None, screen: Screen
) -> Iterator[bytes]:
    """Stops the search once the screen is full. The constraints come last, where the eye rests."""
    changed: list[str] = []
    for shown, row in enumerate(row for block in blocks for row in block):
        page = Page(screen)
        if shown:
            page.line()
        if shown == ROWS_SHOWN:
            hint = get_all(first=f"Choose with {option('rows')}")
            page.line(f"Showing the first {ROWS_SHOWN} rows. {hint}", "dim")
            yield page.finish()
            break
        page.line(f"{row_title(row.row, row.id)}: now {outcome_text(*row.now)}. Goal: {row.goal}", "bold")
        if row.found and not row.already_met:
            sections = [_section(n, answer) for n, answer in enumerate(row.counterfactuals, 1)]
            page.table(["", "feature", "from", "to", "distance", "gives"], sections, "rlrrrl")
            changed += row.counterfactuals[0].changes
        page.line(row.verdict, "" if row.optimal else "dim")
        yield page.finish()
    page = Page(screen)
    if threshold is not None:
        page.line(f"The decision threshold is {threshold:g}.", "dim")
    if constraints:
        page.line(f"Constraints: {constraints_in_words(constraints)}.", "dim")
    if changed and "freeze" not in constraints:
        page.line(
            f"Nothing is frozen, so an answer may change what nobody can. To keep a feature as it is, add "
            f"{option('freeze')} {shlex.quote(changed[0])}, or list it under 'recourse' in the model file.",
            "dim",
        )
    yield page.finish()


def constraints_in_words(constraints: Mapping[str, Any]) -> str:
    def words(value: Any, comma: str = ", ") -> str:
        if isinstance(value, Mapping):
            return ", ".join(f"{name}={words(each, ',')}" for name, each in value.items())
        return comma.join(value) if isinstance(value, list | tuple) else str(value).removesuffix(".0")

    return "; ".join(f"{CONSTRAINTS[key]}: {words(value)}" for key, value in constraints.items())


def outcome_text(prediction: str | float, probability: float | None = None) -> str:
    text = prediction if isinstance(prediction, str) else f"{prediction:.7g}"
    return text if probability is None else f"{text} (goal's probability {probability:.5g})"


def cell_text(cell: float | str | None) -> str:
    """Returns every digit, since a rounded value may miss the goal."""
    return "(gap)" if cell is None else str(cell)


def _section(place: int, answer: Answer) -> Iterator[list[str]]:
    gives = outcome_text(answer.prediction) + ("" if answer.probability is None else f" ({answer.probability:.5g})")
    for n, (name, change) in enumerate(answer.changes.items()):
        first = (str(place), number(answer.distance), gives) if not n else ("", "", "")
        yield [first[0], name, *map(cell_text, change), *first[1:]]


def dependence_table(result: Dependence, top: int, screen: Screen) -> bytes:
    page, features, asked = Page(screen), result.by_feature(), curves_question(result)
    facts = {key: value for key, value in result.settings.items() if key not in ("task", "rows", "black_box")}
    page.heading(CURVE_MEANINGS[result.method].format(asked.subject), facts, method_of(result))
    for curves in list(features.values())[:top]:
        for first in range(0, len(curves), CURVES_A_TABLE):
            page.line()
            _show_curves(page, curves[first : first + CURVES_A_TABLE], result, asked)
    if len(features) > top:
        shown = f"the {top} of {len(features):,} features that move it most"
        page.line(f"Showing {shown}. See more with {option('top')}.", "dim")
    return page.finish()


def _show_curves(page: Page, curves: Sequence[Curve], result: Dependence, asked: Question) -> None:
    first, digits = curves[0], Digits(value for curve in curves for value in curve.mean.tolist())
    points = points_of(curves)
    values = [page.name(value, 20) if isinstance(value, str) else number(value) for value in points]
    columns = [Column(page.name(first.feature, 20), values, "b")]
    for curve in curves:
        cells = dict(zip(curve.values, map(digits.plain, curve.mean), strict=True))
        columns.append(Column(page.name(curve_name(curve, result), COLUMN_WIDTH), [cells.get(at, "") for at in points]))
    if len(curves) == 1:
        if (own := first.individual) is not None:
            columns += [Column("least", map(digits.plain, own.min(0))), Column("most", map(digits.plain, own.max(0)))]
        # A last value, which is not shown, puts every feature's bars on one scale.
        means = [*first.mean.tolist(), max(abs(curve.mean).max() for curve in result.curves)]
        bars = page.scores(means, 13, asked) if min(means) < 0 else page.bars(means, 24, False, asked.side)
        columns.append(bars._replace(cells=list(bars.cells)[:-1]))
    page.columns(*columns)
