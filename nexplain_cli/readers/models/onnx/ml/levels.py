"""Follows a table's columns through the nodes that move them or look their levels up, so no text reaches the engine."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nexplain_cli.engine.arrays import Array, check_size
from nexplain_cli.readers.models.onnx.ml import transformers
from nexplain_cli.readers.models.onnx.node import Node, malformed, row_axis, whole_numbers
from nexplain_cli.readers.models.onnx.values import FLOAT_TYPES, TYPE_KINDS, Constant, Value
from nexplain_cli.readers.models.pipelines.cells import Cell, Level, Vocabulary, looked_up, one_hot

TEXT, INTEGERS, TRUTH = 8, (6, 7), 9  # ONNX's numbers for types


@dataclass(eq=False)
class Cells(Value):
    cells: Array  # in the shape of one row
    vocabularies: list[Vocabulary]  # by column, shared by all of a graph's values
    kind: str = "float"  # of those that are numbers

    def of(self, cells: Any) -> "Cells":
        return Cells(np.array(cells, object), self.vocabularies, self.kind)

    def each(self, function: Callable[[Cell], Cell]) -> "Cells":
        return self.of(np.frompyfunc(function, 1, 1)(self.cells))

    def all(self, test: Callable[[Cell], bool]) -> bool:
        return all(map(test, self.cells.flat))


def _looked_up(source: Cells, cell: Cell, pairs: Mapping[Level, Level], other: Level | None) -> Cell:
    """With no `other`, the levels that `pairs` lacks are refused."""
    if cell.is_text != isinstance(next(iter(pairs)), str):
        raise malformed("its keys are not of its input's type")
    return looked_up(source.vocabularies[cell.column], cell, pairs, other)


def _label_encoder(node: Node, source: Cells) -> Cells:
    pairs, other = transformers.label_pairs(node)
    kind = "float" if "values_floats" in node.attributes else "whole"
    return replace(source, kind=kind).each(lambda cell: _looked_up(source, cell, pairs, other))


def _one_hot(node: Node, source: Cells) -> Cells:
    levels: list[Level] = [*(node.texts("cats_strings") or node.integers("cats_int64s"))]
    if len(places := {level: place for place, level in enumerate(levels)}) < max(len(levels), 1):
        raise malformed("its levels are repeated or missing")
    check_size((source.cells.size, len(levels)))
    encoded = []
    for cell in source.cells.flat:
        encoded += one_hot(_looked_up(source, cell, places, -1 if node.integer("zeros", 1) else None), len(levels))
    return replace(source, kind="float").of(np.array(encoded, object).reshape(*source.cells.shape, -1))


def _cast(node: Node, source: Cells) -> Cells | None:
    if (to := node.integer("to")) == TEXT:
        return source if source.all(lambda cell: cell.is_text) else None
    if not source.all(lambda cell: not cell.is_text):
        return None
    source = replace(source, kind=TYPE_KINDS.get(to, "float"))
    if to in FLOAT_TYPES:
        return source
    if to in INTEGERS:
        return source.each(lambda cell: cell.then(np.trunc) if cell.is_coded else replace(cell, cast=True))
    is_test = to == TRUTH and source.all(lambda cell: cell.is_coded)
    return source.each(lambda cell: cell.then(lambda value: float(value != 0))) if is_test else None


def _imputer(node: Node, source: Cells) -> Cells | None:
    fills, replaced = transformers.imputation(node, source.cells.shape)
    if not math.isnan(replaced) or not source.all(lambda cell: not cell.is_text and not cell.cast):
        return None

    def filled(cell: Cell, fill: float) -> Cell:
        if cell.is_coded:
            return cell.then(lambda value: fill if math.isnan(value) else value)
        return replace(cell, fill=fill if cell.fill is None else cell.fill)

    return source.of(np.frompyfunc(filled, 2, 1)(source.cells, fills))


def _text_imputer(node: Node, source: Cells) -> Cells | None:
    """Where(is the mark of a gap, a constant, the column)"""
    fill, column = node.inputs[1:]
    if (
        not isinstance(fill, Constant)
        or not isinstance(column, Cells)
        or not source.cells.size == column.cells.size == 1
    ):
        return None
    test, cell, text = source.cells.item(), column.cells.item(), fill.array.item()
    if test.column != cell.column or test.other != 0 or not cell.is_text or not isinstance(text, str):
        return None
    marks = {level: text for level, is_mark in test.table.items() if is_mark}
    return column.each(lambda cell: replace(cell, table={**cell.table, **marks}, stands_for=marks))


def _joined(node: Node, source: Cells) -> Cells | None:
    parts = [part.cells for part in node.inputs if isinstance(part, Cells)]
    if len(parts) < len(node.inputs):
        return None
    check_size((sum(part.size for part in parts),))
    if node.type == "FeatureVectorizer":
        transformers.check_widths(node, [part.shape for part in parts])
        source = replace(source, kind="float")
    return source.of(np.concatenate(parts, row_axis(node.integer("axis", 1), source.cells.shape)))


def _chosen(node: Node, source: Cells) -> Cells | None:
    if not isinstance(indices := node.input(1), Constant) or (node.type == "Gather" and indices.array.ndim != 1):
        return None
    axis = row_axis(node.integer("axis", 0) if node.type == "Gather" else -1, source.cells.shape)
    places = whole_numbers(indices.array.ravel())
    check_size((len(places), source.cells.size // source.cells.shape[axis]))
    return source.of(source.cells.take(places, axis))


def _reshaped(node: Node, source: Cells) -> Cells | None:
    if not isinstance(node.input(1), Constant):
        return None
    lead, *sizes = node.integers("shape", index=1)
    keeps_rows = lead == -1 and min(sizes, default=0) > 0 and math.prod(sizes) == source.cells.size
    return source.of(source.cells.reshape(sizes)) if keeps_rows else None


# Each is given its first input, and returns None to leave the node to the network.
STEPS: dict[str, Callable[[Node, Cells], Cells | None]] = {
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
