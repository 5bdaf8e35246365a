"""Saliency and input times gradient: one backward pass, and a baseline only for the base."""

import hashlib
from abc import abstractmethod
from collections.abc import Collection
from functools import cached_property

import numpy as np

from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Ref
from nexplain_cli.engine.walks import AuxInputs, Trace, vjp
from nexplain_cli.methods.blocks import BLOCK_VALUES, blocks_for
from nexplain_cli.methods.explainer import Block, Scored
from nexplain_cli.methods.features.against_baseline import AgainstBaseline, Problem, Setting

KNOWN_BASES = 32


class Gradient(AgainstBaseline):
    needs = ("layers",)

    @abstractmethod
    def by_input(self, trace: Trace, seed: Array) -> Array:
        """Returns scores of (rows, inputs)."""

    def seconds(self, setting: Setting, samples: int) -> float:
        return (1 + self.target.count) * setting.network.seconds_per_row / len(setting.baselines)

    def values_read(self) -> Collection[Ref]:
        return self.scored_network.for_backward

    def estimate(self, problem: Problem) -> Scored:
        return Scored(
            problem.setting.partition.gather(np.stack([self.by_input(problem.trace, s) for s in problem.seeds]))
        )

    @property
    def _goes_together(self) -> bool:
        """Whether one backward pass serves rows that each have their own parts, or their own baseline."""
        return self.is_by_row and self.tap is None

    def block_size(self) -> int:
        if not self._goes_together:
            return super().block_size()
        network = self.scored_network
        kept = sum(network.layer(ref).size for ref in network.for_backward)
        return max(1, blocks_for(network) * BLOCK_VALUES // (kept + 2 * self.target.count * network.input_size))

    def score(self, block: Block) -> Scored:
        if not self._goes_together:
            return super().score(block)
        scores = np.stack([self.gathered(block, self.by_input(block.trace, seed)) for seed in block.seeds])
        aux_inputs = block.trace.aux_inputs
        outputs = [self._own_base(row, aux_inputs.take(slice(n, n + 1))) for n, row in enumerate(block.rows.split(1))]
        return Scored(scores, bases=np.vecdot(block.seeds, np.concatenate(outputs)))

    @cached_property
    def _known_bases(self) -> dict[bytes, Array]:
        return {}

    def _own_base(self, row: Rows, aux_inputs: AuxInputs) -> Array:
        baselines = self.setting.baselines.for_row(self.model, row)
        if not self.setting.baselines.is_by_row:
            return self.base_output(baselines, aux_inputs)
        # Once their words are masked, most texts of one length are the same.
        key = hashlib.sha256(b"".join(np.asarray(each).tobytes() for each in (baselines.raw, *aux_inputs.values())))
        if (output := self._known_bases.get(key.digest())) is None:
            output = self.base_output(baselines, aux_inputs)
            if len(self._known_bases) < KNOWN_BASES:
                self._known_bases[key.digest()] = output
        return output


class Saliency(Gradient):
    name = "saliency"

    def by_input(self, trace: Trace, seed: Array) -> Array:
        return abs(vjp(trace, seed))


class InputTimesGradient(Gradient):
    name = "input-x-gradient"

    def by_input(self, trace: Trace, seed: Array) -> Array:
        return vjp(trace, seed) * trace.inputs
