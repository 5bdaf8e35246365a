"""Where attribution starts: whatever a graph does to one column alone is preprocessing, and the rest its network.

A mask says where other values count, so it is held and gets no score. It is told by its use.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nexplain_cli.core.medium import Medium, Scaler
from nexplain_cli.core.schema import Schema
from nexplain_cli.core.wiring import Provenance, follow
from nexplain_cli.engine.builder import INPUT, GraphBuilder
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layer import Affine, Discrete, Layer
from nexplain_cli.engine.layers.activations import Elementwise, Softmax
from nexplain_cli.engine.layers.arithmetic import Add, Divide, Multiply, Rescale, Where
from nexplain_cli.engine.layers.discrete import Embedding, Logic
from nexplain_cli.engine.layers.formulas import CURVES
from nexplain_cli.engine.layers.rearrange import Concatenate, Rearrangement
from nexplain_cli.errors import InputError, unknown
from nexplain_cli.media.table import TableMedium
from nexplain_cli.readers.models.leading_norms import norm_marks, with_marks

Provenances = Mapping[Ref, Provenance]
ALWAYS_HELD = ("token_type_ids", "position_ids")


class Separated(NamedTuple):
    inputs: Medium
    network: Graph


def separated(
    graph: Graph, aux_inputs: Collection[str] = (), integers: Collection[str] = (), columns: bool = False
) -> Separated | None:
    """Returns the preprocessing and the network, or None for one input that has none and is no table's `columns`."""
    for name in set(aux_inputs) - set(graph.inputs):
        raise unknown("input to hold:", name, list(graph.inputs))
    if len(graph.inputs) == 1 and not aux_inputs and not columns and not any(map(_starts_preprocessing, graph.layers)):
        return None
    graph, starts = _with_one_input(graph)
    masks = _aux_values(graph, follow(graph, Provenance.raw(graph)), starts, aux_inputs, integers)
    cells = follow(graph, Provenance.raw(graph), stop=masks)
    preprocessed = _preprocessing_values(graph, cells)
    if len(starts) == 1 and not masks and not columns and preprocessed is None:
        return None
    return _Boundary(graph, cells, preprocessed or _scaling_after(graph, cells, {graph.source}), masks, starts).result()


def _with_one_input(graph: Graph) -> tuple[Graph, dict[str, Ref]]:
    """Returns the graph with its inputs laid end to end, in order, and the value that each then is."""
    if len(graph.inputs) == 1:
        return graph, dict(graph.inputs)
    sizes = [graph.layer(ref).size for ref in graph.inputs.values()]
    builder, copies, start = GraphBuilder((sum(sizes),)), {}, 0
    for ref, size in zip(graph.inputs.values(), sizes, strict=True):
        piece = builder.add("slice", [0], start=start, stop=(start := start + size))
        copies[ref] = builder.reshaped(piece, graph.layer(ref).shape)
    return builder.graph(builder.inline(graph, copies)), {name: copies[ref] for name, ref in graph.inputs.items()}


def _starts_preprocessing(layer: Layer) -> bool:
    return isinstance(layer, Discrete | Where | Divide) or (isinstance(layer, Elementwise) and layer.name in CURVES)


def _preprocessing_values(graph: Graph, cells: Provenances) -> set[Ref] | None:
    """Returns the look-ups, logic and curves on single columns, with what leads to them and the scaling after."""
    wanted = {ref for ref in cells if ref != graph.source and _starts_preprocessing(graph.layer(ref))}
    if not wanted:
        return None
    for ref in reversed(graph.order):
        if ref in wanted:
            wanted.update(filter(cells.__contains__, graph.nodes[ref].inputs))
    return _scaling_after(graph, cells, wanted | {graph.source})


def _scaling_after(graph: Graph, cells: Provenances, preprocessed: set[Ref]) -> set[Ref]:
    # The vectors of a sequence's tokens are where its attribution starts: positions are added in the network.
    tokens: set[Ref] = set()
    for ref in filter(cells.__contains__, graph.order):
        layer, sources = graph.layer(ref), [source for source in graph.nodes[ref].inputs if source in cells]
        if (isinstance(layer, Embedding) and np.ptp(cells[ref].unit) > 0) or not tokens.isdisjoint(sources):
            tokens.add(ref)
        if ref in graph.outputs.values() or not preprocessed.issuperset(sources) or not cells[ref].unit.all():
            continue
        joins = isinstance(layer, Add | Multiply) and _joins_branches(graph, cells, sources)
        if isinstance(layer, Rearrangement) or ((isinstance(layer, Rescale) or joins) and ref not in tokens):
            preprocessed.add(ref)
    return preprocessed


def _joins_branches(graph: Graph, cells: Provenances, sources: list[Ref]) -> bool:
    """Tells whether these are the branches of one transform. A square, or arithmetic on raw values, is a layer."""
    first, last = cells[sources[0]], cells[sources[-1]]
    same = (first.base == last.base) & (first.place == last.place)
    return not same.any() and not ((first.base == graph.source) & (last.base == graph.source)).any()


class _Boundary:
    """The preprocessed values that the network reads. Their distinct cells, in that order, are its scored inputs."""

    def __init__(
        self, graph: Graph, cells: Provenances, preprocessed: set[Ref], masks: list[Ref], starts: Mapping[str, Ref]
    ) -> None:
        self._graph, self._names = graph, {ref: name for name, ref in starts.items()}
        self._rest = Graph(graph.nodes, {str(ref): ref for ref in (*preprocessed, *masks)}, graph.outputs)
        read = [source for ref in self._rest.order for source in graph.nodes[ref].inputs] + [*graph.outputs.values()]
        self._masks = [ref for ref in masks if ref in read]
        self._ends = [ref for ref in dict.fromkeys(read) if ref in preprocessed]
        if not self._ends or _determined_by(graph, masks).issuperset(graph.outputs.values()):
            raise InputError("no input is left to explain, since all are held. Check 'held'.")
        every = np.hstack([np.reshape(cells[ref], (5, -1)) for ref in self._ends])
        first = places = np.arange(every.shape[1])
        if not np.array_equal(Provenance(*every).place, first):  # Word vectors are in order, and sorting them is slow.
            _, first, places = np.unique(every, axis=1, return_index=True, return_inverse=True)
        self._first, self._preprocessed = np.sort(first), preprocessed
        self._cells = Provenance(*every[:, self._first])
        self._places = np.argsort(np.argsort(first))[places.ravel()]
        raw = (self._cells.base == graph.source).all() and len(np.unique(self._cells.place)) == len(first)
        self._is_plain = bool(raw) and not masks
        if self._is_plain:  # the table's own order serves, with its unread columns
            self._places = self._cells.place.astype(np.intp)[self._places]

    def result(self) -> Separated:
        size = self._graph.input_size if self._is_plain else len(self._cells.place)
        network, at = self._network(size), self._cells.place.astype(np.intp) if self._is_plain else slice(None)
        mean, scale = np.zeros(size), np.ones(size)
        mean[at], scale[at] = -self._cells.offset / self._cells.factor + 0.0, 1 / self._cells.factor
        scaler = Scaler(mean, scale) if mean.any() or (scale != 1).any() else None
        inputs = TableMedium(Schema.numbered(self._graph.input_shape))
        inputs = inputs if self._is_plain else TableMedium.through(self._preprocessing(network), network)
        if scaler is None:
            return Separated(inputs, network)
        marks, each = np.zeros((3, size)), norm_marks(self._graph, self._preprocessed)
        marks[:, at] = np.hstack([each[ref].reshape(3, -1) for ref in self._ends])[:, self._first]
        return Separated(with_marks(replace(inputs, scaler=scaler), marks), network)

    def _network(self, size: int) -> Graph:
        graph, shapes = self._graph, [self._graph.layer(ref).shape for ref in self._ends]
        is_whole = len(shapes) == 1 and np.array_equal(self._places, np.arange(size))
        builder = GraphBuilder(shapes[0] if is_whole else (size,))
        taken = {INPUT, *(graph.nodes[ref].name for ref in self._rest.order)}
        names = {ref: name for ref, name in self._names.items() if name not in taken and not name.isdigit()}
        copies = {ref: builder.input(names.get(ref, f"held{ref}"), graph.layer(ref).shape) for ref in self._masks}
        spans = np.split(self._places, np.cumsum([graph.layer(ref).size for ref in self._ends])[:-1])
        for ref, shape, places in zip(self._ends, shapes, spans, strict=True):
            name = names.get(ref, "") if len(shape) == 1 else ""
            copies[ref] = 0 if is_whole else builder.reshaped(builder.selected(0, places, name), shape)
        outputs = builder.inline(self._rest, copies)
        return builder.build({name: ref or builder.activation_alone("identity", 0) for name, ref in outputs.items()})

    def _preprocessing(self, network: Graph) -> Graph:
        graph, bases = self._graph, np.unique(self._cells.base).astype(int).tolist()
        needed = Graph(graph.nodes, graph.inputs, {str(ref): ref for ref in (*bases, *self._masks)})
        builder = GraphBuilder(graph.input_shape)
        copies = builder.inline(needed, {graph.source: 0})
        parts = [builder.reshaped(copies[str(ref)], (graph.layer(ref).size,)) for ref in bases]
        starts = np.cumsum([0, *(graph.layer(ref).size for ref in bases)])
        places = starts[np.searchsorted(bases, self._cells.base)] + self._cells.place.astype(np.intp)
        scored = builder.selected(builder.concatenated(parts), places)
        ends = [builder.reshaped(scored, network.input_shape), *(copies[str(ref)] for ref in self._masks)]
        return builder.build(dict(zip(network.inputs, ends, strict=True)))


def _aux_values(
    graph: Graph,
    cells: Provenances,
    inputs: Mapping[str, Ref],
    named: Collection[str],
    integers: Collection[str],
) -> list[Ref]:
    """Returns the inputs, and comparisons such as `ids == 0`, that get no score. `integers` includes booleans."""
    aux_inputs = [ref for name, ref in inputs.items() if name in named or (name in ALWAYS_HELD and len(inputs) > 1)]
    for name, ref in inputs.items() if len(inputs) > 1 else ():
        if ref not in aux_inputs and _is_mask(graph, cells, ref, aux_inputs, "mask" in name.lower(), name in integers):
            aux_inputs.append(ref)
    for ref in cells:
        layer = graph.layer(ref)
        compares = isinstance(layer, Logic) and layer.function in ("equal", "less", "less_or_equal")
        is_new = compares and ref not in _determined_by(graph, aux_inputs)
        if is_new and _is_mask(graph, cells, ref, aux_inputs, named=False, is_integer=True):
            aux_inputs.append(ref)
    return aux_inputs


def _determined_by(graph: Graph, refs: Collection[Ref], only_plain: bool = False) -> set[Ref]:
    """Returns the values that are constant once these are given. `only_plain` stops at layers with parameters."""
    found = set(refs)
    for ref in graph.order:
        node = graph.nodes[ref]
        if found.issuperset(node.inputs) and not (only_plain and ref in graph.varying and node.layer.parameters):
            found.add(ref)
    return found


def _is_mask(
    graph: Graph, cells: Provenances, origin: Ref, aux_inputs: list[Ref], named: bool, is_integer: bool
) -> bool:
    region = _determined_by(graph, [origin, *aux_inputs], only_plain=True)
    own, size = region & graph.downstream([origin]), graph.layer(origin).size
    is_input, masks = not isinstance(graph.layer(origin), Logic), False
    for ref, slot in _uses(graph, own, region):
        node = graph.nodes[ref]
        # One flag for a whole vector. Applied cell by cell, it is arithmetic on a column.
        flags = size if is_input else min(size, graph.layer(node.inputs[slot]).size)
        spreads = node.layer.size > flags and len(node.layer.shape) > 1
        if slot in node.layer.mask_inputs:
            masks |= spreads or not isinstance(node.layer, Where) or _reaches_attention(graph, ref)
        elif is_input and (node.layer.parameters or isinstance(node.layer, Concatenate)):
            return False
        elif isinstance(node.layer, Add):
            masks |= _reaches_attention(graph, ref)
        elif isinstance(node.layer, Multiply) and spreads:
            # Counts that weigh embeddings are numbers.
            masks |= named or not is_input or (is_integer and node.inputs[1 - slot] not in cells)
    return masks and size > 1


def _uses(graph: Graph, values: set[Ref], region: set[Ref]) -> Iterator[tuple[Ref, int]]:
    for ref in graph.order:
        if ref not in region:
            yield from ((ref, slot) for slot, source in enumerate(graph.nodes[ref].inputs) if source in values)


def _reaches_attention(graph: Graph, start: Ref) -> bool:
    """Tells whether sums and rearrangements lead from this value to a softmax that weighs something else."""
    reached = {start}
    for ref in graph.order:
        layer = graph.layer(ref)
        if not reached.isdisjoint(graph.nodes[ref].inputs):
            if isinstance(layer, Softmax) and ref not in graph.outputs.values():
                return True
            if isinstance(layer, Affine | Where) and not layer.weight_views:
                reached.add(ref)
    return False
