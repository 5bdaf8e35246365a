"""The rows to explain."""

from collections.abc import Iterator
from itertools import chain

from nexplain_cli.api.context.context import Context
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.methods.cost import refuse_hopeless_passes
from nexplain_cli.readers.tables.groups import GroupColumn, with_groups
from nexplain_cli.readers.tables.selection import parse_rows, select_rows, with_changes


class Input:
    """Streamed, unless something asks for the whole of it first."""

    def __init__(self, context: Context) -> None:
        self._context, self._opened = context, context.open_input()
        self.table = self._opened.table
        self._groups = [
            GroupColumn(name, self.table, context.model.schema, context.notify) for name in context.table_options.groups
        ]
        self._stored: RowStore | None = None
        self._started: Iterator[Rows] | None = None

    def all_rows(self) -> RowStore:
        """Before `rows` and `set`."""
        if self._stored is None:
            self._stored = self._context.store(self._opened)
        return self._stored

    def stored_for(self, command: str, passes: int) -> RowStore:
        """`blocks`, for a command that runs the model at least this often on each row. Ask before anything else."""
        model, count = self._context.model, self.expected_rows() or 1
        self._stored = self._context.store(
            self._opened, lambda first: refuse_hopeless_passes(model, first, count, passes, command)
        )
        return RowStore(self.blocks())

    def changed(self) -> RowStore:
        """After `set`, but before `rows`."""
        changes = self._context.changes()
        return RowStore(with_changes(rows, changes) for rows in self.all_rows()) if changes else self.all_rows()

    def blocks(self) -> Iterator[Rows]:
        """After `rows` and `set`, which moves no row to another group."""
        if self._started:
            return self._started
        changes, spans = self._context.changes(), self._spans()
        blocks = self.table.blocks(spans) if self._stored is None else iter(self._stored)
        if spans is not None:
            blocks = select_rows(blocks, spans, self.table.name)
        return (with_changes(with_groups(rows, self._groups), changes) for rows in blocks)

    def first_rows(self) -> Rows:
        """The first of `blocks`, which will still give it. Ask for `all_rows` before, if at all."""
        blocks = self.blocks()
        first = next(blocks)
        if self._stored is None:
            self._started = chain([first], blocks)
        return first

    def expected_rows(self) -> int | None:
        if (spans := self._spans()) is not None:
            return sum(map(len, spans))
        return self.table.estimated_rows() if self._stored is None else len(self._stored)

    def _spans(self) -> list[range] | None:
        rows = self._context.options["rows"]
        return None if rows is None else parse_rows(rows)
