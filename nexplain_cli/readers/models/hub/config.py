"""A published model's JSON settings, checked as they are read."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from nexplain_cli.errors import InputError, listed, quoted, reading

T = TypeVar("T")
KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", list: "a list", dict: "a map"}
LIVE_ROUTE = (
    "In Python, load it with its library and give the live (model, tokenizer), which is explained through its own "
    "forward passes, as a black box"
)
# An export to ONNX is no way out, since it holds no tokenizer or pooling, and may not open either.
UNSUPPORTED = f"that is not supported. {LIVE_ROUTE}"


def read_json(path: Path, name: str) -> Any:
    with reading(name):
        try:
            return json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise InputError(f"is not whole JSON ({error}). Save or download it again.") from None


@dataclass(frozen=True)
class Config:
    """Holds one file's settings, and remembers which keys were asked for, so that no other can pass in silence."""

    name: str  # of its file
    values: Mapping[str, Any] = field(default_factory=dict)
    asked: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        if not isinstance(self.values, dict):
            raise InputError(f"{self.name}: expected a map of settings. Save or download it again.")

    def raw(self, key: str) -> Any:
        self.asked.add(key)
        return self.values.get(key)

    def within(self, key: str) -> "Config":
        return Config(f"{self.name}: {key}", self.get(key, dict[str, Any]()))

    def get(self, key: str, default: T) -> T:
        """Returns the value, which must have the default's type. Null stands for the default."""
        if (value := self.raw(key)) is None:
            return default
        value = float(value) if type(default) is float and type(value) is int else value
        if type(value) is not type(default):
            raise self.error(key, f"expected {KINDS[type(default)]}")
        return value

    def is_null(self, key: str) -> bool:
        """Tells whether the key is given as null, for those where that differs from its absence."""
        return self.raw(key) is None and key in self.values

    def count(self, key: str, default: int, least: int = 1) -> int:
        if (value := self.get(key, default)) < least:
            raise self.error(key, f"expected {least} or more")
        return value

    def positive(self, key: str, default: float) -> float:
        if not 0 < (value := self.get(key, default)) < math.inf:
            raise self.error(key, "expected a number above 0")
        return value

    def counts(self, key: str, *default: int) -> tuple[int, ...]:
        values = self.get(key, list(default))
        if not values or any(type(value) is not int or value < 1 for value in values):
            raise self.error(key, "expected whole numbers of 1 or more")
        return tuple(values)

    def sides(self, key: str, default: tuple[int, int]) -> tuple[int, int]:
        """Returns a height and a width, which may be written as one number."""
        values = (self.count(key, 1),) * 2 if type(self.raw(key)) is int else self.counts(key, *default)
        if len(values) != 2:
            raise self.error(key, "expected a number, or a height and a width")
        return values[0], values[1]

    def choice(self, key: str, default: str, known: Mapping[str, T]) -> T:
        if (value := self.get(key, default)) not in known:
            raise self.error(key, f"that is not supported. Supported are {listed(known)}")
        return known[value]

    def require(self, **supported: Any) -> None:
        """Refuses any other value of these settings. One that is absent or empty is off."""
        for key, value in supported.items():
            if (given := self.raw(key)) is not None and (given or None) != (value or None):
                raise self.error(key, UNSUPPORTED)

    def refuse_unread(self, idle: str = "") -> None:
        """Refuses a setting that was not asked for, unless it matches `idle`, the keys known to change no output."""
        if keys := self._unread(idle):
            raise self.error(keys[0], UNSUPPORTED)

    def name_unread(self, idle: str) -> tuple[str, ...]:
        """Returns a notice in place of that refusal, for files in which transformers lets users keep any key."""
        keys = listed(map(quoted, self._unread(idle)))
        return (f"These settings in {self.name} are not read, and are taken to change nothing: {keys}.",) * bool(keys)

    def _unread(self, idle: str) -> list[str]:
        given = (key for key, value in self.values.items() if value not in (None, [], {}))
        return [key for key in given if key not in self.asked and not re.fullmatch(idle, key)]

    def error(self, key: str, problem: str) -> InputError:
        return InputError(f"{self.name}: {quoted(key)} is {json.dumps(self.values.get(key)):.80}, and {problem}.")
