"""A model file's arrays: written out as lists, or stored in the file that it names under `arrays`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, located, quoted, unknown
from nexplain_cli.readers.models.weights.arrays import as_weights, read_npz
from nexplain_cli.readers.models.weights.safetensors_file import INDEX_NAME, read_safetensors
from nexplain_cli.readers.section import Section, as_number, describe


def read_arrays(path: Path) -> dict[str, Array]:
    if path.suffix.lower() in (".h5", ".hdf5"):
        from nexplain_cli.readers.models.keras.reader import read_hdf5_arrays

        return read_hdf5_arrays(path)
    if path.suffix.lower() == ".safetensors" or INDEX_NAME.search(path.name):
        return read_safetensors(path)
    return read_npz(path)


class ArraySource:
    """Turns a list of numbers, or a key of the `arrays` file, into an array."""

    def __init__(self, stored: Mapping[str, Array] | None = None) -> None:
        self._stored = stored

    def get(self, section: Section, key: str) -> Array:
        value = section[key]
        with section.at(key):
            return self.convert(value)

    def convert(self, value: Any) -> Array:
        if isinstance(value, str) and self._stored is not None and (name := value.strip()) in self._stored:
            return as_weights(self._stored[name], name)
        if isinstance(value, str) and value.strip()[:1].isalpha():
            if self._stored is not None:
                raise unknown("array", value, list(self._stored))
            raise InputError(f"{quoted(value)} is not a list of numbers. If it is a key, add 'arrays: FILE.npz'.")
        try:
            array = np.array(value, np.float64)
            if array.size and np.isfinite(array).all():
                return array
        except (ValueError, TypeError):
            pass
        return _checked_numbers(value)


def _checked_numbers(value: Any) -> Array:
    """Converts item by item, which is slow but can say what is wrong and where."""
    if isinstance(value, str):
        return np.array(as_number(value))
    if not isinstance(value, list) or not value:
        raise InputError(f"expected numbers, found {describe(value)}.")
    items = []
    for index, item in enumerate(value):
        with located(f"item {index}"):
            items.append(_checked_numbers(item))
            if items[-1].shape != items[0].shape:
                raise InputError(
                    f"has shape {list(items[-1].shape)}, but item 0 has {list(items[0].shape)}. "
                    "Give every row the same length, with a point for decimals."
                )
    return np.array(items)
