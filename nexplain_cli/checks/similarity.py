"""Similarity rates: how often the most and the least important training rows share the explained row's label."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.names import is_number, plain
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, option
from nexplain_cli.methods.examples.finder import Finder, joined_labels
from nexplain_cli.methods.examples.loss.finder import LossFinder
from nexplain_cli.methods.loss import class_indices
from nexplain_cli.methods.prediction import predictions

MOST_SCORES_HELD = 4_000_000


def query_blocks(queries: RowStore, *finders: Finder) -> Iterator[Rows]:
    largest = min(MOST_SCORES_HELD // len(finders[0].train), *(finder.block_size() for finder in finders))
    return queries.blocks(max(1, largest))


def label_keys(model: Model, rows: Rows) -> Array:
    """Returns keys that are equal where labels mean the same. A row without one takes its predicted class."""
    if model.task == "classifier" and rows.labels is None:
        classes = np.concatenate([np.asarray(block.classes) for block in predictions(model, [rows])])
        rows = replace(rows, labels=classes[:, None])
    if rows.labels is None:
        raise InputError(f"its rows have no labels to compare. Name their column with {option('label')}.")
    if model.task == "classifier" and model.head.output_names and rows.labels.shape[1] == 1:
        return class_indices(model, rows).astype(str)
    if model.task == "classifier" and set(rows.labels[:, 0]) <= set(model.head.classes):
        return np.array([str(float(model.head.classes.index(label))) for label in rows.labels[:, 0]])
    texts = np.asarray(joined_labels(rows)).tolist()
    return np.array([str(float(text)) if is_number(text) else plain(text) for text in texts])


def similarity_rates(finder: Finder, queries: Rows, same: Array, count: int) -> tuple[Array, Array]:
    """Returns for each query the share of `same` labels among its most, and its least, important rows."""
    scores = finder.every_score(queries)
    # A row without weight is not among the most important, however few have any.
    counts = (
        np.full(len(scores), count) if isinstance(finder, LossFinder) else np.minimum((scores > 0).sum(axis=1), count)
    )
    return _share_of_lowest(-scores, same, counts), _share_of_lowest(scores, same, np.full(len(scores), count))


def _share_of_lowest(keys: Array, same: Array, counts: Array) -> Array:
    """Returns the share of `same` among each line's lowest keys. Rows that tie share the last places equally."""
    lowest = np.sort(np.partition(keys, counts.max() - 1, axis=1)[:, : counts.max()], axis=1)
    bar = np.take_along_axis(lowest, counts[:, None] - 1, axis=1)
    sure, tied = keys < bar, keys == bar
    places_left = counts - sure.sum(axis=1)
    return ((sure & same).sum(axis=1) + places_left * (tied & same).sum(axis=1) / tied.sum(axis=1)) / counts
