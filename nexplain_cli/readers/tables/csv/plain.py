"""Two quick parsers for a block of CSV with nothing unusual in it. Each returns None for any other block."""

import struct
import warnings
from collections.abc import Sequence
from itertools import groupby

import numpy as np
import orjson

from nexplain_cli.engine.arrays import Array
from nexplain_cli.readers.tables.csv.dialect import Dialect

Parsed = tuple[Array, dict[int, Sequence[str]]]  # the features' values, and the cells of the columns in `texts`
LINE_END = -1.2345678e308
CELLS_AT_ONCE = 1 << 13  # So few of Python's floats stay in the processor's cache, which saves a third of the time.
COMMON_GAPS = ("", "NA", "NaN", "nan", "null")
STAND_IN = "+nan"


def as_json(lines: list[str], dialect: Dialect, features: list[int], texts: list[int], has_gaps: bool) -> Parsed | None:
    """Parses a table of numbers as a JSON list, which orjson does three times faster than NumPy parses CSV."""
    width = dialect.width
    step = max(1, CELLS_AT_ONCE // width)
    try:
        pieces = [_numbers(lines[start : start + step], has_gaps) for start in range(0, len(lines), step)]
        numbers = np.frombuffer(b"".join(pieces)).reshape(len(lines), width + 1)
    except (ValueError, TypeError, struct.error):
        return None
    ends = numbers == LINE_END  # If these fill the last column alone, every line has the right width.
    if not ends[:, width].all() or np.count_nonzero(ends) != len(lines):
        return None
    return numbers.take(features, axis=1), {place: _cells_at(lines, place, width) for place in texts}


def _numbers(lines: list[str], has_gaps: bool) -> bytes:
    """Returns the bytes of the lines' cells in float64, with LINE_END after each line."""
    text = f"[0,{f',{LINE_END},'.join(lines)},{LINE_END}]"
    if '"' in text:
        raise ValueError
    cells = orjson.loads(_gaps_as("null", text, ",") if has_gaps else text)
    # Packing is quicker, but takes no null.
    return (np.fromiter(cells, float).tobytes() if has_gaps else struct.Struct(f"{len(cells)}d").pack(*cells))[8:]


def with_numpy(
    lines: list[str], dialect: Dialect, features: list[int], texts: list[int], has_gaps: bool
) -> Parsed | None:
    """Parses a table that may have columns of text. A feature that is among the `texts` gets the value 0."""
    if '"' in "".join(lines):
        return None
    mark, numeric, filled = dialect.delimiter, set(features) - set(texts), lines
    if has_gaps and mark != " ":
        text = mark + (between := f"{mark}\n{mark}").join(lines) + mark
        filled = lines if (marked := _gaps_as(STAND_IN, text, mark)) is text else marked[1:-1].split(between)
    # Neighbouring columns of numbers make one field, which is much quicker for a wide table.
    runs = [list(run) for _, run in groupby(range(dialect.width), lambda place: place in numeric or str(place))]
    fields = [(str(run[0]), "f8" if run[0] in numeric else "O", (len(run),)) for run in runs]
    try:
        with warnings.catch_warnings(action="error"):
            table = np.loadtxt(filled, fields, comments=None, delimiter=mark.strip(" ") or None, ndmin=1)
    except (ValueError, UserWarning):
        return None
    values = np.hstack([table[name] if kind == "f8" else np.zeros((len(table), 1)) for name, kind, _ in fields])
    cells: dict[int, Sequence[str]] = {place: table[str(place)][:, 0].tolist() for place in texts}
    for place in () if filled is lines else [place for place in texts if STAND_IN in cells[place]]:
        pairs = zip(lines, cells[place], strict=True)
        cells[place] = [line.split(mark)[place] if cell == STAND_IN else cell for line, cell in pairs]
    return (values.take(features, axis=1), cells) if len(table) == len(lines) else None


def _gaps_as(word: str, text: str, mark: str) -> str:
    """Replaces each gap with this word. Every cell of `text` must have the delimiter on both sides."""
    for gap in COMMON_GAPS:
        if gap != word and gap[-1:] in text and (cell := mark + gap + mark) in text:
            text = text.replace(cell, mark + word + mark).replace(cell, mark + word + mark)  # neighbours share a mark
    return text


def _cells_at(lines: list[str], place: int, width: int) -> list[str]:
    """Returns one column's cells, splitting each line from its nearer end."""
    after = width - place
    if place < after:
        return [line.split(",", place + 1)[place] for line in lines]
    return [line.rsplit(",", after)[-after] for line in lines]
