"""A mixed-integer program, built a few variables at a time, and solved by SciPy's HiGHS.

A form is an array whose first line holds constants, and whose line n holds the coefficients of variable n.
"""

from typing import NamedTuple

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import import_extra

SOLVED, OUT_OF_TIME, INFEASIBLE = 0, 1, 2


class Solution(NamedTuple):
    status: int
    values: Array | None  # the best known, after the constant 1
    bound: float  # no solution costs less


class Program:
    def __init__(self, budget: float) -> None:
        """Solutions that cost more than `budget` are of no interest."""
        self.budget = budget
        # Variable 0 is the constant 1.
        self._low, self._high, self._costs, self._is_whole = np.ones(1), np.ones(1), np.zeros(1), np.zeros(1, bool)
        self._constraints: list[Array] = []

    def __len__(self) -> int:
        return len(self._low)

    def variables(
        self, low: Array | float, high: Array | float, cost: Array | float = 0.0, whole: bool = False
    ) -> Array:
        """New ones, as a form with a column each. One that has a cost must start from 0."""
        parts = np.broadcast_arrays(np.atleast_1d(low), high, cost, whole)
        self._low, self._high, self._costs, self._is_whole = map(
            np.append, (self._low, self._high, self._costs, self._is_whole), parts
        )
        return np.eye(len(self), len(parts[0]), len(parts[0]) - len(self))

    def padded(self, form: Array) -> Array:
        """With a line for each variable that came after it."""
        return np.concatenate([form, np.zeros((len(self) - len(form), *form.shape[1:]))])

    def sum(self, *terms: Array, constant: Array | float = 0.0) -> Array:
        total = np.sum([self.padded(term) for term in terms], axis=0)
        total[0] += constant
        return total

    def require(self, *terms: Array, at_least: Array | float = 0.0) -> None:
        self._constraints.append(self.sum(*terms, constant=-at_least))

    def span(self, form: Array) -> tuple[Array, Array]:
        """Bounds on each column of a form."""
        return -self._most(-form), self._most(form)

    def _most(self, form: Array) -> Array:
        low, high, costs = (each[: len(form), None] for each in (self._low, self._high, self._costs))
        most, paid = np.maximum(form * low, form * high), costs[:, 0] > 0
        bought = most[paid].sum(axis=0)
        if self.budget < np.inf:  # it buys no more than all of it at the best rate
            bought = np.minimum(bought, self.budget * (form[paid] / costs[paid]).max(axis=0, initial=0))
        return most[~paid].sum(axis=0) + bought

    def solve(self, seconds: float) -> Solution:
        optimize = import_extra("scipy.optimize", "proof")
        if self.budget < np.inf:
            self.require(-self._costs[:, None], at_least=-self.budget)
        matrix = np.hstack(list(map(self.padded, self._constraints))).T
        result = optimize.milp(
            self._costs,
            integrality=self._is_whole,
            bounds=(self._low, self._high),
            constraints=optimize.LinearConstraint(matrix, 0, np.inf),
            # Presolve has called feasible programs infeasible, which would be a false proof.
            options={"time_limit": seconds, "presolve": False, "mip_rel_gap": 1e-6},
        )
        bound = result.fun if result.get("mip_dual_bound") is None else result.mip_dual_bound
        return Solution(result.status, result.x, float(bound) if result.status == SOLVED else 0.0)
