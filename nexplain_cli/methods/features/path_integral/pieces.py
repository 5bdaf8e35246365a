"""Cutting straight paths into pieces on which a network is smooth (ExactLine: Sotoudeh and Thakur, 2019)."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph, Node, Ref
from nexplain_cli.engine.layer import Layer
from nexplain_cli.engine.walks import AuxInputs, Trace, forward
from nexplain_cli.frozen import Frozen
from nexplain_cli.methods.blocks import chunks

# A bracket this many halvings narrow is as good as straight, so a breakpoint in it can be interpolated.
ROOT_HALVINGS = 24
STEEP_HALVINGS = 48


class Paths(Frozen):
    """Straight lines through a network's input: at time t, `starts + t * (ends - starts)`."""

    network: Graph
    starts: Array
    ends: Array
    aux_inputs: AuxInputs  # by path

    @cached_property
    def steps(self) -> Array:
        return self.ends - self.starts

    def points(self, paths: Array, times: Array) -> Array:
        points = self.steps.take(paths, axis=0)
        points *= times[:, None].astype(points.dtype)
        points += self.starts.take(paths, axis=0)
        return points

    def trace(self, paths: Array, times: Array, until: Ref | None = None) -> Trace:
        network = self.network if until is None else self.network.until(until)
        return forward(
            network, self.points(paths, times), self.aux_inputs.take(paths), snap=network.has_kinks or until is not None
        )

    def take(self, index: Array) -> "Paths":
        return Paths(self.network, self.starts[index], self.ends[index], self.aux_inputs.take(index))


class Pieces(NamedTuple):
    """Intervals of time, each on one path."""

    paths: Array
    starts: Array
    ends: Array

    @classmethod
    def uncut(cls, count: int) -> "Pieces":
        return cls(np.arange(count), np.zeros(count), np.ones(count))

    @classmethod
    def between(cls, paths: Array, times: Array) -> "Pieces":
        """Returns the pieces between points in any order, sorted by path and time."""
        order = np.lexsort((times, paths))
        paths, times = paths[order], times[order]
        real = (paths[1:] == paths[:-1]) & (times[1:] > times[:-1])
        return cls(paths[1:][real], times[:-1][real], times[1:][real])

    @property
    def widths(self) -> Array:
        return self.ends - self.starts

    @property
    def middles(self) -> Array:
        return (self.starts + self.ends) / 2

    def take(self, index: Array | slice) -> "Pieces":
        return Pieces(self.paths[index], self.starts[index], self.ends[index])

    def at_ends(self, function: Callable[[Array, Array], Array]) -> tuple[Array, Array]:
        """Returns a function of (paths, times) at the starts and at the ends, taken once where two pieces meet."""
        last = self.ends == 1
        last[-1] = True
        values = function(np.append(self.paths, self.paths[last]), np.append(self.starts, self.ends[last]))
        following = np.arange(1, len(last) + 1)
        following[last] = np.arange(len(last), len(values))
        return values[: len(last)], values.take(following, axis=0)

    def halves(self) -> "Pieces":
        return Pieces(self.paths.repeat(2), _alternate(self.starts, self.middles), _alternate(self.middles, self.ends))

    def cut_at(self, points: Sequence[tuple[Array, Array]]) -> "Pieces":
        """Returns these pieces, which must cover their paths from 0 to 1, cut at the points as well."""
        last = self.ends == 1
        paths, times = zip((self.paths, self.starts), (self.paths[last], self.ends[last]), *points, strict=True)
        return Pieces.between(np.concatenate(paths), np.concatenate(times).clip(0, 1))


class Bracket(NamedTuple):
    """Pieces, with a layer's input at both ends."""

    pieces: Pieces
    start: Array
    end: Array


def have_few_breakpoints(paths: Paths, most: int) -> Array:
    """Returns for each path whether its ends show at most so many. Units that cross and return are not counted."""
    network, kept = paths.network, paths.network.for_backward
    start, end = (forward(network, points, paths.aux_inputs, keep=kept).values for points in (paths.starts, paths.ends))
    counts = np.zeros(len(paths.starts), np.intp)
    for node in _varying_nodes(network):
        if (source := node.inputs[0]) in kept and (found := node.layer.breakpoints(start[source], end[source])):
            counts += np.bincount(found.segments, minlength=len(counts))
            if counts.min() > most:
                break
    return counts <= most


def find_pieces(paths: Paths) -> Pieces:
    """Returns the smooth pieces. Each layer in turn cuts those that the layers before it left."""
    pieces = Pieces.uncut(len(paths.starts))
    for node in _varying_nodes(paths.network):
        cutter = _Cutter(paths, node.layer, node.inputs[0])
        nothing = np.zeros((0, *paths.network.layer(node.inputs[0]).shape))
        if node.layer.too_steep(nothing, nothing) is not None:
            pieces = pieces.cut_at([point for bracket in cutter.brackets(pieces) for point in cutter.bends(bracket)])
        if node.layer.breakpoints(nothing, nothing) is not None:
            pieces = pieces.cut_at(
                [point for bracket in cutter.brackets(pieces) for point in cutter.breakpoints(bracket)]
            )
    return pieces


def _varying_nodes(network: Graph) -> Iterator[Node]:
    return (network.nodes[ref] for ref in network.order if ref in network.varying)


class _Cutter:
    """Finds the points, as (paths, times), at which one layer needs a cut."""

    def __init__(self, paths: Paths, layer: Layer, source: Ref) -> None:
        self._paths, self._layer, self._source = paths, layer, source
        self._curved = paths.network.degrees[source] > 1
        self._cost = paths.network.until(source).row_cost

    def brackets(self, pieces: Pieces) -> Iterator[Bracket]:
        for part in chunks(len(pieces.paths), 2 * self._cost):
            some = pieces.take(part)
            yield Bracket(some, *some.at_ends(self._input))

    def bends(self, bracket: Bracket) -> Iterator[tuple[Array, Array]]:
        for halves, _ in self._halve(bracket, self._is_steep, STEEP_HALVINGS):
            yield halves.pieces.paths[::2], halves.pieces.ends[::2]

    def breakpoints(self, bracket: Bracket) -> Iterator[tuple[Array, Array]]:
        narrow = [bracket]
        if self._curved:
            narrow = [halves for halves, last in self._halve(bracket, self._has_breakpoint, ROOT_HALVINGS) if last]
        for pieces, start, end in narrow:
            found = self._layer.breakpoints(start, end)
            assert found is not None
            at = pieces.take(found.segments)
            yield at.paths, at.starts + found.fractions * at.widths

    def _halve(
        self, bracket: Bracket, test: Callable[[Array, Array], Array], most: int
    ) -> Iterator[tuple[Bracket, bool]]:
        """Halves the pieces that `test` flags, again and again. Depth first, which bounds the memory."""
        stack = [(bracket, 1)]
        while stack:
            (pieces, start, end), depth = stack.pop()
            middle = self._input(pieces.paths, pieces.middles) if self._curved else (start + end) / 2
            if self._curved:
                # Twice as far out as a parabola's control point: this catches a unit that crosses and returns.
                bulge = middle + 3 * (middle - (start + end) / 2)
                flagged = test(start, bulge) | test(bulge, end) | test(start, end)
            else:
                flagged = test(start, end)
            if not flagged.any():
                continue
            start, middle, end = start[flagged], middle[flagged], end[flagged]
            halves = Bracket(pieces.take(flagged).halves(), _alternate(start, middle), _alternate(middle, end))
            yield halves, depth == most
            for part in chunks(len(halves.start), 2 * self._cost) if depth < most else ():
                stack.append((Bracket(halves.pieces.take(part), halves.start[part], halves.end[part]), depth + 1))

    def _is_steep(self, start: Array, end: Array) -> Array:
        steep = self._layer.too_steep(start, end)
        assert steep is not None
        return steep

    def _has_breakpoint(self, start: Array, end: Array) -> Array:
        found = self._layer.breakpoints(start, end)
        assert found is not None
        return np.bincount(found.segments, minlength=len(start)) > 0

    def _input(self, paths: Array, times: Array) -> Array:
        return self._paths.trace(paths, times, self._source).values[self._source]


def _alternate(first: Array, second: Array) -> Array:
    return np.stack([first, second], axis=1).reshape(-1, *first.shape[1:])
