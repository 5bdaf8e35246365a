"""Curves, in a panel per feature and on one scale."""

import math
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from nexplain_cli.core.results.dependence import Curve, Dependence, points_of
from nexplain_cli.engine.arrays import Array
from nexplain_cli.render.plots.canvas import MUTED, PALETTE, figure, name_ends, signed_colours
from nexplain_cli.render.question import CURVE_MEANINGS, class_side, curve_name, curves_question, method_of
from nexplain_cli.render.text import shortened

ACROSS, MOST_PANELS, MOST_INDIVIDUAL = 3, 24, 100


def dependence_figure(result: Dependence, top: int) -> Figure:
    every, asked = result.by_feature(), curves_question(result)
    features = list(every.values())[: min(top, MOST_PANELS)]
    across, down = min(ACROSS, len(features)), math.ceil(len(features) / ACROSS)
    some = f" The {len(features)} of {len(every):,} features that move it most." if len(features) < len(every) else ""
    title, about = CURVE_MEANINGS[result.method].format(asked.subject), f"{method_of(result)}.{some}"
    about += " The dashed line is the threshold." * (result.method == "pdp" and asked.cut is not None)
    canvas = figure(max(6.5, 3.1 * across), 2.6 * down + (across == 1), title, about)
    panels = canvas.subplots(down, across, sharey=True, squeeze=False)
    # A group may have no curve in some panel, so styles go by name.
    kinds = {(curve.target, curve.group): curve for curves in features for curve in curves}
    looks = ((colour, dashes) for dashes in cycle(["-", "--", ":"]) for colour in PALETTE)
    styles = dict(zip(kinds, looks, strict=False))
    if result.classes and all(group is None for _, group in kinds):
        styles = {kind: (signed_colours([class_side(result.classes, kind[0])])[0], "-") for kind in kinds}
    for axes, curves in zip(panels.ravel(), features, strict=False):
        points = points_of(curves)
        for curve in curves:
            _draw(axes, curve, points, *styles[curve.target, curve.group])
        axes.set_xlabel(shortened(curves[0].feature, 36))
        axes.grid(axis="y")
        if not curves[0].has_levels:
            _space_ticks(axes, np.array(points))
        if result.method == "ale":
            axes.axhline(0, color=MUTED, lw=0.6)
        elif asked.cut is not None:
            axes.axhline(asked.cut, color=MUTED, ls="--", lw=0.8)
    for axes in panels.ravel()[len(features) :]:
        axes.set_visible(False)
    for axes in panels[:, 0]:
        axes.set_ylabel("effect on " * (result.method == "ale") + shortened(asked.subject, 32))
    name_ends(panels[0, -1], asked, upright=True)
    if len(kinds) > 1:
        lines = [Line2D([], [], color=colour, ls=dashes, marker=".") for colour, dashes in styles.values()]
        names = [shortened(curve_name(curve, result), 30) for curve in kinds.values()]
        canvas.legend(lines, names, loc="outside right upper")
    return canvas


def _space_ticks(axes: Axes, values: Array) -> None:
    """Sets few enough for long numbers in a narrow panel, and none between whole ones."""
    if len(values) == 1:
        axes.set_xticks(values)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], integer=bool((values % 1 == 0).all())))


def _draw(axes: Axes, curve: Curve, points: list[float | str], colour: str, dashes: str) -> None:
    places = np.array([points.index(value) for value in curve.values] if curve.has_levels else curve.values)
    order = np.argsort(places)
    if curve.individual is not None:
        some = curve.individual[:: math.ceil(len(curve.individual) / MOST_INDIVIDUAL)]
        axes.plot(places[order], some.T[order], color=colour, alpha=0.15, lw=0.6)
    if curve.has_levels:
        labels = [shortened(str(value), 14) for value in points]
        axes.set_xticks(range(len(points)), labels, rotation=90 if sum(map(len, labels)) > 30 else 0)
        axes.margins(x=0.15)
    axes.plot(places[order], curve.mean[order], "o" if curve.has_levels else f".{dashes}", color=colour, lw=1.8)
