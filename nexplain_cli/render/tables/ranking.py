"""Rankings for the terminal: over all rows, within groups with the gaps between them, and of pairs."""

from collections.abc import Mapping

import numpy as np
from rich.cells import cell_len

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.groups import Gap, ordered_groups, why_no_gap
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import option
from nexplain_cli.render.lines import (
    MOST_PULLS,
    gap_lines,
    largest_first,
    sizes_by_group,
    too_few,
    widest_gaps,
    with_the_rest,
)
from nexplain_cli.render.question import overall_question
from nexplain_cli.render.tables.page import COLUMN_WIDTH, Column, Page, get_all, more
from nexplain_cli.render.text import Digits, number

MOST_TARGETS, MOST_GAPS = 3, 6
MOST_PAIRED = 5


def show_ranking(page: Page, totals: Totals, top: int) -> None:
    if not totals.names:
        return page.line(f"There is no {_kind(totals)} to rank.")
    word, rankings = totals.metadata.score_word, totals.rankings()
    page.line(f"Ranking over {totals.extent}, by mean absolute {word}", "bold")
    if len(rankings) > 1:
        sizes = totals.mean_sizes()[: (fit := page.fitting(len(rankings), 25))]
        _show_sizes(page, totals, dict(zip(totals.targets, sizes, strict=False)), sizes.sum(axis=0), top, COLUMN_WIDTH)
        hint = f"Get all with {option('summary')} {option('format', 'csv')}."
        return page.left_out(fit, len(rankings), "targets", hint)
    if not totals.mixed and not totals.metadata.pooled:
        page.key(overall_question(totals))
    entries, rest = rankings[0][:top], rankings[0][top:]
    counts = ["count"][: totals.metadata.parts_vary]
    if rest:
        merged = {key: sum(entry[key] or 0 for entry in rest) for key in ("mean_abs", "mean", "share", *counts)}
        entries.append({**merged, "feature": more(len(rest))})
    column = {key: [entry[key] for entry in entries] for key in entries[-1]}
    digits, wider = Digits(column["mean_abs"]), _wider(totals)
    names = [page.start(name, 20 + wider) if counts else page.name(name) for name in column["feature"]]
    barred = column["mean_abs"][: top if counts else None]  # A whole vocabulary's sum would dwarf every word.
    page.columns(
        Column(_kind(totals), names, "b"),
        Column("count", map("{:,}".format, column["count"])) if counts else None,
        Column("mean abs", map(digits.plain, column["mean_abs"])),
        None if totals.mixed else Column("mean", map(digits.signed, column["mean"])),
        Column("share", map("{:.1%}".format, column["share"])),
        page.bars(barred, max(3, min(24, page.screen.width - 60 - wider)), signed=False),
    )
    if counts:
        _show_pulls(page, totals, top)


def _show_pulls(page: Page, totals: Totals, top: int) -> None:
    """The ranking favours common words. A rare one may still decide every text that has it."""
    asked = overall_question(totals)
    if asked.side and (entries := totals.pulls(min(top, MOST_PULLS))):
        means, wider = [entry["mean_when_present"] for entry in entries], _wider(totals)
        page.line()
        page.line("What pulls hardest each way, where it occurs", "bold")
        page.columns(
            Column(totals.scored, [page.start(entry["feature"], 20 + wider) for entry in entries], "b"),
            Column("count", [f"{entry['count']:,}" for entry in entries]),
            Column("mean when present", map(Digits(means).signed, means)),
            page.scores(means, 13 - wider // 2, asked),
        )
    elif totals.mixed:
        page.line(f"To see what pulls each way, name a class with {option('target')}.", "dim")
    if totals.has_long_texts:
        page.line(f"Long texts were scored by sentence. To rank their words, give {option('summary')}.", "dim")


def _show_sizes(page: Page, totals: Totals, sizes: Mapping[str, Array], order: Array, top: int, width: int) -> None:
    """Shows a column of mean sizes for each target or group in `sizes`, with the lines ranked by `order`."""
    shown, rest = largest_first(order, top)
    names = [page.name(totals.names[n]) for n in shown]
    lines, labels = with_the_rest(np.array(list(sizes.values())), names, shown, rest)
    digits = Digits(lines.ravel())
    columns = [Column(_kind(totals), labels, "b", [f"{totals.unit}s"] * bool(totals.groups))]
    for name, own in zip(sizes, lines, strict=True):
        counts = [f"{totals.groups[name].row_count:,}"] if totals.groups else []
        columns.append(Column(page.name(name, width), map(digits.plain, own), "r", counts))
    page.columns(*columns)


def _wider(totals: Totals) -> int:
    """Returns how many columns the names take from the bars, since sentences often begin alike."""
    return 16 * (totals.scored == "sentence")


def _kind(totals: Totals) -> str:
    kind = totals.scored
    return kind + " (down,across)" * (kind in ("patch", "pixel"))


def show_groups(page: Page, totals: Totals, top: int) -> None:
    for target in range(min(len(totals.targets), MOST_TARGETS)):
        _show_rankings(page, totals, target, top)
        page.line()
    page.left_out(MOST_TARGETS, len(totals.targets), "targets", f"Name one with {option('target')}.")
    if why := why_no_gap(totals):
        return page.line(why)
    gaps = widest_gaps(totals)
    for gap in gaps[:MOST_GAPS]:
        _show_gap(page, totals, gap, top)
        page.line()
    page.left_out(MOST_GAPS, len(gaps), "gaps", get_all("json"))
    page.line("This describes the model on these rows, not causes in the world.", "dim")


def _show_rankings(page: Page, totals: Totals, target: int, top: int) -> None:
    groups, metadata = ordered_groups(totals), totals.metadata
    name = "predicted" if totals.mixed else totals.targets[target][:40]
    page.line(f"Mean absolute {metadata.score_word} by {metadata.settings['group_by'][:40]} ({name})", "bold")
    widths = [max(COLUMN_WIDTH, cell_len(page.name(name))) for name in groups]  # A band's name is needed whole.
    labels = max(cell_len(page.name(name)) for name in (_kind(totals), f"{len(totals.names):,} more", *totals.names))
    all_fit = labels + sum(widths) + 2 * len(widths) <= page.screen.width
    fit = len(groups) if all_fit else page.fitting(len(groups), 25, max(widths))
    sizes = list(zip(groups, sizes_by_group(totals, target), strict=True))
    for some in (dict(sizes[first : first + fit]) for first in range(0, len(groups), fit)):
        _show_sizes(page, totals, some, totals.mean_sizes()[target], top, max(widths))


def _show_gap(page: Page, totals: Totals, gap: Gap, top: int) -> None:
    group, versus, lines = page.name(gap.group), page.name(gap.versus), gap_lines(gap, top)
    asked = overall_question(totals, gap.target)
    page.line(f"Gap in the {asked.subject}: {group} minus {versus}", "bold")
    page.line(f"Its mean is {number(gap.value)} for {group}, and {number(gap.versus_value)} for {versus}.")
    if doubt := too_few(totals, gap):
        page.line(doubt)
    scores = [score for _, score in lines]
    signed = Digits([gap.gap, *scores]).signed
    page.columns(
        Column(totals.metadata.scored, [page.name(name) for name, _ in lines], "b", ["sum", "gap"]),
        Column("part of gap", map(signed, scores), "r", [signed(gap.gap - gap.residual), signed(gap.gap)]),
        Column("share", [_percent(gap.share(score)) for score in scores]),
        page.scores(scores, 13, asked),
    )
    if gap.passed is not None:
        words = "add up" if gap.passed else "do NOT add up"
        page.verdict(gap.passed, f"The parts {words} to the gap: residual {abs(gap.residual):.2g}.")


def _percent(share: float | None) -> str:
    """Parts that cancel to a gap near 0 have no useful share."""
    return "" if share is None or abs(share) >= 100 else f"{share + 0.0:.1%}"


def show_pairs(page: Page, totals: Totals, top: int, row: Attributions | None = None) -> None:
    """`row` is the only one in `totals`, if it is given."""
    rankings = [ranking for ranking in totals.pair_rankings() if ranking]
    rounding = 1e-6 if totals.metadata.settings.get("dtype") == "float32" else 1e-13
    for target, ranking in enumerate(rankings[:MOST_PAIRED]):
        entries = [entry for entry in ranking[:top] if entry["share"] > rounding]
        over = "" if row else f" over {totals.extent}"
        page.line()
        page.line(f"Strongest pairs{over} ({ranking[0]['target'][:40]})", "bold")
        if not entries:
            page.line("No two features interact.")
            continue
        asked = overall_question(totals, ranking[0]["target"])
        if not totals.mixed:
            page.key(asked)
        column = {key: [entry[key] for entry in entries] for key in entries[0]}
        digits = Digits(column["mean_abs"])
        cells = [list(map(totals.names.index, column[key])) for key in ("feature", "other")]
        errors = None if row is None or row.interaction_errors is None else row.interaction_errors[target][tuple(cells)]
        page.columns(
            Column("feature", [page.name(name, 17) for name in column["feature"]], "b"),
            Column("with", [page.name(name, 17) for name in column["other"]], "b"),
            None if row else Column("mean abs", map(digits.plain, column["mean_abs"])),
            None if totals.mixed else Column("interaction" if row else "mean", map(digits.signed, column["mean"])),
            None if errors is None else Column("std err", map("{:.2g}".format, errors)),
            Column("share", map("{:.1%}".format, column["share"])),
            page.bars(column["mean"], 5, True, asked.side) if row else page.bars(column["mean_abs"], 10, False),
        )
        page.line(
            f"Each of the two scores holds this once. All pairs make {sum(each['share'] for each in ranking):.1%} "
            "of the matrix.",
            "dim",
        )
    page.left_out(MOST_PAIRED, len(rankings), "targets", get_all())
