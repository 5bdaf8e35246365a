"""Maxima, over sliding windows or whole axes."""

from collections.abc import Sequence

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape, shaped
from nexplain_cli.engine.layer import LayerIO, Multipliers, Switches
from nexplain_cli.engine.layers.pooling import Pool
from nexplain_cli.engine.layers.regions import sliding, whole_axes
from nexplain_cli.engine.layers.window import Padding, Sizes

FEW_CELLS = 32  # up to here, a loop over the cells beats argmax


class MaxPool(Pool):
    """Of equal values, the first wins."""

    def degree(self, *degrees: float) -> float:
        return degrees[0]

    def forward(self, *inputs: Array) -> Array:
        return self.over.members(inputs[0], -np.inf).max(axis=1)

    def vjp(self, gradient: Array, io: LayerIO) -> Multipliers:
        return (self.over.scatter(self._wins(io) * gradient[:, None]),)

    def jvp(self, directions: Sequence[Array], io: LayerIO) -> Array:
        return (self.over.members(directions[0]) * self._wins(io)).sum(axis=1)

    def switches(self, start: Array, end: Array) -> Switches:
        _, windows, times, _, _ = self.handovers(start, end)
        return Switches(windows // self.size, times)

    def handovers(self, start: Array, end: Array) -> tuple[Array, ...]:
        """Follows the highest of each window's straight lines from time 0 to 1.

        Returns which members win at first, then for each handover its window, time, loser and winner.
        """
        low, high = (self.over.members(ends, -np.inf) for ends in (start, end))
        first = self._first_at(low, low.max(axis=1))
        windows = np.flatnonzero(~(first & (high == high.max(axis=1, keepdims=True))).any(axis=1))
        rows, places = np.divmod(windows, self.size)
        low, high = (shaped(each, (self.over.cells, self.size))[rows, :, places] for each in (low, high))
        holders = low.argmax(axis=1)
        found = [(windows[:0], np.zeros(0), holders[:0], holders[:0])]
        while True:
            ahead = high - high[np.arange(len(high)), holders, None]
            if not (overtaken := (ahead > 0).any(axis=1)).any():
                return first, *map(np.concatenate, zip(*found, strict=True))
            windows, holders, low, high, ahead = (part[overtaken] for part in (windows, holders, low, high, ahead))
            behind = np.maximum(low[np.arange(len(low)), holders, None] - low, 0)
            times = np.divide(behind, behind + np.maximum(ahead, 0), out=np.full(ahead.shape, np.inf), where=ahead > 0)
            found.append((windows, times.min(axis=1), holders, holders := times.argmin(axis=1)))

    def _wins(self, io: LayerIO) -> Array:
        return self._first_at(self.over.members(io.inputs[0], -np.inf), io.output)

    def _first_at(self, members: Array, maxima: Array) -> Array:
        wins = members == maxima[:, None]
        if self.over.cells > FEW_CELLS:
            return np.arange(self.over.cells).reshape(-1, *[1] * len(self.shape)) == wins.argmax(axis=1)[:, None]
        undecided = ~wins[:, 0]
        for cell in range(1, self.over.cells):
            wins[:, cell] &= undecided
            undecided ^= wins[:, cell]
        return wins


def max_pool(
    input_shape: Shape,
    *,
    size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil: bool = False,
    channels: str = "first",
) -> MaxPool:
    over = sliding(input_shape, size, stride, padding, dilation, ceil, channels)
    return MaxPool("max_pool", over.shape, over)


def global_max_pool(
    input_shape: Shape, *, axes: Sequence[int] | None = None, keep_axes: bool = False, channels: str = "first"
) -> MaxPool:
    over = whole_axes(input_shape, axes, keep_axes, channels)
    return MaxPool("global_max_pool", over.shape, over)
