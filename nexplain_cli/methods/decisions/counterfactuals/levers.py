"""What may change, how far, and at what cost: from the reference rows and the user's constraints."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nexplain_cli import limits
from nexplain_cli.core.inputs.features import Features
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, located, quoted
from nexplain_cli.methods.decisions.one_hot import one_hot_levels


@dataclass(frozen=True)
class Constraints:
    freeze: Sequence[str] = ()
    only_up: Sequence[str] = ()
    only_down: Sequence[str] = ()
    ranges: Sequence[tuple[str, float, float]] = ()  # an open end is infinite
    max_changes: int | None = None


@dataclass(frozen=True, eq=False)
class Lever:
    """A number, a column of levels or indices, or one-hot columns, whose value is the place of the one that is set."""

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


def refuse_other_media(layout: Features) -> None:
    if layout.medium != "table":
        raise InputError(
            f"counterfactuals are for tables, and this model reads {layout.medium.replace('image', 'images')}. "
            "Use feature-importance to see which parts matter."
        )


def levers_of(layout: Features, reference: Array, constraints: Constraints) -> list[Lever]:
    """Without the frozen columns, and those that the model only holds, such as masks."""
    if constraints.max_changes is not None and constraints.max_changes < 1:
        raise InputError(f"--max-changes must be 1 or more, not {constraints.max_changes}.")
    frozen = _columns(layout, "--freeze", constraints.freeze)
    up = _columns(layout, "--only-up", constraints.only_up)
    down = _columns(layout, "--only-down", constraints.only_down)
    ranges = _ranges(layout, constraints.ranges)
    named = {"--freeze": frozen, "--only-up": up, "--only-down": down, "--range": set(ranges)}
    for first, second in [("--only-up", "--only-down"), *(("--freeze", flag) for flag in list(named)[1:])]:
        for column in sorted(named[first] & named[second]):
            raise InputError(f"{first} and {second} contradict each other on {_name(layout, column)}. Leave one out.")
    levers = []
    for lever in _observed(layout, reference):
        column = lever.columns[0]
        for flag in list(named)[1:] if len(lever.columns) > 1 or column in layout.categories else ():
            for each in named[flag].intersection(lever.columns):
                raise InputError(f"{flag} is for numbers, and {_name(layout, each)} holds levels. Use --freeze.")
        if frozen.isdisjoint(lever.columns):
            lever = replace(lever, up=column not in down, down=column not in up)
            levers.append(_within(layout, lever, *ranges[column]) if column in ranges else lever)
    if not levers:
        raise InputError("--freeze leaves no feature that may change. Free one.")
    if len(levers) > limits.CHANGEABLE_FEATURES:
        raise InputError(
            f"{len(levers):,} features may change, and the limit is {limits.CHANGEABLE_FEATURES:,}. Use --freeze."
        )
    return levers


def _name(layout: Features, column: int) -> str:
    return quoted(layout.columns[column])


def _columns(layout: Features, flag: str, names: Sequence[str]) -> set[int]:
    """A group's name stands for all its columns."""
    with located(flag):
        return {column for name in names for column in layout.find_with_groups(name)[1]}


def _ranges(layout: Features, given: Sequence[tuple[str, float, float]]) -> Mapping[int, tuple[float, float]]:
    ranges: dict[int, tuple[float, float]] = {}
    for name, low, high in given:
        for column in _columns(layout, "--range", [name]):
            before = ranges.get(column, (low, high))
            ranges[column] = max(low, before[0]), min(high, before[1])
            if ranges[column][0] > ranges[column][1]:
                raise InputError(f"--range leaves {_name(layout, column)} no value. Give one range, the low end first.")
    return ranges


def _within(layout: Features, lever: Lever, floor: float, ceiling: float) -> Lever:
    """The user's ends replace the observed ones."""
    low = floor if math.isfinite(floor) else min(lever.low, ceiling)
    high = ceiling if math.isfinite(ceiling) else max(lever.high, floor)
    if (span := layout.indices.get(lever.columns[0])) is not None:
        low, high = max(low, span.start), min(high, span.stop - 1)
    if lever.whole:
        low = np.ceil(low) if math.isfinite(floor) else np.floor(low)
        high = np.floor(high) if math.isfinite(ceiling) else np.ceil(high)
    if low > high:
        raise InputError(
            f"--range leaves {_name(layout, lever.columns[0])} none of the whole numbers that it takes. Widen it."
        )
    options = None if lever.options is None else np.arange(low, high + 1.0)
    return replace(lever, low=low, high=high, options=options, floor=floor, ceiling=ceiling)


def _observed(layout: Features, reference: Array) -> list[Lever]:
    levers = []
    for _, columns in layout.members:
        if (levels := one_hot_levels(layout, columns, reference[:, columns])) is not None:
            levers.append(Lever(tuple(columns), 0, len(levels) - 1.0, options=np.arange(float(len(levels)))))
        else:
            levers += [_of_column(layout, column, reference[:, column]) for column in columns]
    return levers


def _of_column(layout: Features, column: int, cells: Array) -> Lever:
    if (category := layout.categories.get(column)) is not None:
        # "None" may be a real level, as of a garage; nobody can change to the other spellings of a gap.
        places = [n for n, level in enumerate(category.levels) if n != category.gap_level or level == "None"]
        return Lever((column,), 0, len(category.levels) - 1, options=np.array(places, float))
    if not len(cells := cells[~np.isnan(cells)]):
        return Lever((column,), 0, 0, up=False, down=False, options=np.empty(0))
    low, high = float(cells.min()), float(cells.max())
    if column in layout.indices:
        return Lever((column,), low, high, options=np.arange(low, high + 1))
    scale = np.median(abs(cells - np.median(cells))) or (cells.std() if low < high else 1)
    return Lever((column,), low, high, float(scale), bool((cells == np.rint(cells)).all()))
