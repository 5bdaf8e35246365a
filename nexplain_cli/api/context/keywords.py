"""What each keyword takes, and its value as the command line would give it."""

import os
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from nexplain_cli.choices import EVALUATED_METHODS, WORDS, delimiter_of, top_of
from nexplain_cli.errors import KEYWORDS, InputError, choose, located, option

Reader = Callable[[str, Any], Any]


class KeywordError(InputError, TypeError):
    """Python's own error for an unknown keyword is a TypeError."""


def _refused(key: str, wanted: str, given: Any) -> InputError:
    shown = f"{given!r:.40}" if isinstance(given, str | Real) else f"a value of type {type(given).__name__}"
    return KeywordError(f"`{KEYWORDS.get(key, key)}` takes {wanted}, not {shown}.")


def _of_type(wanted: str, kinds: Any, convert: Callable[[Any], Any]) -> Reader:
    def read(key: str, given: Any) -> Any:
        if not isinstance(given, kinds):
            raise _refused(key, wanted, given)
        return convert(given)

    return read


_text = _of_type("a string", str, str)
_number = _of_type("a number", Real, float)
_switch = _of_type("True or False", Integral | np.bool_, bool)
_name = _of_type("a name or a number", str | Real | np.bool_, str)
_function = _of_type("a function", Callable, lambda given: given)
path_of: Reader = _of_type("a file's path", str | os.PathLike, Path)


def _whole(key: str, given: Any) -> int:
    if not isinstance(given, Real) or given % 1 != 0:
        raise _refused(key, "a whole number", given)
    return int(given)  # type: ignore[call-overload]


def _several(given: Any) -> tuple[Any, ...]:
    is_many = isinstance(given, Iterable) and not isinstance(given, str) and getattr(given, "ndim", 1) > 0
    return tuple(given) if is_many else (given,)


def _each(read: Reader) -> Reader:
    return lambda key, given: tuple(read(key, one) for one in _several(given))


def _cell(key: str, given: Any) -> str:
    return "" if given is None else _name(key, given)


def _assignments(key: str, given: Any, read: Reader = _cell) -> tuple[str, ...]:
    if isinstance(given, Mapping):
        return tuple(f"{name}={read(key, value)}" for name, value in given.items())
    return _each(_of_type("a dictionary by feature", str, str))(key, given)


def _ends(key: str, given: Any) -> str:
    return ":".join(_each(_cell)(key, given))


def _damping(key: str, given: Any) -> float | str:
    if isinstance(given, str) and given.lower() == "auto":
        return "auto"
    return _of_type("a number or 'auto'", Real, float)(key, given)


def _baseline(key: str, given: Any) -> Any:
    is_meant_as_word = isinstance(given, str) and not Path(given).suffix and not os.access(given, os.R_OK)
    return choose("baseline", given, WORDS["baseline"]) if is_meant_as_word else given


def _dtype(key: str, given: Any) -> str:
    return np.dtype(given).name if isinstance(given, np.dtype | type) else _text(key, given)


def _delimiter(key: str, given: Any) -> str:
    with located(option(key)):
        return delimiter_of(str(given))


def _top(key: str, given: Any) -> int:
    if isinstance(given, Integral) and int(given) < 1:
        raise InputError(f"{option('top')} must be above 0, not {given}.")
    with located(option("top")):
        return top_of(str(given))


def _method(key: str, given: Any) -> Any:
    if isinstance(given, str):
        return given
    return [choose("method", name, EVALUATED_METHODS) for name in _each(_text)(key, given)]


READERS: dict[str, Reader] = {
    **dict.fromkeys(("activation", "output_activation", "layout", "task", "encoding", "parts", "space"), _text),
    **dict.fromkeys(("bias", "kernel", "loss", "parameters", "solver", "order"), _text),
    **dict.fromkeys(("samples", "seed", "neighbors", "refit_steps", "window", "stride", "patch", "reasons"), _whole),
    **dict.fromkeys(("max_changes", "count"), _whole),
    **dict.fromkeys(("tolerance", "bandwidth", "proof_seconds", "beta", "temperature"), _number),
    **dict.fromkeys(("header", "trace", "strict", "individual", "interactions", "summary", "units"), _switch),
    **dict.fromkeys(("footer", "keep_order"), _switch),
    **dict.fromkeys(("head", "layer", "at", "target", "versus", "to"), _name),
    **dict.fromkeys(("id", "sequence", "image_column", "group_by"), _name),
    **dict.fromkeys(("label", "ignore", "text_column", "feature", "freeze", "only_up", "only_down"), _each(_name)),
    "method": _method,
    "dtype": _dtype,
    **dict.fromkeys(("rows", "explain"), lambda key, given: ",".join(_each(_name)(key, given))),
    "check": path_of,
    "grid": lambda key, given: given if isinstance(given, str) else _each(_name)(key, given),
    "set": _assignments,
    "range": lambda key, given: _assignments(key, given, _ends),
    "delimiter": _delimiter,
    "decimal": lambda key, given: choose("decimal mark", given, WORDS["decimal"]),
    "pixels": lambda key, given: choose("range of pixels", _text(key, given), WORDS["pixels"]),
    "damping": _damping,
    "baseline": _baseline,
    "top": _top,
    "checkpoint": lambda key, given: tuple(given) if isinstance(given, list | tuple) else (given,),
    "learning_rate": _each(_number),
    "notify": _function,
    "progress": lambda key, given: given if isinstance(given, bool) else _function(key, given),
}


def checked(key: str, given: Any) -> Any:
    """None has not been given. Models and data are checked by whatever reads them."""
    if given is None or key not in READERS:
        return given
    is_scalar = key != "baseline" and getattr(given, "ndim", None) == 0 and not isinstance(given, np.generic)
    return READERS[key](key, given.item() if is_scalar else given)  # such as the tensor that argmax gives
