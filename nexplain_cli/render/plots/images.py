"""Heat maps over image-shaped rows."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import counted
from nexplain_cli.media.image import grid_of
from nexplain_cli.render.digits import row_title
from nexplain_cli.render.pixels import as_image, heat_limit, shades
from nexplain_cli.render.plots.canvas import FAINT, figure, finish_key, score_colours
from nexplain_cli.render.question import overall_question, row_question, two_classes
from nexplain_cli.render.safe_text import shortened
from nexplain_cli.render.tables.waterfall import SCORE_WORDS, likeliest

MOST_IMAGES = 6


def show_pixels(axes: Axes, pixels: Array, **style: object) -> object:
    axes.set(xticks=[], yticks=[])
    for spine in axes.spines.values():
        spine.set(visible=True, color=FAINT)
    is_strip = max(pixels.shape[:2]) > 4 * min(pixels.shape[:2])
    return axes.imshow(pixels, interpolation="nearest", aspect="auto" if is_strip else "equal", **style)  # type: ignore[arg-type]


def likeliest_targets(rows: Sequence[Attributions], count: int, about: str) -> tuple[Sequence[Attributions], str]:
    """The rows with as many targets as fit, and `about` with what is left out."""
    about += f" Showing {MOST_IMAGES} of {len(rows[0]):,} targets." * (len(rows[0]) > MOST_IMAGES)
    about += f" Showing {len(rows)} of {count:,} rows; --summary shows their mean." * (len(rows) < count)
    return [likeliest(row, MOST_IMAGES) for row in rows], about


def map_title(row: Attributions, n: int, letters: int) -> str:
    """Names one target and its probability. The figure's own title says what it is set against."""
    if row.probabilities is None or row.metadata.quantity not in ("logit", "probability"):
        return shortened(str(row.targets[n]), letters)
    return f"{class_name(row.targets[n], letters - 10)}, p = {row.probabilities[n]:.2f}"


def class_name(name: str, letters: int) -> str:
    """ImageNet's names list synonyms, of which the first will do."""
    return shortened(name if len(name) <= letters else name.partition(",")[0], letters)


def heat_maps(rows: Sequence[Attributions], totals: Totals, about: str) -> Figure:
    """Each row's image, then its scores over a faint copy. Rows run across if there is one target, else down."""
    rows, about = likeliest_targets(rows, totals.row_count, about)
    schema, targets = rows[0].metadata.schema, len(rows[0])
    across = targets == 1 and len(rows) > 1
    shape = (len(rows), 1 + len(rows[0]))[:: -1 if across else 1]
    inches = 3.2 if shape == (1, 2) else 1.9
    canvas = figure(inches * shape[1] + 1, (inches + 0.3) * shape[0], str(overall_question(totals)), about)
    panels = canvas.subplots(*shape, squeeze=False)
    maps = np.array([[as_image(scores, schema).sum(axis=2) for scores in row.scores] for row in rows])
    colours = score_colours(totals.metadata, heat_limit(maps))
    for row, (first, *others), row_maps in zip(rows, panels.T if across else panels, maps, strict=True):
        show_pixels(first, shades(row.inputs[0], schema), cmap="gray_r", vmin=0, vmax=1)
        first.set_title(shortened(row_title(row.rows[0], None if row.ids is None else row.ids[0]), 20))
        for n, axes in enumerate(others):
            show_pixels(axes, row_maps[n] * (row_question(row, n).side or 1), cmap=colours.cmap, norm=colours.norm)
            outline = as_image(row.inputs[0], schema).mean(axis=2)
            show_pixels(axes, outline, cmap="gray_r", alpha=0.12)
            axes.set_title(map_title(row, n, 22))
    bar = canvas.colorbar(colours, ax=panels, label=SCORE_WORDS[totals.metadata.command], shrink=0.7, extend="both")
    finish_key(bar, two_classes(totals.metadata))
    return canvas


def mean_heat_maps(totals: Totals, about: str) -> Figure:
    targets = [ranking[0]["target"] for ranking in totals.rankings()]
    sizes, schema = totals.mean_sizes()[: 2 * MOST_IMAGES], totals.metadata.schema
    if totals.metadata.has_parts:
        maps = sizes.reshape(-1, *grid_of(totals.names))
    else:
        maps = np.array([as_image(each, schema).sum(axis=2) for each in sizes])
    about += f" On average over {counted(totals.row_count, 'row')}."
    about += f" Showing {len(maps)} of {len(targets):,} targets." if len(maps) < len(targets) else ""
    lines = 1 + (len(maps) > MOST_IMAGES)
    columns, inches = -(-len(maps) // lines), 4 if len(maps) == 1 else 1.9
    canvas = figure(inches * columns + 1, (inches + 0.3) * lines, str(overall_question(totals)), about)
    panels = [canvas.add_subplot(lines, columns, n + 1) for n in range(len(maps))]
    for axes, target, sizes in zip(panels, targets, maps, strict=False):
        heat = show_pixels(axes, sizes, cmap="viridis", vmin=0, vmax=maps.max() or 1)
        axes.set_title(shortened(target, 20))
    bar = canvas.colorbar(heat, ax=panels, label=f"mean absolute {SCORE_WORDS[totals.metadata.command]}", shrink=0.8)  # type: ignore[arg-type]
    bar.outline.set_visible(False)
    return canvas
