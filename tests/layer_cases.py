"""One table of layers, which the derivative, method and file tests all share."""

import numpy as np

from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.readers.models.imported import imported_model

_random = np.random.default_rng(0)


def normal(*shape):
    return _random.normal(0, 0.6, shape)


def seeded(**shapes):
    return {key: np.random.default_rng(seed).normal(0, 0.6, shape) for seed, (key, shape) in enumerate(shapes.items())}


def statistics(count):
    return {"mean": normal(count), "variance": 0.5 + normal(count) ** 2}


# name: (input shape or shapes, type, options)
CASES = {
    "dense over positions": ((3, 4), "dense", {"weights": normal(4, 2), "bias": normal(2)}),
    "conv 1-D": ((2, 7), "conv", {"weights": normal(3, 2, 3), "bias": normal(3), "stride": 2, "padding": 1}),
    "conv groups": ((4, 5, 4), "conv", {"weights": normal(6, 2, 2, 3), "groups": 2, "dilation": [2, 1]}),
    "conv last": (
        (5, 4, 2), "conv",
        {"weights": normal(2, 3, 1, 4), "bias": normal(4), "stride": 2, "padding": "same", "groups": 2,
         "channels": "last"},
    ),
    "depthwise": ((2, 5, 4), "conv", {"weights": normal(2, 1, 3, 2), "groups": 2, "stride": 2, "padding": 1}),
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
    "sum": ((2, 3, 2), "sum", {"axes": [1]}),
    "rms norm": ((2, 5), "rms_norm", {"gain": normal(5), "epsilon": 0.01}),
    "l2 norm": ((4, 2), "l2_norm", {"axes": [0]}),
    "add, broadcast": ([(2, 1), (1, 3)], "add", {}),
    "multiply, broadcast": ([(2, 3), (2, 1)], "multiply", {}),
    "divide": ([(2, 3), (2, 1)], "divide", {}),
    "matmul": ([(2, 2, 3), (1, 3, 2)], "matmul", {}),
    "where": ([(2, 1), (2, 3), (1, 3)], "where", {}),
    "lstm": ((3, 2), "lstm", {"weights": normal(2, 8), "recurrent": normal(2, 8), "bias": normal(8)}),
    "gru": (
        [(3, 2), (2,)], "gru",
        {"weights": normal(6, 2), "recurrent": normal(6, 2), "recurrent_bias": normal(6), "layout": "out-in",
         "given": ["state"], "returns": "last", "reverse": True},
    ),
    "rnn": ((3, 2), "rnn", {"weights": normal(2, 3), "recurrent": normal(3, 3), "cell_activation": "relu"}),
    "attention": (
        (3, 4), "attention",
        {"heads": 2, "causal": True, "query_bias": normal(4)}
        | {key: normal(4, 4) for key in ("query", "key", "value", "output")},
    ),
    "attention, rotary": (
        [(2, 4), (4, 4)], "attention",
        {"heads": 2, "key_value_heads": 1, "causal": True, "window": 3, "start": 2, "given": ["context"],
         "rotary": np.array([1.0, 0.3]), "query_gain": np.linspace(1, 2, 4), "key_gain": np.linspace(2, 1, 4),
         "epsilon": 0.1, **seeded(query=(4, 8), key=(4, 4), value=(4, 4), output=(8, 3))},
    ),
    "attention, disentangled": (
        (3, 4), "attention",
        {"heads": 2, **seeded(query=(4, 4), key=(4, 4), value=(4, 4), output=(4, 4), relative_keys=(5, 4),
                              relative_queries=(5, 4))},
    ),
    "take": ((2, 4), "take", {"indices": [3, 0, 3]}),
    "reshape": ((2, 6), "reshape", {"shape": [3, -1]}),
    "flatten": ((2, 3), "flatten", {}),
    "permute": ((2, 3, 2), "permute", {"order": [2, 0, 1]}),
    "slice": ((2, 6), "slice", {"start": -2, "stop": 0, "step": -2}),
    "pad": ((2, 3), "pad", {"padding": [[0, 1], [2, 0]]}),
    "pad, filled": ((2, 3), "pad", {"padding": [[0, 1], [2, 0]], "fill": -0.5}),
    "pad, reflected": ((2, 3), "pad", {"padding": [[0, 1], [2, 2]], "mode": "reflect"}),
    "resize": ((2, 2, 3), "resize", {"shape": [2, 3, 5], "method": "cubic", "coordinates": "align_corners"}),
    "resize, down": ((7, 2), "resize", {"shape": [3, 2], "antialias": True, "factors": np.array([0.5, 1])}),
    "adaptive average": ((2, 5), "resize", {"shape": [2, 3], "method": "area"}),
    "group norm": ((4, 3), "group_norm", {"groups": 2, "gain": np.array([0.5, -1, 2, 1]), "bias": np.arange(4) / 4}),
    "group norm last": ((3, 4), "group_norm", {"groups": 2, "channels": "last", "epsilon": 0.01}),
    "prelu": ((3, 2), "prelu", {"slopes": np.array([[0.25], [-0.5], [1.5]])}),
    "repeat": ((2, 3), "repeat", {"times": [1, 2]}),
}  # fmt: skip


def model_around(name, activation="relu"):
    """A classifier with the layer in its middle, so that methods must pass through it."""
    shape, layer_type, options = CASES[name]
    random = np.random.default_rng(1)
    builder = GraphBuilder((4,))

    def dense(source, units, name=""):
        weights = random.normal(0, 0.7, (builder.shape_of(source)[0], units))
        return builder.add("dense", [source], name, weights=weights, bias=random.normal(0, 0.3, units))

    count = 2 if layer_type in ("add", "multiply", "concatenate") else 1
    shapes = shape if isinstance(shape, list) else [shape] * count
    branches = [builder.reshaped(builder.activate(activation, dense(0, np.prod(each))), each) for each in shapes]
    if layer_type == "where":
        branches[0] = builder.add("constant", [], values=np.array([[1.0], [0.0]]))
    if layer_type in ("divide", "l2_norm"):  # keeps them from zero
        branches[-1] = builder.add("rescale", branches[-1:], offset=np.array(1.5))
    middle = builder.activate(activation, builder.add(layer_type, branches, "middle", **options))
    builder.activate("softmax", dense(builder.add("flatten", [middle]), 3))
    return imported_model(builder, {"y": builder.last})
