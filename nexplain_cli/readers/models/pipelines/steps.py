"""The steps of a pipeline as layers. Each takes a value of shape (columns,), and returns the value that it made."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import groupby

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.graph import Ref
from nexplain_cli.readers.models.weights.arrays import as_weights

LEAST_POWER = 1e-8  # at 0 the transform is its limit, the logarithm
LEAST_NORM = 1e-30  # so that a row of zeros stays one


def as_precise_as(builder: GraphBuilder, source: Ref, keys: Array) -> Ref:
    """Rounds the source as the keys were rounded, since a value that lay on one must still do so."""
    return builder.add("logic", [source], function="float32") if keys.dtype == np.float32 else source


def gaps(builder: GraphBuilder, source: Ref, mark: float | np.float32 = math.nan) -> Ref:
    if math.isnan(mark):
        return builder.add("logic", [source], function="is_missing")
    marks = np.full(builder.shape_of(source), mark)
    constant = builder.constant(as_weights(marks, "its mark"))
    return builder.add("logic", [constant, as_precise_as(builder, source, marks)], function="equal")


def imputed(builder: GraphBuilder, source: Ref, fills: Array, mark: float | np.float32 = math.nan) -> Ref:
    return builder.add("where", [gaps(builder, source, mark), builder.constant(fills.copy()), source])


def key_places(builder: GraphBuilder, source: Ref, keys: Array) -> Ref:
    """Returns each number's place among the keys. Other numbers take the place after the last."""
    known, source = np.flatnonzero(~np.isnan(keys)), as_precise_as(builder, source, keys)
    return builder.add("lookup", [source], keys=keys[known].astype(float), values=known + 0.0, default=len(keys))


def encoded(builder: GraphBuilder, source: Ref, keys: Array, table: Array) -> Ref:
    """Returns each number's row of the table, by its key. Other numbers take the row after those, if there is one."""
    return builder.add("embedding", [key_places(builder, source, keys)], weights=as_weights(table, "its values"))


def quantiles(builder: GraphBuilder, source: Ref, all_keys: Array, all_values: Array) -> Ref:
    """Interpolates each column between its own keys and values, which are arrays of (columns, quantiles)."""
    parts = []
    for column, (keys, values) in enumerate(zip(all_keys, all_values, strict=True)):
        # The least and the greatest value give 0 and 1, however often they repeat.
        inner = (keys > keys[0]) & (keys < keys[-1])
        ends = [values[keys == keys[0]][-1], values[keys == keys[-1]][0]] if keys[0] < keys[-1] else [1, 1]
        above = np.nextafter(keys[0], np.inf)
        below = max(above, np.nextafter(keys[-1], -np.inf))
        curve = {
            "keys": np.r_[keys[0], above, keys[inner], below, max(keys[-1], below)],
            "values": np.r_[0, ends[0], values[inner], ends[1], 1],
        }
        parts.append(builder.add("interpolate", [builder.selected(source, np.array([column]))], **curve))
    return builder.add("concatenate", parts)


def away_from_zero(powers: Array) -> Array:
    return np.where(abs(powers) < LEAST_POWER, LEAST_POWER, powers).ravel()


def box_cox(builder: GraphBuilder, source: Ref, powers: Array) -> Ref:
    """Returns (x^p - 1) / p."""
    powers = away_from_zero(powers)
    raised = builder.activate("exp", builder.add("rescale", [builder.activate("log", source)], factor=powers))
    return builder.add("rescale", [raised], factor=1 / powers, offset=-1 / powers)


def yeo_johnson(builder: GraphBuilder, source: Ref, powers: Array) -> Ref:
    """Returns Box-Cox of 1 + |x|, with a power for each side of zero. Each side's term is 0 on the other."""
    sides = []
    for sign, own in ((1.0, powers), (-1.0, 2 - powers)):
        shifted = builder.add("rescale", [source], factor=np.array([sign]), offset=np.ones(1))
        sides.append(box_cox(builder, builder.activate("clip:1:inf", shifted), own))
    return builder.difference(*sides)


def polynomial(builder: GraphBuilder, source: Ref, terms: Sequence[Sequence[int]], starts_with_one: bool) -> Ref:
    """Returns a product for each term, which lists the places of its factors."""
    parts = [builder.constant(np.ones(1))] if starts_with_one else []
    for _, alike in groupby(terms, len):
        factors = [builder.selected(source, places) for places in np.array(list(alike)).T]
        parts.append(reduce(lambda first, second: builder.add("multiply", [first, second]), factors))
    return builder.add("concatenate", parts)


def binarized(builder: GraphBuilder, source: Ref, threshold: float | np.float32) -> Ref:
    """Returns 1 where the source is above the threshold, and 0 elsewhere."""
    edges = np.full(builder.shape_of(source), threshold)
    constant = builder.constant(edges.astype(float))
    return builder.add("logic", [constant, as_precise_as(builder, source, edges)], function="less")


def normalised(builder: GraphBuilder, source: Ref, norm: str) -> Ref:
    """Divides each row by its "l1", "l2" or "max" norm."""
    if norm == "l2":
        return builder.add("l2_norm", [source])
    # The curve `abs` would count as each column's own preprocessing, while this is part of a step that mixes them.
    magnitudes = builder.activate("leaky_relu:-1", source)
    total = builder.add("global_max_pool" if norm == "max" else "sum", [magnitudes], axes=[0])
    divisor = builder.activate(f"clip:{LEAST_NORM}:inf", builder.reshaped(total, (1,)))
    return builder.add("divide", [source, divisor])


def calibrated_logits(builder: GraphBuilder, logits: Ref, opposites: Ref, folds: int) -> Ref:
    """Returns the logits of the folds' mean probabilities. A fold has a sigmoid for each class, or one for two."""
    if (size := builder.shape_of(logits)[0] // folds) > 1:
        each = builder.activate("sigmoid", builder.add("reshape", [logits], shape=(folds, size)))
        shares = builder.add("divide", [each, builder.add("sum", [each], axes=[1], keep_axes=True)])
        return _log_of_mean(builder, shares)
    if folds == 1:
        return logits
    # Each class from its own sigmoids, since 1 - p loses its digits.
    sides = [_log_of_mean(builder, builder.activate("sigmoid", side)) for side in (logits, opposites)]
    return builder.difference(*sides)


def _log_of_mean(builder: GraphBuilder, probabilities: Ref) -> Ref:
    return builder.activate("log", builder.add("global_average_pool", [probabilities], axes=[0]))
