"""Steps that only choose, join, scale or one-hot encode a table's columns, followed without making layers."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from nexplain_cli.engine.arrays import Array, check_size
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx import sklearn
from nexplain_cli.readers.models.onnx.layouts import per_row
from nexplain_cli.readers.models.onnx.node import Node, malformed, row_axis, unsupported, whole_numbers
from nexplain_cli.readers.models.onnx.values import Constant, Value

# By ONNX's number for the type.
KINDS = {1: "float", 11: "float", 8: "text", **dict.fromkeys((2, 3, 4, 5, 6, 7, 9, 12, 13), "whole")}
TERM = np.dtype([("column", np.intp), ("level", np.intp), ("factor", float), ("offset", float), ("cast", bool)])
NO_LEVEL = -1


@dataclass(eq=False)
class Columns(Value):
    """Each term is factor * x + offset, where x is a column, or 1 if the column has this level.

    A term that is `cast` was rounded or changed to or from text, which only an encoder may follow.
    """

    terms: Array
    kind: str
    levels: dict[int, tuple[str, ...]]  # by column, shared by all of a graph's values

    @classmethod
    def single(cls, column: int, kind: str, levels: dict[int, tuple[str, ...]]) -> "Columns":
        return cls(np.array([(column, NO_LEVEL, 1, 0, False)], TERM), kind, levels)


def _scaled(source: Columns, factor: Array | float = 1.0, offset: Array | float = 0.0) -> Columns:
    terms = source.terms.copy()
    terms["factor"] *= factor
    terms["offset"] = terms["offset"] * factor + offset
    return replace(source, terms=terms, kind="float")


def _scaler(node: Node, source: Columns) -> Columns | None:
    scale = node.reals("scale", [1.0])
    return None if source.kind == "text" else _scaled(source, scale, -node.reals("offset", [0.0]) * scale)


def _arithmetic(node: Node, source: Columns) -> Columns | None:
    if source.kind != "float" or not isinstance(node.input(1), Constant):
        return None
    array = per_row(node, 1, source.terms.shape)
    if np.broadcast_shapes(array.shape, source.terms.shape) != source.terms.shape:
        return None
    if node.type in ("Add", "Sub"):
        return _scaled(source, offset=array if node.type == "Add" else -array)
    return _scaled(source, array if node.type == "Mul" else 1 / array) if array.all() else None


def _cast(node: Node, source: Columns) -> Columns | None:
    if (kind := KINDS.get(node.integer("to"))) is None or node.integer("to") not in (1, 6, 7, 8, 11):
        return None  # narrow types would overflow
    if kind != source.kind and "text" in (kind, source.kind) and "float" in (kind, source.kind):
        raise unsupported("a cast between text and floats")
    terms = source.terms.copy()
    terms["cast"] |= kind not in (source.kind, "float")
    return replace(source, terms=terms, kind=kind)


def _imputer(node: Node, source: Columns) -> Columns:
    sklearn.check_imputes_nan(node)
    return source


def _joined(node: Node, source: Columns) -> Columns | None:
    parts = [part for part in node.inputs if isinstance(part, Columns)]
    if len(parts) < len(node.inputs):
        return None
    check_size((sum(part.terms.size for part in parts),))
    kinds = {part.kind for part in parts}
    if node.type == "FeatureVectorizer":
        sklearn.check_widths(node, [part.terms.shape for part in parts])
        axis, kind = 0, "float"
    else:
        axis, kind = row_axis(node.integer("axis"), source.terms.shape), source.kind
    if "text" in kinds and (len(kinds) > 1 or kind != "text"):
        raise malformed("it joins text as numbers")
    return replace(source, terms=np.concatenate([part.terms for part in parts], axis), kind=kind)


def _chosen(node: Node, source: Columns) -> Columns | None:
    if not isinstance(indices := node.input(1), Constant) or (node.type == "Gather" and indices.array.ndim != 1):
        return None
    axis = row_axis(node.integer("axis", 0) if node.type == "Gather" else -1, source.terms.shape)
    places = whole_numbers(indices.array.ravel())
    check_size((len(places), source.terms.size // source.terms.shape[axis]))
    return replace(source, terms=source.terms.take(places, axis))


def _reshaped(node: Node, source: Columns) -> Columns | None:
    if not isinstance(node.input(1), Constant):
        return None
    lead, *sizes = node.integers("shape", index=1)
    keeps_rows = lead == -1 and min(sizes, default=0) > 0 and math.prod(sizes) == source.terms.size
    return replace(source, terms=source.terms.reshape(sizes)) if keeps_rows else None


def _one_hot(node: Node, source: Columns) -> Columns | None:
    levels = tuple(node.texts("cats_strings") if source.kind == "text" else map(str, node.integers("cats_int64s")))
    terms = source.terms
    if (terms["level"] != NO_LEVEL).any() or (terms["factor"] != 1).any() or terms["offset"].any():
        return None
    check_size((terms.size, len(levels)))
    for column in terms["column"].ravel().tolist():
        if source.levels.setdefault(column, levels) != levels:
            raise InputError("it encodes a column again, with other levels. Give each column to one transformer.")
    encoded = terms[..., None].repeat(len(levels), axis=-1)
    encoded["level"], encoded["cast"] = np.arange(len(levels)), False
    return replace(source, terms=encoded, kind="float")


# Each is given its first input, and returns None to leave the node to the network.
STEPS: dict[str, Callable[[Node, Columns], Columns | None]] = {
    "Identity": lambda node, source: source,
    "Cast": _cast,
    "Imputer": _imputer,
    "Scaler": _scaler,
    "Reshape": _reshaped,
    "OneHotEncoder": _one_hot,
    "LabelEncoder": lambda node, source: sklearn.label_encoder(node),
    **dict.fromkeys(["Add", "Sub", "Mul", "Div"], _arithmetic),
    **dict.fromkeys(["Concat", "FeatureVectorizer"], _joined),
    **dict.fromkeys(["Gather", "ArrayFeatureExtractor"], _chosen),
}
