"""What a run gives out: its result, any files beside it, its messages and its exit status."""

import os
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

import click

from nexplain_cli.choices import EXTENSIONS, PICTURES
from nexplain_cli.errors import InputError, choose, import_extra, listed, located
from nexplain_cli.options.inputs import InputOptions
from nexplain_cli.options.schema import Options
from nexplain_cli.options.shared import PlotOptions
from nexplain_cli.render.destination import (
    is_on_disk,
    reader_has_gone,
    refuse_overwriting,
    refuse_read_only,
    write_behind,
    writing,
)
from nexplain_cli.render.progress import ProgressDisplay
from nexplain_cli.render.text import printable

if TYPE_CHECKING:
    from nexplain_cli.core.diagnostics import Diagnostic
    from nexplain_cli.core.results.records import Document
    from nexplain_cli.render.tables.page import Screen

Schema = TypeVar("Schema", bound=Options)
ROWS_IN_FULL, CHOSEN_ROWS_IN_FULL = 3, 25
NOT_TEXT = (".xlsx", ".xls", ".ods", ".npy", ".npz", ".gz", *PICTURES)


def say(kind: str, message: str) -> None:
    """Writes one line to a log, where it can be searched for, and wraps it on a terminal."""
    text = f"{kind}: {printable(message)}"
    if sys.stderr.isatty() and (width := os.get_terminal_size(sys.stderr.fileno()).columns):
        # Paths and options stay whole, so that they can be copied.
        text = textwrap.fill(text, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
    click.echo(text, err=True)


def with_format(options: Schema) -> Schema:
    """Returns the options with their format settled. It refuses, before the model is read, what cannot be written."""
    if "format" not in options.declared():
        return options
    asked, formats = PlotOptions.of(options), options.declared()["format"].kind.words
    suffix = Path(asked.output or "").suffix.lower()
    if not asked.format and suffix in NOT_TEXT:
        raise InputError(
            f"{asked.output}: --output writes .csv, .json, .jsonl, .parquet or text. For pictures, use --plot."
        )
    extensions = EXTENSIONS | {".md": "markdown"} if "markdown" in formats else EXTENSIONS
    if (form := asked.format or extensions.get(suffix, "table")) not in formats:
        raise InputError(f"{asked.output}: this command does not write {form}. Use one of: {listed(formats)}.")
    if form == "parquet" and str(asked.output or "-") == "-" and sys.stdout.isatty():
        raise InputError("Parquet is not text. Give --output FILE, or a pipe.")
    if asked.plot is not None:
        with located(asked.plot):
            choose("kind of picture", asked.plot.suffix, PICTURES)
            import_extra("matplotlib", "plot")
    return options.of(options, format=form)


def rows_in_full(options: InputOptions) -> int:
    return CHOSEN_ROWS_IN_FULL if options.rows else ROWS_IN_FULL


class Output:
    """Making it refuses a bad destination, before the work begins."""

    def __init__(self, options: Options, sources: list[Path], *others: Path | None) -> None:
        """`sources` grows as the run opens its files. `others` are further destinations."""
        asked, display = PlotOptions.of(options), vars(options).get("progress")
        self._sources, self._strict, self._progress = sources, asked.strict, display or ProgressDisplay()
        self.path, self.plot = None if str(asked.output) == "-" else asked.output, asked.plot
        self.format = asked.format or "table"
        self._paths = [path for path in (self.path, self.plot, *others) if path is not None]
        # Without a gate or a picture, `| head` ends the run, with the verdict so far.
        self._needs_every_row = self._strict or "tolerance" in options.given() or self.plot is not None
        for n, path in enumerate(self._paths):
            refuse_overwriting(path, sources)
            refuse_read_only(path)
            if not path.parent.is_dir():
                raise InputError(f"{path}: cannot be written, since its folder does not exist. Create it first.")
            if path.resolve() in map(Path.resolve, self._paths[:n]):
                raise InputError(f"{path}: is named for two outputs. Give each its own file.")

    def write_beside(self, path: Path | None, render: Callable[[], bytes]) -> None:
        """Writes a second output, if it was asked for."""
        if path is not None:
            with writing(path) as file:
                file.write(render())

    def write_plot(self, draw: Callable[[], Any]) -> None:
        if self.plot is None:
            return
        from nexplain_cli.render.plots.canvas import drawn

        refuse_overwriting(self.plot, self._sources)  # again, since a table's images are known only once it is read
        picture, lacks_characters = drawn(draw, self.plot.suffix.lower()[1:])
        self.write_beside(self.plot, lambda: picture)
        if lacks_characters:
            say("Note", f"{self.plot}: its font lacks some characters of your names. An .svg keeps them.")

    def write_result(self, table: Callable[[], Iterable[bytes]], document: Callable[[], "Document"]) -> None:
        from nexplain_cli.render.files import document_file

        self.write(table if self.format == "table" else lambda: document_file(document(), self.format))

    def write(self, render: Callable[[], Iterable[bytes]]) -> None:
        for path in self._paths:
            refuse_overwriting(path, self._sources)  # again, since the work so far may have opened more
        with writing(self.path) as file:
            (write_behind if is_on_disk(file) else self._stream)(file, render())
        self._progress.clear()

    def _stream(self, file: BinaryIO, chunks: Iterable[bytes]) -> None:
        for chunk in chunks:
            if file.isatty():
                self._progress.clear()
            file.write(chunk)
            if reader_has_gone(file) and not self._needs_every_row:
                break

    def screen(self) -> "Screen":
        from nexplain_cli.render.tables.page import Screen

        if self.path is not None:
            return Screen()
        width = shutil.get_terminal_size().columns
        return Screen(max(60, width), sys.stdout.isatty(), sys.stdout.encoding)

    def exit_status(self, failure: str | None, warnings: Iterable["Diagnostic"]) -> int:
        warned = False
        for warning in warnings:
            say("Warning" + warning.rows_in_words, warning.message)
            warned = True
        if failure is None and warned and self._strict:
            failure = "--strict makes a warning fail the run."
        if failure is not None:
            say("Failed", failure)
        return int(failure is not None)
