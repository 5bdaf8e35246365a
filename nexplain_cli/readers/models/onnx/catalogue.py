"""Every operator that is read: how it is translated, how many inputs it takes, and the attributes understood."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from nexplain_cli import limits
from nexplain_cli.readers.models.onnx.ml import operators as ml
from nexplain_cli.readers.models.onnx.ml import rewrites
from nexplain_cli.readers.models.onnx.node import OnnxNode
from nexplain_cli.readers.models.onnx.operators import (
    attention,
    elementwise,
    folding,
    indexing,
    products,
    recurrent,
    reductions,
    shaping,
    spatial,
)
from nexplain_cli.readers.models.onnx.values import OnnxValue

MANY = 10_000
FORMULAS = "Relu Tanh Sigmoid Softplus Softsign Mish Exp Log Abs Erf Sin Cos"  # the engine has their names
WINDOW = "auto_pad dilations kernel_shape pads strides"
ATTENTION = "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision"
REDUCE = "axes keepdims noop_with_empty_axes"
RESIZE = (  # extrapolation_value serves only a mode that is refused
    "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
    "keep_aspect_ratio_policy mode nearest_mode"
)
LINEAR = "coefficients intercepts post_transform"
CLASSIFIER = f"{LINEAR} classlabels_ints classlabels_strings multi_class"
IMPUTER = "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64"
LOOK_UP = (
    "default_float default_int64 default_string keys_floats keys_int64s keys_strings "
    "values_floats values_int64s values_strings"
)


class Operator(NamedTuple):
    translate: Callable[[OnnxNode], OnnxValue | Sequence[OnnxValue]] | None  # None: only on constants
    least: int = 1
    most: int = 1
    attributes: str = ""
    kind: str | int | None = 0  # of its result, or the input that it has the kind of; None if it says so itself


STANDARD = {
    "Gemm": Operator(products.gemm, 2, 3, "alpha beta transA transB"),
    "MatMul": Operator(products.matmul, 2, 2),
    "Einsum": Operator(products.einsum, 1, MANY, "equation"),
    "Attention": Operator(attention.attention, 3, 4, ATTENTION),
    "BatchNormalization": Operator(reductions.batch_norm, 5, 5, "epsilon momentum training_mode"),
    "LayerNormalization": Operator(reductions.layer_norm, 2, 3, "axis epsilon stash_type"),
    "RMSNormalization": Operator(reductions.layer_norm, 2, 2, "axis epsilon stash_type"),
    "InstanceNormalization": Operator(reductions.group_norm, 3, 3, "epsilon"),
    "GroupNormalization": Operator(reductions.group_norm, 3, 3, "epsilon num_groups stash_type"),
    "LpNormalization": Operator(reductions.lp_norm, 1, 1, "axis p"),
    "LSTM": Operator(recurrent.recurrent, 3, 8, f"{recurrent.ATTRIBUTES} input_forget"),
    "GRU": Operator(recurrent.recurrent, 3, 6, f"{recurrent.ATTRIBUTES} linear_before_reset"),
    "RNN": Operator(recurrent.recurrent, 3, 6, recurrent.ATTRIBUTES),
    "Identity": Operator(shaping.identity),
    "Dropout": Operator(shaping.dropout, 1, 3, "ratio seed"),
    "Cast": Operator(elementwise.cast, 1, 1, "to saturate round_mode", None),
    "CastLike": Operator(elementwise.cast_like, 2, 2, "saturate round_mode", None),
    "Conv": Operator(spatial.conv, 2, 3, f"{WINDOW} group"),
    "ConvTranspose": Operator(spatial.conv_transpose, 2, 3, f"{WINDOW} group output_padding output_shape"),
    "MaxPool": Operator(spatial.pool, 1, 1, f"{WINDOW} ceil_mode storage_order"),
    "AveragePool": Operator(spatial.pool, 1, 1, f"{WINDOW} ceil_mode count_include_pad"),
    "GlobalMaxPool": Operator(spatial.global_pool),
    "GlobalAveragePool": Operator(spatial.global_pool),
    **dict.fromkeys(reductions.REDUCTIONS, Operator(reductions.reduce, 1, 2, REDUCE)),
    "CumSum": Operator(reductions.cumulative_sum, 2, 2, "exclusive reverse"),
    **{name: Operator(partial(elementwise.activation, name.lower())) for name in FORMULAS.split()},
    "Sqrt": Operator(partial(elementwise.activation, "power:0.5")),
    "Reciprocal": Operator(partial(elementwise.activation, "power:-1")),
    "HardSwish": Operator(partial(elementwise.activation, "hard_swish")),
    "HardSigmoid": Operator(elementwise.hard_sigmoid, 1, 1, "alpha beta"),
    "Selu": Operator(partial(elementwise.activation, "selu", alpha=1.6732632, gamma=1.050701), 1, 1, "alpha gamma"),
    "Swish": Operator(partial(elementwise.activation, "silu", alpha=1.0), 1, 1, "alpha"),
    "LeakyRelu": Operator(partial(elementwise.with_alpha, "leaky_relu", 0.01), 1, 1, "alpha"),
    "Elu": Operator(partial(elementwise.with_alpha, "elu", 1.0), 1, 1, "alpha"),
    "Celu": Operator(elementwise.celu, 1, 1, "alpha"),
    "Gelu": Operator(elementwise.gelu, 1, 1, "approximate"),
    "PRelu": Operator(elementwise.prelu, 2, 2),
    "Clip": Operator(elementwise.clip, 1, 3),
    **dict.fromkeys(["Max", "Min"], Operator(reductions.extreme, 1, MANY)),
    "Softmax": Operator(attention.softmax, 1, 1, "axis"),
    "LogSoftmax": Operator(attention.softmax, 1, 1, "axis"),
    "Add": Operator(elementwise.add, 2, 2),
    "Sum": Operator(elementwise.add, 1, MANY),
    "Mean": Operator(elementwise.mean, 1, MANY),
    "Sub": Operator(elementwise.subtract, 2, 2),
    "Mul": Operator(elementwise.multiply, 2, 2),
    "Div": Operator(elementwise.divide, 2, 2),
    "Neg": Operator(elementwise.negate),
    "Pow": Operator(elementwise.power, 2, 2),
    "Reshape": Operator(shaping.reshape, 2, 2, "allowzero"),
    "Flatten": Operator(shaping.flatten, 1, 1, "axis"),
    "Squeeze": Operator(shaping.squeeze, 1, 2, "axes"),
    "Unsqueeze": Operator(shaping.unsqueeze, 1, 2, "axes"),
    "Transpose": Operator(shaping.transpose, 1, 1, "perm"),
    "Concat": Operator(shaping.concat, 1, MANY, "axis"),
    "Slice": Operator(shaping.slice_, 3, 5),
    "Split": Operator(shaping.split, 1, 2, "axis split num_outputs"),
    "Gather": Operator(indexing.gather, 2, 2, "axis"),
    "GatherND": Operator(indexing.gather_nd, 2, 2, "batch_dims"),
    "GatherElements": Operator(indexing.gather_elements, 2, 2, "axis"),
    "ScatterND": Operator(indexing.rearranged, 3, 3, "reduction"),
    "ScatterElements": Operator(indexing.rearranged, 3, 3, "axis reduction"),
    "OneHot": Operator(indexing.one_hot, 3, 3, "axis", 2),
    "Trilu": Operator(shaping.trilu, 1, 2, "upper"),
    "Tile": Operator(shaping.tile, 2, 2),
    "Pad": Operator(shaping.pad, 2, 4, "mode"),
    "Expand": Operator(shaping.expand, 2, 2),
    "Resize": Operator(spatial.resize, 1, 4, RESIZE),
    **dict.fromkeys(["DepthToSpace", "SpaceToDepth"], Operator(spatial.move_blocks, 1, 1, "blocksize mode")),
    **dict.fromkeys(["ArgMax", "ArgMin"], Operator(reductions.arg_max, 1, 1, "axis keepdims select_last_index")),
    "Size": Operator(folding.size),
    "Shape": Operator(folding.shape, 1, 1, "start end"),
    "Constant": Operator(folding.constant, 0, 0, "value value_float value_floats value_int value_ints"),
    "ConstantOfShape": Operator(folding.constant_of_shape, 1, 1, "value"),
    "Range": Operator(None, 3, 3),
    **dict.fromkeys(elementwise.COMPARISONS, Operator(elementwise.comparison, 2, 2, kind="bool")),
    **{name: Operator(partial(elementwise.logic, name.lower()), 2, 2) for name in ("And", "Or")},
    **{name: Operator(partial(elementwise.logic, name.lower())) for name in ("Not", "Sign", "Floor", "Ceil", "Round")},
    "Xor": Operator(elementwise.exclusive_or, 2, 2),
    "IsNaN": Operator(partial(elementwise.logic, "is_missing"), kind="bool"),
    "IsInf": Operator(elementwise.is_infinite, 1, 1, "detect_negative detect_positive", "bool"),
    "Mod": Operator(elementwise.remainder, 2, 2, "fmod"),
    "Where": Operator(elementwise.where, 3, 3, kind=1),
    "RandomNormal": Operator(folding.random, 0, 0, "dtype mean scale seed shape"),
    "RandomNormalLike": Operator(folding.random, 1, 1, "dtype mean scale seed"),
    "RandomUniform": Operator(folding.random, 0, 0, "dtype high low seed shape"),
    "RandomUniformLike": Operator(folding.random, 1, 1, "dtype high low seed"),
}
MACHINE_LEARNING = {
    "Scaler": Operator(ml.scaler, 1, 1, "offset scale"),
    "Imputer": Operator(ml.imputer, 1, 1, IMPUTER),
    "FeatureVectorizer": Operator(ml.feature_vectorizer, 1, MANY, "inputdimensions"),
    "OneHotEncoder": Operator(ml.one_hot_encoder, 1, 1, "cats_int64s cats_strings zeros"),
    "LabelEncoder": Operator(ml.label_encoder, 1, 1, LOOK_UP),
    "LinearRegressor": Operator(ml.linear_regressor, 1, 1, f"{LINEAR} targets"),
    "LinearClassifier": Operator(ml.linear_classifier, 1, 1, CLASSIFIER),
    "Normalizer": Operator(ml.normalizer, 1, 1, "norm"),
    "ZipMap": Operator(ml.zip_map, 1, 1, "classlabels_int64s classlabels_strings"),
    "ArrayFeatureExtractor": Operator(ml.array_feature_extractor, 2, 2),
    "Binarizer": Operator(ml.binarizer, 1, 1, "threshold"),
}
STEPS = {
    "Bins": Operator(rewrites.bins, 2, 2, kind="integer"),
    **dict.fromkeys(["BoxCox", "YeoJohnson"], Operator(rewrites.power_transform, 2, 2)),
    "Quantiles": Operator(rewrites.quantiles, 3, 3),
    **dict.fromkeys(["Polynomial", "Terms"], Operator(rewrites.polynomial, 2, limits.ONNX_NODES)),
    "Calibrated": Operator(rewrites.calibrated, 2, MANY, kind="float"),
    **dict.fromkeys(["L1", "L2"], Operator(ml.normalizer)),
}
DOMAINS = {"": STANDARD, "ai.onnx": STANDARD, "ai.onnx.ml": MACHINE_LEARNING, rewrites.DOMAIN: STEPS}
