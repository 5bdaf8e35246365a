"""A report's explainers, and its ranking over the rows."""

from dataclasses import replace
from functools import cache

from nexplain_cli.api.context.baselines import baselines_for
from nexplain_cli.api.context.context import Context
from nexplain_cli.api.context.input import Input
from nexplain_cli.api.feature_importance import feature_request, usual_method
from nexplain_cli.api.reasons import with_reasons
from nexplain_cli.api.report import choosing
from nexplain_cli.choices import REPORT_METHODS
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.errors import InputError, choose
from nexplain_cli.methods.features.explainers import feature_explainer
from nexplain_cli.methods.features.importance import FeatureImportance
from nexplain_cli.methods.targets import keyword
from nexplain_cli.render.plots.attributions import Sample

SECONDS, FEWEST_ROWS = 30, 20  # by the estimate of the arithmetic, which is the same on every run
REASONS = 3


class Explainers:
    def __init__(self, context: Context, source: Input, rows: RowStore) -> None:
        self._context, model, given = context, context.model, context.options
        target = choosing.target_options(context)
        is_open = given["target"] is None or keyword(given["target"], model.outputs) == "predicted"
        self.as_predicted = is_open and model.task == "classifier"  # each row is explained as its own class
        baseline = given["baseline"]
        baseline = choosing.default_baseline(model, len(source.all_rows())) if baseline is None else baseline
        baselines = cache(lambda: baselines_for(context, source, baseline, model))

        def explainer(method: str) -> FeatureImportance:
            request = feature_request({**given, **target, "method": method}, has_labels=False)
            return feature_explainer(model, request, baselines, source.changed)

        method = choose("method", given["method"] or usual_method(model), REPORT_METHODS)
        self.for_cases = explainer(method)
        self.target = self.for_cases.target.name
        if self.for_cases.target.count > 1:
            raise InputError("a report explains one target. Name it with --target.")
        # The estimate is sound only for tables: attention, gates and pooling make an integral far longer.
        quick = _affordable(self.for_cases) if model.layout.medium == "table" else FEWEST_ROWS
        is_slow = len(rows) > quick and given["method"] is None and not model.is_black_box
        self._for_all = explainer("deeplift" if is_slow else method)
        self._rows = choosing.at_most(rows, _affordable(self._for_all), given["seed"])
        self._for_all.refuse_if_too_costly(len(self._rows), lambda: next(iter(self._rows)))
        if given["group_by"] is not None:
            metadata = self._for_all.metadata
            self._for_all.metadata = replace(metadata, settings={**metadata.settings, "group_by": given["group_by"]})
        if given["reasons"] is None and not model.layout.has_pixels and model.task != "encoder":
            given["reasons"] = REASONS
        if given["reasons"] is not None:
            self._add_reasons()

    def _add_reasons(self) -> None:
        metadata = self.for_cases.metadata
        if self.as_predicted and metadata.layout.wording:  # "Income is too low" is no reason to accept
            self._context.notify("the model file's 'wording' suits one class, so it is used only with --target.")
            self.for_cases.metadata = replace(metadata, layout=replace(metadata.layout, wording={}))
        self.for_cases.metadata = with_reasons(self._context, self.for_cases)

    def ranking(self) -> tuple[Totals, Attributions]:
        """And as many of its rows' scores as a plot can show."""
        explainer, totals, sample = self._for_all, Totals(self._for_all.metadata), Sample()
        explainer.pulse = lambda: self._context.progress("rows", totals.row_count, len(self._rows))
        for block in explainer.stream(self._rows):
            totals.add(block)
            sample.add(block)
            explainer.pulse()
        return totals, sample.rows


def _affordable(explainer: FeatureImportance) -> int:
    return max(FEWEST_ROWS, int(SECONDS / explainer.seconds_per_row))
