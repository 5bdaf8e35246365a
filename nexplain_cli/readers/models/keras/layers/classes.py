"""The Keras classes that can be read, with the options of each that are understood."""

from dataclasses import replace
from functools import partial
from typing import Any

from nexplain_cli.errors import quoted
from nexplain_cli.readers.models.keras.call import Call, Row, Value, Workshop
from nexplain_cli.readers.models.keras.config import Entry
from nexplain_cli.readers.models.keras.layers import (
    activations,
    attention,
    categorical,
    images,
    masking,
    merging,
    recurrent,
    shaping,
    weighted,
)
from nexplain_cli.readers.models.keras.nodes import Node, found
from nexplain_cli.readers.models.keras.operators.table import OPERATORS
from nexplain_cli.readers.models.keras.refusals import holds_code, unsupported

COMMON = "name trainable dtype batch_input_shape input_shape input_dim autocast"
TRAINING_ONLY = ("_initializer", "_regularizer", "_constraint")
CONV = "filters kernel_size strides padding data_format dilation_rate groups activation use_bias"
POOL = "pool_size strides padding data_format"
NORM = "axis epsilon center scale"
DROPOUT = "rate seed noise_shape data_format"
ENCODING = "output_mode sparse"
LOOKUP = f"{ENCODING} max_tokens num_oov_indices oov_token mask_token pad_to_max_tokens idf_weights oov_method salt"
VOCABULARY = "vocabulary vocabulary_size vocabulary_dtype has_input_vocabulary encoding"
HEADS = "num_heads key_dim value_dim output_shape attention_axes query_shape key_shape value_shape"
GROUPED_HEADS = "head_dim num_query_heads num_key_value_heads"
ATTENDING = "use_causal_mask return_attention_scores"
HEAD_KEYWORDS = f"{ATTENDING} attention_mask query_mask value_mask key_mask"
STEPPING = "units activation use_bias return_sequences return_state go_backwards unroll zero_output_for_mask"
RECURRENT = f"{STEPPING} recurrent_activation dropout recurrent_dropout seed implementation use_cudnn"
STATE = "initial_state mask"
OPERANDS = ("inputs", "sequences", "query", "value", "key", "condition", "x", "y", "x1", "x2")
SIZE = "height width data_format"
MOVING = ("Reshape", "Permute", "Transpose", "Cropping1D", "GetItem")
ANY = "*"  # no option can matter
ALWAYS = (2, 3)

# {} stands for 1D, 2D and 3D.
ROWS = {
    "InputLayer": Row(shaping.identity, "batch_shape sparse optional", masks=ALWAYS),
    "Dense": Row(weighted.dense, "units activation use_bias", masks=ALWAYS),
    "EinsumDense": Row(weighted.einsum_dense, "equation output_shape activation bias_axes"),
    "Embedding": Row(categorical.embedding, "output_dim mask_zero input_length"),
    "StringLookup": Row(categorical.string_lookup, f"{LOOKUP} {VOCABULARY}"),
    "IntegerLookup": Row(categorical.integer_lookup, f"{LOOKUP} {VOCABULARY}"),
    "CategoryEncoding": Row(categorical.category_encoding, f"{ENCODING} num_tokens"),
    "Discretization": Row(categorical.discretization, f"{ENCODING} bin_boundaries num_bins epsilon"),
    "Masking": Row(masking.masking, "mask_value"),
    "MultiHeadAttention": Row(
        attention.multi_head, f"{HEADS} use_bias dropout seed softmax_robust_masking", keywords=HEAD_KEYWORDS
    ),
    "GroupedQueryAttention": Row(
        attention.multi_head, f"{GROUPED_HEADS} use_bias dropout seed", keywords=HEAD_KEYWORDS
    ),
    "Attention": Row(attention.single_head, "use_scale score_mode dropout seed causal", keywords=f"{ATTENDING} mask"),
    "AdditiveAttention": Row(attention.single_head, "use_scale dropout seed causal", keywords=f"{ATTENDING} mask"),
    "LSTM": Row(recurrent.one_way, f"{RECURRENT} unit_forget_bias", keywords=STATE),
    "GRU": Row(recurrent.one_way, f"{RECURRENT} reset_after", keywords=STATE),
    "SimpleRNN": Row(recurrent.one_way, RECURRENT, keywords=STATE),
    "Bidirectional": Row(recurrent.bidirectional, "layer backward_layer merge_mode", keywords=STATE),
    "TimeDistributed": Row(shaping.time_distributed, "layer", keywords="mask"),
    "Conv{}": Row(weighted.conv, CONV),
    "Conv{}Transpose": Row(weighted.conv_transpose, f"{CONV} output_padding"),
    "DepthwiseConv{}": Row(weighted.depthwise_conv, f"{CONV} depth_multiplier"),
    "SeparableConv{}": Row(weighted.separable_conv, f"{CONV} depth_multiplier"),
    "BatchNormalization": Row(
        weighted.batch_norm, f"{NORM} momentum synchronized renorm_momentum fused", masks=ALWAYS, keywords="mask"
    ),
    "LayerNormalization": Row(weighted.layer_norm, NORM, masks=ALWAYS),
    "GroupNormalization": Row(weighted.group_norm, f"{NORM} groups", masks=(3,)),
    "RMSNormalization": Row(weighted.rms_norm, "axis epsilon"),
    "UnitNormalization": Row(weighted.unit_norm, "axis", masks=ALWAYS),
    "Normalization": Row(weighted.normalization, "axis mean variance invert", masks=(3,)),
    "Rescaling": Row(weighted.rescaling, "scale offset", masks=(3,)),
    "Activation": Row(activations.activation, "activation", masks=ALWAYS),
    "ReLU": Row(activations.activation, "max_value negative_slope threshold", masks=ALWAYS),
    "LeakyReLU": Row(activations.activation, "negative_slope alpha", masks=ALWAYS),
    "ELU": Row(activations.activation, "alpha", masks=ALWAYS),
    "Softmax": Row(activations.activation, "axis", masks=ALWAYS),
    "PReLU": Row(activations.prelu, "shared_axes", masks=ALWAYS),
    "MaxPooling{}": Row(partial(shaping.pool, "max_pool"), POOL),
    "AveragePooling{}": Row(partial(shaping.pool, "average_pool"), POOL),
    "GlobalMaxPooling{}": Row(partial(shaping.global_pool, "global_max_pool"), "data_format keepdims"),
    "GlobalAveragePooling{}": Row(partial(shaping.global_pool, "global_average_pool"), "data_format keepdims"),
    "GlobalAveragePooling1D": Row(masking.average_over_steps, "data_format keepdims", keywords="mask"),
    "Flatten": Row(shaping.flatten, "data_format"),
    "Reshape": Row(shaping.reshape, "target_shape"),
    "Permute": Row(shaping.permute, "dims"),
    "RepeatVector": Row(shaping.repeat_vector, "n"),
    "ZeroPadding{}": Row(shaping.zero_padding, "padding data_format"),
    "Cropping{}": Row(shaping.cropping, "cropping data_format"),
    "UpSampling{}": Row(images.up_sampling, "size data_format interpolation"),
    "Resizing": Row(images.resizing, f"{SIZE} interpolation crop_to_aspect_ratio antialias fill_mode fill_value"),
    "CenterCrop": Row(images.center_crop, SIZE),
    "RandomCrop": Row(images.random_crop, f"{SIZE} seed", keywords="training"),
    **dict.fromkeys(images.AUGMENTATIONS.split(), Row(images.augmentation, f"seed {ANY}", keywords="training")),
    "AdaptiveAveragePooling{}": Row(images.adaptive_average_pool, "output_size data_format"),
    "AdaptiveMaxPooling{}": Row(images.adaptive_max_pool, "output_size data_format"),
    "LayerScale": Row(images.layer_scale, "init_values projection_dim"),  # these two are ConvNeXt's own
    "StochasticDepth": Row(shaping.identity, "drop_path_rate"),
    "Add": Row(merging.add),
    "Subtract": Row(merging.subtract),
    "Average": Row(merging.average),
    "Multiply": Row(merging.multiply),
    "Maximum": Row(partial(merging.extreme, 1)),
    "Minimum": Row(partial(merging.extreme, -1)),
    "Dot": Row(merging.dot, "axes normalize"),
    "Concatenate": Row(merging.concatenate, "axis"),
    "TFDConcat": Row(merging.concatenate, "axis"),  # FeatureSpace's own
    "Identity": Row(shaping.identity, masks=(3,)),
    "Dropout": Row(shaping.identity, DROPOUT, masks=ALWAYS),
    "SpatialDropout{}": Row(shaping.identity, DROPOUT, masks=ALWAYS),
    "AlphaDropout": Row(shaping.identity, DROPOUT, masks=ALWAYS),
    "GaussianDropout": Row(shaping.identity, DROPOUT, masks=ALWAYS),
    "GaussianNoise": Row(shaping.identity, "stddev seed", masks=ALWAYS),
    "ActivityRegularization": Row(shaping.identity, "l1 l2", masks=ALWAYS),
}
CLASSES = {pattern.format(f"{rank}D"): row for pattern, row in ROWS.items() for rank in (1, 2, 3)}


def row_of(layer: Entry) -> Row:
    """An option that is set but unknown could change the layer's result, so it is refused."""
    table = OPERATORS if layer.is_operator else CLASSES
    if layer.kind not in table:
        raise unsupported(f"the {'operator' if layer.is_operator else 'class'} {quoted(layer.kind)}")
    row = table[layer.kind]
    # A built-in saves its options, though early versions had no data_format or keepdims.
    own = set() if layer.is_operator else set(row.options.split())
    if own - {"data_format", "keepdims"} and not own & layer.config.keys() and layer.kind != "InputLayer":
        raise holds_code(f"the custom class {quoted(layer.kind)}")
    policy = layer.config.get("dtype")
    if layer.config.get("quantization_config") or "_from_" in str(policy) or "Quantized" in str(policy):
        raise unsupported("a quantised layer")
    known = f"{COMMON} {row.options}".split()
    for key, value in () if ANY in known else layer.config.items():
        if key not in known and not key.endswith(TRAINING_ONLY) and value is not None and value is not False:
            raise unsupported(f"the option {quoted(key)} of {layer.kind}")
    return row


def translated(shop: Workshop, trail: tuple[Entry, ...], node: Node) -> list[Value]:
    layer, row = trail[-1], row_of(trail[-1])
    arguments = [part for given in _operands(node, row.keywords) for part in list(found(given, Value)) or [given]]
    values = list(found(arguments, Value))
    if layer.kind not in ("StringLookup", "InputLayer") and any(value.text for value in values):
        raise unsupported("giving text to anything but a StringLookup")
    if layer.is_operator and layer.kind != "Cast":  # which drop masks
        arguments = [replace(each, mask=None) if isinstance(each, Value) else each for each in arguments]
    result = row.translate(Call(shop, trail, arguments, node.keywords))
    made = result.ref if isinstance(result, Value) else result if isinstance(result, int) else result[0].ref
    if layer.kind in MOVING and values[0].mask and shop.graph.shape_of(made) == shop.graph.shape_of(values[0].ref):
        shop.assumptions.append(
            f"The file does not name its backend, so assuming that the mask ends at {layer.place}. "
            "JAX alone keeps it, where that step leaves every value in its place."
        )
    if not isinstance(result, int):
        return result if isinstance(result, list) else [result]
    mask = values[0].mask if (2 if shop.is_keras_2 else 3) in row.masks else None
    if result == values[0].ref and mask == values[0].mask and row.masks:
        return values[:1]
    return [Value(result, mask, values[0].is_scalar and bool(row.masks or layer.is_operator))]


def nested_inputs(node: Node) -> Any:
    """Older files also pass a nested model the masks that its inputs carry."""
    (inputs,) = _operands(node, "mask" if any(value.mask is not None for value in found(node, Value)) else "")
    return inputs


def _operands(node: Node, understood: str) -> list[Any]:
    for key, value in node.keywords.items():
        is_set = value is not False and any(
            part is not None for part in (value if isinstance(value, list) else [value])
        )
        if is_set and key not in ("name", *OPERANDS, *understood.split()):
            raise unsupported(f"calling it with {quoted(key)} set")
    return [*node.arguments, *(node.keywords[key] for key in OPERANDS if node.keywords.get(key) is not None)]
