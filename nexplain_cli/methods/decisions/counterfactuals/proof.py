"""Proving that no change is nearer than the search's, and finding one where there is."""

import time
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from nexplain_cli.core.medium import Medium
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.layers.discrete import Opaque
from nexplain_cli.errors import listed, option
from nexplain_cli.methods.blocks import chunks
from nexplain_cli.methods.decisions.counterfactuals.boundary import nudged, settled
from nexplain_cli.methods.decisions.counterfactuals.features import MutableFeature
from nexplain_cli.methods.decisions.counterfactuals.formulation import CURVED_CEILING, Formulation
from nexplain_cli.methods.decisions.counterfactuals.program import TOO_LARGE, Unprovable
from nexplain_cli.methods.decisions.counterfactuals.space import Space

TOLERANCE = 1e-3  # of a distance that is called the least
CLEAR_LEAD = 1e-5  # asked of a class once the solver has taken a tie for a win
MOST_ENUMERATED = 50_000
OUT_OF_TIME = "time ran out"


class Proof(NamedTuple):
    bound: float | None  # no answer is nearer than this
    words: str  # how that is known, or why nothing is

    def verdict(self, distance: float) -> tuple[bool, str]:
        if self.bound is None:
            return False, self.words
        if distance == self.bound or abs(distance - self.bound) <= TOLERANCE:
            return True, self.words
        return False, "the solver and a forward pass disagree"


def prove(medium: Medium, space: Space, row: int, point: Array | None, seconds: float) -> tuple[Proof, Array | None]:
    """Returns the proof, and the best point that is known afterwards."""
    if not seconds:
        return Proof(None, "no proof was asked for"), point
    if (space.must_move[row] & ~space.movable[row]).any():
        return Proof(np.inf, "the constraints alone"), None
    try:
        proof, point = _tried_all(space, row, point) or _solve(medium, space, row, point, seconds)
    except Unprovable as reason:
        return Proof(None, str(reason)), point
    except MemoryError:
        return Proof(None, TOO_LARGE), point
    doubts = np.flatnonzero(space.sure_within[row] + TOLERANCE < (proof.bound or 0)).tolist()
    if not doubts:
        return proof, point
    ranges = listed((_range_words(space.features[feature]) for feature in doubts), 4)
    remedy = f"give {option('train')} or {option('range')}"
    return Proof(None, f"the rows are too few or too alike, and allow only {ranges}; {remedy}"), point


def _solve(medium: Medium, space: Space, row: int, point: Array | None, seconds: float) -> tuple[Proof, Array | None]:
    if isinstance(space.goal.network.layers[0], Opaque):
        raise Unprovable("the solver needs a network's layers")
    owner, deadline = np.array([row]), time.monotonic() + seconds
    distance = np.inf if point is None else float(space.distances(point[None], owner)[0])
    # The known answer stays feasible, so a solver that loses it is caught out.
    formulation = Formulation(medium, space, row, distance + TOLERANCE)
    near, margin = space.original[row] if point is None else point, 0.0
    while True:
        formulation.require_goal(near, margin)
        if find_spec("highspy") is None:
            raise Unprovable("the solver needs the 'proof' extra")
        solution, bound = formulation.program.solve(deadline - time.monotonic())
        if solution is not None:
            before, near = near, formulation.point(solution)
            found = nudged(space, near, row)
            if found is not None and space.distances(found[None], owner)[0] < distance - 1e-6:
                point = settled(space, found[None], owner)[0]
                distance = float(space.distances(point[None], owner)[0])
        if bound is None:
            return Proof(None, OUT_OF_TIME), point
        if solution is None or distance <= bound + TOLERANCE / 2:
            return Proof(bound, "HiGHS"), point
        if space.goal.is_class and not margin:
            margin = CLEAR_LEAD
        elif not space.goal.is_curved or (near == before).all():
            is_relaxed = space.goal.is_curved and space.goal.is_band  # the solver was not told of the high end
            return Proof(None, CURVED_CEILING) if is_relaxed else Proof(bound, "HiGHS"), point


def _tried_all(space: Space, row: int, point: Array | None) -> tuple[Proof, Array | None] | None:
    """Returns the proof and the best point by trying every allowed one; None unless those are few."""
    known, count, bound = [], 1, np.inf
    for feature in range(len(space.features)):
        values = space.values_of(row, feature, MOST_ENUMERATED)
        if values is None or (count := count * len(values)) > MOST_ENUMERATED:
            return None
        known.append(values)
    for part in chunks(count, len(known)):
        rest = np.arange(count)[part]
        points, owners = np.empty((len(rest), len(known))), np.full(len(rest), row)
        for feature, values in enumerate(known):
            rest, places = np.divmod(rest, len(values))
            points[:, feature] = values[places]
        points = points[allowed := space.allows(points, owners)]
        costs = np.where(space.margins(points, owners[allowed]) >= 0, space.distances(points, owners[allowed]), np.inf)
        if costs.min(initial=np.inf) < bound:
            bound, point = float(costs.min()), points[costs.argmin()]
    return Proof(bound, "trying every change"), point


def _range_words(feature: MutableFeature) -> str:
    if len(feature.columns) > 1:
        return f"{feature.name} with no dropped level"
    if feature.low == feature.high:
        return f"{feature.name} at {feature.low:g}"
    return f"{feature.name} from {feature.low:g} to {feature.high:g}"
