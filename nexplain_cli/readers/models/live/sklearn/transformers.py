"""The steps before the last, each from the columns that it takes to those that it gives."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from nexplain_cli.readers.models.live.sklearn import encoders
from nexplain_cli.readers.models.live.sklearn.classes import is_passthrough, reader_for, unsupported, unwrapped
from nexplain_cli.readers.models.live.sklearn.functions import traced
from nexplain_cli.readers.models.live.sklearn.state import Columns, PipelineState, floats
from nexplain_cli.readers.models.pipelines import steps
from nexplain_cli.readers.models.pipelines.schema import MinMax

LEAST_QUANTILE = 1e-7 - 2**-52  # where scikit-learn cuts the tails of a normal output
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
    return _side_by_side(
        state, step, ((name, own, [values[n] for n in places[name]]) for name, own, _ in step.transformers_)
    )


def _feature_union(state: PipelineState, step: Any, values: Columns) -> Columns:
    return _side_by_side(state, step, ((name, own, values) for name, own in step.transformer_list))


def _scaled(state: PipelineState, values: Columns, centre: Any, scale: Any) -> Columns:
    centre, scale = floats(0 if centre is None else centre), floats(1 if scale is None else scale)
    made = state.rescaled(state.as_tensor(values), 1 / scale, -centre / scale)
    centred = state.rescaled(state.as_tensor(values, exactly=True), offset=-centre)
    state.exact[made] = state.builder.add("divide", [centred, state.builder.constant(scale)])
    return state.as_columns(made)


def _standard_scaler(state: PipelineState, step: Any, values: Columns) -> Columns:
    return _scaled(state, values, step.mean_ if step.with_mean else None, step.scale_)


def _clipped(state: PipelineState, step: Any, values: Columns, low: float, high: float) -> Columns:
    if not getattr(step, "clip", False):
        return values
    return state.as_columns(state.builder.activate(f"clip:{float(low)}:{float(high)}", state.as_tensor(values)))


def _min_max_scaler(state: PipelineState, step: Any, values: Columns) -> Columns:
    made = state.rescaled(state.as_tensor(values), step.scale_, step.min_)
    state.min_max.append(MinMax(floats(step.scale_), floats(step.min_), step.feature_range))
    return _clipped(state, step, state.as_columns(made), *step.feature_range)


def _max_abs_scaler(state: PipelineState, step: Any, values: Columns) -> Columns:
    return _clipped(state, step, _scaled(state, values, None, step.scale_), -1, 1)


def _power_transformer(state: PipelineState, step: Any, values: Columns) -> Columns:
    curve = steps.box_cox if step.method == "box-cox" else steps.yeo_johnson
    made = state.as_columns(curve(state.builder, state.as_tensor(values), floats(step.lambdas_)))
    return _standard_scaler(state, step._scaler, made) if step.standardize else made


def _quantile_transformer(state: PipelineState, step: Any, values: Columns) -> Columns:
    builder, keys = state.builder, floats(step.quantiles_.T)
    made = steps.quantiles(
        builder, state.as_tensor(values, exactly=True), keys, np.broadcast_to(floats(step.references_), keys.shape)
    )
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
    return state.as_columns(
        steps.polynomial(state.builder, state.as_tensor(values), terms, len(terms) < len(step.powers_))
    )


def _normalizer(state: PipelineState, step: Any, values: Columns) -> Columns:
    return state.as_columns(steps.normalised(state.builder, state.as_tensor(values), step.norm))


def _projection(state: PipelineState, step: Any, values: Columns) -> Columns:
    weights = floats(step.components_.T)
    if getattr(step, "whiten", False):
        weights /= np.sqrt(floats(step.explained_variance_)).clip(np.finfo(step.components_.dtype).eps)
    return state.as_columns(
        state.dense(state.as_tensor(values), weights, -(getattr(step, "mean_", 0) * weights.T).sum(axis=1))
    )


def selected(state: PipelineState, step: Any, values: Columns) -> Columns:
    """Columns that are left out stay the model's features, since the pipeline cannot run without them."""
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
    "StandardScaler": _standard_scaler,
    "RobustScaler": lambda state, step, values: _scaled(state, values, step.center_, step.scale_),
    "MinMaxScaler": _min_max_scaler,
    "MaxAbsScaler": _max_abs_scaler,
    "PowerTransformer": _power_transformer,
    "QuantileTransformer": _quantile_transformer,
    "KBinsDiscretizer": _bins,
    "Binarizer": _binarizer,
    "PolynomialFeatures": _polynomial,
    "Normalizer": _normalizer,
    **dict.fromkeys(("PCA", "IncrementalPCA", "TruncatedSVD"), _projection),
    "SelectorMixin": selected,
}
