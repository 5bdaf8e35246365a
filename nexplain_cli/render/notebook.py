"""Results as short HTML tables, which Jupyter shows."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from itertools import repeat
from typing import Any

import numpy as np

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.errors import counted
from nexplain_cli.render.lines import FEATURES_SHOWN, largest_first, raw_value, singly
from nexplain_cli.render.question import (
    approximate,
    explained,
    how,
    overall_question,
    row_question,
    title_of,
    two_classes,
)
from nexplain_cli.render.spans import Span, drops_in_words, largest_score
from nexplain_cli.render.text import number, shortened
from nexplain_cli.render.views import views_of

MOST_LINES, MOST_COLUMNS = 10, 16
ROUNDING = 1e-13  # of the largest score
TINTS = {1: "213,94,0", -1: "0,114,178", 0: "0,158,115"}  # as in the plots
NO_FORMULAS = "tex2jax_ignore mathjax_ignore"  # or two $ in users' text would make one


class Markup(str):
    """Already escaped."""


def html_table(
    title: str, columns: Mapping[str, Sequence[Any] | Any], notes: Iterable[str], most: int = MOST_LINES
) -> str:
    names, count = list(columns)[:MOST_COLUMNS], len(next(iter(columns.values())))
    lines = ("".join(f"<td>{_cell(columns[name][n])}</td>" for name in names) for n in range(min(count, most)))
    left_out = ((count - most, "more line"), (len(columns) - len(names), "more column"))
    rest = " and ".join(counted(*each) for each in left_out if each[0] > 0)
    return (
        f'<div class="{NO_FORMULAS}"><p><strong>{escape(title)}</strong></p><table><thead><tr>'
        + "".join(f"<th>{_cell(name)}</th>" for name in names)
        + f"</tr></thead><tbody>{''.join(f'<tr>{line}</tr>' for line in lines)}</tbody></table>"
        + "".join(
            f"<p>{escape(note)}</p>"
            for note in (*[f"Not shown: {rest}. to_frame() has them all."] * bool(rest), *notes)
        )
        + "</div>"
    )


def _cell(value: Any) -> str:
    if isinstance(value, Markup):
        return value
    if value is None or value is np.ma.masked:
        return ""
    return number(float(value)) if isinstance(value, float | np.floating) else escape(shortened(str(value), 80))


def _tinted(text: str, score: float, largest: float, side: int) -> Markup:
    colour = f"rgba({TINTS[side if score > 0 else -side]},{0.55 * abs(score) / (largest or 1):.2f})"
    return Markup(f'<span style="background:{colour};padding:1px" title="{score:+.4g}">{escape(text)}</span>')


def _score(score: float, largest: float, side: int) -> Markup:
    return _tinted(f"{score:+.4g}" if abs(score) > ROUNDING * largest else "0", score, largest, side)


def _reasons(reasons: Sequence[Mapping[str, Any]]) -> str:
    return "; ".join(each.get("text") or each["feature"] for each in reasons) or "none"


def attribution_html(result: Attributions) -> str:
    views, index = views_of(result.metadata), result.origin.index
    notes = [*(each.message for each in result.warnings), *result.notices]
    if result.passed is not None:
        failures = int((~result.passed).sum())
        verdict = f"FAILED for {failures:,} of {len(result):,}" if failures else "passed"
        notes.insert(0, f"Completeness {verdict}: largest residual {abs(result.residuals).max(initial=0):.2g}.")
    if result.integral_error:
        notes.insert(0, approximate(result.integral_error))
    if classes := two_classes(result.metadata):
        notes.insert(0, "Blue is towards {}, and orange towards {}.".format(*(shortened(each, 60) for each in classes)))
    if len(result) == 1 and not views.prints_inputs:
        return _one(result, views.by_part, notes)
    rows = result.rows if result.ids is None else result.ids
    columns: dict[str, Any] = {"": rows if index is None else index[result.rows], "target": result.targets}
    columns |= {"value": result.values, "base": result.bases}
    first = result.take(slice(MOST_LINES))
    if first.reasons is not None:
        columns["reasons"] = [_reasons(each) for each in first.reasons]
    if views.by_part:
        columns[f"by {first.scored}"] = [_coloured(views.spans(row), row) for row in singly(first)]
    else:
        largest = float(abs(first.scores).max(initial=0))
        sides = [row_question(first, n).side for n in range(len(first))]
        for feature in result.features_as_in_data()[0]:
            name = result.features[feature]
            cells = map(_score, first.scores[:, feature].tolist(), repeat(largest), sides)
            columns[name + " " * (name in columns)] = list(cells) if len(columns) < MOST_COLUMNS else []
    return html_table(str(overall_question(result)), columns, [f"{how(result.metadata)}.", *notes])


def _one(row: Attributions, by_part: bool, notes: list[str]) -> str:
    names = row.names()
    scores = row.scores[0, : len(names)]
    shown, _ = largest_first(abs(scores), len(names))
    asked, first = row_question(row), shown[:FEATURES_SHOWN].tolist()
    columns: dict[str, Any] = {row.scored: [names[n] for n in shown]}
    if not by_part:
        columns["value"] = [raw_value(row, n) for n in first]
    columns["score"] = [_score(scores[n], abs(scores).max(), asked.side) for n in first]
    ends = f"{title_of(row)}: {explained(row)} goes from a base of "
    ends += f"{number(float(row.bases[0]))} to {number(float(row.values[0]))}. {how(row.metadata)}."
    reasons = [f"Reasons: {_reasons(each)}." for each in row.reasons or ()]
    return html_table(str(asked), columns, [ends, *reasons, *notes], FEATURES_SHOWN)


def _coloured(texts: dict[str, list[Span]], row: Attributions) -> Markup:
    largest, side = largest_score(texts), row_question(row).side
    lines = (
        "".join(escape(text) if score is None else _tinted(text, score, largest, side) for text, score in spans)
        for spans in texts.values()
    )
    drops = [f"<small>{escape(' '.join(words))}</small>"] if (words := drops_in_words(row)) else []
    return Markup("<br>".join([*lines, *drops]))
