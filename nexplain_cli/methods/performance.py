"""A model's answers, set against the labels."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.head import Head
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.groups import FEWEST_ROWS
from nexplain_cli.core.results.predictions import Predictions
from nexplain_cli.core.results.report import (
    NEVER_PREDICTED,
    PREDICTED,
    Calibration,
    Curve,
    Decisions,
    Measures,
    Performance,
)
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import counted, listed, quoted
from nexplain_cli.methods.loss import class_indices, label_targets

MOST_CONFUSED, MOST_CURVES = 10, 7  # classes in a confusion matrix, and in a plot
BANDS, BAND_ROWS = 10, 50  # In smaller bands, chance would hide any error.


class Answers(NamedTuple):
    """Each part is (rows, classes), or (rows, outputs) for a regressor."""

    values: Array  # Probabilities, or a regressor's outputs.
    given: Array  # Whether each class is predicted. A regressor has no columns here.
    wanted: Array  # The labels, with a class as one-hot. They are NaN where a row has none.

    def take(self, index: Array) -> "Answers":
        return Answers(*(part[index] for part in self))

    @property
    def labelled(self) -> Array:
        return ~np.isnan(self.wanted[:, 0])

    @property
    def true(self) -> Array:
        """Whether each row is labelled with each class."""
        return self.wanted >= 0.5

    def of_output(self, head: Head, target: str) -> tuple[Array, Array] | None:
        """Returns the values and the labels of a target, as (rows,), if it is one output or the sum of all."""
        if target not in (*head.classes, "sum"):
            return None
        columns = [head.classes.index(target)] if target in head.classes else slice(None)
        return self.values[:, columns].sum(axis=1), self.wanted[:, columns].sum(axis=1)


def answers_of(model: Model, blocks: Iterable[Predictions], with_labels: bool) -> Answers:
    """Returns the answers of a classifier, a multilabel model or a regressor."""
    parts, head = [], model.head
    for block in blocks:
        values = class_probabilities(head, block.outputs) if head.has_logits else block.outputs
        if block.classes is not None:
            given = block.classes[:, None] == np.array(head.classes, object)
        else:
            given = head.winners(head.logits(values)) if head.has_logits else np.empty((len(values), 0), bool)
        wanted = np.full(values.shape, np.nan)
        if with_labels and block.rows.labels is not None:
            known = (np.char.strip(block.rows.labels.astype(str)) != "").all(axis=1)
            if known.any():
                wanted[known] = _labels(model, block.rows.take(known))
        parts.append((values.astype(float), given, wanted))
    return Answers(*map(np.concatenate, zip(*parts, strict=True)))


def class_probabilities(head: Head, outputs: Array) -> Array:
    """Returns (rows, classes), from what `predict` gives."""
    if head.is_binary and outputs.shape[1] == 2:
        return outputs
    if head.link is None:
        return head.probabilities(outputs)
    chances = np.exp(outputs) if head.link == "log_softmax" else outputs
    return np.hstack([1 - chances, chances]) if head.is_binary else chances


def _labels(model: Model, rows: Rows) -> Array:
    assert rows.labels is not None
    if model.task != "classifier":
        return model.head.unscaled(label_targets(model, rows))
    is_named = rows.labels.shape[1] == 1
    classes = class_indices(model, rows) if is_named else label_targets(model, rows).argmax(axis=1)
    return classes[:, None] == np.arange(len(model.head.classes))


def decisions_of(head: Head, answers: Answers) -> Decisions:
    return Decisions(head.threshold, dict(zip(head.classes, answers.given.sum(axis=0).tolist(), strict=True)))


def never_predicted(head: Head, answers: Answers) -> list[Diagnostic]:
    """Returns a warning about the classes that no row is given. A few rows without that label are no evidence."""
    count, true = len(answers.given), answers.true
    is_expected = true.any(axis=0) | (count >= FEWEST_ROWS * len(head.classes))
    if not len(missed := np.flatnonzero(~answers.given.any(axis=0) & is_expected)):
        return []
    message = f"The model never predicts {listed([quoted(head.classes[n]) for n in missed], 5)} "
    message += f"in {counted(count, 'row')}"
    if labelled := int(true[:, missed].any(axis=1).sum()):
        message += f", though it should in {labelled:,} by the labels"
    highest = answers.values[:, missed].max()
    whose = "Its" if len(missed) == 1 else "Their"
    return [Diagnostic(NEVER_PREDICTED, f"{message}. {whose} highest probability is {highest:.3g}.")]


def performance_of(head: Head, answers: Answers, last: Array | None = None) -> Performance | None:
    """Returns the measures, or None if no row has a label. A forecast is set beside repeating its `last` values."""
    answers = answers.take(known := answers.labelled)
    (values, given, wanted), true, names = answers, answers.true, head.classes
    if not len(values):
        return None
    if not head.has_logits:
        repeated = [None] * len(names) if last is None else last[known].T
        return Performance(len(values), dict(zip(names, map(_of_number, values.T, wanted.T, repeated), strict=True)))
    is_classifier = head.task == "classifier"
    seen = np.flatnonzero((given | true).any(axis=0) | (not is_classifier or len(names) == 2))
    by_class = {names[n]: _of_class(values[:, n], given[:, n], true[:, n]) for n in seen}
    # A common class scores well whatever the model does, so the rare ones are shown.
    rarest = sorted(seen, key=lambda n: (true[:, n].sum(), -n))[: 1 if head.two_classes else None]
    drawn = sorted([n for n in rarest if 0 < true[:, n].mean() < 1][:MOST_CURVES])
    curves = {names[n]: _curve(values[:, n], true[:, n]) for n in drawn}
    if is_classifier and not head.two_classes:
        calibration = {PREDICTED: _calibration(values[given], true[given])}
    else:
        calibration = {names[n]: _calibration(values[:, n], true[:, n]) for n in sorted(rarest)}
    if not is_classifier:
        return Performance(len(values), by_class, {}, None, curves, calibration)
    confusion = true[:, seen].T.astype(int) @ given[:, seen] if len(seen) <= MOST_CONFUSED else None
    return Performance(len(values), by_class, _overall(answers, by_class.values()), confusion, curves, calibration)


def _overall(answers: Answers, classes: Iterable[Measures]) -> Measures:
    values, given, wanted = answers
    shares = wanted.mean(axis=0)
    counted_twice = 2 if len(shares) == 2 else 1  # Both of two classes have the same error.
    return {
        "accuracy": float(wanted[given].mean()),
        "commonest_class": float(shares.max()),
        "balanced_accuracy": float(np.mean([each["recall"] for each in classes if each["recall"] is not None])),
        "brier": float(((values - wanted) ** 2).sum(axis=1).mean() / counted_twice),
        "constant_brier": float(shares @ (1 - shares) / counted_twice),
    }


def _of_class(chances: Array, given: Array, true: Array) -> Measures:
    hits, auc, average_precision = (given & true).sum(), None, None
    if 0 < true.mean() < 1:
        precision, recall, false_positive = _curve(chances, true)
        steps = np.diff(recall, prepend=0)
        auc = float(np.diff(false_positive, prepend=0) @ (recall - steps / 2))  # A tie counts as a half.
        average_precision = float(steps @ precision)
    return {
        "rows": int(true.sum()),
        "predicted": int(given.sum()),
        "precision": _ratio(hits, given.sum()),
        "recall": _ratio(hits, true.sum()),
        "auc": auc,
        "average_precision": average_precision,
    }


def _curve(chances: Array, true: Array) -> Curve:
    places = np.unique(-chances, return_inverse=True)[1]
    given, hits = np.bincount(places).cumsum(), np.bincount(places, true).cumsum()
    return Curve(hits / given, hits / hits[-1], (given - hits) / (given - hits)[-1])


def _calibration(chances: Array, true: Array) -> Calibration:
    count = np.clip(len(chances) // BAND_ROWS, 1, BANDS)
    edges = np.percentile(chances, np.linspace(0, 1, count + 1)[1:-1] * 100)
    bands = np.unique(np.searchsorted(edges, chances), return_inverse=True)[1]  # Tied rows stay together.
    rows, expected, found, variance = (np.bincount(bands, of) for of in (None, chances, true, chances * (1 - chances)))
    error, noise = abs(found - expected).sum(), np.sqrt(2 / np.pi * variance).sum()
    return Calibration(rows, expected / rows, found / rows, float(error / rows.sum()), float(noise / rows.sum()))


def _of_number(given: Array, wanted: Array, last: Array | None) -> Measures:
    errors, naive = given - wanted, abs(wanted - (np.median(wanted) if last is None else last))
    unexplained = _ratio(np.mean(errors**2), wanted.var() if np.ptp(wanted) else 0)
    return {
        "mean_error": float(errors.mean()),
        "mae": float(abs(errors).mean()),
        "constant_mae" if last is None else "naive_mae": _ratio(np.nansum(naive), np.isfinite(naive).sum()),
        "rmse": float(np.sqrt(np.mean(errors**2))),
        "r2": None if unexplained is None else 1 - unexplained,
    }


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
