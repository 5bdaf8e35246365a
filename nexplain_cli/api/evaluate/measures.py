"""From the options of `evaluate` to its measures."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np

from nexplain_cli.api.context.baselines import baseline_reader
from nexplain_cli.api.context.context import Context
from nexplain_cli.api.context.input import Input
from nexplain_cli.api.evaluate.comparing import comparable, matching_scores
from nexplain_cli.api.evaluate.units import every_unit, mean_maps
from nexplain_cli.api.example_importance import example_finder_for
from nexplain_cli.api.feature_importance import feature_request
from nexplain_cli.checks.correlation import Correlation
from nexplain_cli.checks.masking import PERCENTAGES, RANDOM_ORDERS, Masking, reinitialised
from nexplain_cli.checks.similarity import label_keys, query_blocks, similarity_rates
from nexplain_cli.checks.units import UnitMaps
from nexplain_cli.choices import SCORING_FEATURES
from nexplain_cli.core.diagnostics import Diagnostic, merge_warnings
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.findings import Evaluation
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, listed, located, option
from nexplain_cli.methods.contributions import Contributions
from nexplain_cli.methods.cost import typical_row
from nexplain_cli.methods.defaults import default_target
from nexplain_cli.methods.examples.finders import FINDERS
from nexplain_cli.methods.examples.request import Finder
from nexplain_cli.methods.explainer import Explainer
from nexplain_cli.methods.features.against_baseline import METHODS
from nexplain_cli.methods.features.explainers import feature_explainer
from nexplain_cli.methods.features.grad_cam import GradCam
from nexplain_cli.methods.features.importance import FeatureImportance
from nexplain_cli.methods.features.targets import LabelFree

Made = TypeVar("Made")
PATIENCE_SECONDS = 60  # for a method that nobody asked for by name
MASKING_PASSES = RANDOM_ORDERS * len(PERCENTAGES) // 2  # at least; some are short, and some are the same


class Evaluator:
    def __init__(self, context: Context) -> None:
        context.open_model()
        self._context, self._given, self._source = context, context.options, Input(context)
        self._train = None if self._given["train"] is None else context.training_rows()
        masks = not self._given["units"] and self._given["compare"] is None and self._train is None
        self._rows = self._source.stored_for("evaluate", MASKING_PASSES if masks else 0)
        self._baselines = cache(lambda model: baseline_reader(context, self._source, self._given["baseline"], model))
        self._skipped: dict[str, str] = {}
        self._warnings: tuple[Diagnostic, ...] = ()

    def measure(self) -> Evaluation:
        self._context.check_columns_exist()
        if self._given["units"]:
            return self._units()
        if self._given["compare"] is not None:
            return self._agreement()
        return self._masking() if self._train is None else self._similarity()

    def _masking(self) -> Evaluation:
        model, seed = self._context.model, self._given["seed"]
        self._allow(SCORING_FEATURES, f"Example methods need {option('train')} and {option('label')}.")
        has_patches = model.medium.has_grid
        if "grad-cam" in self._given["method"] and not has_patches:
            raise InputError(
                f"grad-cam is ranked on the patches of an image. Give image files, or {option('parts', 'patch')}."
            )
        usual = [name for name in METHODS if name != "shapley-regression"]  # it estimates the same as shapley
        usual += [*["grad-cam"] * has_patches, "contrib"]
        explainers = self._made(usual, lambda method: self._explainer(method, model))
        first = next(iter(explainers.values()))
        baselines, untrained = self._baselines(model)(isinstance(first.target, LabelFree)), reinitialised(model, seed)
        masking = Masking(first, baselines)
        results = []
        for method, explainer in explainers.items():
            correlation = Correlation()
            pairs = self._paired(explainer, self._explainer(method, untrained), correlation)
            if isinstance(explainer, GradCam):
                pairs = ((rows, explainer.by_patch(scores)) for rows, scores in pairs)
            results.append({"method": method, **masking.curve(pairs), "random_weights": correlation.value})
        curve = masking.random_curve(self._rows.blocks(first.block_size()), seed)
        results.append({"method": "random", **curve, "random_weights": None})
        settings = {**_shared(first), "percentages": PERCENTAGES, **masking.settings}
        return self._evaluation("masking", settings, sorted(results, key=lambda result: -result["mean_shift"]))

    def _similarity(self) -> Evaluation:
        assert self._train is not None
        model, count = self._context.model, min(self._given["top"] or 5, len(self._train))
        self._allow(list(FINDERS), f"Leave out {option('train')} to rank feature methods.")
        with located(self._context.train_name):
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
        models = self._context.model, comparable(self._context.model, self._context.other_model(self._given["compare"]))
        self._allow([*SCORING_FEATURES, *(FINDERS if self._train else ())], f"Example methods need {option('train')}.")
        results, settings = [], {"task": models[0].task}
        usual = ["shapley"] if any(model.is_black_box for model in models) else ["integrated-gradients", "knn"]
        for method in self._given["method"] or usual[: 1 + bool(self._train)]:
            correlation = Correlation()
            if method in SCORING_FEATURES:
                first, second = (self._explainer(method, model) for model in models)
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
        model, results = self._context.model, []
        self._given = {**self._given, **every_unit(model, self._given)}
        self._allow(list(METHODS), f"With {option('units')}, use one of: {listed(METHODS)}.")
        for method in self._given["method"] or ["integrated-gradients"]:
            explainer = self._explainer(method, model)
            maps, totals = UnitMaps(explainer.target.count), Totals(explainer.metadata)
            for _, block in self._explained(explainer, explainer.block_size()):
                maps.add(block)
                totals.add(block, explainer.target.count)
            results.append({"method": method, **maps.result(), **mean_maps(totals)})
        return self._evaluation("units", {**_shared(explainer), "units": explainer.target.count}, results)

    def _allow(self, methods: Sequence[str], remedy: str) -> None:
        if others := [method for method in self._given["method"] if method not in methods]:
            raise InputError(f"{option('method')} {others[0]} does not go with these options. {remedy}")

    def _made(self, usual: Sequence[str], make: Callable[[str], Made]) -> dict[str, Made]:
        """The methods that were asked for; or else the usual ones, less those that do not apply or take too long."""
        if self._given["method"]:
            return {method: make(method) for method in self._given["method"]}
        made, errors = {}, []
        for method in usual:
            try:
                made[method] = each = make(method)
            except InputError as error:
                self._skipped[method] = str(error)
                errors.append(error)
                continue
            first = typical_row(self._context.model, next(iter(self._rows)))
            seconds = 2 * len(self._rows) * each.seconds_for(first) if isinstance(each, FeatureImportance) else 0
            if seconds > PATIENCE_SECONDS and method != usual[0]:
                del made[method]
                self._skipped[method] = (
                    f"it would take about {seconds / 60:,.0f} min. Ask for it with {option('method')}."
                )
        if not made:
            raise errors[0]
        return made

    def _explainer(self, method: str, model: Model) -> Explainer:
        explainer: Contributions | FeatureImportance
        if method == "contrib":
            target, versus, tolerance = (self._given[key] for key in ("target", "versus", "tolerance"))
            is_other = target is None and default_target(model, method) != default_target(model, "")
            if is_other or self._given["layer"] is not None or self._given["space"] == "probability":
                raise InputError(f"contrib explains outputs and logits only. Name one with {option('target')}.")
            explainer = Contributions(model, target, versus, tolerance=tolerance)
        else:
            request = feature_request(model, {**self._given, "method": method}, has_labels=False)
            explainer = feature_explainer(model, request, self._baselines(model), self._source.changed)
        explainer.refuse_if_too_costly(len(self._rows), lambda: next(iter(self._rows)))
        return explainer

    def _finder(self, method: str, model: Model) -> Finder:
        assert self._train is not None
        count = self._given["top"] or 5
        given = {
            **self._given,
            "method": method,
            "neighbors": count,
            "top": count if method == "knn" else len(self._train),
        }
        return example_finder_for(self._context, self._source, self._train, given, model)

    def _paired(self, first: Explainer, second: Explainer, correlation: Correlation) -> Iterator[tuple[Rows, Array]]:
        """The first's scores, block by block, while their correlation with the second's is taken."""
        for rows, ours in self._explained(first, min(first.block_size(), second.block_size())):
            correlation.add(*matching_scores(ours, second.explain(rows)))
            yield rows, ours.scores

    def _explained(self, explainer: Explainer, block_size: int) -> Iterator[tuple[Rows, Attributions]]:
        """Block by block, keeping the warnings."""
        done = 0
        warnings: tuple[Diagnostic, ...] = ()
        for rows in self._rows.blocks(block_size):
            ours = explainer.explain(rows)
            failed = ours.rows[:0] if ours.passed is None else ours.rows[~ours.passed]
            incomplete = Diagnostic.about("incomplete", f"The scores of {ours.method} do not add up.", failed)
            warnings = merge_warnings([*warnings, *ours.warnings, *incomplete])
            self._context.progress(ours.method, done := done + len(rows), len(self._rows))
            yield rows, ours
        fresh = [warning.without(self._warnings) for warning in warnings]
        self._warnings += tuple(new for new, old in zip(fresh, warnings, strict=True) if new.rows or not old.rows)

    def _heed(self, *finders: Finder) -> None:
        self._warnings += tuple(Diagnostic("not-converged", finder.trouble) for finder in finders if finder.trouble)

    def _evaluation(self, measure: str, settings: dict[str, Any], results: list[dict[str, Any]]) -> Evaluation:
        settings = {**settings, "rows": len(self._rows), "seed": self._given["seed"]}
        return Evaluation(measure, settings, results, self._skipped, merge_warnings(self._warnings))


def _shared(explainer: Explainer) -> dict[str, Any]:
    return {key: value for key, value in explainer.metadata.settings.items() if key not in ("samples", "seed")}
