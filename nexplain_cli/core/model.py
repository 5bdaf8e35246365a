"""A graph with its inputs and its heads, and what its file says about it."""

import os
import threading
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli.core.head import Head
from nexplain_cli.core.medium import Medium, TrainingMean
from nexplain_cli.core.names import check_count, check_distinct, find_name_or_index
from nexplain_cli.core.positions import with_positions
from nexplain_cli.core.recourse import Recourse
from nexplain_cli.core.results.metadata import DEFAULT_TOLERANCE, SINGLE_TOLERANCE
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.core.trees import Ensemble
from nexplain_cli.engine.arrays import Array, flat, in_precision
from nexplain_cli.engine.builder import rebuilt, unrolled
from nexplain_cli.engine.graph import Graph, Ref, Stage
from nexplain_cli.engine.layers.activations import Activation
from nexplain_cli.engine.layers.discrete import Opaque, needs_layers
from nexplain_cli.engine.layers.rearrange import Rearrangement
from nexplain_cli.engine.walks import Trace, forward
from nexplain_cli.errors import InputError, choose, counted, listed, located, option, quoted

KEPT_BYTES, NODE_BYTES = 64 << 20, 1000
# By the bytes of a number. A black box in half precision gives one row other outputs in another batch.
TOLERANCES = {8: DEFAULT_TOLERANCE, 4: SINGLE_TOLERANCE, 2: 5e-2}


class Partner(NamedTuple):
    """An encoder of another kind of input into the same space, as each of CLIP's towers is to the other."""

    model: "Model"
    logit_scale: float  # It turns the cosine between their outputs into a logit.


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A loaded model. `features`, `outputs`, `task`, `assumptions` and `is_black_box` are public."""

    written: Graph  # as files and `inspect` show it
    graph: Graph  # as it runs
    medium: Medium
    heads: tuple[Head, ...]  # methods explain the first
    representation: str | None = None
    similarity: str | None = None  # how two representations are compared, where its file says so
    partner: Partner | None = None
    ensemble: Ensemble | None = None  # the trees inside a black box, where they are known
    baseline: str | Path | TrainingMean | RowStore | None = None  # the rows are a black box's background
    recourse: Recourse = field(default_factory=Recourse)  # what its counterfactuals may change
    assumptions: tuple[str, ...] = ()  # what the file did not say, in words
    assumed_activations: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)  # recorded with every result, such as assumptions
    arguments: tuple[str, ...] = ()  # the names of a live model's inputs, in order
    folder: os.PathLike[str] | None = None  # where a live model of text was saved, for as long as this refers to it
    files: tuple[Path, ...] = ()
    sha256: str | None = None  # of those, where the model may outlive them
    network_files: tuple[Path, ...] = ()  # Behind a live preprocessor, these hold only part of it, and get no hash.
    resize: Callable[[int], "Model"] | None = None  # reads the same layers for rows of another length
    free_axis: int | None = None  # of the file's input, where that length goes

    @classmethod
    def of(cls, written: Graph, medium: Medium) -> "Model":
        """Returns a model with a head for each of the graph's outputs."""
        graph, alone = unrolled(written), len(written.outputs) == 1
        heads = (Head(name, graph.until(ref), prefix="y" if alone else name) for name, ref in graph.outputs.items())
        return cls(written, graph, medium, tuple(heads))

    def __repr__(self) -> str:
        inputs, outputs = counted(len(self.features), "feature"), counted(len(self.outputs), "output")
        return f"<Model: {self.task}, {inputs}, {outputs}>"

    @property
    def features(self) -> tuple[str, ...]:
        """The columns that the model reads, in order."""
        return self.schema.columns

    @property
    def outputs(self) -> tuple[str, ...]:
        """What `predict` gives, for a row or for each of its positions: every head's outputs, in order."""
        return tuple(name for head in self.predicted_heads for name in head.outputs)

    @property
    def task(self) -> str:
        return self.head.task

    @property
    def is_black_box(self) -> bool:
        """Whether the model is only a function of rows, with no layers to look into."""
        return isinstance(self.graph.layers[0], Opaque)

    @property
    def gives_margin(self) -> bool:
        """Whether this is a black box whose outputs are also known before its link, as a boosted model's are."""
        return self.ensemble is not None and self.ensemble.gives_margin

    @property
    def margin_link(self) -> str | None:
        """The activation between the sum of a regressor's trees and its output, such as a Poisson model's `exp`."""
        has_one = self.gives_margin and not self.head.has_logits and self.graph.order[0] != self.network.output
        return self.network.layer(self.network.output).kind if has_one else None

    @property
    def hides_logits(self) -> bool:
        """Whether this is a black box that gives only probabilities."""
        return self.is_black_box and self.head.link is not None and not self.gives_margin

    @property
    def box_name(self) -> str:
        """What messages call a model that has no layers."""
        return "an ensemble of trees" if self.ensemble else "a black box"

    def require_layers(self, purpose: str) -> None:
        if self.is_black_box:
            raise needs_layers(purpose, self.box_name)

    @property
    def head(self) -> Head:
        return self.heads[0]

    @property
    def predicted_heads(self) -> tuple[Head, ...]:
        return tuple(head for head in self.heads if not head.intermediate)

    @property
    def network(self) -> Graph:
        return self.head.network

    @property
    def schema(self) -> Schema:
        return self.medium.schema

    @property
    def dtype(self) -> type:
        return self.medium.dtype

    @property
    def default_tolerance(self) -> float:
        precision = first.precision if isinstance(first := self.graph.layers[0], Opaque) else 8
        return TOLERANCES[min(precision, np.dtype(self.dtype).itemsize)]

    def stage(self, key: str | int) -> Stage:
        stages = self.graph.stages
        return stages[find_name_or_index("layer", key, [stage.name for stage in stages])]

    def run(self, network: Graph, rows: Rows, keep: Container[Ref] | None = None) -> Trace:
        """Returns `forward`'s trace, and refuses overflow even where a later layer would hide it."""

        def check(ref: Ref, array: Array) -> None:
            layer = network.layer(ref)
            stays_finite = ref != network.output and isinstance(layer, Activation) and layer.stays_finite
            stays_finite |= ref != network.source and isinstance(layer, Rearrangement) and ref not in network.aux_inputs
            if not stays_finite and not np.isfinite(np.vdot(array, array)):
                place = "the scaler" if ref == network.source else f"layer {quoted(network.nodes[ref].name)}"
                check_finite(array, rows.numbers, place)

        with np.errstate(all="ignore"):
            points, aux_inputs = self.medium.encode(rows)
            for ref, array in (
                (network.source, points),
                *((ref, aux_inputs[ref]) for ref in network.aux_inputs if ref in aux_inputs),
            ):
                check(ref, array)
            return forward(network, points, aux_inputs, keep=keep, check=check)

    @property
    def rows_differ(self) -> bool:
        """Whether rows may differ in their length or in their segments, so that no one point is a baseline for all."""
        return self.resize is not None or not self.medium.shares_parts

    def by_size(self, rows: Rows) -> Iterator[tuple[Array | slice, "Model"]]:
        """Yields the places of the rows of each length, with the model for that length."""
        if (sizes := self.medium.sizes(rows)) is None:
            yield slice(None), self
        for size in () if sizes is None else sorted(set(sizes.tolist())):
            yield np.flatnonzero(sizes == size), self._at_size(size)

    def at_length(self, length: int) -> "Model":
        """Returns the model for rows of this length only."""
        return replace(self._resized(length), resize=None, free_axis=None)

    @cached_property
    def _at_size(self) -> Callable[[int], "Model"]:
        return RecentLengths(self._resized)

    def _resized(self, size: int) -> "Model":
        """Returns a model that shares these parameters, and so their precision and any change to the weights."""
        assert self.resize is not None
        other = self.resize(size)
        inputs = self.medium.around(other.medium)
        if inputs.graph and self.medium.graph:
            inputs = inputs.with_graph(_sharing(inputs.graph, self.medium.graph, np.float64))
        sized = replace(self.with_graph(_sharing(other.written, self.written, self.dtype)), medium=inputs)
        undoing = other.head.scaler  # an autoencoder's, which is as long as its input
        return sized.with_head(scaler=undoing) if undoing and other.head.name == self.head.name else sized

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_at_size"} | {"folder": None}

    def with_parts(self, kind: str | None) -> "Model":
        return self if kind is None else replace(self, medium=self.medium.with_parts(kind))

    def for_ranking(self) -> "Model":
        medium = self.medium.for_ranking()
        return self if medium is self.medium else replace(self, medium=medium)

    def choose_head(self, key: str | int | None) -> "Model":
        """Returns the model with one head. Without a key it is the first, and a notice says so if there are others."""
        if len(self.heads) == 1 and key is None:
            return self
        names = [head.name for head in self.heads]
        head = self.heads[0 if key is None else find_name_or_index("head", key, names)]
        notice = f"Of the heads {listed(names)}, using {quoted(head.name)} (set {option('head')})."
        is_guess = key is None and len(self.predicted_heads) > 1 and not head.latent
        return replace(
            self,
            heads=(replace(head, intermediate=False),),
            assumptions=(*self.assumptions, *[notice] * is_guess),
            settings={**self.settings, "head": head.name} if len(names) > 1 else self.settings,
        )

    def swapped(self) -> "Model":
        """Returns the partner as the same files' model, in the same precision, with this one as its partner."""
        assert self.partner is not None
        other, back = self.partner.model.in_dtype(self.dtype.__name__), self.partner._replace(model=self)
        return replace(other, partner=back, files=self.files, sha256=self.sha256, assumptions=self.assumptions)

    def with_head(self, **changes: Any) -> "Model":
        return replace(self, heads=(replace(self.head, **changes), *self.heads[1:]))

    def with_task(self, task: str) -> "Model":
        """Returns the model with another task, and without its threshold if that task decides nothing."""
        model = self.with_head(declared_task=task)
        return model if model.head.has_logits else model.with_head(threshold=None)

    def with_medium(self, **changes: Any) -> "Model":
        return replace(self, medium=replace(self.medium, **changes))

    def with_graph(self, written: Graph) -> "Model":
        """Returns the model with the same layers for other weights, or for another length."""
        graph = unrolled(written)
        heads = (replace(head, network=graph.until(graph.outputs[head.name])) for head in self.heads)
        return replace(self, written=written, graph=graph, heads=tuple(heads))

    def with_names(self, names: tuple[str, ...] | None) -> "Model":
        """Returns the model with the names of a table's header, if it has none of its own."""
        schema = self.schema if names is None else self.schema.as_in_table(names)
        if schema is self.schema:
            return self
        recourse = self.recourse.renamed(dict(zip(self.schema.columns, schema.columns, strict=True)))
        return replace(self.with_medium(schema=schema), recourse=recourse)

    def in_dtype(self, name: str) -> "Model":
        dtype = getattr(np, choose("dtype", name, ["float64", "float32"]))
        if dtype is self.dtype:
            return self
        model = self.with_graph(rebuilt(self.written, lambda node, key, array: in_precision(array, dtype)))
        heads = tuple(replace(head, dtype=dtype) for head in model.heads)
        return replace(model.with_medium(dtype=dtype), heads=heads, settings={**self.settings, "dtype": dtype.__name__})

    def checked(self) -> "Model":
        """Returns the model with what its graph tells about it, and refuses a description that does not fit."""
        medium, heads = self.medium.checked(self.graph), []
        for head in self.heads:
            with located(f"head {quoted(head.name)}") if len(self.heads) > 1 else nullcontext():
                heads.append(with_positions(head, self.schema.open_vocabulary, partial(self._grows, head)))
                heads[-1].check()
        model = replace(self, medium=medium, heads=tuple(heads))
        check_distinct("output", model.outputs)
        for part in medium.scaler or ():
            check_count("'scaler' covers", len(part), self.graph.input_size, "input")
        if self.representation is not None:
            self.stage(self.representation)
        return model

    def _grows(self, head: Head) -> bool:
        """Returns whether the head has more outputs for a longer series."""
        if self.resize is None or self.free_axis is None:
            return False
        longer = self.resize(2 * max(self.network.input_shape)).graph
        return longer.layer(longer.outputs[head.name]).size > head.network.output_size


class RecentLengths:
    """Caches the models for the lengths that were met last, in bounded memory."""

    def __init__(self, make: Callable[[int], Model]) -> None:
        self._make, self._lock = make, threading.Lock()
        self._kept: dict[int, tuple[Model, int]] = {}  # with their bytes, the latest last

    def __call__(self, length: int) -> Model:
        with self._lock:
            if (found := self._kept.pop(length, None)) is None:
                nodes = (made := self._make(length)).graph.nodes
                # Weights are shared, but positions and the inputs' wiring grow as the widest layer does.
                found = made, NODE_BYTES * len(nodes) + 8 * max(node.layer.size for node in nodes)
                while self._kept and found[1] + sum(size for _, size in self._kept.values()) > KEPT_BYTES:
                    del self._kept[next(iter(self._kept))]
            self._kept[length] = found
            return found[0]


def _sharing(graph: Graph, owner: Graph, dtype: type) -> Graph:
    pairs = zip(graph.parameters, owner.parameters, strict=False)
    shared = {own: other for own, other in pairs if own.array.shape == other.array.shape}
    return rebuilt(graph, lambda node, key, array: in_precision(array, dtype), shared)


def check_finite(values: Array, row_numbers: Array, place: str) -> None:
    finite = flat(np.isfinite(values)).all(axis=1)
    if not finite.all():
        raise InputError(
            f"row {row_numbers[finite.argmin()]} overflows in {place}. "
            "Check the row's values, their units and the model's scaler."
        )
