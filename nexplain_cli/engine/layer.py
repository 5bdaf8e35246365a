"""What every layer supplies: its value and its local derivatives. Methods' own rules are in `methods/rules`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.parameter import Parameter, WeightView
from nexplain_cli.errors import InputError

Multipliers = Sequence[Array | None]  # one per input; None where nothing passes


class LayerIO(NamedTuple):
    """What one layer took and gave in a forward pass."""

    inputs: tuple[Array, ...]
    output: Array
    skipped: frozenset[int] = frozenset()  # the inputs whose multipliers the walk does not need


class Switches(NamedTuple):
    """Points on straight segments where a layer's derivative jumps."""

    segments: Array
    fractions: Array  # of the way from the segment's start to its end


@dataclass(frozen=True, eq=False)
class Layer(ABC):
    """An immutable function of one or more values, each row on its own."""

    kind: str  # its name in model files and messages
    shape: Shape  # of one row's output

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def workspace(self) -> int:
        """How many numbers it holds for each row while it runs."""
        return self.size

    @property
    def weight_views(self) -> tuple[WeightView, ...]:
        return ()

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(part for view in self.weight_views for part in (view.matrix, view.bias) if part)

    @property
    def multiplications(self) -> int:
        """Per row, for estimates of cost."""
        return 0

    @property
    def mask_inputs(self) -> tuple[int, ...]:
        """Which of its inputs only say where the others count."""
        return ()

    @property
    def rereads_output(self) -> bool:
        """Whether a backward rule reads its output, as well as its inputs. An affine layer's reads neither."""
        return True

    def degree(self, *degrees: float) -> float:
        """Of the output as a polynomial between switches, given those of the inputs; infinite if it is none."""
        return math.inf

    def switches(self, start: Array, end: Array) -> Switches | None:
        """Where the derivative jumps as the input runs straight from `start` to `end`; None if it never can."""
        return None

    def too_steep(self, start: Array, end: Array) -> Array | None:
        """Which segments bend too sharply for a quadrature rule to notice; None if none ever can."""
        return None

    def jumps(self, io: LayerIO) -> bool:
        """Whether the output is discontinuous at any of these rows."""
        return False

    @abstractmethod
    def forward(self, *inputs: Array) -> Array: ...

    @abstractmethod
    def vjp(self, gradient: Array, io: LayerIO) -> Multipliers:
        """The gradient at each input, given the gradient at the output."""

    @abstractmethod
    def jvp(self, directions: Sequence[Array], io: LayerIO) -> Array:
        """How the output moves when the inputs move along `directions`."""


class Affine(Layer):
    """A linear map plus a shift. Its derivatives are the map itself."""

    @property
    def shift(self) -> Array | None:
        """The output for an input of zeros, to broadcast against one row; None where there is no shift."""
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

    def vjp(self, gradient: Array, io: LayerIO) -> Multipliers:
        return self.transpose(gradient)

    def jvp(self, directions: Sequence[Array], io: LayerIO) -> Array:
        return self.linear(*directions)


class Discrete(Layer):
    """Has no derivative, so it serves in preprocessing and on held values."""

    def vjp(self, gradient: Array, io: LayerIO) -> Multipliers:
        raise self._no_derivative()

    def jvp(self, directions: Sequence[Array], io: LayerIO) -> Array:
        raise self._no_derivative()

    def _no_derivative(self) -> InputError:
        return InputError(f"{self.kind} has no derivative. Use a method that needs none: shapley, occlusion or knn.")


class Input(Discrete):
    """Stands for a value that the graph is given."""

    def forward(self, *inputs: Array) -> Array:
        raise AssertionError("an input is fed, never run")
