"""What every layer supplies: its value and its local derivatives.

Values travel flat, as arrays of (rows, units). A layer that needs axes reshapes them itself.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from nexplain_cli import limits
from nexplain_cli.errors import InputError

if TYPE_CHECKING:
    from nexplain_cli.engine.weights import WeightView

Array = NDArray[Any]
Shape = tuple[int, ...]


class Step(NamedTuple):
    """What one layer took and gave in a forward pass."""

    inputs: tuple[Array, ...]
    output: Array


class Switches(NamedTuple):
    """Points on straight segments where a layer's derivative jumps."""

    segments: Array
    fractions: Array  # of the way from the segment's start to its end


class Layer(ABC):
    """An immutable function of one or more values, each row on its own."""

    @property
    @abstractmethod
    def kind(self) -> str:
        """The layer's name in model files and messages."""

    @property
    @abstractmethod
    def shape(self) -> Shape:
        """Of one row's output."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def workspace(self) -> int:
        """How many numbers it holds for each row while it runs."""
        return self.size

    @property
    def weight_views(self) -> tuple["WeightView", ...]:
        """What training changes in this layer."""
        return ()

    @property
    def parameter_count(self) -> int:
        return sum(math.prod(view.shape) for view in self.weight_views)

    @property
    def multiplications(self) -> int:
        """Per row, for estimates of cost."""
        return self.parameter_count

    def degree(self, *degrees: float) -> float:
        """Of the output as a polynomial between switches, given those of the inputs; infinite if it is none."""
        return math.inf

    def switches(self, start: Array, end: Array) -> Switches | None:
        """Where the derivative jumps as the input runs straight from `start` to `end`; None if it never can."""
        return None

    def too_steep(self, start: Array, end: Array) -> Array | None:
        """Which segments bend too sharply for a quadrature rule to notice; None if none ever can."""
        return None

    def held_backward(self, gradient: Array, step: Step) -> tuple[tuple[Array, ...], Array | None] | None:
        """`backward` and the shift of an affine map that gives this step's output; None if there is no sound one."""
        return None

    def mean_backward(self, gradient: Array, step: Step, reference: Step) -> tuple[Array, ...] | None:
        """`backward`, averaged along the straight line from `reference`; None if that has no closed form."""
        return None

    @abstractmethod
    def forward(self, *inputs: Array) -> Array: ...

    @abstractmethod
    def backward(self, gradient: Array, step: Step) -> tuple[Array, ...]:
        """The gradient at each input, given the gradient at the output."""

    @abstractmethod
    def tangent(self, directions: Sequence[Array], step: Step) -> Array:
        """How the output moves when the inputs move along `directions`."""


class Affine(Layer):
    """A linear map plus a shift. Its derivatives are the map itself."""

    @property
    def shift(self) -> Array | None:
        """The output for an input of zeros, flat; None where there is no shift."""
        return None

    @abstractmethod
    def linear(self, *inputs: Array) -> Array:
        """The output without the shift: a new array, if there is a shift."""

    @abstractmethod
    def transpose(self, gradient: Array) -> tuple[Array, ...]: ...

    def term_count(self) -> int:
        """How many terms each output sums, which bounds its rounding error."""
        return 1

    def largest_gain(self) -> float:
        """A bound on any output's magnitude when no input exceeds 1."""
        return float(self.term_count())

    def magnitude(self, *inputs: Array) -> Array:
        """The sum of the terms' absolute values. Layers with signed weights override this."""
        return self.linear(*map(abs, inputs))

    def forward(self, *inputs: Array) -> Array:
        output = self.linear(*inputs)
        if self.shift is not None:
            output += self.shift
        return output

    def degree(self, *degrees: float) -> float:
        return max(degrees)

    def backward(self, gradient: Array, step: Step) -> tuple[Array, ...]:
        return self.transpose(gradient)

    def mean_backward(self, gradient: Array, step: Step, reference: Step) -> tuple[Array, ...]:
        return self.transpose(gradient)

    def tangent(self, directions: Sequence[Array], step: Step) -> Array:
        return self.linear(*directions)


def check_size(shape: Shape) -> None:
    if min(shape, default=0) < 1 or math.prod(shape) > limits.LAYER_WIDTH:
        raise InputError(
            f"it has shape {list(shape)}, but a layer holds from 1 to {limits.LAYER_WIDTH:,} values. Check its sizes."
        )


def checked_axis(axis: int, shape: Shape) -> int:
    if not -len(shape) <= axis < len(shape):
        raise InputError(f"shape {list(shape)} has no axis {axis}. Axes count from 0, without the axis of the rows.")
    return axis % len(shape)
