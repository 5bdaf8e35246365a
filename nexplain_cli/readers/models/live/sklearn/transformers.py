"""The steps before the last, each from the columns that it takes to those that it gives."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from nexplain_cli.readers.models.live.sklearn import levels
from nexplain_cli.readers.models.live.sklearn.functions import followed
from nexplain_cli.readers.models.live.sklearn.kinds import is_passed_over, reader_for, unsupported, unwrapped
from nexplain_cli.readers.models.live.sklearn.sheet import Sheet, Values, floats
from nexplain_cli.readers.models.pipelines import steps

LEAST_QUANTILE = 1e-7 - 2**-52  # where scikit-learn cuts the tails of a normal output
LARGEST = float(np.finfo(float).max)


def transformed(sheet: Sheet, step: Any, values: Values) -> Values:
    if is_passed_over(step):
        return values
    if (read := reader_for(step := unwrapped(step), TRANSFORMERS)) is None:
        raise unsupported(step)
    return read(sheet, step, values)


def in_turn(sheet: Sheet, named_steps: Iterable[tuple[str, Any]], values: Values) -> Values:
    for _, step in named_steps:
        values = transformed(sheet, step, values)
    return values


def _side_by_side(sheet: Sheet, owner: Any, parts: Iterable[tuple[str, Any, Values]]) -> Values:
    made: Values = []
    for name, step, values in parts:
        own = transformed(sheet, step, values) if values and not (isinstance(step, str) and step == "drop") else []
        weight = (owner.transformer_weights or {}).get(name)
        made += own if weight is None or not own else sheet.units(sheet.rescaled(sheet.numbers(own), weight))
    return made


def _column_transformer(sheet: Sheet, step: Any, values: Values) -> Values:
    places = step._transformer_to_input_indices  # whichever way the columns were chosen
    return _side_by_side(
        sheet, step, ((name, own, [values[n] for n in places[name]]) for name, own, _ in step.transformers_)
    )


def _feature_union(sheet: Sheet, step: Any, values: Values) -> Values:
    return _side_by_side(sheet, step, ((name, own, values) for name, own in step.transformer_list))


def _scaled(sheet: Sheet, values: Values, centre: Any, scale: Any) -> Values:
    centre, scale = floats(0 if centre is None else centre), floats(1 if scale is None else scale)
    made = sheet.rescaled(sheet.numbers(values), 1 / scale, -centre / scale)
    centred = sheet.rescaled(sheet.numbers(values, exactly=True), offset=-centre)
    sheet.exact[made] = sheet.builder.add("divide", [centred, sheet.builder.constant(scale)])
    return sheet.units(made)


def _standard_scaler(sheet: Sheet, step: Any, values: Values) -> Values:
    return _scaled(sheet, values, step.mean_ if step.with_mean else None, step.scale_)


def _clipped(sheet: Sheet, step: Any, values: Values, low: float, high: float) -> Values:
    if not getattr(step, "clip", False):
        return values
    return sheet.units(sheet.builder.activate(f"clip:{float(low)}:{float(high)}", sheet.numbers(values)))


def _min_max_scaler(sheet: Sheet, step: Any, values: Values) -> Values:
    made = sheet.rescaled(sheet.numbers(values), step.scale_, step.min_)
    sheet.min_max.append(step)
    return _clipped(sheet, step, sheet.units(made), *step.feature_range)


def _max_abs_scaler(sheet: Sheet, step: Any, values: Values) -> Values:
    return _clipped(sheet, step, _scaled(sheet, values, None, step.scale_), -1, 1)


def _power_transformer(sheet: Sheet, step: Any, values: Values) -> Values:
    curve = steps.box_cox if step.method == "box-cox" else steps.yeo_johnson
    made = sheet.units(curve(sheet.builder, sheet.numbers(values), floats(step.lambdas_)))
    return _standard_scaler(sheet, step._scaler, made) if step.standardize else made


def _quantile_transformer(sheet: Sheet, step: Any, values: Values) -> Values:
    builder, keys = sheet.builder, floats(step.quantiles_.T)
    made = steps.quantiles(
        builder, sheet.numbers(values, exactly=True), keys, np.broadcast_to(floats(step.references_), keys.shape)
    )
    if step.output_distribution == "normal":
        made = builder.activate("probit", builder.activate(f"clip:{LEAST_QUANTILE}:{1 - LEAST_QUANTILE}", made))
    return sheet.units(made)


def _bins(sheet: Sheet, step: Any, values: Values) -> Values:
    made: Values = []
    for value, edges in zip(values, step.bin_edges_, strict=True):
        inner = floats(edges[1:-1] if len(edges) > 2 else LARGEST)
        ref = sheet.builder.add("bins", [sheet.numbers([value], exactly=True)], edges=inner)
        if step.encode != "ordinal":
            ref = sheet.builder.add("embedding", [ref], weights=np.eye(len(edges) - 1))
        made += sheet.units(ref)
    return made


def _binarizer(sheet: Sheet, step: Any, values: Values) -> Values:
    threshold = sheet.builder.constant(np.full(len(values), float(step.threshold)))
    return sheet.units(sheet.builder.add("logic", [threshold, sheet.numbers(values, exactly=True)], function="less"))


def _polynomial(sheet: Sheet, step: Any, values: Values) -> Values:
    terms = [np.arange(len(values)).repeat(powers).tolist() for powers in step.powers_ if powers.any()]
    return sheet.units(steps.polynomial(sheet.builder, sheet.numbers(values), terms, len(terms) < len(step.powers_)))


def _normalizer(sheet: Sheet, step: Any, values: Values) -> Values:
    builder, source = sheet.builder, sheet.numbers(values)
    if step.norm == "l2":
        return sheet.units(builder.add("l2_norm", [source]))
    return sheet.units(steps.by_magnitude(builder, source, step.norm == "max"))


def _projection(sheet: Sheet, step: Any, values: Values) -> Values:
    weights = floats(step.components_.T)
    if getattr(step, "whiten", False):
        weights /= np.sqrt(floats(step.explained_variance_)).clip(np.finfo(step.components_.dtype).eps)
    return sheet.units(
        sheet.dense(sheet.numbers(values), weights, -(getattr(step, "mean_", 0) * weights.T).sum(axis=1))
    )


def selected(sheet: Sheet, step: Any, values: Values) -> Values:
    """Columns that are left out stay the model's features, since the pipeline cannot run without them."""
    units = sheet.units(sheet.numbers(values))
    return [units[n] for n in step.get_support(indices=True)]


def _function(sheet: Sheet, step: Any, values: Values) -> Values:
    return followed(sheet, step.func, step.kw_args, values, getattr(step, "feature_names_in_", None))


TRANSFORMERS: dict[str, Callable[[Sheet, Any, Values], Values]] = {
    "Pipeline": lambda sheet, step, values: in_turn(sheet, step.steps, values),
    "ColumnTransformer": _column_transformer,
    "FeatureUnion": _feature_union,
    "FunctionTransformer": _function,
    "SimpleImputer": levels.simple_imputer,
    "MissingIndicator": levels.missing_indicator,
    "OneHotEncoder": levels.one_hot_encoder,
    "OrdinalEncoder": levels.ordinal_encoder,
    "TargetEncoder": levels.target_encoder,
    "StandardScaler": _standard_scaler,
    "RobustScaler": lambda sheet, step, values: _scaled(sheet, values, step.center_, step.scale_),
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
