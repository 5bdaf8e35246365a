"""`drift`: how far an explanation has moved from an approved summary."""

import math
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from nexplain_cli.checks.evidence import Evidence
from nexplain_cli.checks.explanation_rules import Judge
from nexplain_cli.core.results.directions import Directions
from nexplain_cli.core.results.findings import Verdict
from nexplain_cli.core.results.groups import FEWEST_ROWS
from nexplain_cli.core.results.metadata import Metadata
from nexplain_cli.core.results.summary import Summary
from nexplain_cli.errors import InputError, listed, quoted

ROUNDING = {"float64": 1e-9, "float32": 1e-5}
# Drift is there to compare other models and rows.
MAY_DIFFER = ("model_sha256", "input_sha256", "compared_with", "threshold")
MANY_FEATURES = 10  # among more, each share may be too small to show that all have turned round
Record = dict[str, Any]


class Change(NamedTuple):
    kind: str  # share, signed share, reversed share, mean or rate
    subject: str
    feature: str | None
    before: float
    after: float
    scale: float = 1  # a mean's change is taken over this

    @property
    def size(self) -> float:
        return abs(self.after - self.before) / (self.scale or 1)

    def __str__(self) -> str:
        form = {"signed share": "+.1%", "mean": ".3g"}.get(self.kind, ".1%")
        words = f"the {self.kind} of {self.subject[:60]} went from {self.before:{form}} to {self.after:{form}}"
        return words + f" ({self.size:.1%} of the scores)" * (self.kind == "mean")


def drift(evidence: Evidence, approved: Summary, limit: float) -> Judge:
    metadata = evidence.metadata
    _check_comparable(metadata, approved)
    directions = evidence.watch(Directions())

    def run() -> Verdict:
        evidence.require_scores()
        changes = [*_share_changes(evidence, approved), *_direction_changes(metadata, approved, directions.records())]
        rounding = ROUNDING[metadata.settings.get("dtype", "float64")]
        changes = [each if each.size > rounding else each._replace(after=each.before) for each in changes]
        largest: dict[str, Change] = {}
        for change in sorted(changes, key=lambda each: -round(each.size, 9)):
            largest.setdefault(change.feature or f"{change.kind} of {change.subject}", change)
        worst, over = next(iter(largest.values())), [each for each in largest.values() if each.size > limit]
        message = "; ".join(map(str, over[:5])) if over else f"the largest change: {worst}"
        message += f"; and {len(over) - 5:,} more" * (len(over) > 5)
        if not approved.directions:
            message += ". The summary holds only shares; write it again to judge directions too"
        records = [{key: getattr(each, key) for key in ("kind", "feature", "before", "after")} for each in over]
        features = [each.feature for each in over if each.feature]
        return Verdict(not over, worst.size, limit, "share", message, features=features, details={"changes": records})

    return run


def _share_changes(evidence: Evidence, approved: Summary) -> Iterator[Change]:
    rankings, metadata = evidence.totals.rankings(), evidence.metadata
    for ranking in rankings:
        entries = _ranking_for(approved, ranking[0]["target"], len(rankings), metadata)
        before = {name: entry["share"] for name, entry in entries.items()}
        now = {entry["feature"]: entry["share"] for entry in ranking}
        if not metadata.schema.open_vocabulary:  # a word that one side lacks has no share there
            _check_same_features(approved, now)
        yield from (Change("share", name, name, before.get(name, 0.0), now.get(name, 0.0)) for name in now | before)


def _direction_changes(metadata: Metadata, approved: Summary, records: list[Record]) -> Iterator[Change]:
    before, now = ({each["target"]: each for each in side} for side in (approved.directions, records))
    by_class = metadata.settings["target"] == "predicted"
    if by_class and before:
        size = _total(_ranking_for(approved, "predicted", 1, metadata), "mean_abs")
        olds, news = (
            {name: own["rows"] / _total(side, "rows") for name, own in side.items()} for side in (before, now)
        )
        old_mean = sum(rate * before[name]["mean"] for name, rate in olds.items())
        new_mean = sum(rate * now[name]["mean"] for name, rate in news.items())
        yield Change("mean", "the predicted class", None, old_mean, new_mean, size)
        # That mean is as high whichever class is predicted, so the classes' rates are judged too.
        yield from (Change("rate", name, None, olds.get(name, 0), news.get(name, 0)) for name in olds | news)
    for target in (name for name in before if name in now):
        old, new = before[target], now[target]
        if not by_class:
            size = _total(_ranking_for(approved, target, len(now), metadata), "mean_abs")
            yield Change("mean", target, None, old["mean"], new["mean"], size)
        if not by_class or min(old["rows"], new["rows"]) >= FEWEST_ROWS:
            yield from _signed_changes(old, new, metadata.schema.open_vocabulary, f" for {target}" * (len(now) > 1))


def _signed_changes(old: Record, new: Record, are_words: bool, suffix: str) -> Iterator[Change]:
    olds, news = _by_level(old), _by_level(new)
    both = [key for key in news if key in olds]
    # A word that one side lacks has no share there, while a level that it lacks was too rare to tell.
    for key in news | olds if are_words else both:
        subject = key[0] + f" ({key[1]})" * bool(key[1]) + suffix
        yield Change("signed share", subject, key[0], olds.get(key, 0.0), news.get(key, 0.0))
    if len(new["signed_shares"]) > MANY_FEATURES:
        kept = sum(math.copysign(min(abs(olds[key]), abs(news[key])), olds[key] * news[key]) for key in both)
        yield Change("reversed share", "all the scores" + suffix, None, 0, min(1, max(0, -kept)))


def _total(records: dict[str, Record], key: str) -> float:
    return sum(record[key] for record in records.values())


def _by_level(record: Record) -> dict[tuple[str, str], float]:
    return {
        (feature, level): share
        for feature, shares in record["signed_shares"].items()
        for level, share in (shares if isinstance(shares, dict) else {"": shares}).items()
    }


def _ranking_for(approved: Summary, target: str, count: int, metadata: Metadata) -> dict[str, Record]:
    # A summary of the predicted class is headed by that class, if every row has the same one.
    rankings = approved.rankings
    any_name = count == 1 and (None in rankings or metadata.settings["target"] == "predicted")
    if len(rankings) != count or not (any_name or target in rankings):
        raise InputError(f"{approved.name} ranks {listed(rankings, 5)}, not {quoted(target)}. Write it again.")
    return next(iter(rankings.values())) if any_name else rankings[target]


def _check_comparable(metadata: Metadata, approved: Summary) -> None:
    settings = {"command": metadata.command, "method": metadata.method, **metadata.settings}
    # These follow from a model's size and not from what is asked, so a retrained model may differ in them.
    if metadata.quantity not in ("unit", "label-free"):
        settings.pop("layer", None)
    if metadata.method == "integrated-gradients":
        settings.pop("samples")
    unset = {"set": None, "parts": None}  # A summary with settings says by its silence that these were not given.
    settings, recorded = unset | settings, (unset if "target" in approved.settings else {}) | approved.settings
    for key, then in recorded.items():
        if key not in MAY_DIFFER and settings.get(key, then) != then:
            raise InputError(
                f"{approved.name} records {key} {quoted(then)}, but this explanation has {quoted(settings[key])}. "
                "Use the same settings, or write the file again."
            )
    if not metadata.has_parts:
        _check_same_features(approved, metadata.schema.reported)


def _check_same_features(approved: Summary, names: Collection[str]) -> None:
    for ranking in approved.rankings.values():
        if others := sorted(set(ranking) ^ set(names)):
            raise InputError(
                f"{approved.name} and the model differ in their features: {listed(others, 8)}. Write the file again."
            )
