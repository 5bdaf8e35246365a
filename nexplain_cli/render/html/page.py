"""A report, put into its templates. Jinja escapes every value but the pictures."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from nexplain_cli.core.results.groups import why_no_gap
from nexplain_cli.core.results.report import Report
from nexplain_cli.errors import counted, listed
from nexplain_cli.render import check_report
from nexplain_cli.render.digits import row_title
from nexplain_cli.render.html import group_wording, wording
from nexplain_cli.render.html.figures import Figures
from nexplain_cli.render.html.neighbours import neighbour_table
from nexplain_cli.render.question import overall_question, two_classes
from nexplain_cli.render.safe_text import printable, shortened
from nexplain_cli.render.tables.counterfactuals import cell_text
from nexplain_cli.render.tables.groups import widest_gaps
from nexplain_cli.render.tables.waterfall import approximate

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
    environment.globals |= {
        "wording": wording,
        "verdicts": check_report,
        "two_classes": two_classes,
        "approximate": approximate,
    }
    environment.globals |= {"row_title": row_title, "neighbour_table": neighbour_table, "MOST_LINES": MOST_LINES}
    environment.globals |= {"widest_gaps": widest_gaps, "why_no_gap": why_no_gap, "group_wording": group_wording}
    template, asked = environment.get_template("report.html"), overall_question(report.importance)
    return template.render(report=report, asked=asked, figures=Figures(report)).encode()


def _printable(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
