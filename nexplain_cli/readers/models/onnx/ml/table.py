"""A graph whose inputs are a table's columns: their names and levels, and the tensors that its network starts from.

The columns are followed through the nodes that move them or look their levels up, so that no text reaches the engine.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array, check_size
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.errors import InputError, listed, quoted
from nexplain_cli.readers.models.onnx.file import AGAIN, OnnxFile
from nexplain_cli.readers.models.onnx.ml.operators import check_widths, imputation, label_encoder, label_pairs
from nexplain_cli.readers.models.onnx.node import Context, OnnxNode, errors_at, integer_list, malformed, row_axis
from nexplain_cli.readers.models.onnx.translation import needed_nodes, place_of, prepare
from nexplain_cli.readers.models.onnx.values import FLOAT_TYPES, TYPE_KINDS, Constant, OnnxValue, SymbolicTensor
from nexplain_cli.readers.models.pipelines.columns import (
    Cell,
    Level,
    Vocabulary,
    encode_columns,
    looked_up,
    one_hot,
    table_columns,
    table_schema,
)

TEXT, INTEGERS, BOOL = 8, (6, 7), 9  # ONNX's numbers for types
CELL_COST = 50  # a cell takes the room of about this many numbers


@dataclass(eq=False)
class ColumnTensor(OnnxValue):
    """A tensor whose cells each come from one column, and which has no layer yet."""

    cells: Array  # in the shape of one row
    vocabularies: list[Vocabulary]  # by column, shared by all of a graph's values
    kind: str = "float"  # of those that are numbers

    def of(self, cells: Any) -> "ColumnTensor":
        return ColumnTensor(np.array(cells, object), self.vocabularies, self.kind)

    def each(self, function: Callable[[Cell], Cell]) -> "ColumnTensor":
        return self.of(np.frompyfunc(function, 1, 1)(self.cells))

    def all(self, test: Callable[[Cell], bool]) -> bool:
        return all(map(test, self.cells.flat))


def _looked_up(source: ColumnTensor, cell: Cell, pairs: Mapping[Level, Level], other: Level | None) -> Cell:
    if cell.is_text != isinstance(next(iter(pairs)), str):
        raise malformed("its keys are not of its input's type")
    return looked_up(source.vocabularies[cell.column], cell, pairs, other)


def _label_encoder(node: OnnxNode, source: ColumnTensor) -> ColumnTensor:
    pairs, other = label_pairs(node)
    kind = "float" if "values_floats" in node.attributes else "integer"
    return replace(source, kind=kind).each(lambda cell: _looked_up(source, cell, pairs, other))


def _one_hot(node: OnnxNode, source: ColumnTensor) -> ColumnTensor:
    levels: list[Level] = [*(node.texts("cats_strings") or node.integers("cats_int64s"))]
    if len(places := {level: place for place, level in enumerate(levels)}) < max(len(levels), 1):
        raise malformed("its levels are repeated or missing")
    check_size((source.cells.size, len(levels)))
    encoded = []
    for cell in source.cells.flat:
        encoded += one_hot(_looked_up(source, cell, places, -1 if node.integer("zeros", 1) else None), len(levels))
    return replace(source, kind="float").of(np.array(encoded, object).reshape(*source.cells.shape, -1))


def _cast(node: OnnxNode, source: ColumnTensor) -> ColumnTensor | None:
    if (to := node.integer("to")) == TEXT:
        return source if source.all(lambda cell: cell.is_text) else None
    if not source.all(lambda cell: not cell.is_text):
        return None
    source = replace(source, kind=TYPE_KINDS.get(to, "float"))
    if to in FLOAT_TYPES:
        return source
    if to in INTEGERS:
        return source.each(lambda cell: cell.then(np.trunc) if cell.is_coded else replace(cell, cast=True))
    is_test = to == BOOL and source.all(lambda cell: cell.is_coded)
    return source.each(lambda cell: cell.then(lambda value: float(value != 0))) if is_test else None


def _imputer(node: OnnxNode, source: ColumnTensor) -> ColumnTensor | None:
    fills, replaced = imputation(node, source.cells.shape)
    if not math.isnan(replaced) or not source.all(lambda cell: not cell.is_text and not cell.cast):
        return None

    def filled(cell: Cell, fill: float) -> Cell:
        if cell.is_coded:
            return cell.then(lambda value: fill if math.isnan(value) else value)
        return replace(cell, fill=fill if cell.fill is None else cell.fill)

    return source.of(np.frompyfunc(filled, 2, 1)(source.cells, fills))


def _text_imputer(node: OnnxNode, source: ColumnTensor) -> ColumnTensor | None:
    """Follows Where(is the mark of a gap, a constant, the column), which imputes text."""
    fill, column = node.inputs[1:]
    if not isinstance(fill, Constant) or not isinstance(column, ColumnTensor):
        return None
    if not source.cells.size == column.cells.size == 1:
        return None
    test, cell, text = source.cells.item(), column.cells.item(), fill.array.item()
    if test.column != cell.column or test.other != 0 or not cell.is_text or not isinstance(text, str):
        return None
    marks = {level: text for level, is_mark in test.table.items() if is_mark}
    return column.each(lambda cell: replace(cell, table={**cell.table, **marks}, stands_for=marks))


def _joined(node: OnnxNode, source: ColumnTensor) -> ColumnTensor | None:
    parts = [part.cells for part in node.inputs if isinstance(part, ColumnTensor)]
    if len(parts) < len(node.inputs):
        return None
    check_size((sum(part.size for part in parts),))
    if node.type == "FeatureVectorizer":
        check_widths(node, [part.shape for part in parts])
        source = replace(source, kind="float")
    return source.of(np.concatenate(parts, row_axis(node.integer("axis", 1), source.cells.shape)))


def _chosen(node: OnnxNode, source: ColumnTensor) -> ColumnTensor | None:
    if not isinstance(indices := node.input(1), Constant) or (node.type == "Gather" and indices.array.ndim != 1):
        return None
    axis = row_axis(node.integer("axis", 0) if node.type == "Gather" else -1, source.cells.shape)
    places = integer_list(indices.array.ravel())
    check_size((len(places), source.cells.size // source.cells.shape[axis]))
    return source.of(source.cells.take(places, axis))


def _reshaped(node: OnnxNode, source: ColumnTensor) -> ColumnTensor | None:
    if not isinstance(node.input(1), Constant):
        return None
    lead, *sizes = node.integers("shape", index=1)
    keeps_rows = lead == -1 and min(sizes, default=0) > 0 and math.prod(sizes) == source.cells.size
    return source.of(source.cells.reshape(sizes)) if keeps_rows else None


# Each is given its first input, and returns None to leave the node to the network.
STEPS: dict[str, Callable[[OnnxNode, ColumnTensor], ColumnTensor | None]] = {
    "Identity": lambda node, source: source,
    "Cast": _cast,
    "Imputer": _imputer,
    "Where": _text_imputer,
    "Reshape": _reshaped,
    "OneHotEncoder": _one_hot,
    "LabelEncoder": _label_encoder,
    **dict.fromkeys(["Concat", "FeatureVectorizer"], _joined),
    **dict.fromkeys(["Gather", "ArrayFeatureExtractor"], _chosen),
}


class TableInputs:
    def __init__(self, file: OnnxFile, inputs: Mapping[str, tuple[int, int]], scratch: Context) -> None:
        """`inputs` gives each input's type and width. Where all are one wide, their names are the columns'."""
        self._file, self._scratch = file, scratch
        self._stored = {tensor.name: tensor for tensor in file.graph.initializer}
        self._values: dict[str, OnnxValue] = {}
        vocabularies: list[Vocabulary] = []
        texts: set[int] = set()
        for name, (kind, width) in inputs.items():
            places = range(len(vocabularies), len(vocabularies) + width)
            cells = np.array([Cell(column, kind == TEXT) for column in places], object)
            self._values[name] = ColumnTensor(cells, vocabularies, TYPE_KINDS.get(kind, "float"))
            vocabularies += [Vocabulary() for _ in places]
            texts.update(places if kind == TEXT else ())
        named = len(vocabularies) == len(inputs)
        self._names = tuple(inputs) if named else Schema.numbered((len(vocabularies),)).columns
        self._follow()
        self.done: set[int] = set()  # the nodes that come before the network
        self._ends = self._read_by_network()
        read = (cell for value in self._ends.values() for cell in value.cells.flat)
        self._columns = table_columns(self._names, vocabularies, read, texts, named)
        self.schema = table_schema(self._columns, named, bool(texts))

    def _follow(self) -> None:
        for index, proto in needed_nodes(self._file.graph):
            if proto.op_type not in STEPS or not proto.input:
                continue
            inputs, place = list(map(self._value, proto.input)), place_of(index, proto)
            looks_up_constant = proto.op_type == "LabelEncoder" and isinstance(inputs[0], Constant)
            if not isinstance(inputs[0], ColumnTensor) and not looks_up_constant:
                continue
            node = OnnxNode(proto.op_type, place, inputs, list(proto.output), {}, self._scratch)
            with errors_at(place):
                prepare(self._file, proto, node)
                self._step(node)

    def _step(self, node: OnnxNode) -> None:
        source = node.input(0)
        made = STEPS[node.type](node, source) if isinstance(source, ColumnTensor) else label_encoder(node)
        if made is None:
            return
        (name,) = node.outputs
        if name in self._values or name in self._stored:
            raise InputError(f"it makes {quoted(name)}, which exists already. {AGAIN}")
        self._values[name] = made
        self._scratch.spend(CELL_COST * made.cells.size if isinstance(made, ColumnTensor) else 0)

    def _value(self, name: str) -> OnnxValue | None:
        return Constant(self._file.array(self._stored[name]), name) if name in self._stored else self._values.get(name)

    def _read_by_network(self) -> dict[str, ColumnTensor]:
        """Returns the tensors that the network reads: back from the outputs, the first whose cells are all ready."""
        ends: dict[str, ColumnTensor] = {}
        wanted: set[str] = set()

        def read(names: Any, place: str) -> None:
            for name in names:
                value = self._values.get(name)
                if isinstance(value, ColumnTensor) and (texts := [cell for cell in value.cells.flat if cell.is_text]):
                    raise InputError(
                        f"{place}: it reads {listed(dict.fromkeys(self._names[cell.column] for cell in texts))} as "
                        "text. Give such columns to OneHotEncoder, OrdinalEncoder or TargetEncoder."
                    )
                if isinstance(value, ColumnTensor) and value.all(lambda cell: cell.is_ready):
                    ends[name] = value
                else:
                    wanted.add(name)

        read([output.name for output in self._file.graph.output], "an output")
        for index, proto in reversed(needed_nodes(self._file.graph)):
            if wanted.isdisjoint(proto.output):
                self.done.add(index)
            else:
                read(proto.input, place_of(index, proto))
        return ends

    def tensors(self, builder: GraphBuilder) -> dict[str, SymbolicTensor]:
        """Adds the encoders to the builder's input, and returns the tensors that the network reads, by name."""
        select, tensors = encode_columns(builder, self._columns.values()), {}
        for name, value in self._ends.items():
            ref = builder.reshaped(select(value.cells.flat), value.cells.shape)
            tensors[name] = SymbolicTensor(ref, value.cells.shape, kind=value.kind)
        return tensors
