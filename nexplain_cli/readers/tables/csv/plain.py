"""A library's parser, for a block of CSV with nothing unusual in it."""

import struct
import warnings
from collections.abc import Sequence

import numpy as np
import orjson

from nexplain_cli.engine.arrays import Array
from nexplain_cli.readers.tables.csv.shape import CsvShape

Parsed = tuple[Array, dict[int, Sequence[str]]]
LINE_END = -1.2345678e308
COMMON_GAPS = ("", "NA", "NaN", "nan", "null")
STAND_IN = "+nan"


def parse_plain(
    lines: list[str], shape: CsvShape, features: list[int], texts: list[int], has_gaps: bool
) -> Parsed | None:
    """The features' values, finite or not, and the cells of the columns in `texts`. A feature among those is 0."""
    if '"' in "".join(lines):
        return None
    mark, has_gaps = shape.delimiter, has_gaps and shape.width > 1  # a blank line is no row
    only_numbers = set(features).isdisjoint(texts) and mark == ","
    if only_numbers and (numbers := _as_json(lines, shape.width, has_gaps)) is not None:
        return numbers.take(features, axis=1), {place: _cells_at(lines, place, shape.width) for place in texts}
    if (parsed := _with_numpy(lines, shape, features, texts)) is not None or not has_gaps or mark == " ":
        return parsed
    between = f"{mark}\n{mark}"
    filled = _gaps_as(STAND_IN, mark + between.join(lines) + mark, mark)[1:-1].split(between)
    if (parsed := _with_numpy(filled, shape, features, texts)) is None or len(parsed[0]) != len(lines):
        return None
    return parsed[0], {
        place: [line.split(mark)[place] if cell == STAND_IN else cell for line, cell in zip(lines, cells, strict=True)]
        for place, cells in parsed[1].items()
    }


def _gaps_as(word: str, text: str, mark: str) -> str:
    """Every cell of `text` has the mark on both sides."""
    for gap in COMMON_GAPS:
        if gap != word and gap[-1:] in text:
            for _ in range(2):  # neighbours share a mark
                text = text.replace(mark + gap + mark, mark + word + mark)
    return text


def _with_numpy(lines: list[str], shape: CsvShape, features: list[int], texts: list[int]) -> Parsed | None:
    numeric = set(features) - set(texts)
    fields = [(str(place), "f8" if place in numeric else "O") for place in range(shape.width)]
    try:
        with warnings.catch_warnings(action="error"):
            table = np.loadtxt(
                lines,
                dtype=np.float64 if len(numeric) == len(fields) else fields,
                delimiter=None if shape.delimiter == " " else shape.delimiter,
                comments=None,
                ndmin=2 if len(numeric) == len(fields) else 1,
            )
    except (ValueError, UserWarning):
        return None
    if table.ndim == 2 and table.shape[1] != len(fields):
        return None
    if table.ndim == 2:
        values = table.take(features, axis=1)
    else:
        values = np.column_stack(
            [table[str(place)] if place in numeric else np.zeros(len(table)) for place in features]
        )
    return values, {place: table[str(place)].tolist() for place in texts}


def _cells_at(lines: list[str], place: int, width: int) -> list[str]:
    """Split from the nearer end."""
    after = width - place
    if place < after:
        return [line.split(",", place + 1)[place] for line in lines]
    return [line.rsplit(",", after)[-after] for line in lines]


def _as_json(lines: list[str], width: int, has_gaps: bool) -> Array | None:
    """Most tables of numbers are JSON but for their brackets, and orjson parses that three times faster than NumPy."""
    # A mark ends each line: if those fill the last column alone, every line has the right width.
    text = f"[0,{f',{LINE_END},'.join(lines)},{LINE_END}]"
    text = _gaps_as("null", text, ",") if has_gaps else text
    try:
        cells = orjson.loads(text)
        # Packing is twice as quick, but takes no null.
        numbers = np.fromiter(cells, float) if has_gaps else np.frombuffer(struct.pack(f"{len(cells)}d", *cells))
        numbers = numbers[1:].reshape(len(lines), width + 1)
    except (ValueError, TypeError, struct.error):
        return None
    ends = numbers == LINE_END
    return numbers if ends[:, width].all() and np.count_nonzero(ends) == len(lines) else None
