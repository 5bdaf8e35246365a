"""Which of the commands' plots a report shows."""

from copy import copy

import numpy as np
from markupsafe import Markup

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.report import Case, Report
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.render.files.examples import example_records
from nexplain_cli.render.html.pictures import Pictures
from nexplain_cli.render.plots.attributions import MOST_WATERFALLS, Sample, attribution_figure
from nexplain_cli.render.plots.dependence import dependence_figure
from nexplain_cli.render.plots.examples import Panel, panels_figure
from nexplain_cli.render.tables.examples import meaning_of

FEATURES = 10  # of a row or a group


class Figures:
    def __init__(self, report: Report) -> None:
        self._report, self._pictures = report, Pictures()
        self._ungrouped = copy(report.importance)
        self._ungrouped.groups = {}

    def ranking(self) -> Markup:
        return self._scores(self._report.scores, self._ungrouped, None, True, "The ranking over all rows")

    def beeswarm(self) -> Markup | None:
        """Only of a table's features, and of one target."""
        totals, schema = self._ungrouped, self._ungrouped.metadata.schema
        if schema.kind != "table" or schema.image or totals.mixed or totals.row_count <= MOST_WATERFALLS:
            return None
        return self._scores(self._report.scores, totals, None, False, "Each row's score for each feature")

    def dependence(self) -> Markup:
        curves = self._report.dependence
        assert curves is not None
        return self._pictures.inline(lambda: dependence_figure(curves, len(curves.curves)), "Dependence curves")

    def groups(self) -> Markup:
        report = self._report
        return self._scores(report.scores, report.importance, FEATURES, True, "Scores by group, and parts of the gap")

    def explanation(self, case: Case) -> Markup:
        return self._scores(case.explanation, case.explanation.totals, FEATURES, False, "This row's scores")

    def nearest(self, case: Case) -> Markup:
        assert case.nearest is not None
        found, rows, said = case.nearest
        (record,), schema = example_records(found), case.explanation.metadata.schema
        panels = [Panel([record, *record["examples"]], np.vstack([case.row.values, rows.values]))]
        classes = None if said is None or not isinstance(said[0], str) else list(map(str, said))
        return self._pictures.inline(
            lambda: panels_figure(panels, schema, lambda _: classes, rows.values, "", meaning_of(found)),
            "This row beside its nearest training rows",
        )

    def _scores(self, rows: Attributions, totals: Totals, top: int | None, summary: bool, description: str) -> Markup:
        sample = Sample()
        sample.add(rows)
        return self._pictures.inline(lambda: attribution_figure(sample, totals, top, summary), description)
