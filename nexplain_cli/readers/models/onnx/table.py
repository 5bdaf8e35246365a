"""A graph with an input for each column: its preprocessing becomes features, categories and a scaler."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nexplain_cli.core.inputs.categories import Category
from nexplain_cli.core.inputs.features import Features
from nexplain_cli.errors import InputError, listed, located, quoted
from nexplain_cli.readers.models.onnx.file import AGAIN, OnnxFile
from nexplain_cli.readers.models.onnx.node import Context, Node
from nexplain_cli.readers.models.onnx.operators.arithmetic import rescaled
from nexplain_cli.readers.models.onnx.operators.indexing import picked
from nexplain_cli.readers.models.onnx.preprocessing import NO_LEVEL, STEPS, Columns
from nexplain_cli.readers.models.onnx.translation import CONTRADICTIONS, explained, needed_nodes, place_of, prepare
from nexplain_cli.readers.models.onnx.values import Constant, Flow, Value

TWICE = "is used twice, in different ways, which is not supported. Give each column to one transformer."


class Table:
    def __init__(self, file: OnnxFile, kinds: Mapping[str, str], scratch: Context) -> None:
        self._file, self._scratch, self._names = file, scratch, list(kinds)
        self._stored = {tensor.name: tensor for tensor in file.graph.initializer}
        self._levels: dict[int, tuple[str, ...]] = {}
        self._values = {name: Columns.single(n, kinds[name], self._levels) for n, name in enumerate(kinds)}
        self._ends: dict[str, Columns] = {}  # what the network reads
        self.done: set[int] = set()
        self._follow()
        self._scaling = self._uses()
        self.features = self._features()

    def _follow(self) -> None:
        for index, proto in needed_nodes(self._file.graph):
            place = place_of(index, proto)
            if made := self._step(proto, place):
                if proto.output[0] in self._values or proto.output[0] in self._stored:
                    raise InputError(f"{place}: it makes {quoted(proto.output[0])}, which exists already. {AGAIN}")
                self._values[proto.output[0]] = made
                self.done.add(index)
                continue
            for name in proto.input:
                # ai.onnx.ml reads integers as floats, but other arithmetic on them rounds.
                self._end_at(name, place, whole=proto.domain == "ai.onnx.ml" or proto.op_type == "Cast")
        for output in self._file.graph.output:
            self._end_at(output.name, f"output {quoted(output.name)}", whole=True)
        if not self._ends:
            raise InputError(f"its outputs do not depend on its inputs. {AGAIN}")

    def _step(self, proto: Any, place: str) -> Columns | None:
        if proto.op_type not in STEPS or len(proto.output) != 1 or not proto.input:
            return None
        if (source := self._values.get(proto.input[0])) is None:
            return None
        node = Node(proto.op_type, place, list(map(self._value, proto.input)), list(proto.output), {}, self._scratch)
        prepare(self._file, proto, node)
        try:
            made = STEPS[node.type](node, source)
            self._scratch.spend(made.terms.nbytes // 8 if made else 0)
        except CONTRADICTIONS as error:
            raise InputError(f"{place}: {explained(error)}") from None
        return made

    def _value(self, name: str) -> Value | None:
        return Constant(self._file.array(self._stored[name]), name) if name in self._stored else self._values.get(name)

    def _end_at(self, name: str, place: str, whole: bool) -> None:
        if (value := self._values.get(name)) is None:
            return
        if value.kind == "text" or value.terms["cast"].any() or (value.kind == "whole" and not whole):
            names = dict.fromkeys(self._names[column] for column in value.terms["column"].ravel())
            raise InputError(
                f"{place}: it reads {listed(names)} as text or integers, which is not supported. "
                "Give such columns to OneHotEncoder, or export the model with them as floats."
            )
        self._ends[name] = value

    def _uses(self) -> dict[int, dict[int, tuple[float, float]]]:
        """The factor and offset of each level of each column, with the columns in the order that they are read."""
        uses: dict[int, dict[int, tuple[float, float]]] = {}
        for value in self._ends.values():
            for column, level, factor, offset, _ in value.terms.ravel().tolist():
                scaling = uses.setdefault(column, {}).setdefault(level, (factor, offset))
                if scaling != (factor, offset) or (level == NO_LEVEL and column in self._levels):
                    raise InputError(f"the column {quoted(self._names[column])} {TWICE}")
        return {column: dict(sorted(levels.items())) for column, levels in uses.items()}

    def _features(self) -> Features:
        return Features(
            tuple(self._names[column] for column in self._scaling),
            categories={n: self._category(column) for n, column in enumerate(self._scaling) if column in self._levels},
            shape=(sum(map(len, self._scaling.values())),),
        )

    def _category(self, column: int) -> Category:
        levels = self._levels[column]
        unseen = [code for code in range(len(levels)) if code not in self._scaling[column]]
        with located(f"column {quoted(self._names[column])}"):
            if len(unseen) > 1:
                raise InputError(
                    f"the levels {listed(levels[code] for code in unseen)} are left out, but only one may be dropped. "
                    "Export a pipeline that does not select among OneHotEncoder's outputs."
                )
            return Category(levels, unseen[0] if unseen else None)

    def flows(self, context: Context) -> dict[str, Flow]:
        """The values that the network reads. They start with one rescale, which then becomes the model's scaler."""
        node = Node("", "", [], [], {}, context)
        scaling = {(column, level): pair for column, each in self._scaling.items() for level, pair in each.items()}
        factor, offset = np.array(list(scaling.values())).T
        flow = Flow(0, context.builder.shape_of(0))
        if (factor != 1).any() or offset.any():
            flow = rescaled(node, flow, factor=factor, offset=offset)
        places = {key: place for place, key in enumerate(scaling)}
        flows = {}
        for name, value in self._ends.items():
            indices = [places[term["column"], term["level"]] for term in value.terms.ravel()]
            flows[name] = node.reshape(picked(node, flow, 0, indices), value.terms.shape)
        return flows
