"""Numbers and counts as people read them."""

import math
from collections.abc import Iterable


def number(value: float) -> str:
    """Returns the text of a value on its own, such as a raw input."""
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
