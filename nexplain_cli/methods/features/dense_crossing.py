"""The commonest first level of a polyline, ReLU then dense, without evaluating either at the cuts.

When one unit switches, the dense layer's output changes direction along that unit's row of weights. So the corners
of the polyline, and the gradients on the way back, are running sums over the switches.
"""

from collections.abc import Callable

import numpy as np

from nexplain_cli.engine.activations import Elementwise
from nexplain_cli.engine.dense import Dense
from nexplain_cli.engine.layer import Array, Layer, Step
from nexplain_cli.engine.network import Network
from nexplain_cli.methods.features.pieces import Paths, Pieces

WIDEST = 2048  # the sums are matrices of switches by switches


def applies(layer: Layer | None, front: Network) -> bool:
    is_dense = len(front.nodes) == 1 and isinstance(front.nodes[0].layer, Dense) and len(front.input_shape) == 1
    return is_dense and isinstance(layer, Elementwise) and layer.formula.kinks == (0,) and layer.size <= WIDEST


def mean_gradients(paths: Paths, beyond: Callable[[Pieces, Array, Array], Array]) -> Array:
    """`beyond` gives the mean gradients after the dense layer, on pieces with these starts and ends."""
    activation, dense = (node.layer for node in paths.network.nodes[:2])
    assert isinstance(activation, Elementwise)
    assert isinstance(dense, Dense)
    first, last = (activation.slope(Step((z,), z)).astype(z.dtype) for z in (paths.starts, paths.ends))
    switching, every_path = first != last, np.arange(len(first))[:, None]
    # A path with fewer switches than the most is padded with units that do not switch, at time 1.
    times = np.where(switching, -paths.starts / np.where(switching, paths.steps, 1), 2)
    units = np.argsort(times, axis=1)[:, : switching.sum(axis=1).max()]
    times, jumps = np.minimum(times[every_path, units], 1), (last - first)[every_path, units]
    corners, rows = np.pad(times, ((0, 0), (1, 1)), constant_values=(0, 1)), dense.weights[units]

    ramps = np.maximum(corners[:, :, None] - times[:, None], 0)
    ramps *= (jumps * paths.steps[every_path, units])[:, None]
    points = ramps @ rows
    points += corners[:, :, None] * dense.linear(first * paths.steps)[:, None]
    points += dense.forward(activation.forward(paths.starts))[:, None]

    path, place = np.nonzero(np.diff(corners) > 0)
    pieces = Pieces(path, corners[path, place], corners[path, place + 1])
    gradients = beyond(pieces, points[path, place], points[path, place + 1])
    weighted = np.zeros((len(gradients), len(points), units.shape[1] + 1, dense.size), gradients.dtype)
    weighted[:, path, place] = gradients * pieces.widths[:, None]
    from_each_corner = np.triu(np.ones((weighted.shape[2],) * 2, weighted.dtype)) @ weighted
    total = first * (from_each_corner[:, :, 0] @ dense.weights.T)
    total[:, every_path, units] += jumps * np.vecdot(rows, from_each_corner[:, :, 1:])
    return total
