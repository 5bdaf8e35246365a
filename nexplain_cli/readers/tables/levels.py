"""Cells read as levels, with a notice for those that are spelt otherwise than in the model."""

from collections.abc import Callable, Sequence

import numpy as np

from nexplain_cli.core.inputs.features import Features
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import quoted

NOTICES_PER_COLUMN = 5


class LevelReader:
    def __init__(self, layout: Features, notify: Callable[[str], None] = lambda notice: None) -> None:
        self._layout, self._notify = layout, notify
        self._noted: dict[int, set[str]] = {}

    def code(self, feature: int, text: str | None) -> float:
        """None is a null, which no level spells."""
        if text is None:
            return self._layout.check(feature, np.nan, "null")
        category, noted = self._layout.categories[feature], self._noted.setdefault(feature, set())
        code = category.code(text, feature in self._layout.fills)
        if code >= 0 and len(noted) < NOTICES_PER_COLUMN and text not in noted and not category.has(text):
            noted.add(text)
            self._notify(
                f"Reading {quoted(text)} in {quoted(self._layout.columns[feature])} as the level "
                f"{quoted(category.levels[int(code)])}. The deployed model may not."
            )
        return code

    def codes(self, feature: int, texts: Sequence[str | None]) -> Array:
        known = {text: self.code(feature, text) for text in dict.fromkeys(texts)}
        return np.array([known[text] for text in texts], np.float64)
