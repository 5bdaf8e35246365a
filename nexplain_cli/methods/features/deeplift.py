"""DeepLIFT: each layer's Jacobian, averaged along the straight line between its two inputs."""

from dataclasses import replace
from functools import partial

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph, Node
from nexplain_cli.engine.layer import Input, Layer, LayerIO
from nexplain_cli.engine.layers.activations import Softmax
from nexplain_cli.engine.layers.normalisation import Norm
from nexplain_cli.engine.walks import AuxInputs, forward, vjp
from nexplain_cli.methods.blocks import blocks_for, chunks
from nexplain_cli.methods.explainer import Scored
from nexplain_cli.methods.features.against_baseline import AgainstBaseline, Pairs, Problem, Setting
from nexplain_cli.methods.features.path_integral.integral import PathIntegral
from nexplain_cli.methods.features.path_integral.pieces import Paths
from nexplain_cli.methods.rules.differences import between

LAYER_BUDGET = 20_000


class DeepLift(AgainstBaseline):
    name, needs, complete = "deeplift", ("layers", "baseline"), True

    def seconds(self, setting: Setting, samples: int) -> float:
        return 2 * (1 + self.target.count) * setting.network.seconds_per_row

    def estimate(self, problem: Problem) -> Scored:
        setting, prefix = problem.setting, problem.setting.prefix
        run = partial(forward, prefix.rest, snap=prefix.rest.has_kinks, keep=prefix.rest.for_backward)
        rows = run(problem.after_prefix, problem.aux_inputs)

        def score(pairs: Pairs) -> Array:
            trace = rows.take(pairs.rows)
            if problem.aux_inputs:
                reference = run(pairs.starts, trace.aux_inputs)
            else:
                reference = run(pairs.starts[: len(pairs.baselines)]).take(pairs.which)
            rule = between(reference, trace, partial(_mean_gradient, setting.tolerance), "deeplift")
            multipliers = (prefix.vjp(vjp(trace, seed[pairs.rows], rule)) for seed in problem.seeds)
            return np.stack([setting.partition.gather(pairs.moves * multiplier) for multiplier in multipliers])

        per_pair = 2 * prefix.rest.row_cost + setting.network.input_size * (1 + len(problem.seeds))
        return Scored(problem.averaged(per_pair, score, blocks_for(prefix.rest)))


def _mean_gradient(tolerance: float, layer: Layer, multiplier: Array, start: LayerIO, end: LayerIO) -> Array:
    line = _one_line(layer)
    alone = Graph((Node("", Input("input", line.shape), ()),), {"": 0}, {"": 0}).then(line.kind, line)
    starts, ends, seeds = (each.reshape(-1, line.size) for each in (start.inputs[0], end.inputs[0], multiplier))

    def along(lines: slice) -> Array:
        paths = Paths(alone, starts[lines], ends[lines], AuxInputs())
        return PathIntegral(paths, tolerance, LAYER_BUDGET).mean_gradient(seeds[lines], lambda: abs(paths.steps))

    return np.concatenate(list(map(along, chunks(len(seeds), line.size)))).reshape(multiplier.shape)


def _one_line(layer: Layer) -> Layer:
    """Returns the layer for one line of its last axis, if it works along that, so each token gets its own points."""
    if isinstance(layer, Softmax):
        return replace(layer, shape=layer.shape[-1:])
    if type(layer) is Norm and layer.span[2] == 1:
        return replace(layer, shape=layer.span[1:2], span=(1, *layer.span[1:]))
    return layer
