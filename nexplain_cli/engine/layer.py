"""What every layer supplies: its value and its local derivatives. Methods' own rules are in `methods/rules`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.parameter import Parameter, WeightView
from nexplain_cli.errors import InputError
from nexplain_cli.frozen import Frozen

Multipliers = Sequence[Array | None]  # one per input; None where nothing passes


class LayerIO(NamedTuple):
    """What one layer took and gave in a forward pass."""

    inputs: tuple[Array, ...]
    output: Array
    skipped: frozenset[int] = frozenset()  # the inputs whose multipliers the walk does not need


class Breakpoints(NamedTuple):
    """Points on straight segments where a layer's derivative jumps."""

    segments: Array
    fractions: Array  # of the way from the segment's start to its end


class Layer(Frozen, ABC):
    """An immutable function of one or more values, each row on its own."""

    kind: str  # its name in model files and messages
    shape: Shape  # of one row's output

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def workspace(self) -> int:
        """Returns how many numbers it holds for each row while it runs."""
        return self.size

    @property
    def weight_views(self) -> tuple[WeightView, ...]:
        return ()

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(part for view in self.weight_views for part in (view.matrix, view.bias) if part)

    @property
    def multiplications(self) -> int:
        """Returns how many products of numbers its matrix products take for each row."""
        return 0

    @property
    def mask_inputs(self) -> tuple[int, ...]:
        """Returns the places of its inputs that only say where the others count."""
        return ()

    @property
    def rereads_output(self) -> bool:
        """Tells whether a backward rule reads its output too. An affine layer's reads no value at all."""
        return True

    def degree(self, *degrees: float) -> float:
        """Returns the output's degree as a piecewise polynomial, given the inputs'; infinity if it is none."""
        return math.inf

    def breakpoints(self, start: Array, end: Array) -> Breakpoints | None:
        """Returns where the derivative jumps on the straight way from `start` to `end`; None if it never can."""
        return None

    def too_steep(self, start: Array, end: Array) -> Array | None:
        """Returns whether each segment bends too sharply for quadrature to notice; None if none ever can."""
        return None

    def jumps(self, io: LayerIO) -> bool:
        """Tells whether the output is discontinuous at any of these rows."""
        return False

    @abstractmethod
    def forward(self, *inputs: Array) -> Array: ...

    @abstractmethod
    def vjp(self, gradient: Array, io: LayerIO) -> Multipliers:
        """Returns the gradient at each input, given the gradient at the output."""

    @abstractmethod
    def jvp(self, directions: Sequence[Array], io: LayerIO) -> Array:
        """Returns how the output moves when the inputs move along `directions`."""


class Affine(Layer):
    """A linear map plus a shift. Its derivatives are the map itself."""

    @property
    def shift(self) -> Array | None:
        """Returns the output for an input of zeros, to broadcast against one row; None if there is no shift."""
        return None

    @abstractmethod
    def linear(self, *inputs: Array) -> Array:
        """Returns the output without the shift. If there is a shift, it must be a new array."""

    @abstractmethod
    def transpose(self, gradient: Array) -> tuple[Array, ...]: ...

    def term_count(self) -> int:
        """Returns how many terms each output sums, which bounds its rounding error."""
        return 1

    def largest_gain(self) -> float:
        """Returns a bound on any output's magnitude when no input exceeds 1."""
        return float(self.term_count())

    def magnitude(self, *inputs: Array) -> Array:
        """Returns the sum of the terms' absolute values. Layers with signed weights override this."""
        return self.linear(*map(abs, inputs))

    def forward(self, *inputs: Array) -> Array:
        output = self.linear(*inputs)
        if self.shift is not None:
            output += self.shift
        return output

    def degree(self, *degrees: float) -> float:
        return max(degrees)

    def vjp(self, gradient: Array, io: LayerIO) -> Multipliers:
        return self.transpose(gradient)

    def jvp(self, directions: Sequence[Array], io: LayerIO) -> Array:
        return self.linear(*directions)


class Discrete(Layer):
    """A layer with no derivative, which serves in preprocessing and on values that do not depend on the source."""

    def vjp(self, gradient: Array, io: LayerIO) -> Multipliers:
        raise self._no_derivative()

    def jvp(self, directions: Sequence[Array], io: LayerIO) -> Array:
        raise self._no_derivative()

    def _no_derivative(self) -> InputError:
        return InputError(f"{self.kind} has no derivative. Use a method that needs none: shapley, occlusion or knn.")


class Input(Discrete):
    """A placeholder for a value that the graph is given."""

    def forward(self, *inputs: Array) -> Array:
        raise AssertionError("an input is fed, never run")
