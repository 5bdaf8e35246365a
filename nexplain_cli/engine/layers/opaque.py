"""A layer that is only a function: it can be run, and nothing else is known of it."""

from collections.abc import Callable
from dataclasses import dataclass

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.layer import Discrete
from nexplain_cli.errors import InputError


@dataclass(frozen=True, eq=False)
class Opaque(Discrete):
    function: Callable[..., Array]
    is_single: bool = False  # it computes in single precision

    @property
    def multiplications(self) -> int:
        """A guess, at some microseconds a row. A long run is timed before it starts."""
        return 50_000

    def forward(self, *inputs: Array) -> Array:
        return self.function(*inputs).astype(inputs[0].dtype, copy=False)

    def _no_derivative(self) -> InputError:
        return needs_layers("this method")


def needs_layers(what: str) -> InputError:
    return InputError(
        f"{what} needs a model's layers, and a black box has none. Use shapley, occlusion, permutation, dependence or "
        "counterfactual, or give the model itself in place of its function."
    )
