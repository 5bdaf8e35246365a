"""Integrated gradients (Sundararajan et al., 2017): exact where breakpoints can be listed, else by segments."""

from collections.abc import Callable
from functools import cache, cached_property, partial

import numpy as np

from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph
from nexplain_cli.engine.layers.pooling import MaxPool
from nexplain_cli.errors import option
from nexplain_cli.methods.blocks import blocks_for, chunks
from nexplain_cli.methods.explainer import Block, Scored
from nexplain_cli.methods.features.against_baseline import AgainstBaseline, Pairs, Problem, Setting
from nexplain_cli.methods.features.path_integral.pieces import Paths, have_few_breakpoints
from nexplain_cli.methods.features.path_integral.polyline import Level
from nexplain_cli.methods.features.path_integral.segments import GOAL, SegmentIntegral, first_segments
from nexplain_cli.methods.features.path_integral.whole import WholeIntegral, first_points

SECONDS_PER_PATH, MOST_SECONDS_PER_PATH = 2.0, 100.0
LEAST_BUDGET = 2**9
MOST_CURVED_LAYERS = 64  # each is searched for steps by passes of its own
SHARING = 2  # times that a layer runs in one pass, on average
USUAL_SEGMENTS = 64
BUDGET = "The budget ended before the integral was within 1% of its scores. Raise {}, or use deeplift."


class IntegratedGradients(AgainstBaseline):
    """Its samples are the budget of segments or breakpoints for one path."""

    name, needs, complete = "integrated-gradients", ("layers", "baseline"), True

    def default_samples(self, setting: Setting) -> int:
        least = np.clip(_affordable(setting.prefix.rest, MOST_SECONDS_PER_PATH), 2**5, LEAST_BUDGET)
        return int(2 ** int(np.log2(np.clip(_affordable(setting.prefix.rest, SECONDS_PER_PATH), least, 2**17))))

    def seconds(self, setting: Setting, samples: int) -> float:
        network, rest, count = setting.network, setting.prefix.rest, self.target.count
        if _is_long_and_smooth(rest):
            passes = (1 + count) * first_points(setting.tolerance)
            return network.seconds_per_row + passes * network.fused.seconds_per_row
        breakpoints = sum(rest.layer(ref).size for ref in rest.nonlinear) / 4
        gradients = 1 + breakpoints if rest.degree <= 2 else 50 + 3 * breakpoints
        if breakpoints > samples or _is_too_large(rest):
            gradients = min(samples, max(USUAL_SEGMENTS, first_segments(rest)))
        elif rest.degree == 1 and rest.nonlinear:  # A polyline crosses the layers before its first corner only once.
            rest = rest.between(rest.nodes[rest.nonlinear[0]].inputs[0], rest.output)
        return (1 + count) * (network.seconds_per_row + 1.5 * gradients * rest.seconds_per_row)

    @cached_property
    def _is_fused(self) -> bool:
        return not self.tap and _is_long_and_smooth(self.setting.prefix.rest)

    def traced_network(self) -> Graph:
        return self.target.network.fused if self._is_fused else self.target.network

    def rows_that_fit(self, fewest_blocks: int = 1) -> int:
        """An integral through fused layers holds few of the network's values, and each pass over them all is slow."""
        network = self.scored_network
        blocks = blocks_for(network) * network.row_cost // network.fused.row_cost if self._is_fused else fewest_blocks
        return super().rows_that_fit(blocks)

    def score(self, block: Block) -> Scored:
        scored = super().score(block)
        errors = np.zeros(len(block.rows)) if scored.integral_errors is None else scored.integral_errors
        warnings = Diagnostic.about("budget", BUDGET.format(option("samples")), block.rows.numbers[errors > GOAL])
        return scored._replace(integral_errors=errors, warnings=warnings)

    def estimate(self, problem: Problem) -> Scored:
        setting, prefix = problem.setting, problem.setting.prefix
        errors = np.zeros(len(problem.inputs))
        levels = cache(lambda: Level(prefix.rest, setting.dtype, setting.tolerance, problem.samples))

        def score_whole(pairs: Pairs) -> Array:
            ends, aux_inputs = problem.inputs[pairs.rows], problem.aux_inputs.take(pairs.rows)
            paths = Paths(setting.network.fused, pairs.baselines[pairs.which], ends, aux_inputs)
            integral = WholeIntegral(paths, problem.seeds[:, pairs.rows], setting.partition.gather, setting.tolerance)
            scores, found = integral.found(problem.samples, pairs.meter)
            is_gentle = np.isfinite(found)
            np.maximum.at(errors, pairs.rows[is_gentle], found[is_gentle])
            if not is_gentle.all():
                scores[:, ~is_gentle] = score(pairs.take(~is_gentle))
            return scores

        def score(pairs: Pairs) -> Array:
            paths = Paths(
                prefix.rest, pairs.starts, problem.after_prefix[pairs.rows], problem.aux_inputs.take(pairs.rows)
            )
            seeds, reach = problem.seeds[:, pairs.rows], cache(lambda: prefix.reach(pairs.moves))
            scores: Array = np.empty((*seeds.shape[:2], setting.partition.count), setting.dtype)
            is_listed = _can_be_listed(paths, problem.samples, levels)
            for pair in np.flatnonzero(~is_listed).tolist():
                path = paths.take(np.array([pair]))
                gather, meter = partial(_scores, setting, pairs.moves[pair]), pairs.meter.part(1 / len(pairs.rows))
                scores[:, pair], error = SegmentIntegral(path, seeds[:, pair], gather, problem.samples, meter).refined()
                errors[pairs.rows[pair]] = max(errors[pairs.rows[pair]], error)
            if len(exact := np.flatnonzero(is_listed)):
                for targets in chunks(len(seeds), 32 * prefix.rest.row_cost):
                    gradients = levels().mean_gradients(
                        paths.take(exact), seeds[targets, exact], lambda some: reach()[exact[some]]
                    )
                    scores[targets, exact] = [_scores(setting, pairs.moves[exact], gradient) for gradient in gradients]
            return scores

        per_pair = setting.network.input_size * (1 + len(problem.seeds))
        if _is_long_and_smooth(prefix.rest):
            return Scored(problem.averaged(per_pair + prefix.rest.input_size // 8, score_whole), integral_errors=errors)
        return Scored(problem.averaged(per_pair + 2 * prefix.rest.row_cost, score), integral_errors=errors)


def _scores(setting: Setting, moves: Array, gradients: Array) -> Array:
    return setting.partition.gather(moves * setting.prefix.vjp(gradients))


def _can_be_listed(paths: Paths, budget: int, levels: Callable[[], Level]) -> Array:
    """Tells for each path whether its breakpoints are few. Beyond a plain chain, each reruns the later layers."""
    network, count = paths.network, len(paths.starts)
    if _is_too_large(network):
        return np.zeros(count, bool)
    most = min(budget, 4 * budget // max(1, len(levels().remainder.nonlinear)))
    return have_few_breakpoints(paths, most) if network.row_cost > most else np.ones(count, bool)


def _is_too_large(network: Graph) -> bool:
    """Returns whether quadrature alone would take too long, whatever the breakpoints."""
    curved = network.curved_count
    return curved > MOST_CURVED_LAYERS or (curved > 4 and _affordable(network, SECONDS_PER_PATH) < LEAST_BUDGET)


def _is_long_and_smooth(network: Graph) -> bool:
    """Returns whether its many smooth steps share their weights. A deep transformer's paths are seldom gentle."""
    layers = set(network.layers)
    if len(network.layers) < SHARING * len(layers) or network.curved_count <= MOST_CURVED_LAYERS:
        return False
    return not network.has_kinks and not any(isinstance(layer, MaxPool) for layer in layers)


def _affordable(network: Graph, seconds: float) -> float:
    return seconds / (2 * network.seconds_per_row)
