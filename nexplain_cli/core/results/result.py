"""What every result can do, given its document and its flat table. Views are imported only when they are used."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, ParamSpec, Self

import numpy as np

from nexplain_cli.choices import EXTENSIONS, PICTURES
from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.results.records import SCHEMA, Digests, Document, Frame, Record, read_warnings
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, import_extra, listed
from nexplain_cli.options.kinds import FILE

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Arguments = ParamSpec("Arguments")
DIGESTS = ("model_sha256", "input_sha256")


class Origin(NamedTuple):
    """What a result remembers of its call."""

    digests: Mapping[str, str | None] = {}
    files: tuple[Path, ...] = ()  # which `save` must not overwrite
    index: Any = None  # of a pandas frame or series, with an entry for each row number
    columns: Sequence[str] = ()
    notices: tuple[str, ...] = ()

    def labels(self, rows: Array, ids: Array | None = None) -> Any:
        """Returns a pandas index for these rows: the data's own, or else their ids or numbers."""
        if self.index is not None:
            return self.index[rows]
        pandas = import_extra("pandas", "notebook")
        return pandas.Index(rows, name="row") if ids is None else pandas.Index(ids, name="id")


def read_shared(record: Record) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns a record's settings, and the keywords that every result takes. Digests are written among the settings."""
    settings = dict(record["settings"])
    origin = Origin({key: settings.pop(key) for key in DIGESTS if key in settings})
    return settings, {"origin": origin, "warnings": read_warnings(record)}


@dataclass(frozen=True, eq=False, repr=False)
class Result(ABC):
    """Every result has `warnings`, and `notices` of what was assumed. `save(path)` writes the format that the extension
    names. All but `Report` also have `to_frame()` for pandas, `to_record()` for the JSON as a dictionary, and
    `from_record(record)` to read that back.
    """

    warnings: Sequence[Diagnostic] = field(default=(), kw_only=True)
    origin: Origin = field(default=Origin(), kw_only=True)

    _formats: ClassVar[tuple[str, ...]] = ("json", "jsonl", "csv", "parquet")
    _shown: ClassVar[Sequence[str]] = ()  # the columns in Jupyter, where all would be too many

    @abstractmethod
    def document(self, digests: Digests) -> Document: ...

    @abstractmethod
    def frame(self) -> Frame: ...

    @classmethod
    @abstractmethod
    def from_record(cls, record: Record) -> Self:
        """Returns the result whose `to_record` this is."""

    def to_record(self) -> dict[str, Any]:
        """Returns what its JSON holds."""
        head, key, blocks, tail = self.document(lambda: self.origin.digests)
        return {"schema": SCHEMA, **head(), key: [each for block in blocks for each in block.records()], **tail()}

    @property
    def notices(self) -> tuple[str, ...]:
        """What the command would have said on the way, such as what was assumed about the model."""
        return self.origin.notices

    def to_frame(self) -> Any:
        """Returns a pandas data frame with the columns of the command's CSV."""
        pandas, columns = import_extra("pandas", "notebook"), self.frame().columns()
        return pandas.DataFrame(columns, self._index_of(columns)).infer_objects()

    def _index_of(self, columns: Mapping[str, Array]) -> Any:
        has_index = "row" in columns and self.origin.index is not None
        return self.origin.index[np.asarray(columns["row"], int)] if has_index else None

    def _repr_html_(self) -> str:
        from nexplain_cli.render.notebook import html_table

        columns = self.frame().columns()
        if (index := self._index_of(columns)) is not None:
            columns["row"] = index
        shown = {key: columns[key] for key in self._shown or columns if key in columns}
        return html_table(repr(self).strip("<>"), shown, [*(each.message for each in self.warnings), *self.notices])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes what the command, or its plot, writes to a file of this name."""
        self._save(path, self._file, getattr(self, "plot", None))

    def _file(self, form: str) -> Iterable[bytes]:
        return file_of(self.document(lambda: self.origin.digests), form)

    def _save(self, path: Any, render: Callable[[str], Iterable[bytes]], plot: Callable[[], Any] | None) -> None:
        path = FILE.accept("path", path)
        forms = {suffix: form for suffix, form in (EXTENSIONS | {".md": "markdown"}).items() if form in self._formats}
        known, suffix = [*forms, *(PICTURES if plot else ())], path.suffix.lower()
        if suffix not in known:
            raise InputError(f"`path` says by its ending what to write. End it in one of: {listed(known)}.")
        is_picture = suffix in PICTURES
        write(path, self.origin, lambda: [plot().as_file(suffix[1:])] if plot and is_picture else render(forms[suffix]))


def file_of(document: Document, form: str) -> Iterable[bytes]:
    from nexplain_cli.render.files import document_file

    return document_file(document, form)


def write(path: Path, origin: Origin, render: Callable[[], Iterable[bytes]]) -> None:
    from nexplain_cli.render.destination import refuse_overwriting, writing

    refuse_overwriting(path, origin.files)
    chunks = render()
    with writing(path) as file:
        file.writelines(chunks)


def plotting(draw: Callable[Arguments, "Figure"]) -> Callable[Arguments, "Figure"]:
    """Gives a method's figure the plots' style. The method may import them, since a missing extra is refused first."""

    @wraps(draw)
    def plot(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> "Figure":
        import_extra("matplotlib", "plot")
        from nexplain_cli.render.plots.canvas import styled

        return styled(lambda: draw(*arguments, **keywords))

    return plot


class PositionError(InputError, IndexError):
    """It is an IndexError too, which ends a loop over a result."""


def positions(key: Any, count: int) -> Array:
    """Returns the positions that a position, a slice, a list of positions or a mask stands for."""
    try:
        chosen = np.arange(count)[key if isinstance(key, slice) else np.asarray(key)]
    except (IndexError, TypeError, ValueError):
        chosen = None
    if chosen is None or chosen.ndim > 1:
        raise PositionError(
            f"a result of {count:,} goes by position, not by {key!r:.60}. Give a position, a slice, a list of "
            "positions or a mask; for names, use to_frame()."
        )
    if not chosen.size:
        raise PositionError(f"that leaves none of the {count:,} in this result. Choose at least one.")
    return np.atleast_1d(chosen)


class ArrayResult(Result):
    """A result whose arrays all have an entry for each of `rows`."""

    rows: Array

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, key: Any) -> Self:
        """Returns those at a position, a slice, a list of positions or a mask, with the warnings that may apply."""
        taken, kept = self.take(positions(key, len(self))), list[Diagnostic]()
        for each in self.warnings:
            lists_all, rows = 0 < each.count == len(each.rows), np.intersect1d(each.rows, taken.rows)
            kept += Diagnostic.about(each.code, each.message, rows) if lists_all else [each]
        return replace(taken, warnings=tuple(kept))

    def __iter__(self) -> Iterator[Self]:
        return map(self.__getitem__, range(len(self)))

    def take(self, index: Array | slice) -> Self:
        arrays: dict[str, Any] = {name: array[index] for name, array in self._arrays().items()}
        return replace(self, **arrays)

    def _arrays(self) -> dict[str, Array]:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
