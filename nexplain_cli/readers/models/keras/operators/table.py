"""The operations that can be read, by the names of their classes in Keras 3."""

from functools import partial

from nexplain_cli.readers.models.keras.call import Row
from nexplain_cli.readers.models.keras.layers import activations, images, merging, shaping
from nexplain_cli.readers.models.keras.operators import axes, cellwise

SAME_NAME = "Exp Log Abs Sin Cos Erf Tanh Sigmoid Softplus Softsign Relu Relu6 Selu Silu"
CURVES = {
    **{kind: kind.lower() for kind in SAME_NAME.split()},
    "Absolute": "abs",
    "Sqrt": "power:0.5",
    "Rsqrt": "power:-0.5",
    "Square": "power:2",
    "HardSigmoid": "hard_sigmoid",
    "HardSilu": "hard_swish",
}
LOGIC = {
    "Isnan": "is_missing",
    "Equal": "equal",
    "Less": "less",
    "LessEqual": "less_or_equal",
    "LogicalAnd": "and",
    "LogicalOr": "or",
    "LogicalNot": "not",
}
REDUCTIONS = {"Sum": "sum", "Mean": "global_average_pool", "Max": "max", "Min": "min", "Any": "any", "All": "all"}

OPERATORS = {
    **{kind: Row(cellwise.arithmetic) for kind in ("Add", "Subtract", "Multiply", "Divide", "TrueDivide")},
    **{kind: Row(partial(cellwise.curve, text)) for kind, text in CURVES.items()},
    **{kind: Row(partial(cellwise.logic, function)) for kind, function in LOGIC.items()},
    **{kind: Row(partial(axes.reduce, how), "axis keepdims") for kind, how in REDUCTIONS.items()},
    "Greater": Row(partial(cellwise.logic, "less", swapped=True)),
    "GreaterEqual": Row(partial(cellwise.logic, "less_or_equal", swapped=True)),
    "NotEqual": Row(cellwise.not_equal),
    "Where": Row(cellwise.where),
    "Cast": Row(cellwise.cast),
    "OnesLike": Row(partial(cellwise.filled, 1)),
    "ZerosLike": Row(partial(cellwise.filled, 0)),
    "Identity": Row(shaping.identity),
    "Negative": Row(cellwise.negative),
    "Log1p": Row(cellwise.log1p),
    "Power": Row(cellwise.power),
    "Clip": Row(cellwise.clip, "x_min x_max"),
    "Maximum": Row(partial(cellwise.extreme, 1)),
    "Minimum": Row(partial(cellwise.extreme, -1)),
    "Elu": Row(partial(cellwise.curve, "elu:{alpha}"), "alpha"),
    "LeakyRelu": Row(partial(cellwise.curve, "leaky_relu:{negative_slope}"), "negative_slope"),
    "Gelu": Row(cellwise.gelu, "approximate"),
    "Softmax": Row(partial(activations.softmax, "softmax"), "axis"),
    "LogSoftmax": Row(partial(activations.softmax, "log_softmax"), "axis"),
    "Normalize": Row(axes.normalize, "axis order epsilon squared_epsilon"),
    "Matmul": Row(axes.matmul, "transpose_a transpose_b"),
    "Reshape": Row(axes.reshape, "newshape"),
    "ExpandDims": Row(axes.expand_dims, "axis"),
    "Squeeze": Row(axes.squeeze, "axis"),
    "Transpose": Row(axes.transpose, "axes"),
    "Concatenate": Row(merging.concatenate, "axis"),
    "Stack": Row(axes.stack, "axis"),
    "Split": Row(axes.split, "axis indices_or_sections sizes"),
    "Pad": Row(axes.pad, "pad_width mode constant_values", keywords="constant_values"),
    "Resize": Row(images.resize, "size interpolation antialias crop_to_aspect_ratio fill_mode fill_value data_format"),
    "GetItem": Row(axes.get_item),
}
