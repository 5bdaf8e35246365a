"""How much rounding an output carries. Where its terms cancel, that is far more than its own size suggests."""

import itertools
from collections.abc import Sequence

import numpy as np

from nexplain_cli.engine.layer import Array
from nexplain_cli.engine.network import Network
from nexplain_cli.engine.walks import Trace, backward, forward

ROUNDINGS = 8  # that each value may have been through
# The ends of the path first, then ever finer between them.
TIMES = [1.0, 0.0, *(odd / 2**depth for depth in range(1, 8) for odd in range(1, 2**depth, 2))]


def rounding_noise(network: Network, starts: Array, ends: Array, seeds: Array, enough: Array) -> Array:
    """For each end, the most noise in ⟨seed, output⟩ on the way from the starts. The search stops at `enough`."""
    noise = np.zeros_like(enough)
    with np.errstate(all="ignore"):
        for time, start in itertools.product(TIMES, starts):
            if not len(short := np.flatnonzero(noise < enough)):
                break
            trace = forward(network, (1 - time) * start + time * ends[short])
            noise[short] = np.fmax(noise[short], _noise_at(trace, seeds[short]))
    return noise


def _noise_at(trace: Trace, seeds: Array) -> Array:
    """To first order: each value's rounding, times the gradient that reaches it."""
    sizes = []

    def rule(value: int, gradient: Array) -> Sequence[Array]:
        sizes.append(abs(gradient * trace.values[value]).sum(axis=1))
        return trace.gradient_rule(value, gradient)

    at_input = abs(backward(trace, seeds, rule) * trace.values[0]).sum(axis=1)
    return ROUNDINGS * np.finfo(trace.output.dtype).eps * sum(sizes, at_input)
