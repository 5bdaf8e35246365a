"""What a name in the graph can stand for while it is being translated."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape

if TYPE_CHECKING:
    from nexplain_cli.readers.models.onnx.node import Node


@dataclass(eq=False)
class Value:
    origin: "Node | None" = field(default=None, kw_only=True, repr=False)
    readers: int = field(default=0, kw_only=True)


@dataclass(eq=False)
class Constant(Value):
    """Known without data. Shape arithmetic runs for two batch sizes, which shows what depends on the batch."""

    array: Array
    name: str = ""
    other: Array | None = None  # for the second batch size, if it differs

    @property
    def second(self) -> Array:
        return self.array if self.other is None else self.other

    @property
    def module(self) -> str:
        """`encoder.0` for `encoder.0.weight`."""
        module, _, role = self.name.rpartition(".")
        return module if role in ("weight", "bias", "running_mean") else ""

    @property
    def number(self) -> float | None:
        """A single number, at its shortest: float32's 0.01 is not 0.009999999776."""
        if self.array.size != 1 or self.other is not None or self.array.dtype.kind in "OSUb":
            return None
        return float(str(np.ravel(self.array)[0]))


@dataclass(eq=False)
class Flow(Value):
    """Computed from each row. `shape` leaves out the batch axis."""

    number: int
    shape: Shape
    unbatched_by: str = ""  # the node that merged or dropped the batch axis; only reshapes may follow it
    classes: tuple[str, ...] | None = None
    positive: int | None = None  # for the pair (1 - p, p), the number of p


@dataclass(eq=False)
class Label(Value):
    """A classifier's choice among its scores."""

    scores: int  # their number in the network
    classes: tuple[str, ...] | None = None


@dataclass(eq=False)
class Refusal(Value):
    """Raised only if an output needs it: Erf or Sqrt may yet prove to be part of a pattern."""

    message: str
