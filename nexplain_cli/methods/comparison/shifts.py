"""The shift in a mean output, split among the features by two explainers with one target and one baseline."""

from collections.abc import Sequence

import numpy as np

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.comparison import Completeness
from nexplain_cli.core.results.records import Record
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows, in_blocks
from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.blocks import in_parallel
from nexplain_cli.methods.comparison.matching import Translation
from nexplain_cli.methods.cost import Advance
from nexplain_cli.methods.explainer import Explainer

LEADING_FEATURES = 3  # of an example
ROUNDINGS = 64


class Sums:
    """One side's explanations, added up in constant memory."""

    def __init__(self, explainer: Explainer) -> None:
        self.explainer, self.totals = explainer, Totals(explainer.metadata)
        self.names: Sequence[str] = ()
        self._sums: Array | float = 0.0

    def add(self, block: Attributions) -> None:
        self.totals.check(block)
        self.names = self.names or block.names()
        sums = (block.values, block.bases, block.allowance(self.explainer.tolerance), block.scores)
        self._sums = self._sums + np.hstack([each.sum(axis=0, dtype=float) for each in sums])

    @property
    def means(self) -> Array:
        """The mean value, base and allowed residual, and then each mean score."""
        return np.asarray(self._sums) / self.totals.count


class Shifts:
    """One of `on_same_rows` and `on_other_rows` does the work. Arrays follow the new side's `names`."""

    def __init__(self, old: Explainer, new: Explainer, advance: Advance) -> None:
        self.old, self.new, self._advance = Sums(old), Sums(new), advance
        self._for_old = Translation(new.model.schema, old.model.schema, "the old model")

    def on_same_rows(self, rows: RowStore) -> Array:
        """Returns the mean absolute change of each feature's score, over rows that the new model has read."""
        size, changes = max(side.explainer.block_size() for side in (self.old, self.new)), np.zeros(1)
        for before, after in in_parallel(self._explain, in_blocks(rows, size)):
            self.old.add(before)
            self.new.add(after)
            changes = changes + abs(after.scores - before.scores[:, self._order]).sum(axis=0, dtype=float)
        return changes / len(rows)

    def on_other_rows(self, old_rows: RowStore, new_rows: RowStore) -> None:
        for side, rows in ((self.old, old_rows), (self.new, new_rows)):
            for block in side.explainer.stream(rows, self._advance):
                side.add(block)

    def _explain(self, rows: Rows) -> tuple[Attributions, Attributions]:
        """Each side cuts the rows into its own blocks, since trees take many at once and Shapley's coalitions few."""
        before, after = (
            Attributions.join(list(side.explainer.stream([own], self._advance)))
            for side, own in ((self.old, self._for_old(rows)), (self.new, rows))
        )
        return before, after

    @property
    def _order(self) -> list[int]:
        """The old side's place of each feature. The variables of a series that has no names go in order."""
        places = {name: place for place, name in enumerate(self.old.names)}
        return [places.get(name, place) for place, name in enumerate(self.new.names)]

    @property
    def by_feature(self) -> Array:
        return self.new.means[3:] - self.old.means[3:][self._order]

    @property
    def completeness(self) -> Completeness:
        """Values and bases come from passes of the models alone, so nothing makes this sum hold but the scores."""
        sides, (shift, base_shift) = (self.old, self.new), self.new.means[:2] - self.old.means[:2]
        residual, failures = shift - base_shift - self.by_feature.sum(), sum(side.totals.failures for side in sides)
        passed = not failures and abs(residual) <= sum(side.means[2] for side in sides)
        return Completeness(bool(passed), max(side.explainer.tolerance for side in sides), float(residual), failures)

    def examples(self, flipped: Sequence[tuple[tuple[str, str], Rows]]) -> list[Record]:
        """Returns a record for each of these rows, which come with their old and new decisions."""
        if not flipped:
            return []
        directions, each = zip(*flipped, strict=True)
        rows = Rows.join(each)
        before, after = self.old.explainer.explain(self._for_old(rows)), self.new.explainer.explain(rows)
        return list(map(self._example, directions, before, after))

    def _example(self, direction: tuple[str, str], before: Attributions, after: Attributions) -> Record:
        """It lists the features whose scores changed most, of those that changed by more than rounding."""
        changes, schema = after.scores[0] - before.scores[0, self._order], after.metadata.schema
        precision = max(float(np.finfo(each.scores.dtype).eps) for each in (before, after))
        rounding = sum(each.allowance(ROUNDINGS * precision)[0] for each in (before, after))
        features = []
        for place in np.argsort(-abs(changes), kind="stable")[:LEADING_FEATURES].tolist():
            entry = {"feature": self.new.names[place], "change": float(changes[place])}
            if after.features and len(columns := schema.members[place][1]) == 1:
                entry["input"] = schema.written(columns[0], after.inputs.item(0, columns[0]))
            features += [entry] if abs(changes[place]) > rounding else []
        found = {"row": after.rows.item(0), "id": None if after.ids is None else after.ids[0]}
        found |= {"from": direction[0], "to": direction[1], "old": before.values.item(0), "new": after.values.item(0)}
        return found | {"features": features}
