"""How much rounding an output carries. Where its terms cancel, that is far more than its own size suggests."""

import itertools
from collections.abc import Callable

import numpy as np

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.engine.arrays import Array, row_products
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layer import LayerIO, Multipliers
from nexplain_cli.engine.walks import Trace, forward, vjp

ROUNDINGS = 8  # that each value may have been through
# The ends of the path first, then ever finer between them.
TIMES = [1.0, 0.0, *(odd / 2**depth for depth in range(1, 8) for odd in range(1, 2**depth, 2))]


def allow_for_rounding(
    explained: Attributions, network: Graph, trace: Trace, seeds: Array, starts: Callable[[], Array], most: float
) -> None:
    """Fills in `explained.noise`, with the most on the way from the starts to each row, where that decides the check.

    Seeds are (seeds, rows, outputs). A residual above `most` is never excused, even if rounding did cause it.
    """
    residuals, noise = abs(explained.residuals), explained.noise
    if not len(short := np.flatnonzero(~explained.adds_up(most) & (residuals <= most))):
        return
    assert noise is not None
    for time, start in itertools.product(TIMES, starts()):
        rows, which = np.divmod(short, len(seeds))
        midway = forward(network, (1 - time) * start + time * trace.inputs[rows], trace.aux_inputs.take(rows))
        noise[short] = np.minimum(np.fmax(noise[short], _noise_at(midway, seeds[which, rows])), most)
        if not len(short := short[noise[short] < residuals[short]]):
            return


def _noise_at(trace: Trace, seeds: Array) -> Array:
    """Returns the noise to first order: each value's rounding, times the gradient that reaches it."""
    sizes = []

    def rule(ref: Ref, gradient: Array, io: LayerIO) -> Multipliers:
        sizes.append(row_products(abs(gradient), abs(io.output)))
        return trace.gradient_rule(ref, gradient, io)

    at_input = abs(vjp(trace, seeds, rule) * trace.inputs).sum(axis=1)
    return ROUNDINGS * np.finfo(trace.output.dtype).eps * sum(sizes, at_input)
