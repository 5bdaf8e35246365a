"""What every public result can do, given its flat table, its files and its picture."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from nexplain_cli.choices import EXTENSIONS, PICTURES
from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, import_extra, listed
from nexplain_cli.options.kinds import FILE
from nexplain_cli.render.destination import refuse_overwriting, writing
from nexplain_cli.render.files.frames import Frame
from nexplain_cli.render.notebook import html_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from nexplain_cli.render.plots.canvas import Picture

Public = TypeVar("Public")


class Origin(NamedTuple):
    """What a result remembers of its call."""

    digests: Mapping[str, str | None] = {}
    files: tuple[Path, ...] = ()  # which `save` must not overwrite
    index: Any = None  # of a pandas frame or series, with an entry for each row number
    columns: Sequence[str] = ()
    notices: tuple[str, ...] = ()

    def labels(self, rows: Array, ids: Array | None = None) -> Any:
        """A pandas index for these rows: the data's own, or else their ids or numbers."""
        if self.index is not None:
            return self.index[rows]
        pandas = import_extra("pandas", "notebook")
        return pandas.Index(rows, name="row") if ids is None else pandas.Index(ids, name="id")


def published(kind: type[Public], result: Any, **more: Any) -> Public:
    """The same fields, in the public subclass."""
    return kind(**{**{each.name: getattr(result, each.name) for each in fields(result)}, **more})


class Result(ABC):
    origin: Origin
    warnings: Sequence[Diagnostic]
    _formats: ClassVar[tuple[str, ...]] = ("json", "jsonl", "csv", "parquet")
    _shown: ClassVar[tuple[str, ...]] = ()  # the columns in Jupyter, where all would be too many

    @abstractmethod
    def _flat(self) -> Frame: ...

    @abstractmethod
    def _file(self, form: str) -> Iterable[bytes]: ...

    @property
    def notices(self) -> tuple[str, ...]:
        """What the command would have said on the way, such as what was assumed about the model."""
        return self.origin.notices

    def to_frame(self) -> Any:
        """A pandas data frame with the columns of the command's CSV."""
        pandas, columns = import_extra("pandas", "notebook"), self._flat().columns()
        has_index = "row" in columns and self.origin.index is not None
        index = self.origin.labels(np.asarray(columns["row"], int)) if has_index else None
        return pandas.DataFrame(columns, index).infer_objects()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write what the command's --output, or its --plot, writes to a file of this name."""
        self._save(path, self._file, getattr(self, "plot", None))

    def _save(self, path: Any, render: Callable[[str], Iterable[bytes]], plot: Callable[[], Any] | None) -> None:
        path = FILE.accept("path", path)
        forms = {suffix: form for suffix, form in (EXTENSIONS | {".md": "markdown"}).items() if form in self._formats}
        known, suffix = [*forms, *(PICTURES if plot else ())], path.suffix.lower()
        if suffix not in known:
            raise InputError(f"`path` says by its ending what to write. End it in one of: {listed(known)}.")
        refuse_overwriting(path, self.origin.files)
        if plot and suffix in PICTURES:
            chunks: Iterable[bytes] = [plot().as_file(suffix[1:])]
        else:
            chunks = render(forms[suffix])
        with writing(path) as file:
            file.writelines(chunks)

    def _repr_html_(self) -> str:
        notes = [*(each.message for each in self.warnings), *self.notices]
        columns = self._flat().columns()
        if "row" in columns and self.origin.index is not None:
            columns["row"] = self.origin.index[np.asarray(columns["row"], int)]
        shown = {key: columns[key] for key in self._shown or columns if key in columns}
        return html_table(repr(self).strip("<>"), shown, notes)


def picture(draw: Callable[[], "Figure"]) -> "Picture":
    import_extra("matplotlib", "plot")
    from nexplain_cli.render.plots.canvas import styled

    return styled(draw)


class PositionError(InputError, IndexError):
    """Also what ends a loop over a result."""


def positions(key: Any, count: int) -> Array:
    """Of a position, a slice, a list of positions or a mask."""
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


def warnings_about(rows: Array, warnings: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    """Those that concern these rows, or that may, since their list of rows is cut short."""
    kept: list[Diagnostic] = []
    for each in warnings:
        is_complete = bool(each.rows) and each.count == len(each.rows)
        kept += Diagnostic.about(each.code, each.message, np.intersect1d(each.rows, rows)) if is_complete else [each]
    return tuple(kept)
