"""Results as short HTML tables, which Jupyter shows."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from itertools import repeat
from typing import Any

import numpy as np

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.errors import counted
from nexplain_cli.render.digits import number, row_title
from nexplain_cli.render.question import explained, how, overall_question, row_question, two_classes
from nexplain_cli.render.safe_text import shortened
from nexplain_cli.render.spans import largest_score, scored_texts
from nexplain_cli.render.tables.waterfall import FEATURES_SHOWN, approximate, largest_first, raw_value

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
        + "".join(f"<p>{escape(note)}</p>" for note in (*[f"Not shown: {rest}."] * bool(rest), *notes))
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


def attribution_html(result: Attributions, index: Any, order: Sequence[int], notices: Sequence[str]) -> str:
    """`index` labels the row numbers, if the data had one, and `order` is that of the features in the data."""
    notes = [*(each.message for each in result.warnings), *notices]
    if result.passed is not None:
        failures = int((~result.passed).sum())
        verdict = f"FAILED for {failures:,} of {len(result):,}" if failures else "passed"
        notes.insert(0, f"Completeness {verdict}: largest residual {abs(result.residuals).max():.2g}.")
    if result.integral_error:
        notes.insert(0, approximate(result.integral_error))
    if classes := two_classes(result.metadata):
        notes.insert(0, "Blue is towards {}, and orange towards {}.".format(*(shortened(each, 60) for each in classes)))
    if len(result) == 1 and result.metadata.schema.kind != "text":
        return _one(result, notes)
    rows = result.rows if result.ids is None else result.ids
    columns: dict[str, Any] = {"": rows if index is None else index[result.rows], "target": result.targets}
    columns |= {"value": result.values, "base": result.bases}
    first = result.take(slice(MOST_LINES))
    if first.reasons is not None:
        columns["reasons"] = [_reasons(each) for each in first.reasons]
    if result.metadata.has_parts:
        columns[f"by {result.settings['parts']}"] = [_parts(first, n) for n in range(len(first))]
    else:
        largest, sides = float(abs(first.scores).max()), [row_question(first, n).side for n in range(len(first))]
        for feature in order:
            name = result.features[feature]
            cells = map(_score, first.scores[:, feature].tolist(), repeat(largest), sides)
            columns[name + " " * (name in columns)] = list(cells) if len(columns) < MOST_COLUMNS else []
    return html_table(str(overall_question(result)), columns, [f"{how(result.metadata)}.", *notes])


def _one(row: Attributions, notes: list[str]) -> str:
    names = row.features if row.row_parts is None else [part.name for part in row.row_parts[0]]
    scores = row.scores[0, : len(names)]
    shown, _ = largest_first(abs(scores), len(names))
    asked, first = row_question(row), shown[:FEATURES_SHOWN].tolist()
    columns: dict[str, Any] = {row.settings.get("parts", "feature"): [names[n] for n in shown]}
    if row.row_parts is None:
        columns["value"] = [raw_value(row, n) for n in first]
    columns["score"] = [_score(scores[n], abs(scores).max(), asked.side) for n in first]
    ends = f"{row_title(row.rows[0], None if row.ids is None else row.ids[0])}: {explained(row)} goes from a base of "
    ends += f"{number(float(row.bases[0]))} to {number(float(row.values[0]))}. {how(row.metadata)}."
    reasons = [f"Reasons: {_reasons(each)}." for each in row.reasons or ()]
    return html_table(str(asked), columns, [ends, *reasons, *notes], FEATURES_SHOWN)


def _parts(rows: Attributions, index: int) -> Markup:
    """A text in its colours, or else the three largest parts."""
    assert rows.row_parts is not None
    side = row_question(rows, index).side
    if rows.metadata.schema.kind == "text":
        texts = scored_texts(rows, index)
        largest = largest_score(texts)
        return Markup(
            "<br>".join(
                "".join(escape(text) if score is None else _tinted(text, score, largest, side) for text, score in spans)
                for spans in texts.values()
            )
        )
    parts = rows.row_parts[index]
    scores = rows.scores[index, : len(parts)]
    shown, largest = largest_first(abs(scores), 3)[0], abs(scores).max()
    return Markup(" ".join(_tinted(f"{parts[n].name}: {scores[n]:+.3g}", scores[n], largest, side) for n in shown))
