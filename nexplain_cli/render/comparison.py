"""A comparison in words and tables, which the terminal, Markdown, a notebook and the report all show."""

import re
from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

from nexplain_cli.core.results.comparison import Comparison, Side
from nexplain_cli.core.results.records import Record
from nexplain_cli.errors import counted, listed
from nexplain_cli.render.check_report import literal
from nexplain_cli.render.notebook import NO_FORMULAS, html_table
from nexplain_cli.render.question import approximate
from nexplain_cli.render.tables.page import Page, Screen
from nexplain_cli.render.text import Digits, number, shortened

MODERATE_PSI, LARGE_PSI = 0.1, 0.25  # the usual limits in credit scoring
MOST_RATES = 6
ROUNDING = 1e-12  # of the means


class Listing(NamedTuple):
    caption: str
    headers: list[str]
    lines: list[list[str]]
    align: str  # a letter per column: l for text, r for a number


def title(result: Comparison) -> str:
    """Names each side by the files in which it differs from the other."""
    old, new = result.old, result.new

    def name(side: Side, other: Side, word: str) -> str:
        files = [own for own, theirs in zip(side[:2], other[:2], strict=True) if own and own != theirs]
        return " on ".join(files) or f"the {word} {'model' if result.has_same_rows else 'side'}"

    return f"From {name(old, new, 'old')} to {name(new, old, 'new')}"


def findings(result: Comparison) -> list[str]:
    """Returns what changed, in a few sentences."""
    old, new, found = result.old, result.new, []
    if flips := result.flips:
        count = f"{flips.count:,} of {counted(new.rows, 'decision')} flipped"
        found.append(f"{count} ({_percent(flips.share)}): {flips.ways}." if flips.count else f"{count}.")
        if (cuts := _thresholds(old, new))[0] != cuts[1]:
            found[0] += " The threshold went from {} to {}.".format(*cuts)
    rows = counted(new.rows, "row") if result.has_same_rows else f"{old.rows:,} old and {counted(new.rows, 'new row')}"
    found.append(f"Over {rows}, the mean {result.subject} went from {number(old.mean)} to {number(new.mean)}.")
    if moved := [each.feature for each in result.features if (each.psi or 0) > LARGE_PSI]:
        found.append(f"The population moved a lot (PSI over {LARGE_PSI}) in {listed(moved, 8)}.")
    return found


def how(result: Comparison) -> str:
    """Returns the method, the baseline and whether the sum holds, as sentences."""
    old, new, settings = result.old.method, result.new.method, result.settings
    method = old if old == new else f"{old} on the old side and {new} on the new, which alone may change some scores"
    method += ", with sampling" * ("samples" in settings)
    text = f"Method: {method}. Both sides are compared with {settings['compared_with']}."
    text += f" {approximate(settings['integral_error'])}" if "integral_error" in settings else ""
    verdict = "passed" if result.completeness.passed else "FAILED"
    return f"{text} Completeness {verdict}: residual {abs(result.completeness.residual):.2g}."


def shift_lines(result: Comparison, top: int) -> list[tuple[str, float]]:
    """Returns the terms of the shift: the first features, the rest as one, and the base. Rounding shows as zero."""
    shown, rest = result.features[:top], result.features[top:]
    lines = [(each.feature, each.shift) for each in shown]
    lines += [(f"({len(rest):,} more)", sum(each.shift for each in rest))] * bool(rest)
    return [(name, _cleared(result, shift)) for name, shift in (*lines, ("(base)", result.base_shift))]


def beside_shifts(result: Comparison, top: int) -> list[float]:
    """Returns the change or else the stability index of the first features. The steps of a series have neither."""
    shown = result.features[:top]
    changes = [_cleared(result, each.change) for each in shown if each.change is not None]
    return changes or [each.psi for each in shown if each.psi is not None]


def _cleared(result: Comparison, value: float) -> float:
    size = abs(result.old.mean) + abs(result.new.mean) + max(abs(each.change or 0) for each in result.features)
    return value if abs(value) > ROUNDING * size else 0.0


def tables(result: Comparison, top: int) -> Iterator[Listing]:
    if result.new.rates:
        yield _decisions(result.old, result.new)
    terms, beside = [*shift_lines(result, top), ("(total)", _cleared(result, result.shift))], beside_shifts(result, top)
    digits = Digits([shift for _, shift in terms] + beside * result.has_same_rows)
    extra = [digits.plain(each) if result.has_same_rows else f"{each:.3f}" for each in beside]
    extra += [""] * (len(terms) - len(extra))
    lines = [[name, digits.signed(shift), own] for (name, shift), own in zip(terms, extra, strict=True)]
    header, meaning = (
        ("change", "change is the mean absolute change of a row's score")
        if result.has_same_rows
        else ("PSI", f"a PSI under {MODERATE_PSI} is stable")
    )
    yield Listing(f"The shift by feature; {meaning}", ["feature", "shift", header], lines, "lrr")
    if result.flips and (examples := result.flips.examples):
        digits = Digits(each[side] for each in examples for side in ("old", "new"))
        headers = ["row", "decision", "old", "new", "scores that changed most"]
        yield Listing("Some of the flips", headers, [_example(each, digits) for each in examples], "llrrl")


def _decisions(old: Side, new: Side) -> Listing:
    names = sorted(new.rates, key=lambda name: -abs(new.rates[name] - old.rates[name]))[:MOST_RATES]
    lines = [[name, _percent(old.rates[name]), _percent(new.rates[name])] for name in new.rates if name in names]
    if old.threshold or new.threshold:
        lines.append(["(threshold)", *_thresholds(old, new)])
    most = f", for the {len(names)} that moved most" * (len(names) < len(new.rates))
    return Listing(f"The share of each decision{most}", ["decision", "old", "new"], lines, "lrr")


def _thresholds(*sides: Side) -> list[str]:
    return [f"{side.threshold or 0.5:.4g}" for side in sides]


def _percent(share: float) -> str:
    return f"{share:.1%}" if not 0 < share < 0.001 else f"{100 * share:.1g}%"


def _example(example: Record, digits: Digits) -> list[str]:
    def named(feature: Record) -> str:
        value = feature.get("input")
        text = "missing" if value is None else shortened(value, 20) if isinstance(value, str) else number(value)
        return f"{shortened(feature['feature'], 30)}{f' = {text}' * ('input' in feature)} ({feature['change']:+.3g})"

    row = str(example["row"]) + ("" if example["id"] is None else f" ({shortened(example['id'], 20)})")
    values = (digits.plain(example[side]) for side in ("old", "new"))
    return [row, f"{example['from']} to {example['to']}", *values, ", ".join(map(named, example["features"])) or "none"]


def as_table(result: Comparison, top: int, screen: Screen) -> bytes:
    page = Page(screen)
    page.heading(title(result), {})
    for sentence in findings(result):
        page.line(sentence)
    for listing in tables(result, top):
        page.line()
        page.line(f"{listing.caption}:", "dim")
        page.table(listing.headers, [listing.lines], listing.align)
    page.line()
    page.verdict(result.completeness.passed, how(result))
    return page.finish()


def _prose(text: str) -> str:
    """Returns a sentence as Markdown, in which only the words that need it are code."""
    return "".join(each if n % 2 else literal(each) for n, each in enumerate(re.split("(:? |'s )", text)))


def as_markdown(result: Comparison, top: int) -> bytes:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(literal, cells))} |"

    lines = [
        f"### nexplain compare: {_prose(title(result))}",
        "",
        *(f"- {_prose(each)}" for each in findings(result)),
    ]
    for listing in tables(result, top):
        rule = "|" + "".join("--:|" if letter == "r" else "---|" for letter in listing.align)
        lines += ["", f"**{listing.caption}**", "", line(listing.headers), rule, *map(line, listing.lines)]
    lines += ["", _prose(how(result)), *(f"\nWarning: {_prose(each.message)}" for each in result.warnings)]
    return "\n".join([*lines, ""]).encode()


def as_html(result: Comparison, top: int) -> str:
    def paragraphs(*texts: str) -> str:
        return f'<div class="{NO_FORMULAS}">{"".join(f"<p>{escape(text)}</p>" for text in texts)}</div>'

    shown = (
        html_table(
            each.caption, dict(zip(each.headers, zip(*each.lines, strict=True), strict=True)), (), len(each.lines)
        )
        for each in tables(result, top)
    )
    notes = (how(result), *(each.message for each in result.warnings), *result.notices)
    return paragraphs(*findings(result)) + "".join(shown) + paragraphs(*notes)
