"""The ranking over all rows, for the terminal."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nexplain_cli.core.results.totals import Totals
from nexplain_cli.errors import counted
from nexplain_cli.render.digits import Digits
from nexplain_cli.render.tables.explanation import TARGET_WIDTH, fitting
from nexplain_cli.render.tables.page import Cell, Page
from nexplain_cli.render.tables.waterfall import (
    SCORE_WORDS,
    largest_first,
)


def show_ranking(page: Page, totals: Totals, top: int) -> None:
    rankings, kind = totals.rankings(), totals.metadata.settings.get("parts", "feature")
    if not totals.names:
        return page.line(f"There is no {kind} to rank.")
    word = SCORE_WORDS[totals.metadata.command]
    title = f"Ranking over {counted(totals.row_count, 'row')}, by mean absolute {word}"
    kind += " (down,across)" if kind in ("patch", "pixel") else ""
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
    fit = fitting(page, len(rankings), 25)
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
