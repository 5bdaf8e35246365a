"""What every picture shares: its colours, its text and its file."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from nexplain_cli.render.safe_text import shortened

# Okabe and Ito's palette, which stays distinct with any colour blindness.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
NEGATIVE, POSITIVE = PALETTE[:2]
INK, MUTED, FAINT = "#1c2530", "#66707c", "#dfe3e8"
SIGNED = LinearSegmentedColormap.from_list("signed", [NEGATIVE, "#ffffff", POSITIVE])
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
    """The file, and whether the font lacked some character that it needs."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        file = styled(draw).as_file(form)
    return file, form != "svg" and any("Glyph" in str(warning.message) for warning in caught)


def figure(width: float, height: float, title: str, subtitle: str) -> Figure:
    """The titles stand above the figure, which grows to hold them when it is saved."""
    canvas = Picture((width, height), layout="constrained")
    for text, points, style in ((title, 24, {"size": 13, "weight": "bold"}), (subtitle, 8, {"color": MUTED})):
        canvas.text(0.008, 1 + points / 72 / height, shortened(text, 130), va="bottom", **style)
    return canvas


def label_lines(axes: Axes, labels: list[str]) -> None:
    """From the top down."""
    axes.set_yticks(range(len(labels)), labels, color=INK)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.grid(axis="x")


def signed_colours(values: Any) -> list[str]:
    return [POSITIVE if value > 0 else NEGATIVE for value in values]
