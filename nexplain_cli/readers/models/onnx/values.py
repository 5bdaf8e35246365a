"""What a name in the graph can stand for while it is being translated."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.graph import Ref

# By ONNX's number for the type. The engine holds every kind of number as a float.
FLOAT_TYPES = (1, 11)
HALF_TYPES = (10, 16)
TYPE_KINDS = {
    **dict.fromkeys((*FLOAT_TYPES, *HALF_TYPES), "float"),
    **dict.fromkeys((2, 3, 4, 5, 6, 7, 12, 13), "integer"),
    9: "bool",
}


class BatchAxis(NamedTuple):
    """The axis on which a tensor has its rows. Following it through every node proves that they stay apart."""

    axis: int | None = 0
    inner: int = 0  # on an axis that they share, as in batch x heads: how many neighbouring places a row has
    known: bool = True  # a file that runs only on one row need not show where that is, and has none to mix it with

    @property
    def own_axis(self) -> int | None:
        """Returns the axis, unless the rows share it with something else."""
        return None if self.inner else self.axis


FIRST = BatchAxis()
PRESUMED_FIRST = BatchAxis(known=False)
NOWHERE = BatchAxis(None, known=False)


@dataclass(eq=False)
class OnnxValue:
    readers: int = field(default=0, kw_only=True)  # how many nodes read it


@dataclass(eq=False)
class Constant(OnnxValue):
    """A value known without data. Shape arithmetic runs for two batch sizes, which shows what depends on the batch."""

    array: Array
    name: str = ""
    other: Array | None = None  # for the second batch size, if it differs

    @classmethod
    def of(cls, first: Array, second: Array, name: str = "") -> "Constant":
        return cls(first, name, None if first is second or np.array_equal(first, second) else second)

    @property
    def second(self) -> Array:
        return self.array if self.other is None else self.other

    @property
    def kind(self) -> str:
        return {"i": "integer", "u": "integer", "b": "bool"}.get(self.array.dtype.kind, "float")

    @property
    def rank(self) -> int:
        return self.array.ndim

    @property
    def module(self) -> str:
        """Returns the name of the PyTorch module, such as `encoder.0` for `encoder.0.weight`."""
        module, _, role = self.name.rpartition(".")
        return module if role in ("weight", "bias", "running_mean") else ""

    @property
    def scalar(self) -> float | None:
        """Returns its one number, if any, at its shortest: float32's 0.01 is not 0.009999999776."""
        if self.array.size != 1 or self.other is not None or self.array.dtype.kind in "OSUb":
            return None
        return float(str(np.ravel(self.array)[0]))


@dataclass(eq=False)
class SymbolicTensor(OnnxValue):
    """A tensor that is computed from each row. Its `shape` leaves out the batch axis, if the rows have one alone.

    The layer `ref` holds the values in this order, but perhaps in another shape, until a layer needs this one.
    """

    ref: Ref
    shape: Shape
    batch: BatchAxis = FIRST
    classes: tuple[str, ...] | None = None
    positive: Ref | None = None  # p, if this is the pair (1 - p, p)
    kind: str = "float"

    @classmethod
    def from_dims(cls, ref: Ref, dims: Shape, batch: BatchAxis) -> "SymbolicTensor":
        if batch.axis is not None and dims[batch.axis] == 1:
            return cls(ref, (*dims[: batch.axis], *dims[batch.axis + 1 :]), batch._replace(inner=0))
        return cls(ref, tuple(dims), batch)

    @property
    def dims(self) -> Shape:
        """Returns ONNX's shape for a batch of one row."""
        axis = self.batch.own_axis
        return self.shape if axis is None else (*self.shape[:axis], 1, *self.shape[axis:])

    @property
    def rank(self) -> int:
        return len(self.dims)

    def dims_for(self, rows: int) -> Shape:
        """Returns ONNX's shape for a batch of this many rows."""
        grows = self.batch.axis if self.batch.known else None
        return tuple(size * rows if axis == grows else size for axis, size in enumerate(self.dims))


@dataclass(eq=False)
class Label(OnnxValue):
    """A classifier's choice among its scores. As an output it is left aside, and only names the classes."""

    scores: Ref
    classes: tuple[str, ...] | None = None
    tensor: SymbolicTensor | None = None  # the choice as a number, for nodes that compute with it


@dataclass(eq=False)
class RowIndex(OnnxValue):
    """A computed index with its row's number, which serves only to choose within that row."""

    tensor: SymbolicTensor
    stride: int | None  # the number is added this many times; None if it stands before the index


def kind_of(value: OnnxValue | None) -> str:
    value = value.tensor if isinstance(value, Label) else value
    return value.kind if isinstance(value, SymbolicTensor | Constant) else "float"


def rank_of(value: OnnxValue | None) -> int:
    return value.rank if isinstance(value, SymbolicTensor | Constant) else 0
