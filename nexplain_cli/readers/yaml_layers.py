"""The `layers` list of a model file."""

from typing import Any

from nexplain_cli.engine.dense import Dense
from nexplain_cli.engine.network import Network, NetworkBuilder
from nexplain_cli.errors import located, quoted
from nexplain_cli.readers.arrays import ArraySource
from nexplain_cli.readers.section import Section


def read_layers(items: list[Any], arrays: ArraySource) -> Network:
    builder = None
    for index, item in enumerate(items):
        with located(f"layer {index}"):
            section = Section(item, ["weights", "name", "bias", "activation"])
            name = section.optional_text("name") or ""
        with located(f"layer {quoted(name) if name else index}"):
            weights = arrays.get(section, "weights")
            weights = weights.reshape(-1, 1) if weights.ndim < 2 else weights
            builder = builder or NetworkBuilder((len(weights),))
            layer = Dense(builder.shape_of(builder.last), weights, arrays.vector(section, "bias"))
            value = builder.add(layer, [builder.last], name)
            builder.activate(section.optional_text("activation") or "identity", value)
    assert builder is not None
    return builder.build()
