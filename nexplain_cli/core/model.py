"""A network with what its file says about it: names, scalers and task."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli.core.attributions import DEFAULT_TOLERANCE, SINGLE_TOLERANCE
from nexplain_cli.core.features import Features
from nexplain_cli.core.names import check_distinct, find_name_or_index
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.activations import Activation, Softmax, softmax
from nexplain_cli.engine.builder import rebuilt
from nexplain_cli.engine.formulas import sigmoid
from nexplain_cli.engine.layer import Array, Shape
from nexplain_cli.engine.network import Network, Stage
from nexplain_cli.engine.rescale import Rescale
from nexplain_cli.engine.walks import Trace, forward
from nexplain_cli.errors import InputError, choose, counted, quoted

TASKS = ("classifier", "autoencoder", "multilabel", "regression", "encoder")


class Scaler(NamedTuple):
    mean: Array
    scale: Array


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A loaded model. `features`, `outputs`, `task` and `assumptions` are public; the rest is internal."""

    network: Network
    layout: Features
    output_names: tuple[str, ...] | None = None
    declared_task: str | None = None
    scaler: Scaler | None = None
    output_scaler: Scaler | None = None
    representation: str | None = None
    baseline: str | Path | None = None
    assumptions: tuple[str, ...] = ()  # what the file did not say, in words
    assumed_activations: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)  # recorded with every result, such as assumptions
    files: tuple[Path, ...] = ()
    dtype: type = np.float64

    @classmethod
    def of(cls, network: Network) -> "Model":
        return cls(network, Features.numbered(network.input_shape))

    def __repr__(self) -> str:
        inputs, outputs = counted(len(self.features), "feature"), counted(len(self.outputs), "output")
        return f"<Model: {self.task}, {inputs}, {outputs}>"

    @property
    def features(self) -> tuple[str, ...]:
        """The columns that the model reads, in order."""
        return self.layout.columns

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        size = self.network.output_size
        return self.output_names or (("y",) if size == 1 else tuple(f"y{n}" for n in range(1, size + 1)))

    @cached_property
    def task(self) -> str:
        size = self.network.output_size
        if self.declared_task:
            return self.declared_task
        if self.head in ("softmax", "log_softmax") or (self.head == "sigmoid" and size == 1):
            return "classifier"
        if size == self.network.input_size and self.network.size_of(self.narrowest.last) < size:
            return "autoencoder"
        if self.head == "sigmoid":
            return "multilabel"
        return "regression" if size == 1 else "encoder"

    @property
    def narrowest(self) -> Stage:
        """With the batch norm or activation that completes it, which some exporters fold in and others do not."""
        network = self.network
        narrowest = min(network.stages, key=lambda stage: network.size_of(stage.last))
        for stage in network.stages[network.stages.index(narrowest) + 1 :]:
            node = network.node(stage.first)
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
    def head(self) -> str | None:
        """The final activation, if it turns logits into probabilities."""
        last = self.network.nodes[-1].layer
        whole_softmax = isinstance(last, Softmax) and last.shape[-1] == last.size
        return last.kind if whole_softmax or last.kind == "sigmoid" else None

    @property
    def has_logits(self) -> bool:
        return self.task in ("classifier", "multilabel")

    @property
    def is_binary(self) -> bool:
        """A classifier with a single logit."""
        return self.task == "classifier" and self.network.output_size == 1

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """A classifier's classes. A single logit has two, the positive one last."""
        if self.is_binary and len(self.outputs) == 1:
            return f"not {self.outputs[0]}", self.outputs[0]
        return self.outputs

    @cached_property
    def logit_network(self) -> Network:
        if not self.head:
            return self.network
        return self.network.until(self.network.nodes[-1].inputs[0])

    @cached_property
    def output_network(self) -> Network:
        """The network followed by the output scaler."""
        if self.output_scaler is None:
            return self.network
        mean, scale = self.output_scaler
        return self.network.then(
            "output_scaler", Rescale((len(mean),), scale.astype(self.dtype), mean.astype(self.dtype))
        )

    def stage(self, key: str | int) -> Stage:
        stages = self.network.stages
        return stages[find_name_or_index("layer", key, [stage.name for stage in stages])]

    def scaled(self, values: Array) -> Array:
        """The network's inputs for raw feature values."""
        inputs = self.layout.encode(values)
        if self.scaler is not None:
            inputs = (inputs - self.scaler.mean) / self.scaler.scale
        return inputs.astype(self.dtype, copy=False)

    def run(self, network: Network, rows: Rows) -> Trace:
        """A forward pass that refuses overflow, even where a later layer would hide it."""
        with np.errstate(all="ignore"):
            trace = forward(network, self.scaled(rows.values))
            for value, array in enumerate(trace.values):
                is_activated = value < network.output and isinstance(network.layer(value), Activation)
                if not is_activated and not np.isfinite(np.vdot(array, array)):
                    place = f"layer {quoted(network.node(value).name)}" if value else "the scaler"
                    check_finite(array, rows.numbers, place)
        return trace

    def probabilities(self, logits: Array) -> Array:
        """One column per class, or per label of a multilabel model."""
        if self.is_binary:
            return sigmoid(np.hstack([-logits, logits]))
        return sigmoid(logits) if self.task == "multilabel" or self.head == "sigmoid" else softmax(logits)

    def in_dtype(self, name: str) -> "Model":
        """The scaler stays in float64, since raw values may need more digits than scaled ones."""
        dtype = getattr(np, choose("dtype", name, ["float64", "float32"]))
        if dtype is self.dtype:
            return self
        network = rebuilt(self.network, lambda node, key, array: array.astype(dtype))
        return replace(self, network=network, dtype=dtype, settings={**self.settings, "dtype": dtype.__name__})

    @property
    def default_tolerance(self) -> float:
        return DEFAULT_TOLERANCE if self.dtype is np.float64 else SINGLE_TOLERANCE

    def with_names(self, names: tuple[str, ...] | None) -> "Model":
        """An unnamed model takes its feature names from a table's header."""
        if names is None or self.layout.named:
            return self
        return replace(self, layout=self.layout.renamed(names))

    def checked(self) -> "Model":
        """Refuses a description that does not fit the network."""
        inputs, outputs = self.network.input_size, self.network.output_size
        naming = "'features' and 'categories' make" if self.layout.categories else "'features' names"
        if self.scaler and self.layout.categories and any(len(part) != inputs for part in self.scaler):
            raise InputError(
                f"'scaler' must cover all {inputs:,} inputs. Give each level a mean of 0 and a scale of 1."
            )
        _check_count(naming, len(self.layout.owners), inputs, "input")
        if not (self.is_binary and len(self.outputs) == 2):
            _check_count("'outputs' names", len(self.outputs), outputs, "output")
        check_distinct("output", self.outputs)
        for key, scaler, size in (("scaler", self.scaler, inputs), ("output_scaler", self.output_scaler, outputs)):
            for part in scaler or ():
                _check_count(f"'{key}' covers", len(part), size, "input" if key == "scaler" else "output")
        if self.output_scaler and self.has_logits:
            raise InputError(f"a {self.task} cannot have an 'output_scaler'. Remove it, or set 'task: regression'.")
        if self.task == "autoencoder" and inputs != outputs:
            raise InputError(
                f"an autoencoder has as many outputs as inputs, but this model has {outputs:,} and "
                f"{inputs:,}. Choose another task."
            )
        if self.task == "multilabel" and self.head not in (None, "sigmoid"):
            raise InputError(f"a multilabel model ends in sigmoids, not {self.head}. Choose another task.")
        if self.representation is not None:
            self.stage(self.representation)
        return replace(self, layout=replace(self.layout, image=self._image_shape()))

    def _image_shape(self) -> Shape:
        """The input's own shape, or the one that the first layer gives it."""
        first = self.network.nodes[0].layer
        shape = self.layout.shape if len(self.layout.shape) > 1 or first.kind != "reshape" else first.shape
        axes = tuple(size for size in shape if size > 1)
        return axes if len(axes) in (2, 3) and not self.layout.categories else ()


def check_finite(values: Array, row_numbers: Array, place: str) -> None:
    finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
    if not finite.all():
        raise InputError(
            f"row {row_numbers[finite.argmin()]} overflows in {place}. "
            "Check the row's values, their units and the model's scaler."
        )


def _check_count(subject: str, found: int, expected: int, noun: str) -> None:
    if found != expected:
        raise InputError(
            f"{subject} {counted(found, noun)}, but the network has {expected:,}. Give one for each, in order."
        )
