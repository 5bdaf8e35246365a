"""Attributions for the terminal: a few rows in full, then the ranking and the check over all."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.explanations import LayerTrace
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.errors import counted, listed, option
from nexplain_cli.render.lines import FEATURES_SHOWN, first_rows, reason_value, singly
from nexplain_cli.render.question import approximate, explained, how, overall_question, title_of
from nexplain_cli.render.tables.page import Column, Page, Screen, get_all
from nexplain_cli.render.tables.ranking import show_groups, show_pairs, show_ranking
from nexplain_cli.render.text import Digits
from nexplain_cli.render.views import views_of

# The heading's words stand for these settings, or else they say nothing to a reader.
UNSHOWN = {"task", "target", "versus", "layer", "space", "at", "bias", "black_box", "similar_to", "parts", "grid"}
UNSHOWN |= {"compared_with", "baseline", "baseline_rows", "reasons", "group_by", "interactions", "similarity", "hold"}
UNSHOWN |= {"step", "answer", "answer_column", "screened_over", "from_trees", "threshold"}
UNITS_SHOWN = 12
TRACE_WIDTH = 9


class View(NamedTuple):
    top: int | None  # None for the default
    summary: bool
    most_rows: int  # shown in full; with more, only the first is


def attribution_table(blocks: Iterable[Attributions], totals: Totals, view: View, screen: Screen) -> bytes:
    rows: list[Attributions] = []
    for block in blocks:
        if wanted := view.most_rows + 1 - len(rows):
            rows += first_rows(block, wanted)
    metadata, page = totals.metadata, Page(screen)
    unshown = UNSHOWN | ({"samples"} if metadata.method == "integrated-gradients" else set())
    facts = {key: value for key, value in metadata.settings.items() if key not in unshown}
    page.heading(str(overall_question(totals)), facts, how(metadata))
    for note in metadata.notes:
        page.line(note)
    if not totals.count:
        page.line("No row has anything to explain.")
        return page.finish()
    top, has_reasons = view.top or FEATURES_SHOWN, "reasons" in metadata.settings
    # Each question has its own context, so a ranking of sentences would say little.
    is_by_row = has_reasons or (metadata.traces_sources and not view.summary and not totals.groups)
    shown = rows[: view.most_rows if is_by_row else 0 if view.summary else 1 if len(rows) > view.most_rows else None]
    for row in shown:
        page.line()
        is_of_row = row.predictions is not None and not metadata.ragged
        predicted = f": predicted {page.name(np.asarray(row.predictions)[0], 40)}" if is_of_row else ""
        page.line(title_of(row) + predicted, "bold")
        if has_reasons:
            for one in singly(row):
                _show_reasons(page, one)
        else:
            _show_row(page, row, view.top or views_of(metadata).top)
    if len(shown) < totals.rows_explained and not is_by_row:
        page.line()
        (show_groups if totals.groups and totals.names else show_ranking)(page, totals, top)
        show_pairs(page, totals, top)
    if totals.rows_explained > 1 or view.summary or has_reasons:
        page.line()
        _show_check(page, totals)
    if totals.integral_error:
        page.line(approximate(totals.integral_error))
    if shown:
        page.left_out(len(shown), totals.rows_explained, "rows", get_all(first=f"Choose others with {option('rows')}"))
    return page.finish()


def _show_row(page: Page, row: Attributions, top: int) -> None:
    if row.traces is not None:
        _show_trace(page, row.traces[0], row.features)
    views_of(row.metadata).show_scores(page, row, top)
    _show_check(page, row.totals, is_one_row=True)
    show_pairs(page, row.totals, top, row)


def _show_check(page: Page, totals: Totals, is_one_row: bool = False) -> None:
    if not totals.metadata.complete:
        return page.line(f"Completeness is not checked: {totals.metadata.method} does not promise it.", "dim")
    failed = f"{totals.failures:,} of {counted(totals.count, 'explanation')} (rows {listed(totals.failed_rows, 5)})"
    where = ":" if is_one_row else f" on {failed if totals.failures else totals.extent}: largest"
    measured = f"residual {totals.max_residual:.2g}, tolerance {totals.metadata.tolerance:g}"
    page.verdict(not totals.failures, f"Completeness {'FAILED' if totals.failures else 'passed'}{where} {measured}.")


def _show_reasons(page: Page, row: Attributions) -> None:
    if not (reasons := (row.reasons or [[]])[0]):
        return page.line(f"Nothing raises {explained(row)}.")
    page.line(f"What most raises {explained(row)}")
    scores = [reason["score"] for reason in reasons]
    page.columns(
        Column("", map(str, range(1, len(reasons) + 1))),
        Column("reason", [page.name(reason["feature"]) for reason in reasons], "b"),
        Column("value", [page.name(reason_value(row, reason), 14) for reason in reasons]),
        Column(row.metadata.score_word, map(Digits(scores).signed, scores)),
        Column("text", [reason["text"] or "" for reason in reasons], "l") if "text" in reasons[0] else None,
    )


def _show_trace(page: Page, layers: Sequence[LayerTrace], features: Sequence[str]) -> None:
    """Shows Algorithm 1 layer by layer, as the paper works its example."""
    fit = max(1, (page.screen.width - 32) // (TRACE_WIDTH + 2))
    # Where not all fit: the features that matter most at the output.
    columns = np.sort(np.argsort(-abs(layers[-1].contributions).sum(axis=0), kind="stable")[:fit])
    names = [page.name(features[n], TRACE_WIDTH) for n in columns]
    for index, layer in enumerate(layers):
        sums, outputs, rates, matrix = (each[:UNITS_SHOWN] for each in layer[1:])
        digits, plain = Digits([*sums, *outputs]), Digits(matrix[:, columns].ravel()).plain
        page.line()
        page.line(f"Layer {index} ({page.name(layer.layer)}): rate = output / weighted sum; then the contributions")
        page.columns(
            Column("unit", map(str, range(len(sums)))),
            Column("sum", map(digits.plain, sums)),
            Column("output", map(digits.plain, outputs)),
            Column("rate", map(Digits(rates).plain, rates)),
            *(Column(name, map(plain, matrix[:, n])) for name, n in zip(names, columns, strict=True)),
        )
        if len(sums) < len(layer.sums) or len(columns) < len(features):
            shown = f"{len(sums)} of {len(layer.sums):,} units, {len(columns)} of {len(features):,} features"
            page.line(f"{shown}. {get_all('json')}", "dim")
    page.line()
