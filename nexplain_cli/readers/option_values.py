"""Options written in YAML, as in a config or a check file."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nexplain_cli.choices import WORDS
from nexplain_cli.errors import InputError
from nexplain_cli.readers.section import Section, relative_path

NOT_PATHS = {"input": ("-",), "train": ("-",), "output": ("-",), "baseline": (*WORDS["baseline"], "-")}


class Kind(NamedTuple):
    """Of one option's value."""

    convert: Callable[[Any], Any] = lambda written: written
    is_flag: bool = False
    is_path: bool = False
    repeats: bool = False


def option_values(section: Section, kinds: Mapping[str, Kind], folder: Path) -> dict[str, Any]:
    """By the options' keys. Paths are relative to `folder`."""
    values = {}
    for key, kind in kinds.items():
        if key in section:
            written = _written(section, key, kind, folder)
            with section.at(key):
                values[key] = kind.convert(written)
    return values


def _written(section: Section, key: str, kind: Kind, folder: Path) -> Any:
    """As the command line would give it."""
    if kind.is_flag:
        return section.flag(key)
    if key == "set" and isinstance(section[key], dict):
        changes = section.section(key, None)
        return [f"{name}={changes.text(name)}" for name in changes.written_keys()]
    if key == "rows":
        return ",".join(section.texts(key))
    if key == "delimiter" and section[key] in (" ", "\t"):
        return section[key]
    texts = list(section.texts(key)) if kind.repeats else [section.text(key)]
    if kind.is_path:
        texts = [text if text.lower() in NOT_PATHS.get(key, ()) else str(relative_path(text, folder)) for text in texts]
    return texts if kind.repeats else texts[0]


def one_of(words: Sequence[str]) -> Kind:
    def convert(text: str) -> str:
        if text.lower() not in words:
            raise InputError(f"{text!r} is not one of {', '.join(map(repr, words))}.")
        return text.lower()

    return Kind(convert)


def number(parse: Callable[[str], float], noun: str, least: int | None = None) -> Kind:
    def convert(text: str) -> float:
        try:
            value = parse(text)
        except ValueError:
            raise InputError(f"{text!r} is not a valid {noun}.") from None
        if least is not None and value < least:
            raise InputError(f"{value} is not in the range x>={least}.")
        return value

    return Kind(convert)
