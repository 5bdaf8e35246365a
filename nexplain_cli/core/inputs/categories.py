"""A column of levels, which the model sees one-hot encoded or as an index."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np

from nexplain_cli.core.names import NameIndex, check_distinct, loose_inside
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, unknown

MISSING = "nan"  # the level of missing values, as scikit-learn exports it


@dataclass(frozen=True, eq=False)
class Category:
    """Rows hold a level as its place in `levels`."""

    levels: tuple[str, ...]
    dropped: int | None = None
    indexed: bool = False  # the model takes the place itself, as an embedding does
    unseen: int | None = None  # the place that another level takes: -1 for none, in a one-hot; None refuses it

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

    def code(self, text: str) -> int:
        if self.has(text):
            return self._exact[text]
        matches = self._index.matches(text)
        if not matches and not text.strip() and self.has(MISSING):
            return self._exact[MISSING]
        if not matches and (number := _number(text)) is not None:
            matches = [n for n, level in enumerate(self.levels) if _number(level) == number]
        if len(matches) != 1:
            raise unknown("level", text.strip(), self.levels)
        return matches[0]

    def codes(self, texts: Sequence[str]) -> Array:
        known = {text: self.code(text) for text in dict.fromkeys(texts)}
        return np.array([known[text] for text in texts], np.float64)

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _index(self) -> NameIndex:
        return NameIndex(self.levels, loose_inside)


def _number(text: str) -> Decimal | None:
    """So that 1, 1.0, 1,0 and True are one level, while long codes keep every digit."""
    text = {"true": "1", "false": "0"}.get(text.strip().lower(), text.strip())
    return Decimal(text.replace(",", ".")) if re.fullmatch(r"[-+]?[0-9]+(\.[0-9]*|,[0-9]{1,2})?", text) else None
