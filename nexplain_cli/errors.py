"""The one error that bad input raises, and the wording that its messages share."""

import importlib
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType

# Python names these options otherwise.
KEYWORDS = {
    "weights": "model",
    "input": "data",
    "old_weights": "old_model",
    "old_input": "old_data",
    "class": "classes",
    "checkpoint": "checkpoints",
    "learning_rate": "learning_rates",
}


class InputError(ValueError):
    """This ValueError is raised for a bad model, table or option. `option` is the keyword at fault, or None."""

    def __init__(self, message: str, option: str | None = None) -> None:
        super().__init__(message)
        self.option = KEYWORDS.get(option or "", option)  # The keyword at fault, if the error is tied to one.


class ExplanationWarning(UserWarning):
    """A result's warnings, and scores that do not add up, are also issued in this category."""


def warn_caller(message: str) -> None:
    """Gives a warning at the line of the program that called this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("nexplain_cli.", "contextlib")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ExplanationWarning, stacklevel=level)


@contextmanager
def located(place: object, option: str | None = None) -> Iterator[None]:
    """Puts a file, line or layer in front of any InputError raised inside, which is then about `option`, if given."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}", option or error.option) from None


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Does what `located` does, and takes a file that the system will not open for bad input too."""
    with located(path):
        try:
            yield
        except OSError as error:
            raise InputError(f"cannot be read ({error.strerror or error}). Check the path.") from None


@contextmanager
def refusing(kinds: tuple[type[Exception], ...], message: Callable[[Exception], str]) -> Iterator[None]:
    """Takes these errors for bad input, with this message. An InputError passes as it is, though it is a ValueError."""
    try:
        yield
    except InputError:
        raise
    except kinds as error:
        raise InputError(message(error)) from None


def quoted(text: object) -> str:
    text = str(text)
    return f"'{text}'" if len(text) <= 60 else f"'{text[:57]}...'"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith(("s", "ch")) else "s")


def listed(names: Iterable[object], most: int = 20) -> str:
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(text[:60] for text in texts[:most]) + rest


def suggestion(name: str, known: Iterable[str]) -> str:
    import difflib

    by_lower = {option.lower(): option for option in known}
    name = name.lower()[:100]
    holding = [each for each in by_lower if name in each.replace(",", " ").split()]  # "cat" is nearer to "crate".
    nearest = difflib.get_close_matches(name, holding or by_lower, n=1, cutoff=0 if holding else 0.6)
    return f" Did you mean {quoted(by_lower[nearest[0]])}?" if nearest else ""


def unknown(what: str, name: object, known: Sequence[str], option: str | None = None) -> InputError:
    hint = suggestion(str(name), known)
    return InputError(f"unknown {what} {quoted(name)}.{hint} Use one of: {listed(known)}.", option)


def choose(what: str, name: str, known: Sequence[str], option: str | None = None) -> str:
    """Returns the known word that `name` spells, whatever its letter case and hyphens."""
    for word in known:
        if word.replace("-", "_") == str(name).strip().lower().replace("-", "_"):
            return word
    raise unknown(what, name, known, option)


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(f"this needs the '{extra}' extra, which is not installed. {_installing(extra)}") from None


def _installing(extra: str) -> str:
    """Returns how to install an extra. It names the packages, since `nexplain[extra]` would ask PyPI for nexplain."""
    from importlib.metadata import distributions

    from_clone = f'In your clone of nexplain, run: pip install ".[{extra}]"'
    declared = (line.partition(";") for found in distributions(name="nexplain") for line in found.requires or ())
    packages = dict.fromkeys(f'"{package}"' for package, _, marker in declared if f"'{extra}'" in marker)
    return from_clone + f", or without a clone, run: pip install {' '.join(packages)}" * bool(packages)


def as_keyword(name: str, value: object = None) -> str:
    """Returns an option as a Python program gives it."""
    if name == "self":
        return "data=None"
    name = KEYWORDS.get(name, name)
    return f"`{name}`" if value is None else f'{name}="{value}"' if isinstance(value, str) else f"{name}={value}"


def as_flag(name: str, value: object = None) -> str:
    """Returns an option as it is typed at a terminal."""
    flag = "--" + "no-" * (value is False) + name.replace("_", "-")
    if value is None or isinstance(value, bool):
        return flag
    return f"{flag} {value}" if str(value)[:1].isalnum() else f"{flag} '{value}'"


_spelling = ContextVar[Callable[[str, object], str]]("spelling", default=as_keyword)


def option(name: str, value: object = None) -> str:
    """Returns an option, with any value, as the caller would write it. Messages name options only through this."""
    return _spelling.get()(name, value)


@contextmanager
def spelling_options(spell: Callable[[str, object], str]) -> Iterator[None]:
    token = _spelling.set(spell)
    try:
        yield
    finally:
        _spelling.reset(token)
