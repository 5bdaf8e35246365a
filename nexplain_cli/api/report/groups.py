"""What the model gives each group of rows."""

from collections.abc import Iterator

from nexplain_cli.checks.outcome_rules import Rate
from nexplain_cli.core.head import Head
from nexplain_cli.core.names import in_order
from nexplain_cli.core.results.groups import FEWEST_ROWS
from nexplain_cli.core.results.report import Group, Statistic
from nexplain_cli.core.rows import by_group
from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.performance import Answers

MOST_CLASSES = 4  # whose rates stand side by side


def group_outcomes(head: Head, target: str, names: Array, answers: Answers | None) -> list[Group]:
    """`names` has each row's group."""
    places, groups = dict(by_group(names)), []
    has_labels = answers is not None and bool(answers.labelled.any())
    for name in in_order(places):
        own = [] if answers is None else _statistics(head, target, answers.take(places[name]), has_labels)
        groups.append(Group(name, len(places[name]), list(own)))
    return groups


def _statistics(head: Head, target: str, answers: Answers, has_labels: bool) -> Iterator[Statistic]:
    given, true, known = answers.given, answers.true, answers.labelled
    if target in head.classes and head.has_logits:
        chosen, deserved = (each[:, head.classes.index(target)] for each in (given, true))
        yield _rate("selection", target, chosen)
        if has_labels:
            yield _rate("labelled", target, deserved[known])
            yield _rate("true_positive", target, chosen[deserved])
            yield _rate("false_positive", target, chosen[known & ~deserved])
            yield _rate("precision", target, deserved[known & chosen])
    elif head.task == "classifier":
        if len(head.classes) <= MOST_CLASSES:
            yield from (_rate("selection", name, chosen) for name, chosen in zip(head.classes, given.T, strict=True))
        if has_labels:
            yield _rate("accuracy", target, true[given][known])
            yield _rate("commonest_class", target, true[known, true.sum(axis=0).argmax()])
    elif output := answers.of_output(head, target):
        values, wanted = output
        yield _mean("mean", target, values)
        if has_labels:
            errors = (values - wanted)[known]
            yield from (_mean("mean_error", target, errors), _mean("mae", target, abs(errors)))


def _rate(measure: str, target: str, hits: Array) -> Statistic:
    if len(hits) < FEWEST_ROWS:
        return Statistic(measure, target, len(hits))
    rate = Rate("", len(hits), int(hits.sum()))
    return Statistic(measure, target, len(hits), float(rate.rate), rate.interval)


def _mean(measure: str, target: str, values: Array) -> Statistic:
    return Statistic(measure, target, len(values), float(values.mean()) if len(values) >= FEWEST_ROWS else None)
