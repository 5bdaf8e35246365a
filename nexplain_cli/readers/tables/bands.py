"""A number's bands: where they are cut, and what they are called."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, quoted

EACH = "each"  # In place of cuts, it makes a group of each value.
MOST_UNCUT = 10  # A number with more distinct values is cut at its quartiles.


def parse_cuts(text: str, column: str) -> list[float]:
    try:
        cuts = [float(part) + 0.0 for part in text.split(",")]
    except ValueError:
        cuts = [math.nan]
    if not np.isfinite(cuts).all() or any(low >= high for low, high in pairwise(cuts)):
        raise InputError(
            f"cannot cut {quoted(column)} at {quoted(text)}. Write rising numbers with commas between them, as in "
            f"{column}:2.5,30,1000, or {column}:{EACH} for a group of each value."
        )
    return cuts


def quartile_cuts(distinct: Array, counts: Array) -> list[float]:
    """Returns up to three cuts. Equal values stay together, on the side that leaves the cut nearer to its quartile."""
    below = np.cumsum(counts)[:-1]
    places = {int(abs(4 * below - quarter * counts.sum()).argmin()) for quarter in (1, 2, 3)}
    return [_short_cut(*distinct[place : place + 2].tolist()) for place in sorted(places)]


def _short_cut(low: float, high: float) -> float:
    """Returns a number with few decimals that is above `low`, and not above `high`."""
    rounded = (round(each, decimals) for decimals in range(17) for each in (high, low / 2 + high / 2))
    return next((cut for cut in rounded if low < cut <= high), high) + 0.0


def band_names(numbers: Array, cuts: Sequence[float]) -> Array:
    """Returns the band of each number. A band holds its lower edge, and `core.names.in_order` knows these names."""
    edges = [repr(cut).removesuffix(".0") for cut in cuts]
    names = [f"under {edges[0]}", *(f"{low} to under {high}" for low, high in pairwise(edges)), f"{edges[-1]} and over"]
    return np.array(names, object)[np.searchsorted(cuts, numbers, "right")]
