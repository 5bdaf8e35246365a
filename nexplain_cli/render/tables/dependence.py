"""Curves for the terminal."""

from collections.abc import Sequence

from nexplain_cli.core.results.dependence import Curve, Dependence
from nexplain_cli.render.digits import Digits, number
from nexplain_cli.render.tables.page import Cell, Page, Screen

TITLES = {"pdp": "Partial dependence", "ale": "Accumulated local effects"}
MEANINGS = {
    "pdp": "The mean {} with the feature set to each value.",
    "ale": "How far the {} lies from its mean, adding up each row's change across its own bin.",
}
CURVES_A_TABLE = 5


def dependence_table(result: Dependence, top: int, screen: Screen) -> bytes:
    page, features = Page(screen), result.by_feature()
    facts = {key: value for key, value in result.settings.items() if key != "task"}
    page.heading(f"{TITLES[result.method]}: {result.settings['task']} model", facts)
    page.line(MEANINGS[result.method].format(result.quantity))
    for curves in list(features.values())[:top]:
        for first in range(0, len(curves), CURVES_A_TABLE):
            page.line()
            _show(page, curves[first : first + CURVES_A_TABLE], result)
    if len(features) > top:
        page.line(f"Showing the {top} of {len(features):,} features that move it most. See more with --top.", "dim")
    return page.finish()


def curve_name(curve: Curve, result: Dependence) -> str:
    one_target = all(other.target == curve.target for other in result.curves)
    return curve.target if curve.group is None else curve.group if one_target else f"{curve.target}, {curve.group}"


def _show(page: Page, curves: Sequence[Curve], result: Dependence) -> None:
    first, digits = curves[0], Digits(value for curve in curves for value in curve.mean.tolist())
    headers = [page.name(first.feature, 20), *(page.name(curve_name(curve, result), 11) for curve in curves)]
    body: list[list[Cell]] = [
        [page.name(value, 20) if isinstance(value, str) else number(value), *(digits.plain(c.mean[n]) for c in curves)]
        for n, value in enumerate(first.values)
    ]
    if len(curves) == 1:
        if first.individual is not None:
            headers += ["least", "most"]
            for line, own in zip(body, first.individual.T, strict=True):
                line += [digits.plain(own.min()), digits.plain(own.max())]
        signed = bool((first.mean < 0).any())
        for line, value in zip(body, first.mean.tolist(), strict=True):
            line.append(page.bar(value, abs(first.mean).max(), 12 if signed else 24, signed))
    page.table(
        [*headers, *[""] * (len(curves) == 1)], [body], "b" + "r" * (len(headers) - 1) + "b" * (len(curves) == 1)
    )
