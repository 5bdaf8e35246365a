"""What a model file says about its inputs: a table's columns, or a series' variables and steps."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from nexplain_cli.core.categories import Category
from nexplain_cli.core.head import Head
from nexplain_cli.core.medium import Scaler
from nexplain_cli.core.model import Model
from nexplain_cli.core.names import NameIndex, check_order, find_name
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Shape
from nexplain_cli.errors import InputError, counted, located, option, quoted
from nexplain_cli.media.series import SeriesMedium, line_of
from nexplain_cli.readers.models.series import arrangements, as_series, described
from nexplain_cli.readers.models.yaml.arrays import ArraySource
from nexplain_cli.readers.models.yaml.scalers import (
    NEUTRAL,
    SCALER_KEYS,
    names_columns,
    read_column_scaler,
    read_scaler,
)
from nexplain_cli.readers.section import Section, as_number, as_text

NEEDS_FEATURES = "needs 'features', to name the table's columns in the order of the inputs."
FREE = (None, "null", "~", "None", "steps")


def named_by_inputs(model: Model, shapes: Mapping[str, Shape | None]) -> Model:
    """Names the columns after the inputs, where each input is one value."""
    if len(shapes) < 2 or len(shapes) != len(model.features):
        return model
    return model.with_medium(schema=replace(model.schema.renamed(tuple(shapes)), names_optional=True))


def read_features(file: Section, schema: Schema, is_free: bool = False) -> Schema:
    """Returns the schema of the network or the wrapped model, with what the file adds to it."""
    input_size = schema.width
    if "features" in file:
        names = file.texts("features")
        refuse_reordering(file, "features", schema.columns if schema.named else ())
        with file.at("features"):
            # Renaming keeps a wrapped model's groups. A wrong count is reported with the finished model.
            schema = schema.renamed(names) if len(names) == len(schema.columns) else Schema(names, wiring=schema.wiring)
    if "input_shape" in file and not is_free:
        schema = read_input_shape(file, schema, input_size)
    return read_columns(file, schema)


def read_input_shape(file: Section, schema: Schema, input_size: int) -> Schema:
    shape = file.integers("input_shape")
    with file.at("input_shape"):
        if math.prod(shape) != input_size or (len(schema.shape) > 1 and shape != schema.shape):
            raise InputError(f"is {list(shape)}, but the network takes {list(schema.shape or [input_size])}.")
    return replace(schema, shape=shape)


def read_columns(file: Section, schema: Schema) -> Schema:
    """Returns the schema with the file's levels, fills and groups."""
    if "categories" in file:
        section = file.section("categories", None)
        with located("'categories'"):
            if not schema.named:
                raise InputError(NEEDS_FEATURES)
            written = {schema.find(name): name for name in section.written_keys()}
            schema = replace(schema, categories=_categories(section, written, schema))
    if "fill" in file:
        section = file.section("fill", None)
        with located("'fill'"):
            fills = dict(_fill(section, name, schema) for name in section.written_keys())
            schema = replace(schema, fills={**schema.fills, **fills})
    if "groups" in file:
        groups = file.section("groups", None)
        members = {name: groups.texts(name) for name in groups.written_keys()}
        with file.at("groups"):
            schema = replace(schema, groups=members)
        wording = {key: text for key, text in schema.wording.items() if key[1] in schema.reported}
        schema = replace(schema, wording=wording)
    return schema


def read_wording(file: Section, schema: Schema, heads: Sequence[Head]) -> Schema:
    """Each key is a class, with a text for each feature. A text directly under a feature's name is for no one class."""
    section, wording = file.section("wording", None), dict(schema.wording)
    classes = [name for head in heads for name in head.classes]
    with located("'wording'"):
        for key in section.written_keys():
            if isinstance(section[key], dict):
                target, texts = classes[find_name("class", key, classes)], section.section(key, None)
                wording |= {(target, _scored_name(name, schema)): texts.text(name) for name in texts.written_keys()}
            else:
                wording[None, _scored_name(key, schema)] = section.text(key)
    return replace(schema, wording=wording)


def _scored_name(name: str, schema: Schema) -> str:
    if matches := NameIndex(schema.reported).matches(name):
        return schema.reported[matches[0]]
    if not schema.named:
        raise InputError(NEEDS_FEATURES)
    column = schema.find(name)
    owner = next((own for own, members in schema.members if column in members), None)
    if owner is None:
        raise InputError(f"{quoted(name)} is held, so it is never a reason. Remove it.")
    if owner in schema.groups:
        raise InputError(f"{quoted(name)} is scored only as part of the group {quoted(owner)}. Name the group.")
    return owner


def refuse_reordering(file: Section, key: str, wrapped: Sequence[str]) -> None:
    names = file.texts(key)
    with file.at(key):
        check_order(names, wrapped, "the wrapped model")


def _categories(section: Section, written: Mapping[int, str], schema: Schema) -> dict[int, Category]:
    """Reads the columns in order, since the inputs before a column say whether the model takes it as an index."""
    categories, unit = dict(schema.categories), 0
    for column in range(len(schema.columns)):
        if column in written:
            places = schema.wiring.indices.get(unit) if schema.wiring else None
            categories[column] = _category(section, written[column], places)
        unit += len(categories[column].encoded) if column in categories else 1
    return categories


def _category(categories: Section, name: str, places: range | None) -> Category:
    keys, is_detailed = ["levels", "drop", "encoding", "unseen"], isinstance(categories[name], dict)
    details = categories.section(name, keys) if is_detailed else Section(Section.of(None, 0), keys)
    levels = _levels(details, "levels") if is_detailed else _levels(categories, name)
    with located(quoted(name)):
        indexed = details.choice("encoding", ["one-hot", "index"], "index" if places else "one-hot") == "index"
        if places and (not indexed or len(levels) > places.stop):
            raise InputError(f"the model takes an index below {places.stop:,}. List at most that many levels.")
        if indexed and "drop" in details:
            raise InputError("only a one-hot column drops a level. Remove 'drop'.")
        dropped = _level(details, "drop", levels, "level to drop") if "drop" in details else None
        unseen = _place(details, "unseen", levels, indexed) if "unseen" in details else None
        return Category(levels, dropped, indexed, unseen)


def _levels(section: Section, key: str) -> tuple[str, ...]:
    """Padding in quotes is part of a level."""
    texts = section.texts(key)
    return tuple(section[key]) if isinstance(section[key], list) else texts


def _level(section: Section, key: str, levels: Sequence[str], what: str) -> int:
    return levels.index(section[key]) if section[key] in levels else find_name(what, section.text(key), levels)


def _fill(section: Section, name: str, schema: Schema) -> tuple[int, float]:
    column = schema.find(name)
    if category := schema.categories.get(column):
        return column, _place(section, name, category.levels, category.indexed)
    value = section.number(name, low=-math.inf)
    with section.at(name):
        return column, schema.check(column, value)


def _place(section: Section, key: str, levels: Sequence[str], indexed: bool) -> int:
    """Returns a level's index, N for `{index: N}` (an embedding's row without a name), or -1 for `ignore`."""
    if indexed and isinstance(section[key], dict):
        return section.section(key, ["index"]).integer("index", low=-(2**31))
    ignores = not indexed and section[key] not in levels and section.text(key).lower() == "ignore"
    return -1 if ignores else _level(section, key, levels, f"level for '{key}':")


def read_shape(section: Section, key: str) -> tuple[int | None, ...]:
    """Returns a shape, with None for the steps if their number is free."""
    sizes = section[key]
    if not isinstance(sizes, list) or not any(size in FREE for size in sizes):
        return section.integers(key)
    with section.at(key):
        fixed = [as_number(as_text(size), 1, 2**31) for size in sizes if size not in FREE]
        if len(fixed) != len(sizes) - 1 or any(size % 1 for size in fixed):
            raise InputError("expected whole numbers, and null for one axis at most, as in [null, 3].")
    return tuple(None if size in FREE else int(fixed.pop(0)) for size in sizes)


def with_written_length(model: Model, file: Section) -> Model:
    """A wrapper's `input_shape` fixes an axis that the wrapped model leaves free."""
    if model.free_axis is None or "input_shape" not in file:
        return model
    length = next(iter(read_shape(file, "input_shape")[model.free_axis :]), None)
    return model.at_length(length) if length else model


def is_series(model: Model, file: Section) -> bool:
    is_free = model.free_axis is not None and model.schema.kind == "table" and "tokenizer" not in file
    return is_free or "variables" in file or model.schema.series is not None


def read_series(model: Model, file: Section, arrays: ArraySource) -> Model:
    for key in ("features", "groups", "tokenizer", "wording"):
        if key in file:
            with file.at(key):
                raise InputError(
                    f"this key does not go with a series. Name its 'variables', and sum them with {option('parts')}."
                )
    if "input_shape" in file and model.free_axis is None and not model.schema.series and not model.schema.aux_inputs:
        model = model.with_medium(schema=read_input_shape(file, model.schema, model.schema.width))
    inputs, earlier = model.medium, model.medium.scaler
    if isinstance(inputs, SeriesMedium):
        ways, line, scaler = [inputs.series], inputs.line, inputs.line_scaler
    else:
        ways, scaler = arrangements(model), None
        count = len(file.texts("variables")) if "variables" in file else len(ways[0].variables)
        way = next((way for way in ways if len(way.variables) == count), None)
        line = line_of(model.schema, way) if way else replace(Schema.numbered((count,)), shape=())
    if "variables" in file:
        refuse_reordering(file, "variables", line.columns if line.named else ())
        with file.at("variables"):
            line = line.renamed(file.texts("variables"))
    width, line = len(line.columns), read_columns(file, line)
    width = width if model.schema.categories else line.width
    fitting = [way for way in ways if len(way.variables) == width and not (way.steps_last and line.categories)]
    if not fitting:
        with file.at("variables"):
            raise InputError(f"they make {counted(width, 'value')} a step, but the model takes {described(ways)}.")
    if "scaler" in file and _is_for_every_input(model, file, arrays, line):
        whole: Scaler = read_scaler(file, "scaler", arrays, model.graph.input_size, earlier)
        model = replace(model, medium=replace(getattr(inputs, "flat", inputs), scaler=whole))
    elif "scaler" in file:
        scaler = read_column_scaler(file, arrays, line, earlier)
    return as_series(model, fitting[0]._replace(variables=line.columns), line, scaler)


def _is_for_every_input(model: Model, file: Section, arrays: ArraySource, line: Schema) -> bool:
    """Returns whether the scaler has a number for each step too, and not only for each variable."""
    if model.resize is not None or names_columns(file) or model.graph.input_size == len(line.columns):
        return False
    section = file.section("scaler", SCALER_KEYS)
    return any(arrays.get(section, key).size == model.graph.input_size for key in NEUTRAL if key in section)
