"""Each side's decisions, at its own threshold, and those that differ."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, zip_longest

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.results.comparison import Flips
from nexplain_cli.core.results.records import Record
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows, in_blocks
from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.blocks import SORTED_ROWS, by_size, in_parallel, rows_at_once
from nexplain_cli.methods.comparison.matching import Translation

EXAMPLES = 4


def decisions(model: Model, rows: Rows) -> Array:
    """Returns whether each row is given each class or label, as (rows, classes)."""

    def decide(sized: Model, alike: Rows) -> Array:
        head = sized.head
        logits = sized.run(head.logit_network, alike, keep=()).output
        if head.task == "multilabel":
            return head.winners(logits)
        return np.asarray(head.predicted(logits)[:, None] == np.arange(len(head.classes)))

    found, order = by_size(model, rows, lambda sized: (lambda alike: decide(sized, alike), rows_at_once(sized.graph)))
    return np.concatenate(found)[order]


def _blocks(model: Model, rows: RowStore) -> Iterator[Rows]:
    return in_blocks(rows, SORTED_ROWS if model.resize else rows_at_once(model.graph))


def rates_of(model: Model, rows: RowStore) -> dict[str, float]:
    """Returns the share of the rows that get each class or label. A model that decides nothing has none."""
    if not model.head.has_logits:
        return {}
    counts = np.sum(list(in_parallel(lambda block: decisions(model, block).sum(axis=0), _blocks(model, rows))), axis=0)
    return dict(zip(model.head.classes, (counts / len(rows)).tolist(), strict=True))


class Flipping:
    """The decisions of two models on the same rows, which the new one has read."""

    def __init__(self, old: Model, new: Model, rows: RowStore) -> None:
        classes, for_old = np.array(new.head.classes, object), Translation(new.schema, old.schema, "the old model")
        order = list(map(old.head.classes.index, classes))

        def decide(block: Rows) -> tuple[Rows, Array]:
            return block, np.stack([decisions(old, for_old(block))[:, order], decisions(new, block)], axis=1)

        self._numbers: list[int] = []
        self._counts, self._total = Counter[tuple[str, str]](), len(rows)
        self._firsts: dict[tuple[str, str], list[Rows]] = {}
        given = np.zeros((2, len(classes)))
        for block, both in in_parallel(decide, _blocks(new, rows)):
            given += both.sum(axis=0)
            places = np.flatnonzero((both[:, 0] != both[:, 1]).any(axis=1))
            self._numbers += block.numbers[places].tolist()
            kinds, which = np.unique(both[places], axis=0, return_inverse=True)
            for number, (before, after) in enumerate(kinds):
                direction = " + ".join(classes[before]) or "none", " + ".join(classes[after]) or "none"
                own, firsts = places[which.ravel() == number], self._firsts.setdefault(direction, [])
                self._counts[direction] += len(own)
                firsts += block.take(own[: EXAMPLES - len(firsts)]).split(1)
        self.rates = [dict(zip(classes, side.tolist(), strict=True)) for side in given / len(rows)]

    @property
    def flips(self) -> Flips:
        directions: list[Record] = [
            {"from": before, "to": after, "count": count} for (before, after), count in self._counts.most_common()
        ]
        return Flips(len(self._numbers), len(self._numbers) / self._total, self._numbers, directions)

    def examples(self, target: str) -> list[tuple[tuple[str, str], Rows]]:
        """Returns the first rows of each direction in turn. Only flips from or to `target` serve, if there are any."""
        directions = [direction for direction, _ in self._counts.most_common()]
        own = [each for each in directions if len({target in side.split(" + ") for side in each}) > 1] or directions
        turns = zip_longest(*([(each, row) for row in self._firsts[each]] for each in own))
        return list(islice(filter(None, chain.from_iterable(turns)), EXAMPLES))
