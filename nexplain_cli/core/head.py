"""One output of a model: its classes and positions, its task, and how it turns into probabilities."""

import math
from functools import cached_property

import numpy as np

from nexplain_cli.core.medium import Scaler
from nexplain_cli.core.names import check_count, check_distinct
from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.graph import Graph, Ref, Stage
from nexplain_cli.engine.layers.activations import Activation, Softmax, softmax
from nexplain_cli.engine.layers.arithmetic import rescale
from nexplain_cli.engine.layers.formulas import sigmoid
from nexplain_cli.errors import InputError, option
from nexplain_cli.frozen import Frozen

SEGMENTATION, PER_STEP, TAGGING, EXTRACTIVE = "segmentation", "per-step", "token-classification", "question-answering"
POSITIONAL = (SEGMENTATION, PER_STEP, TAGGING, EXTRACTIVE)
ONE_CLASS = ("classifier", SEGMENTATION, TAGGING)  # These choose one class, for a row or for each position.
LANGUAGE_MODEL = "language-model"  # Only a reader declares this task.
ROUNDING = 1e-12  # of log-odds. A probability that equals the threshold, as a share of votes may, must still reach it.


class Head(Frozen):
    name: str
    network: Graph
    output_names: tuple[str, ...] | None = None
    declared_task: str | None = None
    scaler: Scaler | None = None
    prefix: str = "y"  # of the names that outputs have by default
    intermediate: bool = False  # it leads to another head, so `predict` leaves it out
    dtype: type = np.float64
    latent: tuple[str, str] | None = None  # of a variational reconstruction: the outputs of the mean and log-variance
    # Where this is set, from 0, the output's other axes are positions. Past the last axis, each has one output.
    class_axis: int | None = None
    threshold: float | None = None  # The second of two classes, or any label, is predicted from this probability on.

    @property
    def shape(self) -> Shape:
        return self.network.layer(self.network.output).shape

    @property
    def grid(self) -> Shape:
        """The lengths of the axes of positions, where those are above 1."""
        return tuple(side for axis, side in enumerate(self.shape) if side > 1 and self.class_axis not in (None, axis))

    @cached_property
    def cells(self) -> Array:
        """The places of the flat output, as (positions, classes). Several axes of positions count as one."""
        places = np.arange(self.network.output_size)
        if self.class_axis is None:
            return places[None]
        return np.moveaxis(places.reshape(*self.shape, 1), self.class_axis, -1).reshape(-1, self.width)

    @property
    def width(self) -> int:
        """How many outputs each position has."""
        return self.network.output_size if self.class_axis is None else (*self.shape, 1)[self.class_axis]

    def by_position(self, outputs: Array) -> Array:
        """Returns flat outputs as (rows, positions, classes). A head without a class axis has one position."""
        return outputs[:, None] if self.class_axis is None else outputs[:, self.cells]

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        size, stem = self.width, self.prefix + "_" * (self.prefix != "y")
        return self.output_names or ((self.prefix,) if size == 1 else tuple(f"{stem}{n + 1}" for n in range(size)))

    @cached_property
    def flat_outputs(self) -> tuple[str, ...]:
        """A name for each value of the flat output. Where there are positions, it is such as "cat@3,5"."""
        if self.class_axis is None:
            return self.outputs
        names = np.empty(self.network.output_size, object)
        places = np.array([f"@{','.join(map(str, place))}" for place in np.ndindex(self.grid)], object)
        names[self.cells] = np.array(self.outputs[-self.width :], object) + places[:, None]
        return tuple(names)

    @cached_property
    def task(self) -> str:
        size = self.width
        if self.declared_task:
            return self.declared_task
        if self.link in ("softmax", "log_softmax") or (self.link == "sigmoid" and size == 1):
            return "classifier"
        if size == self.network.input_size and self.network.layer(self.narrowest.last).size < size:
            return "autoencoder"
        if self.link == "sigmoid":
            return "multilabel"
        return "regression" if size == 1 else "encoder"

    @property
    def narrowest(self) -> Stage:
        """The narrowest stage, with any batch norm or activation that completes it, as some exporters fold in."""
        network = self.network
        stages = [stage for stage in network.stages if stage.last in network.varying] or list(network.stages)
        narrowest = min(stages, key=lambda stage: network.layer(stage.last).size)
        for stage in stages[stages.index(narrowest) + 1 :]:
            node = network.nodes[stage.first]
            completes = node.layer.kind == "batch_norm" or isinstance(node.layer, Activation)
            if (
                not completes
                or node.inputs != (narrowest.last,)
                or isinstance(network.layer(narrowest.last), Activation)
            ):
                break
            narrowest = stage
        return narrowest

    @property
    def link(self) -> str | None:
        """The final activation, if it turns logits into probabilities."""
        last = self.network.layer(self._activated)
        is_over_classes = isinstance(last, Softmax) and last.shape[-1] == self.width
        return last.kind if is_over_classes or last.kind == "sigmoid" else None

    @property
    def _activated(self) -> Ref:
        """The output, or what it permutes: a softmax over channels that come first is taken with them last."""
        last = self.network.nodes[self.network.output]
        return last.inputs[0] if self.class_axis is not None and last.layer.kind == "permute" else self.network.output

    @property
    def encoder_assumption(self) -> str | None:
        """What is assumed of bare outputs that could as well be logits, where nothing declares the task."""
        if self.task != "encoder" or self.declared_task or self.network.layer(self.network.output).kind != "dense":
            return None
        remedy = f"If its outputs are a classifier's logits, pass {option('task', 'classifier')}."
        other = f"If they are quantities, such as a forecast, pass {option('task', 'regression')}."
        return f"The model does not say what its outputs are. Taking it for an encoder. {remedy} {other}"

    @property
    def has_spans(self) -> bool:
        return self.task in (TAGGING, EXTRACTIVE)

    @property
    def has_logits(self) -> bool:
        return self.task in (*ONE_CLASS, "multilabel")

    @property
    def is_binary(self) -> bool:
        """Whether this is a classifier with a single logit."""
        return self.task in ONE_CLASS and self.width == 1

    @property
    def has_own_sigmoids(self) -> bool:
        """Whether each logit gives its probability alone, and not through a softmax."""
        return self.is_binary or self.task == "multilabel" or self.link == "sigmoid"

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """A classifier's classes. A single logit has two, the positive one last."""
        if self.is_binary and len(self.outputs) == 1:
            return f"not {self.outputs[0]}", self.outputs[0]
        return self.outputs

    @property
    def two_classes(self) -> tuple[str, ...]:
        return self.classes if self.task == "classifier" and len(self.classes) == 2 else ()

    @cached_property
    def logit_network(self) -> Graph:
        if not self.link:
            return self.network
        logits, last = self.network.until(self.network.nodes[self._activated].inputs[0]), self.network.output
        return logits if self._activated == last else logits.then("class_logits", self.network.layer(last))

    @cached_property
    def output_network(self) -> Graph:
        """The network followed by the output scaler."""
        if self.scaler is None:
            return self.network
        offset, factor = self._flat_scaler.reshape(2, *self.shape)
        return self.network.then("output_scaler", rescale(self.shape, factor=factor, offset=offset))

    @cached_property
    def _flat_scaler(self) -> Array:
        """The mean and the scale, as (2, flat outputs). Every position has the same."""
        parts: Array = np.empty((2, self.network.output_size), self.dtype)
        parts[:, self.cells] = np.array(self.scaler)[:, None]
        return parts

    def unscaled(self, outputs: Array) -> Array:
        """Returns what `output_network` gives, from the outputs of `network`."""
        if self.scaler is None:
            return outputs
        return outputs * self._flat_scaler[1] + self._flat_scaler[0]

    def probabilities(self, logits: Array) -> Array:
        """Returns a probability for each class or label, along the last axis, for logits of (..., classes)."""
        if self.is_binary:
            return sigmoid(np.concatenate([-logits, logits], axis=-1))
        return sigmoid(logits) if self.has_own_sigmoids else softmax(logits)

    def logits(self, probabilities: Array) -> Array:
        """Returns logits that give these probabilities. A single logit needs only that of the second class."""
        with np.errstate(divide="ignore"):
            if not self.has_own_sigmoids:
                return np.log(probabilities)
            own = probabilities[..., -self.width :]
            return np.log(own) - np.log1p(-own)

    @property
    def cut(self) -> float:
        """The threshold as log-odds, which is 0 where none is set."""
        return 0.0 if self.threshold is None else math.log(self.threshold / (1 - self.threshold))

    def winners(self, logits: Array) -> Array:
        """Returns whether each class or label is predicted, in the shape of `probabilities`. All decisions are here."""
        if self.threshold is None and not self.has_own_sigmoids:
            return logits.argmax(axis=-1)[..., None] == np.arange(self.width)
        odds = logits if self.has_own_sigmoids else np.diff(logits)
        reached = odds > 0 if self.threshold is None else odds >= self.cut - ROUNDING
        are_labels = self.has_own_sigmoids and not self.is_binary
        return reached if are_labels else np.concatenate([~reached, reached], axis=-1)

    def predicted(self, logits: Array) -> Array:
        """Returns the predicted class as its place in `classes`, with the shape (...) for logits of (..., classes)."""
        return (logits if self.threshold is None and not self.is_binary else self.winners(logits)).argmax(axis=-1)

    def check(self) -> None:
        """Refuses a description that does not fit the network."""
        inputs, outputs = self.network.input_size, self.network.output_size
        if not (self.is_binary and len(self.outputs) == 2) and self.task != LANGUAGE_MODEL:
            check_count("'outputs' names", len(self.outputs), self.width, "output")
        check_distinct("output", self.outputs)
        for part in self.scaler or ():
            check_count("'output_scaler' covers", len(part), self.width, "output")
        if self.scaler and self.has_logits:
            raise InputError(f"a {self.task} cannot have an 'output_scaler'. Remove it, or set 'task: regression'.")
        if self.task == "autoencoder" and inputs != outputs:
            raise InputError(
                f"an autoencoder has as many outputs as inputs, but this model has {outputs:,} and "
                f"{inputs:,}. Choose another task."
            )
        if self.task == EXTRACTIVE and self.width != 2:
            raise InputError(f"{EXTRACTIVE} needs a start and an end logit for each token, not {self.width:,} outputs.")
        if self.task == "multilabel" and self.link not in (None, "sigmoid"):
            raise InputError(f"a multilabel model ends in sigmoids, not {self.link}. Choose another task.")
        if self.threshold is not None:
            self._check_threshold(self.threshold)

    def _check_threshold(self, threshold: float) -> None:
        if not 0 < threshold < 1:
            raise InputError(f"a threshold must be a probability above 0 and below 1, such as 0.25, not {threshold:g}.")
        if not self.has_logits:
            remedy = f", or set {option('task', 'classifier')} if the model outputs logits" * (self.width <= 2)
            raise InputError(
                f"a threshold needs a classifier, and this model's task is {self.task}. Remove it{remedy}."
            )
        if self.task != "multilabel" and self.width > 2:
            raise InputError(f"a threshold decides between two classes, and this model has {self.width:,}. Remove it.")
        if self.task != "multilabel" and self.width == 2 and self.has_own_sigmoids:
            raise InputError(
                "a threshold needs two probabilities that add up to 1, and this model has a sigmoid for each class. "
                f"Remove it, or set {option('task', 'multilabel')}."
            )
