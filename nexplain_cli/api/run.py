"""What every command starts from, at a terminal or in a program: its model and its tables, opened."""

import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import wraps
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from nexplain_cli.api.datasets import Dataset, Input
from nexplain_cli.api.loading import ModelLike, read_any_model, refuse_unused_hints
from nexplain_cli.core.answering import refuse_language_model
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.result import Origin, Result
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, listed, located, option, quoted, warn_caller
from nexplain_cli.methods.blocks import ending_threads
from nexplain_cli.methods.cost import Progress, no_progress
from nexplain_cli.methods.features.baselines import Baselines, baseline_words
from nexplain_cli.options.inputs import InputOptions, RunOptions
from nexplain_cli.options.kinds import GivenColumn
from nexplain_cli.options.schema import Options
from nexplain_cli.readers.digests import model_sha256
from nexplain_cli.readers.inputs.adapting import with_input_options
from nexplain_cli.readers.inputs.partners import embeddings, reader_of_one
from nexplain_cli.readers.inputs.series import as_forecaster, open_rows
from nexplain_cli.readers.inputs.sources import source_of
from nexplain_cli.readers.inputs.texts import with_context
from nexplain_cli.readers.tables.cells import LevelReader
from nexplain_cli.readers.tables.columns import TableOptions
from nexplain_cli.readers.tables.frames import column_names, index_of
from nexplain_cli.readers.tables.groups import GroupColumn
from nexplain_cli.readers.tables.images import ImagePaths
from nexplain_cli.readers.tables.selection import parse_changes, parse_rows
from nexplain_cli.render.progress import ProgressDisplay

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")
if TYPE_CHECKING:  # It imports every other result, which would slow each short run.
    from nexplain_cli.core.results.report import Report

Delivered = TypeVar("Delivered", bound="Result | Report")
NEED_ONE_OUTPUT = ("convert", "counterfactual", "dependence", "evaluate", "example-importance")
NEED_LABELS = ("permutation", "influence", "leave-one-out", "margin", "tracin")
NEED_NO_POSITIONS = {*NEED_ONE_OUTPUT, "check", "explore", "report"} - {"convert"}


def takes(schema: type[Options]) -> Callable[[Callable[Parameters, Returned]], Callable[Parameters, Returned]]:
    """Makes a function public: its signature and help list the schema's keywords, and no thread outlives its call."""

    def decorate(function: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
        @wraps(function)
        def public(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Returned:
            with ending_threads():
                return function(*arguments, **keywords)

        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        names = {key: name for key, name in schema.keywords().items() if key not in ("model", *signature.parameters)}
        keywords = [
            inspect.Parameter(keyword, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=field.type)
            for keyword, name in names.items()
            if (field := schema.__dataclass_fields__[name])
        ]
        described = (f"{key}: {schema.declared()[name].described(lists_words=True)}" for key, name in names.items())
        public.__doc__ = "\n".join([f"{inspect.getdoc(function)}\n\nKeywords:", *described])
        vars(public)["__signature__"] = signature.replace(parameters=[*own, *keywords])
        return public

    return decorate


@contextmanager
def open_run(options: Options, **how: Any) -> Iterator["Run"]:
    """Takes the keywords of `Run`, and closes its tables at the end."""
    with ExitStack() as stack:
        yield Run(options, stack, **how)


class Notices:
    """Keeps each notice, and passes it on once."""

    def __init__(self, notify: Callable[[str], None] | None) -> None:
        self._notify = notify
        self.said: list[str] = []

    def __call__(self, notice: str) -> None:
        if notice not in self.said:
            self.said.append(notice)
            if self._notify:
                self._notify(notice)


class Run:
    """Making it reads the model and the tables' headers, so `model` is final. It neither prints nor exits."""

    input: Input  # of a command that has one

    def __init__(
        self,
        command: Options,
        stack: ExitStack,
        every_head: bool = False,
        reads_input: bool = True,
        groups: Sequence[str] = (),
        texts: Sequence[str] = (),
    ) -> None:
        """`groups` are columns to read as text, beside that of `group_by`. `texts` come with them, as written."""
        refuse_unused_hints(command.given())
        options, files = with_context(RunOptions.of(command))
        self.options = options
        self.notify, self._stack = Notices(options.notify), stack
        self._doubts: list[str] = []
        self._named_by: str | None = None  # the table whose header names the features, if the model does not
        self.progress = _progress(options.progress, stack)
        self.files = [options.config, *files] if options.config else files  # all that the run has read so far
        self.datasets: dict[tuple[str, object], Dataset] = {}  # by the argument that gave each, and its value
        groups = [name for name in (options.group_by, *groups, *texts) if name is not None]
        self._groups, self._texts = tuple(dict.fromkeys(groups)), texts
        in_table = tuple(name for name in self._groups if not isinstance(name, GivenColumn))
        self.table_options = TableOptions.of(options, groups=in_table)
        whole = read_any_model(options.weights, options)
        if (name := getattr(command, "command", None)) in NEED_ONE_OUTPUT:
            refuse_language_model(whole, name)
        self.every_head = whole.heads  # unless one was chosen by name
        self.model = with_input_options(whole if every_head else whole.choose_head(None), options)
        if name in NEED_NO_POSITIONS and self.model.head.class_axis is not None:
            other = "" if self.model.head.output_names else f", or take it whole with {option('task', 'encoder')}"
            raise InputError(
                f"{name} needs one output for a row, and this {self.model.task} model has one for each position. Use "
                f"feature-importance, contrib or predict{other}."
            )
        self._note(options.weights, self.model, self.model.assumptions)
        self._data = None
        if reads_input and isinstance(command, InputOptions):
            self._data = self._first(options.input, option("text") if options.text else "data", options.labels)
        if options.train is None and options.train_labels is not None:
            raise InputError(
                f"{option('train_labels')} are of the training rows. Give {option('train')} too.", "train_labels"
            )
        self.train = None if options.train is None else self._first(options.train, "train", options.train_labels)
        if self.train:
            self.train.table.is_training = True
        if self._data:
            self.input = self._input(self._data)
            if (name == "evaluate" and self.train) or options.method in NEED_LABELS:
                self.input.require_labels()
        self.similar_to = self._similar_row()
        if options.old_input is None:  # Otherwise this waits for the old rows, which alone may have labels.
            self._check_columns_exist()

    def open(self, given: Any, name: str) -> Dataset:
        """Returns a further table, such as a baseline's. `name` is the argument that gave it."""
        return self.datasets.get(_key(given, name)) or self._open(self.model, given, name)[1]

    def other_model(self, given: ModelLike, is_checkpoint: bool = False) -> Model:
        options = self.options
        if options.head is None and isinstance(options.weights, Model):
            options = replace(options, head=options.weights.settings.get("head"))
        name = option("checkpoint" if is_checkpoint else "compare")
        with nullcontext() if isinstance(given, str | PathLike) else located(name):
            model = read_any_model(given, options)
        model = with_input_options(model.choose_head(None), self.options)
        if any(each.table.columns.foreseen for each in self.datasets.values()):
            model = as_forecaster(model)
        # A checkpoint takes its activations from the model, so none are assumed.
        self._note(given, model, [each for each in model.assumptions if not (is_checkpoint and "activation" in each)])
        return model

    def digests(self) -> dict[str, str | None]:
        """Returns the hashes for a result's settings. That of a pipe is known only once it has been read."""
        files = self.model.files
        digests = {"model_sha256": self.model.sha256 or (model_sha256(files) if files else None)}
        if self._data:
            digests["input_sha256"] = self._data.source.sha256(self._data.table, self.options.rows is not None)
        return digests

    def doubt(self, notice: str) -> None:
        """Gives a notice that a program must not miss, and so also gets as a warning."""
        self.notify(notice)
        self._doubts.append(notice)

    def delivered(self, result: Delivered, failure: str | None = None, **more: Any) -> Delivered:
        """Returns a result as a program gets it. Its warnings, and any failure, go through Python's `warnings` too."""
        warnings = (each.message + each.rows_in_words for each in result.warnings)
        for message in [*self._doubts, *warnings, *filter(None, [failure])]:
            warn_caller(message)
        options = self.options
        data = options.input if self._data else options.train
        is_cut = options.window is not None or options.sequence is not None
        index = None if is_cut else index_of(data, is_one_row=self.model.schema.numeric)
        files, notices = tuple(map(Path.absolute, self.files)), tuple(self.notify.said)
        return replace(result, origin=Origin(self.digests(), files, index, column_names(data), notices), **more)

    def _note(self, given: ModelLike, model: Model, assumptions: Sequence[str]) -> None:
        self.files += model.files + model.network_files
        for assumption in assumptions:
            self.notify(f"{given}: {assumption}" if isinstance(given, str | PathLike) else assumption)

    def _open(self, model: Model, given: Any, name: str, labels: Any = None) -> tuple[Model, Dataset]:
        source = source_of(given, model, name, labels)
        if Path("-") in source.files and Path("-") in self.files:
            raise InputError("standard input can hold only one table. Give the other as a file.")
        model, table = open_rows(source, model, self.table_options, self.options)
        self._stack.callback(table.close)
        if self._named_by and table.columns.features != sorted(table.columns.features):
            raise InputError(
                f"{table.name}: has its columns in another order than {self._named_by}, and the model does not name "
                "its features. Put both in the order that it was trained on, or name them in a model file."
            )
        self.files += source.files
        if isinstance(table, ImagePaths):
            table.files = self.files
        for notice in table.notices:
            self.notify(notice)
        table.notify = self.notify
        dataset = self.datasets[_key(given, name)] = Dataset(source, table, self.progress)
        return model, dataset

    def _first(self, given: Any, name: str, labels: Any) -> Dataset:
        """Opens the input or the training rows. The first one's header names the features of a model that has none."""
        was_named = self.model.schema.named
        model, dataset = self._open(self.model, given, name, labels)
        self.model = model.with_names(dataset.table.columns.names) if len(self.datasets) == 1 else model
        if self.model.schema.named and not was_named:
            self._named_by = dataset.table.name
        return dataset

    def _input(self, dataset: Dataset) -> Input:
        options, schema, notify = self.options, self.model.schema, self.notify
        levels = LevelReader(schema, lambda notice: notify(f"{option('set')}: {notice}"))
        changes = parse_changes(options.set, schema, options.decimal, levels)
        if changes:
            written = {schema.columns[n]: schema.written(n, value) for n, value in sorted(changes.items())}
            words = [f"{name}={'' if value is None else value}" for name, value in written.items()]
            self._record("set", words if self.model.medium.has_free_columns else list(options.set))
        groups = [GroupColumn(name, dataset.table, schema, notify, name in self._texts) for name in self._groups]
        return Input(dataset, None if options.rows is None else parse_rows(options.rows), changes, groups)

    def _similar_row(self) -> Rows | Array | None:
        """Returns the row or, if the model's partner reads it, its embedding."""
        if (given := self.options.similar_to) is None:
            return None
        is_own = (reader := reader_of_one(self.model, given)) is self.model
        if not is_own and self.options.layer is not None:
            raise InputError(f"an image and a text meet only at the outputs. Leave out {option('layer')}.", "layer")
        dataset = self._open(reader, given, option("similar_to"))[1]
        row = next(dataset.table.blocks([range(1)])).take(slice(1))
        for warning in reader.medium.warnings(row):
            self.notify(f"{option('similar_to')}: {warning.message}")
        is_text = isinstance(given, str) and not dataset.source.files
        self._record("similar_to", given if is_text else dataset.source.title)
        return row if is_own else embeddings(reader, row)

    def _record(self, setting: str, value: object) -> None:
        self.model = replace(self.model, settings={**self.model.settings, setting: value})

    def _check_columns_exist(self) -> None:
        """A column that an option names must be in some table. A baseline's is opened only if it has to be."""
        # In Python, a list of pairs takes its two names from `text_column`.
        texts = self.options.text_column if any(each.source.files for each in self.datasets.values()) else ()
        baseline = named_baseline(self.options.baseline, self.model)
        is_table = not isinstance(baseline, str | Baselines | None)
        for name in (*self.table_options.set_aside, *texts) if self.datasets else ():
            if any(name in each.table.columns.found for each in self.datasets.values()):
                continue
            if is_table and name in self.open(baseline, "baseline").table.columns.found:
                continue
            tables = [each.table for each in self.datasets.values()]
            header = next((table.columns.header for table in tables if table.columns.header), None)
            named = (
                option("text_column") if name in texts else f"{option('id')}, {option('label')} and {option('ignore')}"
            )
            found = f"the columns are: {listed(header, 12)}" if header else "it is read as bare texts"
            raise InputError(
                f"{' or '.join(table.name for table in tables)}: has no column {quoted(name)}. Check {named}; {found}."
            )


def named_baseline(given: Any, model: Model) -> Any:
    """Returns what the option or else the model names, if anything. Text is a word, or has become a path."""
    if given is None or (isinstance(given, str) and not given):
        return model.baseline if isinstance(model.baseline, str | Path) else None
    if not isinstance(given, str):
        return given
    # A word that this model does not know may be a file's name.
    is_word = given.lower() in baseline_words(model) or (given.isalpha() and not os.access(given, os.F_OK))
    return given.lower() if is_word else Path(given)


def _key(given: Any, name: str) -> tuple[str, object]:
    return name, given if isinstance(given, str | Path) else id(given)


def _progress(given: Callable[..., None] | bool | None, stack: ExitStack) -> Progress:
    if given is True:
        stack.callback((given := ProgressDisplay(at_once=True)).clear)
    if isinstance(given, ProgressDisplay):
        return given
    return (lambda stage, done, total: given(stage, int(done), total)) if given else no_progress
