"""A report, put into its templates with the commands' plots. Jinja escapes every value but those."""

import re
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any
from xml.etree import ElementTree

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.comparison import Comparison
from nexplain_cli.core.results.dependence import Dependence
from nexplain_cli.core.results.groups import why_no_gap
from nexplain_cli.core.results.report import NEVER_PREDICTED, Case, Performance, Report
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.errors import counted, listed
from nexplain_cli.render import comparison
from nexplain_cli.render.check_report import cells_of
from nexplain_cli.render.html import cover, wording
from nexplain_cli.render.lines import MOST_WATERFALLS, widest_gaps
from nexplain_cli.render.plots.canvas import drawn
from nexplain_cli.render.plots.comparison import comparison_figure
from nexplain_cli.render.plots.dependence import ACROSS, dependence_figure
from nexplain_cli.render.plots.examples import Panel, Panels
from nexplain_cli.render.plots.figures import Sample, attribution_figure
from nexplain_cli.render.plots.performance import performance_figure
from nexplain_cli.render.question import approximate, overall_question, two_classes
from nexplain_cli.render.tables.decisions import cell_text
from nexplain_cli.render.tables.examples import meaning_of
from nexplain_cli.render.text import printable, row_title, shortened
from nexplain_cli.render.views import views_of

MOST_LINES = 30  # of a table of classes or groups
FEATURES = 10  # of a row, a group or the beeswarm
WIDTH, TALLEST = 9.3, 3.6  # Inches. A plot that does not fit on a printed page leaves up to its height empty.
REFERENCE = re.compile(r"(?<=^#).+|(?<=^url\(#).+(?=\))")
SCALE = 0.9  # brings a plot's text down to the size of the page's small print


def report_page(report: Report) -> bytes:
    environment = Environment(
        loader=PackageLoader("nexplain_cli.render.html"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"counted": counted, "listed": listed, "shortened": shortened, "cell": cell_text}
    helpers = (two_classes, approximate, row_title, widest_gaps, why_no_gap, cells_of)
    environment.globals |= {each.__name__: each for each in helpers} | {"comparison": comparison, "cover": cover}
    environment.globals |= {"wording": wording, "MOST_LINES": MOST_LINES, "NEVER_PREDICTED": NEVER_PREDICTED}
    asked, views = overall_question(report.importance), views_of(report.importance.metadata)
    template = environment.get_template("report.html")
    return template.render(report=report, asked=asked, views=views, figures=Figures(report)).encode()


def _printable(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


class Figures:
    def __init__(self, report: Report) -> None:
        self._report, self._pictures = report, Pictures()
        self._views = views_of(report.importance.metadata)
        self._ungrouped = copy(report.importance)
        self._ungrouped.groups = {}

    def performance(self, found: Performance) -> Markup:
        return self._pictures.inline(lambda: performance_figure(found), "ROC, precision-recall and calibration curves")

    def comparison(self, found: Comparison) -> Markup:
        return self._pictures.inline(lambda: _squeezed(comparison_figure(found, FEATURES)), "The shift by feature")

    def ranking(self) -> Markup:
        return self._scores(self._report.scores, self._ungrouped, None, True, "The ranking over all rows")

    def beeswarm(self) -> Markup | None:
        totals = self._ungrouped
        if not self._views.swarms or totals.mixed or totals.row_count <= MOST_WATERFALLS:
            return None
        return self._scores(self._report.scores, totals, FEATURES, False, "Each row's score for each feature")

    def dependence(self, whole: Dependence) -> Iterator[Markup]:
        """Yields a picture for each line of panels, so that a page can break between them. They share one scale."""
        features, means = list(whole.by_feature().values()), np.concatenate([curve.mean for curve in whole.curves])

        def line(start: int) -> Figure:
            curves = [curve for own in features[start : start + ACROSS] for curve in own]
            drawing = dependence_figure(replace(whole, curves=curves), ACROSS)
            drawing.texts[1].set_visible(False)  # The page says once what the curves rest on.
            drawing.set_figwidth(WIDTH)
            drawing.axes[0].update_datalim([(0, means.min()), (0, means.max())], updatex=False)
            drawing.axes[0].autoscale_view()
            return drawing

        for start in range(0, len(features), ACROSS):
            yield self._pictures.inline(partial(line, start), "Dependence curves")

    def groups(self) -> Markup:
        report = self._report
        return self._scores(report.scores, report.importance, FEATURES, True, "Scores by group, and parts of the gap")

    def explanation(self, case: Case) -> Markup:
        return self._scores(case.explanation, case.explanation.totals, FEATURES, False, "This row's scores")

    def nearest(self, case: Case) -> Markup:
        assert case.nearest is not None
        found, rows, said = case.nearest
        (record,), schema = found.records(), case.explanation.metadata.schema
        panels = [Panel([record, *record["examples"]], np.vstack([case.row.values, rows.values]))]
        classes = None if said is None or not isinstance(said[0], str) else list(map(str, said))
        given = Panels(panels, schema, lambda _: classes, rows.values, "", meaning_of(found))
        return self._pictures.inline(lambda: self._views.examples(given), "This row beside its nearest training rows")

    def _scores(self, rows: Attributions, totals: Totals, top: int | None, summary: bool, description: str) -> Markup:
        def draw() -> Figure:
            drawing = attribution_figure(Sample(rows), totals, top, summary)
            return _squeezed(drawing) if self._views.swarms else drawing

        return self._pictures.inline(draw, description)


class Pictures:
    """Turns plots into SVG inside one page, where their text can be searched and their ids must differ."""

    def __init__(self) -> None:
        self._numbers = count()

    def inline(self, draw: Callable[[], Figure], description: str) -> Markup:
        root = ElementTree.fromstring(drawn(lambda: _untitled(draw()), "svg")[0])
        prefix = f"p{next(self._numbers)}-"
        for element in root.iter():  # HTML needs no namespaces
            element.tag = _local(element.tag)
            element.attrib = {_local(key): _renamed(_local(key), value, prefix) for key, value in element.items()}
        for parent in root.iter():
            parent[:] = [child for child in parent if child.tag not in ("metadata", "style")]
        width = float(root.attrib.pop("width").removesuffix("pt"))
        del root.attrib["height"]
        root.attrib |= {"style": f"width: {SCALE * width:.0f}pt", "role": "img", "aria-label": description}
        return Markup(ElementTree.tostring(root, "unicode"))


def _untitled(figure: Figure) -> Figure:
    """The page has headings of its own."""
    figure.texts[0].remove()
    return figure


def _squeezed(figure: Figure) -> Figure:
    """Returns a plot that has a line for each feature, with its lines closer together if it is tall."""
    figure.set_figheight(min(figure.get_figheight(), TALLEST))
    return figure


def _local(name: str) -> str:
    return name.rpartition("}")[2]


def _renamed(key: str, value: str, prefix: str) -> str:
    if key == "id":
        return prefix + value
    return REFERENCE.sub(lambda match: prefix + match[0], value) if key in ("href", "clip-path") else value
