"""Integrated gradients (Sundararajan et al., 2017): exact where the path's switches can be listed, else by segments."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph
from nexplain_cli.engine.layers.pooling import MaxPool
from nexplain_cli.methods.blocks import chunks
from nexplain_cli.methods.cost import SLOW_PASS
from nexplain_cli.methods.features.path_integral.pieces import Paths, have_few_switches
from nexplain_cli.methods.features.path_integral.polyline import Level
from nexplain_cli.methods.features.path_integral.segments import SegmentIntegral
from nexplain_cli.methods.features.path_integral.whole import WholeIntegral, first_points
from nexplain_cli.methods.features.problem import Estimate, Method, Pairs, Problem, Setting

SECONDS_PER_PATH, MOST_SECONDS_PER_PATH = 2.0, 100.0
LEAST_BUDGET = 2**9
MOST_CURVED_LAYERS = 64  # each is searched for steps by passes of its own
SHARING = 2  # times that a layer runs in one pass, on average


def _integrated_gradients(problem: Problem) -> Estimate:
    setting, cut = problem.setting, problem.setting.cut
    errors = np.zeros(len(problem.inputs))
    levels = cache(lambda: Level(cut.rest, setting.dtype, setting.tolerance, problem.samples))

    def score_whole(pairs: Pairs) -> Array:
        ends, aux_inputs = problem.inputs[pairs.rows], problem.aux_inputs.take(pairs.rows)
        paths = Paths(setting.network.fused, pairs.baselines[pairs.which], ends, aux_inputs)
        integral = WholeIntegral(paths, problem.seeds[:, pairs.rows], setting.partition.gather, setting.tolerance)
        scores, found = integral.found(problem.samples, problem.pulse)
        is_gentle = np.isfinite(found)
        np.maximum.at(errors, pairs.rows[is_gentle], found[is_gentle])
        if not is_gentle.all():
            scores[:, ~is_gentle] = score(pairs.take(~is_gentle))
        return scores

    def score(pairs: Pairs) -> Array:
        paths = Paths(cut.rest, pairs.starts, problem.at_cut[pairs.rows], problem.aux_inputs.take(pairs.rows))
        seeds, reach = problem.seeds[:, pairs.rows], cache(lambda: cut.reach(pairs.moves))
        scores: Array = np.empty((*seeds.shape[:2], setting.partition.count), setting.dtype)
        is_listed = _can_be_listed(paths, problem.samples, levels)
        for pair in np.flatnonzero(~is_listed).tolist():
            path = paths.take(np.array([pair]))
            integral = SegmentIntegral(
                path, seeds[:, pair], partial(_scores, setting, pairs.moves[pair]), problem.pulse
            )
            scores[:, pair], error = integral.refined(problem.samples)
            errors[pairs.rows[pair]] = max(errors[pairs.rows[pair]], error)
        if len(exact := np.flatnonzero(is_listed)):
            for targets in chunks(len(seeds), 32 * cut.rest.row_cost):
                gradients = levels().mean_gradients(
                    paths.take(exact), seeds[targets, exact], lambda some: reach()[exact[some]]
                )
                scores[targets, exact] = [_scores(setting, pairs.moves[exact], gradient) for gradient in gradients]
        return scores

    per_pair = setting.network.input_size * (1 + len(problem.seeds))
    if is_long_and_smooth(cut.rest):
        return Estimate(problem.averaged(per_pair + cut.rest.input_size // 8, score_whole), integral_errors=errors)
    return Estimate(problem.averaged(per_pair + 2 * cut.rest.row_cost, score), integral_errors=errors)


def _scores(setting: Setting, moves: Array, gradients: Array) -> Array:
    return setting.partition.gather(moves * setting.cut.vjp(gradients))


def _can_be_listed(paths: Paths, budget: int, levels: Callable[[], Level]) -> Array:
    """Per path. Beyond a plain chain, every later layer runs again for each switch, so fewer are affordable."""
    network, count = paths.network, len(paths.starts)
    if _is_too_large(network, budget):
        return np.zeros(count, bool)
    most = min(budget, 4 * budget // max(1, len(levels().remainder.bending)))
    return have_few_switches(paths, most) if network.row_cost > most else np.ones(count, bool)


def _is_too_large(network: Graph, budget: int) -> bool:
    """Whatever the switches: quadrature alone would take more than the budget."""
    curved = network.curved_count
    return curved > MOST_CURVED_LAYERS or (curved > 4 and _affordable(network, SECONDS_PER_PATH) < LEAST_BUDGET)


def is_long_and_smooth(network: Graph) -> bool:
    """As a recurrent network is, whose many steps share their weights. A deep transformer's paths are seldom gentle."""
    layers = set(network.layers)
    if len(network.layers) < SHARING * len(layers) or network.curved_count <= MOST_CURVED_LAYERS:
        return False
    return not network.has_kinks and not any(isinstance(layer, MaxPool) for layer in layers)


def _affordable(network: Graph, seconds: float) -> float:
    return seconds / (2 * network.seconds_per_row)


def _budget(setting: Setting) -> int:
    least = np.clip(_affordable(setting.cut.rest, MOST_SECONDS_PER_PATH), 2**5, LEAST_BUDGET)
    return 2 ** int(np.log2(np.clip(_affordable(setting.cut.rest, SECONDS_PER_PATH), least, 2**17)))


def _passes(setting: Setting, budget: int) -> float:
    rest = setting.cut.rest
    if is_long_and_smooth(rest):
        quick = setting.network.fused.seconds_per_row / setting.network.seconds_per_row
        return len(setting.baselines) * (1 + 2 * first_points(setting.tolerance) * quick)
    switches = min(budget, sum(rest.layer(ref).size for ref in rest.bending) / 4)
    gradients = 1 + switches if rest.degree <= 2 else 50 + 3 * switches
    gradients = min(budget, 128) if rest.seconds_per_row > SLOW_PASS or _is_too_large(rest, budget) else gradients
    return len(setting.baselines) * (2 + 3 * gradients * rest.seconds_per_row / setting.network.seconds_per_row)


INTEGRATED_GRADIENTS = Method(_integrated_gradients, complete=True, passes=_passes, default_samples=_budget)
