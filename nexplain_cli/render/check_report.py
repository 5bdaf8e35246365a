"""The outcome of `check` as a table, JUnit XML and Markdown."""

import itertools
import re
from xml.etree import ElementTree

from rich.text import Text

from nexplain_cli.core.diagnostics import rows_named
from nexplain_cli.core.results.findings import CheckReport, Outcome, Verdict
from nexplain_cli.render.tables.page import Cell, Page, Screen
from nexplain_cli.render.text import printable

HEADERS = ["result", "rule", "measured", "limit", "found"]


def _figure(value: float | None, unit: str, digits: int) -> str:
    if value is None:
        return "none" if unit == "rank" else "infinite"
    if unit == "share":
        return f"{100 * round(value, 12):.{digits + 1}g}%"
    return f"{value:.{digits}g}" if unit == "error" else str(value)


def _figures(verdict: Verdict) -> list[str]:
    """Returns what was measured and its limit, with enough digits to tell them apart in a failure."""
    pairs = [[_figure(each, verdict.unit, n) for each in (verdict.measured, verdict.limit)] for n in range(2, 10)]
    return next((pair for pair in pairs if verdict.passed or pair[0] != pair[1]), pairs[0])


def cells_of(outcome: Outcome, top: int) -> list[str]:
    verdict, offenders = outcome.verdict, outcome.verdict.offenders
    rows = "" if verdict.passed or not offenders.rows else f" ({rows_named(offenders.rows, offenders.count, top)})"
    return ["pass" if verdict.passed else "FAIL", outcome.name, *_figures(verdict), verdict.message + rows]


def as_table(report: CheckReport, top: int, screen: Screen) -> bytes:
    page = Page(screen)
    page.heading(f"Check: {report.title}", {})
    body: list[list[Cell]] = []
    for outcome in report.outcomes:
        result, name, *rest = cells_of(outcome, top)
        body.append([Text(result, "green" if outcome.verdict.passed else "bold red"), page.name(name), *rest])
    page.table(HEADERS, [body], "bbrrl")
    page.verdict(not report.failed, report.conclusion)
    return page.finish()


def as_junit(report: CheckReport) -> bytes:
    root, suite = _suite(report.title, len(report.outcomes), failures=len(report.failed))
    names = _distinct([printable(outcome.name) for outcome in report.outcomes])
    for outcome, name in zip(report.outcomes, names, strict=True):
        measured, limit, found = map(printable, cells_of(outcome, 20)[2:])
        case = ElementTree.SubElement(suite, "testcase", name=name, classname=f"nexplain.{outcome.check}")
        text = f"measured {measured}, limit {limit}: {found}"
        if outcome.verdict.passed:
            ElementTree.SubElement(case, "system-out").text = text
        else:
            ElementTree.SubElement(case, "failure", message=text, type=outcome.check).text = text
    return _xml(root)


def error_as_junit(title: str, message: str) -> bytes:
    root, suite = _suite(title, 1, errors=1)
    case = ElementTree.SubElement(suite, "testcase", name="the rules can be judged", classname="nexplain.check")
    ElementTree.SubElement(case, "error", message=printable(message), type="error").text = printable(message)
    return _xml(root)


def _suite(
    title: str, tests: int, failures: int = 0, errors: int = 0
) -> tuple[ElementTree.Element, ElementTree.Element]:
    counts = {"tests": str(tests), "failures": str(failures), "errors": str(errors)}
    root = ElementTree.Element("testsuites", counts)
    return root, ElementTree.SubElement(root, "testsuite", counts, name=printable(title), skipped="0")


def _xml(root: ElementTree.Element) -> bytes:
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n"


def _distinct(names: list[str]) -> list[str]:
    """CI services show only one test of each name."""
    found: list[str] = []
    for name in names:
        numbered = (f"{name} ({number})" for number in itertools.count(2))
        found.append(next(new for new in numbered if new not in names + found) if name in found else name)
    return found


def _title(title: str) -> str:
    return f"### nexplain check: {literal(title)}"


def error_as_markdown(title: str, message: str) -> bytes:
    return f"{_title(title)}\n\n**ERROR: the rules could not be judged.**\n\nCause: {literal(message)}\n".encode()


def as_markdown(report: CheckReport, top: int) -> bytes:
    lines = [_title(report.title), "", f"**{report.conclusion}**", ""]
    lines += [f"| {' | '.join(header.capitalize() for header in HEADERS)} |", "|---|---|--:|--:|---|"]
    for outcome in report.outcomes:
        result, name, measured, limit, found = cells_of(outcome, top)
        result = result if outcome.verdict.passed else f"**{result}**"
        lines.append(f"| {result} | {literal(name)} | {measured} | {limit} | {literal(found)} |")
    lines += [f"\nWarning: {literal(warning.message)}" for warning in report.warnings]
    return "\n".join([*lines, ""]).encode()


def literal(text: str) -> str:
    """Returns any but plain words in a code span, where no renderer makes links, mentions or emoji."""
    text = printable(text)
    if not re.search(r"[^\w ,;%()+.-]|(?<![^\W_])_|_(?![^\W_])|www\.", text):
        return text
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    # A backslash before an escaped bar would let the bar end the cell in some renderers.
    return f"{fence} " + re.sub(r"(\\*)\|", r"\1\1\\|", text) + f" {fence}"
