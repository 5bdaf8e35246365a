"""Finding points that meet the goal, by forward passes alone, for all of a space's rows at once.

A beam search finds them, and a local search then exchanges the distance of one feature for another's.
"""

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.decisions.counterfactuals.boundary import nearest_enough, settled, tightened
from nexplain_cli.methods.decisions.counterfactuals.space import Space, least, with_values

STOPS = np.array([-1, -0.55, -0.25, -0.08, 0.08, 0.25, 0.55, 1])  # of the way from a row to each end of a range
FARTHEST = 100  # scales, over which the inner stops spread, however wide the range
BEAM, DEPTH = 4, 8
TIGHTENED, IMPROVED = 8, 3  # how many of a row's points reach each later stage
RANDOM_POINTS = 2048
Found = tuple[Array, Array]  # points, and their owners
ROUNDS = 24
FIRST_STEP, LAST_STEP = 0.3, 0.002  # as shares of the distance
MOVES, SPENDERS, TRIED = 16, 5, 2  # per point and round


def values_per_row(features: int, options: int) -> int:
    return features * max(BEAM * (len(STOPS) * features + options), 512)


def search(space: Space, owners: Array, examples: Array) -> Found:
    """Returns the nearest point found for each row that has one. `examples` are real rows to fall back on."""
    points, mine = _beam(space, owners)
    for row in np.setdiff1d(owners, mine):
        more = _random_points(space, row, examples)
        points, mine = np.vstack([points, more]), np.append(mine, np.full(len(more), row))
    points, mine = _varied(space, points, mine, TIGHTENED)
    points, mine = _varied(space, tightened(space, points, mine), mine, IMPROVED)
    points, mine = _varied(space, _locally_improved(space, points, mine), mine, 1)
    return settled(space, points, mine), mine


def _kinds(space: Space, points: Array, owners: Array) -> Array:
    """Returns a number that points share if they move the same features of one row the same way."""
    ways = np.where(space.is_choice, points, np.sign(points - space.original[owners]))
    return owners * np.pi + (ways * np.sqrt(np.arange(len(space.features)) + np.exp(1))).sum(axis=1)


def _varied(space: Space, points: Array, owners: Array, count: int, keys: Array | None = None) -> Found:
    """Returns each row's best points, no two of a kind."""
    keys = space.distances(points, owners) if keys is None else keys
    kept = least(keys, _kinds(space, points, owners))
    kept = kept[least(keys[kept], owners[kept], count)]
    return points[kept], owners[kept]


def _moves(space: Space) -> tuple[Array, Array]:
    """Returns the feature of each move, and the values that the moves set, as (rows, moves)."""
    numbers, rows = np.flatnonzero(~space.is_choice), np.arange(len(space.original))[:, None]
    features, stops = numbers.repeat(len(STOPS)), np.tile(STOPS, len(numbers))
    original, ends = space.original[:, features], np.where(stops < 0, space.low[:, features], space.high[:, features])
    choices, options = space.options()
    reach = FARTHEST * (space.scale * space.cost)[features]
    values = np.where(abs(stops) == 1, ends, original + abs(stops) * (ends - original).clip(-reach, reach))
    features, values = np.append(features, choices), np.hstack([values, np.tile(options, (len(rows), 1))])
    return features, space.snapped(values, rows, features)


def _beam(space: Space, owners: Array) -> Found:
    """Grows the most promising changes by a feature at a time, until none can beat the best that meets the goal."""
    features, values = _moves(space)
    is_new = np.ones(values.shape, bool)
    is_new[:, 1:] = (values[:, 1:] != values[:, :-1]) | (features[1:] != features[:-1])
    points = space.repaired(space.snapped_points(space.original[owners], owners), owners)
    allowed = space.allows(points, owners)
    points, owners = points[allowed], owners[allowed]
    margins, at_start, best = space.margins(points, owners), np.zeros(len(values)), np.full(len(values), np.inf)
    at_start[owners] = margins
    found = [(points[margins >= 0], owners[margins >= 0])]
    for _ in range(DEPTH):
        now, mine = points[:, features], owners[:, None]
        rest = space.distances(points, owners)[:, None] - space.shares(now, mine, features)
        # A move that overshoots the best so far may still beat it once it is tightened.
        is_hopeful = (rest < best[mine]) & (rest + space.shares(values[owners], mine, features) / 2 < best[mine])
        source, move = np.nonzero(is_new[owners] & (values[owners] != now) & is_hopeful)
        mine = owners[source]
        tried = space.repaired(with_values(points[source], features[move], values[mine, move]), mine, features[move])
        allowed = space.allows(tried, mine)
        tried, source, move, mine = tried[allowed], source[allowed], move[allowed], mine[allowed]
        for half in space.halves():
            # A number that jumps over a band is drawn back to its edge.
            n = np.flatnonzero((half.margins(points, owners) < 0)[source] & ~space.is_choice[features[move]])
            n = n[half.margins(tried[n], mine[n]) >= 0]
            moved = features[move[n]]
            tried[n, moved] = nearest_enough(half, tried[n], mine[n], moved, points[source[n], moved])
        reached, costs = space.margins(tried, mine), space.distances(tried, mine)
        if len(space.features) > DEPTH:
            worth = (reached - margins[source]) / np.maximum(costs - space.distances(points, owners)[source], 1e-9)
            more, theirs = _combined_moves(space, points, owners, source, features[move], values[mine, move], worth)
            tried, mine = np.vstack([tried, more]), np.append(mine, theirs)
            reached, costs = np.append(reached, space.margins(more, theirs)), space.distances(tried, mine)
        met = reached >= 0
        found.append((tried[met], mine[met]))
        np.minimum.at(best, mine[met], costs[met])
        gains = reached - at_start[mine]
        if space.goal.is_band:  # a change that goes too far may be made up for by another
            gains = np.maximum(gains, -1e-9 * at_start[mine])
        if not len(going := np.flatnonzero(~met & (costs < best[mine]) & (gains > 0))):
            break
        # The whole cost at the rate so far, with a penalty for leaving much of the way to go.
        share = gains[going] / -at_start[mine[going]].clip(max=-1e-300)
        points, owners = _varied(space, tried[going], mine[going], BEAM, costs[going] / share * (2 - share))
        margins = space.margins(points, owners)
    return np.vstack([each for each, _ in found]), np.concatenate([each for _, each in found])


def _combined_moves(
    space: Space, points: Array, owners: Array, source: Array, features: Array, values: Array, worth: Array
) -> Found:
    """Returns each point with its best 2, 3, 4, 6, 9... moves made together, which a wide table needs."""
    count = len(space.features)
    best = least(-worth, source * count + features)
    best = best[worth[best] > 0]
    goals, worths = points.copy(), np.zeros(points.shape)
    goals[source[best], features[best]], worths[source[best], features[best]] = values[best], worth[best]
    ranks, rungs = np.argsort(np.argsort(-worths)), np.unique(np.geomspace(2, count, 12).round())
    tried = np.where(ranks[:, None] < rungs[:, None], goals[:, None], points[:, None]).reshape(-1, count)
    tried = space.repaired(tried, mine := owners.repeat(len(rungs)))
    allowed = space.allows(tried, mine)
    return tried[allowed], mine[allowed]


def _random_points(space: Space, row: int, examples: Array) -> Array:
    """Returns real rows and random corners that meet the goal, for a row that no one feature helps."""
    random, shape = np.random.default_rng(0), (RANDOM_POINTS, len(space.features))
    original, owners = space.original[row], np.full(RANDOM_POINTS, row)
    fractions = random.uniform(-0.3, 1.3, shape).clip(0, 1)
    points = space.low[row] + fractions * (space.high[row] - space.low[row])
    real = space.points_of(examples[: RANDOM_POINTS // 2])
    points[: len(real)] = np.where(np.isnan(real), original, real)
    for n, feature in enumerate(space.features):
        if feature.options is not None:
            others = random.choice(feature.options, RANDOM_POINTS) if len(feature.options) else original[n]
            points[:, n] = np.where(np.isin(points[:, n], feature.options), points[:, n], others)
    ranks = np.argsort(np.argsort(random.random(shape) - space.must_move[row] + ~space.movable[row]))
    sizes = random.integers(1, 2 * space.most + 1, (RANDOM_POINTS, 1)).clip(max=space.most)
    points = space.repaired(space.snapped_points(np.where(ranks < sizes, points, original), owners), owners)
    points = points[space.allows(points, owners)]
    return points[space.margins(points, owners[: len(points)]) >= 0]


def _locally_improved(space: Space, points: Array, owners: Array) -> Array:
    """Returns nearer points, by moving one feature and spending what is left of the distance on another."""
    points, steps = points.copy(), np.full(len(points), FIRST_STEP)
    costs, best = space.distances(points, owners), np.full(len(space.original), np.inf)
    for done in range(ROUNDS):
        np.minimum.at(best, owners, costs)
        is_in_the_race = costs <= best[owners] * (1 + 0.5**done)
        if not len(active := np.flatnonzero((steps >= LAST_STEP) & is_in_the_race)):
            break
        tried, source = _exchanges(space, points[active], owners[active], costs[active], steps[active])
        source = active[source]
        tried = tightened(space, tried, owners[source])
        after = space.distances(tried, owners[source])
        kept = least(after, source)
        kept = kept[after[kept] < costs[source[kept]]]
        before = costs[active]
        points[source[kept]], costs[source[kept]] = tried[kept], after[kept]
        steps[active[costs[active] > before * (1 - 0.01 * steps[active])]] /= 4
    return points


def _single_moves(space: Space, points: Array, owners: Array, lengths: Array) -> tuple[Array, Array, Array]:
    """Returns a point's place, a feature and a value for each step of a number, undone change and option."""
    numbers, (choices, options) = np.flatnonzero(~space.is_choice), space.options()
    steps = np.maximum(lengths[:, None] * space.scale[numbers], space.whole[numbers])
    features = np.concatenate([numbers, numbers, np.arange(len(space.features)), choices])
    values = points[:, numbers] + steps, points[:, numbers] - steps, space.original[owners]
    moved = space.snapped(np.hstack([*values, np.tile(options, (len(points), 1))]), owners[:, None], features)
    source, move = np.nonzero(moved != points[:, features])
    return source, features[move], moved[source, move]


def _exchanges(space: Space, points: Array, owners: Array, costs: Array, steps: Array) -> tuple[Array, Array]:
    """Returns points that cost no more and meet the goal with the most to spare, and which point each came from."""
    source, features, values = _single_moves(space, points, owners, steps * costs)
    mine, now = owners[source], points[source, features]
    alone = with_values(points[source], features, values)
    singles = space.repaired(alone, mine, features)
    gains = space.margins(singles, mine) - space.margins(points, owners)[source]
    extra = space.shares(values, mine, features) - space.shares(now, mine, features)
    if singles is not alone:
        extra += space.distances(singles, mine) - space.distances(alone, mine)

    # A feature is worth spending on if it gains by going out, or if it is in use already.
    ways, rates = np.sign(values - now), abs(gains / np.where(extra == 0, np.inf, extra))
    spenders = np.flatnonzero(~space.is_choice[features] & (gains * extra > 0))
    spenders = spenders[least(-rates[spenders], source[spenders] * len(space.features) + features[spenders])]
    spenders = spenders[least(-rates[spenders], source[spenders], SPENDERS)]
    price = np.zeros(len(points))
    np.maximum.at(price, source[spenders], rates[spenders])
    # Moves that save and moves that cost compete apart, or the many small steps out would crowd out the rest.
    moves = least(price[source] * extra - gains, 2 * source + (extra < 0), MOVES // 2)

    table = np.full((len(points), SPENDERS), -1)
    table[source[spenders], np.arange(len(spenders)) - np.searchsorted(source[spenders], source[spenders])] = spenders
    place, column = np.nonzero(table[source[moves]] >= 0)
    move, spender = moves[place], table[source[moves[place]], column]
    feature, theirs = features[spender], mine[move]
    reach = abs(now[spender] - space.original[theirs, feature]) / space.scale[feature] - extra[move]
    value = space.original[theirs, feature] + (ways * np.sign(extra))[spender] * reach * space.scale[feature]
    inward = np.where(value > space.original[theirs, feature], np.floor(value + 1e-9), np.ceil(value - 1e-9))
    value = space.snapped(np.where(space.whole[feature], inward, value), theirs, feature)
    sound = (reach > 0) & (feature != features[move])
    pairs = with_values(singles[move[sound]], feature[sound], value[sound])

    tried = np.vstack([pairs, singles[extra <= 0]])
    origin = np.concatenate([source[move[sound]], source[extra <= 0]])
    saved = costs[origin] - space.distances(tried, owners[origin])
    allowed = space.allows(tried, owners[origin]) & (saved > -1e-9)
    tried, origin, saved = tried[allowed], origin[allowed], saved[allowed]
    spare = space.margins(tried, owners[origin])
    met = np.flatnonzero(spare >= 0)
    met = met[least(-(spare + saved * np.maximum(price[origin], 1e-9))[met], origin[met], TRIED)]
    return tried[met], origin[met]
