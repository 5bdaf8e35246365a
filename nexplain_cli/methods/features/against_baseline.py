"""What the methods that compare a row with a baseline share."""

import math
from abc import abstractmethod
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.segments import Partition
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Ref
from nexplain_cli.engine.walks import AuxInputs
from nexplain_cli.errors import InputError, option
from nexplain_cli.methods.blocks import BLOCK_VALUES
from nexplain_cli.methods.explainer import Block, Explainer, References, Scored
from nexplain_cli.methods.features.baselines import DELETE, Baselines, LayerBaselines
from nexplain_cli.methods.features.problem import AffinePrefix, Problem, Setting
from nexplain_cli.methods.targets import LabelFree
from nexplain_cli.options.commands import FeatureImportanceOptions


class AgainstBaseline(Explainer):
    """A subclass gives `estimate` and `seconds`. One that does not need a baseline still takes its base from one."""

    def __init__(self, model: Model, request: FeatureImportanceOptions, references: References) -> None:
        super().__init__(model, request, references)
        assert references.baselines is not None
        baselines = references.baselines(isinstance(self.target, LabelFree) or "baseline" not in self.needs)
        if baselines.name == DELETE:
            raise InputError(
                f"{option('baseline', DELETE)} goes with shapley and occlusion, on a text's parts. Leave it out.",
                "baseline",
            )
        self.references = self.references._replace(baselines=lambda _: baselines)
        self.baselines = baselines if "baseline" in self.needs else None
        network, has_parts = self.scored_network, model.medium.parts is not None or self.tap is not None
        self.setting = Setting(
            network=network,
            prefix=AffinePrefix(network, model.dtype, network.input_size if has_parts else math.inf),
            partition=self.partition,
            baselines=baselines,
            tolerance=self.tolerance,
            seed=request.seed,
            dtype=model.dtype,
            has_parts=has_parts,
            interactions=request.interactions,
        )

    @abstractmethod
    def estimate(self, problem: Problem) -> Scored:
        """Returns the scores, without their bases."""

    @abstractmethod
    def seconds(self, setting: Setting, samples: int) -> float:
        """Returns the seconds of arithmetic for one row against one baseline."""

    def default_samples(self, setting: Setting) -> int:
        """Returns 0 where the method takes no samples."""
        return 0

    def samples(self, setting: Setting) -> int:
        default = self.default_samples(setting)
        return default and (self.request.samples or default)

    def cost(self, partition: Partition) -> float:
        setting = replace(self.setting, partition=partition)
        to_tap = self.target.network.seconds_per_row if self.tap else 0
        return len(setting.baselines) * self.seconds(setting, self.samples(setting)) + to_tap

    def settings(self) -> dict[str, Any]:
        baselines, samples = self.setting.baselines, self.samples(self.setting)
        return super().settings() | {
            "baseline": baselines.name,
            **({"compared_with": baselines.words} if "baseline" in self.needs else {}),
            "baseline_rows": len(baselines) if len(baselines) > 1 else None,
            "samples": samples or None,
            "seed": self.request.seed if samples and "seed" in self.options else None,
            **({"interactions": True} if self.request.interactions else {}),
        }

    def values_read(self) -> Collection[Ref]:
        return self.setting.prefix.front.order

    def path_starts(self) -> Array:
        baselines = self.setting.baselines
        return super().path_starts() if baselines.is_by_row or self.tap else next(baselines.blocks(8))

    @property
    def is_by_row(self) -> bool:
        """Whether each row has its own baseline or its own parts."""
        return self.setting.baselines.is_by_row or not self.model.medium.shares_parts

    def block_size(self) -> int:
        if self.is_by_row or (self.tap is not None and self.tap.before.aux_inputs):
            return 1
        return min(super().block_size(), max(1, BLOCK_VALUES // (self.target.count * self.setting.width or 1)))

    def score(self, block: Block) -> Scored:
        trace, baselines = block.trace, self.setting.baselines.for_row(self.model, block.rows)
        if self.tap:
            aux_inputs = AuxInputs({ref: trace.values[ref] for ref in self.tap.before.aux_inputs})
            baselines = LayerBaselines(baselines, self.tap.before, aux_inputs)
        bases = np.vecdot(block.seeds, self.base_output(baselines, trace.aux_inputs))
        partition = block.segmentations[0].partition if block.segmentations else self.partition
        setting = replace(self.setting, baselines=baselines, partition=partition)
        problem = Problem(setting, trace, block.seeds, self.samples(setting), block.meter)
        scored = self.estimate(problem) if partition.count else Scored(np.zeros((*block.seeds.shape[:2], 0)))
        if scored.errors is None and setting.has_parts and "seed" in self.options:
            # Other rows of the run may have enough parts to be sampled, and all must give the same arrays.
            scored = scored._replace(errors=np.zeros_like(scored.scores))
        return scored._replace(bases=bases)

    def base_output(self, baselines: Baselines, aux_inputs: AuxInputs) -> Array:
        """Returns the mean output at the baselines: a line for each row of `aux_inputs`, or one for all."""
        is_shared = baselines is self.setting.baselines and not aux_inputs
        return self._shared_output if is_shared else self._mean_output(baselines, aux_inputs)

    @cached_property
    def _shared_output(self) -> Array:
        return self._mean_output(self.setting.baselines, AuxInputs())

    def _mean_output(self, baselines: Baselines, aux_inputs: AuxInputs) -> Array:
        network = self.scored_network if self.tap else self.traced_network()
        return baselines.mean_output(network, aux_inputs, "baseline" in self.needs)
