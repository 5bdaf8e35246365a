"""The kinds of value that options take. Each reads a flag's or a file's text, and a program's value."""

import math
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from nexplain_cli.errors import KEYWORDS, InputError, choose, option, quoted


class KeywordError(InputError, TypeError):
    """An unknown keyword, or a value of the wrong type, for which Python's own error is a TypeError."""


class Kind:
    """Plain text. The methods take the option's name, for their errors, and return the value that a schema holds."""

    wanted = "a string"
    types: Any = str  # that a program may give
    words: tuple[str, ...] = ()

    def __init__(self, metavar: str | None = None) -> None:
        self.metavar = metavar

    def parse(self, name: str, text: str) -> Any:
        return text

    def accept(self, name: str, given: Any) -> Any:
        return self.parse(name, str(self._typed(name, given)))

    def _typed(self, name: str, given: Any) -> Any:
        if not isinstance(given, str | Real) and getattr(given, "ndim", None) == 0 and hasattr(given, "item"):
            given = given.item()  # such as the tensor that argmax gives
        if not isinstance(given, self.types):
            raise self._mistyped(name, given)
        return given

    def _mistyped(self, name: str, given: Any) -> InputError:
        shown = f"{given!r:.40}" if isinstance(given, str | Real) else f"a value of type {type(given).__name__}"
        return KeywordError(f"`{KEYWORDS.get(name, name)}` takes {self.wanted}, not {shown}.", name)


class Name(Kind):
    wanted, types = "a name or a number", str | Real


class GivenColumn(str):
    """The name of a column that a program gives apart from its rows, with its cells."""

    cells: Any


class ColumnOrCells(Name):
    wanted = "a column's name, or a value for each row"

    def accept(self, name: str, given: Any) -> Any:
        if isinstance(given, GivenColumn):
            return given
        if not isinstance(given, list | tuple) and len(getattr(given, "shape", ())) != 1:
            return super().accept(name, given)
        column = GivenColumn(getattr(given, "name", None) or "group")
        column.cells = given
        return column


class Word(Kind):
    def __init__(self, words: Iterable[str], metavar: str | None = None) -> None:
        self.words, self.metavar = tuple(words), metavar

    def parse(self, name: str, text: str) -> Any:
        return choose(name, text, self.words, name)


class Dtype(Word):
    def accept(self, name: str, given: Any) -> Any:
        import numpy as np

        return super().accept(name, np.dtype(given).name if isinstance(given, np.dtype | type) else given)


class Switch(Kind):
    """With a default of None, it has a second flag that says no."""

    wanted, types = "True or False", Integral

    def parse(self, name: str, text: Any) -> Any:
        return bool(text)

    def accept(self, name: str, given: Any) -> Any:
        return bool(self._typed(name, given))


class Number(Kind):
    wanted, types = "a number", Real
    convert: Callable[[Any], float] = float

    def __init__(
        self,
        metavar: str,
        least: float | None = None,
        most: float | None = None,
        positive: bool = False,
        words: Mapping[str, Any] = {},
    ) -> None:
        """`words` may be given in place of a number, and stand for their values."""
        self.metavar, self._least, self._most, self._positive, self._meanings = metavar, least, most, positive, words
        self.wanted = " or ".join([self.wanted, *map(quoted, words)])

    def parse(self, name: str, text: str) -> Any:
        if (word := text.strip().lower()) in self._meanings:
            return self._meanings[word]
        try:
            number = self.convert(text)
        except ValueError:
            raise InputError(f"{option(name)} takes {self.wanted}, not {quoted(text)}.", name) from None
        return self._in_range(name, number)

    def accept(self, name: str, given: Any) -> Any:
        if isinstance(given, str) and given.strip().lower() in self._meanings:
            return self.parse(name, given)
        number = self._typed(name, given)
        if self.convert is int and number % 1 != 0:
            raise self._mistyped(name, number)
        return self._in_range(name, self.convert(number))

    def _in_range(self, name: str, number: float) -> float:
        least, most = self._least, self._most
        if self._positive:
            fits, bounds = 0 < number < math.inf, "above 0"
        elif least is not None and most is not None:
            fits, bounds = least <= number <= most, f"from {least:,} to {most:,}"
        else:
            fits, bounds = least is None or least <= number < math.inf, f"{least} or more"
        if not fits:
            raise InputError(f"{option(name)} must be {bounds}, not {number}.", name)
        return number


class Whole(Number):
    wanted, convert = "a whole number", int


class Delimiter(Kind):
    NAMES: Mapping[str, str] = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}

    def parse(self, name: str, text: str) -> Any:
        mark = self.NAMES.get(text.lower(), text)
        if len(mark) != 1 or mark in '"\r\n\0':
            raise InputError(f"{option(name)}: give one character, or 'tab' or 'space'.", name)
        return mark


class File(Kind):
    """A path. In a file of options it is relative to that file, unless it is one of `words`."""

    wanted, types = "a file's path", str | os.PathLike
    words: tuple[str, ...] = ("-",)

    def parse(self, name: str, text: str) -> Any:
        return Path(text)

    def accept(self, name: str, given: Any) -> Any:
        return Path(self._typed(name, given))


class Data(File):
    """A file or, in a program, what it would hold: rows or a model. Their readers check them."""

    def accept(self, name: str, given: Any) -> Any:
        return given


class WordOrData(Data):
    """Its text stays text, since only the model can tell a word from a file's name."""

    def __init__(self, words: Iterable[str], metavar: str) -> None:
        self._own_words, self.metavar = tuple(words), metavar
        self.words = (*self._own_words, *Data.words)

    def parse(self, name: str, text: str) -> Any:
        return text

    def accept(self, name: str, given: Any) -> Any:
        is_meant_as_word = isinstance(given, str) and not Path(given).suffix and not os.access(given, os.R_OK)
        return Word(self._own_words).parse(name, given) if is_meant_as_word else given


def names_file(given: str | Path) -> bool:
    """`Path.is_file` would raise on a long text."""
    try:
        return os.access(given, os.F_OK) and not Path(given).is_dir()
    except ValueError:  # It holds a character that no path can.
        return False


class TextOrData(Kind):
    def accept(self, name: str, given: Any) -> Any:
        return given


class PythonValue(Kind):
    """A value that only a program can give, and that is kept as it is."""

    def __init__(self, wanted: str, types: Any) -> None:
        super().__init__()
        self.wanted, self.types = wanted, types

    def accept(self, name: str, given: Any) -> Any:
        return self._typed(name, given)


class Each(Kind):
    """An option that repeats, held as a tuple. A program gives one value or several."""

    def __init__(self, item: Kind) -> None:
        self.item, self.metavar = item, item.metavar

    def parse(self, name: str, text: Iterable[str]) -> Any:
        return tuple(self.item.parse(name, each) for each in text)

    def accept(self, name: str, given: Any) -> Any:
        many: Any = list | tuple if isinstance(self.item, Data) else Iterable  # a model may be a sequence of layers
        is_many = isinstance(given, many) and not isinstance(given, str) and getattr(given, "ndim", 1) > 0
        return tuple(self.item.accept(name, each) for each in (given if is_many else [given]))


class Assignments(Each):
    """Texts of NAME=VALUE, which a program or a file may give as a dictionary."""

    def __init__(self, metavar: str) -> None:
        super().__init__(Kind(metavar))
        self.item.wanted = "a dictionary by feature"

    def accept(self, name: str, given: Any) -> Any:
        if isinstance(given, Mapping):
            return tuple(self._written(name, key, value) for key, value in given.items())
        return super().accept(name, given)

    def _written(self, name: str, key: Any, value: Any) -> str:
        return f"{key}={_texts(name, [value])[0]}"


class Listing(str):
    """NAME=VALUE from a list, which is kept, since only the model can tell two ends from two levels."""

    items: tuple[str, ...]


class Ranges(Assignments):
    """A dictionary's value may also be a list, of two ends or of levels."""

    def _written(self, name: str, key: Any, value: Any) -> str:
        if isinstance(value, str) or not isinstance(value, Iterable):
            return super()._written(name, key, value)
        items = _texts(name, value)
        are_ends = len(items) == 2 and not any(item[:1].isalpha() and item not in ("inf", "null") for item in items)
        listing = Listing(f"{key}={(':' if are_ends else ',').join(items)}")
        listing.items = items
        return listing


class Goal(Name):
    """A program or a file may give a band as its two ends."""

    def accept(self, name: str, given: Any) -> Any:
        return ":".join(_texts(name, given)) if isinstance(given, list | tuple) else super().accept(name, given)


def _texts(name: str, values: Iterable[Any]) -> tuple[str, ...]:
    return tuple("" if value is None else Name().accept(name, value) for value in values)


class RowList(Kind):
    """Text such as 0,5,10-19, which a program or a file may give as a list."""

    def accept(self, name: str, given: Any) -> Any:
        return ",".join(Each(Name()).accept(name, given))


class Values(Kind):
    """A tuple of texts, written with commas between them. In a list, a value may hold a comma."""

    def parse(self, name: str, text: str) -> Any:
        return tuple(text.split(","))

    def accept(self, name: str, given: Any) -> Any:
        return self.parse(name, given) if isinstance(given, str) else Each(Name()).accept(name, given)


FILE, DATA, SWITCH = File("FILE"), Data("FILE"), Switch()
TOP = Whole("K|all", positive=True, words={"all": sys.maxsize})
