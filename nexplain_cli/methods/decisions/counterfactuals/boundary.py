"""Bringing points back to where they only just meet the goal, with no trifling changes and few digits."""

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.decisions.counterfactuals.space import Space, least, with_values

RESOLUTION = 1e-8  # of a continuous feature, in scales
MOST_STEPS = 16  # each leaves at most a quarter of the interval
CUSHION, OVERSHOOT = 1e-5, 9e-5  # the margin that is aimed for, and the most that is allowed
ROUNDING_COST, SIMPLICITY_COST = 1e-4, 3e-4  # the distance that short digits may add, and that fewer changes may
TRIFLE = 2e-3  # of distance
CLEARANCE = 3e-7  # of a value, from a step such as a bin's edge, which float32 would otherwise move past it


def tightened(space: Space, points: Array, owners: Array) -> Array:
    """Returns each point with the one feature that saves most drawn back, as far as the goal allows."""
    source, features = np.nonzero(points != space.original[owners])
    mine, points = owners[source], points.copy()
    before = points[source, features]
    after = nearest_enough(space, points[source], mine, features, space.original[mine, features])
    if len(n := np.flatnonzero(space.is_gap[mine, features] & (after != space.original[mine, features]))):
        # A gap that must be filled may give another output than any value beside it does.
        after[n] = nearest_enough(space, points[source[n]], mine[n], features[n], space.nearest[mine[n], features[n]])
    best = least(space.shares(after, mine, features) - space.shares(before, mine, features), source)
    points[source[best], features[best]] = after[best]
    return points


def settled(space: Space, points: Array, owners: Array) -> Array:
    """Returns the points, tightened until no feature gives way."""
    points, active = points.copy(), np.arange(len(points))
    for _ in range(2 * len(space.features)):
        before, mine = points[active], owners[active]
        points[active] = after = tightened(space, before, mine)
        if not len(active := active[space.distances(after, mine) < space.distances(before, mine) - 1e-6]):
            break
    return points


def nearest_enough(space: Space, points: Array, owners: Array, features: Array, toward: Array) -> Array:
    """Returns the value of one feature in each point, drawn toward these values as far as the goal allows."""
    far, near = points[np.arange(len(points)), features], space.snapped(toward, owners, features)
    drawn = with_values(points.copy(), features, near)
    at_near, at_far = np.split(space.margins(np.vstack([drawn, points]), np.tile(owners, 2)), 2)
    at_near = np.where(space.keeps_ties(drawn, owners), at_near, -1e300)
    far = np.where(at_near >= 0, near, far)
    step = np.where(space.whole, 1, RESOLUTION * space.scale * space.cost.clip(max=1))[features]
    for _ in range(MOST_STEPS):
        is_open = (abs(far - near) > 1.01 * step) & ~space.is_choice[features] & (at_far >= 0)
        if not len(n := np.flatnonzero(is_open)):
            break
        width = (far - near)[n, None]
        # Where the model is straight, the two points around the secant's root end the search at once.
        root, half = (at_near[n] / (at_near[n] - at_far[n]))[:, None], step[n, None] / abs(width) / 2
        fractions = np.hstack([root - half, root + half, np.tile([0.25, 0.5, 0.75], (len(n), 1))])
        values = space.snapped(
            near[n, None] + np.sort(fractions.clip(0, 1)) * width, owners[n, None], features[n, None]
        )
        each = n.repeat(values.shape[1])
        tried = with_values(points[each], features[each], values.ravel())
        found = np.where(space.keeps_ties(tried, owners[each]), space.margins(tried, owners[each]), -1e300)
        margins = np.column_stack([at_near[n], found.reshape(values.shape), at_far[n]])
        values = np.column_stack([near[n], values, far[n]])
        places, first = np.arange(len(n)), (margins >= 0).argmax(axis=1)
        near[n], at_near[n] = values[places, first - 1], margins[places, first - 1]
        far[n], at_far[n] = values[places, first], margins[places, first]
    return far


def nudged(space: Space, point: Array, row: int) -> Array | None:
    """Returns a solver's point, which may miss the goal by its tolerance, with the least push that makes up for it."""
    moved = np.flatnonzero((point != space.original[row]) & ~space.is_choice)
    pushes = np.outer([1, -1], np.geomspace(1e-9, 1e-3, 13)).reshape(-1, 1) * space.scale[moved]
    pushes = np.where(space.whole[moved], np.sign(pushes) * np.ceil(abs(pushes)), pushes)
    # Each feature alone, and then all of them away from the row, as several classes to overtake may need.
    features = np.tile(moved, len(pushes))
    alone = with_values(np.tile(point, (len(features), 1)), features, (point[moved] + pushes).ravel())
    together = np.tile(point, (len(pushes), 1))
    together[:, moved] += pushes * np.sign(point - space.original[row])[moved]
    owners = np.full(1 + len(alone) + len(together), row)
    points = space.snapped_points(np.vstack([point, alone, together]), owners)
    is_valid = (space.margins(points, owners) >= 0) & space.allows(points, owners)
    return points[np.where(is_valid, space.distances(points, owners), np.inf).argmin()] if is_valid.any() else None


def tidied(space: Space, points: Array, owners: Array) -> Array:
    """Returns the points without trifling changes, and with few digits that survive another library's rounding."""
    points = points.copy()
    shares = space.shares(points, owners[:, None], np.arange(len(space.features)))
    trifles = (shares > 0) & (shares < TRIFLE) & ~space.must_move[owners]
    for n in np.flatnonzero(trifles.any(axis=1)).tolist():
        points[n] = _without(space, points[n], int(owners[n]), trifles[n])
    continuous = (points != space.original[owners]) & ~space.whole & ~space.is_choice
    for feature in np.flatnonzero(continuous.any(axis=0)).tolist():
        mine = np.flatnonzero(continuous[:, feature])
        allowance = ROUNDING_COST / continuous[mine].sum(axis=1, keepdims=True)
        points[mine, feature] = _shortest(space, points[mine], owners[mine], feature, allowance)
    return points


def _without(space: Space, point: Array, row: int, trifles: Array) -> Array:
    """Returns the point without these changes, if the others can make up for them at next to no cost."""
    if (simpler := nudged(space, np.where(trifles, space.original[row], point), row)) is None:
        return point
    simpler = settled(space, simpler[None], np.array([row]))[0]
    before, after = space.distances(np.array([point, simpler]), np.array([row, row]))
    return simpler if after <= before + SIMPLICITY_COST else point


def _shortest(space: Space, points: Array, owners: Array, feature: int, allowance: Array) -> Array:
    """Returns the feature's values with the fewest digits that still cross the boundary, safely and by little."""
    mine, features, now = owners[:, None], np.array([feature]), points[:, [feature]]

    def margins_at(values: Array) -> Array:
        each = np.arange(len(points)).repeat(values.shape[1])
        return space.margins(with_values(points[each], features, values.ravel()), owners[each]).reshape(values.shape)

    coarsest = -int(np.floor(np.log10(scale := space.scale[feature] * space.cost[feature])))
    ways = [(digits, nudge * 10.0**-digits) for digits in range(coarsest, coarsest + 11) for nudge in (0, 1, -1)]
    rounded = [[round(value + nudge, digits) for digits, nudge in ways] for value in now.ravel().tolist()]
    values = np.hstack([space.snapped(np.array(rounded), mine, features), now])
    margins, inward = margins_at(values), np.sign(space.original[mine, features] - values)
    is_clear = margins_at(values + inward * CLEARANCE * (abs(values) + scale)) >= 0
    cushion, overshoot = max(CUSHION, space.goal.rounding), max(OVERSHOOT, 12 * space.goal.rounding)
    # A step, or the end of a range, may leave more than the least margin whatever is done.
    most = overshoot + margins[:, -1:] * (margins[:, -1:] > overshoot)
    fits = space.shares(values, mine, features) <= space.shares(now, mine, features) + allowance
    fits &= (margins >= 0) & (margins <= most)
    fits[:, -1] = True
    # Failing a cushion, prefer what is clear of the arithmetic's own rounding.
    merit = fits * (1 + (margins >= 1e-9) + (margins >= cushion) + is_clear)
    return values[np.arange(len(points)), merit.argmax(axis=1)]
