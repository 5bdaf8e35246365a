"""Gradient SHAP: the mean of (x − x̄)·∇g over baselines and random points on the path."""

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.walks import vjp
from nexplain_cli.methods.blocks import blocks_for
from nexplain_cli.methods.features.path_integral.pieces import Paths
from nexplain_cli.methods.features.problem import Estimate, Method, Problem
from nexplain_cli.methods.features.sampling import draws_per_baseline, sampled


def _gradient_shap(problem: Problem) -> Estimate:
    setting, cut = problem.setting, problem.setting.cut

    def draw(row: int, baselines: Array, count: int, generator: np.random.Generator) -> Array:
        which = np.arange(len(baselines)).repeat(count)
        paths = Paths(cut.rest, cut.at(baselines), problem.at_cut[row], problem.aux_inputs_for(row, len(baselines)))
        trace = paths.trace(which, generator.random(len(which)))
        moves = (problem.inputs[row] - baselines)[which]
        gradients = [cut.vjp(vjp(trace, np.tile(seed[row], (len(which), 1)))) for seed in problem.seeds]
        return setting.partition.gather(np.stack(gradients) * moves).reshape(len(gradients), len(baselines), count, -1)

    return sampled(problem, draw, 2 * setting.network.row_cost, blocks_for(setting.network))


GRADIENT_SHAP = Method(
    _gradient_shap,
    complete=False,
    passes=lambda setting, samples: 2 * len(setting.baselines) * draws_per_baseline(setting, samples),
    default_samples=lambda setting: 256,
)
