"""One table of layers, which the derivative, method and file tests all share."""

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.engine.builder import NetworkBuilder

_random = np.random.default_rng(0)


def normal(*shape):
    return _random.normal(0, 0.6, shape)


def statistics(count):
    return {"mean": normal(count), "variance": 0.5 + normal(count) ** 2}


# name: (input shape, type, options)
CASES = {
    "dense over positions": ((3, 4), "dense", {"weights": normal(4, 2), "bias": normal(2)}),
    "conv 1-D": ((2, 7), "conv", {"weights": normal(3, 2, 3), "bias": normal(3), "stride": 2, "padding": 1}),
    "conv groups": ((4, 5, 4), "conv", {"weights": normal(6, 2, 2, 3), "groups": 2, "dilation": [2, 1]}),
    "conv last": (
        (5, 4, 2), "conv",
        {"weights": normal(2, 3, 1, 4), "bias": normal(4), "stride": 2, "padding": "same", "groups": 2,
         "channels": "last"},
    ),
    "conv uneven": ((1, 4, 4), "conv", {"weights": normal(2, 1, 3, 3), "padding": [[2, 0], [0, 1]]}),
    "transposed": (
        (4, 2, 3), "conv_transpose",
        {"weights": normal(4, 1, 3, 2), "bias": normal(2), "stride": 2, "padding": [1, 0], "output_padding": 1,
         "groups": 2},
    ),
    "transposed last": (
        (3, 2), "conv_transpose",
        {"weights": normal(3, 4, 2), "bias": normal(4), "stride": 2, "padding": "same", "channels": "last"},
    ),
    "max pool": ((2, 5, 4), "max_pool", {"size": 3, "stride": 2, "padding": 1, "ceil": True}),
    "max pool last": ((7, 2), "max_pool", {"size": 2, "dilation": 2, "channels": "last"}),
    "average pool": ((2, 5, 4), "average_pool", {"size": 3, "stride": 2, "padding": 1, "count_padding": True}),
    "average pool last": ((5, 3, 2), "average_pool", {"size": 2, "padding": "same", "channels": "last"}),
    "global max": ((3, 2, 3), "global_max_pool", {}),
    "global average": ((3, 2, 3), "global_average_pool", {"axes": [0, 2], "keep_axes": True}),
    "batch norm": ((3, 4), "batch_norm", {**statistics(3), "gain": normal(3), "bias": normal(3)}),
    "batch norm last": ((2, 2, 3), "batch_norm", {**statistics(3), "bias": normal(3), "channels": "last"}),
    "layer norm": ((2, 5), "layer_norm", {"gain": normal(5), "bias": normal(5)}),
    "layer norm inner": ((2, 3, 2), "layer_norm", {"gain": normal(6), "axes": [0, 1], "epsilon": 1e-3}),
    "rescale": ((2, 3), "rescale", {"factor": normal(2, 1), "offset": normal(3)}),
    "add": ((2, 3), "add", {"coefficients": [1, -0.5]}),
    "multiply": ((2, 3), "multiply", {}),
    "concatenate": ((2, 3, 2), "concatenate", {"axis": 1}),
    "reshape": ((2, 6), "reshape", {"shape": [3, -1]}),
    "flatten": ((2, 3), "flatten", {}),
    "permute": ((2, 3, 2), "permute", {"order": [2, 0, 1]}),
    "slice": ((2, 6), "slice", {"start": -2, "stop": 0, "step": -2}),
    "pad": ((2, 3), "pad", {"padding": [[0, 1], [2, 0]]}),
    "repeat": ((2, 3), "repeat", {"times": [1, 2]}),
}  # fmt: skip


def model_around(name, activation="relu"):
    """A classifier with the layer in its middle, so that methods must pass through it."""
    shape, layer_type, options = CASES[name]
    random, size = np.random.default_rng(1), int(np.prod(shape))
    builder = NetworkBuilder((4,))

    def dense(source, units, name=""):
        weights = random.normal(0, 0.7, (builder.shape_of(source)[0], units))
        return builder.add("dense", [source], name, weights=weights, bias=random.normal(0, 0.3, units))

    count = 2 if layer_type in ("add", "multiply", "concatenate") else 1
    branches = [
        builder.add("reshape", [builder.activate(activation, dense(0, size))], shape=shape) for _ in range(count)
    ]
    middle = builder.activate(activation, builder.add(layer_type, branches, "middle", **options))
    builder.activate("softmax", dense(builder.add("flatten", [middle]), 3))
    return Model.of(builder.build())
