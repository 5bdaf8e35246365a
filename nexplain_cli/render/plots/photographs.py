"""Heat maps over photographs, and galleries of them."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.render.digits import Digits
from nexplain_cli.render.photographs import UNSIGNED, PatchMap, colours_of, overlay, photograph
from nexplain_cli.render.plots.canvas import MUTED, figure, name_ends
from nexplain_cli.render.plots.images import class_name, likeliest_targets, map_title, show_pixels
from nexplain_cli.render.question import Question, overall_question, row_question
from nexplain_cli.render.safe_text import printable, shortened
from nexplain_cli.render.tables.waterfall import SCORE_WORDS

THUMBNAIL = 240


def patch_maps(rows: Sequence[Attributions], totals: Totals, about: str) -> Figure:
    """Each row's image, then its maps. Rows run across if there is one target, else down."""
    rows, about = likeliest_targets(rows, totals.row_count, about)
    for note in rows[0].metadata.notes:
        if note.endswith("a clearer map."):
            about += f" {note.rpartition('. ')[2]}"
    photos = [photograph(row.inputs[0], row.metadata.schema) for row in rows]
    across = len(rows[0]) == 1 and len(rows) > 1
    shape = (len(rows), 1 + len(rows[0]))[:: -1 if across else 1]
    inches = 4.2 if shape == (1, 2) else 2.5
    tallness = float(np.clip(max(photo.size[1] / photo.size[0] for photo in photos), 0.4, 1.4))
    canvas = figure(inches * shape[1], (inches * tallness + 1) * shape[0], str(overall_question(totals)), about)
    panels, letters = canvas.subplots(*shape, squeeze=False), round(10.5 * inches)
    for row, photo, (first, *others) in zip(rows, photos, panels.T if across else panels, strict=True):
        show_pixels(first, photo.pixels)
        first.set_title(shortened(f"Row {row.rows[0]}" if row.ids is None else row.ids[0], letters))
        for n, axes in enumerate(others):
            asked = row_question(row, n)
            pixels, limit = overlay(photo, PatchMap.of(row, n), row.method, asked.side)
            show_pixels(axes, pixels)
            axes.set_title(map_title(row, n, letters))
            _key(axes, row, asked, limit)
    return canvas


def _key(axes: Axes, row: Attributions, asked: Question, limit: float) -> None:
    """Each map has its own, since images' scores differ widely in size."""
    colours = LinearSegmentedColormap.from_list("map", np.array(colours_of(row.method, asked.side)) / 255)
    scale = ScalarMappable(Normalize(0 if row.method in UNSIGNED else -limit, limit), colours)
    bar = axes.figure.colorbar(scale, cax=axes.inset_axes((0.1, -0.07, 0.8, 0.035)), orientation="horizontal")
    bar.set_label(f"{SCORE_WORDS[row.metadata.command]} per {row.settings['parts']}, smoothed", size=8)
    bar.ax.xaxis.set_major_locator(MaxNLocator(3, symmetric=row.method not in UNSIGNED))
    bar.ax.tick_params(labelsize=8)
    if row.method not in UNSIGNED:
        name_ends(bar.ax, asked)
    bar.outline.set_visible(False)


def gallery(
    panels: Sequence[tuple[Sequence[Mapping[str, Any]], Array]],
    schema: Schema,
    classes_of: Callable[[Array], Sequence[str] | None],
    title: str,
    about: str,
) -> Figure:
    """A line for each explained image and its examples."""
    columns = max(len(records) for records, _ in panels)
    canvas = figure(1.75 * columns, 2.6 * len(panels), title, about)
    for line, (records, values) in enumerate(panels):
        digits, classes = Digits(record.get("score", 0) for record in records), classes_of(values)
        for place, record in enumerate(records):
            axes = canvas.add_subplot(len(panels), columns, line * columns + place + 1)
            show_pixels(axes, _squared(photograph(values[place], schema, THUMBNAIL).pixels))
            axes.set_title(digits.signed(record["score"]) if "score" in record else "explained", weight="bold")
            facts = [f"label: {class_name(record['label'], 17)}"] if record.get("label") else []
            facts += [] if classes is None else [f"predicted: {class_name(classes[place], 15)}"]
            name = textwrap.wrap(printable(shortened(str(record.get("id") or f"row {record['row']}"), 48)), 24)
            axes.set_xlabel("\n".join([*name, *facts]), size=8, loc="left", color=MUTED)
    return canvas


def _squared(pixels: Array) -> Array:
    """On white, so that the captions of a line are level."""
    spare = (max(pixels.shape[:2]) - side for side in pixels.shape[:2])
    return np.pad(pixels, [*((each // 2, each - each // 2) for each in spare), (0, 0)], constant_values=1)
