"""How much rounding an output carries. Where its terms cancel, that is far more than its own size suggests."""

import itertools

import numpy as np

from nexplain_cli.engine.arrays import Array, row_products
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layer import LayerIO, Multipliers
from nexplain_cli.engine.walks import AuxInputs, Trace, forward, vjp

ROUNDINGS = 8  # that each value may have been through
# The ends of the path first, then ever finer between them.
TIMES = [1.0, 0.0, *(odd / 2**depth for depth in range(1, 8) for odd in range(1, 2**depth, 2))]


def rounding_noise(
    network: Graph, starts: Array, ends: Array, aux_inputs: AuxInputs, seeds: Array, enough: Array
) -> Array:
    """For each end, the most noise in ⟨seed, output⟩ on the way from the starts. The search stops at `enough`."""
    noise = np.zeros_like(enough)
    with np.errstate(all="ignore"):
        for time, start in itertools.product(TIMES, starts):
            if not len(short := np.flatnonzero(noise < enough)):
                break
            trace = forward(network, (1 - time) * start + time * ends[short], aux_inputs.take(short))
            noise[short] = np.fmax(noise[short], _noise_at(trace, seeds[short]))
    return noise


def _noise_at(trace: Trace, seeds: Array) -> Array:
    """To first order: each value's rounding, times the gradient that reaches it."""
    sizes = []

    def rule(ref: Ref, gradient: Array, io: LayerIO) -> Multipliers:
        sizes.append(row_products(abs(gradient), abs(io.output)))
        return trace.gradient_rule(ref, gradient, io)

    at_input = abs(vjp(trace, seeds, rule) * trace.inputs).sum(axis=1)
    return ROUNDINGS * np.finfo(trace.output.dtype).eps * sum(sizes, at_input)
