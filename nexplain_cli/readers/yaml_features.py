"""What a model file says about its inputs: their names, shape, levels and groups."""

import math
from collections.abc import Sequence
from dataclasses import replace

from nexplain_cli.core.categories import Category
from nexplain_cli.core.features import Features
from nexplain_cli.core.names import NameIndex, find_name
from nexplain_cli.errors import InputError, listed, located, quoted
from nexplain_cli.readers.section import Section


def read_features(file: Section, layout: Features, input_size: int) -> Features:
    """`layout` is what the network or the wrapped model already says."""
    if "features" in file:
        names = file.texts("features")
        refuse_reordering(file, "features", layout.columns if layout.named else ())
        with file.at("features"):
            # Renaming keeps a wrapped model's groups. A wrong count is reported with the finished model.
            layout = layout.renamed(names) if len(names) == len(layout.columns) else Features(names)
    if "input_shape" in file:
        shape = file.integers("input_shape")
        with file.at("input_shape"):
            if math.prod(shape) != input_size or (len(layout.shape) > 1 and shape != layout.shape):
                raise InputError(f"is {list(shape)}, but the network takes {list(layout.shape or [input_size])}.")
        layout = replace(layout, shape=shape)
    if "categories" in file:
        section = file.section("categories", None)
        with located("'categories'"):
            if not layout.named:
                raise InputError("needs 'features', to name the table's columns in the order of the inputs.")
            categories = {
                find_name("feature", name, layout.columns): _category(section, name) for name in section.written_keys()
            }
        layout = replace(layout, categories=categories)
    if "groups" in file:
        groups = file.section("groups", None)
        members = {name: groups.texts(name) for name in groups.written_keys()}
        with file.at("groups"):
            layout = replace(layout, groups=members)
    return layout


def refuse_reordering(file: Section, key: str, wrapped: Sequence[str]) -> None:
    """New names go by position, so one of the wrapped model's own in another place would swap their meanings."""
    old = NameIndex(wrapped)
    for place, name in enumerate(file.texts(key)):
        if (matches := old.matches(name)) and place not in matches:
            with file.at(key):
                raise InputError(
                    f"the wrapped model has {quoted(name)} in another place. Keep its order: {listed(wrapped)}."
                )


def _category(categories: Section, name: str) -> Category:
    details = categories.section(name, ["levels", "drop"]) if isinstance(categories[name], dict) else None
    levels = _levels(details, "levels") if details else _levels(categories, name)
    with located(quoted(name)):
        if not details or "drop" not in details:
            return Category(levels)
        drop = details["drop"]
        dropped = levels.index(drop) if drop in levels else find_name("level to drop", details.text("drop"), levels)
        return Category(levels, dropped)


def _levels(section: Section, key: str) -> tuple[str, ...]:
    """Padding in quotes is part of a level."""
    texts = section.texts(key)
    return tuple(section[key]) if isinstance(section[key], list) else texts
