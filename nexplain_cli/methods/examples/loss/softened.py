"""A classifier as its margins, softened so that they stand for any network that these rows could have trained.

One network's loss is near 0 on nearly every row, and its units are switched by the accidents of one run. A temperature
gives the rows their weight back, and each activation takes its mean slope over the range that its sum moves in.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layer import Step
from nexplain_cli.engine.layers.activations import Elementwise, softmax
from nexplain_cli.engine.layers.formulas import sigmoid
from nexplain_cli.engine.walks import Trace
from nexplain_cli.methods.cost import Progress
from nexplain_cli.methods.examples.loss.jacobian import Factors, Jacobian
from nexplain_cli.methods.examples.loss.objective import Batch, Objective
from nexplain_cli.methods.examples.loss.theta import Theta
from nexplain_cli.methods.loss import Loss

# Both were chosen with `benchmarks/datamodeling.py --development`.
DOUBT = 0.025  # the mean probability that the temperature leaves to the side that the model does not take
SPREADS = 1.75  # standard deviations each way, over which a slope is averaged


@dataclass(frozen=True, eq=False)
class Smoothed(Elementwise):
    """The activation's own values, with the slope of its chord over `reach` each way."""

    reach: Array | float = 0.0

    def slope(self, step: Step) -> Array:
        sums = step.inputs[0]
        is_wide = self.reach > np.finfo(sums.dtype).eps ** 0.5 * abs(sums)
        rises = self.forward(sums + self.reach) - self.forward(sums - self.reach)
        return np.divide(rises, 2 * self.reach, out=super().slope(step) + np.zeros_like(sums), where=is_wide)


class Along(Jacobian):
    """Of one output for each row, whose gradient in the network's outputs is that row's direction."""

    def __init__(self, theta: Theta, trace: Trace, outputs: Array, directions: Array) -> None:
        super().__init__(theta, trace)
        self.outputs, self._directions = outputs, directions

    def factors(self, seed: Array) -> list[Factors]:
        return super().factors(seed * self._directions)

    def push(self, vectors: Array) -> Array:
        return np.vecdot(super().push(vectors), self._directions)[..., None]

    def pull(self, seeds: Array) -> Array:
        return super().pull(seeds * self._directions)


class Softening:
    def __init__(self, objective: Objective, count: int, progress: Progress) -> None:
        self.objective, self._count, self._progress = objective, count, progress

    @property
    def temperature(self) -> float:
        return self._measured[0]

    def margins(self, batch: Batch, loss: Loss) -> Batch:
        """Over the temperature, each against a target of 1."""
        temperature, network = self._measured
        outputs = _margins(batch)[:, None] / temperature
        if batch.outputs.shape[1] == 1:
            directions = 2 * batch.targets - 1
        else:
            directions = batch.targets - softmax(_rivals(batch) / temperature)
        trace = Trace(network, batch.jacobian.trace.values)
        jacobian = Along(self.objective.theta, trace, outputs, directions / temperature)
        return Batch(batch.places, jacobian, np.ones_like(outputs), loss)

    @cached_property
    def _measured(self) -> tuple[float, Graph]:
        network = self.objective.theta.network
        layers = {ref: network.layer(ref) for ref in network.order}
        smoothed = {ref: each for ref, each in layers.items() if isinstance(each, Elementwise) and each.stays_finite}
        moments: dict[Ref, Array] = {}
        margins = []
        for batch in self.objective.training_batches():
            margins.append(_margins(batch))
            for ref in smoothed:
                sums = batch.jacobian.trace.step(ref).inputs[0].astype(np.float64, copy=False)
                moments[ref] = moments.get(ref, 0) + np.stack([sums.sum(axis=0), (sums**2).sum(axis=0)]) / self._count
            self._progress("margins", int(batch.places[-1]) + 1, self._count)
        nodes = list(network.nodes)
        for ref, layer in smoothed.items():
            mean, square = moments[ref]
            reach = (SPREADS * np.sqrt(np.maximum(square - mean**2, 0))).astype(self.objective.dtype)
            nodes[ref] = replace(
                nodes[ref], layer=Smoothed(layer.kind, layer.shape, layer.name, layer.arguments, reach)
            )
        return _temperature(abs(np.concatenate(margins))), replace(network, nodes=tuple(nodes))


class Margins(NamedTuple):
    """The training rows' softened margins under a loss, for `Curvature` in place of the objective."""

    softening: Softening
    loss: Loss
    theta: Theta
    dtype: type
    outputs: int = 1

    def training_batches(self) -> Iterator[Batch]:
        return (self.softening.margins(batch, self.loss) for batch in self.softening.objective.training_batches())


def _rivals(batch: Batch) -> Array:
    return np.where(batch.targets == 1, -np.inf, batch.outputs)


def _margins(batch: Batch) -> Array:
    """log p/(1 − p), where p is the probability of the row's label."""
    if batch.outputs.shape[1] == 1:
        return (batch.outputs * (2 * batch.targets - 1))[:, 0]
    return np.vecdot(batch.outputs, batch.targets) - np.logaddexp.reduce(_rivals(batch), axis=1)


def _temperature(sizes: Array) -> float:
    """The least, from 1, that leaves DOUBT."""
    low, high = 1.0, max(1.0, float(sizes.max()))
    for _ in range(60):
        middle = low**0.5 * high**0.5
        low, high = (middle, high) if sigmoid(-sizes / middle).mean() < DOUBT else (low, middle)
    return low
