"""DeepLIFT: each layer's Jacobian, averaged along the straight line between its two inputs."""

from functools import partial

import numpy as np

from nexplain_cli.engine.arrays import Array, flat
from nexplain_cli.engine.graph import Graph, Node
from nexplain_cli.engine.layer import Input, Layer, Step
from nexplain_cli.engine.walks import Held, forward, pull
from nexplain_cli.methods.features.path_integral.integral import PathIntegral
from nexplain_cli.methods.features.path_integral.pieces import Paths
from nexplain_cli.methods.features.problem import Estimate, Method, Pairs, Problem
from nexplain_cli.methods.rules.differences import between

LAYER_BUDGET = 20_000


def _deeplift(problem: Problem) -> Estimate:
    setting, cut = problem.setting, problem.setting.cut
    run = partial(forward, cut.rest, snap=cut.rest.has_kinks, keep=cut.rest.for_backward)
    rows = run(problem.at_cut, problem.held)

    def score(pairs: Pairs) -> Array:
        trace = rows.take(pairs.rows)
        if problem.held:
            reference = run(pairs.starts, trace.held)
        else:
            reference = run(pairs.starts[: len(pairs.baselines)]).take(pairs.which)
        rule = between(reference, trace, partial(_mean_gradient, setting.tolerance), "deeplift")
        multipliers = (cut.pull(pull(trace, seed[pairs.rows], rule)) for seed in problem.seeds)
        return np.stack([setting.partition.gather(pairs.moves * multiplier) for multiplier in multipliers])

    per_pair = 2 * cut.rest.row_cost + setting.network.input_size * (1 + len(problem.seeds))
    return Estimate(problem.averaged(per_pair, score))


def _mean_gradient(tolerance: float, layer: Layer, multiplier: Array, start: Step, end: Step) -> Array:
    alone = Graph((Node("", Input("input", layer.shape), ()),), {"": 0}, {"": 0}).then(layer.kind, layer)
    paths = Paths(alone, flat(start.inputs[0]), flat(end.inputs[0]), Held())
    return PathIntegral(paths, tolerance, LAYER_BUDGET).mean_gradient(flat(multiplier), lambda: abs(paths.steps))


DEEPLIFT = Method(_deeplift, complete=True, passes=lambda setting, _: 4 * len(setting.baselines))
