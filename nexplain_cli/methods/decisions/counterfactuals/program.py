"""A mixed-integer program, built a few variables at a time, and solved by HiGHS.

A form is an array whose first line holds constants, and whose line n holds the coefficients of variable n.
"""

from typing import NamedTuple

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import import_extra

MOST_VARIABLES, MOST_COEFFICIENTS = 2_000, 20_000_000
TOO_LARGE = "the model is too large"
OPTIONS = {
    "output_flag": False,
    "presolve": "off",  # it has called feasible programs infeasible, which would be a false proof
    "mip_rel_gap": 1e-6,
    # The search has done the heuristics' work.
    "mip_heuristic_effort": 0.0,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_root_reduced_cost": False,
}


class Unprovable(Exception):
    """Its message says why there is no proof, as the end of a sentence."""


class Solution(NamedTuple):
    values: Array | None  # the best known, after the constant 1
    bound: float | None  # no solution costs less; None if time ran out


class Program:
    def __init__(self, budget: float) -> None:
        """Solutions that cost more than `budget` are of no interest."""
        self.budget = budget
        # Variable 0 is the constant 1.
        self._low, self._high, self._costs, self._is_whole = np.ones(1), np.ones(1), np.zeros(1), np.zeros(1, bool)
        self._constraints: list[Array] = []
        self._enclosures: list[tuple[slice, Array, Array]] = []

    def __len__(self) -> int:
        return len(self._low)

    def make_room(self, variables: int, width: int) -> None:
        """Raises `Unprovable` unless forms of this width would fit with that many more variables."""
        count = len(self) + variables
        if count > MOST_VARIABLES or count * width > MOST_COEFFICIENTS:
            raise Unprovable(TOO_LARGE)

    def variables(
        self, low: Array | float, high: Array | float, cost: Array | float = 0.0, whole: bool = False
    ) -> Array:
        """Adds variables, and returns them as a form with a column each. One that has a cost must start from 0."""
        parts = np.broadcast_arrays(np.atleast_1d(low), high, cost, whole)
        self.make_room(len(parts[0]), 1)
        self._low, self._high, self._costs, self._is_whole = map(
            np.append, (self._low, self._high, self._costs, self._is_whole), parts
        )
        return np.eye(len(self), len(parts[0]), len(parts[0]) - len(self))

    def enclose(self, below: Array, above: Array) -> None:
        """Tells `bounds` that the newest variables lie between these forms of earlier ones."""
        self._enclosures.append((slice(len(self) - below.shape[1], len(self)), below, above))

    def padded(self, form: Array) -> Array:
        """Returns the form with a line of zeros for each variable that came after it."""
        return np.concatenate([form, np.zeros((len(self) - len(form), *form.shape[1:]))])

    def sum(self, *terms: Array, constant: Array | float = 0.0) -> Array:
        total = np.zeros((len(self), *terms[0].shape[1:]))
        for term in terms:
            total[: len(term)] += term
        total[0] += constant
        return total

    def require(self, *terms: Array, at_least: Array | float = 0.0) -> None:
        self._constraints.append(self.sum(*terms, constant=-at_least))

    def bounds(self, form: Array) -> tuple[Array, Array]:
        """Returns a lower and an upper bound on each column of a form."""
        both = self.padded(np.hstack([-form, form]))
        most = self._most(both)
        for lines, below, above in reversed(self._enclosures):
            both[: len(below)] += below @ both[lines].clip(max=0)
            both[: len(above)] += above @ both[lines].clip(min=0)
            both[lines] = 0
            most = np.minimum(most, self._most(both))
        return -most[: form.shape[1]], most[form.shape[1] :]

    def _most(self, form: Array) -> Array:
        most, paid = np.maximum(form * self._low[:, None], form * self._high[:, None]), self._costs > 0
        bought = most[paid].sum(axis=0)
        if self.budget < np.inf:  # it buys no more than all of it at the best rate
            bought = np.minimum(bought, self.budget * (form[paid] / self._costs[paid, None]).max(axis=0, initial=0))
        return most[~paid].sum(axis=0) + bought

    def solve(self, seconds: float) -> Solution:
        highspy = import_extra("highspy", "proof")
        solver, status = highspy.Highs(), highspy.HighsModelStatus
        for name, value in {**OPTIONS, "time_limit": max(float(seconds), 0.0)}.items():
            solver.setOptionValue(name, value)
        spare = [self.sum(-self._costs[:, None], constant=self.budget)] if self.budget < np.inf else []
        matrix = np.hstack([*map(self.padded, self._constraints), *spare]).T
        count, (lines, columns) = len(matrix), np.nonzero(matrix)
        starts, whole = np.searchsorted(lines, np.arange(count)), np.flatnonzero(self._is_whole)
        steps = [
            solver.addCols(len(self), self._costs, self._low, self._high, 0, [], [], []),
            solver.changeColsIntegrality(len(whole), whole, np.ones(len(whole), np.uint8)),
            solver.addRows(
                count, np.zeros(count), np.full(count, np.inf), len(lines), starts, columns, matrix[lines, columns]
            ),
        ]
        if highspy.HighsStatus.kError in steps:
            raise Unprovable("the model's numbers are too large for the solver")
        solver.run()
        outcome, info, solution = solver.getModelStatus(), solver.getInfo(), solver.getSolution()
        values = np.array(solution.col_value) if solution.value_valid else None
        if outcome == status.kOptimal:
            return Solution(values, info.mip_dual_bound if len(whole) else info.objective_function_value)
        if outcome == status.kInfeasible:
            return Solution(None, np.inf)
        if outcome == status.kTimeLimit:
            return Solution(values, None)
        raise Unprovable("the solver failed")
