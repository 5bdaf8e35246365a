"""What turns a TransformedTargetRegressor's output back into its target's units. These are layers of the network."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Ref
from nexplain_cli.readers.models.live.sklearn.functions import followed
from nexplain_cli.readers.models.live.sklearn.kinds import is_passed_over, reader_for, unsupported
from nexplain_cli.readers.models.live.sklearn.sheet import Sheet, floats
from nexplain_cli.readers.models.pipelines.steps import away_from_zero


def undone(sheet: Sheet, step: Any, source: Ref) -> Ref:
    if is_passed_over(step):
        return source
    if (read := reader_for(step, INVERSES)) is None:
        raise unsupported(step, ", on the target,")
    return read(sheet, step, source)


def _pipeline(sheet: Sheet, step: Any, source: Ref) -> Ref:
    for _, each in reversed(step.steps):
        source = undone(sheet, each, source)
    return source


def _unscaled(sheet: Sheet, source: Ref, centre: Any, scale: Any) -> Ref:
    return sheet.rescaled(source, 1 if scale is None else scale, 0 if centre is None else centre)


def _standard_scaler(sheet: Sheet, step: Any, source: Ref) -> Ref:
    return _unscaled(sheet, source, step.mean_ if step.with_mean else None, step.scale_)


def _root(sheet: Sheet, source: Ref, powers: Array) -> Ref:
    """(py + 1)^(1/p)"""
    builder, powers = sheet.builder, away_from_zero(powers)
    return builder.activate(
        "exp", sheet.rescaled(builder.activate("log", sheet.rescaled(source, powers, 1)), 1 / powers)
    )


def _power_transformer(sheet: Sheet, step: Any, source: Ref) -> Ref:
    builder, powers = sheet.builder, floats(step.lambdas_)
    source = _standard_scaler(sheet, step._scaler, source) if step.standardize else source
    if step.method == "box-cox":
        return _root(sheet, source, powers)
    above, below = builder.activate("relu", source), builder.activate("relu", sheet.rescaled(source, -1))
    sides = [_root(sheet, above, powers), _root(sheet, below, 2 - powers)]
    return builder.difference(*sides)


def _quantile_transformer(sheet: Sheet, step: Any, source: Ref) -> Ref:
    """The line through the quantiles as a sum of ramps, which has a derivative as `interpolate` has not."""
    builder, knots = sheet.builder, floats(step.references_)
    if step.output_distribution == "normal":
        source = sheet.rescaled(builder.activate("erf", sheet.rescaled(source, math.sqrt(0.5))), 0.5, 0.5)
    parts = []
    for column, heights in enumerate(floats(step.quantiles_.T)):
        own, gains = builder.selected(source, np.array([column])), 1 / np.diff(knots)
        ramps = builder.activate("clip:0:1", sheet.dense(own, gains[None], -knots[:-1] * gains))
        parts.append(sheet.dense(ramps, np.diff(heights)[:, None], heights[0]))
    return sheet.builder.concatenated(parts)


def _function(sheet: Sheet, step: Any, source: Ref) -> Ref:
    return sheet.numbers(followed(sheet, step.inverse_func, step.inv_kw_args, sheet.units(source), None))


INVERSES: dict[str, Callable[[Sheet, Any, Ref], Ref]] = {
    "Pipeline": _pipeline,
    "FunctionTransformer": _function,
    "StandardScaler": _standard_scaler,
    "RobustScaler": lambda sheet, step, source: _unscaled(sheet, source, step.center_, step.scale_),
    "MinMaxScaler": lambda sheet, step, source: _unscaled(sheet, source, -step.min_ / step.scale_, 1 / step.scale_),
    "MaxAbsScaler": lambda sheet, step, source: _unscaled(sheet, source, None, step.scale_),
    "PowerTransformer": _power_transformer,
    "QuantileTransformer": _quantile_transformer,
}
