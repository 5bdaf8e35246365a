"""Plots as SVG inside a page, where their text can be selected and searched."""

import re
from collections.abc import Callable
from itertools import count
from xml.etree import ElementTree

from markupsafe import Markup
from matplotlib.figure import Figure

from nexplain_cli.render.plots.canvas import drawn

REFERENCE = re.compile(r"(?<=^#).+|(?<=^url\(#).+(?=\))")
SCALE = 0.9  # brings a plot's text down to the size of the page's small print


class Pictures:
    """Those of one page, whose ids must differ."""

    def __init__(self) -> None:
        self._numbers = count()

    def inline(self, draw: Callable[[], Figure], description: str) -> Markup:
        root = ElementTree.fromstring(drawn(lambda: _untitled(draw()), "svg")[0])
        prefix = f"p{next(self._numbers)}-"
        for element in root.iter():  # HTML needs no namespaces
            element.tag = _local(element.tag)
            element.attrib = {_local(key): _renamed(_local(key), value, prefix) for key, value in element.items()}
        for parent in root.iter():
            parent[:] = [child for child in parent if child.tag not in ("metadata", "style")]
        width = float(root.attrib.pop("width").removesuffix("pt"))
        del root.attrib["height"]
        root.attrib |= {"style": f"width: {SCALE * width:.0f}pt", "role": "img", "aria-label": description}
        return Markup(ElementTree.tostring(root, "unicode"))


def _untitled(figure: Figure) -> Figure:
    """The page has headings of its own."""
    figure.texts[0].remove()
    return figure


def _local(name: str) -> str:
    return name.rpartition("}")[2]


def _renamed(key: str, value: str, prefix: str) -> str:
    if key == "id":
        return prefix + value
    return REFERENCE.sub(lambda match: prefix + match[0], value) if key in ("href", "clip-path") else value
