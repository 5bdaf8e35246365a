"""Heat maps over images."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import option
from nexplain_cli.render.images import UNSIGNED, PatchMap, as_image, colours_of, heat_limit, overlay, photograph, shades
from nexplain_cli.render.lines import likeliest
from nexplain_cli.render.plots.canvas import FAINT, colour_key, figure, name_ends, score_colours
from nexplain_cli.render.question import Question, overall_question, row_question, title_of, two_classes
from nexplain_cli.render.text import shortened, showing

MOST_IMAGES = 6


def show_pixels(axes: Axes, pixels: Array, **style: Any) -> AxesImage:
    axes.set(xticks=[], yticks=[])
    for spine in axes.spines.values():
        spine.set(visible=True, color=FAINT)
    is_strip = max(pixels.shape[:2]) > 4 * min(pixels.shape[:2])
    return axes.imshow(pixels, interpolation="nearest", aspect="auto" if is_strip else "equal", **style)


def _grid(rows: Sequence[Attributions], totals: Totals, about: str) -> tuple[list[Attributions], tuple[int, ...], str]:
    """Returns the rows with as many targets as fit, the shape of their panels, and `about` with what is left out.

    Each row has its image and then its maps. Rows run across if there is one target, and else down.
    """
    about += showing(MOST_IMAGES, len(rows[0]), "targets")
    about += showing(len(rows), totals.row_count, f"{totals.unit}s; {option('summary', True)} shows their mean")
    rows = [likeliest(row, MOST_IMAGES) for row in rows]
    return rows, (len(rows), 1 + len(rows[0]))[:: -1 if len(rows[0]) == 1 < len(rows) else 1], about


def _panels_by_row(canvas: Figure, shape: tuple[int, ...], rows: Sequence[Attributions]) -> Array:
    panels = canvas.subplots(shape[0], shape[1], squeeze=False)
    return panels.T if len(rows[0]) == 1 < len(rows) else panels


def _map_title(row: Attributions, n: int, letters: int) -> str:
    """Names one target and its probability. The figure's own title says what it is set against."""
    if row.probabilities is None or row.metadata.quantity not in ("logit", "probability"):
        return shortened(str(row.targets[n]), letters)
    return f"{class_name(row.targets[n], letters - 10)}, p = {row.probabilities[n]:.2f}"


def class_name(name: str, letters: int) -> str:
    """ImageNet's names list synonyms, of which the first will do."""
    return shortened(name if len(name) <= letters else name.partition(",")[0], letters)


def heat_maps(rows: Sequence[Attributions], totals: Totals, about: str) -> Figure:
    """Draws a score for each pixel, over a faint copy of the image."""
    (rows, shape, about), schema = _grid(rows, totals, about), totals.metadata.schema
    inches = 3.2 if shape == (1, 2) else 1.9
    canvas = figure(inches * shape[1] + 1, (inches + 0.3) * shape[0], str(overall_question(totals)), about)
    panels = _panels_by_row(canvas, shape, rows)
    maps = np.array([[as_image(scores, schema).sum(axis=2) for scores in row.scores] for row in rows])
    colours = score_colours(totals.metadata, heat_limit(maps))
    for row, (first, *others), row_maps in zip(rows, panels, maps, strict=True):
        show_pixels(first, shades(row.inputs[0], schema), cmap="gray_r", vmin=0, vmax=1)
        first.set_title(shortened(title_of(row), 20))
        for n, axes in enumerate(others):
            show_pixels(axes, row_maps[n] * (row_question(row, n).side or 1), cmap=colours.cmap, norm=colours.norm)
            outline = as_image(row.inputs[0], schema).mean(axis=2)
            show_pixels(axes, outline, cmap="gray_r", alpha=0.12)
            axes.set_title(_map_title(row, n, 22))
    word, classes = totals.metadata.score_word, two_classes(totals.metadata)
    colour_key(canvas, colours, word, classes, ax=panels, shrink=0.7, extend="both")
    return canvas


def mean_heat_maps(totals: Totals, as_map: Callable[[Array], Array], about: str) -> Figure:
    """`as_map` lays one target's mean absolute scores out as (down, across)."""
    targets = [ranking[0]["target"] for ranking in totals.rankings()]
    maps = np.array([as_map(each) for each in totals.mean_sizes()[: 2 * MOST_IMAGES]])
    about += f" On average over {totals.extent}."
    about += showing(len(maps), len(targets), "targets")
    lines = 1 + (len(maps) > MOST_IMAGES)
    columns, inches = -(-len(maps) // lines), 4 if len(maps) == 1 else 1.9
    canvas = figure(inches * columns + 1, (inches + 0.3) * lines, str(overall_question(totals)), about)
    panels = [canvas.add_subplot(lines, columns, n + 1) for n in range(len(maps))]
    for axes, target, sizes in zip(panels, targets, maps, strict=False):
        heat = show_pixels(axes, sizes, cmap="viridis", vmin=0, vmax=maps.max() or 1)
        axes.set_title(shortened(target, 20))
    colour_key(canvas, heat, f"mean absolute {totals.metadata.score_word}", ax=panels, shrink=0.8)
    return canvas


def patch_maps(rows: Sequence[Attributions], totals: Totals, about: str) -> Figure:
    """Draws the scores by patch, smoothed, over the image."""
    rows, shape, about = _grid(rows, totals, about)
    photos = [photograph(row.inputs[0], row.metadata.schema) for row in rows]
    inches = 4.2 if shape == (1, 2) else 2.5
    tallness = float(np.clip(max(photo.size[1] / photo.size[0] for photo in photos), 0.4, 1.4))
    canvas = figure(inches * shape[1], (inches * tallness + 1) * shape[0], str(overall_question(totals)), about)
    panels, letters = _panels_by_row(canvas, shape, rows), round(10.5 * inches)
    for row, photo, (first, *others) in zip(rows, photos, panels, strict=True):
        show_pixels(first, photo.pixels)
        first.set_title(shortened(f"Row {row.rows[0]}" if row.ids is None else row.ids[0], letters))
        for n, axes in enumerate(others):
            asked = row_question(row, n)
            pixels, limit = overlay(photo, PatchMap.of(row, n), row.method, asked.side)
            show_pixels(axes, pixels)
            axes.set_title(_map_title(row, n, letters))
            _key(axes, row, asked, limit)
    return canvas


def _key(axes: Axes, row: Attributions, asked: Question, limit: float) -> None:
    """Each map has its own, since images' scores differ widely in size."""
    colours = LinearSegmentedColormap.from_list("map", np.array(colours_of(row.method, asked.side)) / 255)
    scale = ScalarMappable(Normalize(0 if row.method in UNSIGNED else -limit, limit), colours)
    bar = colour_key(axes.figure, scale, "", cax=axes.inset_axes((0.1, -0.07, 0.8, 0.035)), orientation="horizontal")
    bar.set_label(f"{row.metadata.score_word} per {row.metadata.scored}, smoothed", size=8)
    bar.ax.xaxis.set_major_locator(MaxNLocator(3, symmetric=row.method not in UNSIGNED))
    bar.ax.tick_params(labelsize=8)
    if row.method not in UNSIGNED:
        name_ends(bar.ax, asked)
