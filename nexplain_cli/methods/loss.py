"""One row's loss against its labels, with the derivatives in the model's outputs."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from nexplain_cli.core.categories import YES_NO
from nexplain_cli.core.model import Model
from nexplain_cli.core.names import NameIndex, loose_inside, synonym_matches
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.layers.activations import log_softmax, softmax
from nexplain_cli.engine.layers.formulas import FORMULAS, sigmoid
from nexplain_cli.errors import InputError, counted, listed, option, quoted


class Loss(ABC):
    """Outputs and targets are (..., units). The Hessian does not depend on the targets."""

    @abstractmethod
    def value(self, outputs: Array, targets: Array) -> Array: ...

    @abstractmethod
    def gradient(self, outputs: Array, targets: Array) -> Array: ...

    @abstractmethod
    def root_times(self, outputs: Array, vectors: Array) -> Array:
        """Returns R v, where R Rᵀ is the Hessian."""

    def root_transposed_times(self, outputs: Array, vectors: Array) -> Array:
        """Returns Rᵀ v, which is the same as `root_times` where R is symmetric."""
        return self.root_times(outputs, vectors)

    def hessian_times(self, outputs: Array, vectors: Array) -> Array:
        return self.root_times(outputs, self.root_transposed_times(outputs, vectors))


class SquaredError(Loss):
    def value(self, outputs: Array, targets: Array) -> Array:
        return np.mean((outputs - targets) ** 2, axis=-1)

    def gradient(self, outputs: Array, targets: Array) -> Array:
        return 2 / outputs.shape[-1] * (outputs - targets)

    def root_times(self, outputs: Array, vectors: Array) -> Array:
        return (2 / outputs.shape[-1]) ** 0.5 * vectors


class AbsoluteError(SquaredError):
    """Its curvature is the mean over errors from a Laplace distribution whose mean size is `spread`."""

    spread = 0.0

    def value(self, outputs: Array, targets: Array) -> Array:
        return np.mean(abs(outputs - targets), axis=-1)

    def gradient(self, outputs: Array, targets: Array) -> Array:
        return np.sign(outputs - targets) / outputs.shape[-1]

    def root_times(self, outputs: Array, vectors: Array) -> Array:
        return ((self.spread or 1) * outputs.shape[-1]) ** -0.5 * vectors


class CrossEntropy(Loss):
    """Over the softmax of logits."""

    def value(self, outputs: Array, targets: Array) -> Array:
        return -(targets * log_softmax(outputs)).sum(axis=-1) + 0.0

    def gradient(self, outputs: Array, targets: Array) -> Array:
        logs = log_softmax(outputs)
        # p - 1 without cancellation, for a row that the model is sure of.
        return np.where(targets == 1, np.expm1(logs), np.exp(logs) - targets)

    def root_times(self, outputs: Array, vectors: Array) -> Array:
        p = softmax(outputs)
        scaled = np.sqrt(p) * vectors
        return scaled - p * scaled.sum(axis=-1, keepdims=True)

    def root_transposed_times(self, outputs: Array, vectors: Array) -> Array:
        p = softmax(outputs)
        return np.sqrt(p) * (vectors - np.einsum("...i,...i", p, vectors)[..., None])

    def hessian_times(self, outputs: Array, vectors: Array) -> Array:
        p = softmax(outputs)
        return p * (vectors - np.einsum("...i,...i", p, vectors)[..., None])


class BinaryCrossEntropy(Loss):
    """Over the sigmoid of each logit; the mean, where there are several."""

    def value(self, outputs: Array, targets: Array) -> Array:
        softplus = FORMULAS["softplus"].value
        return np.mean(targets * softplus(-outputs) + (1 - targets) * softplus(outputs), axis=-1)

    def gradient(self, outputs: Array, targets: Array) -> Array:
        return ((1 - targets) * sigmoid(outputs) - targets * sigmoid(-outputs)) / outputs.shape[-1]

    def root_times(self, outputs: Array, vectors: Array) -> Array:
        return np.sqrt(FORMULAS["sigmoid"].slope(outputs) / outputs.shape[-1]) * vectors


class Elbo(Loss):
    """The summed error of a reconstruction, plus β times its code's divergence from a standard normal.

    The outputs are the reconstruction or its logits, the means, then the log-variances. The targets cover the first.
    """

    def __init__(self, size: int, beta: float, is_binary: bool) -> None:
        self._size, self.beta, self._is_binary = size, beta, is_binary
        self._error = BinaryCrossEntropy() if is_binary else SquaredError()

    def check(self, targets: Array, numbers: Array) -> None:
        if self._is_binary and (outside := (abs(targets - 0.5) > 0.501).any(axis=1)).any():
            raise InputError(
                f"row {numbers[outside.argmax()]}: a sigmoid rebuilds values from 0 to 1, and this row has others. "
                "Check its units and the model's scaler."
            )

    def value(self, outputs: Array, targets: Array) -> Array:
        rebuilt, mean, log_variance = self._heads(outputs)
        divergence = (mean**2 + np.expm1(log_variance) - log_variance).sum(axis=-1) / 2
        return self._size * self._error.value(rebuilt, targets) + self.beta * divergence

    def gradient(self, outputs: Array, targets: Array) -> Array:
        rebuilt, mean, log_variance = self._heads(outputs)
        error = self._size * self._error.gradient(rebuilt, targets)
        return np.concatenate([error, self.beta * mean, self.beta / 2 * np.expm1(log_variance)], axis=-1)

    def root_times(self, outputs: Array, vectors: Array) -> Array:
        rebuilt, mean, log_variance = self._heads(outputs)
        error = self._size**0.5 * self._error.root_times(rebuilt, np.ones_like(rebuilt))
        latent = np.full_like(mean, self.beta**0.5), (self.beta / 2) ** 0.5 * np.exp(log_variance / 2)
        return np.concatenate([error, *latent], axis=-1) * vectors

    def _heads(self, outputs: Array) -> list[Array]:
        return np.split(outputs, [self._size, (self._size + outputs.shape[-1]) // 2], axis=-1)


def cross_entropy_for(model: Model) -> Loss:
    return CrossEntropy() if model.task == "classifier" and not model.head.has_own_sigmoids else BinaryCrossEntropy()


def refuse_bare_logit(model: Model, blocks: Iterable[Rows]) -> None:
    """One bare output with labels of 0 and 1 may be a logit or a regressor's, and no measure suits both."""
    if model.head.declared_task or model.task != "regression" or model.head.scaler:
        return
    for rows in blocks:
        if rows.labels is None or any(_number(text, True) not in (0, 1) for text in set(rows.labels.ravel()) - {""}):
            return
    raise InputError(
        "the labels are all 0 or 1, and the model does not say whether its one output is a logit. "
        f"Give {option('task', 'classifier')} if it is, or else {option('task', 'regression')}."
    )


def label_targets(model: Model, rows: Rows) -> Array:
    """Returns the rows' labels as the network's own outputs would be: one-hot, or before the output scaler."""
    assert rows.labels is not None
    size, columns = model.network.output_size, rows.labels.shape[1]
    if model.task == "classifier" and columns == 1:
        classes = class_indices(model, rows)[:, None]
        return (classes if model.head.is_binary else classes == np.arange(size)).astype(float)
    if columns != size:
        raise InputError(
            f"has {counted(columns, 'label column')}, but the model has {counted(size, 'output')}. "
            f"Give {option('label')} once per output, or {option('task', 'classifier')} if the labels are classes."
        )
    targets = _numbers(rows)
    outside = (targets < 0) | (targets > 1)
    if model.head.has_logits and outside.any():
        row, column = np.argwhere(outside)[0]
        raise InputError(f"row {rows.numbers[row]}: the label {quoted(rows.labels[row, column])} is not from 0 to 1.")
    return targets if model.head.scaler is None else (targets - model.head.scaler.mean) / model.head.scaler.scale


def class_indices(model: Model, rows: Rows) -> Array:
    """Returns each row's class. A label is a name, or an index from 0 unless any name is a number."""
    assert rows.labels is not None
    names, numeric_names = _class_names(model.head.classes)
    by_number = numeric_names or {float(index): index for index in range(len(model.head.classes))}
    # A single logit of one name answers a question, while two named classes may come in either order.
    takes_yes = bool(numeric_names) or (model.head.is_binary and len(model.outputs) == 1)
    texts = rows.labels[:, 0].tolist()
    indices = {}
    for text in dict.fromkeys(texts):
        matches = names.matches(text)
        indices[text] = matches[0] if len(matches) == 1 else by_number.get(_number(text, takes_yes))
        if indices[text] is None and len(matches := matches or synonym_matches(text, model.head.classes)) == 1:
            indices[text] = matches[0]
        if indices[text] is None:
            others = "" if numeric_names else f", or an index from 0 to {len(model.head.classes) - 1}"
            raise InputError(
                f"row {rows.numbers[texts.index(text)]}: unknown label {quoted(text)}. "
                f"Use one of: {listed(model.head.classes)}{others}; "
                "or name the classes under 'outputs' in the model file."
            )
    return np.array([indices[text] for text in texts])


@lru_cache(4)
def _class_names(classes: tuple[str, ...]) -> tuple[NameIndex, dict[float, int]]:
    """Returns the classes by their spelling, and those that are numbers by their value."""
    numeric = {_number(name): index for index, name in enumerate(classes) if np.isfinite(_number(name))}
    return NameIndex(classes, loose_inside), numeric


def _numbers(rows: Rows) -> Array:
    assert rows.labels is not None
    numbers = np.array([_number(text, True) for text in rows.labels.ravel()]).reshape(rows.labels.shape)
    if not np.isfinite(numbers).all():
        row, column = np.argwhere(~np.isfinite(numbers))[0]
        raise InputError(
            f"row {rows.numbers[row]}: expected a number as the label, found {quoted(rows.labels[row, column])}. "
            f"Correct it, or pass {option('task', 'classifier')} if the labels are classes."
        )
    return numbers


def _number(text: str, takes_yes: bool = False) -> float:
    try:
        return float({"true": "1", "false": "0", **(YES_NO if takes_yes else {})}.get(text.lower(), text))
    except ValueError:
        return np.nan
