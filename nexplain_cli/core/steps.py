"""How the steps and variables of a series lie in one row."""

from typing import NamedTuple

import numpy as np

from nexplain_cli.engine.arrays import Array


class Series(NamedTuple):
    variables: tuple[str, ...]
    length: int | None  # None where it varies: a row then has a cell for each variable, which holds all its steps
    steps_last: bool = False  # as a convolution with its channels first takes them
    counted: bool = False  # a last, held column gives the model the length

    @property
    def grid(self) -> Array:
        """The column of each step and variable."""
        places, width = np.arange((self.length or 1) * len(self.variables)), len(self.variables)
        return places.reshape(width, -1).T if self.steps_last else places.reshape(-1, width)

    @property
    def places(self) -> tuple[Array, Array]:
        """The step and the variable of each column."""
        return np.divmod(np.argsort(self.grid, axis=None), len(self.variables))

    @property
    def columns(self) -> tuple[str, ...]:
        steps = step_names(self.length or 1)
        names = (f"{self.variables[variable]}[{steps[step]}]" for step, variable in zip(*self.places, strict=True))
        return (*names, *["length"] * self.counted)

    def flat(self, windows: Array) -> Array:
        """Returns (rows, columns), from (rows, steps, variables)."""
        values = (windows.transpose(0, 2, 1) if self.steps_last else windows).reshape(len(windows), -1)
        return np.column_stack([values, np.full(len(values), windows.shape[1])]) if self.counted else values

    def window(self, row: Array) -> Array:
        """Returns one row as (steps, variables)."""
        return np.column_stack(list(row)) if row.dtype == object else row[self.grid]


def step_names(length: int) -> list[str]:
    """Returns names that count back from the last step, which is where sequences of any length line up."""
    return [f"t-{back}" if back else "t" for back in reversed(range(length))]
