"""Numbers as people write them: decimal commas, thousands separators, True and False, yes and no."""

import math
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from nexplain_cli.core.categories import GAPS, is_gap
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, option, quoted

TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
MISSING = {"na", "n/a", "nan", "null", "none", "#n/a", "?", "inf", "-inf", "+inf", "infinity", "-infinity"}
GAP_AS_NAN = dict.fromkeys(GAPS, "nan")
OTHER_MARK = {".": ",", ",": "."}


def _number_form(mark: str) -> re.Pattern[str]:
    grouping = f"[{OTHER_MARK[mark]} ']"
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:{grouping}[0-9]{{2,3}})*{grouping}[0-9]{{3}}"
    fraction = r"\.[0-9]*" if mark == "." else ",[0-9]+"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:{fraction})?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?")


FORMS = {mark: _number_form(mark) for mark in OTHER_MARK}
# A line with this mark where it cannot be a thousands separator, or with the other mark twice.
PROOFS = {
    mark: re.compile(
        rf"^(?![-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$)[^{mark}\n]*[{mark}][^.,\n]*$|\d[{other}]\d{{2,3}}[{other}]\d{{3}}",
        re.MULTILINE,
    )
    for mark, other in OTHER_MARK.items()
}
TYPOGRAPHY = str.maketrans({"\N{MINUS SIGN}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"})


def _tidied(cell: str) -> str:
    """Full-width digits and no-break spaces become plain ones. Superscripts stay, since 10² is not 102."""
    if not cell.isascii() and not any(unicodedata.category(character) == "No" for character in cell):
        cell = unicodedata.normalize("NFKC", cell).translate(TYPOGRAPHY)
    return cell.strip()


def looks_numeric(cell: str) -> bool:
    """Returns whether the cell is a number. `yes` and `no` do not count, since they also name columns."""
    text = _tidied(cell)
    return bool(FORMS["."].fullmatch(text) or FORMS[","].fullmatch(text)) or text.lower() in ("true", "false")


def is_spoilt_number(cell: str) -> bool:
    """Returns whether the cell is a failed number, such as `n/a`, `-`, `5%` or `1O`, and hardly a name."""
    text = _tidied(cell)
    letters = sum(map(str.isalpha, text))
    is_spreadsheet_error = text.startswith("#") and text.endswith(("!", "?"))
    return text.lower() in MISSING or is_spreadsheet_error or not letters or (letters == 1 and text[0].isdigit())


class NumberReader:
    """Reads `1,234` or `1.234` by the decimal mark that the user gave, or that other cells prove."""

    def __init__(self, decimal: str | None = None, doubt_points: bool = False) -> None:
        self._given = decimal
        self._doubt_points = doubt_points
        self._proven = {decimal} if decimal else set()

    @property
    def points_are_decimal(self) -> bool:
        return self._proven == {"."} or not (self._proven or self._doubt_points)

    def takes_plainly(self, lines: Sequence[str]) -> bool:
        """Returns whether the numbers in these lines mean what they would in a program."""
        return self.points_are_decimal or not (self._proven or re.search(r"\.[0-9]{3}\b", "\n".join(lines)))

    def learn(self, cells: Sequence[str]) -> None:
        if not self._given and ("," in (text := "".join(cells)) or "." in text or not text.isascii()):
            text = "\n".join(map(str.strip if text.isascii() else _tidied, cells))
            self._proven |= {mark for mark in PROOFS.keys() - self._proven if PROOFS[mark].search(text)}

    def hold_to(self, values: Array) -> None:
        """Once `1.234` has been read as a fraction, no later proof may make the same text a thousand."""
        if not self._proven and (values > np.floor(values)).any():
            self._proven.add(".")

    def column(self, cells: Sequence[str]) -> Array | None:
        """Converts a column of plain numbers and gaps quickly. Returns None if any cell needs a closer look."""
        text = "\n".join(cells)
        if self._proven == {","} and "." not in text:
            cells = [cell.replace(",", ".") for cell in cells]
        elif "." in text and not self.points_are_decimal:
            return None
        try:
            values = np.fromiter(map(float, map(GAP_AS_NAN.get, cells, cells)), np.float64, len(cells))
        except ValueError:
            return None
        return values if "_" not in text and not np.isinf(values).any() else None

    def read(self, cell: str) -> float:
        """Returns the cell's number, or NaN for a gap."""
        text = _tidied(cell)
        if is_gap(text):
            return math.nan
        if text.lower() in TRUTH:
            return TRUTH[text.lower()]
        readings = {
            mark: float(re.sub(f"[{OTHER_MARK[mark]} ']", "", text).replace(mark, "."))
            for mark, form in FORMS.items()
            if self._given in (None, mark) and form.fullmatch(text)
        }
        if len(set(readings.values())) > 1:
            marks = self._proven or ({"."} if "." in text and self.points_are_decimal else set())
            if len(marks) != 1:
                low, high = sorted(readings.values(), key=abs)
                raise InputError(
                    f"{quoted(text)} may be {low:g} or {high:g}. Give the decimal mark with {option('decimal')}."
                )
            readings = {mark: readings[mark] for mark in marks}
        value = next(iter(readings.values()), math.nan)
        if not math.isfinite(value):
            raise self._refusal(text)
        return value

    def _refusal(self, text: str) -> InputError:
        if self._given and looks_numeric(text) and OTHER_MARK[self._given] in text:
            return InputError(
                f"{quoted(text)} does not use the decimal mark '{self._given}'. Check {option('decimal')}."
            )
        return InputError(f"expected a finite number, found {quoted(text)}. Correct the cell, or remove the row.")
