"""A report's page, read back."""

from html.parser import HTMLParser
from pathlib import Path

from helpers import ROOT, SAMPLES, nexplain

CREDIT = SAMPLES / "credit"
GATE = ROOT / "configs/credit-gate.yaml"
VOID = ("meta", "br")


class Element:
    def __init__(self, tag="", attributes=()):
        self.tag, self.attributes, self.children = tag, dict(attributes), []

    def descendants(self):
        for child in self.children:
            if isinstance(child, Element):
                yield child
                yield from child.descendants()

    def all(self, name):
        """By tag, #id or .class."""

        def names(each):
            own = each.attributes
            return [each.tag, f"#{own.get('id')}", *(f".{word}" for word in own.get("class", "").split())]

        return [each for each in self.descendants() if name in names(each)]

    def __getitem__(self, name):
        return self.all(name)[0]

    @property
    def text(self):
        return " ".join(self._text().split())

    def _text(self):
        return "".join(child if isinstance(child, str) else child._text() for child in self.children)

    @property
    def cells(self):
        return [[cell.text for cell in line.children if isinstance(cell, Element)] for line in self.all("tr")]


class Reader(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element()]

    def handle_starttag(self, tag, attributes):
        self.open[-1].children.append(element := Element(tag, attributes))
        self.open += [element] * (tag not in VOID)

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, text):
        self.open[-1].children.append(text)


def read(path):
    (reader := Reader()).feed(Path(path).read_text("utf-8"))
    (root,) = reader.open
    return root


def page(*flags, status=0, output="report.html"):
    result = nexplain("report", *flags, "--output", output)
    assert (result.status, result.out) == (status, ""), result.err
    return read(output)
