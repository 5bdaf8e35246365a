"""Rules on an explanation. Each checks what it can at once, and returns the work for later."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from nexplain_cli.checks.evidence import Evidence, Residuals
from nexplain_cli.core.names import NameIndex, find_name
from nexplain_cli.core.results.findings import Verdict
from nexplain_cli.core.schema import Schema
from nexplain_cli.errors import InputError, counted, listed, option, quoted

Judge = Callable[[], Verdict]


def completeness(evidence: Evidence, tolerance: float) -> Judge:
    if not evidence.metadata.complete:
        raise InputError(
            f"{evidence.metadata.method} does not promise completeness. Use one that adds up, such as the default."
        )
    residuals = evidence.watch(Residuals(tolerance))

    def run() -> Verdict:
        evidence.require_scores()
        totals, count = evidence.totals, residuals.offenders.count
        found = f"{count:,} of {counted(totals.row_count, 'row')} do not add up" if count else "every row adds up"
        return Verdict(
            not count,
            residuals.worst if math.isfinite(residuals.worst) else None,
            tolerance,
            "error",
            f"{found}; the largest residual is {totals.max_residual:.2g}",
            residuals.offenders,
            details={"max_residual": totals.max_residual},
        )

    return run


def top_features(evidence: Evidence, include: Sequence[str], within: int) -> Judge:
    finders = [name_finder(evidence, feature) for feature in include]
    count = len(set(map(str.casefold, include)) if evidence.metadata.has_parts else {find() for find in finders})
    if not 0 < count <= within:
        raise InputError(f"'include' has {counted(count, 'feature')}. List from 1 to {within}, or raise 'within'.")

    def run() -> Verdict:
        names = list(dict.fromkeys(find() for find in finders))
        ranks = {name: max(_rank(ranking, name) for ranking in evidence.rankings) for name in names}
        outside = [name for name in names if ranks[name] > within]
        places = (
            f"{name} " + (f"is number {ranks[name]}" if ranks[name] < math.inf else "scores zero")
            for name in outside or names
        )
        top = [entry["feature"] for entry in evidence.rankings[0][:within]]
        worst = max(ranks.values())
        return Verdict(
            not outside,
            worst if worst < math.inf else None,
            within,
            "rank",
            listed(places, 5) + (f"; the top is {listed(top, 5)}" if outside else ""),
            features=outside,
            details={"top": top},
        )

    return run


def _rank(ranking: list[dict[str, Any]], name: str) -> float:
    """Returns the place from 1. A tie takes the worse place, and a feature that scores zero has none."""
    own = next(entry["mean_abs"] for entry in ranking if entry["feature"] == name)
    return sum(entry["mean_abs"] >= own for entry in ranking) if own else math.inf


def name_finder(evidence: Evidence, feature: str) -> Callable[[], str]:
    """Returns a function that gives the ranking's name. A column's is checked at once, and a part's on the call."""
    metadata = evidence.metadata
    if not metadata.has_parts:
        name = _scored(metadata.schema, feature)
        return lambda: name

    def find() -> str:
        names, kind = evidence.totals.names, metadata.settings["parts"]
        if not metadata.schema.open_vocabulary:
            return names[find_name(kind, feature, names)]
        if feature.casefold() not in names:
            held = metadata.settings.get("hold", "none")
            raise InputError(
                f"the {kind} {quoted(feature)} is in none of the texts, so there is nothing to judge. "
                f"Name a single {kind}, and give rows that have it."
                + f" The text {quoted(held)} has no scores without {option('hold', 'none')}."
                * (held != "none")
            )
        return feature.casefold()

    return find


def _scored(schema: Schema, feature: str) -> str:
    columns = NameIndex(schema.columns).matches(feature)
    if columns and not NameIndex(schema.reported).matches(feature):
        if columns[0] in schema.aux_inputs:
            raise InputError(f"{quoted(feature)} is held, so it has no score. Name another feature.")
        group = next(name for name, members in schema.members if columns[0] in members)
        raise InputError(f"{quoted(feature)} is scored only as part of the group {quoted(group)}. Name the group.")
    return schema.reported[find_name("feature", feature, schema.reported)]
