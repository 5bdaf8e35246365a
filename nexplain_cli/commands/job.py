"""One run of a command: its model and its tables, as the shared options describe them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import click

from nexplain_cli.commands.messages import ProgressDisplay, say
from nexplain_cli.commands.output import Output
from nexplain_cli.core.diagnostics import Diagnostic, merge_warnings
from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.errors import InputError, listed, quoted
from nexplain_cli.readers.digests import sha256_of
from nexplain_cli.readers.models.loading import read_model
from nexplain_cli.readers.models.weights.bare import Hints
from nexplain_cli.readers.tables.columns import TableOptions
from nexplain_cli.readers.tables.levels import LevelReader
from nexplain_cli.readers.tables.opening import open_table
from nexplain_cli.readers.tables.selection import parse_changes, parse_rows, select_rows, with_changes
from nexplain_cli.readers.tables.table import Table

MOST_HASHED_FOR_SOME_ROWS = 1 << 30  # bytes; a look at a few rows must not wait for a huge file


class Job:
    def __init__(self, options: Mapping[str, Any], announce: bool = True, every_head: bool = False) -> None:
        self.options = options
        self.progress = ProgressDisplay()
        click.get_current_context().call_on_close(self.progress.clear)
        self.sources: list[Path] = [options["config"]] if options.get("config") else []
        self._tables: list[Table] = []
        self._input: Table | None = None
        self._announce, self._every_head = announce, every_head
        self.out = Output(options, self.sources, self.progress, self.check_columns_exist)
        self.model = self.load(options["weights"])

    @property
    def warnings(self) -> tuple[Diagnostic, ...]:
        """About every table opened here, as far as it has been read."""
        return merge_warnings([warning for table in self._tables for warning in table.warnings])

    def digests(self) -> dict[str, str | None]:
        """For `settings` in JSON. Ask once the rows are read: a pipe's is known only at its end."""
        digests: dict[str, str | None] = {"model_sha256": sha256_of(self.model.files)}
        if self._input is not None:
            path = self.options["input"]
            if (pipe := self._input.pipe) is not None:
                digests["input_sha256"] = pipe.sha256
            elif self.options.get("rows") is not None and path.stat().st_size > MOST_HASHED_FOR_SOME_ROWS:
                digests["input_sha256"] = None
            else:
                digests["input_sha256"] = sha256_of([path])
        return digests

    def load(self, path: Path) -> Model:
        return self._load(path, lambda assumption: self._announce)

    def load_checkpoint(self, path: Path) -> Model:
        """It takes its activations from the model, so none are assumed."""
        return self._load(path, lambda assumption: "activation" not in assumption)

    def _load(self, path: Path, is_news: Callable[[str], bool]) -> Model:
        hints = Hints(self.options["activation"], self.options["output_activation"], self.options["layout"])
        model = read_model(path, hints, self.options["task"], self.options.get("dtype"), self.options["head"])
        model = model if self._every_head else model.choose_head(None)
        self.sources += model.files
        for assumption in filter(is_news, model.assumptions):
            say("Note", f"{path}: {assumption}")
        return model

    def training_rows(self) -> RowStore:
        table = self.open(self.options["train"])
        self.check_columns_exist()
        return self.store(table)

    @cached_property
    def table_options(self) -> TableOptions:
        return TableOptions(
            *(self.options[key] for key in ("delimiter", "decimal", "encoding", "header", "id", "label", "ignore"))
        )

    def open(self, path: Path) -> Table:
        """The first table with a header names the features of a model that has no names."""
        if str(path) == "-" and path in self.sources:
            raise InputError("standard input can hold only one table. Give the other as a file.")
        table = open_table(path, self.model.layout, self.table_options)
        click.get_current_context().call_on_close(table.close)
        if not self._tables:
            self.model = self.model.with_names(table.columns.names)
            if self.options.get("set"):
                self.model = replace(self.model, settings={**self.model.settings, "set": self._changes_in_words()})
        self.sources.append(path)
        self._tables.append(table)
        if path == self.options.get("input"):
            self._input = self._input or table
        for notice in table.notices:
            say("Note", notice)
        table.notify = partial(say, "Note")
        return table

    def store(self, table: Table) -> RowStore:
        def read() -> Iterator[Rows]:
            for rows in table.blocks():
                self.progress(f"reading {Path(table.name).name}", int(rows.numbers[-1]) + 1, table.estimated_rows())
                yield rows

        return RowStore(read())

    def changes(self) -> dict[int, float]:
        return parse_changes(self.options["set"], self.model.layout, self.options["decimal"], self._set_levels)

    @cached_property
    def _set_levels(self) -> LevelReader:
        return LevelReader(self.model.layout, lambda notice: say("Note", f"--set: {notice}"))

    def _changes_in_words(self) -> list[str]:
        layout, changes = self.model.layout, sorted(self.changes().items())
        values = [layout.categories[n].levels[int(value)] if n in layout.categories else value for n, value in changes]
        return [f"{layout.columns[n]}={value}" for (n, _), value in zip(changes, values, strict=True)]

    def selected(self, table: Table, blocks: Iterable[Rows] | None = None) -> Iterator[Rows]:
        """After `--rows` and `--set`. They carry the warnings of the other tables too, which results rest on."""
        changes = self.changes()
        spans = None if self.options["rows"] is None else parse_rows(self.options["rows"])
        blocks = table.blocks(spans) if blocks is None else blocks
        if spans is not None:
            blocks = select_rows(blocks, spans, table.name)
        return (with_changes(rows, changes).warned(self.warnings) for rows in blocks)

    def expected_rows(self, table: Table) -> int | None:
        if self.options["rows"] is not None:
            return sum(map(len, parse_rows(self.options["rows"])))
        return table.estimated_rows()

    def check_columns_exist(self) -> None:
        for name in self.table_options.other_columns if self._tables else ():
            if not any(name in table.columns.found for table in self._tables):
                where = " or ".join(table.name for table in self._tables)
                raise InputError(
                    f"{where}: has no column {quoted(name)}. Check --id, --label and --ignore; "
                    f"the columns are: {listed(self._tables[0].columns.header, 12)}."
                )
