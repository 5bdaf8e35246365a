"""Imputers and encoders. On a category they rewrite its table of levels, and on numbers they are layers."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli.core.categories import MISSING
from nexplain_cli.engine.arrays import Array, check_size
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.live.sklearn.state import Columns, PipelineState, Unit, floats
from nexplain_cli.readers.models.pipelines import steps
from nexplain_cli.readers.models.pipelines.columns import Cell, Level, looked_up, one_hot, written

MISSED_GAPS = (
    "In training, gaps went past an imputer of text, which tells None from NaN, and became a level of their own. "
    "Every gap is read as that level."
)


def _is_null(level: Any) -> bool:
    return not isinstance(level, str) and str(level) in ("nan", "None", "<NA>")


def _mark(gap: Any) -> str:
    return MISSING if _is_null(gap) else written(gap)


def _number(level: Any) -> float:
    try:
        return math.nan if _is_null(level) else float(level)
    except ValueError:
        raise InputError(f"a column is read both as numbers and as text, such as '{level}'.") from None


def simple_imputer(state: PipelineState, step: Any, values: Columns) -> Columns:
    fills = {n: fill for n, fill in enumerate(step.statistics_.tolist()) if not _is_null(fill)}
    filled = with_fills(state, values, fills, step.missing_values)
    kept = [filled[n] for n in fills]  # a column that had only gaps is dropped
    return kept + (missing_indicator(state, step.indicator_, values) if step.add_indicator else [])


def with_fills(state: PipelineState, values: Columns, fills: Mapping[int, Any], gap: Any = math.nan) -> Columns:
    """Returns the columns with their gaps filled. `fills` go by place, and other columns stay as they are."""
    mark = _mark(gap)
    filled: dict[int, Cell | Unit] = {}
    for n in fills:
        if isinstance(cell := values[n], Cell) and state.has_levels(cell):
            state.originals[cell.column].setdefault(mark, gap)
            filled[n] = _filled(state, cell, mark, fills[n])
    if rest := [n for n in fills if n not in filled]:
        source = state.as_tensor([values[n] for n in rest], exactly=True)
        own = floats([_number(fills[n]) for n in rest])
        filled |= zip(rest, state.as_columns(steps.imputed(state.builder, source, own, _number(mark))), strict=True)
    return [filled.get(n, value) for n, value in enumerate(values)]


def _filled(state: PipelineState, cell: Cell, mark: str, fill: Level) -> Cell:
    if cell.is_coded:
        return cell.then(lambda value: float(fill) if written(value) == mark else value)
    state.vocabularies[cell.column].levels[mark] = None
    table = {level: written(fill) if cell.at(level) == mark else cell.at(level) for level in (*cell.table, mark)}
    return replace(cell, table=table, stands_for=table)


def missing_indicator(state: PipelineState, step: Any, values: Columns) -> Columns:
    flags: Columns = []
    mark = _mark(step.missing_values)
    for value in (values[n] for n in step.features_):
        if isinstance(value, Cell) and state.has_levels(value):
            state.originals[value.column].setdefault(mark, step.missing_values)
            flags.append(looked_up(state.vocabularies[value.column], _as_keys(value), {mark: 1.0}, 0.0))
        else:
            flags += state.as_columns(steps.gaps(state.builder, state.as_tensor([value], exactly=True), _number(mark)))
    return flags


def _as_keys(cell: Cell) -> Cell:
    return cell.then(written) if cell.is_coded else cell


class Encoding(NamedTuple):
    """What an encoder does with one column: each level has a place, which is a line of `table` or a one-hot unit."""

    levels: list[Any]
    places: list[int]
    unseen: int | None  # None refuses other levels
    width: int
    table: Array | None = None  # without one, the place -1 is all zeros


def _encoded(state: PipelineState, value: Cell | Unit, encoding: Encoding) -> Columns:
    if not isinstance(value, Cell) or not state.has_levels(value):
        return _encoded_numbers(state, value, encoding) if encoding.width else []
    state.encoded.add(value.column)
    if any(isinstance(level, str) for level in encoding.levels):
        state.texts.add(value.column)
    levels = list(map(_number, encoding.levels)) if value.is_coded else encoding.levels  # an indicator's are truths
    keys = [MISSING if _is_null(level) else written(level) for level in levels]
    state.originals[value.column] |= {} if value.is_coded else dict(zip(keys, encoding.levels, strict=True))
    if not value.is_coded and MISSING in value.table and any(map(_is_null, levels)):
        state.assumptions[MISSED_GAPS] = None
        value = replace(value, table={k: v for k, v in value.table.items() if k != MISSING}, stands_for={})
    pairs: dict[Level, Level] = dict(zip(keys, encoding.places, strict=True))
    coded = looked_up(state.vocabularies[value.column], _as_keys(value), pairs, encoding.unseen)
    if encoding.table is None:
        return [*one_hot(coded, encoding.width)]
    return [_by_place(coded, column.tolist()) for column in encoding.table.T]


def _by_place(coded: Cell, numbers: list[float]) -> Cell:
    return coded.then(lambda place: math.nan if math.isnan(place) else numbers[place])


def _encoded_numbers(state: PipelineState, value: Cell | Unit, encoding: Encoding) -> Columns:
    builder, source, table = state.builder, state.as_tensor([value], exactly=True), encoding.table
    check_size((len(encoding.levels) + 1, encoding.width))
    table = np.eye(encoding.width + 1, encoding.width) if table is None else table
    table = table[[*encoding.places, *([] if encoding.unseen is None else [encoding.unseen])]]
    keys = np.array([*map(_number, encoding.levels)])
    if np.isnan(keys).any():  # they go by a key of their own, since a look-up finds no NaN
        keys[np.isnan(keys)] = spare = np.finfo(float).min
        source = steps.imputed(builder, source, np.array([spare]))
    place = line = steps.key_places(builder, source, keys)
    if np.isnan(table).any():  # an index past the table gives NaN, for an imputer to fill
        lines = np.arange(len(table), dtype=float)
        line = builder.add("lookup", [place], keys=lines, values=np.where(np.isnan(table[:, 0]), -1, lines))
    made = builder.reshaped(builder.add("embedding", [line], weights=floats(np.nan_to_num(table))), (encoding.width,))
    if encoding.unseen is None and encoding.table is not None:  # a refused number is infinite, which none fills
        is_known = builder.add("logic", [place, builder.constant(floats(len(keys)))], function="less")
        made = builder.add("where", [is_known, made, builder.activate("log", is_known)])
    return state.as_columns(made)


def _grouped(step: Any, column: int) -> tuple[list[Any], list[int], int | None]:
    """Returns the levels, their places, and the last place if the infrequent levels share it."""
    levels, rare = step.categories_[column].tolist(), getattr(step, "infrequent_categories_", None)
    shared = set() if rare is None or rare[column] is None else set(map(written, rare[column].tolist()))
    own = {key: place for place, key in enumerate(key for key in map(written, levels) if key not in shared)}
    return levels, [own.get(written(level), len(own)) for level in levels], len(own) if shared else None


def one_hot_encoder(state: PipelineState, step: Any, values: Columns) -> Columns:
    made: Columns = []
    for column, value in enumerate(values):
        levels, places, infrequent = _grouped(step, column)
        units: list[int] = list(range(max(places) + 1))
        if step.drop_idx_ is not None and step.drop_idx_[column] is not None:
            dropped = places[step.drop_idx_[column]]
            units = [-1 if unit == dropped else unit - (unit > dropped) for unit in units]
        unseen = -1 if infrequent is None or step.handle_unknown == "ignore" else units[infrequent]
        encoding = Encoding(levels, [units[place] for place in places], unseen, max(units) + 1)
        made += _encoded(state, value, encoding._replace(unseen=None) if step.handle_unknown == "error" else encoding)
    return made


def ordinal_encoder(state: PipelineState, step: Any, values: Columns) -> Columns:
    made: Columns = []
    for column, value in enumerate(values):
        levels, places, infrequent = _grouped(step, column)
        if str(levels[-1]) == "nan" and not isinstance(levels[-1], str):  # it is never infrequent, and takes no code
            codes = [*(place - (place == infrequent) for place in places[:-1]), step.encoded_missing_value]
        else:
            codes = places
        others = [step.unknown_value] * (step.handle_unknown == "use_encoded_value")
        made += _encoded(state, value, _by_table(levels, np.array([*codes, *others], float)[:, None]))
    return made


def target_encoder(state: PipelineState, step: Any, values: Columns) -> Columns:
    made: Columns = []
    means = np.atleast_1d(step.target_mean_)
    for column, value in enumerate(values):
        table = np.column_stack(step.encodings_[column * len(means) :][: len(means)])
        made += _encoded(state, value, _by_table(step.categories_[column].tolist(), np.vstack([table, means])))
    return made


def _by_table(levels: list[Any], table: Array) -> Encoding:
    """Returns the encoding by a table that has a row for each level, and then any for unseen levels."""
    unseen = len(levels) if len(table) > len(levels) else None
    return Encoding(levels, list(range(len(levels))), unseen, table.shape[1], table)
