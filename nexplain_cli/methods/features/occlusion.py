"""Occlusion: what is lost when one feature alone goes to its baseline."""

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.walks import output_of
from nexplain_cli.methods.blocks import blocks_for, chunks
from nexplain_cli.methods.explainer import Scored
from nexplain_cli.methods.features.against_baseline import AgainstBaseline, Pairs, Problem, Setting


class Occlusion(AgainstBaseline):
    name, needs = "occlusion", ("baseline",)

    def seconds(self, setting: Setting, samples: int) -> float:
        return max(1, setting.partition.count) * setting.network.seconds_per_row

    def estimate(self, problem: Problem) -> Scored:
        network, partition = problem.setting.network, problem.setting.partition

        def score(pairs: Pairs) -> Array:
            scores = np.zeros((len(problem.seeds), len(pairs.rows), partition.count))
            pair, feature = np.nonzero(partition.gather(abs(pairs.moves)))
            per_point = network.row_cost + problem.seeds[:, 0].size
            for part in pairs.meter.over(chunks(len(pair), per_point, blocks_for(network))):
                rows, hidden = pairs.rows[pair[part]], partition.owners == feature[part, None]
                occluded = np.where(hidden, pairs.baselines[pairs.which[pair[part]]], problem.inputs[rows])
                lost = problem.trace.output[rows] - output_of(network, occluded, problem.aux_inputs.take(rows))
                scores[:, pair[part], feature[part]] = np.einsum("tpo,po->tp", problem.seeds[:, rows], lost)
            return scores

        return Scored(problem.averaged(network.input_size * (2 + len(problem.seeds)), score))
