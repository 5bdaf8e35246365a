"""A block of table rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from typing import Any, Self

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.frozen import Frozen


class Rows(Frozen):
    numbers: Array  # each row's place in its table, from 0
    values: Array  # raw, a column per feature column
    ids: Array | None = None  # text
    labels: Array | None = None  # text, a column per label column
    steps: Array | None = None  # for a series: each row's array of its steps' own names
    groups: Array | None = None  # text, a column per column that groups the rows
    views: Array | None = None  # the values of each row's second view, for the contrastive loss
    tokens: Array | None = None  # for a text with parts deleted: what the model reads in place of its values
    spans: Array | None = None  # for a text that is explained at one span: that TextSpan, whose words have no part

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, index: Array | slice) -> Self:
        parts: list[Any] = [None if part is None else part[index] for part in self._parts()]
        return type(self)(*parts)

    def split(self, size: int) -> Iterator[Self]:
        for start in range(0, len(self), size):
            yield self.take(slice(start, start + size))

    @classmethod
    def join(cls, blocks: Sequence[Self]) -> Self:
        if len(blocks) == 1:
            return blocks[0]
        columns = zip(*(block._parts() for block in blocks), strict=True)
        parts: list[Any] = [None if column[0] is None else np.concatenate(column) for column in columns]
        return cls(*parts)

    def _parts(self) -> list[Any]:
        return [getattr(self, part.name) for part in fields(self)]


def by_group(names: Array) -> Iterator[tuple[str, Array]]:
    """Yields each distinct name with its places."""
    codes = {name: code for code, name in enumerate(dict.fromkeys(names.tolist()))}
    coded = np.fromiter(map(codes.__getitem__, names.tolist()), int)
    return ((name, np.flatnonzero(coded == code)) for name, code in codes.items())


def in_blocks(blocks: Iterable[Rows], size: int, join: bool = False) -> Iterator[Rows]:
    """Yields the rows in blocks of at most `size`. With `join`, all but the last have exactly that size."""
    waiting: list[Rows] = []
    count = 0
    for block in blocks:
        waiting.append(block)
        if (count := count + len(block)) >= size or not join:
            joined, left = Rows.join(waiting), count % size if join else 0
            yield from joined.take(slice(count - left)).split(size)
            waiting, count = [joined.take(slice(count - left, None))] if left else [], left
    if waiting:
        yield Rows.join(waiting)
