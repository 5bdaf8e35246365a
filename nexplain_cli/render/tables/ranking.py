"""The ranking over all rows, for the terminal."""

from collections.abc import Mapping

import numpy as np

from nexplain_cli.core.results.totals import Totals
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import counted
from nexplain_cli.render.digits import Digits
from nexplain_cli.render.question import overall_question
from nexplain_cli.render.tables.explanation import TARGET_WIDTH, fitting
from nexplain_cli.render.tables.page import Cell, Page
from nexplain_cli.render.tables.waterfall import SCORE_WORDS, largest_first, with_the_rest


def show_ranking(page: Page, totals: Totals, top: int) -> None:
    if not totals.names:
        return page.line(f"There is no {_kind(totals)} to rank.")
    word, rankings = SCORE_WORDS[totals.metadata.command], totals.rankings()
    page.line(f"Ranking over {counted(totals.row_count, 'row')}, by mean absolute {word}", "bold")
    if len(rankings) > 1:
        sizes = totals.mean_sizes()[: (fit := fitting(page, len(rankings), 25))]
        show_sizes(page, totals, dict(zip(totals.targets, sizes, strict=False)), sizes.sum(axis=0), top)
        if fit < len(rankings):
            page.line(f"Showing {fit} of {len(rankings):,} targets. Get all with --summary --format csv.", "dim")
        return
    if not totals.mixed and not totals.metadata.pooled:
        page.key(overall_question(totals))
    entries, rest = rankings[0][:top], rankings[0][top:]
    counts = ["count"][: totals.metadata.schema.kind == "text"]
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
            page.bar(entry["mean_abs"], largest, max(3, min(24, page.screen.width - 60)), signed=False, side=0)
            if n < len(barred)
            else "",
        ]
        for n, entry in enumerate(entries)
    ]
    headers = [_kind(totals), *counts, "mean abs", *["mean"][:signed], "share", ""]
    page.table(headers, [body], "b" + "r" * (len(headers) - 2) + "b")


def show_sizes(
    page: Page, totals: Totals, sizes: Mapping[str, Array], order: Array, top: int, *sums: list[str]
) -> None:
    """Shows a column of mean sizes for each name in `sizes`, with the lines ranked by `order`."""
    shown, rest = largest_first(order, top)
    names = [page.name(totals.names[n]) for n in shown]
    columns, labels = with_the_rest(np.array(list(sizes.values())), names, shown, rest)
    digits = Digits(columns.ravel())
    body = [[label, *map(digits.plain, line)] for label, line in zip(labels, columns.T, strict=True)]
    headers = [_kind(totals), *(page.name(name, TARGET_WIDTH) for name in sizes)]
    page.table(headers, [body, sums], "b" + "r" * len(sizes))


def _kind(totals: Totals) -> str:
    kind = totals.metadata.settings.get("parts", "feature")
    return kind + " (down,across)" * (kind in ("patch", "pixel"))
