"""A model's answers, set against the labels."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from nexplain_cli.core.head import Head
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.predictions import Predictions
from nexplain_cli.core.results.report import Measures, Performance
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.loss import class_indices, label_targets

MOST_CONFUSED = 10  # classes in a confusion matrix


class Answers(NamedTuple):
    """A line for each row."""

    given: Array  # a class's index; else each output's value or probability
    strength: Array  # of two classes, the second's probability; of more, the predicted one's
    wanted: Array  # the labels, as `given` has them; NaN where a row has none

    def take(self, index: Array) -> "Answers":
        return Answers(*(part[index] for part in self))

    @property
    def labelled(self) -> Array:
        return ~np.isnan(self.wanted[:, 0])


def answers_of(model: Model, blocks: Iterable[Predictions], with_labels: bool) -> Answers:
    """Returns the answers of a classifier, a multilabel model or a regressor."""
    parts = []
    for block in blocks:
        given = class_probabilities(model.head, block.outputs) if model.head.has_logits else block.outputs
        strength = given[:, 1] if given.shape[1] == 2 else given.max(axis=1)
        given = given.argmax(axis=1)[:, None] if model.task == "classifier" else given
        wanted = np.full(given.shape, np.nan)
        if with_labels and block.rows.labels is not None:
            known = (np.char.strip(block.rows.labels.astype(str)) != "").all(axis=1)
            if known.any():
                wanted[known] = _labels(model, block.rows.take(known))
        parts.append((given, strength, wanted))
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
    if rows.labels.shape[1] == 1:
        return class_indices(model, rows)[:, None]
    return label_targets(model, rows).argmax(axis=1)[:, None]


def performance_of(head: Head, answers: Answers) -> Performance | None:
    """Returns the measures, or None if no row has a label."""
    given, strength, wanted = answers.take(answers.labelled)
    if not len(given):
        return None
    if head.task == "classifier":
        return _of_classes(head.classes, given[:, 0], wanted[:, 0].astype(int), strength)
    measure = _of_label if head.has_logits else _of_number
    return Performance(len(given), {}, dict(zip(head.outputs, map(measure, given.T, wanted.T), strict=True)))


def _of_classes(names: tuple[str, ...], given: Array, wanted: Array, strength: Array) -> Performance:
    seen, places = np.unique([wanted, given], return_inverse=True)
    by_class = {names[n]: _of_decision(given == n, wanted == n) for n in seen}
    recalls = [each["recall"] for each in by_class.values() if each["recall"] is not None]
    overall = {
        "accuracy": float(np.mean(given == wanted)),
        "commonest_class": float(np.bincount(wanted).max() / len(wanted)),
        "balanced_accuracy": float(np.mean(recalls)),
        **({"auc": _area_under_curve(strength, wanted == 1)} if len(names) == 2 else {}),
    }
    if len(seen) > MOST_CONFUSED:
        return Performance(len(given), overall, by_class)
    confusion = np.zeros((len(seen), len(seen)), int)
    np.add.at(confusion, tuple(places.reshape(2, -1)), 1)
    return Performance(len(given), overall, by_class, confusion)


def _of_decision(given: Array, wanted: Array) -> Measures:
    hits = (given & wanted).sum()
    return {"rows": int(wanted.sum()), "precision": _ratio(hits, given.sum()), "recall": _ratio(hits, wanted.sum())}


def _of_label(chances: Array, wanted: Array) -> Measures:
    return {**_of_decision(chances >= 0.5, wanted >= 0.5), "auc": _area_under_curve(chances, wanted >= 0.5)}


def _of_number(given: Array, wanted: Array) -> Measures:
    errors = given - wanted
    unexplained = _ratio(np.mean(errors**2), wanted.var() if np.ptp(wanted) else 0)
    return {
        "mean_error": float(errors.mean()),
        "mae": float(abs(errors).mean()),
        "rmse": float(np.sqrt(np.mean(errors**2))),
        "r2": None if unexplained is None else 1 - unexplained,
    }


def _area_under_curve(scores: Array, positive: Array) -> float | None:
    """Returns how often a positive row outscores a negative one, with a tie as a half."""
    negatives = np.sort(scores[~positive])
    beaten = sum(np.searchsorted(negatives, scores[positive], side).sum() for side in ("left", "right"))
    return _ratio(beaten / 2, len(negatives) * int(positive.sum()))


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
