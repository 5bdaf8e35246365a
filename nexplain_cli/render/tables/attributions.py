"""Attributions for the terminal: a few rows in full, then the ranking and the check over all."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli.core.results.attributions import Attributions, Totals
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import counted, listed
from nexplain_cli.render.digits import Digits, row_title
from nexplain_cli.render.tables.page import Cell, Page, Screen, coloured
from nexplain_cli.render.tables.parts import show_parts
from nexplain_cli.render.tables.trace import show_trace
from nexplain_cli.render.tables.waterfall import (
    FEATURES_SHOWN,
    SCORE_WORDS,
    explained,
    largest_first,
    raw_value,
    target_label,
)

TITLES = {"contrib": "Contributions", "feature-importance": "Feature importance"}
TARGET_WIDTH = 11


class View(NamedTuple):
    top: int | None  # None for the default
    summary: bool
    most_rows: int  # shown in full; with more, only the first is


def attribution_table(blocks: Iterable[Attributions], totals: Totals, view: View, screen: Screen) -> bytes:
    rows: list[Attributions] = []
    for block in blocks:
        if wanted := view.most_rows + 1 - len(rows):
            rows += [block.take(block.rows == row) for row in np.unique(block.rows)[:wanted]]
    metadata, page = totals.metadata, Page(screen)
    unshown = ("task", "samples") if metadata.method == "integrated-gradients" else ("task",)
    facts = {key: value for key, value in metadata.settings.items() if key not in unshown}
    page.heading(f"{TITLES[metadata.command]}: {metadata.task} model, {metadata.method}", facts)
    for note in metadata.notes:
        page.line(note)
    shown = [] if view.summary else rows if len(rows) <= view.most_rows else rows[:1]
    top = view.top or FEATURES_SHOWN
    for row in shown:
        page.line()
        _show_row(page, row, top)
    if len(shown) < totals.row_count:
        page.line()
        _show_ranking(page, totals, top)
    if totals.row_count > 1 or view.summary:
        page.line()
        _show_check(page, totals)
    if totals.integral_error:
        page.line(
            f"The integral is approximate: its estimated error is {100 * totals.integral_error:.2g}% of the scores."
        )
    if shown and len(shown) < totals.row_count:
        page.line(
            f"Showing 1 of {totals.row_count:,} rows. Choose others with --rows, or get all with --format csv.", "dim"
        )
    return page.finish()


def _show_row(page: Page, row: Attributions, top: int) -> None:
    title = row_title(row.rows[0], None if row.ids is None else row.ids[0])
    if row.predictions is not None:
        title += f": predicted {page.name(row.predictions[0], 40)}"
    page.line(title, "bold")
    if row.traces is not None:
        show_trace(page, row.traces[0], row.features)
    if row.metadata.has_parts:
        show_parts(page, row, top)
    elif len(row) == 1:
        _show_one_target(page, row, top)
    else:
        _show_targets(page, row, top)
    residual = f"residual {abs(row.residuals).max():.2g}"
    if row.passed is None:
        page.line(f"Completeness is not checked: {row.method} does not promise it.", "dim")
    elif row.passed.all():
        page.verdict(True, f"Completeness passed: {residual}, tolerance {row.metadata.tolerance:g}.")
    else:
        page.verdict(False, f"Completeness FAILED: {residual}, tolerance {row.metadata.tolerance:g}.")


def _show_one_target(page: Page, row: Attributions, top: int) -> None:
    scores = row.scores[0]
    shown, rest = largest_first(abs(scores), top)
    lines = [(page.name(row.features[n]), page.name(raw_value(row, n), 10), scores[n], abs(scores[n])) for n in shown]
    if len(rest):
        lines.append((f"{len(rest):,} more (--top all)", "", scores[rest].sum(), abs(scores[rest]).sum()))
    digits = Digits([*(line[2] for line in lines), row.bases[0], row.values[0]])
    total, largest = abs(scores).sum() or 1, max(abs(line[2]) for line in lines)
    errors = [] if row.errors is None else [f"{error:.2g}" for error in row.errors[0, shown]] + [""]
    used = max(14, *(len(line[0]) for line in lines)) + 38 + 9 * bool(errors)
    side = max(3, min(14, (page.screen.width - used) // 2 - 1))
    body: list[list[Cell]] = [
        [name, value, digits.signed(score), *errors[n : n + 1], f"{size / total:.1%}", page.bar(score, largest, side)]
        for n, (name, value, score, size) in enumerate(lines)
    ]
    sums = [[label, "", digits.plain(values[0])] for label, values in _sums(row)]
    page.line(f"Explaining {explained(row)}")
    headers = ["feature", "value", SCORE_WORDS[row.metadata.command], *["std err"][: len(errors)], "share", ""]
    page.table(headers, [body, sums], "b" + "r" * (len(headers) - 2) + "b")


def _sums(row: Attributions) -> list[tuple[str, Array]]:
    """The lines under the scores."""
    totals = row.scores.sum(axis=1)
    if row.metadata.quantity == "label-free":
        wanted = row.values - row.bases
        return [("|f(x)|^2", row.values), ("b0", row.bases), ("|f(x)|^2 - b0", wanted), ("sum of scores", totals)]
    return [("base", row.bases), ("sum with base", row.bases + totals), (row.metadata.quantity, row.values)]


def _fitting(page: Page, count: int, other_columns: int) -> int:
    return max(1, min(count, (page.screen.width - other_columns) // (TARGET_WIDTH + 2)))


def _show_targets(page: Page, row: Attributions, top: int) -> None:
    """Side by side; where they do not all fit, the most probable."""
    count = len(row)
    width = min(24, max(18, *map(len, row.features)))
    if (fit := _fitting(page, count, width + 11)) < count:
        likely = np.arange(count) if row.probabilities is None else np.argsort(-row.probabilities, kind="stable")
        row = row.take(likely[:fit])
    shown, rest = largest_first(abs(row.scores).max(axis=0), top)
    digits = Digits([*row.scores[:, shown].ravel(), *row.bases, *row.values])
    body: list[list[Cell]] = [
        [
            page.name(row.features[n]),
            page.name(raw_value(row, n), 10),
            *(coloured(digits.signed(score), score) for score in row.scores[:, n]),
        ]
        for n in shown
    ]
    if len(rest):
        body.append(
            [
                f"{len(rest):,} more (--top all)",
                "",
                *(coloured(digits.signed(score), score) for score in row.scores[:, rest].sum(axis=1)),
            ]
        )
    sums = [[label, "", *map(digits.plain, values)] for label, values in _sums(row)]
    if row.probabilities is not None and row.metadata.quantity == "logit":
        sums.append(["probability", "", *(f"{probability:.4f}" for probability in row.probabilities)])
    names = [page.name(target, TARGET_WIDTH) for target in row.targets]
    page.table(["feature", "value", *names], [body, sums], "br" + "r" * len(row))
    if fit < count:
        page.line(f"Showing {fit} of {count:,} targets. Name one with --target, or get all with --format csv.", "dim")
    if row.probabilities is not None:
        page.line()
        sides = [
            [page.name(target_label(row, n)), _strongest(page, row, scores), _strongest(page, row, -scores)]
            for n, scores in enumerate(row.scores)
        ]
        page.table(["class", "supported by", "opposed by"], [sides], "bll")


def _strongest(page: Page, row: Attributions, scores: Array) -> str:
    names = [page.name(row.features[n]) for n in largest_first(scores, 3)[0] if scores[n] > 0]
    return ", ".join(names) or "nothing"


def _show_ranking(page: Page, totals: Totals, top: int) -> None:
    rankings, kind = totals.rankings(), totals.metadata.settings.get("parts", "feature")
    if not totals.names:
        return page.line(f"There is no {kind} to rank.")
    word = SCORE_WORDS[totals.metadata.command]
    title = f"Ranking over {counted(totals.row_count, 'row')}, by mean absolute {word}"
    if len(rankings) > 1:
        page.line(title, "bold")
        return _show_rankings(page, rankings, top, kind)
    page.line(f"{title} ({rankings[0][0]['target'][:40]})", "bold")
    entries, rest = rankings[0][:top], rankings[0][top:]
    counts = ["count"][: totals.metadata.layout.medium == "text"]
    if rest:
        merged = {key: sum(entry[key] or 0 for entry in rest) for key in ("mean_abs", "mean", "share", *counts)}
        entries.append({**merged, "feature": f"{len(rest):,} more (--top all)"})
    digits, signed = Digits(entry["mean_abs"] for entry in entries), entries[0]["mean"] is not None
    barred = entries[:top] if counts else entries  # a whole vocabulary's sum would dwarf every word
    largest = max(entry["mean_abs"] for entry in barred)
    body: list[list[Cell]] = [
        [
            page.start(entry["feature"], 20) if counts else page.name(entry["feature"]),
            *(f"{entry[key]:,}" for key in counts),
            digits.plain(entry["mean_abs"]),
            *([digits.signed(entry["mean"])] if signed else []),
            f"{entry['share']:.1%}",
            page.bar(entry["mean_abs"], largest, max(3, min(24, page.screen.width - 60)), signed=False)
            if n < len(barred)
            else "",
        ]
        for n, entry in enumerate(entries)
    ]
    headers = [kind, *counts, "mean abs", *["mean"][:signed], "share", ""]
    page.table(headers, [body], "b" + "r" * (len(headers) - 2) + "b")


def _show_rankings(page: Page, rankings: Sequence[list[dict[str, Any]]], top: int, kind: str) -> None:
    fit = _fitting(page, len(rankings), 25)
    by_feature = [{entry["feature"]: entry["mean_abs"] for entry in ranking} for ranking in rankings[:fit]]
    names = list(by_feature[0])
    sizes = np.array([[column[name] for name in names] for column in by_feature])
    shown, rest = largest_first(sizes.sum(axis=0), top)
    lines = [(page.name(names[n]), sizes[:, n]) for n in shown]
    if len(rest):
        lines.append((f"{len(rest):,} more (--top all)", sizes[:, rest].sum(axis=1)))
    digits = Digits(sizes.ravel())
    headers = [kind, *(page.name(ranking[0]["target"], TARGET_WIDTH) for ranking in rankings[:fit])]
    page.table(headers, [[[name, *map(digits.plain, values)] for name, values in lines]], "b" + "r" * fit)
    if fit < len(rankings):
        page.line(f"Showing {fit} of {len(rankings):,} targets. Get all with --summary --format csv.", "dim")


def _show_check(page: Page, totals: Totals) -> None:
    if not totals.metadata.complete:
        return page.line(f"Completeness is not checked: {totals.metadata.method} does not promise it.", "dim")
    measured = f"largest residual {totals.max_residual:.2g}, tolerance {totals.metadata.tolerance:g}"
    if totals.failures:
        where = f"{totals.failures:,} of {counted(totals.count, 'explanation')}"
        page.verdict(False, f"Completeness FAILED on {where} (rows {listed(totals.failed_rows, 5)}): {measured}.")
    else:
        page.verdict(True, f"Completeness passed on {counted(totals.row_count, 'row')}: {measured}.")
