"""Curves for the terminal."""

from collections.abc import Sequence

from nexplain_cli.core.results.dependence import Curve, Dependence
from nexplain_cli.errors import counted
from nexplain_cli.render.digits import Digits, number
from nexplain_cli.render.question import SUBJECTS, Question, class_side
from nexplain_cli.render.safe_text import shortened
from nexplain_cli.render.tables.page import Cell, Page, Screen

TITLES = {"pdp": "Partial dependence", "ale": "Accumulated local effects"}
MEANINGS = {
    "pdp": "Mean {}, with one feature set to each value",
    "ale": "How far the {} lies from its mean, adding up each row's change across its own bin",
}
CURVES_A_TABLE = 5


def dependence_table(result: Dependence, top: int, screen: Screen) -> bytes:
    page, features, asked = Page(screen), result.by_feature(), curves_question(result)
    facts = {key: value for key, value in result.settings.items() if key not in ("task", "rows")}
    page.heading(MEANINGS[result.method].format(asked.subject), facts, method_of(result))
    for curves in list(features.values())[:top]:
        for first in range(0, len(curves), CURVES_A_TABLE):
            page.line()
            _show(page, curves[first : first + CURVES_A_TABLE], result, asked)
    if len(features) > top:
        page.line(f"Showing the {top} of {len(features):,} features that move it most. See more with --top.", "dim")
    return page.finish()


def curves_question(result: Dependence) -> Question:
    (target, *others), classes = dict.fromkeys(curve.target for curve in result.curves), result.classes
    name = ("each class" if result.quantity == "probability" else "by output") if others else shortened(target, 60)
    subject, side = SUBJECTS[result.quantity].format(target=name), class_side(classes, target)
    return Question(subject, result.quantity, "", () if others else classes[::side], side)


def method_of(result: Dependence) -> str:
    return f"{TITLES[result.method]} over {counted(result.settings['rows'], 'row')}"


def curve_name(curve: Curve, result: Dependence) -> str:
    one_target = all(other.target == curve.target for other in result.curves)
    return curve.target if curve.group is None else curve.group if one_target else f"{curve.target}, {curve.group}"


def _show(page: Page, curves: Sequence[Curve], result: Dependence, asked: Question) -> None:
    first, digits = curves[0], Digits(value for curve in curves for value in curve.mean.tolist())
    headers = [page.name(first.feature, 20), *(page.name(curve_name(curve, result), 11) for curve in curves)]
    body: list[list[Cell]] = [
        [page.name(value, 20) if isinstance(value, str) else number(value), *(digits.plain(c.mean[n]) for c in curves)]
        for n, value in enumerate(first.values)
    ]
    over_bars: list[Cell] = []
    if len(curves) == 1:
        if first.individual is not None:
            headers += ["least", "most"]
            for line, own in zip(body, first.individual.T, strict=True):
                line += [digits.plain(own.min()), digits.plain(own.max())]
        signed = bool((first.mean < 0).any())
        for line, value in zip(body, first.mean.tolist(), strict=True):
            line.append(page.bar(value, abs(first.mean).max(), 13 if signed else 24, signed, asked.side))
        over_bars = [page.axis(asked, 13) if signed else ""]
    page.table([*headers, *over_bars], [body], "b" + "r" * (len(headers) - 1) + "b" * len(over_bars))
