"""Which columns of a table are features, the id and the labels."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, islice

import numpy as np

from nexplain_cli.core.names import NameIndex, as_identifier, check_distinct
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, counted, listed, option, quoted, suggestion
from nexplain_cli.options.inputs import TableReadingOptions

TIME_NAMES = ("time", "date", "timestamp", "datetime", "ts", "step")


class TableOptions(TableReadingOptions):
    """The user's options, and what a run adds to them."""

    sequence: str | None = None
    finds_time: bool = False  # without an `id`, the spare column that is likeliest to be a time is read as the id
    looks_ahead: bool = False  # a label may be a feature, and then stands for its values after each window
    groups: tuple[str, ...] = ()  # read as text, whether or not they are features

    @property
    def other_columns(self) -> tuple[str, ...]:
        """The names that the options may mean. A group's column may be given with its cuts."""
        return (*self.set_aside, *self.groups, *(given.rpartition(":")[0] for given in self.groups if ":" in given))

    @property
    def set_aside(self) -> tuple[str, ...]:
        return (*(name for name in (self.id, self.sequence) if name is not None), *self.label, *self.ignore)


@dataclass(frozen=True)
class Columns:
    """Holds the positions of a table's features, id, labels and groups."""

    features: list[int]
    id: int | None
    labels: list[int]
    names: tuple[str, ...] | None  # of the features, where the header gives them
    header: list[str]  # numbers from 0, if the table has no header
    found: frozenset[str]  # those of the options' columns that this table has
    notices: tuple[str, ...] = ()
    sequence: int | None = None  # it is read as the last label
    groups: Mapping[str, int] = field(default_factory=dict)  # those that this table has
    foreseen: tuple[int, ...] = ()  # the places among the features of those that are named as labels

    @property
    def texts(self) -> list[int]:
        """The columns that `rows` reads as text."""
        return [*([] if self.id is None else [self.id]), *self.labels, *self.groups.values()]

    def rows(self, numbers: Array, values: Array, texts_at: Callable[[int], Array]) -> Rows:
        """Returns a block with these values, and with the ids, labels and groups that `texts_at` gives."""
        texts = {place: texts_at(place) for place in self.texts}
        if any(each.shape != numbers.shape for each in texts.values()):
            raise InputError("its columns differ in length. Give one id, label or group per row.")
        labels, groups = (
            np.column_stack([texts[place] for place in places]) if places else None
            for places in (self.labels, self.groups.values())
        )
        return Rows(numbers, values, None if self.id is None else texts[self.id], labels, groups=groups)


def bare_columns(schema: Schema) -> Columns:
    """Returns the columns of rows that come without a table around them."""
    header = list(schema.columns) if schema.numeric else []
    return Columns(list(range(len(schema.columns))), None, [], None, header, frozenset())


def is_numbered(header: Sequence[str]) -> bool:
    """Returns whether the names are 0, 1, 2, ..., as pandas writes when it has none."""
    names = [name.strip() for name in header if not is_unnamed(name)]
    return bool(names) and names == [str(number) for number in range(len(names))]


def is_unnamed(name: str) -> bool:
    return not name.strip() or ("Unnamed" in name and bool(re.fullmatch(r"Unnamed: \d+(\.\d+)?", name.strip())))


def match_columns(header: Sequence[str] | None, width: int, schema: Schema, options: TableOptions) -> Columns:
    """Finds the features by name where both the model and the table have names, and otherwise in order."""
    names = [name.strip() for name in header] if header is not None else [str(place) for place in range(width)]
    index = NameIndex(names)
    if not schema.numeric and (absent := [name for name in schema.columns if not index.matches(name)]):
        what, each, key = ("images", "their paths", "image") if schema.kind == "image" else ("text", "texts", "text")
        raise InputError(
            f"the model reads {what}, and there is no column {quoted(absent[0])}.{suggestion(absent[0], names)} "
            f"Name the column of {each} with {option(key + '_column')}; the columns are: {listed(names, 12)}."
        )
    others = {name: _only(name, found) for name in options.set_aside if (found := index.matches(name))}
    labels = [others[name] for name in options.label if name in others]
    if 0 < len(labels) < len(options.label):
        missing = next(name for name in options.label if name not in others)
        raise InputError(f"has no label column {quoted(missing)}. Its columns are: {listed(names)}.")
    aside = {others[name] for name in options.set_aside if name in others}
    meant = {given: column_and_cuts(given, index)[0] for given in options.groups}
    groups = {given: _only(name, found) for given, name in meant.items() if (found := index.matches(name))}
    rest = [place for place, name in enumerate(names) if place not in aside and not is_unnamed(name)]
    if options.looks_ahead and len(rest) < len(schema.columns):  # a model that goes by order needs the labels
        rest = sorted({*rest, *labels})
    if len(rest) > len(schema.columns):  # otherwise, a model that goes by order needs the groups as features
        rest = [place for place in rest if place not in groups.values() or place in labels]
    nameless = header is None or is_numbered(names) or is_numbered([names[place] for place in rest])
    by_name = schema.named and header is not None and (not nameless or all(map(index.matches, schema.columns)))
    matches, notices = _matches(schema, names, index) if by_name else ([], [])
    if by_name and schema.names_optional and not any(matches):
        by_name = False
        notices.append(
            f"No column is named as the model's inputs are ({listed(schema.columns, 8)}), so they are taken in order."
        )
    if by_name:
        features = _by_name(schema, names, matches)
        for name in (*(() if options.looks_ahead else options.label), *options.ignore):
            if others.get(name) in features:
                raise InputError(
                    f"{quoted(name)} is a feature of the model, so {option('label')} and {option('ignore')} cannot "
                    "take it." + f" With {option('window')}, a label may be its future." * (schema.kind == "series")
                )
    else:
        features = rest
        for name in options.set_aside:
            if name not in others and "," in name and all(map(index.matches, name.split(","))):
                raise InputError(f"has no column {quoted(name)}. To name several columns, give each on its own.")
        _check_width([names[place] for place in rest], schema, header is not None)
        check_distinct("column", (names[place] for place in rest))
    given = None if header is None else tuple(names[place] for place in features)
    id_place = None if options.id is None else others.get(options.id)
    if options.finds_time and options.id is None:
        spare = [place for place in rest if place not in features]
        times = (place for name in TIME_NAMES for place in index.matches(name))
        alike = (place for place in spare if re.search("date|time", names[place], re.IGNORECASE))
        id_place = next((place for place in (*times, *alike, *spare) if place not in {*aside, *features}), None)
    sequence = None if options.sequence is None else others.get(options.sequence)
    foreseen = tuple(features.index(place) for place in labels if place in features)
    if 0 < len(foreseen) < len(labels):
        raise InputError(f"only some labels are variables of the model. Give {option('label')} those, or the others.")
    labels = ([] if foreseen else labels) + ([] if sequence is None else [sequence])
    known = frozenset([*others, *options.text_column])
    return Columns(features, id_place, labels, given, names, known, tuple(notices), sequence, groups, foreseen)


def column_and_cuts(given: str, index: NameIndex) -> tuple[str, str | None]:
    """Splits `age:30,50` at its last colon, unless a column has that whole name."""
    name, colon, cuts = given.rpartition(":")
    return (name, cuts) if colon and not index.matches(given) else (given, None)


def _only(name: str, matches: list[int]) -> int:
    if len(matches) > 1:
        raise InputError(f"the column {quoted(name)} appears {len(matches)} times. Keep one, or rename the others.")
    return matches[0]


def _matches(schema: Schema, names: list[str], index: NameIndex) -> tuple[list[list[int]], list[str]]:
    """Returns the columns that each feature may be, and notices. A column also goes by its name in skl2onnx."""
    matches, notices = [index.matches(name) for name in schema.columns], []
    if all(len(found) == 1 for found in matches):
        return matches, []
    rewritten: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        rewritten.setdefault(as_identifier(name), []).append(place)
    matches = [
        found or rewritten.get(as_identifier(own), []) for own, found in zip(schema.columns, matches, strict=True)
    ]
    features = {name: feature for feature, name in enumerate(schema.columns)}
    for stem, places in rewritten.items():
        if len(places) > 1 and len({names[place] for place in places}) == len(places):
            # Names that become alike are numbered in order, with the numbers that are still free.
            numbered = (name for number in count(1) if (name := f"{stem}{number}") not in rewritten)
            inputs = [stem, *islice(numbered, len(places) - 1)]
            if all(name in features for name in inputs):
                for name, place in zip(inputs, places, strict=True):
                    matches[features[name]] = [place]
                notices.append(
                    f"Taking the columns {listed(names[place] for place in places)} as the inputs {listed(inputs)}. "
                    "They must be in the order that training had."
                )
    return matches, notices


def _by_name(schema: Schema, names: list[str], matches: list[list[int]]) -> list[int]:
    if missing := [name for name, found in zip(schema.columns, matches, strict=True) if not found]:
        used = {place for found in matches for place in found}
        hint = suggestion(missing[0], (name for place, name in enumerate(names) if place not in used))
        raise InputError(
            f"the model needs {counted(len(missing), 'column')} that the header lacks: {listed(missing, 8)}.{hint} "
            f"The header has: {listed(names, 12)}. Add or rename the columns."
        )
    features = [_only(name, found) for name, found in zip(schema.columns, matches, strict=True)]
    if len(set(features)) < len(features):
        shared = next(place for place in features if features.count(place) > 1)
        raise InputError(f"the column {quoted(names[shared])} matches two features. Spell each as the model does.")
    return features


def _check_width(names: list[str], schema: Schema, has_header: bool) -> None:
    if len(names) == (expected := len(schema.columns)):
        return
    remedy = f"Check the file, {option('delimiter')} and {option('decimal')}."
    if len(schema.shape) == 2 and len(names) < expected and not schema.series:
        remedy = (
            f"If each line is a time step, cut the table with {option('window')} or {option('sequence')}. Else "
            f"{remedy.lower()}"
        )
    if len(names) > expected:
        how = "" if has_header else ", by their number from 0"
        remedy = (
            f"Name the others with {option('id')}, {option('label')} or {option('ignore')}{how}. Features are taken "
            "in the table's order."
        )
        remedy += "" if has_header else f" If the commas are decimal marks, pass {option('decimal', ',')}."
    found = f" ({listed(names, 12)})" if has_header else ""
    raise InputError(f"has {counted(len(names), 'feature column')}{found}, but the model takes {expected:,}. {remedy}")
