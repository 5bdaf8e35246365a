"""The notice that counts a table's missing values."""

import numpy as np

from nexplain_cli.core.inputs.features import Features
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import counted, listed


class GapCount:
    def __init__(self, layout: Features, names: tuple[str, ...] | None) -> None:
        self._names = names or layout.columns
        self._subject = "The black box is given" if layout.hands_gaps_on else "The model fills"
        self._cells, self._rows = np.zeros(len(layout.columns), np.int64), 0

    def add(self, values: Array) -> None:
        if (gaps := np.isnan(values)).any():
            self._cells += gaps.sum(axis=0)
            self._rows += int(gaps.any(axis=1).sum())

    def take_notices(self) -> list[str]:
        """About what was added since the last call."""
        if not self._rows:
            return []
        columns = (f"{self._names[column]} ({self._cells[column]:,})" for column in np.flatnonzero(self._cells))
        notice = (
            f"{self._subject} {counted(int(self._cells.sum()), 'missing value')} in {counted(self._rows, 'row')}: "
            f"{listed(columns, 8)}."
        )
        self._cells[:], self._rows = 0, 0
        return [notice]
