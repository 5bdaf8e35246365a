"""One explained row for the terminal."""

from functools import partial

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.engine.arrays import Array
from nexplain_cli.render.digits import Digits, row_title
from nexplain_cli.render.question import explained, row_question
from nexplain_cli.render.tables.page import Cell, Page, coloured
from nexplain_cli.render.tables.parts import show_parts
from nexplain_cli.render.tables.scores import show_scores
from nexplain_cli.render.tables.trace import show_trace
from nexplain_cli.render.tables.waterfall import largest_first, likeliest, raw_value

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
        page.line(f"Explaining {explained(row)}")
        show_scores(page, row, top, ["feature", "value"], partial(_labels, page, row), _sums(row))
    else:
        _show_targets(page, row, top)
    residual = f"residual {abs(row.residuals).max():.2g}"
    if row.passed is None:
        page.line(f"Completeness is not checked: {row.method} does not promise it.", "dim")
    elif row.passed.all():
        page.verdict(True, f"Completeness passed: {residual}, tolerance {row.metadata.tolerance:g}.")
    else:
        page.verdict(False, f"Completeness FAILED: {residual}, tolerance {row.metadata.tolerance:g}.")


def _labels(page: Page, row: Attributions, feature: int) -> list[str]:
    return [page.name(row.features[feature]), page.name(raw_value(row, feature), 10)]


def _sums(row: Attributions) -> list[tuple[str, Array]]:
    """The lines under the scores."""
    totals = row.scores.sum(axis=1)
    if row.metadata.quantity == "label-free":
        wanted = row.values - row.bases
        return [("|f(x)|^2", row.values), ("b0", row.bases), ("|f(x)|^2 - b0", wanted), ("sum of scores", totals)]
    return [("base", row.bases), ("sum with base", row.bases + totals), (row_question(row).quantity, row.values)]


def fitting(page: Page, count: int, other_columns: int) -> int:
    return max(1, min(count, (page.screen.width - other_columns) // (TARGET_WIDTH + 2)))


def _show_targets(page: Page, row: Attributions, top: int) -> None:
    """Side by side; where they do not all fit, the most probable."""
    count = len(row)
    width = min(24, max(18, *map(len, row.features)))
    row = likeliest(row, fit := fitting(page, count, width + 11))
    shown, rest = largest_first(abs(row.scores).max(axis=0), top)
    digits = Digits([*row.scores[:, shown].ravel(), *row.bases, *row.values])
    lines = [(_labels(page, row, n), row.scores[:, n]) for n in shown]
    if len(rest):
        lines.append(([f"{len(rest):,} more (--top all)", ""], row.scores[:, rest].sum(axis=1)))
    sides = [row_question(row, n).side for n in range(len(row))]
    body: list[list[Cell]] = [
        [*cells, *map(coloured, map(digits.signed, scores), scores * sides)] for cells, scores in lines
    ]
    sums = [[label, "", *map(digits.plain, values)] for label, values in _sums(row)]
    if row.probabilities is not None and row.metadata.quantity == "logit":
        sums.append(["probability", "", *(f"{probability:.4f}" for probability in row.probabilities)])
    names = [page.name(target, TARGET_WIDTH) for target in row.targets]
    page.table(["feature", "value", *names], [body, sums], "br" + "r" * len(row))
    if fit < count:
        page.line(f"Showing {fit} of {count:,} targets. Name one with --target, or get all with --format csv.", "dim")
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
