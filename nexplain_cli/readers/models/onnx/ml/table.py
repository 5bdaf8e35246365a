"""A graph whose inputs are a table's columns: their names and levels, and the values that its network starts from."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nexplain_cli.core.schema import Schema
from nexplain_cli.errors import InputError, listed, located, quoted
from nexplain_cli.readers.models.onnx.file import AGAIN, OnnxFile
from nexplain_cli.readers.models.onnx.ml import transformers
from nexplain_cli.readers.models.onnx.ml.levels import STEPS, TEXT, Cells
from nexplain_cli.readers.models.onnx.node import Context, Node
from nexplain_cli.readers.models.onnx.translation import CONTRADICTIONS, explained, needed_nodes, place_of, prepare
from nexplain_cli.readers.models.onnx.values import TYPE_KINDS, Constant, Flow, Value
from nexplain_cli.readers.models.pipelines.cells import Cell, Vocabulary
from nexplain_cli.readers.models.pipelines.columns import Column, features_of, laid_out

CELL_COST = 50  # a cell takes the room of about this many numbers


class Table:
    """`inputs` gives each input's type and width. Where all are one wide, their names are the columns'."""

    def __init__(self, file: OnnxFile, inputs: Mapping[str, tuple[int, int]], scratch: Context) -> None:
        self._file, self._scratch = file, scratch
        self._stored = {tensor.name: tensor for tensor in file.graph.initializer}
        self._values: dict[str, Value] = {}
        self._vocabularies: list[Vocabulary] = []
        is_text: list[bool] = []
        for name, (kind, width) in inputs.items():
            cells = [Cell(column, kind == TEXT) for column in range(len(is_text), len(is_text) + width)]
            self._values[name] = Cells(np.array(cells, object), self._vocabularies, TYPE_KINDS.get(kind, "float"))
            self._vocabularies += [Vocabulary() for _ in cells]
            is_text += [kind == TEXT] * width
        named = len(is_text) == len(inputs)
        self._names = tuple(inputs) if named else Schema.numbered((len(is_text),)).columns
        self._follow()
        self.done: set[int] = set()
        self._ends = self._read_by_network()
        used: list[dict[Cell, None]] = [{} for _ in is_text]
        for cell in (cell for value in self._ends.values() for cell in value.cells.flat):
            used[cell.column][cell] = None
        self._columns = []
        for name, own, vocabulary, text in zip(self._names, used, self._vocabularies, is_text, strict=True):
            with located(f"column {quoted(name)}"):
                self._columns.append(Column(list(own), vocabulary, text, named))
        self.features = features_of(self._names, self._columns, named, any(is_text))

    def _follow(self) -> None:
        for index, proto in needed_nodes(self._file.graph):
            if proto.op_type not in STEPS or not proto.input:
                continue
            inputs, place = list(map(self._value, proto.input)), place_of(index, proto)
            looks_up_constant = proto.op_type == "LabelEncoder" and isinstance(inputs[0], Constant)
            if not isinstance(inputs[0], Cells) and not looks_up_constant:
                continue
            node = Node(proto.op_type, place, inputs, list(proto.output), {}, self._scratch)
            prepare(self._file, proto, node)
            try:
                self._step(node)
            except CONTRADICTIONS as error:
                raise InputError(f"{place}: {explained(error)}") from None

    def _step(self, node: Node) -> None:
        source = node.input(0)
        made = STEPS[node.type](node, source) if isinstance(source, Cells) else transformers.label_encoder(node)
        if made is None:
            return
        (name,) = node.outputs
        if name in self._values or name in self._stored:
            raise InputError(f"it makes {quoted(name)}, which exists already. {AGAIN}")
        self._values[name] = made
        self._scratch.spend(CELL_COST * made.cells.size if isinstance(made, Cells) else 0)

    def _value(self, name: str) -> Value | None:
        return Constant(self._file.array(self._stored[name]), name) if name in self._stored else self._values.get(name)

    def _read_by_network(self) -> dict[str, Cells]:
        """Working back from the outputs, the first values that are ready."""
        ends: dict[str, Cells] = {}
        wanted: set[str] = set()

        def read(names: Any, place: str) -> None:
            for name in names:
                value = self._values.get(name)
                if isinstance(value, Cells) and (texts := [cell for cell in value.cells.flat if cell.is_text]):
                    raise InputError(
                        f"{place}: it reads {listed(dict.fromkeys(self._names[cell.column] for cell in texts))} as "
                        "text. Give such columns to OneHotEncoder, OrdinalEncoder or TargetEncoder."
                    )
                if isinstance(value, Cells) and value.all(lambda cell: cell.is_ready):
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

    def flows(self, context: Context) -> dict[str, Flow]:
        builder = context.builder
        whole, places = laid_out(builder, self._columns)
        flows = {}
        for name, value in self._ends.items():
            chosen = builder.selected(whole, np.array([places[cell] for cell in value.cells.flat]))
            flows[name] = Flow(builder.reshaped(chosen, value.cells.shape), value.cells.shape, kind=value.kind)
        return flows
