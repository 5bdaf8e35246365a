"""One explained row for the terminal: its text or image, and its scores by size. Signs say the same as the colours."""

from collections.abc import Callable

import numpy as np
from rich.cells import cell_len
from rich.text import Text

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.explanations import DROP, OPPOSITE
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import option
from nexplain_cli.render.images import UNSIGNED, PatchMap
from nexplain_cli.render.lines import largest_first, likeliest, raw_value, singly, with_the_rest
from nexplain_cli.render.question import explained, row_question
from nexplain_cli.render.spans import AGAINST_SCORE, DROP_HEADING, largest_score, scored_texts
from nexplain_cli.render.tables.page import COLUMN_WIDTH, Column, Page, coloured, get_all, more
from nexplain_cli.render.text import Digits

MOST_TARGETS, MOST_RAGGED = 3, 12  # by part
SHADES = (0.08, 0.2, 0.6)  # the shares of the largest score at which the shades begin
# Oranges and blues, from pale to deep, under black letters, which suits a light and a dark terminal alike.
ORANGES, BLUES = ([f"color(16) on color({n})" for n in shades] for shades in ((223, 215, 208), (153, 117, 39)))
INDENT = "  "
MOST_CELLS = 16  # to a side
# From the lowest scores to the highest, and the shares of the largest at which the next mark begins.
MARKS, STEPS = ("==", "--", " .", "++", "##"), (-0.6, -0.25, 0.25, 0.6)


def show_features(page: Page, row: Attributions, top: int) -> None:
    if len(row) > 1 and row.spans is None:
        return _show_targets(page, row, top)
    for one in singly(row):
        page.line(f"Explaining {explained(one)}")
        _show_scores(page, one, top)


def show_parts(page: Page, row: Attributions, top: int, show_input: Callable[[Page, Attributions], None]) -> None:
    """Shows target after target; of many, the most probable, or the first where they follow a text."""
    shown = row.take(slice(MOST_RAGGED)) if row.metadata.ragged else likeliest(row, MOST_TARGETS)
    for place, one in enumerate(singly(shown)):
        if place:
            page.line()
        page.line(f"Explaining {explained(one)}")
        show_input(page, one)
        _show_scores(page, one, top)
    page.left_out(len(shown), len(row), "targets", get_all(first=f"Name one with {option('target')}"))


def _label(page: Page, row: Attributions, place: int) -> str:
    if row.row_parts is None:
        return page.name(row.features[place])
    if "box" in (part := row.parts[0][place]):
        return page.start("x {0:g}-{2:g}, y {1:g}-{3:g}".format(*part["box"]), 26)
    name = part["text"] if "text" in part else part["name"]
    is_of_either = "column" in part and row.settings.get("hold", "none") == "none"
    return page.start(f"{name} ({part['column']})" if is_of_either else name, 26)


def _values(page: Page, row: Attributions, shown: Array) -> Column | None:
    return Column("value", [page.name(raw_value(row, n), 10) for n in shown]) if row.row_parts is None else None


def _sums(row: Attributions) -> list[tuple[str, Array]]:
    """Returns the lines under the scores."""
    totals, value = row.scores.sum(axis=1), (row_question(row).quantity, row.values)
    if row.row_parts is not None:
        return [("sum", totals), *[("base", row.bases)] * (row.method != "grad-cam"), value]
    if row.metadata.quantity == "label-free":
        wanted = row.values - row.bases
        return [("|f(x)|^2", row.values), ("b0", row.bases), ("|f(x)|^2 - b0", wanted), ("sum of scores", totals)]
    return [("base", row.bases), ("sum with base", row.bases + totals), value]


def _show_targets(page: Page, row: Attributions, top: int) -> None:
    """Shows them side by side; where they do not all fit, the most probable."""
    count = len(row)
    width = min(24, max(18, *map(len, row.features)))
    row = likeliest(row, fit := page.fitting(count, width + 11))
    shown, rest = largest_first(abs(row.scores).max(axis=0), top)
    digits = Digits([*row.scores[:, shown].ravel(), *row.bases, *row.values])
    scores, labels = with_the_rest(row.scores, [_label(page, row, n) for n in shown], shown, rest, more)
    sums = {label: list(map(digits.plain, values)) for label, values in _sums(row)}
    if row.probabilities is not None and row.metadata.quantity == "logit":
        sums["probability"] = [f"{probability:.4f}" for probability in row.probabilities]
    columns = [Column("feature", labels, "b", sums), _values(page, row, shown)]
    for n, own in enumerate(scores):
        cells = map(coloured, map(digits.signed, own), own * row_question(row, n).side)
        columns.append(Column(page.name(row.targets[n], COLUMN_WIDTH), cells, "r", [each[n] for each in sums.values()]))
    page.columns(*columns)
    page.left_out(fit, count, "targets", get_all(first=f"Name one with {option('target')}"))
    if row.probabilities is not None:
        page.line()
        page.columns(
            Column("class", map(page.name, row.targets), "b"),
            Column("supported by", [_strongest(page, row, own) for own in row.scores], "l"),
            Column("opposed by", [_strongest(page, row, -own) for own in row.scores], "l"),
        )


def _strongest(page: Page, row: Attributions, scores: Array) -> str:
    names = [page.name(row.features[n]) for n in largest_first(scores, 3)[0] if scores[n] > 0]
    return ", ".join(names) or "nothing"


def _show_scores(page: Page, row: Attributions, top: int) -> None:
    every = row.scores[0, : len(row.names())]
    shown, rest = largest_first(abs(every), top)
    labels = [_label(page, row, n) for n in shown]
    (scores, sizes), labels = with_the_rest(np.stack([every, abs(every)]), labels, shown, rest, more)
    sums, ends = zip(*((label, values[0]) for label, values in _sums(row)), strict=True)
    # Scores that do not add up to the value may be far smaller than it.
    digits, end_digits = [Digits([*scores, *ends])] * 2 if row.metadata.complete else [Digits(scores), Digits(ends)]
    errors = [f"{error:.2g}" for error in row.errors[0, shown]] if row.errors is not None and row.errors.any() else []
    values, drops = _values(page, row, shown), drop_column(row, shown, digits.signed)
    used = max([14, *map(cell_len, labels)]) + 26 + 12 * bool(values) + 9 * bool(errors)
    used += (len(DROP_HEADING) + 2) * bool(drops)
    page.columns(
        Column("feature" if values else row.scored, labels, "b", sums),
        values,
        Column(row.metadata.score_word, map(digits.signed, scores), "r", map(end_digits.plain, ends)),
        Column("std err", errors) if errors else None,
        drops,
        Column("share", [f"{share:.1%}" for share in sizes / (sizes.sum() or 1)]),
        page.scores(scores, max(3, min(14, (page.screen.width - used) // 2 - 1)), row_question(row)),
    )
    if drops and any(row.parts[0][n][OPPOSITE] for n in shown):
        page.line(f"! Deleting this {row.scored} alone has an effect {AGAINST_SCORE}.", "dim")


def drop_column(row: Attributions, shown: Array, signed: Callable[[float], str]) -> Column | None:
    """Returns what deleting each of these parts does, or None if none of them was deleted."""
    if row.drops is None or np.isnan(row.drops[0, shown]).all():
        return None
    parts = (row.parts[0][n] for n in shown)
    cells = ["" if part[DROP] is None else signed(part[DROP]) + " !"[part[OPPOSITE]] for part in parts]
    return Column(DROP_HEADING, cells)


def show_words(page: Page, row: Attributions) -> None:
    texts = scored_texts(row)
    largest, side = largest_score(texts), row_question(row).side
    raising, lowering = (BLUES, ORANGES) if side < 0 else (ORANGES, BLUES)
    marks = dict.fromkeys(raising[1:], "+") | dict.fromkeys(lowering[1:], "-")
    for column, spans in texts.items():
        page.line()
        if len(texts) > 1:
            page.line(f"{page.name(column)}:", "dim")
        text = Text.assemble(*((span.text, _shade(span.score, largest, side)) for span in spans))
        for line in page.wrapped(text if spans else Text("(an empty text)", "dim"), len(INDENT)):
            page.styled(Text(INDENT) + line)
            if signs := _signs(line, marks):
                page.line(INDENT + signs, "dim")
    page.line()


def _shade(score: float | None, largest: float, side: int) -> str:
    if score is None:
        return "dim"
    level = sum(abs(score) >= step * largest for step in SHADES)
    return ["", *(BLUES if score * side < 0 else ORANGES)][level]


def _signs(line: Text, marks: dict[str, str]) -> str:
    signs = ""
    for start, end, style in line.spans:
        if sign := marks.get(str(style)):
            signs = signs.ljust(cell_len(line.plain[:start])) + sign * cell_len(line.plain[start:end])
    return signs


def show_map(page: Page, row: Attributions) -> None:
    patches, asked = PatchMap.of(row), row_question(row)
    cells = patches.coarse(MOST_CELLS)
    shares = cells / (abs(cells).max() or 1)
    page.line()
    for line in shares:
        marks = (coloured(MARKS[n], (n - len(MARKS) // 2) * asked.side) for n in np.searchsorted(STEPS, line))
        page.styled(Text.assemble("  ", *marks))
    low, high = [f"speak for {page.name(end)}" for end in asked.ends] or ["lower it", "raise it"]
    lowering = "" if row.method in UNSIGNED else f", == and -- {low}"
    place = f"x {patches.lefts[0]}-{patches.lefts[-1]}, y {patches.tops[0]}-{patches.tops[-1]}"
    page.line(f"  {place}: ## and ++ {high if asked.side else 'matter most'}{lowering}.", "dim")
    page.line()
