"""Bringing points that meet the goal back to where they only just do."""

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.decisions.counterfactuals.space import Space, least, with_values

RESOLUTION = 1e-8  # of a continuous feature, in scales
MOST_STEPS = 16  # each leaves at most a quarter of the interval


def tightened(space: Space, points: Array, owners: Array) -> Array:
    """Each point with the one lever that saves most drawn back, as far as the goal allows."""
    source, levers = np.nonzero(points != space.home[owners])
    mine, points = owners[source], points.copy()
    before = points[source, levers]
    after = _nearest_enough(space, points[source], mine, levers)
    best = least(space.shares(after, mine, levers) - space.shares(before, mine, levers), source)
    points[source[best], levers[best]] = after[best]
    return points


def settled(space: Space, points: Array, owners: Array) -> Array:
    """Tightened until no lever gives way."""
    points, active = points.copy(), np.arange(len(points))
    for _ in range(2 * len(space.levers)):
        before, mine = points[active], owners[active]
        points[active] = after = tightened(space, before, mine)
        if not len(active := active[space.distances(after, mine) < space.distances(before, mine) - 1e-6]):
            break
    return points


def _nearest_enough(space: Space, points: Array, owners: Array, levers: Array) -> Array:
    far, near = points[np.arange(len(points)), levers], space.snapped(space.home[owners, levers], owners, levers)
    both = np.vstack([with_values(points.copy(), levers, near), points])
    at_near, at_far = np.split(space.margins(both, np.tile(owners, 2)), 2)
    far = np.where(at_near >= 0, near, far)
    step = np.where(space.whole, 1, RESOLUTION * space.scale)[levers]
    for _ in range(MOST_STEPS):
        is_open = (abs(far - near) > 1.01 * step) & ~space.is_choice[levers] & (at_far >= 0)
        if not len(n := np.flatnonzero(is_open)):
            break
        width = (far - near)[n, None]
        # Where the model is straight, the two points around the secant's root end the search at once.
        root, half = (at_near[n] / (at_near[n] - at_far[n]))[:, None], step[n, None] / abs(width) / 2
        fractions = np.hstack([root - half, root + half, np.tile([0.25, 0.5, 0.75], (len(n), 1))])
        values = space.snapped(near[n, None] + np.sort(fractions.clip(0, 1)) * width, owners[n, None], levers[n, None])
        each = n.repeat(values.shape[1])
        found = space.margins(with_values(points[each], levers[each], values.ravel()), owners[each])
        margins = np.column_stack([at_near[n], found.reshape(values.shape), at_far[n]])
        values = np.column_stack([near[n], values, far[n]])
        places, first = np.arange(len(n)), (margins >= 0).argmax(axis=1)
        near[n], at_near[n] = values[places, first - 1], margins[places, first - 1]
        far[n], at_far[n] = values[places, first], margins[places, first]
    return far


def nudged(space: Space, point: Array, row: int) -> Array | None:
    """A solver's point, which may miss the goal by its tolerance, with the least push that makes up for it."""
    moved = np.flatnonzero((point != space.home[row]) & ~space.is_choice)
    pushes = np.outer([1, -1], np.geomspace(1e-9, 1e-3, 13)).reshape(-1, 1) * space.scale[moved]
    pushes = np.where(space.whole[moved], np.sign(pushes) * np.ceil(abs(pushes)), pushes)
    # Each lever alone, and then all of them away from home, as several classes to overtake may need.
    levers = np.tile(moved, len(pushes))
    alone = with_values(np.tile(point, (len(levers), 1)), levers, (point[moved] + pushes).ravel())
    together = np.tile(point, (len(pushes), 1))
    together[:, moved] += pushes * np.sign(point - space.home[row])[moved]
    owners = np.full(1 + len(alone) + len(together), row)
    points = space.snapped_points(np.vstack([point, alone, together]), owners)
    is_valid = (space.margins(points, owners) >= 0) & space.allows(points, owners)
    return points[np.where(is_valid, space.distances(points, owners), np.inf).argmin()] if is_valid.any() else None
