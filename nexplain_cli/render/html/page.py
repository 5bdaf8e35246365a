"""A report, put into its templates. Jinja escapes every value but the pictures."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from nexplain_cli.core.results.groups import why_no_gap
from nexplain_cli.core.results.report import Report
from nexplain_cli.errors import counted, listed
from nexplain_cli.render.check_report import cells_of
from nexplain_cli.render.digits import row_title
from nexplain_cli.render.html import wording
from nexplain_cli.render.html.figures import Figures
from nexplain_cli.render.lines import widest_gaps
from nexplain_cli.render.question import approximate, overall_question, two_classes
from nexplain_cli.render.safe_text import printable, shortened
from nexplain_cli.render.tables.decisions import cell_text
from nexplain_cli.render.views import views_of

MOST_LINES = 30  # of a table of classes or groups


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
    environment.globals |= {each.__name__: each for each in helpers} | {"wording": wording, "MOST_LINES": MOST_LINES}
    asked, views = overall_question(report.importance), views_of(report.importance.metadata)
    template = environment.get_template("report.html")
    return template.render(report=report, asked=asked, views=views, figures=Figures(report)).encode()


def _printable(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
