"""What may change, how far, and at what cost: from the reference rows and the user's constraints."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace
from functools import partial

import numpy as np

from nexplain_cli import limits
from nexplain_cli.core.categories import DROPPED
from nexplain_cli.core.recourse import Allowed, Ends, Find, Recourse, narrowed
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, located, option, quoted
from nexplain_cli.frozen import Frozen
from nexplain_cli.methods.decisions.counterfactuals.ties import GAP, LEAST_EXPECTED, Ties
from nexplain_cli.methods.decisions.one_hot import OneHots

Ranges = Mapping[int, Allowed]  # by column
FEW_ROWS = 30  # below this, the values that a number happens to have are not its range
FEW_VALUES = 10


class NoRangesError(InputError):
    """Nothing says how far any feature may change."""


class MutableFeature(Frozen):
    """A number, a column of levels or indices, or one-hot columns, whose value is the place of the one that is set."""

    name: str
    columns: tuple[int, ...]
    low: float
    high: float
    scale: float = 1.0  # the change that adds 1 to the distance, after `cost`
    whole: bool = True
    options: Array | None = field(default=None, repr=False)  # of a choice: all that it may take
    median: float | None = None  # of a number, whose gap is measured from it; any two levels are 1 apart
    cost: float = 1.0
    up: bool = True
    down: bool = True
    floor: float = -math.inf  # the user's own range, which a row outside it must move into
    ceiling: float = math.inf
    kept: tuple[int, ...] = ()  # the levels that a row may not leave
    barred: tuple[int, ...] = ()  # and those that it must
    is_doubtful: bool = False  # the reference rows are too few or too alike to show all that it may take


def mutable_features(
    schema: Schema, reference: Array, one_hots: OneHots, ties: Ties, rules: Sequence[Recourse], is_training: bool
) -> list[MutableFeature]:
    """Returns the features that may change, which frozen columns and auxiliary inputs such as masks may not.

    Each of the `rules` adds to those before it, and its costs replace theirs.
    """

    def find(name: str) -> list[int]:
        return one_hots.find(name)[1]

    for n, earlier in enumerate(rules):
        for later in rules[n:]:
            earlier.refuse_contradicting(later, schema, find)
    frozen = {column for each in rules for column in each.columns("freeze", find)}
    up, down = (_one_way(one_hots, rules, key) for key in ("only_up", "only_down"))
    ranges = _ranges(schema, one_hots, rules, find)
    costs = [(set(find(name)), cost) for each in rules for name, cost in each.cost.items()]
    two_valued = {each.columns: each.values[each.values != GAP] for each in ties.factors if not each.is_number}
    features = []
    for feature in _observed(schema, one_hots, reference, ranges, is_training):
        if not frozen.isdisjoint(feature.columns):
            continue
        if len(feature.columns) > 1 or (column := feature.columns[0]) in schema.categories:
            feature = _among_levels(schema, feature, up, down, ranges)
        else:
            feature = replace(feature, up=column not in down, down=column not in up)
            if isinstance(ends := ranges.get(column), Ends) and feature.low <= feature.high:
                feature = _within(schema, feature, *ends)
            if feature.median is not None and feature.columns in two_valued:
                feature = _among_values(feature, two_valued[feature.columns])
            elif feature.median is not None and (values := _fixed_values(feature, reference[:, column])) is not None:
                feature = _among_values(feature, values)
        cost = next((cost for columns, cost in reversed(costs) if not columns.isdisjoint(feature.columns)), 1.0)
        features.append(replace(feature, scale=feature.scale / cost, cost=cost))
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


def _one_way(one_hots: OneHots, rules: Sequence[Recourse], key: str) -> set[int]:
    """Returns the columns that may move only one way. One dummy column may, but not a whole category of them."""

    def find(name: str) -> list[int]:
        name, columns = one_hots.find(name)
        if len(columns) > 1 and not one_hots.by_column.keys().isdisjoint(columns):
            raise InputError(f"is for numbers, and {quoted(name)} holds levels. List those that are allowed instead.")
        return columns

    return {column for each in rules for column in each.columns(key, find)}


def _ranges(schema: Schema, one_hots: OneHots, rules: Sequence[Recourse], find: Find) -> Ranges:
    """Returns what each column's ranges all allow. Dummy columns get their category's levels."""
    ranges: dict[int, Allowed] = {}
    for each in rules:
        for name, allowed in each.range.items():
            with located(each.spelt("range"), "range"):
                columns = find(name)
                if columns[0] in one_hots.by_column and len(columns) == 1 and isinstance(allowed, Ends):
                    one_hot = one_hots.by_column[columns[0]]
                    allowed, columns = _levels_of(schema, one_hot.columns, columns[0], allowed), one_hot.columns
                for column in columns:
                    has_levels = column in schema.categories or column in one_hots.by_column
                    if has_levels == isinstance(allowed, Ends):
                        holds = "levels. List those that are allowed" if has_levels else "numbers. Give LOW:HIGH"
                        raise InputError(f"{quoted(name)} holds {holds}.")
                    ranges[column] = narrowed(name, ranges.get(column, allowed), allowed)
    return ranges


def _levels_of(schema: Schema, columns: Sequence[int], column: int, ends: Ends) -> list[str]:
    """Returns the levels at which one of these dummy columns lies within the ends."""
    if not all(math.isinf(end) or end in (0, 1) for end in ends):
        raise InputError(f"{_name(schema, column)} is a level of a category, so it takes only 0 and 1.")
    levels = [*(schema.columns[n] for n in columns), DROPPED]
    return [level for level in levels if ends.low <= (level == schema.columns[column]) <= ends.high]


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


def _fixed_values(feature: MutableFeature, cells: Array) -> Array | None:
    """Returns the values of a number that has only a few, each in many rows, such as a term of 36 or 60 months.

    It is None where they are all the whole numbers in its range, or where the user's range asks for other values.
    """
    values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    if not 1 < len(values) <= FEW_VALUES or counts.min() < LEAST_EXPECTED:  # Among rare ones, chance leaves holes.
        return None
    inside = np.count_nonzero((values >= feature.low) & (values <= feature.high))
    is_plain = feature.whole and inside == feature.high - feature.low + 1
    return None if is_plain or not inside or feature.low < values[0] or feature.high > values[-1] else values


def _among_values(feature: MutableFeature, values: Array) -> MutableFeature:
    """Returns the number as a choice among these values. Of two that are tied, one between would slip past the tie."""
    options = values[(values >= feature.floor) & (values <= feature.ceiling)]
    if not len(options):
        raise InputError(
            f"{option('range')} leaves {quoted(feature.name)} neither of its two values. Widen it.", "range"
        )
    return replace(feature, low=options[0], high=options[-1], whole=False, options=options)


def _among_levels(
    schema: Schema, feature: MutableFeature, up: set[int], down: set[int], ranges: Ranges
) -> MutableFeature:
    """A way that one of several one-hot columns must move says whether its level may be taken or left."""
    assert feature.options is not None
    category = schema.categories.get(feature.columns[0])
    names = category.levels if category else [*(schema.columns[column] for column in feature.columns), DROPPED]
    allowed = set(ranges.get(feature.columns[0], names))
    barred = tuple(level for level in range(int(feature.high) + 1) if names[level] not in allowed)
    kept, closed = ([level for level, column in enumerate(feature.columns) if column in each] for each in (up, down))
    options = np.setdiff1d(feature.options, [*barred, *closed])
    low, high = min(options, default=0), max(options, default=-1)
    floor = 0 if barred else -math.inf  # a row with no valid level must then take one
    return replace(feature, low=low, high=high, options=options, floor=floor, kept=tuple(kept), barred=barred)


def _observed(
    schema: Schema, one_hots: OneHots, reference: Array, ranges: Ranges, is_training: bool
) -> Iterator[MutableFeature]:
    for column in (column for _, columns in schema.members for column in columns):
        if (one_hot := one_hots.by_column.get(column)) is None:
            yield _of_column(schema, column, reference[:, column], ranges.get(column), is_training)
        elif column == one_hot.columns[0]:
            name, columns, size = one_hot
            may_hide_a_level = len(reference) < FEW_ROWS and size == len(columns)
            yield MutableFeature(
                name, tuple(columns), 0, size - 1, options=np.arange(float(size)), is_doubtful=may_hide_a_level
            )


def _of_column(schema: Schema, column: int, cells: Array, allowed: Allowed | None, is_training: bool) -> MutableFeature:
    feature = partial(MutableFeature, schema.columns[column], (column,))
    if (category := schema.categories.get(column)) is not None:
        # "None" may be a real level, as of a garage; nobody can change to the other spellings of a gap.
        places = [n for n, level in enumerate(category.levels) if n != category.gap_level or level == "None"]
        return feature(0, len(category.levels) - 1, options=np.array(places, float))
    if np.isnan(cells).all() and isinstance(allowed, Ends) and np.isfinite(allowed).all():
        cells = np.array(allowed)
    if not len(cells := cells[~np.isnan(cells)]):
        return feature(0, -1, median=0.0)  # nothing says what it might hold
    low, high = float(cells.min()), float(cells.max())
    is_doubtful = len(cells) < FEW_ROWS or (low == high and not is_training)
    if column in schema.indices:
        return feature(low, high, options=np.arange(low, high + 1), is_doubtful=is_doubtful)
    median, is_whole = float(np.median(cells)), bool((cells == np.rint(cells)).all())
    scale = np.median(abs(cells - median)) or (cells.std() if low < high else abs(low) or 1)
    return feature(low, high, float(scale), is_whole, median=median, is_doubtful=is_doubtful)
