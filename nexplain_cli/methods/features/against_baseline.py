"""The methods that compare a row with a baseline: the target, the baseline and the method, put together."""

import hashlib
import math
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property

import numpy as np

from nexplain_cli import limits
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.metadata import Metadata
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.segments import Partition, Segmentation
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.walks import AuxInputs, Trace
from nexplain_cli.errors import InputError, option
from nexplain_cli.media.image import PixelMedium
from nexplain_cli.methods.blocks import BLOCK_VALUES, blocks_for
from nexplain_cli.methods.explainer import Explainer, Scored, checked_tolerance, tap_settings
from nexplain_cli.methods.features.baselines import Baselines, LayerBaselines
from nexplain_cli.methods.features.deeplift import DEEPLIFT
from nexplain_cli.methods.features.gradient_shap import GRADIENT_SHAP
from nexplain_cli.methods.features.gradients import INPUT_X_GRADIENT, SALIENCY
from nexplain_cli.methods.features.importance import FeatureImportance, FeatureOptions
from nexplain_cli.methods.features.integrated_gradients import INTEGRATED_GRADIENTS, is_long_and_smooth
from nexplain_cli.methods.features.occlusion import OCCLUSION
from nexplain_cli.methods.features.path_integral.segments import GOAL
from nexplain_cli.methods.features.problem import AffinePrefix, Estimate, Problem, Setting
from nexplain_cli.methods.features.sampling import draws_per_baseline
from nexplain_cli.methods.features.shapley import SHAPLEY
from nexplain_cli.methods.features.shapley_regression import SHAPLEY_REGRESSION
from nexplain_cli.methods.features.targets import LabelFree, Likeness, ReconstructionError
from nexplain_cli.methods.plausibility import refuse_raw_reconstruction
from nexplain_cli.methods.taps import LayerTap
from nexplain_cli.methods.targets import Seed

METHODS = {
    "integrated-gradients": INTEGRATED_GRADIENTS,
    "deeplift": DEEPLIFT,
    "shapley": SHAPLEY,
    "shapley-regression": SHAPLEY_REGRESSION,
    "gradient-shap": GRADIENT_SHAP,
    "occlusion": OCCLUSION,
    "saliency": SALIENCY,
    "input-x-gradient": INPUT_X_GRADIENT,
}
SAMPLED = (SHAPLEY, SHAPLEY_REGRESSION, GRADIENT_SHAP)
TYPICAL_PARTS = 24
KNOWN_BASES = 32
BUDGET = "The budget ended before the integral was within 1% of its scores. Raise {}, or use deeplift."


class AgainstBaseline(FeatureImportance):
    def __init__(
        self, model: Model, request: FeatureOptions, name: str, read_baselines: Callable[[bool], Baselines]
    ) -> None:
        target, settings = request.target_for(model)
        self._method = METHODS[name]
        self._baselines = read_baselines(isinstance(target, LabelFree) or not self._method.uses_baseline)
        baselines, tolerance = self._baselines, checked_tolerance(request.tolerance, model)
        tap = None if request.at is None else LayerTap.at(model, target.network, request.at)
        network, partition = (tap.after, tap.partition) if tap else (target.network, _expected_parts(model))
        has_parts = model.medium.parts is not None or tap is not None
        cut = AffinePrefix(network, model.dtype, network.input_size if has_parts else math.inf)
        self._setting = Setting(
            network, cut, partition, baselines, tolerance, request.seed, model.dtype, has_parts, request.interactions
        )
        if request.interactions and partition.count > limits.INTERACTING_FEATURES:
            raise InputError(
                f"{option('interactions')} takes at most {limits.INTERACTING_FEATURES} features, not "
                f"{partition.count:,}. Give 'groups' in the model file."
            )
        self._request = request
        self._known_bases: dict[bytes, Array] = {}
        self._samples = self._samples_for(self._setting)
        is_sampled = bool(self._samples) and self._method is not INTEGRATED_GRADIENTS
        self._is_drawn = is_sampled and self._method is not SHAPLEY_REGRESSION  # whose fit cannot be split
        self._draws = draws_per_baseline(self._setting, self._samples) if self._is_drawn else 2
        self.steps_per_row = len(baselines) * math.ceil(self._draws / 2)
        passes = self._method.passes(self._setting, self._samples)
        self.seconds_per_row = passes * target.count * network.seconds_per_row
        self.seconds_per_row += target.network.seconds_per_row if tap else 0
        settings |= {
            **tap_settings(model, tap),
            "baseline": baselines.name,
            **({"compared_with": baselines.words} if self._method.uses_baseline else {}),
            "baseline_rows": len(baselines) if len(baselines) > 1 else None,
            "samples": self._samples or None,
            "seed": request.seed if is_sampled else None,
            **({"interactions": True} if request.interactions else {}),
            **model.settings,
        }
        self.baselines = baselines if self._method.uses_baseline else None
        metadata = Metadata(
            "feature-importance", name, model.task, settings, tap.schema if tap else model.schema, target.quantity,
            self._method.complete, tolerance,
        )  # fmt: skip
        super().__init__(model, target, metadata, tap)

    def lightened(self, steps: int) -> tuple[Explainer, float]:
        draws = min(2 * steps, self._draws)
        baselines = self._baselines.first(2 * steps // draws)
        samples = draws * len(baselines) if self._is_drawn else self._request.samples
        request = replace(self._request, samples=samples)
        share = draws * len(baselines) / (self._draws * len(self._baselines))
        return AgainstBaseline(self.model, request, self.metadata.method, lambda _: baselines), share

    def resized(self, model: Model) -> "AgainstBaseline":
        fixed = self.target.fixed if isinstance(self.target, Likeness) else None
        request = replace(self._request, similar_to=fixed)
        return AgainstBaseline(model, request, self.metadata.method, lambda _: self._baselines)

    def seconds_for(self, row: Rows) -> float:
        sized = self if self.model.resize is None else self.resized(next(self.model.by_size(row))[1])
        if not (segmentations := sized.segmentations(row)):
            return sized.seconds_per_row
        setting = replace(sized._setting, partition=segmentations[0].partition)
        passes = self._method.passes(setting, self._samples_for(setting))
        return passes * self.target.count * setting.network.seconds_per_row

    @cached_property
    def _is_fused(self) -> bool:
        return self._method is INTEGRATED_GRADIENTS and not self.tap and is_long_and_smooth(self._setting.cut.rest)

    def traced_network(self) -> Graph:
        return self.target.network.fused if self._is_fused else self.target.network

    def values_read(self) -> Collection[Ref]:
        return self._setting.cut.front.order if self._method.uses_baseline else self._setting.network.for_backward

    @property
    def _is_by_row(self) -> bool:
        return self._baselines.is_by_row or not self.model.medium.shares_parts

    @property
    def _goes_together(self) -> bool:
        """Whether one backward pass serves rows that each have their own parts, or their own baseline."""
        return self._is_by_row and not self._method.uses_baseline and self.tap is None

    def block_size(self) -> int:
        if self._goes_together:
            network = self._setting.network
            kept = sum(network.layer(ref).size for ref in network.for_backward)
            return max(1, blocks_for(network) * BLOCK_VALUES // (kept + 2 * self.target.count * network.input_size))
        is_alone = self._is_by_row or (self.tap is not None and bool(self.tap.before.aux_inputs))
        return (
            1
            if is_alone
            else min(super().block_size(), max(1, BLOCK_VALUES // (self.target.count * self._setting.width or 1)))
        )

    def fewest_blocks(self) -> int:
        """An integral through fused layers holds few of the network's values, and each pass over them all is slow."""
        network = self._setting.network
        return blocks_for(network) * network.row_cost // network.fused.row_cost if self._is_fused else 1

    def score(
        self, rows: Rows, trace: Trace, picks: list[Seed], segmentations: list[Segmentation] | None
    ) -> list[Scored]:
        if isinstance(self.target, ReconstructionError):
            refuse_raw_reconstruction(self.model, rows)
        setting, seeds = self._setting, np.stack([pick.seed for pick in picks])
        if self._goes_together:
            return self._score_together(rows, trace, seeds, segmentations)
        if segmentations:
            setting = replace(setting, partition=segmentations[0].partition)
        baselines = self._baselines.for_row(self.model, rows)
        if self.tap:
            baselines = LayerBaselines(
                baselines, self.tap.before, AuxInputs({ref: trace.values[ref] for ref in self.tap.before.aux_inputs})
            )
        setting = replace(setting, baselines=baselines)
        is_shared = setting.baselines is self._baselines and not trace.aux_inputs
        bases = np.vecdot(
            seeds, self._base_output if is_shared else self._mean_output(setting.baselines, trace.aux_inputs)
        )
        scores, errors, integral_errors = self._estimate(
            Problem(setting, trace, seeds, self._samples_for(setting), self.pulse)
        )
        flags = {
            ("budget", BUDGET.format(option("samples"))): None if integral_errors is None else integral_errors > GOAL
        }
        results = [
            Scored(scores[n], bases[n], None if errors is None else errors[n], None, integral_errors, flags)
            for n in range(len(picks))
        ]
        return [_with_pairs(result, setting.partition.count) for result in results] if setting.interactions else results

    def _score_together(
        self, rows: Rows, trace: Trace, seeds: Array, segmentations: list[Segmentation] | None
    ) -> list[Scored]:
        size = trace.graph.input_size
        setting = replace(self._setting, partition=Partition(np.arange(size), size))
        scores = self._method.score(Problem(setting, trace, seeds, 0, self.pulse)).scores
        outputs = [self._own_base(row, trace.aux_inputs.take(slice(n, n + 1))) for n, row in enumerate(rows.split(1))]
        bases = np.vecdot(seeds, np.concatenate(outputs))
        return [Scored(self.gathered(segmentations, each), base) for each, base in zip(scores, bases, strict=True)]

    def _own_base(self, row: Rows, aux_inputs: AuxInputs) -> Array:
        baselines = self._baselines.for_row(self.model, row)
        if not self._baselines.is_by_row:
            return self._mean_output(baselines, aux_inputs) if aux_inputs else self._base_output
        # Once their words are masked, most texts of one length are the same.
        key = hashlib.sha256(
            b"".join(np.asarray(each).tobytes() for each in (baselines.raw, *aux_inputs.values()))
        ).digest()
        if (output := self._known_bases.get(key)) is None:
            output = self._mean_output(baselines, aux_inputs)
            if len(self._known_bases) < KNOWN_BASES:
                self._known_bases[key] = output
        return output

    def path_starts(self) -> Array:
        baselines = self._baselines
        return super().path_starts() if baselines.is_by_row or self.tap else next(baselines.blocks(8))

    def _samples_for(self, setting: Setting) -> int:
        default = self._method.default_samples(setting)
        return (self._request.samples or default) if default else 0

    def _estimate(self, problem: Problem) -> Estimate:
        """Every row of a run gives the same arrays, whether it was sampled, enumerated or had no parts at all."""
        is_integral, count = self._method is INTEGRATED_GRADIENTS, problem.setting.partition.count
        nothing = Estimate(np.zeros((*problem.seeds.shape[:2], 0)), None, np.zeros(1) if is_integral else None)
        estimate = self._method.score(problem) if count else nothing
        if problem.setting.has_parts and estimate.errors is None and self._method in SAMPLED:
            return estimate._replace(errors=np.zeros_like(estimate.scores))
        return estimate

    def _mean_output(self, baselines: Baselines, aux_inputs: AuxInputs) -> Array:
        network = self._setting.network
        return baselines.mean_output(
            network.fused if self._is_fused else network, aux_inputs, self._method.uses_baseline
        )

    @cached_property
    def _base_output(self) -> Array:
        return self._mean_output(self._baselines, AuxInputs())


def _expected_parts(model: Model) -> Partition:
    """Until a row's own parts are known, a typical number of them serves the estimates."""
    if not model.medium.parts:
        return model.schema.partition
    if isinstance(model.medium, PixelMedium):
        return model.medium.partition
    return Partition(np.zeros(0, np.intp), TYPICAL_PARTS)


def _with_pairs(result: Scored, count: int) -> Scored:
    result = result._replace(
        scores=result.scores[:, :count], interactions=result.scores[:, count:].reshape(-1, count, count)
    )
    if result.errors is None:
        return result
    return result._replace(
        errors=result.errors[:, :count], interaction_errors=result.errors[:, count:].reshape(-1, count, count)
    )
