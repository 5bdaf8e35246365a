"""Each explained row beside its training examples."""

import textwrap
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nexplain_cli.core.results.records import Record
from nexplain_cli.core.schema import Schema
from nexplain_cli.core.steps import Series
from nexplain_cli.engine.arrays import Array
from nexplain_cli.render.images import photograph
from nexplain_cli.render.plots.canvas import INK, MUTED, PALETTE, SIZE, colour_key, figure, label_lines
from nexplain_cli.render.plots.images import class_name, show_pixels
from nexplain_cli.render.plots.series import MOST_VARIABLES
from nexplain_cli.render.tables.examples import text_of
from nexplain_cli.render.text import Digits, printable, shortened

MOST_COLUMNS, THUMBNAIL = 13, 240
SPREADS = 3  # the standard deviations at which the colours end


class Panel(NamedTuple):
    """The explained row comes first, unless the examples are scored against themselves."""

    records: Sequence[Record]
    values: Array


class Panels(NamedTuple):
    panels: list[Panel]
    schema: Schema
    classes_of: Callable[[Array], Sequence[str] | None]
    sample: Array  # of training rows, by which a table's cells are coloured
    title: str
    about: str


def _name(record: Record) -> str:
    name = ("train " if "score" in record else "row ") + shortened(str(record.get("id") or record["row"]), 14)
    words = {"label": "label", "prediction": "predicted"}
    facts = (f"{word} {shortened(record[key], 12)}" for key, word in words.items() if record.get(key))
    return ", ".join([name, *facts])


def texts(given: Panels) -> Figure:
    panels = given.panels
    heights = [0.42 * len(panel.records) + 0.4 for panel in panels]
    canvas = figure(11, sum(heights), given.title, given.about)
    grid = canvas.subplots(len(panels), 2, squeeze=False, width_ratios=[6.4, 2.6], height_ratios=heights)
    for (table, bars), (records, _) in zip(grid, panels, strict=True):
        for line, record in enumerate(records):
            text = textwrap.fill(shortened(text_of(record), 130), 75)
            weight = "normal" if "score" in record else "bold"
            table.text(0.01, line, text, va="center", size=9, weight=weight, clip_on=True, in_layout=False)
        table.set_xticks([])
        _name_and_score(table, bars, records)
    return canvas


def signals(given: Panels, series: Series) -> Figure:
    """Draws a line for each row and a column for each variable, in which the rows share a scale and end together."""
    panels = given.panels
    names, heights = series.variables[:MOST_VARIABLES], [0.5 * len(panel.records) + 0.5 for panel in panels]
    canvas = figure(5 + 2 * len(names), sum(heights), given.title, given.about)
    grid = canvas.subplots(len(panels), len(names) + 1, squeeze=False, height_ratios=heights)
    for (*columns, bars), (records, values) in zip(grid, panels, strict=True):
        windows = list(map(series.window, values))
        for variable, axes in enumerate(columns):
            known = np.ma.masked_invalid(np.concatenate(windows)[:, variable])
            middle, span = (known.max() + known.min()) / 2, (known.max() - known.min()) or 1
            for line, (window, record) in enumerate(zip(windows, records, strict=True)):
                signal = line - 0.8 * (window[:, variable] - middle) / span
                axes.plot(np.arange(1 - len(window), 1), signal, lw=1.2, color=MUTED if "score" in record else INK)
            axes.set(title=shortened(names[variable], 24), yticks=[], ylim=(len(records) - 0.4, -0.6), xlabel="step")
        _name_and_score(columns[0], bars, records)
    return canvas


def _name_and_score(table: Axes, bars: Axes, records: Sequence[Record]) -> None:
    label_lines(table, list(map(_name, records)))
    table.grid(False)
    lines, scores = zip(*((n, record["score"]) for n, record in enumerate(records) if "score" in record), strict=True)
    if lines[0]:
        table.axhline(0.5, color=INK, lw=1)
        table.get_yticklabels()[0].set_fontweight("bold")
    drawn = bars.barh(lines, scores, 0.68, color=[SIZE if score > 0 else PALETTE[1] for score in scores])
    bars.bar_label(drawn, list(map(Digits(scores).signed, scores)), padding=3, size=9)
    bars.axvline(0, color=MUTED, lw=0.7)
    bars.set(xticks=[], yticks=[], ylim=table.get_ylim(), xlabel="score")
    bars.margins(x=0.45)


def _cell_text(cell: float | str | None) -> str:
    if cell is None:
        return "missing"
    if isinstance(cell, str):
        return "\n".join(lines) if len(lines := textwrap.wrap(printable(cell), 9)) < 3 else shortened(cell, 8)
    return f"{cell:.0f}" if 1e3 <= abs(cell) < 1e7 else f"{cell:.3g}"


def tables(given: Panels) -> Figure:
    """Draws raw values, coloured by how unusual they are; of many columns, those where the first row is most so."""
    panels, schema, known = given.panels, given.schema, np.ma.masked_invalid(given.sample)
    mean, spread = known.mean(axis=0).filled(np.nan), known.std(axis=0).filled(0)
    heights = [0.32 * len(panel.records) + 1.3 for panel in panels]
    width = min(MOST_COLUMNS, len(mean))
    canvas = figure(5 + 0.62 * width, sum(heights), given.title, given.about)
    grid = canvas.subplots(len(panels), 2, squeeze=False, width_ratios=[0.62 * width, 2.6], height_ratios=heights)
    for (table, bars), (records, values) in zip(grid, panels, strict=True):
        standard = np.nan_to_num((values - mean) / np.where(spread > 0, spread, 1))
        standard[:, [*schema.categories, *schema.indices]] = 0
        shown = np.sort(np.argsort(-abs(standard[0]), kind="stable")[:width])
        colours = table.imshow(standard[:, shown], "PRGn", vmin=-SPREADS * 1.3, vmax=SPREADS * 1.3, aspect="auto")
        for line, cells in enumerate(schema.as_written(values)):
            for place, cell in enumerate(cells[column] for column in shown):
                table.text(place, line, _cell_text(cell), ha="center", va="center", size=8)
        names = [shortened(schema.columns[column], 22) for column in shown]
        table.set_xticks(range(width), names, rotation=30, ha="right", rotation_mode="anchor", size=9, color=INK)
        _name_and_score(table, bars, records)
    key = colour_key(canvas, colours, "", ax=grid[-1, 0], location="bottom", shrink=0.6, aspect=40)
    key.set_label("standard deviations from the training mean", size=9)
    return canvas


def gallery(given: Panels) -> Figure:
    """Draws a line for each explained image and its examples."""
    panels, schema, classes_of = given[:3]
    columns = max(len(records) for records, _ in panels)
    canvas = figure(1.75 * columns, 2.6 * len(panels), given.title, given.about)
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
    """Pads the image with white, so that the captions of a line are level."""
    spare = (max(pixels.shape[:2]) - side for side in pixels.shape[:2])
    return np.pad(pixels, [*((each // 2, each - each // 2) for each in spare), (0, 0)], constant_values=1)
