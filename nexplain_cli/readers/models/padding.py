"""How a model of token ids is told of its padding, and what lengths it takes. Few files say, so both are tried."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from nexplain_cli.core.inputs.text import TextInputs
from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.errors import InputError

# A mask's values at a token and at the padding: the usual ones, those of PyTorch's key_padding_mask, and those to add.
MASK_VALUES = ((1.0, 0.0), (0.0, 1.0), (0.0, -1e30))
USUAL_LENGTH = 512


def mask_values(model: Model, inputs: TextInputs) -> tuple[float, float]:
    """Those under which a token reaches the most values, and the padding the fewest. `model` takes a table of ids."""
    if not inputs.has_mask or inputs.length < 2:
        return MASK_VALUES[0]
    return max(MASK_VALUES, key=lambda values: _reach(model, replace(inputs, mask_values=values, pads_left=False)))


def _reach(model: Model, inputs: TextInputs) -> float:
    """How many more values change with the last token than with the first place of the padding."""
    count, (token, other, *_) = 3 * inputs.length // 4, (each for each in range(3) if each != inputs.pad_id)
    lines = np.tile(inputs.cells([token] * count, [0] * count, np.arange(count)), (3, 1))
    lines[1, inputs.first_id + count - 1] = lines[2, inputs.first_id + count] = other
    try:
        trace = model.run(model.network, Rows(np.arange(3), lines))
    except InputError:
        return -math.inf
    changed = np.zeros(2)
    for values in map(trace.flat, model.network.varying):
        changed += (~np.isclose(values[1:], values[0], rtol=1e-4, atol=1e-6)).sum(axis=1)
    return float(changed[0] - changed[1])


def fewest_tokens(resize: Callable[[int], Model], enough: int) -> int:
    """A convolution needs as many as its window has."""
    return 1 if _opens(resize, 1) else bisect_left(range(enough), True, 2, key=partial(_opens, resize))


def most_tokens(resize: Callable[[int], Model], fitting: int) -> int:
    """A table of positions may end before the usual length."""
    if _opens(resize, USUAL_LENGTH):
        return USUAL_LENGTH
    return bisect_left(range(USUAL_LENGTH), True, fitting, key=lambda length: not _opens(resize, length)) - 1


def _opens(resize: Callable[[int], Model], length: int) -> bool:
    try:
        resize(length)
    except InputError:
        return False
    return True
