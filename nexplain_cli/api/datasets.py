"""A run's tables once they are open, and the rows that it explains."""

from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.errors import InputError
from nexplain_cli.methods.cost import Progress, refuse_hopeless_passes
from nexplain_cli.readers.inputs.sources import Source
from nexplain_cli.readers.tables.groups import GroupColumn, with_groups
from nexplain_cli.readers.tables.selection import select_rows, with_changes
from nexplain_cli.readers.tables.series import with_futures
from nexplain_cli.readers.tables.table import Table


class Dataset:
    """An open table. It is read once, and then kept."""

    def __init__(self, source: Source, table: Table, progress: Progress) -> None:
        self.source, self.table, self._progress = source, table, progress
        self.stored: RowStore | None = None
        self._refusal: InputError | None = None

    def rows(self, judge: Callable[[Rows], None] | None = None) -> RowStore:
        """Returns all the rows. `judge` sees the first block, and may refuse the run before the rest is read."""
        if self._refusal:  # Reading on from where it failed would give only some of the rows.
            raise self._refusal
        if self.stored is None:
            try:
                self.stored = self.source.store(self._read(judge))
            except InputError as error:
                self._refusal = error
                raise
        elif judge:
            judge(next(iter(self.stored)))
        return self.stored

    def _read(self, judge: Callable[[Rows], None] | None) -> Iterator[Rows]:
        for rows in self.table.blocks():
            if judge and not rows.numbers[0]:
                judge(rows)
            stage = f"reading {Path(self.table.name).name}"
            self._progress(stage, int(rows.numbers[-1]) + 1, self.table.estimated_rows())
            yield rows


class Input:
    """The rows to explain. They are streamed, unless something has asked for all of them."""

    def __init__(
        self, dataset: Dataset, spans: list[range] | None, changes: dict[int, float], groups: list[GroupColumn]
    ) -> None:
        self.dataset, self.table, self.changes = dataset, dataset.table, changes
        self._spans, self._groups = spans, groups
        self._started: Iterator[Rows] | None = None
        self._needs_futures = False

    def require_labels(self) -> None:
        """Leaves out the windows of a forecast that have no future. The others keep their numbers."""
        self._needs_futures = bool(self.table.columns.foreseen)

    def all_rows(self) -> RowStore:
        """Returns the rows as the table has them, before `rows` and `set`."""
        assert self._started is None, "the input is being streamed"
        return self.dataset.rows()

    def changed(self) -> RowStore:
        """Returns the rows after `set`, but before `rows`."""
        whole = self.all_rows()
        return RowStore(with_changes(rows, self.changes) for rows in whole) if self.changes else whole

    def chosen(self) -> RowStore:
        """Returns `blocks`, kept."""
        whole = self.all_rows()
        return RowStore(self.blocks()) if self._spans or self.changes or self._groups or self._needs_futures else whole

    def chosen_for(self, model: Model, command: str, passes: int) -> RowStore:
        """Returns `chosen`, unless running the model so often on each row would take too long."""
        self.dataset.rows(lambda rows: refuse_hopeless_passes(model, rows, self.expected_rows() or 1, passes, command))
        return self.chosen()

    def blocks(self) -> Iterator[Rows]:
        """Returns the rows after `rows` and `set`, which moves no row to another group."""
        if self._started:
            return self._started
        for column in self._groups:
            column.settle(self.dataset.rows)
        stored = self.dataset.stored
        blocks = self.table.blocks(self._spans) if stored is None else iter(stored)
        if self._spans is not None:
            blocks = select_rows(blocks, self._spans, self.table.name)
        if self._needs_futures:
            blocks = with_futures(blocks, self.table)
        changes, groups = self.changes, self._groups  # a cycle would keep the rows until the next collection
        return (with_changes(with_groups(rows, groups), changes) for rows in blocks)

    def first_rows(self) -> Rows:
        """Returns the first of `blocks`, which will still give it."""
        blocks = self.blocks()
        first = next(blocks)
        if self.dataset.stored is None:
            self._started = chain([first], blocks)
        return first

    def expected_rows(self) -> int | None:
        if self._spans is not None:
            return sum(map(len, self._spans))
        return self.table.estimated_rows() if self.dataset.stored is None else len(self.dataset.stored)
