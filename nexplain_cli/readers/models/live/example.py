"""The data that came with a live model, in the user's own form."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as narwhals
import numpy as np

from nexplain_cli.core.names import NameIndex
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, import_extra
from nexplain_cli.readers.tables.frames import by_columns, cells_of, is_sparse, is_tensor

KERAS_PREAMBLE = "Exception encountered when calling"


class UsageError(InputError):
    """The model could be read if it were given otherwise, so a black box is no remedy."""


class RowsRefusedError(UsageError):
    """The live model does not run on the rows, for its own `cause`."""

    cause = ""


@dataclass(frozen=True)
class Example:
    given: tuple[Any, ...] = ()  # the rows to explain first, then any baseline or training rows
    aside: tuple[str, ...] = ()  # columns that are no features, such as the labels
    window: int | None = None
    text_columns: tuple[str, ...] = ()

    @property
    def in_memory(self) -> list[Any]:
        return [data for data in self.given if not isinstance(data, str | os.PathLike | None)]

    @property
    def tables(self) -> list[Any]:
        """The data that is in memory. A data frame becomes one of Narwhals, with only its features."""
        return [data.tocsr() if is_sparse(data) else self._table(by_columns(data)) for data in self.in_memory]

    def first(self, purpose: str) -> Any:
        if not (tables := self.tables):
            raise UsageError(f"it needs some rows in memory, {purpose}. Give them as load_model(model, example=rows).")
        return tables[0]

    def _table(self, data: Any) -> Any:
        if isinstance(data, Mapping) and all(np.ndim(cells) < 2 and not is_tensor(cells) for cells in data.values()):
            data = {str(name): np.atleast_1d(np.asarray(cells)) for name, cells in data.items()}
            return {name: data[name] for name in self._features(list(data))}
        if hasattr(data, "iloc") and not hasattr(data, "columns"):  # one row of a data frame
            data = data.to_frame().T.infer_objects()
        try:
            frame: Any = narwhals.from_native(data, pass_through=True)
        except ValueError:
            raise UsageError("two columns of the data have one name. Keep one, or rename the other.") from None
        frame = frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame
        return frame[:, self._places(frame.columns)] if is_frame(frame) else data

    def _places(self, names: list[Any]) -> list[int]:
        index = NameIndex(list(map(str, names)))
        others = {place for name in self.aside for place in index.matches(name)}
        return [place for place in range(len(names)) if place not in others]

    def _features(self, names: list[str]) -> list[str]:
        return [names[place] for place in self._places(names)]


def is_frame(table: Any) -> bool:
    return isinstance(table, narwhals.DataFrame)


def columns_of(table: Any) -> dict[str, Array] | None:
    """Returns the table's columns by name, or None for an array."""
    if not is_frame(table):
        return table if isinstance(table, dict) else None
    return {str(each.name): cells_of(each) for each in table.iter_columns()}


def spread(count: int, most: int) -> Array:
    """Returns the indices of at most so many rows, evenly spaced from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def made_up_images() -> list[Any]:
    """Returns smooth pictures of two shapes, which show a processor's resizing and its crop."""
    library, random = import_extra("PIL.Image", "images"), np.random.default_rng(0)
    small = (library.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8)) for _ in range(2))
    return [each.resize(size, library.BICUBIC) for each, size in zip(small, [(320, 240), (250, 300)], strict=True)]


@contextmanager
def foreign_code(failure: str, advice: str = "") -> Iterator[None]:
    """Takes whatever a model's or its framework's code raises for bad input, and keeps it as the cause."""
    try:
        yield
    except Exception as error:
        raise InputError(f"{failure} ({cause_of(error)}). {advice}".rstrip()) from error


def cause_of(error: BaseException) -> str:
    """Returns the innermost error in one line, since an exporter's own message is only advice."""
    while error.__cause__ is not None:
        error = error.__cause__
    lines = (line.strip() for line in re.sub(r"\x1b\[\d*m", "", str(error)).splitlines())
    first = next((line for line in lines if line and not line.startswith(KERAS_PREAMBLE)), "")
    return f"{type(error).__name__}: {first[:240]}"
