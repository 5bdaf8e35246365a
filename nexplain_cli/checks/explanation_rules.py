"""Rules on an explanation. Each checks what it can at once, and returns the work for later."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from nexplain_cli.checks.evidence import Evidence
from nexplain_cli.core.inputs.features import Features
from nexplain_cli.core.names import NameIndex, find_name
from nexplain_cli.core.results.attributions import Metadata
from nexplain_cli.core.results.findings import Verdict
from nexplain_cli.errors import InputError, counted, listed, quoted

Judge = Callable[[], Verdict]
SHARE_ROUNDING = {"float64": 1e-12, "float32": 1e-6}
MAY_DIFFER = ("model_sha256", "input_sha256", "compared_with")  # drift is there to compare other models and rows


class Approved(NamedTuple):
    """A summary that was written earlier."""

    name: str
    settings: dict[str, Any]  # with the command and the method
    shares: dict[str | None, dict[str, float]]  # by target, then by feature


def completeness(evidence: Evidence, tolerance: float) -> Judge:
    if not evidence.metadata.complete:
        raise InputError(
            f"{evidence.metadata.method} does not promise completeness. Use integrated-gradients, deeplift or shapley."
        )
    residuals = evidence.watch(tolerance)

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


def max_share(evidence: Evidence, feature: str, share: float) -> Judge:
    find, metadata = _finder(evidence, feature), evidence.metadata

    def run() -> Verdict:
        name = find()
        entries = [entry for ranking in evidence.rankings for entry in ranking if entry["feature"] == name]
        worst = max(entries, key=lambda entry: entry["share"])
        if not (worst["share"] or metadata.has_parts or evidence.varies[dict(metadata.layout.members)[name]].any()):
            raise InputError(
                f"{quoted(name)} has one value in the input, its baseline's, so it must score zero. Give more rows."
            )
        passed = worst["share"] <= share
        message = f"{name} has {worst['share']:.1%} of the scores for {worst['target']}"
        details = {"feature": name, "target": worst["target"]}
        return Verdict(passed, worst["share"], share, "share", message, features=[name][passed:], details=details)

    return run


def top_features(evidence: Evidence, include: Sequence[str], within: int) -> Judge:
    finders = [_finder(evidence, feature) for feature in include]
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
    """From 1. A tie takes the worse place, and a feature that scores zero has none."""
    own = next(entry["mean_abs"] for entry in ranking if entry["feature"] == name)
    return sum(entry["mean_abs"] >= own for entry in ranking) if own else math.inf


def drift(evidence: Evidence, approved: Approved, limit: float) -> Judge:
    _check_comparable(evidence.metadata, approved)

    def run() -> Verdict:
        evidence.require_scores()
        rankings, moves = evidence.totals.rankings(), []
        for ranking in rankings:
            before = _shares_for(approved, ranking[0]["target"], len(rankings), evidence.metadata)
            now = {entry["feature"]: entry["share"] for entry in ranking}
            if evidence.metadata.layout.medium != "text":  # a word that one side lacks has no share there
                _check_same_features(approved, now)
            moves += [(name, before.get(name, 0.0), now.get(name, 0.0)) for name in {**now, **before}]
        rounding = SHARE_ROUNDING[evidence.metadata.settings.get("dtype", "float64")]
        moves = [(name, old, new if abs(new - old) > rounding else old) for name, old, new in moves]
        moves.sort(key=lambda move: -abs(move[2] - move[1]))
        over = [move for move in moves if abs(move[2] - move[1]) > limit]
        changes = (f"{name[:30]} went from {old:.1%} to {new:.1%}" for name, old, new in over or moves[:1])
        return Verdict(
            not over,
            abs(moves[0][2] - moves[0][1]),
            limit,
            "share",
            ("" if over else "the largest change: ") + listed(changes, 5),
            features=list(dict.fromkeys(name for name, _, _ in over)),
            details={"changes": [{"feature": name, "before": old, "after": new} for name, old, new in over]},
        )

    return run


def _shares_for(approved: Approved, target: str, count: int, metadata: Metadata) -> dict[str, float]:
    # A summary of the predicted class is headed by that class, if every row has the same one.
    any_name = count == 1 and (None in approved.shares or metadata.settings["target"] == "predicted")
    if len(approved.shares) != count or not (any_name or target in approved.shares):
        raise InputError(f"{approved.name} ranks {listed(approved.shares, 5)}, not {quoted(target)}. Write it again.")
    return next(iter(approved.shares.values())) if any_name else approved.shares[target]


def _check_comparable(metadata: Metadata, approved: Approved) -> None:
    settings = {"command": metadata.command, "method": metadata.method, **metadata.settings}
    # These follow from a model's size and not from what is asked, so a retrained model may differ in them.
    if metadata.quantity not in ("unit", "label-free"):
        settings.pop("layer", None)
    if metadata.method == "integrated-gradients":
        settings.pop("samples")
    recorded = {"set": None, **approved.settings} if "target" in approved.settings else approved.settings
    settings.setdefault("set", None)
    if "target" in approved.settings:
        recorded.setdefault("parts", None)
    settings.setdefault("parts", None)
    for key, then in recorded.items():
        if key not in MAY_DIFFER and settings.get(key, then) != then:
            raise InputError(
                f"{approved.name} records {key} {quoted(then)}, but this explanation has {quoted(settings[key])}. "
                "Use the same settings, or write the file again."
            )
    if not metadata.has_parts:
        _check_same_features(approved, metadata.layout.reported)


def _check_same_features(approved: Approved, names: Collection[str]) -> None:
    for shares in approved.shares.values():
        if others := sorted(set(shares) ^ set(names)):
            raise InputError(
                f"{approved.name} and the model differ in their features: {listed(others, 8)}. Write the file again."
            )


def _finder(evidence: Evidence, feature: str) -> Callable[[], str]:
    """Gives its name in the ranking. A table's is checked at once, and a part's once the rows are explained."""
    metadata = evidence.metadata
    if not metadata.has_parts:
        name = _scored(metadata.layout, feature)
        return lambda: name

    def find() -> str:
        names, kind = evidence.totals.names, metadata.settings["parts"]
        if metadata.layout.medium != "text":
            return names[find_name(kind, feature, names)]
        if feature.casefold() not in names:
            raise InputError(
                f"the {kind} {quoted(feature)} is in none of the texts, so there is nothing to judge. "
                f"Name a single {kind}, and give rows that have it."
            )
        return feature.casefold()

    return find


def _scored(layout: Features, feature: str) -> str:
    columns = NameIndex(layout.columns).matches(feature)
    if columns and not NameIndex(layout.reported).matches(feature):
        if columns[0] in layout.held:
            raise InputError(f"{quoted(feature)} is held, so it has no score. Name another feature.")
        group = next(name for name, members in layout.members if columns[0] in members)
        raise InputError(f"{quoted(feature)} is scored only as part of the group {quoted(group)}. Name the group.")
    return layout.reported[find_name("feature", feature, layout.reported)]
