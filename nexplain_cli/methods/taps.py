"""Scores at a layer, in place of the inputs."""

from functools import cached_property

import numpy as np

from nexplain_cli.choices import HEADS
from nexplain_cli.core.model import Model
from nexplain_cli.core.names import plain
from nexplain_cli.core.schema import Schema
from nexplain_cli.core.segments import Partition
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph
from nexplain_cli.engine.walks import Trace
from nexplain_cli.errors import InputError, option, quoted
from nexplain_cli.frozen import Frozen
from nexplain_cli.methods.features.positions import channel_axes


def names_heads(model: Model, key: str | int | None) -> bool:
    """Tells whether `at` asks for a transformer's heads. A layer of that name comes first."""
    return plain(str(key)) == HEADS and all(plain(stage.name) != HEADS for stage in model.graph.stages)


class LayerTap(Frozen):
    """A layer on the way to a target. Whatever passes it by, as a skip connection does, is held."""

    name: str
    before: Graph  # from the model's inputs to the layer
    after: Graph  # from the layer to the target

    @classmethod
    def at(cls, model: Model, network: Graph, key: str | int) -> "LayerTap":
        if names_heads(model, key):
            raise InputError(f"{option('at', HEADS)} goes with contrib. Use that, or name a layer.", "at")
        stage = model.stage(key)
        is_own = stage.last in network.order and network.nodes[stage.last] is model.graph.nodes[stage.last]
        if not is_own or stage.last not in network.varying:
            raise InputError(
                f"{option('at')} {quoted(stage.name)} is not between the inputs and the target. Name an earlier layer.",
                "at",
            )
        return cls(stage.name, network.until(stage.last), network.between(stage.last, network.output))

    @cached_property
    def channel_axis(self) -> int:
        """Where a convolution's channels have come to lie; elsewhere, the last axis."""
        axis = channel_axes(self.before).get(self.before.output, -1)
        return -1 if axis == len(self.after.input_shape) - 1 else axis

    @cached_property
    def schema(self) -> Schema:
        shape = self.after.input_shape
        word = "unit" if len(shape) == 1 else "channel"
        return Schema(tuple(f"{word} {number}" for number in range(shape[self.channel_axis])))

    @cached_property
    def partition(self) -> Partition:
        shape = self.after.input_shape
        return Partition(np.indices(shape)[self.channel_axis].ravel(), shape[self.channel_axis])

    def inside(self, trace: Trace) -> Trace:
        return Trace(self.after, trace.values)

    def means(self, trace: Trace) -> Array:
        """Returns each unit's value, or each channel's mean, as (rows, units)."""
        return self.partition.gather(trace.flat(self.after.source)) * (self.partition.count / self.after.input_size)
