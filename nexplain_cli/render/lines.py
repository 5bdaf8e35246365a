"""Explanations and gaps as the lines that tables, plots, the report and the page all show."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.groups import FEWEST_ROWS, Gap, gaps_between, ordered_groups
from nexplain_cli.core.results.records import Record
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import counted
from nexplain_cli.render.text import number

FEATURES_SHOWN = 15
MOST_PULLS = 5  # These many words are shown for each direction.
MOST_WATERFALLS = 3


class Line(NamedTuple):
    feature: str
    value: str
    score: float
    start: float  # where its bar begins


def waterfall(row: Attributions, top: int) -> list[Line]:
    """Returns the lines largest first, from the base on. Scores that need not add up all start from zero."""
    shown, rest = largest_first(abs(row.scores[0]), top)
    (scores,), names = with_the_rest(row.scores[:1], [row.features[n] for n in shown], shown, rest)
    starts = np.cumsum([row.bases[0], *scores]) * row.metadata.complete
    return list(map(Line, names, [*(raw_value(row, n) for n in shown), ""], scores.tolist(), starts.tolist()))


def with_the_rest(
    scores: Array, labels: list[str], shown: Array, rest: Array, more: Callable[[int], str] = "{:,} more".format
) -> tuple[Array, list[str]]:
    """Returns the columns that are shown and their labels, then the sum of any others."""
    if not len(rest):
        return scores[:, shown], labels
    return np.column_stack([scores[:, shown], scores[:, rest].sum(axis=1)]), [*labels, more(len(rest))]


def largest_first(sizes: Array, top: int) -> tuple[Array, Array]:
    """Returns the places to show, and the rest."""
    order = np.argsort(-sizes, kind="stable")
    return order[:top], order[top:]


def likeliest(row: Attributions, most: int) -> Attributions:
    """Returns as many of a row's targets as fit: where there are too many, the most probable or else the largest."""
    weights = abs(row.values) if row.probabilities is None else row.probabilities
    return row.take(largest_first(weights, most)[0]) if len(row) > most else row


def raw_value(row: Attributions, feature: int) -> str:
    """Returns the value as it is written, or nothing for a group, which has no single value."""
    schema = row.metadata.schema
    column, *others = schema.members[feature][1]
    if others:
        return ""
    value = row.inputs[0, column]
    written = schema.written(column, value)
    return "missing" if written is None else written if isinstance(written, str) else number(written)


def reason_value(row: Attributions, reason: Record) -> str:
    """Returns the value behind a reason, or nothing for a part or a group."""
    return raw_value(row, row.features.index(reason["feature"])) if row.features else ""


def singly(result: Attributions) -> list[Attributions]:
    return [result.take(slice(n, n + 1)) for n in range(len(result))]


def first_rows(result: Attributions, most: int) -> list[Attributions]:
    """Returns each of the first rows, with all its targets."""
    return [result.take(result.rows == row) for row in np.unique(result.rows)[:most]]


def sizes_by_group(totals: Totals, target: int) -> Array:
    """Returns the mean absolute scores, as (groups, features). A word that a group lacks has 0."""
    by_name = (
        dict(zip(each.names, each.mean_sizes()[target], strict=True)) for each in ordered_groups(totals).values()
    )
    return np.array([[own.get(name, 0.0) for name in totals.names] for own in by_name])


def gap_lines(gap: Gap, top: int) -> list[tuple[str, float]]:
    """Returns the features, the sum of any others, and the base where the groups differ in it."""
    lines = list(gap.scores.items())
    if rest := lines[top:]:
        lines[top:] = [(f"{len(rest):,} more", sum(score for _, score in rest))]
    return lines + [("(base)", gap.base)] * (abs(gap.base) > 1e-9 * sum(abs(score) for _, score in lines))


def widest_gaps(totals: Totals) -> list[Gap]:
    """Those of tiny groups come last, since chance alone makes them wide."""
    return sorted(gaps_between(totals), key=lambda gap: (bool(too_few(totals, gap)), -abs(gap.gap)))


def too_few(totals: Totals, gap: Gap) -> str:
    count = totals.groups[gap.group].row_count
    return f"With {counted(count, 'row')}, this gap is no evidence." if count < FEWEST_ROWS else ""
