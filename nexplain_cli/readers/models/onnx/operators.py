"""Every operator that is read: how it is translated, how many inputs it takes, and the attributes understood."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from nexplain_cli.readers.models.onnx import (
    activations,
    arithmetic,
    folding,
    layers,
    resizing,
    shaping,
    sklearn,
    windows,
)
from nexplain_cli.readers.models.onnx.node import Node
from nexplain_cli.readers.models.onnx.values import Value

MANY = 10_000
WINDOW = "auto_pad dilations kernel_shape pads strides"
REDUCE = "axes keepdims noop_with_empty_axes"
RESIZE = (  # those that are not read have no effect on nearest neighbours
    "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
    "keep_aspect_ratio_policy mode nearest_mode"
)
LOOK_UP = (
    "default_float default_int64 default_string keys_floats keys_int64s keys_strings "
    "values_floats values_int64s values_strings"
)


class Operator(NamedTuple):
    translate: Callable[[Node], Value | Sequence[Value]] | None  # None: only on constants, or inside a pattern
    least: int = 1
    most: int = 1
    attributes: str = ""


STANDARD = {
    "Gemm": Operator(layers.gemm, 2, 3, "alpha beta transA transB"),
    "MatMul": Operator(layers.matmul, 2, 2),
    "BatchNormalization": Operator(layers.batch_norm, 5, 5, "epsilon momentum training_mode"),
    "LayerNormalization": Operator(layers.layer_norm, 2, 3, "axis epsilon stash_type"),
    "Identity": Operator(layers.identity),
    "Dropout": Operator(layers.dropout, 1, 3, "ratio seed"),
    "Cast": Operator(layers.cast, 1, 1, "to saturate round_mode"),
    "CastLike": Operator(layers.cast_like, 2, 2, "saturate round_mode"),
    "Conv": Operator(windows.conv, 2, 3, f"{WINDOW} group"),
    "ConvTranspose": Operator(windows.conv_transpose, 2, 3, f"{WINDOW} group output_padding output_shape"),
    "MaxPool": Operator(windows.pool, 1, 1, f"{WINDOW} ceil_mode storage_order"),
    "AveragePool": Operator(windows.pool, 1, 1, f"{WINDOW} ceil_mode count_include_pad"),
    "GlobalMaxPool": Operator(windows.global_pool),
    "GlobalAveragePool": Operator(windows.global_pool),
    "ReduceMean": Operator(windows.reduce, 1, 2, REDUCE),
    "ReduceMax": Operator(windows.reduce, 1, 2, REDUCE),
    "ReduceSum": Operator(windows.reduce, 1, 2, REDUCE),
    "Relu": Operator(activations.plain("relu")),
    "Tanh": Operator(activations.plain("tanh")),
    "Sigmoid": Operator(activations.plain("sigmoid")),
    "Softplus": Operator(activations.plain("softplus")),
    "Selu": Operator(activations.plain("selu", alpha=1.6732632, gamma=1.050701), 1, 1, "alpha gamma"),
    "Swish": Operator(activations.plain("silu", alpha=1.0), 1, 1, "alpha"),
    "LeakyRelu": Operator(activations.with_alpha("leaky_relu", 0.01), 1, 1, "alpha"),
    "Elu": Operator(activations.with_alpha("elu", 1.0), 1, 1, "alpha"),
    "Gelu": Operator(activations.gelu, 1, 1, "approximate"),
    "PRelu": Operator(activations.prelu, 2, 2),
    "Clip": Operator(activations.clip, 1, 3),
    "Max": Operator(activations.maximum, 1, MANY),
    "Softmax": Operator(activations.softmax, 1, 1, "axis"),
    "LogSoftmax": Operator(activations.softmax, 1, 1, "axis"),
    "Add": Operator(arithmetic.add, 2, 2),
    "Sum": Operator(arithmetic.add, 1, MANY),
    "Mean": Operator(arithmetic.mean, 1, MANY),
    "Sub": Operator(arithmetic.subtract, 2, 2),
    "Mul": Operator(arithmetic.multiply, 2, 2),
    "Div": Operator(arithmetic.divide, 2, 2),
    "Neg": Operator(arithmetic.negate),
    "Pow": Operator(arithmetic.power, 2, 2),
    "Reshape": Operator(shaping.reshape, 2, 2, "allowzero"),
    "Flatten": Operator(shaping.flatten, 1, 1, "axis"),
    "Squeeze": Operator(shaping.squeeze, 1, 2, "axes"),
    "Unsqueeze": Operator(shaping.unsqueeze, 1, 2, "axes"),
    "Transpose": Operator(shaping.transpose, 1, 1, "perm"),
    "Concat": Operator(shaping.concat, 1, MANY, "axis"),
    "Slice": Operator(shaping.slice_, 3, 5),
    "Split": Operator(shaping.split, 1, 2, "axis split num_outputs"),
    "Gather": Operator(shaping.gather, 2, 2, "axis"),
    "Pad": Operator(shaping.pad, 2, 4, "mode"),
    "Expand": Operator(shaping.expand, 2, 2),
    "Resize": Operator(resizing.resize, 1, 4, RESIZE),
    "Upsample": Operator(resizing.resize, 2, 2, "mode"),
    "ArgMax": Operator(sklearn.arg_max, 1, 1, "axis keepdims select_last_index"),
    "Shape": Operator(folding.shape, 1, 1, "start end"),
    "Constant": Operator(None, 0, 0, "value value_float value_floats value_int value_ints"),
    "ConstantOfShape": Operator(None, 1, 1, "value"),
    "ReduceProd": Operator(None, 1, 2, "axes keepdims"),
    "Mod": Operator(None, 2, 2, "fmod"),
    "Where": Operator(None, 3, 3),
    **dict.fromkeys(["Equal", "Greater"], Operator(None, 2, 2)),
    **dict.fromkeys(["Abs", "Sqrt", "Reciprocal", "Erf", "Floor", "Ceil"], Operator(None)),
}
MACHINE_LEARNING = {
    "Scaler": Operator(sklearn.scaler, 1, 1, "offset scale"),
    "Imputer": Operator(
        sklearn.imputer, 1, 1, "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64"
    ),
    "FeatureVectorizer": Operator(sklearn.feature_vectorizer, 1, MANY, "inputdimensions"),
    "OneHotEncoder": Operator(sklearn.one_hot_encoder, 1, 1, "cats_int64s cats_strings zeros"),
    "LabelEncoder": Operator(sklearn.label_encoder, 1, 1, LOOK_UP),
    "LinearRegressor": Operator(sklearn.linear_regressor, 1, 1, "coefficients intercepts post_transform targets"),
    "LinearClassifier": Operator(
        sklearn.linear_classifier,
        1,
        1,
        "classlabels_ints classlabels_strings coefficients intercepts multi_class post_transform",
    ),
    "Normalizer": Operator(sklearn.normalizer, 1, 1, "norm"),
    "ZipMap": Operator(sklearn.zip_map, 1, 1, "classlabels_int64s classlabels_strings"),
    "ArrayFeatureExtractor": Operator(sklearn.array_feature_extractor, 2, 2),
    "Binarizer": Operator(sklearn.binarizer, 1, 1, "threshold"),
}
DOMAINS = {"": STANDARD, "ai.onnx": STANDARD, "ai.onnx.ml": MACHINE_LEARNING}
