"""Typed access to a YAML mapping, with errors that give the line and the key."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from nexplain_cli.errors import InputError, choose, located, quoted

TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Mapping(dict[str, Any]):
    """A YAML mapping that remembers its lines."""

    def __init__(self, line: int) -> None:
        super().__init__()
        self.line = line
        self.lines: dict[str, int] = {}


class Section:
    """Keys match whatever their letter case and hyphens. `known=None` keeps them as the user's names."""

    def __init__(self, mapping: Any, known: Sequence[str] | None) -> None:
        if not isinstance(mapping, Mapping):
            keys = f" such as '{known[0]}: ...'" if known else ""
            raise InputError(f"expected keys with values{keys}, found {describe(mapping)}.")
        self.line = mapping.line
        self._values: dict[str, Any] = {}
        self._lines: dict[str, int] = {}
        for written, value in mapping.items():
            with located(f"line {mapping.lines[written]}"):
                key = written.strip() if known is None else choose("key", "_".join(written.split()), known)
                if key in self._values:
                    raise InputError(f"the key {quoted(key)} appears twice. Keep one.")
            self._values[key], self._lines[key] = value, mapping.lines[written]

    @staticmethod
    def of(key: str | None, line: int) -> Mapping:
        """Returns the mapping that a bare word, or nothing, stands for where keys are expected."""
        mapping = Mapping(line)
        if key is not None:
            mapping[key], mapping.lines[key] = None, line
        return mapping

    def __contains__(self, key: str) -> bool:
        return self._values.get(key) is not None

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise InputError(f"line {self._lines.get(key, self.line)}: '{key}' is missing or empty. Give it a value.")
        return self._values[key]

    def written_keys(self) -> list[str]:
        return list(self._values)

    def at(self, key: str) -> AbstractContextManager[None]:
        return located(f"line {self._lines.get(key, self.line)}, {quoted(key)}")

    def section(self, key: str, known: Sequence[str] | None) -> "Section":
        value = self[key]
        with located(quoted(key)):
            return Section(value, known)

    def items(self, key: str) -> list[Any]:
        value = self[key]
        with self.at(key):
            if not isinstance(value, list) or not value:
                raise InputError(f"expected a list of one or more, found {describe(value)}.")
        return value

    def text(self, key: str) -> str:
        value = self[key]
        with self.at(key):
            return as_text(value)

    def optional_text(self, key: str) -> str | None:
        return self.text(key) if key in self else None

    def texts(self, key: str) -> tuple[str, ...]:
        """Returns a list of names. A single name counts as a list of one."""
        value = self[key]
        with self.at(key):
            return tuple(map(as_text, value if isinstance(value, list) else [value]))

    def choice(self, key: str, known: Sequence[str], default: str | None = None) -> str:
        if key not in self and default is not None:
            return default
        text = self.text(key)
        with self.at(key):
            return choose(key, text, known)

    def flag(self, key: str, default: bool = False) -> bool:
        return TRUTH[self.choice(key, list(TRUTH), str(default).lower())]

    def number(self, key: str, default: float | None = None, low: float = 0, high: float = math.inf) -> float:
        if key not in self and default is not None:
            return default
        text = self.text(key)
        with self.at(key):
            return as_number(text, low, high)

    def share(self, key: str, default: float | None = None) -> float:
        """Returns a number from 0 to 1, which may be written as a percentage."""
        if key in self and (text := self.text(key)).endswith("%"):
            with self.at(key):
                return as_number(text[:-1], 0, 100) / 100
        return self.number(key, default, high=1)

    def integer(self, key: str, default: int | None = None, low: int = 1) -> int:
        if key not in self and default is not None:
            return default
        return self.integers(key, low, most=1)[0]

    def integers(self, key: str, low: int = 1, most: int = 32) -> tuple[int, ...]:
        texts = self.texts(key)
        with self.at(key):
            numbers = [as_number(text, low, 2**31) for text in texts]
            if not 0 < len(numbers) <= most or any(number != int(number) for number in numbers):
                wanted = "a whole number" if most == 1 else "whole numbers"
                raise InputError(f"expected {wanted}, found {quoted(', '.join(texts))}.")
        return tuple(map(int, numbers))

    def path(self, key: str, folder: Path) -> Path:
        return relative_path(self.text(key), folder)


def relative_path(text: str, folder: Path) -> Path:
    if "\0" in text:
        raise InputError("a path holds a NUL character. Remove it.")
    return folder / text.replace("\\", "/")


def as_text(value: Any) -> str:
    if not isinstance(value, str):
        raise InputError(f"expected a single value, found {describe(value)}.")
    return value.strip()


def as_number(text: str, low: float = -math.inf, high: float = math.inf) -> float:
    try:
        number = float(text.replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"expected a finite number such as 0.05, found {quoted(text)}.")
    if not low <= number <= high:
        bounds = f"of {low:g} or more" if high == math.inf else f"from {low:g} to {high:g}"
        raise InputError(f"expected a number {bounds}, found {quoted(text)}.")
    return number


def describe(value: Any) -> str:
    if isinstance(value, str):
        return f"the text {quoted(value)}"
    if isinstance(value, list):
        return "a list" if value else "an empty list"
    return "nothing" if value is None else "keys with values"
