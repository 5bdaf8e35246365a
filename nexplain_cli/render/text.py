"""Numbers as people read them, and users' names as text that no terminal or spreadsheet will act on."""

import math
import re
from collections.abc import Iterable

# Control characters, line separators, the marks that reverse reading order, and halves of characters.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
PLAIN_NUMBER = re.compile(r"[-+][0-9]*\.?[0-9]+")
NEEDS_CARE = re.compile(r'^\s*[=+\-@]|[",;]|' + UNPRINTABLE.pattern)


def printable(text: str) -> str:
    return UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def shortened(text: str, width: int, mark: str = "…") -> str:
    """Returns it printable, and cut in the middle, since long names often differ only at their end."""
    text = printable(text)
    return text if len(text) <= width else text[: width - width // 2 - 1] + mark + text[-(width // 2) :]


def csv_cell(text: str, keeps_lines: bool = False) -> str:
    if not NEEDS_CARE.search(text):
        return text
    text = "\n".join(map(printable, text.split("\n"))) if keeps_lines else printable(text)
    if text.lstrip()[:1] in "=+-@" and not PLAIN_NUMBER.fullmatch(text):
        text = "'" + text
    # Spreadsheets in many countries split on semicolons, and then heed no quotes, so that a line break ends a cell too.
    text = re.sub(r"([;\n])(?=(?:[^\S\n]|\")*[=+\-@])", r"\1'", text)
    return '"' + text.replace('"', '""') + '"' if re.search('[",;\n]', text) else text


def number(value: float, digits: int | None = None) -> str:
    """Returns the text of a value on its own, such as a raw input. It is first rounded to any significant `digits`."""
    value = float(f"{value:.{digits}g}") if digits else value
    return f"{value:.0f}" if 1e5 <= abs(value) < 1e10 else f"{value + 0.0:.5g}"


class Digits:
    """One format for a column of numbers: the largest keeps four digits, and needless zeros go."""

    def __init__(self, values: Iterable[float]) -> None:
        values = list(values)
        largest = max(map(abs, values), default=0.0)
        self._format = ".3e"
        if not largest or 1e-4 <= largest < 1e10:
            places = max(0, 3 - math.floor(math.log10(largest))) if largest else 0
            while places and all(f"{value:.{places}f}".endswith("0") for value in values):
                places -= 1
            self._format = f".{places}f"

    def plain(self, value: float) -> str:
        text = format(value, self._format)
        return text.lstrip("-") if float(text) == 0 else text

    def signed(self, value: float) -> str:
        return format(value, "+" + self._format) if value else self.plain(0.0)


def row_title(row: int, row_id: str | None) -> str:
    return f"Row {row}" + ("" if row_id is None else f" (id {row_id[:60]})")


def showing(shown: int, count: int, what: str) -> str:
    """Returns a sentence that begins with a space, or nothing if all are shown."""
    return f" Showing {shown:,} of {count:,} {what}." if shown < count else ""
