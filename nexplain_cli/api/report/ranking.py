"""A report's explainers, and its ranking over the rows."""

from dataclasses import replace

from nexplain_cli.api.context.baselines import baseline_reader
from nexplain_cli.api.context.context import Context
from nexplain_cli.api.context.input import Input
from nexplain_cli.api.feature_importance import feature_request
from nexplain_cli.api.reasons import with_reasons
from nexplain_cli.api.report import choosing
from nexplain_cli.choices import REPORT_METHODS
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.errors import InputError, choose, option
from nexplain_cli.methods.defaults import default_method
from nexplain_cli.methods.features.explainers import feature_explainer
from nexplain_cli.methods.features.importance import FeatureImportance
from nexplain_cli.render.plots.attributions import Sample

SECONDS, FEWEST_ROWS = 30, 20  # by the estimate of the arithmetic, which is the same on every run
REASONS = 3


class Explainers:
    def __init__(self, context: Context, source: Input, rows: RowStore) -> None:
        self._context, model, given = context, context.model, context.options
        target = choosing.target_options(context)
        baselines = baseline_reader(context, source, given["baseline"], model)

        def explainer(method: str, reasons: int | None = None) -> FeatureImportance:
            request = feature_request(
                model, {**given, **target, "method": method, "reasons": reasons}, has_labels=False
            )
            return feature_explainer(model, request, baselines, source.changed)

        method = choose("method", given["method"] or default_method(model), REPORT_METHODS)
        self.for_cases = explainer(method)
        self.target = self.for_cases.target.name
        if self.for_cases.target.count > 1:
            raise InputError(f"a report explains one target. Name it with {option('target')}.")
        # The estimate is sound only for tables: attention, gates and pooling make an integral far longer.
        quick = _affordable(self.for_cases) if model.schema.kind == "table" else FEWEST_ROWS
        is_slow = len(rows) > quick and given["method"] is None and not model.is_black_box
        self._for_all = explainer("deeplift" if is_slow else method)
        self._rows = choosing.at_most(rows, _affordable(self._for_all), given["seed"])
        self._for_all.refuse_if_too_costly(len(self._rows), lambda: next(iter(self._rows)))
        if given["group_by"] is not None:
            metadata = self._for_all.metadata
            self._for_all.metadata = replace(metadata, settings={**metadata.settings, "group_by": given["group_by"]})
        if given["reasons"] is None and not model.schema.has_pixels and model.task != "encoder":
            given["reasons"] = REASONS
        self.for_reasons = None if given["reasons"] is None else explainer(method, given["reasons"])
        if self.for_reasons:
            self.for_reasons.metadata = with_reasons(context, self.for_reasons)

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
