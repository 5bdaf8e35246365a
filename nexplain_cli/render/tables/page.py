"""The pieces that every table for the terminal is made of."""

import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

from rich import box
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.table import Table
from rich.text import Text

from nexplain_cli.errors import option
from nexplain_cli.render.question import Question
from nexplain_cli.render.text import printable, shortened, showing

Cell = str | Text
COLUMN_WIDTH = 11  # of a target, a group or an output
POSITIVE, NEGATIVE = "dark_orange", "dodger_blue1"  # distinct with any colour blindness
ASCII_RULES = box.Box("    \n    \n -- \n    \n -- \n -- \n    \n    \n", ascii=True)
RULES = box.Box("    \n    \n ── \n    \n ── \n ── \n    \n    \n")


@dataclass(frozen=True)
class Screen:
    width: int = 80
    terminal: bool = False
    encoding: str = "utf-8"

    @property
    def unicode(self) -> bool:
        return self.encoding.lower().startswith("utf")


class Column(NamedTuple):
    header: Cell
    cells: Iterable[Cell]  # A short column ends in blanks.
    align: str = "r"  # This is one of the letters of `Page.table`.
    sums: Iterable[str] = ()  # These stand beneath a rule.


class Page:
    """Collects lines and tables. Whatever it is given is shown as text, never read as markup."""

    def __init__(self, screen: Screen) -> None:
        self.screen = screen
        self._buffer = io.StringIO()
        self._console = Console(file=self._buffer, width=screen.width, force_terminal=screen.terminal)

    def line(self, text: str = "", style: str = "") -> None:
        self._console.print(Text(printable(text), style))

    def styled(self, text: Text) -> None:
        """Writes a line that is printable, and fits."""
        self._console.print(text, no_wrap=True)

    def wrapped(self, text: Text, margin: int) -> Iterable[Text]:
        return text.wrap(self._console, self.screen.width - margin, overflow="fold")

    def heading(self, title: str, facts: Mapping[str, Any], first: str = "") -> None:
        self.line(title, "bold")
        shown = [f"{key.replace('_', ' ')}: {_fact(value)}" for key, value in facts.items() if value is not None]
        if line := ", ".join(filter(None, [first, *shown])):
            self.line(line, "dim")

    def table(self, headers: Sequence[Cell], sections: Iterable[Iterable[Sequence[Cell]]], align: str) -> None:
        """`align` has a letter per column: l for text that may wrap, r for a number, b for a name or a bar."""
        table = Table(
            box=RULES if self.screen.unicode else ASCII_RULES, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False
        )
        for header, letter in zip(headers, align, strict=True):
            justify: Any = "right" if letter == "r" else "left"
            table.add_column(_text(header), justify=justify, no_wrap=letter != "l", overflow="fold")
        for section in sections:
            for row in section:
                table.add_row(*map(_text, row))
            table.add_section()
        self._console.print(table)

    def columns(self, *columns: Column | None) -> None:
        """Writes a table of those that are not None."""
        headers, cells, align, sums = zip(*filter(None, columns), strict=True)
        self.table(headers, [zip_longest(*each, fillvalue="") for each in (cells, sums)], "".join(align))

    def fitting(self, count: int, other_columns: int, width: int = COLUMN_WIDTH) -> int:
        """Returns how many of `count` columns of numbers fit beside others of this width."""
        return max(1, min(count, (self.screen.width - other_columns) // (width + 2)))

    def name(self, text: str, width: int = 24) -> str:
        return shortened(text, width, "…" if self.screen.unicode else "~")

    def start(self, text: str, width: int) -> str:
        """Returns as much of a text as fits, where a character may take two columns."""
        text, mark = printable(text), "…" if self.screen.unicode else "~"
        return text if cell_len(text) <= width else set_cell_size(text, width - 1) + mark

    def bars(self, values: Sequence[float], width: int, signed: bool, side: int = 0, header: Cell = "") -> Column:
        """Returns a column of bars, in which `width` is that of each side of the axis."""
        block, axis = ("█", "│") if self.screen.unicode else ("#", "|")
        largest, bars = max(map(abs, values), default=0) or 1, []
        for value in values:
            bar = block * round(abs(value) / largest * width)
            left = (bar if value < 0 else "").rjust(width) if signed else ""
            bars.append(Text.assemble(coloured(left, -side), (axis, "dim"), coloured(bar if value > 0 else "", side)))
        return Column(header, bars, "b")

    def scores(self, values: Sequence[float], width: int, asked: Question) -> Column:
        """Returns a column of bars towards the question's classes."""
        return self.bars(values, width, True, asked.side, self._axis(asked, width))

    def _axis(self, asked: Question, width: int) -> Text:
        """Returns the header over bars, with the classes at its ends. Where they do not fit, it writes the key."""
        if not asked.ends or max(cell_len(printable(end)) for end in asked.ends) + 2 > width:
            self.key(asked)
            return Text()
        (low, high), (left, axis, right) = map(printable, asked.ends), "←│→" if self.screen.unicode else "<|>"
        lower = " " * (width - 2 - cell_len(low)) + f"{left} {low}"
        return Text.assemble(coloured(lower, -asked.side), (axis, "dim"), coloured(f"{high} {right}", asked.side))

    def key(self, asked: Question) -> None:
        if asked.ends:
            low, high = (self.name(end, 28) for end in asked.ends)
            signs = coloured(f"+ is towards {high}", asked.side), coloured(f"- towards {low}", -asked.side)
            self._console.print(Text(", ").join(signs))

    def left_out(self, shown: int, count: int, what: str, hint: str) -> None:
        """Says how many are shown, unless that is all, and how to get the others."""
        if shown < count:
            self.line(f"{showing(shown, count, what).lstrip()} {hint}", "dim")

    def verdict(self, passed: bool, text: str) -> None:
        self.line(text, "green" if passed else "bold red")

    def finish(self) -> bytes:
        lines = (line.rstrip(" ") for line in self._buffer.getvalue().split("\n"))
        return "\n".join(lines).encode(self.screen.encoding, "backslashreplace")


def get_all(form: str = "csv", first: str = "") -> str:
    """Returns the hint that a file holds everything, after any other way that `first` names."""
    return f"{f'{first}, or get' if first else 'Get'} all with {option('format', form)}."


def width_of(columns: Mapping[str, Sequence[str]]) -> int:
    """Returns the room that these headers and their cells take, with the gap after each column."""
    return sum(max(map(cell_len, [header, *cells])) + 2 for header, cells in columns.items())


def more(count: int) -> str:
    return f"{count:,} more ({option('top', 'all')})"


def _text(cell: Cell) -> Text:
    return cell if isinstance(cell, Text) else Text(printable(cell))


def _fact(value: Any) -> str:
    if isinstance(value, list | tuple):
        return " ".join(map(_fact, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def coloured(text: str, value: float) -> Text:
    return Text(text, POSITIVE if value > 0 else NEGATIVE if value < 0 else "")
