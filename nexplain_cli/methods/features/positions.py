"""Where in its input a network's values lie: the cells of its feature maps, and the patches of its tokens."""

import math
from typing import NamedTuple

import numpy as np

from nexplain_cli.core.medium import Cells
from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layers.convolution import Convolution
from nexplain_cli.engine.layers.dense import Dense
from nexplain_cli.engine.layers.rearrange import Permute, Rearrangement


class PatchTokens(NamedTuple):
    grid: Shape
    patches: Array  # For each cell of the grid, line by line, the token that stands for it.
    length: int  # The number of tokens, with any class token and registers.


def channel_axes(network: Graph) -> dict[Ref, int]:
    """Returns the axis of the channels, for each value that a convolution's positions run through."""
    axes: dict[Ref, int] = {}
    convolved: dict[Shape, int] = {}
    for ref in network.order:
        layer, sources = network.layer(ref), network.nodes[ref].inputs
        before = [axes[each] for each in sources if each in axes and len(network.layer(each).shape) == len(layer.shape)]
        adds_a_token = layer.kind == "concatenate" and not network.varying.issuperset(sources)
        if isinstance(layer, Convolution):
            axes[ref] = 0 if layer.filter.is_first else len(layer.shape) - 1
            convolved = {layer.shape: axes[ref]}
        elif layer.kind == "reshape":
            if layer.shape in convolved:  # A group norm ends so.
                axes[ref] = convolved[layer.shape]
        elif before and not adds_a_token:
            axes[ref] = layer.order.index(before[0] + 1) - 1 if isinstance(layer, Permute) else before[0]
    return axes


def grid_of(shape: Shape, channel_axis: int) -> Shape:
    return tuple(np.delete(shape, channel_axis).tolist())


def tokens_of(network: Graph, pixels: Cells | None) -> dict[Ref, Cells]:
    """Returns, for each value that can be followed from the `pixels` or a convolution, the first cell of each unit.

    Cells count from 1 here, which leaves 0 for a class token.
    """
    found = {network.source: Cells(pixels.grid, 1 + pixels.numbers.reshape(network.input_shape))} if pixels else {}
    for ref in network.order:
        layer, sources = network.layer(ref), network.nodes[ref].inputs
        known = [each for each in sorted(sources) if each in found]
        if isinstance(layer, Convolution):
            grid = grid_of(layer.shape, axis := 0 if layer.filter.is_first else -1)
            numbers = np.expand_dims(1 + np.arange(math.prod(grid), dtype=np.int32).reshape(grid), axis)
        elif not known:
            continue
        elif isinstance(layer, Rearrangement):
            given = (found[each].numbers if each in found else np.zeros(network.layer(each).shape) for each in sources)
            grid, numbers = found[known[0]].grid, layer.linear(*(each[None] for each in given))[0]
        elif isinstance(layer, Dense):
            grid, numbers = found[known[0]].grid, found[known[0]].numbers.min(axis=-1, keepdims=True)
        elif layer.kind != "matmul" and network.layer(known[0]).shape == layer.shape:
            grid, numbers = found[known[0]]  # Of a residual sum's inputs, the earlier is the stream.
        else:
            continue
        found[ref] = Cells(grid, np.broadcast_to(numbers, layer.shape))
    return found


def as_tokens(cells: Cells | None) -> PatchTokens | None:
    """Returns the tokens of a value whose last axis is the width, or None unless their patches make a grid."""
    if cells is None or cells.numbers.ndim < 2 or (cells.numbers != cells.numbers[..., :1]).any():
        return None
    firsts = cells.numbers[..., 0].ravel().astype(np.intp)
    patches = np.argsort(firsts, kind="stable")[np.count_nonzero(firsts == 0) :]
    grid = tuple(len(set(places.tolist())) for places in np.unravel_index(firsts[patches] - 1, cells.grid))
    is_grid = math.prod(grid) == len(patches) == len(set(firsts[patches].tolist()))
    return PatchTokens(grid, patches, len(firsts)) if is_grid else None
