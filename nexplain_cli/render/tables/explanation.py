"""One explained row for the terminal: its features or parts by size, with their bars and their sums."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from rich.cells import cell_len

from nexplain_cli.core.results.attributions import DROP, OPPOSITE, Attributions
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import option
from nexplain_cli.render.lines import SCORE_WORDS, largest_first, likeliest, raw_value, singly
from nexplain_cli.render.question import explained, row_question
from nexplain_cli.render.spans import AGAINST_SCORE, DROP_HEADING
from nexplain_cli.render.tables.page import COLUMN_WIDTH, Cell, Page, coloured, get_all, more
from nexplain_cli.render.text import Digits

MOST_TARGETS, MOST_RAGGED = 3, 12  # by part


def show_features(page: Page, row: Attributions, top: int) -> None:
    if len(row) > 1 and row.spans is None:
        return _show_targets(page, row, top)
    for one in singly(row):
        page.line(f"Explaining {explained(one)}")
        _show_scores(page, one, top, ["feature", "value"], partial(_labels, page, one), _sums(one))


def show_parts(page: Page, row: Attributions, top: int, show_input: Callable[[Page, Attributions], None]) -> None:
    """Shows target after target; of many, the most probable, or the first where they follow a text."""
    shown = row.take(slice(MOST_RAGGED)) if row.metadata.ragged else likeliest(row, MOST_TARGETS)
    for place, one in enumerate(singly(shown)):
        if place:
            page.line()
        page.line(f"Explaining {explained(one)}")
        show_input(page, one)
        sums = [("sum", one.scores.sum(axis=1)), *[("base", one.bases)] * (row.method != "grad-cam")]
        sums.append((row_question(one).quantity, one.values))
        _show_scores(page, one, top, [one.scored], partial(_part_label, page, one), sums)
    page.left_out(len(shown), len(row), "targets", get_all(first=f"Name one with {option('target')}"))


def _part_label(page: Page, row: Attributions, place: int) -> list[str]:
    if "box" in (part := row.parts[0][place]):
        return [page.start("x {0:g}-{2:g}, y {1:g}-{3:g}".format(*part["box"]), 26)]
    name = part["text"] if "text" in part else part["name"]
    is_of_either = "column" in part and row.settings.get("hold", "none") == "none"
    return [page.start(f"{name} ({part['column']})" if is_of_either else name, 26)]


def _labels(page: Page, row: Attributions, feature: int) -> list[str]:
    return [page.name(row.features[feature]), page.name(raw_value(row, feature), 10)]


def _sums(row: Attributions) -> list[tuple[str, Array]]:
    """Returns the lines under the scores."""
    totals = row.scores.sum(axis=1)
    if row.metadata.quantity == "label-free":
        wanted = row.values - row.bases
        return [("|f(x)|^2", row.values), ("b0", row.bases), ("|f(x)|^2 - b0", wanted), ("sum of scores", totals)]
    return [("base", row.bases), ("sum with base", row.bases + totals), (row_question(row).quantity, row.values)]


def _show_targets(page: Page, row: Attributions, top: int) -> None:
    """Shows them side by side; where they do not all fit, the most probable."""
    count = len(row)
    width = min(24, max(18, *map(len, row.features)))
    row = likeliest(row, fit := page.fitting(count, width + 11))
    shown, rest = largest_first(abs(row.scores).max(axis=0), top)
    digits = Digits([*row.scores[:, shown].ravel(), *row.bases, *row.values])
    lines = [(_labels(page, row, n), row.scores[:, n]) for n in shown]
    if len(rest):
        lines.append(([more(len(rest)), ""], row.scores[:, rest].sum(axis=1)))
    sides = [row_question(row, n).side for n in range(len(row))]
    body: list[list[Cell]] = [
        [*cells, *map(coloured, map(digits.signed, scores), scores * sides)] for cells, scores in lines
    ]
    sums = [[label, "", *map(digits.plain, values)] for label, values in _sums(row)]
    if row.probabilities is not None and row.metadata.quantity == "logit":
        sums.append(["probability", "", *(f"{probability:.4f}" for probability in row.probabilities)])
    names = [page.name(target, COLUMN_WIDTH) for target in row.targets]
    page.table(["feature", "value", *names], [body, sums], "br" + "r" * len(row))
    page.left_out(fit, count, "targets", get_all(first=f"Name one with {option('target')}"))
    if row.probabilities is not None:
        page.line()
        leaders = [
            [page.name(row.targets[n]), _strongest(page, row, scores), _strongest(page, row, -scores)]
            for n, scores in enumerate(row.scores)
        ]
        page.table(["class", "supported by", "opposed by"], [leaders], "bll")


def _strongest(page: Page, row: Attributions, scores: Array) -> str:
    names = [page.name(row.features[n]) for n in largest_first(scores, 3)[0] if scores[n] > 0]
    return ", ".join(names) or "nothing"


def _show_scores(
    page: Page,
    row: Attributions,
    top: int,
    columns: Sequence[str],
    labels: Callable[[int], list[str]],
    sums: Sequence[tuple[str, Array]],
) -> None:
    """`labels` gives a score's cells under `columns`, and `sums` are the lines beneath the scores."""
    asked, blanks = row_question(row), [""] * (len(columns) - 1)
    scores = row.scores[0, : len(row.names())]
    shown, rest = largest_first(abs(scores), top)
    lines = [(labels(n), scores[n], abs(scores[n])) for n in shown]
    if len(rest):
        lines.append(([more(len(rest)), *blanks], scores[rest].sum(), abs(scores[rest]).sum()))
    # Scores that do not add up to the value may be far smaller than it.
    ends, listed = [values[0] for _, values in sums], [line[1] for line in lines]
    digits, end_digits = [Digits([*listed, *ends])] * 2 if row.metadata.complete else [Digits(listed), Digits(ends)]
    total, largest = abs(scores).sum() or 1, max(map(abs, listed), default=0)
    is_sampled = row.errors is not None and row.errors.any()
    errors = [f"{error:.2g}" for error in row.errors[0, shown]] + [""] if row.errors is not None and is_sampled else []
    drops = _drops(row, shown, digits)
    used = max([14, *(cell_len(line[0][0]) for line in lines)]) + 26 + 12 * len(blanks) + 9 * bool(errors)
    used += (len(DROP_HEADING) + 2) * bool(drops)
    half = max(3, min(14, (page.screen.width - used) // 2 - 1))
    body: list[list[Cell]] = []
    for n, (cells, score, size) in enumerate(lines):
        bar = page.bar(score, largest, half, side=asked.side)
        body.append([*cells, digits.signed(score), *errors[n : n + 1], *drops[n : n + 1], f"{size / total:.1%}", bar])
    beneath = [[label, *blanks, end_digits.plain(values[0])] for label, values in sums]
    headers = [*columns, SCORE_WORDS[row.metadata.command], *["std err"][: len(errors)]]
    headers += [*[DROP_HEADING][: len(drops)], "share"]
    page.table([*headers, page.axis(asked, half)], [body, beneath], "b" + "r" * (len(headers) - 1) + "b")
    if any(cell.endswith("!") for cell in drops):
        page.line(f"! Deleting this {row.scored} alone has an effect {AGAINST_SCORE}.", "dim")


def _drops(row: Attributions, shown: Array, digits: Digits) -> list[str]:
    """Returns a cell for each line of scores, or none where no part was deleted."""
    if row.drops is None or np.isnan(row.drops[0, shown]).all():
        return []
    parts = (row.parts[0][n] for n in shown)
    cells = ["" if part[DROP] is None else digits.signed(part[DROP]) + " !"[part[OPPOSITE]] for part in parts]
    return [*cells, ""]
