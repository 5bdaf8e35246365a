"""The Keras classes and operations that can be read, with the options of each that are understood."""

from dataclasses import replace
from functools import partial
from typing import Any

from nexplain_cli.errors import quoted
from nexplain_cli.readers.models.keras import operators
from nexplain_cli.readers.models.keras.call import Call, ImportState, KerasTensor, Translator
from nexplain_cli.readers.models.keras.config import InboundNode, LayerConfig, leaves
from nexplain_cli.readers.models.keras.layers import (
    activations,
    categorical,
    masking,
    merging,
    sequences,
    shaping,
    weighted,
)
from nexplain_cli.readers.models.keras.refusals import holds_code, unsupported

COMMON = "name trainable dtype batch_input_shape input_shape input_dim autocast"
TRAINING_ONLY = ("_initializer", "_regularizer", "_constraint")
CONV = "filters kernel_size strides padding data_format dilation_rate groups activation use_bias"
POOL = "pool_size strides padding data_format"
NORM = "axis epsilon center scale"
DROPOUTS = ("Dropout", "SpatialDropout{}", "AlphaDropout", "GaussianDropout")
ENCODING = "output_mode sparse"
LOOKUP = f"{ENCODING} max_tokens num_oov_indices oov_token mask_token pad_to_max_tokens idf_weights oov_method salt"
VOCABULARY = "vocabulary vocabulary_size vocabulary_dtype has_input_vocabulary encoding"
HEADS = (
    "num_heads key_dim value_dim output_shape attention_axes query_shape key_shape value_shape use_bias dropout seed"
)
GROUPED_HEADS = "head_dim num_query_heads num_key_value_heads use_bias dropout seed"
SINGLE_HEAD = "use_scale dropout seed causal"
ATTENDING = "use_causal_mask return_attention_scores"
HEAD_KEYWORDS = f"{ATTENDING} attention_mask query_mask value_mask key_mask"
STEPPING = "units activation use_bias return_sequences return_state go_backwards unroll zero_output_for_mask"
RECURRENT = f"{STEPPING} recurrent_activation dropout recurrent_dropout seed implementation use_cudnn"
STATE = "initial_state mask"
OPERANDS = ("inputs", "sequences", "query", "value", "key", "condition", "x", "y", "x1", "x2")
SIZE = "height width data_format"
RESIZING = "interpolation crop_to_aspect_ratio antialias fill_mode fill_value"
MOVING = ("Reshape", "Permute", "Transpose", "Cropping1D", "GetItem")
ANY = "*"  # no option can matter
ALWAYS = (2, 3)

# {} stands for 1D, 2D and 3D.
PATTERNS = {
    "InputLayer": Translator(shaping.identity, "batch_shape sparse optional", masks=ALWAYS),
    "Dense": Translator(weighted.dense, "units activation use_bias", masks=ALWAYS),
    "EinsumDense": Translator(weighted.einsum_dense, "equation output_shape activation bias_axes"),
    "Embedding": Translator(categorical.embedding, "output_dim mask_zero input_length"),
    "StringLookup": Translator(categorical.string_lookup, f"{LOOKUP} {VOCABULARY}"),
    "IntegerLookup": Translator(categorical.integer_lookup, f"{LOOKUP} {VOCABULARY}"),
    "CategoryEncoding": Translator(categorical.category_encoding, f"{ENCODING} num_tokens"),
    "Discretization": Translator(categorical.discretization, f"{ENCODING} bin_boundaries num_bins epsilon"),
    "Masking": Translator(masking.masking, "mask_value"),
    "MultiHeadAttention": Translator(sequences.multi_head, f"{HEADS} softmax_robust_masking", keywords=HEAD_KEYWORDS),
    "GroupedQueryAttention": Translator(sequences.multi_head, GROUPED_HEADS, keywords=HEAD_KEYWORDS),
    "Attention": Translator(sequences.single_head, f"{SINGLE_HEAD} score_mode", keywords=f"{ATTENDING} mask"),
    "AdditiveAttention": Translator(sequences.single_head, SINGLE_HEAD, keywords=f"{ATTENDING} mask"),
    "LSTM": Translator(sequences.one_way, f"{RECURRENT} unit_forget_bias", keywords=STATE),
    "GRU": Translator(sequences.one_way, f"{RECURRENT} reset_after", keywords=STATE),
    "SimpleRNN": Translator(sequences.one_way, RECURRENT, keywords=STATE),
    "Bidirectional": Translator(sequences.bidirectional, "layer backward_layer merge_mode", keywords=STATE),
    "TimeDistributed": Translator(sequences.time_distributed, "layer", keywords="mask"),
    "Conv{}": Translator(weighted.conv, CONV),
    "Conv{}Transpose": Translator(weighted.conv_transpose, f"{CONV} output_padding"),
    "DepthwiseConv{}": Translator(weighted.depthwise_conv, f"{CONV} depth_multiplier"),
    "SeparableConv{}": Translator(weighted.separable_conv, f"{CONV} depth_multiplier"),
    "BatchNormalization": Translator(
        weighted.batch_norm, f"{NORM} momentum synchronized renorm_momentum fused", masks=ALWAYS, keywords="mask"
    ),
    "LayerNormalization": Translator(weighted.layer_norm, NORM, masks=ALWAYS),
    "GroupNormalization": Translator(weighted.group_norm, f"{NORM} groups", masks=(3,)),
    "RMSNormalization": Translator(weighted.rms_norm, "axis epsilon"),
    "UnitNormalization": Translator(weighted.unit_norm, "axis", masks=ALWAYS),
    "Normalization": Translator(weighted.normalization, "axis mean variance invert", masks=(3,)),
    "Rescaling": Translator(weighted.rescaling, "scale offset", masks=(3,)),
    "Activation": Translator(activations.activation, "activation", masks=ALWAYS),
    "ReLU": Translator(activations.activation, "max_value negative_slope threshold", masks=ALWAYS),
    "LeakyReLU": Translator(activations.activation, "negative_slope alpha", masks=ALWAYS),
    "ELU": Translator(activations.activation, "alpha", masks=ALWAYS),
    "Softmax": Translator(activations.activation, "axis", masks=ALWAYS),
    "PReLU": Translator(activations.prelu, "shared_axes", masks=ALWAYS),
    "MaxPooling{}": Translator(partial(shaping.pool, "max_pool"), POOL),
    "AveragePooling{}": Translator(partial(shaping.pool, "average_pool"), POOL),
    "GlobalMaxPooling{}": Translator(partial(shaping.global_pool, "global_max_pool"), "data_format keepdims"),
    "GlobalAveragePooling{}": Translator(partial(shaping.global_pool, "global_average_pool"), "data_format keepdims"),
    "GlobalAveragePooling1D": Translator(masking.average_over_steps, "data_format keepdims", keywords="mask"),
    "Flatten": Translator(shaping.flatten, "data_format"),
    "Reshape": Translator(shaping.reshape, "target_shape"),
    "Permute": Translator(shaping.permute, "dims"),
    "RepeatVector": Translator(shaping.repeat_vector, "n"),
    "ZeroPadding{}": Translator(shaping.zero_padding, "padding data_format"),
    "Cropping{}": Translator(shaping.cropping, "cropping data_format"),
    "UpSampling{}": Translator(shaping.up_sampling, "size data_format interpolation"),
    "Resizing": Translator(shaping.resizing, f"{SIZE} {RESIZING}"),
    "CenterCrop": Translator(shaping.center_crop, SIZE),
    "RandomCrop": Translator(shaping.random_crop, f"{SIZE} seed", keywords="training"),
    **dict.fromkeys(
        shaping.AUGMENTATIONS.split(), Translator(shaping.augmentation, f"seed {ANY}", keywords="training")
    ),
    "AdaptiveAveragePooling{}": Translator(shaping.adaptive_average_pool, "output_size data_format"),
    "AdaptiveMaxPooling{}": Translator(shaping.adaptive_max_pool, "output_size data_format"),
    "LayerScale": Translator(weighted.layer_scale, "init_values projection_dim"),  # these two are ConvNeXt's own
    "StochasticDepth": Translator(shaping.identity, "drop_path_rate"),
    **dict.fromkeys(("Add", "Subtract", "Average"), Translator(merging.add)),
    "Multiply": Translator(merging.multiply),
    "Maximum": Translator(partial(merging.extreme, 1)),
    "Minimum": Translator(partial(merging.extreme, -1)),
    "Dot": Translator(merging.dot, "axes normalize"),
    "Concatenate": Translator(merging.concatenate, "axis"),
    "TFDConcat": Translator(merging.concatenate, "axis"),  # FeatureSpace's own
    "Identity": Translator(shaping.identity, masks=(3,)),
    **dict.fromkeys(DROPOUTS, Translator(shaping.identity, "rate seed noise_shape data_format", masks=ALWAYS)),
    "GaussianNoise": Translator(shaping.identity, "stddev seed", masks=ALWAYS),
    "ActivityRegularization": Translator(shaping.identity, "l1 l2", masks=ALWAYS),
}
CLASSES = {pattern.format(f"{rank}D"): translator for pattern, translator in PATTERNS.items() for rank in (1, 2, 3)}

# Operations go by the names of their classes in Keras 3.
SAME_NAME = "Exp Log Abs Sin Cos Erf Tanh Sigmoid Softplus Softsign Relu Relu6 Selu Silu"
ACTIVATIONS = {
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
    **{kind: Translator(operators.arithmetic) for kind in ("Add", "Subtract", "Multiply", "Divide", "TrueDivide")},
    **{kind: Translator(partial(operators.activation, text)) for kind, text in ACTIVATIONS.items()},
    **{kind: Translator(partial(operators.logic, function)) for kind, function in LOGIC.items()},
    **{kind: Translator(partial(operators.reduce, how), "axis keepdims") for kind, how in REDUCTIONS.items()},
    "Greater": Translator(partial(operators.logic, "less", swapped=True)),
    "GreaterEqual": Translator(partial(operators.logic, "less_or_equal", swapped=True)),
    "NotEqual": Translator(operators.not_equal),
    "Where": Translator(operators.where),
    "Cast": Translator(operators.cast),
    "OnesLike": Translator(partial(operators.filled, 1)),
    "ZerosLike": Translator(partial(operators.filled, 0)),
    "Identity": Translator(shaping.identity),
    "Negative": Translator(operators.negative),
    "Log1p": Translator(operators.log1p),
    "Power": Translator(operators.power),
    "Clip": Translator(operators.clip, "x_min x_max"),
    "Maximum": Translator(partial(operators.extreme, 1)),
    "Minimum": Translator(partial(operators.extreme, -1)),
    "Elu": Translator(partial(operators.activation, "elu:{alpha}"), "alpha"),
    "LeakyRelu": Translator(partial(operators.activation, "leaky_relu:{negative_slope}"), "negative_slope"),
    "Gelu": Translator(operators.gelu, "approximate"),
    "Softmax": Translator(partial(activations.softmax, "softmax"), "axis"),
    "LogSoftmax": Translator(partial(activations.softmax, "log_softmax"), "axis"),
    "Normalize": Translator(operators.normalize, "axis order epsilon squared_epsilon"),
    "Matmul": Translator(operators.matmul, "transpose_a transpose_b"),
    "Reshape": Translator(operators.reshape, "newshape"),
    "ExpandDims": Translator(operators.expand_dims, "axis"),
    "Squeeze": Translator(operators.squeeze, "axis"),
    "Transpose": Translator(operators.transpose, "axes"),
    "Concatenate": Translator(merging.concatenate, "axis"),
    "Stack": Translator(operators.stack, "axis"),
    "Split": Translator(operators.split, "axis indices_or_sections sizes"),
    "Pad": Translator(operators.pad, "pad_width mode constant_values", keywords="constant_values"),
    "Resize": Translator(shaping.resizing, f"size data_format {RESIZING}"),
    "GetItem": Translator(operators.get_item),
}


def translator_of(layer: LayerConfig) -> Translator:
    """Returns how to read a layer. An option that is set but unknown could change its result, so it is refused."""
    table = OPERATORS if layer.is_operator else CLASSES
    if layer.kind not in table:
        raise unsupported(f"the {'operator' if layer.is_operator else 'class'} {quoted(layer.kind)}")
    translator = table[layer.kind]
    # A built-in saves its options, though early versions had no data_format or keepdims.
    own = set() if layer.is_operator else set(translator.options.split())
    if own - {"data_format", "keepdims"} and not own & layer.config.keys() and layer.kind != "InputLayer":
        raise holds_code(f"the custom class {quoted(layer.kind)}")
    policy = layer.config.get("dtype")
    if layer.config.get("quantization_config") or "_from_" in str(policy) or "Quantized" in str(policy):
        raise unsupported("a quantised layer")
    known = f"{COMMON} {translator.options}".split()
    for key, value in () if ANY in known else layer.config.items():
        if key not in known and not key.endswith(TRAINING_ONLY) and value is not None and value is not False:
            raise unsupported(f"the option {quoted(key)} of {layer.kind}")
    return translator


def translated(state: ImportState, trail: tuple[LayerConfig, ...], node: InboundNode) -> list[KerasTensor]:
    """Adds one call of the last layer in the trail to the graph, and returns its outputs."""
    layer, translator = trail[-1], translator_of(trail[-1])
    operands = _operands(node, translator.keywords)
    arguments = [part for given in operands for part in list(leaves(given, KerasTensor)) or [given]]
    values = list(leaves(arguments, KerasTensor))
    if layer.kind not in ("StringLookup", "InputLayer") and any(value.text for value in values):
        raise unsupported("giving text to anything but a StringLookup")
    if layer.is_operator and layer.kind != "Cast":  # which drop masks
        arguments = [replace(each, mask=None) if isinstance(each, KerasTensor) else each for each in arguments]
    result = translator.translate(Call(state, trail, arguments, node.keywords))
    made = result.ref if isinstance(result, KerasTensor) else result if isinstance(result, int) else result[0].ref
    if layer.kind in MOVING and values[0].mask and state.graph.shape_of(made) == state.graph.shape_of(values[0].ref):
        state.assumptions.append(
            f"The file does not name its backend, so assuming that the mask ends at {layer.place}. "
            "JAX alone keeps it, where that step leaves every value in its place."
        )
    if not isinstance(result, int):
        return result if isinstance(result, list) else [result]
    mask = values[0].mask if (2 if state.is_keras_2 else 3) in translator.masks else None
    if result == values[0].ref and mask == values[0].mask and translator.masks:
        return values[:1]
    return [KerasTensor(result, mask, values[0].is_scalar and bool(translator.masks or layer.is_operator))]


def nested_inputs(node: InboundNode) -> Any:
    """Returns what a nested model is called on. Older files also pass it the masks that its inputs carry."""
    (inputs,) = _operands(node, "mask" if any(value.mask is not None for value in leaves(node, KerasTensor)) else "")
    return inputs


def _operands(node: InboundNode, understood: str) -> list[Any]:
    for key, value in node.keywords.items():
        parts = value if isinstance(value, list) else [value]
        is_set = value is not False and any(part is not None for part in parts)
        if is_set and key not in ("name", *OPERANDS, *understood.split()):
            raise unsupported(f"calling it with {quoted(key)} set")
    return [*node.arguments, *(node.keywords[key] for key in OPERANDS if node.keywords.get(key) is not None)]
