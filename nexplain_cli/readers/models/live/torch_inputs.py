"""The user's data as arrays for a PyTorch module's arguments."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import listed, option, quoted
from nexplain_cli.media.photographs import is_deep, is_picture
from nexplain_cli.readers.models.live.example import UsageError, columns_of, spread
from nexplain_cli.readers.tables.cells import as_floats
from nexplain_cli.readers.tables.frames import as_array, is_tensor

MOST_PICTURES = 4


def arguments_of(module: Any) -> list[str]:
    with suppress(ValueError):  # TorchScript has no signature
        every = inspect.signature(module.forward).parameters.values()
        return [each.name for each in every if each.kind == each.POSITIONAL_OR_KEYWORD]
    return []


def take_by_key(module: Any, table: Any) -> None:
    """Makes arguments of a mapping's tensors, where the module takes them as keywords or as that one mapping."""
    if not isinstance(table, Mapping) or not any(is_tensor(each) or np.ndim(each) > 1 for each in table.values()):
        return
    keys, names, forward = list(table), arguments_of(module), module.forward
    if not names or set(names[: len(keys)]) == set(keys):
        return
    as_keywords = names[0] in keys

    def by_place(*tensors: Any) -> Any:
        given = dict(zip(keys, tensors, strict=True))
        return forward(**given) if as_keywords else forward(given)

    try:
        parameters = [inspect.Parameter(key, inspect.Parameter.POSITIONAL_OR_KEYWORD) for key in keys]
    except (TypeError, ValueError):
        raise UsageError(f"the keys of its tensors must be valid Python names, unlike {listed(keys)}.") from None
    by_place.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    module.forward = by_place


def arrays_for(module: Any, table: Any, window: int | None) -> list[Array]:
    """One for each argument."""
    columns = columns_of(table)
    named = table if isinstance(table, Mapping) else columns or {}
    if (names := arguments_of(module)[: len(named)]) and set(names) == set(named):
        table, columns = tuple(named[name] for name in names), None
    is_spread = isinstance(table, tuple) or (isinstance(table, list) and 1 < len(table) == _required(module))
    if is_spread and all(hasattr(each, "shape") for each in table):
        return [_numbers(each, "an argument") for each in table]
    if (pictures := _pictures(table)) is not None:
        return [pictures]
    if columns:
        array = np.column_stack([_numbers(cells, f"column {quoted(name)}") for name, cells in columns.items()])
    else:
        array = _numbers(table, "the data")
    if window and array.ndim == 2 and len(array) >= window:
        array = np.lib.stride_tricks.sliding_window_view(array, window, axis=0).transpose(0, 2, 1)
    return [array]


def _required(module: Any) -> int:
    every = [inspect.signature(module.forward).parameters[name] for name in arguments_of(module)]
    return sum(each.default is each.empty for each in every)


def _numbers(data: Any, subject: str) -> Array:
    try:
        array = as_array(data)
        return array if array.dtype.kind in "fiub" else as_floats(array, subject)
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"{error} Encode the data as in training, raw text with its tokenizer, and name any column that is no "
            f"input with {option('ignore')}."
        ) from None


def _pictures(table: Any) -> Array | None:
    """Returns some Pillow images as a batch to export with, whose range does not matter."""
    images = [table] if is_picture(table) else table
    if not isinstance(images, list | tuple) or not images or not all(map(is_picture, images)):
        return None
    if len({each.size for each in images}) > 1:
        raise UsageError("the images differ in size, and it does not say which it takes. Give them as its tensors.")
    mode = "L" if all(each.mode in ("1", "L", "LA") or is_deep(each) for each in images) else "RGB"
    some = [np.atleast_3d(np.asarray(images[n].convert(mode))) for n in spread(len(images), MOST_PICTURES)]
    return np.stack(some).transpose(0, 3, 1, 2) / 255
