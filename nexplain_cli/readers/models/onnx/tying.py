"""Which uses of stored arrays are one trained parameter."""

import re
from collections.abc import Hashable

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.parameter import Parameter

# What PyTorch's exporters call the transposed copy that they make of a matrix.
FOLDED = re.compile(r"onnx::\w+|(val|t|numpy_t|permute|transpose)(_\d+)?")


class Parameters:
    def __init__(self) -> None:
        self._seen: dict[Hashable, list[tuple[str, Parameter]]] = {}

    def of(self, name: str, array: Array) -> Parameter:
        return self._find(name, array) or self._remember(name, array)

    def matrix(self, name: str, array: Array) -> tuple[Parameter, str | None]:
        """Returns the parameter for a matrix of (inputs, units), and its weight order if it is stored transposed."""
        if not self._find(name, array) and (transposed := self._find(name, array.T)):
            return transposed, "out-in"
        return self.of(name, array), None

    def _find(self, name: str, array: Array) -> Parameter | None:
        for other, parameter in self._seen.get(_fingerprint(array), ()):
            copied = array.ndim == 2 and (FOLDED.fullmatch(name) or FOLDED.fullmatch(other))
            if (copied or (name and name == other)) and np.array_equal(parameter.array, array):
                return None if _is_untrained(array) else parameter
        return None

    def _remember(self, name: str, array: Array) -> Parameter:
        self._seen.setdefault(_fingerprint(array), []).append((name, parameter := Parameter(array)))
        return parameter


def _fingerprint(array: Array) -> Hashable:
    return array.shape, array.flat[:4].tobytes()


def _is_untrained(array: Array) -> bool:
    """Tells whether it is all one number. Exporters store equal arrays once, and these are equal by chance."""
    return len(values := np.unique(array)) <= 1 and (array.size != 1 or values[0] in (0, 1))
