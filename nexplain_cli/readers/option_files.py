"""Options written in YAML, as in a config file or a check file."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any

from nexplain_cli import limits
from nexplain_cli.errors import InputError, located
from nexplain_cli.options import kinds
from nexplain_cli.options.schema import Options
from nexplain_cli.readers.section import Section, relative_path
from nexplain_cli.readers.yaml_file import parse_yaml, read_yaml

MOST_ENTRIES = 400  # that are read one by one from broken YAML


def keys_of(schema: type[Options]) -> dict[str, str]:
    """Returns the name of each option that a file may hold, by its key."""
    return {key: name for key, name in schema.flags().items() if name != "config"}


def read_config(path: Path, schema: type[Options], schemas: Sequence[type[Options]]) -> dict[str, Any]:
    """Returns one command's options. Shared keys apply to every command that has them, and its own section wins."""
    keys = {each.command: list(keys_of(each)) for each in schemas}
    content = read_yaml(path)
    with located(path):
        file = Section(content, [*dict.fromkeys(key for own in keys.values() for key in own), *keys])
        sections = {command: file.section(command, own) for command, own in keys.items() if command in file}
        values = option_values(file, schema, path.parent)
        if schema.command in sections:
            values |= option_values(sections[schema.command], schema, path.parent)
    return values


def option_values(section: Section, schema: type[Options], folder: Path) -> dict[str, Any]:
    """Returns those of the schema's options that the section holds, by their names. Paths are relative to `folder`."""
    return {
        name: _value(section, key, name, schema.declared()[name].kind, folder)
        for key, name in keys_of(schema).items()
        if key in section
    }


def _value(section: Section, key: str, name: str, kind: kinds.Kind, folder: Path) -> Any:
    if isinstance(kind, kinds.Switch):
        return section.flag(key)
    if isinstance(kind, kinds.RowList | kinds.Values | kinds.Goal) and isinstance(section[key], list):
        return kind.accept(name, section.texts(key))
    texts, item = option_texts(section, key, kind), kind.item if isinstance(kind, kinds.Each) else kind
    if isinstance(item, kinds.File):
        texts = [text if text.lower() in item.words else str(relative_path(text, folder)) for text in texts]
    elif isinstance(item, kinds.TextOrData) and kinds.names_file(beside := folder / texts[0]):
        texts = [str(beside)]
    with section.at(key):
        values = tuple(item.parse(name, text) for text in texts)
    return values if isinstance(kind, kinds.Each) else values[0]


def option_texts(section: Section, key: str, kind: kinds.Kind) -> Sequence[str]:
    """Returns the words that would follow the option's flag, one for each time that it is given."""
    if isinstance(kind, kinds.Assignments) and isinstance(section[key], dict):
        changes, given = section.section(key, None), dict[str, Any]()
        for name in changes.written_keys():
            is_list = isinstance(kind, kinds.Ranges) and isinstance(changes[name], list)
            given[name] = changes.texts(name) if is_list else changes.optional_text(name)
        return list(kind.accept(key, given))
    if isinstance(kind, kinds.Delimiter) and section[key] in (" ", "\t"):
        return [section[key]]
    return section.texts(key) if isinstance(kind, kinds.Each) else [section.text(key)]


def named_files(path: Path, command: str) -> dict[str, list[Path]]:
    """Returns what each key of a check or config file may name. Of broken YAML, each entry is read on its own."""
    content: dict[str, Any] = {}
    with suppress(OSError), path.open("rb") if path.is_file() else BytesIO() as file:
        data = file.read(limits.YAML_BYTES)
        for piece in (data, *re.split(rb"\n(?=\w)", data, maxsplit=MOST_ENTRIES)):
            with suppress(InputError):
                if isinstance(found := parse_yaml(piece), dict):
                    content = {key.strip().lower(): value for key, value in found.items()} | content
    if isinstance(own := content.pop(command, None), dict):
        content |= own
    return {
        key: [relative_path(text.strip(), path.parent) for text in texts_in(value) if "\0" not in text]
        for key, value in content.items()
    }


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)
