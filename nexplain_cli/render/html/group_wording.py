"""The report's sentences about groups."""

from collections.abc import Sequence

from nexplain_cli.core.results.groups import FEWEST_ROWS, Gap
from nexplain_cli.core.results.report import Group, Report, Statistic
from nexplain_cli.render.html.wording import MEASURES, SHARES, measure
from nexplain_cli.render.question import overall_question
from nexplain_cli.render.safe_text import shortened
from nexplain_cli.render.tables.groups import too_few


def heading_of(statistic: Statistic) -> str:
    return MEASURES[statistic.measure].format(shortened(statistic.target, 20))


def interval(ends: tuple[float, float]) -> str:
    return f"{100 * ends[0]:.1f} to {ends[1]:.1%}"


def about_statistics(statistics: Sequence[Statistic]) -> str:
    kinds, notes = {each.measure: each.target for each in statistics}, []
    if "true_positive" in kinds:
        name = kinds["true_positive"]
        notes.append(
            f"The true-positive rate is how often {name} is predicted for rows with that label, and the false-positive "
            "rate how often for the others."
        )
    notes += ["Under each rate is its 95% interval."] * any(kind in SHARES for kind in kinds)
    return " ".join([*notes, *[f"Fewer than {FEWEST_ROWS} rows are no evidence."] * bool(kinds)])


def spread(groups: Sequence[Group]) -> str:
    """Of the groups' first statistic."""
    known = [(own.value, group) for group in groups for own in group.statistics[:1] if own.value is not None]
    if len(known) < 2:
        return ""
    first, ranked = groups[0].statistics[0], sorted(known, key=lambda pair: pair[0])
    low, high = (f"{measure(value, first.measure)} ({group.name[:60]})" for value, group in (ranked[0], ranked[-1]))
    return f"{heading_of(first)}: from {low} to {high}"


def gap(report: Report, widest: Gap) -> str:
    own, other = (measure(value, "mean") for value in (widest.value, widest.versus_value))
    subject = overall_question(report.importance, widest.target).subject
    return (
        f"The mean {subject} is {own} for {widest.group}, and {other} for {widest.versus}, the "
        f"largest group. {too_few(report.importance, widest)}"
    )
