"""What may change, how far, and at what cost: from the reference rows and the user's constraints."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from nexplain_cli import limits
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, located, option, quoted
from nexplain_cli.methods.decisions.one_hot import OneHots
from nexplain_cli.options.shared import ChangeOptions

Range = tuple[str, float, float]  # A name and two ends, of which an open one is infinite.
Ranges = Mapping[int, tuple[float, float]]  # by column
FEW_ROWS = 30  # below this, the values that a number happens to have are not its range


class NoRangesError(InputError):
    """Nothing says how far any feature may change."""


@dataclass(frozen=True, eq=False)
class MutableFeature:
    """A number, a column of levels or indices, or one-hot columns, whose value is the place of the one that is set."""

    name: str
    columns: tuple[int, ...]
    low: float
    high: float
    scale: float = 1.0
    whole: bool = True
    options: Array | None = field(default=None, repr=False)  # of a choice, which costs 1 whichever is taken
    up: bool = True
    down: bool = True
    floor: float = -math.inf  # the user's own range, which a row outside it must move into
    ceiling: float = math.inf
    kept: tuple[int, ...] = ()  # of one-hot columns: the levels that a row may not leave
    barred: tuple[int, ...] = ()  # and those that it must
    is_doubtful: bool = False  # the reference rows are too few or too alike to show all that it may take


def mutable_features(
    schema: Schema, reference: Array, options: ChangeOptions, given_ranges: Sequence[Range], is_training: bool
) -> list[MutableFeature]:
    """Returns the features that may change, which frozen columns and auxiliary inputs such as masks may not."""
    one_hots = OneHots(schema, [reference])
    frozen = _columns(schema, one_hots, "freeze", options.freeze)
    up = _columns(schema, one_hots, "only_up", options.only_up)
    down = _columns(schema, one_hots, "only_down", options.only_down)
    ranges = _ranges(schema, one_hots, given_ranges)
    named = {"freeze": frozen, "only_up": up, "only_down": down, "range": set(ranges)}
    for first, second in ("only_up", "only_down"), ("freeze", "only_up"), ("freeze", "only_down"), ("freeze", "range"):
        if both := named[first] & named[second]:
            name = _name(schema, min(both))
            raise InputError(f"{option(first)} and {option(second)} contradict each other on {name}. Leave one out.")
    features = []
    for feature in _observed(schema, one_hots, reference, is_training):
        if not frozen.isdisjoint(feature.columns):
            continue
        if len(feature.columns) > 1:
            features.append(_among_levels(schema, feature, up, down, ranges))
        else:
            column = feature.columns[0]
            feature = replace(feature, up=column not in down, down=column not in up)
            features.append(_within(schema, feature, *ranges[column]) if column in ranges else feature)
    if not features:
        raise InputError(f"{option('freeze')} leaves no feature that may change. Free one.", "freeze")
    if len(features) > limits.CHANGEABLE_FEATURES:
        raise InputError(
            f"{len(features):,} features may change, and the limit is {limits.CHANGEABLE_FEATURES:,}. Use "
            f"{option('freeze')}."
        )
    if not ranges and np.array_equal(reference[1:], reference[:-1], equal_nan=True):
        raise NoRangesError(
            f"{'one row gives' if len(reference) == 1 else 'rows that are all alike give'} the features no range to "
            f"change in. Give the training rows with {option('train')}, or a {option('range')} for each number that "
            "may change."
        )
    return features


def _name(schema: Schema, column: int) -> str:
    return quoted(schema.columns[column])


def _columns(schema: Schema, one_hots: OneHots, key: str, names: Sequence[str]) -> set[int]:
    """Returns the columns of these names. A group's name, or the prefix of dummy columns, stands for all of them."""
    with located(option(key), key):
        found = list(map(one_hots.find, names))
    for name, columns in found if key != "freeze" else ():
        if any(n in schema.categories or (len(columns) > 1 and n in one_hots.by_column) for n in columns):
            raise InputError(
                f"{option(key)} is for numbers, and {quoted(name)} holds levels. Use {option('freeze')}.", key
            )
    return {column for _, columns in found for column in columns}


def _ranges(schema: Schema, one_hots: OneHots, given: Sequence[Range]) -> Ranges:
    ranges: dict[int, tuple[float, float]] = {}
    for name, low, high in given:
        for column in _columns(schema, one_hots, "range", [name]):
            before = ranges.get(column, (low, high))
            ranges[column] = max(low, before[0]), min(high, before[1])
            if ranges[column][0] > ranges[column][1]:
                raise InputError(
                    f"{option('range')} leaves {_name(schema, column)} no value. Give one range, the low end first.",
                    "range",
                )
    return ranges


def _within(schema: Schema, feature: MutableFeature, floor: float, ceiling: float) -> MutableFeature:
    """Returns the feature with the user's ends in place of the observed ones."""
    low = floor if math.isfinite(floor) else min(feature.low, ceiling)
    high = ceiling if math.isfinite(ceiling) else max(feature.high, floor)
    if (span := schema.indices.get(feature.columns[0])) is not None:
        low, high = max(low, span.start), min(high, span.stop - 1)
    elif feature.is_doubtful and any(math.isfinite(end) and end % 1 for end in (floor, ceiling)):
        feature = replace(feature, whole=False)
    if feature.whole:
        low = np.ceil(low) if math.isfinite(floor) else np.floor(low)
        high = np.floor(high) if math.isfinite(ceiling) else np.ceil(high)
    if low > high:
        raise InputError(
            f"{option('range')} leaves {_name(schema, feature.columns[0])} none of the whole numbers that it takes. "
            "Widen it.",
            "range",
        )
    options = None if feature.options is None else np.arange(low, high + 1.0)
    return replace(feature, low=low, high=high, options=options, floor=floor, ceiling=ceiling)


def _among_levels(
    schema: Schema, feature: MutableFeature, up: set[int], down: set[int], ranges: Ranges
) -> MutableFeature:
    """A constraint on one of several one-hot columns says whether its level may be taken or left."""
    levels = set(range(int(feature.high) + 1))
    allowed = set(levels)
    for level, column in enumerate(feature.columns):
        floor, ceiling = ranges.get(column, (0, 1))
        if not all(math.isinf(end) or end in (0, 1) for end in (floor, ceiling)):
            raise InputError(
                f"{_name(schema, column)} is a level of {quoted(feature.name)}, so its {option('range')} takes only 0 "
                "and 1."
            )
        allowed &= {level} if floor > 0 else levels - {level} if ceiling < 1 else levels
    kept, closed = ([level for level, column in enumerate(feature.columns) if column in each] for each in (up, down))
    options, barred = sorted(allowed.difference(closed)), tuple(levels - allowed)
    low, high = min(options, default=0), max(options, default=-1)
    floor = 0 if barred else -math.inf  # a row with no valid level must then take one
    return replace(
        feature, low=low, high=high, options=np.array(options, float), floor=floor, kept=tuple(kept), barred=barred
    )


def _observed(schema: Schema, one_hots: OneHots, reference: Array, is_training: bool) -> Iterator[MutableFeature]:
    for column in (column for _, columns in schema.members for column in columns):
        if (one_hot := one_hots.by_column.get(column)) is None:
            yield _of_column(schema, column, reference[:, column], is_training)
        elif column == one_hot.columns[0]:
            name, columns, size = one_hot
            may_hide_a_level = len(reference) < FEW_ROWS and size == len(columns)
            yield MutableFeature(
                name, tuple(columns), 0, size - 1, options=np.arange(float(size)), is_doubtful=may_hide_a_level
            )


def _of_column(schema: Schema, column: int, cells: Array, is_training: bool) -> MutableFeature:
    feature = partial(MutableFeature, schema.columns[column], (column,))
    if (category := schema.categories.get(column)) is not None:
        # "None" may be a real level, as of a garage; nobody can change to the other spellings of a gap.
        places = [n for n, level in enumerate(category.levels) if n != category.gap_level or level == "None"]
        return feature(0, len(category.levels) - 1, options=np.array(places, float))
    if not len(cells := cells[~np.isnan(cells)]):
        return feature(0, 0, up=False, down=False, options=np.empty(0))
    low, high = float(cells.min()), float(cells.max())
    is_doubtful = len(cells) < FEW_ROWS or (low == high and not is_training)
    if column in schema.indices:
        return feature(low, high, options=np.arange(low, high + 1), is_doubtful=is_doubtful)
    scale = np.median(abs(cells - np.median(cells))) or (cells.std() if low < high else abs(low) or 1)
    return feature(low, high, float(scale), bool((cells == np.rint(cells)).all()), is_doubtful=is_doubtful)
