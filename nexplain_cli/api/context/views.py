"""The second views of rows, which the contrastive loss pairs with them by their place."""

import numpy as np

from nexplain_cli.api.context.context import Context
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.errors import InputError, counted
from nexplain_cli.readers.tables.selection import with_changes


def views_of(context: Context, key: str, rows: RowStore, table: str) -> RowStore:
    """`key` is the option that gives them. `set` changes an explained row's view as it does the row."""
    if key not in context.views:
        opened = context.open(context.options[key], key)
        views = context.store(opened)
        _check_pairs(rows, views, table, opened.source.name)
        if key == "views" and (changes := context.changes()):
            views = RowStore(with_changes(block, changes) for block in views)
        context.views[key] = views
    return context.views[key]


def _check_pairs(rows: RowStore, views: RowStore, table: str, name: str) -> None:
    if len(views) != len(rows):
        raise InputError(
            f"{name}: has {counted(len(views), 'row')}, but {table} has {len(rows):,}. "
            "Give a second view of each row, in the same order."
        )
    ours, theirs = ([block.ids for block in store if block.ids is not None] for store in (rows, views))
    if ours and theirs:
        first, second = np.concatenate(ours), np.concatenate(theirs)
        if (first != second).any() and sorted(first) == sorted(second):
            raise InputError(f"{name}: has the ids of {table} in another order. Sort the two alike.")
