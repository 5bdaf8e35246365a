"""DeepLIFT: each layer's Jacobian, averaged along the straight line between its two inputs."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from nexplain_cli.engine.layer import Array
from nexplain_cli.engine.network import Network, Node
from nexplain_cli.engine.walks import Trace, backward, forward
from nexplain_cli.errors import InputError, quoted
from nexplain_cli.methods.features.integral import PathIntegral
from nexplain_cli.methods.features.pieces import Paths
from nexplain_cli.methods.features.problem import Estimate, Method, Pairs, Problem

LAYER_BUDGET = 20_000


def _deeplift(problem: Problem) -> Estimate:
    setting, front = problem.setting, problem.setting.front
    rows = forward(front.rest, problem.at_cut, snap=True)

    def score(pairs: Pairs) -> Array:
        trace = rows.take(pairs.rows)
        reference = forward(front.rest, pairs.starts[: len(pairs.baselines)], snap=True).take(pairs.which)
        rule = partial(_rescale_rule, trace, reference, setting.tolerance)
        multipliers = (front.pull(backward(trace, seed[pairs.rows], rule)) for seed in problem.seeds)
        return np.stack([setting.layout.gather(pairs.moves * multiplier) for multiplier in multipliers])

    per_pair = 2 * front.rest.row_cost + setting.network.input_size * (1 + len(problem.seeds))
    return Estimate(problem.averaged(per_pair, score))


def _rescale_rule(trace: Trace, reference: Trace, tolerance: float, value: int, multiplier: Array) -> Sequence[Array]:
    node, step, start = trace.network.node(value), trace.step(value), reference.step(value)
    if (exact := node.layer.mean_backward(multiplier, step, start)) is not None:
        return exact
    if len(node.inputs) > 1:
        raise InputError(f"deeplift has no rule for layer {quoted(node.name)} ({node.layer.kind}). Use another method.")
    alone = Network(trace.network.shape_of(node.inputs[0]), (Node(node.name, node.layer, (0,)),))
    paths = Paths(alone, start.inputs[0], step.inputs[0])
    return (PathIntegral(paths, tolerance, LAYER_BUDGET).mean_gradient(multiplier, lambda: abs(paths.steps)),)


DEEPLIFT = Method(_deeplift, complete=True, passes=lambda setting, _: 4 * len(setting.baselines))
