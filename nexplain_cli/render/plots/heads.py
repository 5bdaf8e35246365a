"""A transformer's scores as a map of blocks by heads, with the MLPs and the embeddings beside them."""

import re
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import counted
from nexplain_cli.render.lines import largest_first, singly
from nexplain_cli.render.plots.canvas import FAINT, INK, SIGNED, colour_key, figure, name_ends
from nexplain_cli.render.question import Question, explained, overall_question, row_question, title_of
from nexplain_cli.render.text import shortened, showing

MOST_MAPS, MOST_WRITTEN = 3, 8
CELL_INCHES = 0.4


def head_maps(kept: Attributions, totals: Totals, summary: bool, about: str) -> Figure:
    """Draws a few explanations one by one, and otherwise their mean."""
    if summary or totals.count > MOST_MAPS:
        about += showing(MOST_MAPS, len(totals.targets), "targets")
        asked = [overall_question(totals, None if totals.mixed else each) for each in totals.targets[:MOST_MAPS]]
        titles = [(f"Mean of {counted(totals.row_count, 'explanation')}", each.subject) for each in asked]
        lines = totals.means()[:MOST_MAPS]
    else:
        rows, lines = singly(kept), kept.scores
        asked, titles = list(map(row_question, rows)), [(title_of(row), explained(row)) for row in rows]
    grids = [_grid(totals.names, line) for line in lines]
    height, width = np.maximum(CELL_INCHES * np.add(grids[0].shape, (4.5, 3)), (3, 5))
    canvas = figure(width * len(grids), height, str(overall_question(totals)), about)
    panels = canvas.subplots(1, len(grids), squeeze=False)[0]
    for axes, grid, question, title in zip(panels, grids, asked, titles, strict=True):
        _draw(axes, grid, question)
        axes.set_title("\n".join(shortened(line, round(11 * width)) for line in title))
    return canvas


def _grid(names: Sequence[str], scores: Array) -> Array:
    """Returns (1 + blocks, heads + 1). The embeddings come first, above the MLPs, and other cells are NaN."""
    numbers = [[int(number) for number in re.findall(r"\d+", name)] for name in names]
    lines, columns = np.array([[*each, -1, -1][:2] for each in numbers]).T
    grid = np.full((lines.max() + 2, columns.max() + 2), np.nan)
    grid[lines + 1, columns] = scores
    return grid


def _draw(axes: Axes, grid: Array, asked: Question) -> None:
    limit = float(np.nanmax(abs(grid))) or 1
    colours = SIGNED if asked.side > 0 else SIGNED.reversed()
    mesh = axes.pcolor(np.ma.masked_invalid(grid), cmap=colours, vmin=-limit, vmax=limit, edgecolors=FAINT)
    for place in largest_first(np.nan_to_num(abs(grid)).ravel(), min(MOST_WRITTEN, np.isfinite(grid).sum()))[0]:
        line, column = divmod(place, grid.shape[1])
        text = f"{grid[line, column]:+.{1 + (limit < 3)}f}"
        ink = "white" if abs(grid[line, column]) > 0.7 * limit else INK
        axes.text(column + 0.5, line + 0.5, text, ha="center", va="center", size=7, color=ink)
    blocks, heads = (list(map(str, range(count - 1))) for count in grid.shape)
    axes.set_yticks(np.arange(len(grid)) + 0.5, ["embeddings", *blocks])
    axes.set_xticks(np.arange(grid.shape[1]) + 0.5, [*heads, "MLP"])
    axes.set(xlabel="head", ylabel="block", ylim=(len(grid), 0))
    axes.axvline(len(heads), color=INK, lw=0.8)
    bar = colour_key(axes.figure, mesh, "contribution", ax=axes, location="bottom", fraction=0.04, aspect=30)
    name_ends(bar.ax, asked)
