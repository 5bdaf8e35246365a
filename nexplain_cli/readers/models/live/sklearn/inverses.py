"""What turns a TransformedTargetRegressor's output back into its target's units. These are layers of the network."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Ref
from nexplain_cli.readers.models.live.sklearn.classes import is_passthrough, reader_for, unsupported
from nexplain_cli.readers.models.live.sklearn.functions import traced
from nexplain_cli.readers.models.live.sklearn.state import PipelineState, floats
from nexplain_cli.readers.models.pipelines.steps import away_from_zero


def inverse_transformed(state: PipelineState, step: Any, source: Ref) -> Ref:
    if is_passthrough(step):
        return source
    if (read := reader_for(step, INVERSES)) is None:
        raise unsupported(step, ", on the target,")
    return read(state, step, source)


def _pipeline(state: PipelineState, step: Any, source: Ref) -> Ref:
    for _, each in reversed(step.steps):
        source = inverse_transformed(state, each, source)
    return source


def _unscaled(state: PipelineState, source: Ref, centre: Any, scale: Any) -> Ref:
    return state.rescaled(source, 1 if scale is None else scale, 0 if centre is None else centre)


def _standard_scaler(state: PipelineState, step: Any, source: Ref) -> Ref:
    return _unscaled(state, source, step.mean_ if step.with_mean else None, step.scale_)


def _root(state: PipelineState, source: Ref, powers: Array) -> Ref:
    """(py + 1)^(1/p)"""
    builder, powers = state.builder, away_from_zero(powers)
    return builder.activate(
        "exp", state.rescaled(builder.activate("log", state.rescaled(source, powers, 1)), 1 / powers)
    )


def _power_transformer(state: PipelineState, step: Any, source: Ref) -> Ref:
    builder, powers = state.builder, floats(step.lambdas_)
    source = _standard_scaler(state, step._scaler, source) if step.standardize else source
    if step.method == "box-cox":
        return _root(state, source, powers)
    above, below = builder.activate("relu", source), builder.activate("relu", state.rescaled(source, -1))
    sides = [_root(state, above, powers), _root(state, below, 2 - powers)]
    return builder.difference(*sides)


def _quantile_transformer(state: PipelineState, step: Any, source: Ref) -> Ref:
    """The line through the quantiles as a sum of ramps, which has a derivative as `interpolate` has not."""
    builder, knots = state.builder, floats(step.references_)
    if step.output_distribution == "normal":
        source = state.rescaled(builder.activate("erf", state.rescaled(source, math.sqrt(0.5))), 0.5, 0.5)
    parts = []
    for column, heights in enumerate(floats(step.quantiles_.T)):
        own, gains = builder.selected(source, np.array([column])), 1 / np.diff(knots)
        ramps = builder.activate("clip:0:1", state.dense(own, gains[None], -knots[:-1] * gains))
        parts.append(state.dense(ramps, np.diff(heights)[:, None], heights[0]))
    return state.builder.concatenated(parts)


def _function(state: PipelineState, step: Any, source: Ref) -> Ref:
    return state.as_tensor(traced(state, step.inverse_func, step.inv_kw_args, state.as_columns(source), None))


INVERSES: dict[str, Callable[[PipelineState, Any, Ref], Ref]] = {
    "Pipeline": _pipeline,
    "FunctionTransformer": _function,
    "StandardScaler": _standard_scaler,
    "RobustScaler": lambda state, step, source: _unscaled(state, source, step.center_, step.scale_),
    "MinMaxScaler": lambda state, step, source: _unscaled(state, source, -step.min_ / step.scale_, 1 / step.scale_),
    "MaxAbsScaler": lambda state, step, source: _unscaled(state, source, None, step.scale_),
    "PowerTransformer": _power_transformer,
    "QuantileTransformer": _quantile_transformer,
}
