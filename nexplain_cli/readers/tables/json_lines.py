"""JSON Lines: an object on each line, whose keys are the columns."""

import json
from typing import Any

import numpy as np

from nexplain_cli.core.rows import Rows
from nexplain_cli.errors import InputError
from nexplain_cli.readers.tables.columns import TableOptions, match_columns
from nexplain_cli.readers.tables.lines import LinesTable


class JsonLines(LinesTable):
    """The first block gives the columns. A key that a line lacks is a gap."""

    def _start(self, lines: list[str], options: TableOptions) -> list[str]:
        self._keys = list(dict.fromkeys(key for record in self._records(lines).values() for key in record))
        if not self._keys:
            raise InputError("has no rows. Give at least one.")
        self.columns = match_columns(self._keys, len(self._keys), self._schema, options)
        return lines

    def _read_lines(self, lines: list[str], first: int) -> Rows | None:
        if not (records := self._records(lines)):
            return None
        self._place_rows(numbers := np.arange(first, first + len(records)), np.array(list(records)))
        return self._typed_rows(
            numbers, lambda place: np.fromiter((each.get(self._keys[place]) for each in records.values()), object)
        )

    def _records(self, lines: list[str]) -> dict[int, dict[str, Any]]:
        """Returns the objects of the lines just read, by their line."""
        numbered = enumerate(lines, self._lines.count - len(lines) + 1)
        return {number: _record(line, number) for number, line in numbered if line.strip()}


def _record(line: str, number: int) -> dict[str, Any]:
    try:
        record = json.loads(line)  # unlike orjson, it takes the NaN that Python writes
        if "\\ud" in line.lower():
            json.dumps(record, ensure_ascii=False).encode()  # half a surrogate pair could not be written out
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise InputError(
            f"line {number}: is not a whole JSON object. Save one row on each line, as pandas' "
            "to_json(orient='records', lines=True) does."
        )
    return record
