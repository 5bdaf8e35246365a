"""Rankings within groups of rows, and the gaps between their mean values."""

from typing import Any, NamedTuple

from nexplain_cli.core.names import in_order
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.errors import option

FEWEST_ROWS = 10  # a smaller group is no evidence


class Gap(NamedTuple):
    """gap = value - versus_value = base + sum(scores) + residual, each term a difference of two means."""

    group: str
    versus: str
    target: str
    value: float
    versus_value: float
    gap: float
    base: float
    residual: float
    passed: bool | None  # None for a method that does not promise completeness
    scores: dict[str, float]  # largest first

    def share(self, score: float) -> float | None:
        return score / self.gap if self.gap else None


def ordered_groups(totals: Totals) -> dict[str, Totals]:
    return {name: totals.groups[name] for name in in_order(totals.groups)}


def why_no_gap(totals: Totals) -> str | None:
    if len(totals.groups) < 2:
        return "Every row is in one group, so there is no gap to split."
    if totals.mixed:
        return (
            "The rows differ in their predicted class, so there is no one gap to split. Name a class with "
            f"{option('target')}."
        )
    return f"The scores of {totals.metadata.method} split no gap." if totals.metadata.pooled else None


def gaps_between(totals: Totals) -> list[Gap]:
    """Returns each group's gap to the largest, whose mean is the surest."""
    if why_no_gap(totals):
        return []
    groups = ordered_groups(totals)
    versus = max(groups, key=lambda name: groups[name].row_count)
    return [
        _gap(totals, name, versus, target) for target in range(len(totals.targets)) for name in groups if name != versus
    ]


def _gap(totals: Totals, group: str, versus: str, target: int) -> Gap:
    own, other = totals.groups[group], totals.groups[versus]
    value, base, allowed = (own.sides[:, target] / own.row_count).tolist()
    versus_value, versus_base, versus_allowed = (other.sides[:, target] / other.row_count).tolist()
    means, versus_means = (dict(zip(each.names, each.means()[target].tolist(), strict=True)) for each in (own, other))
    scores = {name: means.get(name, 0.0) - versus_means.get(name, 0.0) for name in {**means, **versus_means}}
    gap, base = value - versus_value, base - versus_base
    residual = gap - base - sum(scores.values())
    passed = abs(residual) <= allowed + versus_allowed if totals.metadata.complete else None
    ranked = dict(sorted(scores.items(), key=lambda item: -abs(item[1])))
    return Gap(group, versus, totals.targets[target], value, versus_value, gap, base, residual, passed, ranked)


def ranking_summary(totals: Totals) -> list[dict[str, Any]]:
    """Returns the rankings end to end. Those of groups also have each feature's part of the gap."""
    if not totals.groups:
        return totals.summary()
    gaps = {(gap.group, gap.target): gap for gap in gaps_between(totals)}

    def part_of_gap(group: str, entry: dict[str, Any]) -> dict[str, float | None]:
        if (gap := gaps.get((group, entry["target"]))) is None:
            return {"gap": None, "gap_share": None}
        return {"gap": (score := gap.scores[entry["feature"]]), "gap_share": gap.share(score)}

    return [
        {"group": name, "rows": group.row_count, **entry, **part_of_gap(name, entry)}
        for name, group in ordered_groups(totals).items()
        for entry in group.summary()
    ]


def pair_summary(totals: Totals) -> list[dict[str, Any]]:
    if not totals.groups:
        return [entry for ranking in totals.pair_rankings() for entry in ranking]
    return [{"group": name, **entry} for name, group in ordered_groups(totals).items() for entry in pair_summary(group)]
