"""One output of a model: its classes and positions, its task, and how it turns into probabilities."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nexplain_cli.core.medium import Scaler
from nexplain_cli.core.names import check_count, check_distinct
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph, Stage
from nexplain_cli.engine.layers.activations import Activation, Softmax, softmax
from nexplain_cli.engine.layers.arithmetic import rescale
from nexplain_cli.engine.layers.formulas import sigmoid
from nexplain_cli.errors import InputError

TASKS = ("classifier", "autoencoder", "multilabel", "regression", "encoder")
LANGUAGE_MODEL = "language-model"  # Only a reader declares this task.


@dataclass(frozen=True, eq=False)
class Head:
    name: str
    network: Graph
    output_names: tuple[str, ...] | None = None
    declared_task: str | None = None
    scaler: Scaler | None = None
    prefix: str = "y"  # of the names that outputs have by default
    intermediate: bool = False  # it leads to another head, so `predict` leaves it out
    dtype: type = np.float64
    latent: tuple[str, str] | None = None  # of a variational reconstruction: the outputs of the mean and log-variance
    class_axis: int | None = None  # Where it is set, the output's other axes are positions, each with these classes.

    @cached_property
    def cells(self) -> Array:
        """The places of the flat output, as (positions, classes). Several axes of positions count as one."""
        places = np.arange(self.network.output_size)
        if self.class_axis is None:
            return places[None]
        shape = self.network.layer(self.network.output).shape
        return np.moveaxis(places.reshape(shape), self.class_axis, -1).reshape(-1, shape[self.class_axis])

    @property
    def width(self) -> int:
        """How many outputs each position has."""
        return self.cells.shape[1]

    def by_position(self, outputs: Array) -> Array:
        """Returns flat outputs as (rows, positions, classes). A head without a class axis has one position."""
        return outputs[:, None] if self.class_axis is None else outputs[:, self.cells]

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        size, stem = self.width, self.prefix + "_" * (self.prefix != "y")
        return self.output_names or ((self.prefix,) if size == 1 else tuple(f"{stem}{n + 1}" for n in range(size)))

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
        last = self.network.layer(self.network.output)
        axis = -1 if self.class_axis is None else self.class_axis
        is_over_classes = last.shape[-1] == self.width and axis in (-1, len(last.shape) - 1)
        return last.kind if (isinstance(last, Softmax) and is_over_classes) or last.kind == "sigmoid" else None

    @property
    def has_logits(self) -> bool:
        return self.task in ("classifier", "multilabel")

    @property
    def is_binary(self) -> bool:
        """Whether this is a classifier with a single logit."""
        return self.task == "classifier" and self.width == 1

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
        return self.network.until(self.network.nodes[self.network.output].inputs[0]) if self.link else self.network

    @cached_property
    def output_network(self) -> Graph:
        """The network followed by the output scaler."""
        if self.scaler is None:
            return self.network
        shape = self.network.layer(self.network.output).shape
        parts: Array = np.array(self.scaler, self.dtype).reshape(2, *shape)
        return self.network.then("output_scaler", rescale(shape, factor=parts[1], offset=parts[0]))

    def unscaled(self, outputs: Array) -> Array:
        """Returns what `output_network` gives, from the outputs of `network`."""
        if self.scaler is None:
            return outputs
        return outputs * self.scaler.scale.astype(self.dtype) + self.scaler.mean.astype(self.dtype)

    def probabilities(self, logits: Array) -> Array:
        """Returns a probability for each class or label, along the last axis, for logits of (..., classes)."""
        if self.is_binary:
            return sigmoid(np.concatenate([-logits, logits], axis=-1))
        return sigmoid(logits) if self.has_own_sigmoids else softmax(logits)

    def check(self) -> None:
        """Refuses a description that does not fit the network."""
        inputs, outputs = self.network.input_size, self.network.output_size
        if not (self.is_binary and len(self.outputs) == 2) and self.task != LANGUAGE_MODEL:
            check_count("'outputs' names", len(self.outputs), self.width, "output")
        check_distinct("output", self.outputs)
        for part in self.scaler or ():
            check_count("'output_scaler' covers", len(part), outputs, "output")
        if self.scaler and self.has_logits:
            raise InputError(f"a {self.task} cannot have an 'output_scaler'. Remove it, or set 'task: regression'.")
        if self.task == "autoencoder" and inputs != outputs:
            raise InputError(
                f"an autoencoder has as many outputs as inputs, but this model has {outputs:,} and "
                f"{inputs:,}. Choose another task."
            )
        if self.task == "multilabel" and self.link not in (None, "sigmoid"):
            raise InputError(f"a multilabel model ends in sigmoids, not {self.link}. Choose another task.")
