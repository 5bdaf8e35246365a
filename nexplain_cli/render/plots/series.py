"""A series over time: a panel for each variable, with its scores beneath it."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.core.steps import Series, step_names
from nexplain_cli.engine.arrays import Array
from nexplain_cli.media.series import VALUES
from nexplain_cli.render.lines import first_rows, largest_first, likeliest, singly
from nexplain_cli.render.plots.canvas import INK, MUTED, SIZE, figure, name_ends, signed_colours
from nexplain_cli.render.question import Question, explained, overall_question, row_question, title_of
from nexplain_cli.render.text import shortened, showing

MOST_ROWS, MOST_VARIABLES, TICKS = 3, 8, 5


def over_time(kept: Attributions, totals: Totals, series: Series, about: str) -> Figure:
    if len(kept) > MOST_ROWS:
        kept = Attributions.join([likeliest(row, 1) for row in first_rows(kept, MOST_ROWS)])
        about += " Leading targets."
    rows, parts = singly(kept), kept.settings.get("parts")
    scores = [_scores(row, series) for row in rows]
    sizes = np.zeros(len(series.variables)) + sum(abs(each).sum(axis=0) for each in scores)
    shown, about = largest_variables(sizes, about)
    # The columns of scores beneath each signal.
    beneath = [[n] if parts in (None, VALUES) else [0] * (parts == "step" and n == shown[-1]) for n in shown]
    heights = [height for own in beneath for height in (1.0, *[0.7] * len(own))]
    titles = [f"{title_of(row, with_prediction=True)}\n{shortened(explained(row), 60)}\n" for row in rows]
    about = f"{title_of(kept, with_prediction=True)}: {explained(kept)}. {about}" if len(rows) == 1 else about
    canvas = figure(4 + 4.5 * len(rows), 1.15 * sum(heights) + 0.7, str(overall_question(totals)), about)
    grid = canvas.subplots(len(heights), len(rows), sharex="col", sharey="row", squeeze=False, height_ratios=heights)
    limit = 1.1 * max(float(abs(each).max()) for each in scores) or 1
    for column, row, own, heading in zip(grid.T, rows, scores, titles, strict=True):
        window, panels, asked = series.window(row.inputs[0]), iter(column), row_question(row)
        for variable, below in zip(shown, beneath, strict=True):
            total = "" if parts == "step" else f": {own[:, variable].sum():+.3g} in all"
            (axes := next(panels)).plot(window[:, variable], color=INK, lw=1.3, marker="." * (len(window) <= 60))
            first = heading if len(rows) > 1 and variable == shown[0] else ""
            axes.set_title(first + shortened(series.variables[variable], 40) + total)
            axes.grid(axis="y")
            for place in below:
                _bars(next(panels), own[:, place], limit, "step's score" if parts == "step" else "score", asked)
        time_axis(column[-1], step_names(len(window)) if row.steps is None else row.steps[0].tolist())
    return canvas


def _scores(row: Attributions, series: Series) -> Array:
    """Returns (steps, variables), with one line or one column where they are summed."""
    scores, parts, width = row.scores[0], row.settings.get("parts"), len(series.variables)
    if parts is None:
        return scores[series.grid]
    scores = scores[: len(row.parts[0])]
    return scores[:, None] if parts == "step" else scores.reshape(-1, width)


def mean_over_time(totals: Totals, series: Series, about: str) -> Figure:
    sizes = totals.mean_sizes().mean(axis=0)[series.grid]
    shown, about = largest_variables(sizes.sum(axis=0), about)
    about += f" Mean size of the scores over {totals.extent}."
    canvas = figure(8.5, 1.2 * len(shown) + 0.7, str(overall_question(totals)), about)
    panels = canvas.subplots(len(shown), sharex=True, sharey=True, squeeze=False)[:, 0]
    for axes, variable in zip(panels, shown, strict=True):
        axes.bar(range(len(sizes)), sizes[:, variable], color=SIZE)
        share = sizes[:, variable].sum() / (sizes.sum() or 1)
        axes.set_title(f"{shortened(series.variables[variable], 40)}: {share:.0%}")
        axes.grid(axis="y")
    time_axis(panels[-1], step_names(len(sizes)))
    return canvas


def largest_variables(sizes: Array, about: str) -> tuple[list[int], str]:
    shown = sorted(largest_first(sizes, MOST_VARIABLES)[0].tolist())
    return shown, about + showing(len(shown), len(sizes), "variables")


def _bars(axes: Axes, scores: Array, limit: float, label: str, asked: Question) -> None:
    axes.bar(range(len(scores)), scores, color=signed_colours(scores, asked.side))
    axes.axhline(0, color=MUTED, lw=0.7)
    axes.set(ylim=(-limit, limit), ylabel=label)
    name_ends(axes, asked, upright=True)


def time_axis(axes: Axes, names: list[str]) -> None:
    places = range(len(names) - 1, -1, -max(1, -(-len(names) // TICKS)))
    axes.set_xticks(places, [shortened(names[place], 25).replace(" ", "\n", 1) for place in places])
    axes.set_xlabel("time")
