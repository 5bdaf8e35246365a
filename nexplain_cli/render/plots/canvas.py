"""What every picture shares: its colours, its text and its file."""

import io
import textwrap
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.container import BarContainer
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import FuncFormatter

from nexplain_cli.core.results.metadata import Metadata
from nexplain_cli.render.question import EACH_ROWS_OWN, Question
from nexplain_cli.render.text import shortened

# Okabe and Ito's colours stay distinct with any colour blindness. Of two classes, the first is blue.
NEGATIVE, POSITIVE, SIZE = "#0072b2", "#d55e00", "#009e73"
# Levels and groups take Paul Tol's muted colours, without the two that would pass for a class's.
PALETTE = ("#44aa99", "#aa4499", "#999933", "#332288", "#cc6677", "#117733", "#882255")
INK, MUTED, FAINT = "#1c2530", "#66707c", "#dfe3e8"
SIGNED = LinearSegmentedColormap.from_list("signed", [NEGATIVE, "#ffffff", POSITIVE])
SIZES = LinearSegmentedColormap.from_list("sizes", ["#ffffff", SIZE])
LINE_INCHES = 0.3
MOST_LINES = 200
STYLE = {
    "text.parse_math": False,  # a name with $ in it is not a formula
    "svg.fonttype": "none",
    "svg.hashsalt": "nexplain",
    "pdf.fonttype": 42,
    "font.size": 10,
    "axes.titlesize": 10.5,
    "axes.titlelocation": "left",
    "axes.axisbelow": True,
    "axes.edgecolor": FAINT,
    "axes.labelcolor": MUTED,
    "text.color": INK,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "ytick.major.size": 0,
    "grid.color": FAINT,
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    **{f"axes.spines.{side}": False for side in ("top", "right", "left")},
}
UNDATED: dict[str, Any] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}


class Picture(Figure):
    """A figure that keeps its style and its titles wherever a program saves or shows it."""

    def savefig(self, fname: Any, **options: Any) -> None:
        with matplotlib.style.context(["default", STYLE]):
            super().savefig(fname, **{"dpi": 150, "bbox_inches": "tight", "pad_inches": 0.25, **options})

    def as_file(self, form: str) -> bytes:
        self.savefig(file := io.BytesIO(), format=form, metadata=UNDATED[form])
        return file.getvalue()

    def _repr_png_(self) -> bytes:
        self.savefig(file := io.BytesIO(), format="png", dpi=100)
        return file.getvalue()


def styled(draw: Callable[[], Figure]) -> Picture:
    with matplotlib.style.context(["default", STYLE]):
        picture = draw()
        for axes in picture.axes:  # ticks are made on first use, and take the style of that moment
            axes.xaxis.get_major_ticks(), axes.yaxis.get_major_ticks()
    assert isinstance(picture, Picture)
    return picture


def drawn(draw: Callable[[], Figure], form: str) -> tuple[bytes, bool]:
    """Returns the file, and whether the font lacked some character that it needs."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        file = styled(draw).as_file(form)
    return file, form != "svg" and any("Glyph" in str(warning.message) for warning in caught)


def figure(width: float, height: float, title: str, subtitle: str) -> Figure:
    """The titles stand above the figure, which grows to hold them when it is saved."""
    canvas = Picture((width, height), layout="constrained")
    heading, detail = (
        textwrap.fill(shortened(text, 260), int(max(width, 6) * letters), break_on_hyphens=False)
        for text, letters in ((title, 9.5), (subtitle, 14))
    )
    canvas.text(0.008, 1 + (24 + 12 * detail.count("\n")) / 72 / height, heading, va="bottom", size=13, weight="bold")
    canvas.text(0.008, 1 + 8 / 72 / height, detail, va="bottom", color=MUTED)
    return canvas


def feature_label(name: str, value: str = "") -> str:
    return shortened(name, 36) + (f" = {shortened(value, 14)}" if value else "")


def label_lines(axes: Axes, labels: list[str]) -> None:
    """Labels them from the top down."""
    axes.set_yticks(range(len(labels)), labels, color=INK)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.grid(axis="x")


def signed_colours(values: Any, side: int = 1) -> list[str]:
    return [SIZE if not side else POSITIVE if value * side > 0 else NEGATIVE for value in values]


def signed_bars(axes: Axes, labels: list[str], scores: Any, side: int, meaning: str) -> BarContainer:
    """Draws a labelled line for each score, with its bar from zero."""
    bars = axes.barh(range(len(scores)), scores, 0.68, color=signed_colours(scores, side))
    axes.axvline(0, color=MUTED, lw=0.7)
    axes.set_xlabel(meaning)
    label_lines(axes, labels)
    return bars


def score_colours(metadata: Metadata, limit: float) -> ScalarMappable:
    """Returns the colours of a map, whose scores must first be multiplied by their side."""
    if metadata.method == "saliency":
        return ScalarMappable(Normalize(0, limit), SIZES)
    return ScalarMappable(Normalize(-limit, limit), SIGNED)


def name_ends(axes: Axes, asked: Question, upright: bool = False) -> None:
    """Names the class at each end of the scores' axis, in its colour."""
    if not asked.ends:
        return
    low, high = (shortened(end, 20) for end in asked.ends)
    style: dict[str, Any] = {"textcoords": "offset points", "size": 9, "weight": "bold"}
    # Where rows differ in their class, an end has no one colour.
    colours = [INK, INK] if asked.ends == EACH_ROWS_OWN else signed_colours([-1, 1], asked.side)
    for end, colour in enumerate(colours):
        if upright:
            text, align = (f"↓ {low}", f"↑ {high}")[end], ("bottom", "top")[end]
            axes.annotate(text, (1, end), (4, 0), "axes fraction", va=align, color=colour, **style)
        else:
            text, align = (f"← {low}", f"{high} →")[end], ("left", "right")[end]
            beneath = ("axes fraction", axes.xaxis.label)
            axes.annotate(text, (end, 0), (0, -2), beneath, ha=align, va="top", color=colour, **style)


def colour_key(
    canvas: Figure | SubFigure, colours: ScalarMappable, label: str, classes: tuple[str, ...] = (), **place: Any
) -> Colorbar:
    """A key that several rows or targets share shows sizes towards each class, since their signs may differ."""
    ends = "← {} | {} →\n".format(*(shortened(each, 14) for each in classes)) if classes else ""
    bar = canvas.colorbar(colours, label=ends + label, **place)
    bar.outline.set_visible(False)
    if classes:
        bar.formatter = FuncFormatter(lambda value, _: f"{abs(value):.3g}")
    return bar
