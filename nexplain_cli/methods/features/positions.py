"""The positions that a network last has, as its feature maps' cells or its patches, and an output split among them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from nexplain_cli.core.medium import Cells
from nexplain_cli.core.model import Model
from nexplain_cli.engine.arrays import Array, Shape, flat, regridded, row_products
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layers.convolution import Convolution
from nexplain_cli.engine.layers.dense import Dense
from nexplain_cli.engine.layers.rearrange import Permute, Rearrangement
from nexplain_cli.engine.walks import Trace
from nexplain_cli.errors import InputError
from nexplain_cli.methods.features.residual_stream import ResidualStream, residual_sums
from nexplain_cli.methods.rules.rates import LinearMap, is_attention

FEWEST_CELLS = 7  # to a side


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


def _tokens_of(network: Graph, pixels: Cells | None) -> dict[Ref, Cells]:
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


def _as_tokens(cells: Cells | None) -> PatchTokens | None:
    """Returns the tokens of a value whose last axis is the width, or None unless their patches make a grid."""
    if cells is None or cells.numbers.ndim < 2 or (cells.numbers != cells.numbers[..., :1]).any():
        return None
    firsts = cells.numbers[..., 0].ravel().astype(np.intp)
    patches = np.argsort(firsts, kind="stable")[np.count_nonzero(firsts == 0) :]
    grid = tuple(len(set(places.tolist())) for places in np.unravel_index(firsts[patches] - 1, cells.grid))
    is_grid = math.prod(grid) == len(patches) == len(set(firsts[patches].tolist()))
    return PatchTokens(grid, patches, len(firsts)) if is_grid else None


class NoPositionsError(InputError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}. Use another method, such as deeplift.")


class Split(ABC):
    """The place in a network at which its output is split."""

    grid: Shape
    refs: Collection[Ref]  # The walk back ends at these values.

    @abstractmethod
    def maps(self, trace: Trace, seed: Array) -> tuple[Array, Array]:
        """Returns the scores as (rows, *grid), and the bases as (rows,)."""

    def summed(self, maps: Collection[Array]) -> Array:
        """Returns the sum of maps that may be finer than the grid."""
        return np.sum([regridded(each, [np.arange(side + 1) for side in self.grid]) for each in maps], axis=0)


class AtMaps(Split):
    """Each cell's contribution, summed over the channels. Behind a mean pool this is CAM (Zhou et al., 2016)."""

    def __init__(self, network: Graph, axes: dict[Ref, int]) -> None:
        """`axes` has the channels' axis of each value to split at. Of several grids, the coarsest serves."""
        self.refs = self._axes = axes
        self.grid = min((grid_of(network.layer(ref).shape, axis) for ref, axis in axes.items()), key=math.prod)

    def maps(self, trace: Trace, seed: Array) -> tuple[Array, Array]:
        multipliers, base = LinearMap(trace).until(seed, self.refs)
        by_cell = [(multipliers[ref] * trace.values[ref]).sum(axis=1 + axis) for ref, axis in self._axes.items()]
        return self.summed(by_cell), base


class AtTokens(Split):
    """A patch scores what the head reads from its own last state, and what a class token's attention took from it."""

    def __init__(
        self, last: Ref, tokens: PatchTokens, stream: ResidualStream | None, attended: list[PatchTokens]
    ) -> None:
        self._last, self._tokens, self._stream, self._attended = last, tokens, stream, attended
        self.refs = stream.refs if stream else [last]
        self.grid = min((each.grid for each in (tokens, *attended) if len(each.patches)), key=math.prod)

    def maps(self, trace: Trace, seed: Array) -> tuple[Array, Array]:
        multipliers, base = LinearMap(trace).until(seed, [self._last])
        shape, patches, maps = (len(seed), self._tokens.length, -1), self._tokens.patches, []
        onward, states = multipliers[self._last].reshape(shape).copy(), trace.values[self._last].reshape(shape)
        if len(patches):
            # A head that reads only one patch uses it as a class token.
            is_pooled = np.count_nonzero(onward[:, patches].any(axis=2), axis=1) > bool(self._stream)
            maps.append(_of_patches(np.vecdot(onward, states) * is_pooled[:, None], self._tokens))
            onward[np.ix_(is_pooled, patches)] = 0
        if self._stream is None or (maps and not onward.any()):
            return self.summed(maps), base + row_products(onward, states)
        terms = self._stream.split(trace.until(self._last), flat(onward))
        base += terms.embedding + sum(terms.mlps) + terms.biases
        for by_head, tokens in zip(terms.attentions, self._attended, strict=True):
            maps.append(_of_patches(by_head.sum(axis=1), tokens))
            base += np.delete(by_head, tokens.patches, axis=2).sum(axis=(1, 2))
        return self.summed(maps), base


def _of_patches(by_token: Array, tokens: PatchTokens) -> Array:
    return by_token[:, tokens.patches].reshape(-1, *tokens.grid)


def last_positions(model: Model, network: Graph) -> Split | None:
    """Returns where to split the network's output, or None if that is at an image's own pixels."""
    axes = {ref: axis for ref, axis in channel_axes(network).items() if ref in network.varying}
    if later_sums := [ref for ref in residual_sums(network) if ref > max(axes, default=0)]:
        if split := _at_tokens(model, network, later_sums):
            return split
        if any(is_attention(network, ref) for ref in network.order if max(axes, default=0) < ref < later_sums[-1]):
            raise NoPositionsError("cam cannot tell which patches this transformer's tokens stand for")
    first = next((ref for ref in axes if isinstance(network.layer(ref), Convolution)), None)
    if first is not None:
        given = network.nodes[first].inputs[0]
        sides = grid_of(network.layer(given).shape, axes[first])
        large = {ref: axis for ref, axis in axes.items() if _is_large(network, ref, axis, sides)}
        if large or model.medium.pixels is None:
            ends = large or {given: axes[first]}
            return AtMaps(network, {ref: ends[ref] for ref in walked(network, ends) if ref in ends})
    if model.medium.pixels is None:
        raise NoPositionsError("cam needs a convolution's maps, or a transformer's patches")
    return None


def has_positions(model: Model) -> bool:
    try:
        last_positions(model, model.network)
    except NoPositionsError:
        return False
    return True


def _at_tokens(model: Model, network: Graph, sums: list[Ref]) -> AtTokens | None:
    cells = _tokens_of(network, model.medium.pixels)
    for last in reversed(sums):
        if (tokens := _as_tokens(cells.get(last))) is None:
            continue
        stream, attended = ResidualStream.of(network.until(last)), list[PatchTokens]()
        for values in stream.attentions if stream else ():
            own = _as_tokens(cells.get(values.tokens))
            if own is None or not len(own.patches) or own.length != network.layer(values.ref).shape[-2]:
                stream, attended = None, []  # It attends within windows.
                break
            attended.append(own)
        return AtTokens(last, tokens, stream, attended) if stream or tokens.length == len(tokens.patches) else None
    return None


def _is_large(network: Graph, ref: Ref, axis: int, sides: Shape) -> bool:
    """Tells whether maps have enough cells along each of the input's `sides`, or all of a shorter one."""
    grid = grid_of(network.layer(ref).shape, axis)
    if len(grid) != len(sides) or network.layer(ref).kind == "pad" or max(grid) < FEWEST_CELLS:
        return False
    return all(count >= min(FEWEST_CELLS, side) for count, side in zip(grid, sides, strict=True))


def walked(network: Graph, ends: Collection[Ref]) -> list[Ref]:
    """Returns the values that a walk from the output back to `ends` reads."""
    reached = {network.output}
    for ref in reversed(network.order):
        if ref in reached and ref not in ends:
            reached.update(network.nodes[ref].inputs)
    return sorted(reached)
