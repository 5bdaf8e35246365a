"""One explanation as the lines that a table, a plot and the page all show."""

from typing import NamedTuple

import numpy as np

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.engine.arrays import Array
from nexplain_cli.render.digits import number

FEATURES_SHOWN = 15
SCORE_WORDS = {"contrib": "contribution", "feature-importance": "score"}


class Line(NamedTuple):
    feature: str
    value: str
    score: float
    start: float  # where its bar begins


def waterfall(row: Attributions, top: int) -> list[Line]:
    """Largest first, from the base on. Scores that need not add up all start from zero."""
    shown, rest = largest_first(abs(row.scores[0]), top)
    (scores,), names = with_the_rest(row.scores[:1], [row.features[n] for n in shown], shown, rest)
    starts = np.cumsum([row.bases[0], *scores]) * row.metadata.complete
    return list(map(Line, names, [*(raw_value(row, n) for n in shown), ""], scores.tolist(), starts.tolist()))


def with_the_rest(scores: Array, labels: list[str], shown: Array, rest: Array) -> tuple[Array, list[str]]:
    """The columns that are shown and their labels, then the sum of any others."""
    if not len(rest):
        return scores[:, shown], labels
    return np.column_stack([scores[:, shown], scores[:, rest].sum(axis=1)]), [*labels, f"{len(rest):,} more"]


def largest_first(sizes: Array, top: int) -> tuple[Array, Array]:
    """The features to show, and the rest."""
    order = np.argsort(-sizes, kind="stable")
    return order[:top], order[top:]


def likeliest(row: Attributions, most: int) -> Attributions:
    """Returns as many of a row's targets as fit: where there are too many, the most probable or else the largest."""
    weights = abs(row.values) if row.probabilities is None else row.probabilities
    return row.take(largest_first(weights, most)[0]) if len(row) > most else row


def raw_value(row: Attributions, feature: int) -> str:
    """Empty for a group, which has no single value."""
    schema = row.metadata.schema
    column, *others = schema.members[feature][1]
    if others:
        return ""
    value = row.inputs[0, column]
    written = schema.written(column, value)
    return "missing" if written is None else written if isinstance(written, str) else number(written)


def approximate(integral_error: float) -> str:
    size = f"{float(f'{100 * integral_error:.2g}'):g}%" if integral_error >= 0.0001 else "under 0.01%"
    return f"The integral is approximate: its estimated error is {size} of the scores."
