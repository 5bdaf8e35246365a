"""The commonest first level of a polyline, ReLU then dense, without evaluating either at the cuts.

When one unit switches, the dense layer's output changes direction along that unit's row of weights. So the corners
of the polyline, and the gradients on the way back, are running sums over the breakpoints.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph
from nexplain_cli.engine.layer import Layer, LayerIO
from nexplain_cli.engine.layers.activations import Elementwise
from nexplain_cli.engine.layers.dense import Dense
from nexplain_cli.engine.rounding import INHERITED, relative_rounding
from nexplain_cli.methods.blocks import BLOCK_VALUES
from nexplain_cli.methods.features.path_integral.pieces import Paths, Pieces


def applies(layer: Layer | None, front: Graph, targets: int) -> bool:
    is_dense = len(front.layers) == 1 and isinstance(front.layers[0], Dense) and len(front.input_shape) == 1
    is_small = front.input_size * front.output_size * targets <= 8 * BLOCK_VALUES  # a whole path is held at once
    return is_dense and is_small and isinstance(layer, Elementwise) and layer.kinks == (0,)


def mean_gradients(
    activation: Layer, front: Graph, paths: Paths, beyond: Callable[[Pieces, Array, Array], Array]
) -> Array:
    """Returns (seeds, paths, units). `beyond` gives the same after the dense layer, for pieces with these ends."""
    (dense,) = front.layers
    assert isinstance(activation, Elementwise)
    assert isinstance(dense, Dense)
    first, last = (activation.slope(LayerIO((z,), z)).astype(z.dtype) for z in (paths.starts, paths.ends))
    switching, every_path = first != last, np.arange(len(first))
    # From here on, arrays are (breakpoints, paths, ...). Units that do not switch pad the shorter paths, at time 1.
    times = np.where(switching, -paths.starts / np.where(switching, paths.steps, 1), 2)
    units = np.argsort(times, axis=1)[:, : switching.sum(axis=1).max()].T
    corners = np.ones((len(units) + 2, len(first)), times.dtype)
    corners[0], corners[1:-1] = 0, np.minimum(times[every_path, units], 1)
    widths, jumps = np.diff(corners, axis=0), (last - first)[every_path, units]
    rows = dense.matrix.take(units, axis=0)

    points = np.empty((len(corners), len(first), dense.size), first.dtype)
    points[0], points[1] = dense.forward(activation.forward(paths.starts)), dense.linear(first * paths.steps)
    np.multiply(rows, (jumps * paths.steps[every_path, units])[..., None], out=points[2:])
    _accumulate(points[1:])  # the direction on each piece
    points[1:] *= widths[..., None]
    _accumulate(points)
    largest = dense.magnitude(np.maximum(*(abs(activation.forward(z)) for z in (paths.starts, paths.ends))))
    largest += 0 if dense.shift is None else abs(dense.shift)
    points[abs(points) <= INHERITED * relative_rounding(dense.term_count(), points.dtype) * largest] = 0

    path, place = np.nonzero(widths.T > 0)
    pieces = Pieces(path, corners[place, path], corners[place + 1, path])
    gradients = beyond(pieces, points[place, path], points[place + 1, path]).swapaxes(0, 1)
    sums = np.zeros((*widths.shape, *gradients.shape[1:]), gradients.dtype)
    sums[place, path] = gradients * pieces.widths[:, None, None]
    _accumulate(sums[::-1])  # from each corner to the end
    total = first[:, None] * dense.transpose(sums[0].reshape(-1, dense.size))[0].reshape(*sums.shape[1:3], -1)
    total[every_path, :, units] += jumps[..., None] * np.vecdot(rows[:, :, None], sums[1:])
    return total.swapaxes(0, 1)


def _accumulate(terms: Array) -> None:
    """Makes running sums in place. `np.cumsum` would walk down one column at a time, several times more slowly."""
    for earlier, later in pairwise(terms):
        later += earlier
