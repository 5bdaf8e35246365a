"""A classifier as its margins, softened so that they stand for any network that these rows could have trained.

One network's loss is near 0 on nearly every row, and its units are switched by the accidents of one run. A temperature
gives the rows their weight back, and each activation takes its mean slope over the range that its sum moves in. Rows
that back each other up lead by the most, so leads are capped too.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layer import LayerIO, Multipliers
from nexplain_cli.engine.layers.activations import Elementwise, softmax
from nexplain_cli.engine.layers.formulas import sigmoid
from nexplain_cli.engine.walks import Trace
from nexplain_cli.methods.cost import Progress
from nexplain_cli.methods.examples.loss.curvature import Curvature
from nexplain_cli.methods.examples.loss.jacobian import Factors, FlatParameters, Jacobian
from nexplain_cli.methods.examples.loss.objective import Batch, Objective
from nexplain_cli.methods.examples.loss.solver import is_affordable
from nexplain_cli.methods.loss import BinaryCrossEntropy, CrossEntropy, Loss

# These were chosen with `python -m benchmarks datamodeling --development`.
DOUBT = 0.025  # the mean probability that the temperature leaves to the side that the model does not take
CAPPED = 1 / 3  # the share of the margins, from the widest, that count as no wider than the next
SPREADS = 1.75  # standard deviations each way, over which a slope is averaged


class Smoothed(Elementwise):
    """The activation's own values, with the slope of its chord over `reach` each way."""

    reach: Array | float = 0.0

    def slope(self, io: LayerIO) -> Array:
        sums = io.inputs[0]
        is_wide = self.reach > np.finfo(sums.dtype).eps ** 0.5 * abs(sums)
        rises = self.forward(sums + self.reach) - self.forward(sums - self.reach)
        return np.divide(rises, 2 * self.reach, out=super().slope(io) + np.zeros_like(sums), where=is_wide)

    def vjp(self, gradient: Array, io: LayerIO) -> Multipliers:
        return (gradient * self.slope(io),)  # GELU's own shortcut would bypass the chord.


class ProjectedJacobian(Jacobian):
    """The Jacobian of the network's outputs times each row's directions, summed if `outputs` has one column."""

    def __init__(self, parameters: FlatParameters, trace: Trace, outputs: Array, directions: Array) -> None:
        super().__init__(parameters, trace)
        self.outputs, self._directions = outputs, directions

    def factors(self, seed: Array) -> list[Factors]:
        return super().factors(seed * self._directions)

    def jvp(self, vectors: Array) -> Array:
        moves = super().jvp(vectors) * self._directions
        return moves.sum(axis=-1, keepdims=True) if self.outputs.shape[1] == 1 else moves

    def vjp(self, seeds: Array) -> Array:
        return super().vjp(seeds * self._directions)


class Softening:
    def __init__(self, objective: Objective, count: int, progress: Progress) -> None:
        self.objective, self._count, self._progress = objective, count, progress
        self._by_label = objective.outputs == 1 or objective.model.task == "multilabel"

    @property
    def temperature(self) -> float:
        return self._measured[0]

    def curvature(self) -> Curvature:
        """Returns H against each rival class if the exact solver can afford that, or else against all as one."""
        rivals = Curvature(self.objective, self._count, self._progress, self._against_each_rival, loss=CrossEntropy())
        if not self._by_label and rivals.outputs > 2 and is_affordable(rivals):
            return rivals
        return self.of_margins(BinaryCrossEntropy(), is_capped=True)

    def of_margins(self, loss: Loss, is_capped: bool) -> Curvature:
        """Returns H for this loss of the margins over the temperature, each against a target of 1."""

        def soften(batch: Batch) -> Batch:
            temperature, cap, _ = self._measured
            outputs = np.minimum(self._margins(batch), cap if is_capped else np.inf) / temperature
            jacobian = self._projected(batch, outputs, self._directions(batch) / temperature)
            return Batch(batch.places, jacobian, np.ones_like(outputs), loss)

        return Curvature(self.objective, self._count, self._progress, soften, None if self._by_label else 1, loss)

    def gradients(self, batch: Batch, of_loss: bool) -> list[Factors]:
        """Returns the gradients of each row's loss, or of minus its mean margin in the loss's place."""
        margins = self._margins(batch)
        slopes = sigmoid(-margins) if of_loss else np.ones_like(margins)
        return self._projected(batch, margins, self._directions(batch)).factors(-slopes / margins.shape[1])

    def _against_each_rival(self, batch: Batch) -> Batch:
        temperature, cap, _ = self._measured
        own = _own_class(batch)
        outputs = np.maximum(batch.outputs - batch.outputs[own][:, None], -cap) / temperature
        jacobian = self._projected(batch, outputs, np.full_like(outputs, 1 / temperature))
        return Batch(batch.places, jacobian, own.astype(outputs.dtype), CrossEntropy())

    def _projected(self, batch: Batch, outputs: Array, directions: Array) -> ProjectedJacobian:
        return ProjectedJacobian(
            self.objective.parameters, Trace(self._measured[2], batch.jacobian.trace.values), outputs, directions
        )

    def _margins(self, batch: Batch) -> Array:
        """Returns log p/(1 − p) for the probability p of the row's label, with a column for each label."""
        if self._by_label:
            return batch.outputs * self._directions(batch)
        own = _own_class(batch)
        return (batch.outputs[own] - np.logaddexp.reduce(np.where(own, -np.inf, batch.outputs), axis=1))[:, None]

    def _directions(self, batch: Batch) -> Array:
        """Returns the margins' slopes in the logits."""
        if self._by_label:
            return 2 * batch.targets - 1
        own = _own_class(batch)
        return own - softmax(np.where(own, -np.inf, batch.outputs) / self.temperature)

    @cached_property
    def _measured(self) -> tuple[float, float, Graph]:
        """Returns the temperature, the cap on a margin, and the smoothed network."""
        network = self.objective.parameters.network
        layers = {ref: network.layer(ref) for ref in network.order}
        smoothed = {ref: each for ref, each in layers.items() if isinstance(each, Elementwise) and each.stays_finite}
        moments: dict[Ref, Array] = {}
        margins = []
        for batch in self.objective.training_batches():
            margins.append(self._margins(batch))
            for ref in smoothed:
                sums = batch.jacobian.trace.io(ref).inputs[0].astype(np.float64, copy=False)
                moments[ref] = moments.get(ref, 0) + np.stack([sums.sum(axis=0), (sums**2).sum(axis=0)]) / self._count
            self._progress("margins", int(batch.places[-1]) + 1, self._count)
        nodes = list(network.nodes)
        for ref, layer in smoothed.items():
            mean, square = moments[ref]
            reach = (SPREADS * np.sqrt(np.maximum(square - mean**2, 0))).astype(self.objective.dtype)
            wide = Smoothed(layer.kind, layer.shape, layer.name, layer.arguments, reach)
            nodes[ref] = replace(nodes[ref], layer=wide)
        every = np.concatenate(margins)
        temperature = _temperature(abs(every))
        cap = max(0.0, float(np.quantile(every, 1 - CAPPED))) if temperature > 1 else np.inf
        return temperature, cap, replace(network, nodes=tuple(nodes))


def _own_class(batch: Batch) -> Array:
    """Returns a mask of each row's label, which is the likeliest class where the labels are probabilities."""
    return np.arange(batch.targets.shape[1]) == batch.targets.argmax(axis=1)[:, None]


def _temperature(sizes: Array) -> float:
    """Returns the least temperature, from 1, that leaves DOUBT."""
    low, high = 1.0, max(1.0, float(sizes.max()))
    for _ in range(60):
        middle = low**0.5 * high**0.5
        low, high = (middle, high) if sigmoid(-sizes / middle).mean() < DOUBT else (low, middle)
    return low
