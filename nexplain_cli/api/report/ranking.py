"""A report's explainers, and its ranking over the rows."""

import numpy as np

from nexplain_cli.api.attributions import described
from nexplain_cli.api.baselines import baseline_reader
from nexplain_cli.api.run import Run
from nexplain_cli.core.head import LANGUAGE_MODEL
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.errors import InputError, listed, option, quoted
from nexplain_cli.methods.cost import RowCounter
from nexplain_cli.methods.defaults import default_method, default_target
from nexplain_cli.methods.explainer import EVERY_ROW, Explainer, References
from nexplain_cli.methods.registry import feature_explainer
from nexplain_cli.methods.targets import RECONSTRUCTION
from nexplain_cli.options.commands import FeatureImportanceOptions, ReportOptions
from nexplain_cli.render.plots.figures import Sample

SECONDS, FEWEST_ROWS = 30, 20  # by the estimate of the arithmetic, which is the same on every run
MOST_SECONDS = 300  # for the fewest rows; deleting the words of long texts takes far longer
REASONS = 3


class Explainers:
    def __init__(self, run: Run, given: ReportOptions, rows: RowStore) -> None:
        self._run, model, target = run, run.model, _target(run, given)
        baselines = baseline_reader(run, given.baseline, model)

        def explainer(method: str, reasons: int | None = None, model: Model = model) -> Explainer:
            options = FeatureImportanceOptions.of(given, target=target, method=method, reasons=reasons)
            return feature_explainer(model, options, References(baselines, run.input.changed))

        method = given.method or default_method(model, FeatureImportanceOptions.of(given))
        self.for_cases = explainer(method)
        self.for_cases.shown = EVERY_ROW
        self.target = self.for_cases.target.name
        if self.for_cases.target.count > 1:
            raise InputError(f"a report explains one target. Name it with {option('target')}.")
        # The estimate is sound only for tables: attention, gates and pooling make an integral far longer.
        quick = _affordable(self.for_cases, rows) if model.medium.has_free_columns else FEWEST_ROWS
        is_slow = len(rows) > quick and method == "integrated-gradients"
        self._for_all = explainer(method, model=model.for_ranking())
        least = min(len(rows), FEWEST_ROWS) * self._for_all.seconds_for(lambda: next(iter(rows)))
        is_slow |= method == "shapley" and given.baseline is None and least > MOST_SECONDS
        if is_slow and given.method is None and not model.is_black_box and model.task != LANGUAGE_MODEL:
            self._for_all = explainer("deeplift", model=model.for_ranking())
        self._rows = at_most(rows, _affordable(self._for_all, rows), given.seed)
        self._for_all.refuse_if_too_costly(len(self._rows), lambda: next(iter(self._rows)))
        self._for_all.metadata = described(self._for_all, group_by=given.group_by)
        has_reasons = model.medium.gives_reasons and model.task not in ("encoder", LANGUAGE_MODEL)
        reasons = given.reasons or (REASONS if has_reasons else None)
        self.for_reasons = None if reasons is None else explainer(method, reasons)
        if self.for_reasons:
            self.for_reasons.metadata = described(self.for_reasons, reasons=reasons)

    def ranking(self) -> tuple[Totals, Attributions]:
        """Returns the ranking, and as many of its rows' scores as a plot can show."""
        explainer, totals, sample = self._for_all, Totals(self._for_all.metadata), Sample()
        advance = RowCounter(explainer.model, self._run.progress, "rows", len(self._rows))
        for block in explainer.stream(self._rows, advance):
            totals.add(block)
            sample.add(block)
        return totals, sample.rows


def _target(run: Run, options: ReportOptions) -> str | None:
    """A report has room for one target. An autoencoder's is its error, which says more to a board than its code."""
    model, outputs = run.model, run.model.outputs
    if options.target is not None or options.versus is not None:
        return options.target
    if model.task == "autoencoder":
        return RECONSTRUCTION
    if default_target(model, "")[0] != "all":
        return None
    if len(outputs) > 1:
        run.notify(f"Of the outputs {listed(outputs, 5)}, explaining {quoted(outputs[0])} (set {option('target')}).")
    return outputs[0]


def _affordable(explainer: Explainer, rows: RowStore) -> int:
    return max(FEWEST_ROWS, int(SECONDS / explainer.seconds_for(lambda: next(iter(rows)))))


def at_most(rows: RowStore, count: int, seed: int) -> RowStore:
    """Returns a random sample, in the table's order."""
    if len(rows) <= count:
        return rows
    return RowStore([rows.take(np.sort(np.random.default_rng(seed).choice(len(rows), count, replace=False)))])
