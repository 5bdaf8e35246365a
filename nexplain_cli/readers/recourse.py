"""The constraints on counterfactuals, from flags, keywords or a model file, checked against the model's columns."""

import csv
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from nexplain_cli.core.categories import DROPPED
from nexplain_cli.core.model import Model
from nexplain_cli.core.names import NameIndex, find_name, loose, prefixes
from nexplain_cli.core.recourse import KEYS, Allowed, Ends, Recourse, narrowed
from nexplain_cli.core.schema import Schema
from nexplain_cli.errors import InputError, located, quoted, unknown
from nexplain_cli.options.kinds import Listing
from nexplain_cli.options.methods import RecourseOptions
from nexplain_cli.readers.option_files import option_texts
from nexplain_cli.readers.section import Section, as_number
from nexplain_cli.readers.tables.numbers import NumberReader
from nexplain_cli.readers.tables.selection import split_assignment

COSTS = 1e-3, 1e6  # A proof is good to a thousandth of a distance, and the solver to about nine digits.
OPEN = ("", "null", "~")


def with_written_recourse(model: Model, file: Section) -> Model:
    section = file.section("recourse", KEYS)
    with located("'recourse'"):
        written = {
            key: option_texts(section, key, RecourseOptions.declared()[key].kind) for key in KEYS if key in section
        }
    with located(f"line {section.line}"):
        return with_recourse(model, RecourseOptions.of({key: tuple(texts) for key, texts in written.items()}))


def with_recourse(model: Model, options: RecourseOptions) -> Model:
    """Returns the model with these constraints in place of its own."""
    model.medium.require_free_columns("'recourse' is for tables")
    return replace(model, recourse=read_recourse(options, model.schema, is_declared=True))


def read_recourse(
    options: RecourseOptions, schema: Schema, decimal: str | None = None, is_declared: bool = False
) -> Recourse:
    ranges: dict[str, Allowed] = {}
    costs: dict[str, float] = {}
    recourse = Recourse(options.freeze, options.only_up, options.only_down, ranges, costs, is_declared)
    for text in options.range:
        with located(f"{recourse.spelt('range')} {quoted(text)}", None if is_declared else "range"):
            name, allowed = _range(text, schema, decimal)
            ranges[name] = narrowed(name, ranges.get(name, allowed), allowed)
    for text in options.cost:
        with located(f"{recourse.spelt('cost')} {quoted(text)}", None if is_declared else "cost"):
            (name, _), multiplier = split_assignment(text, partial(_find, schema), "NAME=MULTIPLIER, as in income=3")
            costs[name] = as_number(multiplier.replace(decimal or ".", "."), *COSTS)

    def sure_columns(name: str) -> list[int]:
        """Only rows can tell which columns with a prefix are a category."""
        own, columns = _find(schema, name)
        return columns if own in schema.groups or own in schema.columns else []

    recourse.refuse_contradicting(recourse, schema, sure_columns)
    for key in ("only_up", "only_down"):
        if levels := recourse.columns(key, sure_columns) & schema.categories.keys():
            raise InputError(
                f"{recourse.spelt(key)} is for numbers, and {quoted(schema.columns[min(levels)])} holds levels. Use "
                f"{recourse.spelt('range')} to list those that are allowed.",
                None if is_declared else key,
            )
    return recourse


def _find(schema: Schema, name: str) -> tuple[str, list[int]]:
    """Returns the name and the columns of a group or a column, or else of all the columns with this prefix."""
    try:
        return schema.find_with_groups(name)
    except InputError:
        wanted = loose(name.rstrip("*"))
        if columns := [n for n, own in enumerate(schema.columns) if wanted in map(loose, prefixes(own))]:
            return name, columns
        raise


def _range(text: str, schema: Schema, decimal: str | None) -> tuple[str, Allowed]:
    form = "NAME=LOW:HIGH, as in age=18:65, where one end may be left out; or a category's levels, as in job=a,b"
    (name, columns), value = split_assignment(text, partial(_find, schema), form)
    items = text.items if isinstance(text, Listing) else None
    if categories := [schema.categories[column] for column in columns if column in schema.categories]:
        if len(columns) > 1:
            raise InputError(f"{quoted(name)} is several columns, and some hold levels. Give each its own range.")
        [category] = categories
        levels = items if items is not None else [value] if category.has(value) else _split(value)
        for level in levels:
            if not category.code(level, has_fill=True) >= 0:
                raise unknown("level", level, category.levels)
        return name, [category.levels[code] for code in sorted({int(category.code(level)) for level in levels})]
    ends, dummies = value.split(":") if items is None else items, [schema.columns[column] for column in columns]
    if name not in schema.columns:
        try:
            levels = _dummy_columns(_split(value) if items is None else items, dummies)
            if len(columns) > 1 or not levels:
                return name, levels
            return name, Ends(float(DROPPED not in levels), float(dummies[0] in levels))  # all that `drop_first` left
        except InputError:
            if len(ends) != 2 or any(end.strip()[:1].isalpha() and end not in (*OPEN, "inf") for end in ends):
                raise
    if len(ends) != 2:
        raise InputError(f"expected {form}.")
    numbers = NumberReader(decimal if "," in value else None)
    low = -math.inf if ends[0].strip() in (*OPEN, "-inf", "-.inf") else numbers.read(ends[0])
    high = math.inf if ends[1].strip() in (*OPEN, "inf", ".inf") else numbers.read(ends[1])
    if (low, high) == (-math.inf, math.inf):
        raise InputError(f"expected {form}.")
    if not (low < math.inf and high > -math.inf):
        raise InputError("each end must be a number, as in age=18:65.")
    return name, Ends(low, high)


def _split(levels: str) -> list[str]:
    """A level that holds a comma goes in double quotes."""
    return next(csv.reader([" ".join(levels.splitlines())], skipinitialspace=True))


def _dummy_columns(levels: Sequence[str], columns: Sequence[str]) -> list[str]:
    """Returns the column of each level, which is named in full or without the prefix that all share."""
    shared = max(set.intersection(*(set(prefixes(column)) for column in columns)), key=len, default="")
    full = [*columns, DROPPED]
    short = [*(column[len(shared) + bool(shared) :].lstrip("_ ") for column in columns), DROPPED]
    places = {(NameIndex(full).matches(level) or [find_name("level", level, short)])[0] for level in levels}
    return [full[place] for place in sorted(places)]
