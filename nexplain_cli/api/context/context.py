"""One run of a command, for the command line and for Python alike. It neither prints nor exits."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from nexplain_cli.api.context.models import ModelLike, model_of
from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.errors import InputError, listed, located, option, quoted
from nexplain_cli.methods.cost import Progress
from nexplain_cli.readers.digests import model_sha256
from nexplain_cli.readers.inputs.adapting import with_input_options, with_length_options
from nexplain_cli.readers.inputs.series import CUTS, open_rows
from nexplain_cli.readers.inputs.sources import Source, source_of
from nexplain_cli.readers.tables.cells import LevelReader
from nexplain_cli.readers.tables.columns import TableOptions
from nexplain_cli.readers.tables.images import ImagePaths
from nexplain_cli.readers.tables.selection import parse_changes
from nexplain_cli.readers.tables.table import Table

# Every option that a run reads, by its flag's name, and its value when not given.
DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(("weights", "activation", "output_activation", "layout", "head", "task", "dtype", "compare")),
    **dict.fromkeys(("input", "labels", "train", "train_labels", "delimiter", "decimal", "encoding", "header", "id")),
    **dict.fromkeys(("rows", "method", "layer", "target", "versus", "space", "baseline", "samples", "tolerance")),
    **dict.fromkeys(("top", "neighbors", "kernel", "bandwidth", "loss", "parameters", "damping", "solver", "order")),
    **dict.fromkeys(("label", "ignore", "set", "checkpoint", "learning_rate"), ()),
    **dict.fromkeys(("text", "text_column"), ()),
    **dict.fromkeys(("parts", "at", "similar_to")),
    **dict.fromkeys((*CUTS, "footer")),
    **dict.fromkeys(("image_column", "patch", "pixels")),
    "feature": (),
    **dict.fromkeys(("grid", "group_by", "reasons")),
    **dict.fromkeys(("individual", "interactions"), False),
    "refit_steps": None,
    **dict.fromkeys(("beta", "temperature", "views", "train_views")),
    "example": None,
    **dict.fromkeys(("to", "max_changes", "proof_seconds")),
    **dict.fromkeys(("freeze", "only_up", "only_down", "range"), ()),
    "count": 1,
    **dict.fromkeys(("check", "explain")),
    "bias": "separate",
    "trace": False,
    "strict": False,
    "units": False,
    "seed": 0,
}


class Opened(NamedTuple):
    source: Source
    table: Table


class Context:
    model: Model  # from `open_model` on

    def __init__(self, options: Mapping[str, Any], notify: Callable[[str], None], progress: Progress) -> None:
        self.options: dict[str, Any] = {**DEFAULTS, **options}
        self.given = set(options)
        self.notify, self.progress = notify, progress
        self.notices: list[str] = []  # kept for a result in Python
        self.files: list[Path] = []  # all that the run has read so far
        self.opened: list[Opened] = []
        self._input: Opened | None = None
        self._train: RowStore | None = None
        self.train_name = ""
        self.views: dict[str, RowStore] = {}  # by their option, once read
        self._said: set[str] = set()
        self.group_columns: tuple[str, ...] = ()  # to read beside `group_by`; set them before a table is opened

    def close(self) -> None:
        for each in self.opened:
            each.table.close()

    def notify_once(self, notice: str) -> None:
        if notice not in self._said:
            self._said.add(notice)
            self.notify(notice)

    def open_model(self, every_head: bool = False, announce: bool = True) -> None:
        given = self.options["weights"]
        self._whole = with_length_options(model_of(given, self.options), self.options)
        self.model = self._adopt(given, self._whole, every_head, lambda assumption: announce)

    @property
    def with_every_head(self) -> Model:
        """Unless one was chosen by name."""
        return replace(self.model, heads=self._whole.heads)

    def other_model(self, given: ModelLike, is_checkpoint: bool = False) -> Model:
        """A checkpoint takes its activations from the model, so none are assumed."""
        options = self.options
        if options["head"] is None and isinstance(first := options["weights"], Model):
            options = {**options, "head": first.settings.get("head")}
        with (
            nullcontext()
            if isinstance(given, str | PathLike)
            else located(option("checkpoint") if is_checkpoint else option("compare"))
        ):
            model = with_length_options(model_of(given, options), options)
        return self._adopt(given, model, False, lambda assumption: not is_checkpoint or "activation" not in assumption)

    def _adopt(self, given: ModelLike, model: Model, every_head: bool, is_news: Callable[[str], bool]) -> Model:
        model = model if every_head else model.choose_head(None)
        model = with_input_options(model, self.options)
        self.files += model.files
        for assumption in filter(is_news, model.assumptions):
            self.notify(f"{given}: {assumption}" if isinstance(given, str | PathLike) else assumption)
        return model

    def open(self, given: Any, name: str, labels: Any = None) -> Opened:
        """The first table with a header names the features of a model that has no names."""
        source = source_of(given, self.model, name, labels)
        if Path("-") in source.files and Path("-") in self.files:
            raise InputError("standard input can hold only one table. Give the other as a file.")
        self.model, table = open_rows(source, self.model, self.table_options, self.options)
        self.opened.append(Opened(source, table))
        if len(self.opened) == 1:
            self.model = self.model.with_names(table.columns.names)
            if self.options["set"]:
                self.model = replace(self.model, settings={**self.model.settings, "set": self._changes_in_words()})
        self.files += source.files
        if isinstance(table, ImagePaths):
            table.files = self.files
        for notice in table.notices:
            self.notify(notice)
        table.notify = self.notify
        return self.opened[-1]

    def open_input(self) -> Opened:
        self._input = self.open(
            self.options["input"], option("text") if self.options["text"] else "data", self.options["labels"]
        )
        return self._input

    def training_rows(self) -> RowStore:
        if self._train is None:
            opened = self.open(self.options["train"], "train", self.options["train_labels"])
            self.train_name = opened.source.name
            self.check_columns_exist()
            self._train = self.store(opened)
        return self._train

    def similar_row(self) -> Rows | None:
        """The row that `similar_to` gives, which `model` then records. Open the input first."""
        if (given := self.options["similar_to"]) is None:
            return None
        source, table = self.open(given, option("similar_to"))
        row = next(table.blocks([range(1)])).take(slice(1))
        for warning in self.model.medium.warnings(row):
            self.notify(f"{option('similar_to')}: {warning.message}")
        name = given if isinstance(given, str) and not source.files else source.title
        self.model = replace(self.model, settings={**self.model.settings, "similar_to": name})
        return row

    def store(self, opened: Opened, judge: Callable[[Rows], None] | None = None) -> RowStore:
        """`judge` sees the first block, and may refuse the run before the rest is read."""
        source, table = opened

        def read() -> Iterator[Rows]:
            for rows in table.blocks():
                if judge and not rows.numbers[0]:
                    judge(rows)
                self.progress(f"reading {Path(table.name).name}", int(rows.numbers[-1]) + 1, table.estimated_rows())
                yield rows

        return source.store(read())

    def digests(self) -> dict[str, str | None]:
        """For `settings` in JSON. Ask once the rows are read: a pipe's is known only at its end."""
        files = self.model.files
        digests = {"model_sha256": self.model.sha256 or (model_sha256(files) if files else None)}
        if self._input is not None:
            digests["input_sha256"] = self._input.source.sha256(self._input.table, self.options["rows"] is not None)
        return digests

    @cached_property
    def table_options(self) -> TableOptions:
        keys = ("delimiter", "decimal", "encoding", "header", "footer", "id", "label", "ignore", "text_column")
        groups = dict.fromkeys(name for name in (self.options["group_by"], *self.group_columns) if name is not None)
        return replace(TableOptions(*(self.options[key] for key in keys)), groups=tuple(groups))

    def changes(self) -> dict[int, float]:
        return parse_changes(self.options["set"], self.model.schema, self.options["decimal"], self._set_levels)

    @cached_property
    def _set_levels(self) -> LevelReader:
        notify = self.notify
        return LevelReader(self.model.schema, lambda notice: notify(f"{option('set')}: {notice}"))

    def _changes_in_words(self) -> list[str]:
        if (schema := self.model.schema).series:
            return list(self.options["set"])
        written = {schema.columns[n]: schema.written(n, value) for n, value in sorted(self.changes().items())}
        return [f"{name}={'' if value is None else value}" for name, value in written.items()]

    def check_columns_exist(self) -> None:
        tables = [each.table for each in self.opened]
        headers = [table.columns.header for table in tables if table.columns.header]
        # In Python, a list of pairs takes its two names from `text_column`.
        texts = self.table_options.texts if any(each.source.files for each in self.opened) else ()
        for name in (*self.table_options.set_aside, *texts) if tables else ():
            if not any(name in table.columns.found for table in tables):
                flags = (
                    option("text_column")
                    if name in texts
                    else f"{option('id')}, {option('label')} and {option('ignore')}"
                )
                found = f"the columns are: {listed(headers[0], 12)}" if headers else "it is read as bare texts"
                raise InputError(
                    f"{' or '.join(table.name for table in tables)}: has no column {quoted(name)}. "
                    f"Check {flags}; {found}."
                )
