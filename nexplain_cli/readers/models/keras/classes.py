"""The Keras classes that can be read, with the options of each that are understood."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from nexplain_cli.errors import quoted
from nexplain_cli.readers.models.keras import activations, merging, shaping, weighted
from nexplain_cli.readers.models.keras.call import Call
from nexplain_cli.readers.models.keras.config import OPERATORS, Entry
from nexplain_cli.readers.models.keras.refusals import holds_code, unsupported

Translation = Callable[[Call], int]


class Row(NamedTuple):
    translate: Translation
    options: str = ""


COMMON = "name trainable dtype batch_input_shape input_shape input_dim autocast"
TRAINING_ONLY = ("_initializer", "_regularizer", "_constraint")
CONV = "filters kernel_size strides padding data_format dilation_rate groups activation use_bias"
POOL = "pool_size strides padding data_format"
NORM = "axis epsilon center scale"
DROPOUT = "rate seed noise_shape data_format"

# {} stands for 1D, 2D and 3D.
ROWS = {
    "InputLayer": Row(shaping.identity, "batch_shape sparse optional"),
    "Dense": Row(weighted.dense, "units activation use_bias"),
    "Conv{}": Row(weighted.conv, CONV),
    "Conv{}Transpose": Row(weighted.conv_transpose, f"{CONV} output_padding"),
    "DepthwiseConv{}": Row(weighted.depthwise_conv, f"{CONV} depth_multiplier"),
    "SeparableConv{}": Row(weighted.separable_conv, f"{CONV} depth_multiplier"),
    "BatchNormalization": Row(weighted.batch_norm, f"{NORM} momentum synchronized renorm_momentum fused"),
    "LayerNormalization": Row(weighted.layer_norm, NORM),
    "Normalization": Row(weighted.normalization, "axis mean variance invert"),
    "Rescaling": Row(weighted.rescaling, "scale offset"),
    "Activation": Row(activations.activation, "activation"),
    "ReLU": Row(activations.activation, "max_value negative_slope threshold"),
    "LeakyReLU": Row(activations.activation, "negative_slope alpha"),
    "ELU": Row(activations.activation, "alpha"),
    "Softmax": Row(activations.activation, "axis"),
    "PReLU": Row(activations.prelu, "shared_axes"),
    "MaxPooling{}": Row(partial(shaping.pool, "max_pool"), POOL),
    "AveragePooling{}": Row(partial(shaping.pool, "average_pool"), POOL),
    "GlobalMaxPooling{}": Row(partial(shaping.global_pool, "global_max_pool"), "data_format keepdims"),
    "GlobalAveragePooling{}": Row(partial(shaping.global_pool, "global_average_pool"), "data_format keepdims"),
    "Flatten": Row(shaping.flatten, "data_format"),
    "Reshape": Row(shaping.reshape, "target_shape"),
    "Permute": Row(shaping.permute, "dims"),
    "RepeatVector": Row(shaping.repeat_vector, "n"),
    "ZeroPadding{}": Row(shaping.zero_padding, "padding data_format"),
    "Cropping{}": Row(shaping.cropping, "cropping data_format"),
    "UpSampling{}": Row(shaping.up_sampling, "size data_format interpolation"),
    "Add": Row(merging.add),
    "Subtract": Row(merging.subtract),
    "Average": Row(merging.average),
    "Multiply": Row(merging.multiply),
    "Concatenate": Row(merging.concatenate, "axis"),
    "Identity": Row(shaping.identity),
    "Dropout": Row(shaping.identity, DROPOUT),
    "SpatialDropout{}": Row(shaping.identity, DROPOUT),
    "AlphaDropout": Row(shaping.identity, DROPOUT),
    "GaussianDropout": Row(shaping.identity, DROPOUT),
    "GaussianNoise": Row(shaping.identity, "stddev seed"),
    "ActivityRegularization": Row(shaping.identity, "l1 l2"),
}
CLASSES = {pattern.format(f"{rank}D"): row for pattern, row in ROWS.items() for rank in (1, 2, 3)}


def translation(layer: Entry) -> Translation:
    """An option that is set but unknown could change the layer's result, so it is refused."""
    if layer.is_operator:
        if layer.kind not in OPERATORS:
            raise unsupported(f"the operator {quoted(layer.kind)}")
        return merging.operator
    if layer.kind not in CLASSES:
        raise unsupported(f"the class {quoted(layer.kind)}")
    row = CLASSES[layer.kind]
    # A built-in saves its options, though early versions had no data_format or keepdims.
    own = set(row.options.split())
    if own - {"data_format", "keepdims"} and not own & layer.config.keys() and layer.kind != "InputLayer":
        raise holds_code(f"the custom class {quoted(layer.kind)}")
    policy = layer.config.get("dtype")
    if layer.config.get("quantization_config") or "_from_" in str(policy) or "Quantized" in str(policy):
        raise unsupported("a quantised layer")
    known = f"{COMMON} {row.options}".split()
    for key, value in layer.config.items():
        if key not in known and not key.endswith(TRAINING_ONLY) and value is not None and value is not False:
            raise unsupported(f"the option {quoted(key)} of {layer.kind}")
    return row.translate
