"""Cells read as levels, with a notice for those that are spelt otherwise than in the model."""

from collections.abc import Callable, Sequence

from nexplain_cli.core.inputs.features import Features
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import quoted

NOTICES_PER_COLUMN = 5


class LevelReader:
    def __init__(self, layout: Features, notify: Callable[[str], None] = lambda notice: None) -> None:
        self._layout, self._notify = layout, notify
        self._noted: dict[int, set[str]] = {}

    def codes(self, feature: int, texts: Sequence[str]) -> Array:
        category, noted = self._layout.categories[feature], self._noted.setdefault(feature, set())
        codes = category.codes(texts)
        for text in dict.fromkeys(texts):
            if len(noted) < NOTICES_PER_COLUMN and text not in noted and not category.has(text):
                noted.add(text)
                self._notify(
                    f"Reading {quoted(text)} in {quoted(self._layout.columns[feature])} as the level "
                    f"{quoted(category.levels[category.code(text)])}. The deployed model may not."
                )
        return codes
