"""`feature-importance`: the target, the baseline and the method, put together."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nexplain_cli import limits
from nexplain_cli.core.inputs.parts import Division, Partition
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.attributions import Metadata
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.walks import Held, Trace
from nexplain_cli.errors import InputError, choose, counted
from nexplain_cli.methods.cost import is_too_long, refuse_if_too_long, timed
from nexplain_cli.methods.explainer import Explainer, Scored, checked_tolerance, part_settings
from nexplain_cli.methods.features.baselines import Baselines
from nexplain_cli.methods.features.deeplift import DEEPLIFT
from nexplain_cli.methods.features.gradient_shap import GRADIENT_SHAP
from nexplain_cli.methods.features.gradients import INPUT_X_GRADIENT, SALIENCY
from nexplain_cli.methods.features.integrated_gradients import INTEGRATED_GRADIENTS
from nexplain_cli.methods.features.occlusion import OCCLUSION
from nexplain_cli.methods.features.path_integral.segments import GOAL
from nexplain_cli.methods.features.permutation import DEFAULT_SHUFFLES, LabelError, Shuffler
from nexplain_cli.methods.features.problem import Cut, Estimate, Problem, Setting
from nexplain_cli.methods.features.sampling import draws_per_baseline
from nexplain_cli.methods.features.shapley import SHAPLEY
from nexplain_cli.methods.features.stored_baseline import recorded
from nexplain_cli.methods.features.targets import LABEL_FREE, Likeness, ReconstructionError, feature_target
from nexplain_cli.methods.parallel import in_parallel, sharing_cores
from nexplain_cli.methods.plausibility import refuse_raw_reconstruction
from nexplain_cli.methods.targets import Pick, Target

METHODS = {
    "integrated-gradients": INTEGRATED_GRADIENTS,
    "deeplift": DEEPLIFT,
    "shapley": SHAPLEY,
    "gradient-shap": GRADIENT_SHAP,
    "occlusion": OCCLUSION,
    "saliency": SALIENCY,
    "input-x-gradient": INPUT_X_GRADIENT,
}
TYPICAL_PARTS = 24
SECONDS_PER_BLOCK = 0.5  # keeps progress moving
SECONDS_SHARED, MOST_SHARED = 0.04, 8
MOST_MISJUDGED = 2000  # a run that would end in time even if this much slower than its arithmetic is not timed
BUDGET = (
    "budget",
    "The budget ended before the integral was within 1% of its scores. Raise --samples, or use deeplift.",
)


@dataclass(frozen=True)
class FeatureOptions:
    method: str = "integrated-gradients"
    layer: str | int | None = None
    target: str | int | None = None
    versus: str | int | None = None
    space: str | None = None
    samples: int | None = None
    seed: int = 0
    tolerance: float | None = None
    has_labels: bool = False
    stores_baseline: bool = False
    similar_to: Rows | Array | None = None


def feature_explainer(
    model: Model, request: FeatureOptions, baselines: Callable[[], Baselines], all_rows: Callable[[], RowStore]
) -> "FeatureImportance":
    """The baselines and the whole input are read only if the method needs them."""
    if request.samples is not None and not 2 <= request.samples <= limits.SAMPLES:
        raise InputError(f"--samples must be from 2 to {limits.SAMPLES:,}, not {request.samples:,}.")
    if request.seed < 0:
        raise InputError(f"the seed must be 0 or more, not {request.seed}.")
    method = choose("method", request.method, [*METHODS, "permutation"])
    if method == "permutation":
        return Permutation(model, request, all_rows)
    return AgainstBaseline(model, request, method, baselines)


class FeatureImportance(Explainer):
    seconds_per_row: float  # of the arithmetic alone
    steps_per_row: int  # equal parts of a row's work: baselines, and pairs of draws

    def block_size(self) -> int:
        # Small enough to share among the cores, unless a row is quick.
        shared = max(MOST_SHARED, int(SECONDS_SHARED / self.seconds_per_row))
        return max(1, min(super().block_size(), shared, int(SECONDS_PER_BLOCK / self.seconds_per_row)))

    def refuse_if_too_costly(self, rows: int | None, first_rows: Callable[[], Rows] | None = None) -> None:
        rows, baselines = rows or 1, self.metadata.settings.get("baseline_rows") or 1
        seconds = self.seconds_per_row * rows
        if first_rows and is_too_long(MOST_MISJUDGED * seconds):
            seconds = self._timed(first_rows(), rows)
        refuse_if_too_long(
            seconds,
            f"{self.metadata.method} on about {counted(rows, 'row')} against {counted(baselines, 'baseline')}",
            "Use fewer --rows, --samples or baseline rows, or --method deeplift.",
        )

    def _timed(self, first: Rows, count: int) -> float:
        """On as many cores as the run itself will use."""
        with sharing_cores() as cores:
            cores = min(cores, math.ceil(count / self.block_size()))

        def trial(size: int) -> float:
            lighter, share = self.lightened(size)
            each = min(max(1, size // self.steps_per_row), self.block_size(), len(first))
            spread = np.linspace(0, len(first) - 1, each * cores).astype(int)
            return share * each * len(list(in_parallel(lighter.explain, first.take(spread).split(each))))

        return timed(trial, count)

    @abstractmethod
    def lightened(self, steps: int) -> tuple[Explainer, float]:
        """The same method with about this many of its `steps_per_row`, and the share of the work that it does."""


def _target(model: Model, request: FeatureOptions) -> tuple[Target, str]:
    return feature_target(model, request.layer, request.target, request.versus, request.space, request.similar_to)


def _settings(model: Model, target: Target, layer: str) -> dict[str, str | None]:
    space = target.quantity if target.quantity in ("logit", "probability") else None
    return {
        "task": model.task,
        "target": target.name,
        "versus": target.versus_name,
        "layer": layer,
        "space": space,
        **part_settings(model),
    }


class AgainstBaseline(FeatureImportance):
    def __init__(
        self, model: Model, request: FeatureOptions, name: str, read_baselines: Callable[[], Baselines]
    ) -> None:
        target, layer = _target(model, request)
        self._method, baselines, tolerance = (
            METHODS[name],
            read_baselines(),
            checked_tolerance(request.tolerance, model),
        )
        network, has_parts = target.network, model.inputs.parts is not None
        # Until a row's own parts are known, a typical number of them serves the estimates.
        partition = Partition(np.zeros(0, np.intp), TYPICAL_PARTS) if has_parts else model.layout.partition
        cut = Cut(network, model.dtype, network.input_size if has_parts else math.inf)
        self._setting = Setting(network, cut, partition, baselines, tolerance, request.seed, model.dtype, has_parts)
        self._request = request
        self._samples = self._samples_for(self._setting)
        is_sampled = bool(self._samples) and self._method is not INTEGRATED_GRADIENTS
        self._draws = draws_per_baseline(self._setting, self._samples) if is_sampled else 2
        self.steps_per_row = len(baselines) * math.ceil(self._draws / 2)
        passes = self._method.passes(self._setting, self._samples)
        self.seconds_per_row = passes * target.count * target.network.seconds_per_row
        settings = {
            **_settings(model, target, layer),
            "baseline": baselines.name,
            "baseline_rows": len(baselines) if len(baselines) > 1 else None,
            "samples": self._samples or None,
            "seed": request.seed if is_sampled else None,
            **model.settings,
        }
        if (
            request.stores_baseline
            and self._method.uses_baseline
            and not baselines.is_by_row
            and model.layout.medium != "image"
        ):
            settings["baseline_values"] = recorded(baselines, model.layout)
        notes = []
        at_output = target.name == LABEL_FREE and layer == model.network.stages[-1].name
        if at_output and model.task == "classifier":
            notes.append("These scores favour whichever class is likely. For one class, name it with --target.")
        elif at_output and target.network.output_size == 1:
            notes.append(f"These scores are y times the usual ones. For those, pass --target {model.outputs[0]}.")
        if not self._method.uses_baseline:
            notes.append(f"The scores of {name} do not depend on the baseline.")
        metadata = Metadata(
            "feature-importance", name, model.task, settings, model.layout, target.quantity, self._method.complete,
            tolerance, tuple(notes),
        )  # fmt: skip
        super().__init__(model, target, metadata)

    def lightened(self, steps: int) -> tuple[Explainer, float]:
        draws = min(2 * steps, self._draws)
        baselines = self._setting.baselines.first(2 * steps // draws)
        samples = self._request.samples if self._method is INTEGRATED_GRADIENTS else draws * len(baselines)
        request = replace(self._request, samples=samples, stores_baseline=False)
        share = draws * len(baselines) / (self._draws * len(self._setting.baselines))
        return AgainstBaseline(self.model, request, self.metadata.method, lambda: baselines), share

    def resized(self, model: Model) -> Explainer:
        fixed = self.target.fixed if isinstance(self.target, Likeness) else None
        request = replace(self._request, stores_baseline=False, similar_to=fixed)
        return AgainstBaseline(model, request, self.metadata.method, lambda: self._setting.baselines)

    def block_size(self) -> int:
        is_alone = self._setting.baselines.is_by_row or not self.model.inputs.shares_parts
        return 1 if is_alone else super().block_size()

    def score(self, rows: Rows, trace: Trace, picks: list[Pick], divisions: list[Division] | None) -> list[Scored]:
        if isinstance(self.target, ReconstructionError):
            refuse_raw_reconstruction(self.model, rows)
        setting, seeds = self._setting, np.stack([pick.seed for pick in picks])
        if divisions:
            setting = replace(setting, partition=divisions[0].partition)
        if setting.baselines.is_by_row:
            setting = replace(setting, baselines=setting.baselines.for_row(self.model, rows, setting.partition))
        is_shared = setting.baselines is self._setting.baselines and not trace.held
        bases = np.vecdot(seeds, self._base_output if is_shared else self._mean_output(setting.baselines, trace.held))
        scores, errors, integral_errors = self._estimate(
            Problem(setting, trace, seeds, self._samples_for(setting), self.pulse)
        )
        flags = {BUDGET: None if integral_errors is None else integral_errors > GOAL}
        return [
            Scored(scores[n], bases[n], None if errors is None else errors[n], None, integral_errors, flags)
            for n in range(len(picks))
        ]

    def path_starts(self) -> Array:
        baselines = self._setting.baselines
        return super().path_starts() if baselines.is_by_row else next(baselines.blocks(8))

    def _samples_for(self, setting: Setting) -> int:
        default = self._method.default_samples(setting)
        return (self._request.samples or default) if default else 0

    def _estimate(self, problem: Problem) -> Estimate:
        """Every row of a run gives the same arrays, whether it was sampled, enumerated or had no parts at all."""
        is_integral, count = self._method is INTEGRATED_GRADIENTS, problem.setting.partition.count
        nothing = Estimate(np.zeros((*problem.seeds.shape[:2], 0)), None, np.zeros(1) if is_integral else None)
        estimate = self._method.score(problem) if count else nothing
        if problem.setting.has_parts and estimate.errors is None and self._method in (SHAPLEY, GRADIENT_SHAP):
            return estimate._replace(errors=np.zeros_like(estimate.scores))
        return estimate

    def _mean_output(self, baselines: Baselines, held: Held) -> Array:
        return baselines.mean_output(self.target.network, held, self._method.uses_baseline)

    @cached_property
    def _base_output(self) -> Array:
        return self._mean_output(self._setting.baselines, Held())


class Permutation(FeatureImportance):
    def __init__(self, model: Model, request: FeatureOptions, all_rows: Callable[[], RowStore]) -> None:
        if model.inputs.parts:
            raise InputError("permutation shuffles a table's columns, not parts. Use occlusion.")
        target, layer = _target(model, request)
        chosen = any(option is not None for option in (request.layer, request.target, request.versus, request.space))
        note = "Scores are how far the target moves when a column is shuffled."
        if request.has_labels and not chosen and model.task != "autoencoder":
            target, layer = LabelError(model), model.network.stages[-1].name
        if target.quantity in ("loss", "error"):
            measure = "cross-entropy" if model.head.has_logits else "mean squared error"
            note = f"Scores are the rise in {measure} when a column is shuffled."
        shuffles = request.samples or DEFAULT_SHUFFLES
        self.seconds_per_row = shuffles * len(model.layout.reported) * target.network.seconds_per_row
        self._all_rows, self._shuffles, self._request = all_rows, shuffles, request
        self.steps_per_row = math.ceil(shuffles / 2)
        settings = {**_settings(model, target, layer), "samples": shuffles, "seed": request.seed, **model.settings}
        metadata = Metadata(
            "feature-importance", "permutation", model.task, settings, model.layout, target.quantity, False,
            checked_tolerance(request.tolerance, model), (note,), pooled=True,
        )  # fmt: skip
        super().__init__(model, target, metadata)

    def lightened(self, steps: int) -> tuple[Explainer, float]:
        if 2 * steps >= self._shuffles:
            lighter = self
        else:
            lighter = Permutation(self.model, replace(self._request, samples=2 * steps), self._all_rows)
        return lighter, lighter._shuffles / self._shuffles

    @cached_property
    def _shuffler(self) -> Shuffler:
        return Shuffler(self.model, self.target, self._all_rows(), self._shuffles, self._request.seed)

    def score(self, rows: Rows, trace: Trace, picks: list[Pick], divisions: list[Division] | None) -> list[Scored]:
        return self._shuffler.score(rows, trace, picks)
