"""scikit-learn's transformers as layers, and the inverses that a TransformedTargetRegressor applies to its output."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Ref
from nexplain_cli.readers.models.live.sklearn import encoders
from nexplain_cli.readers.models.live.sklearn.classes import is_passthrough, reader_for, unsupported, unwrapped
from nexplain_cli.readers.models.live.sklearn.functions import traced
from nexplain_cli.readers.models.live.sklearn.state import Columns, PipelineState, floats
from nexplain_cli.readers.models.pipelines import steps
from nexplain_cli.readers.models.pipelines.schema import MinMax

LEAST_QUANTILE = 1e-7 - 2**-52  # where scikit-learn cuts the tails of a normal output
SCALERS = ("StandardScaler", "RobustScaler", "MaxAbsScaler")
LARGEST = float(np.finfo(float).max)


def transformed(state: PipelineState, step: Any, values: Columns) -> Columns:
    if is_passthrough(step):
        return values
    if (read := reader_for(step := unwrapped(step), TRANSFORMERS)) is None:
        raise unsupported(step)
    return read(state, step, values)


def chained(state: PipelineState, named_steps: Iterable[tuple[str, Any]], values: Columns) -> Columns:
    for _, step in named_steps:
        values = transformed(state, step, values)
    return values


def _side_by_side(state: PipelineState, owner: Any, parts: Iterable[tuple[str, Any, Columns]]) -> Columns:
    made: Columns = []
    for name, step, values in parts:
        own = transformed(state, step, values) if values and not (isinstance(step, str) and step == "drop") else []
        weight = (owner.transformer_weights or {}).get(name)
        made += own if weight is None or not own else state.as_columns(state.rescaled(state.as_tensor(own), weight))
    return made


def _column_transformer(state: PipelineState, step: Any, values: Columns) -> Columns:
    places = step._transformer_to_input_indices  # whichever way the columns were chosen
    parts = ((name, own, [values[n] for n in places[name]]) for name, own, _ in step.transformers_)
    return _side_by_side(state, step, parts)


def _feature_union(state: PipelineState, step: Any, values: Columns) -> Columns:
    return _side_by_side(state, step, ((name, own, values) for name, own in step.transformer_list))


def _centre_and_scale(step: Any) -> tuple[Array, Array]:
    """Returns those of a standard, robust or max-abs scaler."""
    centre = step.mean_ if getattr(step, "with_mean", False) else getattr(step, "center_", None)
    return floats(0 if centre is None else centre), floats(1 if step.scale_ is None else step.scale_)


def _scaler(state: PipelineState, step: Any, values: Columns) -> Columns:
    centre, scale = _centre_and_scale(step)
    made = state.rescaled(state.as_tensor(values), 1 / scale, -centre / scale)
    centred = state.rescaled(state.as_tensor(values, exactly=True), offset=-centre)
    state.exact[made] = state.builder.add("divide", [centred, state.builder.constant(scale)])
    return _clipped(state, step, state.as_columns(made), -1, 1)


def _clipped(state: PipelineState, step: Any, values: Columns, low: float, high: float) -> Columns:
    if not getattr(step, "clip", False):
        return values
    return state.as_columns(state.builder.activate(f"clip:{float(low)}:{float(high)}", state.as_tensor(values)))


def _min_max_scaler(state: PipelineState, step: Any, values: Columns) -> Columns:
    made = state.rescaled(state.as_tensor(values), step.scale_, step.min_)
    state.min_max.append(MinMax(floats(step.scale_), floats(step.min_), step.feature_range))
    return _clipped(state, step, state.as_columns(made), *step.feature_range)


def _power_transformer(state: PipelineState, step: Any, values: Columns) -> Columns:
    curve = steps.box_cox if step.method == "box-cox" else steps.yeo_johnson
    made = state.as_columns(curve(state.builder, state.as_tensor(values), floats(step.lambdas_)))
    return _scaler(state, step._scaler, made) if step.standardize else made


def _quantile_transformer(state: PipelineState, step: Any, values: Columns) -> Columns:
    builder, keys = state.builder, floats(step.quantiles_.T)
    references = np.broadcast_to(floats(step.references_), keys.shape)
    made = steps.quantiles(builder, state.as_tensor(values, exactly=True), keys, references)
    if step.output_distribution == "normal":
        made = builder.activate("probit", builder.activate(f"clip:{LEAST_QUANTILE}:{1 - LEAST_QUANTILE}", made))
    return state.as_columns(made)


def _bins(state: PipelineState, step: Any, values: Columns) -> Columns:
    made: Columns = []
    for value, edges in zip(values, step.bin_edges_, strict=True):
        inner = floats(edges[1:-1] if len(edges) > 2 else LARGEST)
        ref = state.builder.add("bins", [state.as_tensor([value], exactly=True)], edges=inner)
        if step.encode != "ordinal":
            ref = state.builder.add("embedding", [ref], weights=np.eye(len(edges) - 1))
        made += state.as_columns(ref)
    return made


def _binarizer(state: PipelineState, step: Any, values: Columns) -> Columns:
    source = state.as_tensor(values, exactly=True)
    return state.as_columns(steps.binarized(state.builder, source, float(step.threshold)))


def _polynomial(state: PipelineState, step: Any, values: Columns) -> Columns:
    terms = [np.arange(len(values)).repeat(powers).tolist() for powers in step.powers_ if powers.any()]
    has_one = len(terms) < len(step.powers_)
    return state.as_columns(steps.polynomial(state.builder, state.as_tensor(values), terms, has_one))


def _normalizer(state: PipelineState, step: Any, values: Columns) -> Columns:
    return state.as_columns(steps.normalised(state.builder, state.as_tensor(values), step.norm))


def _projection(state: PipelineState, step: Any, values: Columns) -> Columns:
    weights = floats(step.components_.T)
    if getattr(step, "whiten", False):
        weights /= np.sqrt(floats(step.explained_variance_)).clip(np.finfo(step.components_.dtype).eps)
    bias = -(getattr(step, "mean_", 0) * weights.T).sum(axis=1)
    return state.as_columns(state.dense(state.as_tensor(values), weights, bias))


def selected(state: PipelineState, step: Any, values: Columns) -> Columns:
    """Selects columns. The others stay the model's features, since the pipeline cannot run without them."""
    units = state.as_columns(state.as_tensor(values))
    return [units[n] for n in step.get_support(indices=True)]


def _function(state: PipelineState, step: Any, values: Columns) -> Columns:
    return traced(state, step.func, step.kw_args, values, getattr(step, "feature_names_in_", None))


TRANSFORMERS: dict[str, Callable[[PipelineState, Any, Columns], Columns]] = {
    "Pipeline": lambda state, step, values: chained(state, step.steps, values),
    "ColumnTransformer": _column_transformer,
    "FeatureUnion": _feature_union,
    "FunctionTransformer": _function,
    "SimpleImputer": encoders.simple_imputer,
    "MissingIndicator": encoders.missing_indicator,
    "OneHotEncoder": encoders.one_hot_encoder,
    "OrdinalEncoder": encoders.ordinal_encoder,
    "TargetEncoder": encoders.target_encoder,
    **dict.fromkeys(SCALERS, _scaler),
    "MinMaxScaler": _min_max_scaler,
    "PowerTransformer": _power_transformer,
    "QuantileTransformer": _quantile_transformer,
    "KBinsDiscretizer": _bins,
    "Binarizer": _binarizer,
    "PolynomialFeatures": _polynomial,
    "Normalizer": _normalizer,
    **dict.fromkeys(("PCA", "IncrementalPCA", "TruncatedSVD"), _projection),
    "SelectorMixin": selected,
}


def inverse_transformed(state: PipelineState, step: Any, source: Ref) -> Ref:
    if is_passthrough(step):
        return source
    if (read := reader_for(step, INVERSES)) is None:
        raise unsupported(step, ", on the target,")
    return read(state, step, source)


def _inverse_pipeline(state: PipelineState, step: Any, source: Ref) -> Ref:
    for _, each in reversed(step.steps):
        source = inverse_transformed(state, each, source)
    return source


def _inverse_scaler(state: PipelineState, step: Any, source: Ref) -> Ref:
    centre, scale = _centre_and_scale(step)
    return state.rescaled(source, scale, centre)


def _inverse_box_cox(state: PipelineState, source: Ref, powers: Array) -> Ref:
    """Returns (py + 1)^(1/p)."""
    builder, powers = state.builder, steps.away_from_zero(powers)
    logarithm = builder.activate("log", state.rescaled(source, powers, 1))
    return builder.activate("exp", state.rescaled(logarithm, 1 / powers))


def _inverse_power(state: PipelineState, step: Any, source: Ref) -> Ref:
    builder, powers = state.builder, floats(step.lambdas_)
    source = _inverse_scaler(state, step._scaler, source) if step.standardize else source
    if step.method == "box-cox":
        return _inverse_box_cox(state, source, powers)
    above, below = builder.activate("relu", source), builder.activate("relu", state.rescaled(source, -1))
    return builder.difference(_inverse_box_cox(state, above, powers), _inverse_box_cox(state, below, 2 - powers))


def _inverse_quantiles(state: PipelineState, step: Any, source: Ref) -> Ref:
    """Returns the line through the quantiles as a sum of ramps, since `interpolate` has no derivative.

    They are no dense layers, whose weights would count as trained.
    """
    builder, knots = state.builder, floats(step.references_)
    if step.output_distribution == "normal":
        source = state.rescaled(builder.activate("erf", state.rescaled(source, math.sqrt(0.5))), 0.5, 0.5)
    parts = []
    for column, heights in enumerate(floats(step.quantiles_.T)):
        own, gains = builder.selected(source, np.array([column])), 1 / np.diff(knots)
        copies = builder.add("repeat", [own], times=[len(gains)])
        ramps = builder.activate("clip:0:1", state.rescaled(copies, gains, -knots[:-1] * gains))
        parts.append(builder.add("sum", [state.rescaled(ramps, np.diff(heights))], keep_axes=True))
    return state.rescaled(builder.concatenated(parts), 1, step.quantiles_[0])


def _inverse_function(state: PipelineState, step: Any, source: Ref) -> Ref:
    return state.as_tensor(traced(state, step.inverse_func, step.inv_kw_args, state.as_columns(source), None))


INVERSES: dict[str, Callable[[PipelineState, Any, Ref], Ref]] = {
    "Pipeline": _inverse_pipeline,
    "FunctionTransformer": _inverse_function,
    **dict.fromkeys(SCALERS, _inverse_scaler),
    "MinMaxScaler": lambda state, step, source: state.rescaled(source, 1 / step.scale_, -step.min_ / step.scale_),
    "PowerTransformer": _inverse_power,
    "QuantileTransformer": _inverse_quantiles,
}
