"""Finding points that meet the goal, by forward passes alone, for all of a space's rows at once."""

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.decisions.counterfactuals.boundary import settled, tightened
from nexplain_cli.methods.decisions.counterfactuals.space import Space, least, with_values
from nexplain_cli.methods.decisions.counterfactuals.trading import traded

STOPS = np.array([-1, -0.55, -0.25, -0.08, 0.08, 0.25, 0.55, 1])  # of the way from a row to each end of a range
FARTHEST = 100  # scales, over which the inner stops spread, however wide the range
BEAM, DEPTH = 4, 8
TIGHTENED, TRADED = 8, 3  # how many of a row's points reach each later stage
SCATTERED = 2048
Found = tuple[Array, Array]  # points, and their owners


def values_per_row(levers: int, options: int) -> int:
    return levers * max(BEAM * (len(STOPS) * levers + options), 512)


def search(space: Space, owners: Array, examples: Array) -> Found:
    """The nearest point found for each row that has one. `examples` are real rows to fall back on."""
    points, mine = _beam(space, owners)
    for row in np.setdiff1d(owners, mine):
        more = _scattered(space, row, examples)
        points, mine = np.vstack([points, more]), np.append(mine, np.full(len(more), row))
    points, mine = _varied(space, points, mine, TIGHTENED)
    points, mine = _varied(space, tightened(space, points, mine), mine, TRADED)
    points, mine = _varied(space, traded(space, points, mine), mine, 1)
    return settled(space, points, mine), mine


def _kinds(space: Space, points: Array, owners: Array) -> Array:
    """A number that points share if they move the same levers of one row the same way."""
    ways = np.where(space.is_choice, points, np.sign(points - space.home[owners]))
    return owners * np.pi + (ways * np.sqrt(np.arange(len(space.levers)) + np.exp(1))).sum(axis=1)


def _varied(space: Space, points: Array, owners: Array, count: int, keys: Array | None = None) -> Found:
    """Each row's best points, no two of a kind."""
    keys = space.distances(points, owners) if keys is None else keys
    kept = least(keys, _kinds(space, points, owners))
    kept = kept[least(keys[kept], owners[kept], count)]
    return points[kept], owners[kept]


def _moves(space: Space) -> tuple[Array, Array]:
    """Levers, and for each row a value to set each to."""
    numbers, rows = np.flatnonzero(~space.is_choice), np.arange(len(space.home))[:, None]
    levers, stops = numbers.repeat(len(STOPS)), np.tile(STOPS, len(numbers))
    home, ends = space.home[:, levers], np.where(stops < 0, space.low[:, levers], space.high[:, levers])
    choices, options = space.options()
    reach = FARTHEST * space.scale[levers]
    values = np.where(abs(stops) == 1, ends, home + abs(stops) * (ends - home).clip(-reach, reach))
    levers, values = np.append(levers, choices), np.hstack([values, np.tile(options, (len(rows), 1))])
    return levers, space.snapped(values, rows, levers)


def _beam(space: Space, owners: Array) -> Found:
    """Grows the most promising changes by a lever at a time, until none can beat the best that meets the goal."""
    levers, values = _moves(space)
    is_new = np.ones(values.shape, bool)
    is_new[:, 1:] = (values[:, 1:] != values[:, :-1]) | (levers[1:] != levers[:-1])
    points = space.snapped_points(space.home[owners], owners)
    allowed = space.allows(points, owners)
    points, owners = points[allowed], owners[allowed]
    margins, at_start, best = space.margins(points, owners), np.zeros(len(values)), np.full(len(values), np.inf)
    at_start[owners] = margins
    found = [(points[margins >= 0], owners[margins >= 0])]
    for _ in range(DEPTH):
        now, mine = points[:, levers], owners[:, None]
        rest = space.distances(points, owners)[:, None] - space.shares(now, mine, levers)
        # A move that overshoots the best so far may still beat it once it is tightened.
        is_hopeful = (rest < best[mine]) & (rest + space.shares(values[owners], mine, levers) / 2 < best[mine])
        source, move = np.nonzero(is_new[owners] & (values[owners] != now) & is_hopeful)
        mine = owners[source]
        tried = with_values(points[source], levers[move], values[mine, move])
        allowed = space.allows(tried, mine)
        tried, source, move, mine = tried[allowed], source[allowed], move[allowed], mine[allowed]
        reached, costs = space.margins(tried, mine), space.distances(tried, mine)
        if len(space.levers) > DEPTH:
            worth = (reached - margins[source]) / np.maximum(costs - space.distances(points, owners)[source], 1e-9)
            more, theirs = _ladders(space, points, owners, source, levers[move], values[mine, move], worth)
            tried, mine = np.vstack([tried, more]), np.append(mine, theirs)
            reached, costs = np.append(reached, space.margins(more, theirs)), space.distances(tried, mine)
        met = reached >= 0
        found.append((tried[met], mine[met]))
        np.minimum.at(best, mine[met], costs[met])
        gains = reached - at_start[mine]
        if not len(going := np.flatnonzero(~met & (costs < best[mine]) & (gains > 0))):
            break
        # The whole cost at the rate so far, with a penalty for leaving much of the way to go.
        share = gains[going] / -at_start[mine[going]].clip(max=-1e-300)
        points, owners = _varied(space, tried[going], mine[going], BEAM, costs[going] / share * (2 - share))
        margins = space.margins(points, owners)
    return np.vstack([each for each, _ in found]), np.concatenate([each for _, each in found])


def _ladders(
    space: Space, points: Array, owners: Array, source: Array, levers: Array, values: Array, worth: Array
) -> Found:
    """For a wide table: each point with its best 2, 3, 4, 6, 9... moves made together."""
    count = len(space.levers)
    best = least(-worth, source * count + levers)
    best = best[worth[best] > 0]
    goals, worths = points.copy(), np.zeros(points.shape)
    goals[source[best], levers[best]], worths[source[best], levers[best]] = values[best], worth[best]
    ranks, rungs = np.argsort(np.argsort(-worths)), np.unique(np.geomspace(2, count, 12).round())
    tried = np.where(ranks[:, None] < rungs[:, None], goals[:, None], points[:, None]).reshape(-1, count)
    allowed = space.allows(tried, mine := owners.repeat(len(rungs)))
    return tried[allowed], mine[allowed]


def _scattered(space: Space, row: int, examples: Array) -> Array:
    """Where no lever helps alone: real rows and random corners, on random sets of levers."""
    random, shape = np.random.default_rng(0), (SCATTERED, len(space.levers))
    home, owners = space.home[row], np.full(SCATTERED, row)
    fractions = random.uniform(-0.3, 1.3, shape).clip(0, 1)
    points = space.low[row] + fractions * (space.high[row] - space.low[row])
    real = space.points_of(examples[: SCATTERED // 2])
    points[: len(real)] = np.where(np.isnan(real), home, real)
    for n, lever in enumerate(space.levers):
        if lever.options is not None:
            others = random.choice(lever.options, SCATTERED) if len(lever.options) else home[n]
            points[:, n] = np.where(np.isin(points[:, n], lever.options), points[:, n], others)
    ranks = np.argsort(np.argsort(random.random(shape) - space.must_move[row] + ~space.movable[row]))
    sizes = random.integers(1, 2 * space.most + 1, (SCATTERED, 1)).clip(max=space.most)
    points = space.snapped_points(np.where(ranks < sizes, points, home), owners)
    points = points[space.allows(points, owners)]
    return points[space.margins(points, owners[: len(points)]) >= 0]
