"""`evaluate`: the methods, measured."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

import numpy as np

from nexplain_cli import limits
from nexplain_cli.api.attributions import explainer_for
from nexplain_cli.api.baselines import baseline_reader
from nexplain_cli.api.example_importance import example_finder_for
from nexplain_cli.api.loading import ModelLike
from nexplain_cli.api.run import Run, open_run, takes
from nexplain_cli.checks.correlation import Correlation, UnitMaps
from nexplain_cli.checks.masking import PERCENTAGES, RANDOM_ORDERS, Masking, reinitialised
from nexplain_cli.checks.similarity import label_keys, query_blocks, similarity_rates
from nexplain_cli.choices import AGAINST_BASELINE, SCORING_FEATURES
from nexplain_cli.core.diagnostics import Diagnostic, distinct_warnings, merge_warnings
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.evaluation import Evaluation
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, counted, listed, located, option, quoted
from nexplain_cli.methods.defaults import default_method, default_target
from nexplain_cli.methods.examples.finder import Finder
from nexplain_cli.methods.examples.registry import FINDERS
from nexplain_cli.methods.explainer import Explainer
from nexplain_cli.methods.features.cam import OnGrid
from nexplain_cli.methods.targets import LabelFree, label_free_network
from nexplain_cli.options.commands import ContribOptions, EvaluateOptions, FeatureImportanceOptions
from nexplain_cli.options.methods import ExampleMethodOptions
from nexplain_cli.render.views import views_of

Made = TypeVar("Made")
PATIENCE_SECONDS = 60  # for a method that nobody asked for by name
MASKING_PASSES = RANDOM_ORDERS * len(PERCENTAGES) // 2  # at least; some are short, and some are the same


@takes(EvaluateOptions)
def evaluate(model: ModelLike, data: Any, **options: Any) -> Evaluation:
    """Ranks the attribution methods on this model, and returns an `Evaluation`.

    With `train`, it ranks the methods that find training rows instead. With `compare`, it measures how far two models'
    scores agree, and with `units`, how alike a layer's units are.
    """
    given = EvaluateOptions.from_keywords(model=model, data=data, **options)
    if given.train is None and (given.checkpoint or given.views is not None or given.train_views is not None):
        raise InputError("`checkpoints`, `views` and `train_views` serve the example methods. Give `train` too.")
    with open_run(given) as run:
        return run.delivered(Evaluator(run, given).measure())


class Evaluator:
    def __init__(self, run: Run, options: EvaluateOptions) -> None:
        options = every_unit(run.model, options) if options.units else options
        self.run, self._options, self._source = run, options, run.input
        self._train = run.train.rows() if run.train else None
        masks = not options.units and options.compare is None and self._train is None
        self._rows = run.input.chosen_for(run.model, "evaluate", MASKING_PASSES if masks else 0)
        self._baselines = cache(lambda model: baseline_reader(run, options.baseline, model))
        self._skipped: dict[str, str] = {}
        self._warnings: tuple[Diagnostic, ...] = ()

    def measure(self) -> Evaluation:
        if self._options.units:
            return self._units()
        if self._options.compare is not None:
            return self._agreement()
        return self._masking() if self._train is None else self._similarity()

    def _masking(self) -> Evaluation:
        model, seed = self.run.model, self._options.seed
        self._allow(SCORING_FEATURES, f"Example methods need {option('train')} and {option('label')}.")
        has_patches = model.medium.has_grid
        if (by_cell := sorted({"cam", "grad-cam"} & set(self._options.method))) and not has_patches:
            raise InputError(
                f"{by_cell[0]} is ranked on the patches of an image. Give image files, or {option('parts', 'patch')}."
            )
        usual = [*["cam", "grad-cam"] * has_patches, *AGAINST_BASELINE, "contrib"]
        explainers = self._made(usual, lambda method: self._explainer(method, model))
        first = next(iter(explainers.values()))
        baselines, untrained = self._baselines(model)(isinstance(first.target, LabelFree)), reinitialised(model, seed)
        masking = Masking(first, baselines)
        results = []
        for method, explainer in explainers.items():
            correlation = Correlation()
            pairs: Iterator[tuple[Rows, Array]]
            if model.is_black_box:  # It has no weights to draw again.
                pairs = ((rows, ours.scores) for rows, ours in self._explained(explainer, explainer.block_size()))
            else:
                pairs = self._paired(explainer, self._explainer(method, untrained), correlation)
            if isinstance(explainer, OnGrid):
                pairs = ((rows, explainer.by_patch(scores)) for rows, scores in pairs)
            curve = masking.curve(pairs)
            control = None if model.is_black_box else correlation.value
            results.append({"method": method, **curve, "random_weights": control})
        curve = masking.random_curve(self._rows.blocks(first.block_size()), seed)
        results.append({"method": "random", **curve, "random_weights": None})
        settings = {**_shared(first), "percentages": PERCENTAGES, **masking.settings}
        if has_patches:  # The first method may have no baseline of its own.
            settings = {"baseline": baselines.name, "compared_with": baselines.words} | settings
        return self._evaluation("masking", settings, sorted(results, key=lambda result: -result["mean_shift"]))

    def _similarity(self) -> Evaluation:
        assert self.run.train and self._train is not None
        model, count = self.run.model, min(self._options.top, len(self._train))
        self._allow(list(FINDERS), f"Leave out {option('train')} to rank feature methods.")
        with located(self.run.train.source.name):
            train_keys = np.concatenate([label_keys(model, rows) for rows in self._train])
        with located(self._source.table.name):
            keys = np.concatenate([label_keys(model, rows) for rows in self._rows])
        codes = np.unique(np.concatenate([train_keys, keys]), return_inverse=True)[1]
        train_codes, codes = codes[: len(train_keys)], codes[len(train_keys) :]
        chance = float(np.bincount(train_codes, minlength=codes.max() + 1)[codes].mean() / len(train_codes))
        if not chance:
            raise InputError(
                f"no training row has the label of any input row. {option('label')} must name a column of classes."
            )
        results = []
        finders = self._made(["knn", "simplex", "influence", "tracin"], lambda method: self._finder(method, model))
        for method, finder in finders.items():
            sums, done = np.zeros(2), 0
            for rows in query_blocks(self._rows, finder):
                same = codes[done : (done := done + len(rows)), None] == train_codes
                sums += np.sum(similarity_rates(finder, rows, same, count), axis=1)
            most, least = (sums / done).tolist()
            results.append({"method": method, "most": most, "least": least, "chance": chance})
            self._heed(finder)
        settings = {"task": model.task, "top": count, "training_rows": len(self._train)}
        return self._evaluation("similarity", settings, sorted(results, key=lambda result: -result["most"]))

    def _agreement(self) -> Evaluation:
        models = self.run.model, comparable(self.run.model, self.run.other_model(self._options.compare))
        self._allow([*SCORING_FEATURES, *(FINDERS if self._train else ())], f"Example methods need {option('train')}.")
        results, settings = [], {"task": models[0].task}
        defaults = {default_method(model, FeatureImportanceOptions.of(self._options)) for model in models}
        default = defaults.pop() if len(defaults) == 1 else "integrated-gradients"
        usual = ["shapley"] if any(model.is_black_box for model in models) else [default, "knn"]
        for method in self._options.method or usual[: 1 + bool(self._train)]:
            correlation = Correlation()
            if method in SCORING_FEATURES:
                # Two models' cells may differ, so their maps are compared on the images' patches.
                on_parts = (each.with_parts(each.medium.parts) if each.medium.has_grid else each for each in models)
                first, second = (self._explainer(method, model) for model in on_parts)
                if first.target.count != second.target.count:
                    raise InputError("the two models have different outputs. Name one target that both have.")
                settings = _shared(first)
                for _ in self._paired(first, second, correlation):
                    pass
            else:
                finders = [self._finder(method, model) for model in models]
                for rows in query_blocks(self._rows, *finders):
                    correlation.add(*(finder.every_score(rows) for finder in finders))
                self._heed(*finders)
            scored = "features" if method in SCORING_FEATURES else "examples"
            results.append({"method": method, "scores": scored, "correlation": correlation.value})
        name = models[1].files[0].name if models[1].files else "model"
        return self._evaluation("agreement", {**settings, "compare": name}, results)

    def _units(self) -> Evaluation:
        model, results = self.run.model, []
        self._allow(AGAINST_BASELINE, f"With {option('units')}, use one of: {listed(AGAINST_BASELINE)}.")
        for method in self._options.method or ["integrated-gradients"]:
            explainer = self._explainer(method, model)
            maps, totals = UnitMaps(explainer.target.count), Totals(explainer.metadata)
            for _, block in self._explained(explainer, explainer.block_size()):
                maps.add(block)
                totals.add(block)
            results.append({"method": method, **maps.result(), **views_of(totals.metadata).unit_maps(totals)})
        return self._evaluation("units", {**_shared(explainer), "units": explainer.target.count}, results)

    def _allow(self, methods: Sequence[str], remedy: str) -> None:
        if others := [method for method in self._options.method if method not in methods]:
            raise InputError(f"{option('method')} {others[0]} does not go with these options. {remedy}", "method")

    def _made(self, usual: Sequence[str], make: Callable[[str], Made]) -> dict[str, Made]:
        """Returns the methods that were asked for, or else the usual ones that apply and are quick enough."""
        if self._options.method:
            return {method: make(method) for method in self._options.method}
        made, errors = {}, []
        for method in usual:
            try:
                made[method] = each = make(method)
            except InputError as error:
                self._skipped[method] = str(error)
                errors.append(error)
                continue
            seconds = 0.0
            if isinstance(each, Explainer) and method != "contrib":
                seconds = 2 * len(self._rows) * each.seconds_for(lambda: next(iter(self._rows)))
            if seconds > PATIENCE_SECONDS and method != usual[0]:
                del made[method]
                remedy = f"Ask for it with {option('method')}."
                self._skipped[method] = f"it would take about {seconds / 60:,.0f} min. {remedy}"
        if not made:
            raise errors[0]
        return made

    def _explainer(self, method: str, model: Model) -> Explainer:
        options, baselines = self._options, self._baselines(model)
        if method != "contrib":
            return explainer_for(self.run, model, FeatureImportanceOptions.of(options, method=method), baselines)
        is_other = options.target is None and default_target(model, method) != default_target(model, "")
        if is_other or options.layer is not None or options.space == "probability":
            raise InputError(f"contrib explains outputs and logits only. Name one with {option('target')}.")
        return explainer_for(self.run, model, ContribOptions.of(options), baselines)

    def _finder(self, method: str, model: Model) -> Finder:
        assert self._train is not None
        count = self._options.top
        top = count if method == "knn" else len(self._train)
        options = ExampleMethodOptions.of(self._options, method=method, neighbors=count, top=top)
        return example_finder_for(self.run, model, options, self._source)

    def _paired(self, first: Explainer, second: Explainer, correlation: Correlation) -> Iterator[tuple[Rows, Array]]:
        """Yields each block with the first's scores, and adds their correlation with the second's."""
        for rows, ours in self._explained(first, min(first.block_size(), second.block_size())):
            correlation.add(*matching_scores(ours, second.explain(rows)))
            yield rows, ours.scores

    def _explained(self, explainer: Explainer, block_size: int) -> Iterator[tuple[Rows, Attributions]]:
        """Yields each block with its explanations, and keeps their warnings."""
        done = 0
        warnings: tuple[Diagnostic, ...] = ()
        for rows in self._rows.blocks(block_size):
            ours = explainer.explain(rows)
            failed = ours.rows[:0] if ours.passed is None else ours.rows[~ours.passed]
            incomplete = Diagnostic.about("incomplete", f"The scores of {ours.method} do not add up.", failed)
            warnings = merge_warnings([*warnings, *ours.warnings, *incomplete])
            self.run.progress(ours.method, done := done + len(rows), len(self._rows))
            yield rows, ours
        self._warnings += warnings

    def _heed(self, *finders: Finder) -> None:
        self._warnings += tuple(Diagnostic("not-converged", finder.trouble) for finder in finders if finder.trouble)

    def _evaluation(self, measure: str, settings: dict[str, Any], results: list[dict[str, Any]]) -> Evaluation:
        settings = {**settings, "rows": len(self._rows), "seed": self._options.seed}
        return Evaluation(measure, settings, results, self._skipped, warnings=distinct_warnings(self._warnings))


def _shared(explainer: Explainer) -> dict[str, Any]:
    return {key: value for key, value in explainer.metadata.settings.items() if key not in ("samples", "seed", "grid")}


def comparable(first: Model, second: Model) -> Model:
    """Returns the second model, with the first's names if it has none of its own."""
    if len(second.features) == len(first.features) and first.schema.named:
        second = second.with_names(first.features)
    levels = [{n: each.levels for n, each in model.schema.categories.items()} for model in (first, second)]
    if (first.features, first.schema.members, levels[0]) != (second.features, second.schema.members, levels[1]):
        raise InputError(
            f"{second.files[0] if second.files else option('compare')}: must have the same features, levels and "
            f"groups as the first model, in the same order: {listed(first.features, 8)}."
        )
    return second


def matching_scores(first: Attributions, second: Attributions) -> tuple[Array, Array]:
    """Returns both sets of scores, for the same features or parts, without the zeros that fill up short rows."""
    if first.row_parts is None or second.row_parts is None:
        return first.scores, second.scores
    for row, ours, theirs in zip(first.rows, first.row_parts, second.row_parts, strict=True):
        if ours != theirs:
            raise InputError(
                f"the two models divide row {row} into different parts, so their scores cannot be paired. "
                f"Compare their examples, with {option('train')} and {option('method', 'knn')}."
            )
    real = np.arange(first.scores.shape[1]) < np.array(list(map(len, first.row_parts)))[:, None]
    return first.scores[real], second.scores[real]


def every_unit(model: Model, options: EvaluateOptions) -> EvaluateOptions:
    """Returns the options that explain each unit of the representation."""
    for key in ("train", "compare", "target", "versus", "space"):
        if key in options.given():
            raise InputError(
                f"{option(key)} does not go with {option('units')}, which explains every unit of {option('layer')}. "
                "Leave one out.",
                key,
            )
    network, layer = label_free_network(model, options.layer)
    is_output = layer == model.network.stages[-1].name
    count = len(model.outputs) if is_output else network.output_size
    if not 2 <= count <= limits.CORRELATED_UNITS:
        raise InputError(
            f"{option('units')} compares from 2 to {limits.CORRELATED_UNITS:,} units, and layer {quoted(layer)} has "
            f"{counted(count, 'unit')}. Choose another {option('layer')}.",
            "units",
        )
    space = "probability" if is_output and model.head.has_logits else None
    return replace(options, layer=layer, target="all", space=space)
