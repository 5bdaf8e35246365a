"""Improving points that meet the goal, by moving one lever and spending what is left of the distance on another."""

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.decisions.counterfactuals.boundary import tightened
from nexplain_cli.methods.decisions.counterfactuals.space import Space, least, with_values

ROUNDS = 24
FIRST_STEP, LAST_STEP = 0.3, 0.002  # as shares of the distance
MOVES, SPENDERS, TRIED = 16, 5, 2  # per point and round


def traded(space: Space, points: Array, owners: Array) -> Array:
    points, steps = points.copy(), np.full(len(points), FIRST_STEP)
    costs, best = space.distances(points, owners), np.full(len(space.home), np.inf)
    for done in range(ROUNDS):
        np.minimum.at(best, owners, costs)
        is_in_the_race = costs <= best[owners] * (1 + 0.5**done)
        if not len(active := np.flatnonzero((steps >= LAST_STEP) & is_in_the_race)):
            break
        tried, source = _trades(space, points[active], owners[active], costs[active], steps[active])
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
    """Each number a step either way, each lever back home, and each option: as a point's place, a lever and a value."""
    numbers, (choices, options) = np.flatnonzero(~space.is_choice), space.options()
    steps = np.maximum(lengths[:, None] * space.scale[numbers], space.whole[numbers])
    levers = np.concatenate([numbers, numbers, np.arange(len(space.levers)), choices])
    values = points[:, numbers] + steps, points[:, numbers] - steps, space.home[owners]
    moved = space.snapped(np.hstack([*values, np.tile(options, (len(points), 1))]), owners[:, None], levers)
    source, move = np.nonzero(moved != points[:, levers])
    return source, levers[move], moved[source, move]


def _trades(space: Space, points: Array, owners: Array, costs: Array, steps: Array) -> tuple[Array, Array]:
    """Points that cost no more and meet the goal with the most to spare, and which point each came from."""
    source, levers, values = _single_moves(space, points, owners, steps * costs)
    mine, now = owners[source], points[source, levers]
    singles = with_values(points[source], levers, values)
    gains = space.margins(singles, mine) - space.margins(points, owners)[source]
    extra = space.shares(values, mine, levers) - space.shares(now, mine, levers)

    # A lever is worth spending on if it gains by going out, or if it is in use already.
    ways, rates = np.sign(values - now), abs(gains / np.where(extra == 0, np.inf, extra))
    spenders = np.flatnonzero(~space.is_choice[levers] & (gains * extra > 0))
    spenders = spenders[least(-rates[spenders], source[spenders] * len(space.levers) + levers[spenders])]
    spenders = spenders[least(-rates[spenders], source[spenders], SPENDERS)]
    price = np.zeros(len(points))
    np.maximum.at(price, source[spenders], rates[spenders])
    # Moves that save and moves that cost compete apart, or the many small steps out would crowd out the rest.
    moves = least(price[source] * extra - gains, 2 * source + (extra < 0), MOVES // 2)

    table = np.full((len(points), SPENDERS), -1)
    table[source[spenders], np.arange(len(spenders)) - np.searchsorted(source[spenders], source[spenders])] = spenders
    place, column = np.nonzero(table[source[moves]] >= 0)
    move, spender = moves[place], table[source[moves[place]], column]
    lever, theirs = levers[spender], mine[move]
    reach = space.shares(now[spender], theirs, lever) - extra[move]
    value = space.home[theirs, lever] + (ways * np.sign(extra))[spender] * reach * space.scale[lever]
    inward = np.where(value > space.home[theirs, lever], np.floor(value + 1e-9), np.ceil(value - 1e-9))
    value = space.snapped(np.where(space.whole[lever], inward, value), theirs, lever)
    sound = (reach > 0) & (lever != levers[move])
    pairs = with_values(singles[move[sound]], lever[sound], value[sound])

    tried = np.vstack([pairs, singles[extra <= 0]])
    origin = np.concatenate([source[move[sound]], source[extra <= 0]])
    saved = costs[origin] - space.distances(tried, owners[origin])
    allowed = space.allows(tried, owners[origin]) & (saved > -1e-9)
    tried, origin, saved = tried[allowed], origin[allowed], saved[allowed]
    spare = space.margins(tried, owners[origin])
    met = np.flatnonzero(spare >= 0)
    met = met[least(-(spare + saved * np.maximum(price[origin], 1e-9))[met], origin[met], TRIED)]
    return tried[met], origin[met]
