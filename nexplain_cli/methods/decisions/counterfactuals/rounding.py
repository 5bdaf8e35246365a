"""Making answers fit to hand out: no trifling changes, and few digits that survive another library's rounding."""

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.decisions.counterfactuals.boundary import nudged, settled
from nexplain_cli.methods.decisions.counterfactuals.space import Space, with_values

CUSHION, OVERSHOOT = 1e-5, 9e-5  # the margin that is aimed for, and the most that is allowed
ROUNDING_COST, SIMPLICITY_COST = 1e-4, 3e-4  # the distance that short digits may add, and that fewer changes may
TRIFLE = 2e-3  # of distance
CLEARANCE = 3e-7  # of a value, from a step such as a bin's edge, which float32 would otherwise move past it


def tidied(space: Space, points: Array, owners: Array) -> Array:
    points = points.copy()
    shares = space.shares(points, owners[:, None], np.arange(len(space.levers)))
    trifles = (shares > 0) & (shares < TRIFLE) & ~space.must_move[owners]
    for n in np.flatnonzero(trifles.any(axis=1)).tolist():
        points[n] = _without(space, points[n], int(owners[n]), trifles[n])
    continuous = (points != space.home[owners]) & ~space.whole
    for lever in np.flatnonzero(continuous.any(axis=0)).tolist():
        mine = np.flatnonzero(continuous[:, lever])
        allowance = ROUNDING_COST / continuous[mine].sum(axis=1, keepdims=True)
        points[mine, lever] = _shortest(space, points[mine], owners[mine], lever, allowance)
    return points


def _without(space: Space, point: Array, row: int, trifles: Array) -> Array:
    """The other changes make up for them, if that costs next to nothing."""
    if (simpler := nudged(space, np.where(trifles, space.home[row], point), row)) is None:
        return point
    simpler = settled(space, simpler[None], np.array([row]))[0]
    before, after = space.distances(np.array([point, simpler]), np.array([row, row]))
    return simpler if after <= before + SIMPLICITY_COST else point


def _shortest(space: Space, points: Array, owners: Array, lever: int, allowance: Array) -> Array:
    """The lever's values, with the fewest digits that still cross the boundary, safely and by little."""
    mine, levers, now = owners[:, None], np.array([lever]), points[:, [lever]]

    def margins_at(values: Array) -> Array:
        each = np.arange(len(points)).repeat(values.shape[1])
        return space.margins(with_values(points[each], levers, values.ravel()), owners[each]).reshape(values.shape)

    coarsest = -int(np.floor(np.log10(space.scale[lever])))
    ways = [(digits, nudge * 10.0**-digits) for digits in range(coarsest, coarsest + 11) for nudge in (0, 1, -1)]
    rounded = [[round(value + nudge, digits) for digits, nudge in ways] for value in now.ravel().tolist()]
    values = np.hstack([space.snapped(np.array(rounded), mine, levers), now])
    margins, inward = margins_at(values), np.sign(space.home[mine, levers] - values)
    is_clear = margins_at(values + inward * CLEARANCE * (abs(values) + space.scale[lever])) >= 0
    cushion, overshoot = max(CUSHION, space.goal.rounding), max(OVERSHOOT, 12 * space.goal.rounding)
    # A step, or the end of a range, may leave more than the least margin whatever is done.
    most = overshoot + margins[:, -1:] * (margins[:, -1:] > overshoot)
    fits = space.shares(values, mine, levers) <= space.shares(now, mine, levers) + allowance
    fits &= (margins >= 0) & (margins <= most)
    fits[:, -1] = True
    # Failing a cushion, prefer what is clear of the arithmetic's own rounding.
    merit = fits * (1 + (margins >= 1e-9) + (margins >= cushion) + is_clear)
    return values[np.arange(len(points)), merit.argmax(axis=1)]
