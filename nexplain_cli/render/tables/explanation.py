"""One explained row for the terminal."""

import numpy as np

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.engine.arrays import Array
from nexplain_cli.render.digits import Digits, row_title
from nexplain_cli.render.tables.page import Cell, Page, coloured
from nexplain_cli.render.tables.parts import show_parts
from nexplain_cli.render.tables.trace import show_trace
from nexplain_cli.render.tables.waterfall import (
    SCORE_WORDS,
    explained,
    largest_first,
    raw_value,
    target_label,
)

TARGET_WIDTH = 11


def show_row(page: Page, row: Attributions, top: int) -> None:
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


def fitting(page: Page, count: int, other_columns: int) -> int:
    return max(1, min(count, (page.screen.width - other_columns) // (TARGET_WIDTH + 2)))


def _show_targets(page: Page, row: Attributions, top: int) -> None:
    """Side by side; where they do not all fit, the most probable."""
    count = len(row)
    width = min(24, max(18, *map(len, row.features)))
    if (fit := fitting(page, count, width + 11)) < count:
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
