"""How a table spells its cells: missing values, and levels that the model sees one-hot encoded or as an index."""

import hashlib
import math
import re
from dataclasses import field
from decimal import Decimal
from functools import cached_property

import numpy as np

from nexplain_cli.core.names import NameIndex, check_distinct, loose_inside
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, quoted, unknown
from nexplain_cli.frozen import Frozen

# As pandas, R, SQL and spreadsheets write it. Letter case counts, since `none` and `Na` are often real levels.
GAPS = frozenset(["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "-nan", "null", "NULL", "Null", "None"])
MISSING = "nan"  # the level of missing values, as scikit-learn exports it
DROPPED = "(none)"  # the level of a one-hot category that has no column
YES_NO = {"yes": "1", "no": "0"}
UNSEEN_BELOW = -(2**32)
UNSEEN_KEPT, UNSEEN_LENGTH = 50_000, 200  # how many unseen texts a column remembers, and how much of each


def is_gap(text: str) -> bool:
    return text.strip() in GAPS


def no_fill(text: str) -> InputError:
    found = f"{quoted(text.strip())} is a missing value" if text.strip() else "the cell is empty"
    return InputError(
        f"{found}, and the model has no fill for this column. "
        "Give the value that training used under 'fill' in a model file, or remove the row."
    )


class Category(Frozen):
    """Rows hold a level as its place in `levels`, a gap as NaN, and an unseen level as a code below UNSEEN_BELOW."""

    levels: tuple[str, ...]
    dropped: int | None = None
    indexed: bool = False  # the model takes the place itself, as an embedding does
    unseen: int | None = None  # the place that another level takes: -1 for none, in a one-hot; None refuses it
    _unseen_texts: dict[float, str] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        check_distinct("level", self.levels, may_be_empty=True)
        if not len(self.encoded):
            raise InputError("has no level that the network sees. List every level, the dropped one too.")

    @cached_property
    def encoded(self) -> Array:
        """For each unit that the column becomes, its level; -1 for the index itself."""
        if self.indexed:
            return np.array([-1])
        return np.array([code for code in range(len(self.levels)) if code != self.dropped])

    def has(self, text: str) -> bool:
        return text in self._exact

    @cached_property
    def gap_level(self) -> int | None:
        """The level that the encoder itself has for missing values."""
        return next((self._exact[level] for level in (MISSING, "None", "") if self.has(level)), None)

    def code(self, text: str, has_fill: bool = False) -> float:
        matches = [self._exact[text]] if self.has(text) else self._index.matches(text)
        if is_gap(text) and all(self._stands_for_gap(place, text) for place in matches):
            if not has_fill and self.gap_level is None:
                raise no_fill(text)
            return math.nan
        if not matches and (number := _number(YES_NO.get(text.strip().lower(), text))) is not None:
            matches = [n for n, level in enumerate(self.levels) if _are_one(_number(level), number)]
        if not matches and self.unseen is not None:
            return self._unseen_code(text.strip())
        if len(matches) != 1:
            raise unknown("level", text.strip(), self.levels)
        return matches[0]

    def text(self, code: float) -> str | None:
        """Returns the level that a code stands for, or None for a gap."""
        if math.isnan(code):
            return None
        return self.levels[int(code)] if 0 <= code < len(self.levels) else self._unseen_texts.get(code, "(unseen)")

    def _stands_for_gap(self, place: int, text: str) -> bool:
        """Any other level that is spelt like a gap, such as the region `NA`, is real."""
        level = self.levels[place]
        return place == self.gap_level and (text != MISSING if level == MISSING else not level)

    def _unseen_code(self, text: str) -> float:
        """Returns a code that depends on the text alone, since a row's values seed its samples."""
        digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=6).digest()
        code = float(UNSEEN_BELOW - 1 - int.from_bytes(digest))
        if len(self._unseen_texts) < UNSEEN_KEPT:
            self._unseen_texts[code] = text[:UNSEEN_LENGTH]
        return code

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _index(self) -> NameIndex:
        return NameIndex(self.levels, loose_inside)


def _are_one(level: Decimal | None, number: Decimal) -> bool:
    """Returns whether two numbers are equal, or one is the other in float32, as 0.10000000149011612 is 0.1."""
    if level is None or level == number:
        return level is not None
    pair = float(level), float(number)
    if not all(each % 1 > 0 for each in pair):  # whole codes keep every digit
        return False
    return any(one == float(np.float32(other)) for one, other in (pair, pair[::-1]))


def _number(text: str) -> Decimal | None:
    """Returns the text's number, so that 1, 1.0, 1,0 and True are one level, while long codes keep every digit."""
    text = {"true": "1", "false": "0"}.get(text.strip().lower(), text.strip())
    return Decimal(text.replace(",", ".")) if re.fullmatch(r"[-+]?[0-9]+(\.[0-9]*|,[0-9]{1,2})?", text) else None
