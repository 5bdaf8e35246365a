"""Gradient SHAP: the mean of (x − x̄)·∇g over baselines and random points on the path."""

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.walks import vjp
from nexplain_cli.methods.blocks import blocks_for
from nexplain_cli.methods.cost import Meter
from nexplain_cli.methods.explainer import Scored
from nexplain_cli.methods.features.against_baseline import AgainstBaseline, Problem, Setting
from nexplain_cli.methods.features.path_integral.pieces import Paths


class GradientShap(AgainstBaseline):
    name, options, needs = "gradient-shap", ("seed",), ("layers", "baseline")

    def default_samples(self, setting: Setting) -> int:
        return 256

    def seconds(self, setting: Setting, samples: int) -> float:
        return (1 + self.target.count) * setting.draws_per_baseline(samples) * setting.network.seconds_per_row

    def estimate(self, problem: Problem) -> Scored:
        setting, prefix = problem.setting, problem.setting.prefix

        def draw(row: int, baselines: Array, count: int, generator: np.random.Generator, meter: Meter) -> Array:
            which, aux_inputs = np.arange(len(baselines)).repeat(count), problem.aux_inputs_for(row, len(baselines))
            paths = Paths(prefix.rest, prefix.at(baselines), problem.after_prefix[row], aux_inputs)
            trace = paths.trace(which, generator.random(len(which)))
            gradients = [prefix.vjp(vjp(trace, np.tile(seed[row], (len(which), 1)))) for seed in problem.seeds]
            scores = setting.partition.gather(np.stack(gradients) * (problem.inputs[row] - baselines)[which])
            return scores.reshape(len(gradients), len(baselines), count, -1)

        return Scored(*problem.sampled(draw, 2 * setting.network.row_cost, blocks_for(setting.network)))
