"""Lengths of vectors whose squares may underflow or overflow."""

import numpy as np

from nexplain_cli.engine.arrays import Array


def lengths(vectors: Array) -> Array:
    """Along the last axis."""
    result = np.sqrt(np.einsum("...i,...i", vectors, vectors))
    extreme = (result < 1e-140) | (result > 1e140)
    result[extreme] = np.hypot.reduce(vectors[extreme], axis=-1, initial=0)
    return result


def joint_length(vectors: Array) -> float:
    """No less than the longest, and quicker to find."""
    square = float(np.vdot(vectors, vectors))
    return square**0.5 if 1e-280 < square < 1e280 else float(lengths(vectors).max())


def unit_near(sizes: Array) -> Array:
    """A power of two, so that dividing by it rounds nothing; 1 for a size of 0."""
    return np.ldexp(1.0, np.frexp(sizes)[1])
