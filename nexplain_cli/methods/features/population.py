"""What a baseline is made from: the mean of some rows, a sample of them, their columns' values, or a model's centre."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli.core.medium import Medium
from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows, in_blocks
from nexplain_cli.core.schema import Schema
from nexplain_cli.core.segments import NO_PART
from nexplain_cli.core.wiring import Provenance, follow
from nexplain_cli.engine.arrays import Array, flat
from nexplain_cli.engine.graph import Graph
from nexplain_cli.engine.walks import AuxInputs, forward, vjp
from nexplain_cli.methods.blocks import BLOCK_VALUES, chunks

BACKGROUND_ROWS = 100
MOST_NUMBERS = 2000


class Distribution(NamedTuple):
    values: Array  # raw; rising, and then the gap
    weights: Array

    def plus(self, cells: Array, weights: Array) -> "Distribution":
        values, places = np.unique(np.concatenate([self.values, cells]), return_inverse=True)
        return Distribution(values, np.bincount(places, np.concatenate([self.weights, weights])))

    def thinned(self, most: int) -> "Distribution":
        """Runs of neighbours become their mean. Only runs that are light and short do, so no curve bends much there."""
        count = int(np.isfinite(self.values).sum())
        if count <= most:
            return self
        values, weights = self.values[:count], self.weights[:count]
        share = np.cumsum(weights) / weights.sum()
        # The arcsine makes runs lighter in the tails, where values lie far apart.
        progress = np.arcsin(np.clip(2 * share - 1, -1, 1)) / np.pi + 0.5
        progress += (values / 2 - values[0] / 2) / (values[-1] / 2 - values[0] / 2)
        starts = np.unique((progress * (most - 1) / 2).astype(int), return_index=True)[1]
        totals = np.add.reduceat(weights, starts)
        means = np.add.reduceat(values * weights, starts) / totals
        means = np.clip(means, values[starts], np.maximum.reduceat(values, starts))  # a lone value stays exact
        return Distribution(np.append(means, self.values[count:]), np.append(totals, self.weights[count:]))

    def pooled(self, fewest: int) -> "Distribution":
        """Returns the common values as they are, and the rare ones as means of at least `fewest` neighbours."""
        is_rare = (self.weights < fewest) & np.isfinite(self.values)
        values, weights = self.values[is_rare], self.weights[is_rare]
        starts, missing, left = [], 0.0, weights.sum()
        for place, weight in enumerate(weights.tolist()):
            if missing <= 0 and left >= fewest:
                starts.append(place)
                missing = fewest
            missing, left = missing - weight, left - weight
        totals = np.add.reduceat(weights, starts)
        means = np.add.reduceat(values * weights, starts) / totals
        return EMPTY.plus(np.append(self.values[~is_rare], means), np.append(self.weights[~is_rare], totals))


EMPTY = Distribution(np.empty(0), np.empty(0))


def distributions(schema: Schema, blocks: Iterable[Rows], columns: Sequence[int]) -> dict[int, Distribution]:
    """Returns each column's values, with their counts of rows as the weights."""
    coded = {*schema.categories, *schema.indices}
    found = dict.fromkeys(columns, EMPTY)
    for rows in blocks:
        for column, so_far in found.items():
            more = so_far.plus(rows.values[:, column], np.ones(len(rows)))
            found[column] = more if column in coded else more.thinned(10 * MOST_NUMBERS)
    return {column: each if column in coded else each.thinned(MOST_NUMBERS) for column, each in found.items()}


def mean_inputs(inputs: Medium, columns: Sequence[Distribution]) -> Array:
    """Returns the mean before the scaler. Preprocessing keeps columns apart, so one row may try a value of each."""
    total = np.zeros(len(inputs.schema.input_columns))
    count = max(len(column.values) for column in columns)
    for part in chunks(count, inputs.row_cost):
        places = np.arange(count)[part]
        values = np.column_stack([column.values.take(places, mode="clip") for column in columns])
        weights = np.column_stack(
            [np.where(places < len(column.values), column.weights.take(places, mode="clip"), 0) for column in columns]
        )
        points = inputs.unscaled(Rows(places, values)).points
        total += (points * weights[:, inputs.schema.input_columns]).sum(axis=0)
    return total


class Tally(NamedTuple):
    """Running figures for each input before the scaler. Tallies of several blocks add up."""

    total: Array
    rows: Array
    lowest: Array
    highest: Array

    def plus(self, other: "Tally") -> "Tally":
        lowest, highest = np.minimum(self.lowest, other.lowest), np.maximum(self.highest, other.highest)
        return Tally(self.total + other.total, self.rows + other.rows, lowest, highest)

    @property
    def varies(self) -> Array:
        return self.lowest < self.highest

    @property
    def mean(self) -> Array:
        """A constant input has exactly its own value as the mean, and so scores exactly nothing."""
        return np.where(self.lowest == self.highest, self.lowest, self.total / np.maximum(self.rows, 1))


class Population:
    """The rows to explain or the training rows, which are read only when something is asked of them."""

    def __init__(self, model: Model, read: Callable[[], RowStore], is_training: bool = False, seed: int = 0) -> None:
        self.model, self.read, self.is_training, self._seed = model, cache(read), is_training, seed

    def __len__(self) -> int:
        return len(self.read())

    def take(self, places: Array) -> Rows:
        return self.read().take(places)

    @cached_property
    def tally(self) -> Tally:
        return tally_of(self.model, self.read())

    def sample(self) -> RowStore:
        """Returns all the rows up to a hundred, and otherwise a seeded sample of that many."""
        places = np.random.default_rng(self._seed).choice(len(self), min(len(self), BACKGROUND_ROWS), replace=False)
        return RowStore([self.take(np.sort(places))])

    def first_at_size(self, model: Model) -> tuple[Model, Rows]:
        """Returns the model for the length of the first row, and that row."""
        first = self.take(np.zeros(1, int))
        return next(model.by_size(first))[1], first

    def places(self, sized: Model) -> Array | slice:
        """Returns the inputs that the tally covers: all, or one step's where rows differ in length."""
        return by_step(sized)[0] if self.model.rows_differ else slice(None)


def by_step(model: Model) -> Array:
    return model.medium.by_step(model.network.input_size, model.network.input_shape[-1])


def tally_of(model: Model, blocks: Iterable[Rows]) -> Tally:
    """Tallies each input or, where rows differ in length, each input of a step. Masked steps are left out."""

    def tallies() -> Iterator[Tally]:
        for rows in in_blocks(blocks, 1 if model.rows_differ else max(1, BLOCK_VALUES // model.medium.row_cost)):
            _, sized = next(model.by_size(rows))
            points, aux_inputs = sized.medium.unscaled(rows)
            if model.rows_differ:
                counts = sized.medium.segmentations(rows)[0].partition.owners != NO_PART
                counts = counts & _unmasked(sized, aux_inputs)[0] if model.schema.numeric and aux_inputs else counts
                points, counts = points[0, by_step(sized)], counts[by_step(sized)]
            else:
                counts = _unmasked(sized, aux_inputs) if aux_inputs else np.broadcast_to(True, points.shape)
            where: Any = True if counts.all() else counts
            ends = points.min(axis=0, where=where, initial=np.inf), points.max(axis=0, where=where, initial=-np.inf)
            count = counts.sum(axis=0) if where is counts else np.full(points.shape[1], len(points))
            yield Tally(points.sum(axis=0, dtype=float, where=where), count, *ends)

    with np.errstate(all="ignore"):
        return reduce(Tally.plus, tallies())


def _unmasked(model: Model, aux_inputs: AuxInputs) -> Array:
    """Returns, for each row and input, whether the row's masks let that input reach the output.

    Masks come as flags, lengths or marked values, so the network itself is asked, at a point that no row has.
    """
    network, random = model.network, np.random.default_rng(0)
    masks = np.hstack([flat(each) for each in aux_inputs.values()])
    _, firsts, which = np.unique(masks, axis=0, return_index=True, return_inverse=True)
    point, seed = random.normal(size=network.input_size), random.normal(size=network.output_size)
    reached = []
    for part in chunks(len(firsts), network.row_cost):
        trace = forward(network, np.tile(point, (len(firsts[part]), 1)), aux_inputs.take(firsts[part]))
        reached.append(vjp(trace, np.tile(seed, (len(trace.output), 1))) != 0)
    return np.concatenate(reached)[which.ravel()]


def standardised(model: Model) -> Array:
    """Returns, for each input, whether the scaler holds its training mean."""
    if (scaler := model.medium.scaler) is None:
        return np.zeros(model.network.input_size, bool)
    return (scaler.mean != 0) & np.equal(*model.medium.min_max)


def stored_centre(model: Model, row: Rows) -> Array:
    """Returns the inputs, before the scaler, that the model takes for typical. `row` is any that it can read."""
    mean, scale = model.medium.scaler or (0.0, 1.0)
    centre = np.zeros(model.network.input_size) + mean + scale * np.mean(model.medium.min_max, axis=0)
    if categories := model.schema.categories:
        cells = row.values[0] if row.values.dtype != object else np.ones(len(model.features))
        levels = [np.arange(len(categories[n].levels)) if n in categories else [cell] for n, cell in enumerate(cells)]
        even = mean_inputs(
            model.medium, [Distribution(np.array(own, float), np.full(len(own), 1 / len(own))) for own in levels]
        )
        is_level = np.isin(model.schema.input_columns, list(categories))
        centre = np.where(is_level & ~standardised(model), even, centre)
    normalised = _batch_norm_means(model.written)
    return np.where(np.isnan(normalised) | standardised(model), centre, mean + scale * normalised)


def _batch_norm_means(graph: Graph) -> Array:
    """Returns the means of the batch norms that read the inputs themselves, and NaN for other inputs."""
    means = np.full(graph.input_size, np.nan)
    norms = [ref for ref in graph.order if graph.layer(ref).kind == "batch_norm"]
    cells = follow(graph, Provenance.raw(graph), stop=norms) if norms else {}
    for node in map(graph.nodes.__getitem__, norms):
        if (read := cells.get(node.inputs[0])) and node.recipe:
            axis = 0 if node.recipe.options.get("channels", "first") == "first" else -1
            own = np.moveaxis(np.moveaxis(np.zeros(node.layer.shape), axis, -1) + node.recipe.options["mean"], -1, axis)
            is_input = (read.base == graph.source) & (read.unit > 0)
            means[read.place[is_input].astype(int)] = ((own - read.offset) / read.factor)[is_input]
    return means
