"""What is summed over the blocks of a run of `contrib` or `feature-importance`."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from nexplain_cli.core.diagnostics import ROWS_LISTED, Diagnostic, merge_warnings
from nexplain_cli.core.results.explanations import Explanations, either
from nexplain_cli.core.results.metadata import Metadata
from nexplain_cli.core.results.records import write_warnings
from nexplain_cli.core.rows import by_group
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import counted, listed


class Totals:
    """The check and the ranking over any number of blocks, in constant memory.

    Where rows differ in their targets, as in their entities or their answers' sentences, each explanation counts as a
    row of one common target. A mean score then says how much a part supports whatever was explained.
    """

    def __init__(self, metadata: Metadata) -> None:
        self.metadata = metadata
        self.row_count = 0  # The means are over this many `unit`s.
        self.unit = "explanation" if metadata.ragged else "row"
        self.rows_explained = 0
        self.count = 0
        self.failures = 0
        self.failed_rows: list[int] = []
        self.max_residual = 0.0
        self.warnings: tuple[Diagnostic, ...] = ()
        self.targets: list[str] = []
        self._kinds: set[str] = set()
        self.mixed = False  # the rows differ in their target
        self.integral_error = 0.0
        self._parts: dict[str, Array] = {}  # by name: its count, and for each target the sums of scores and of sizes
        self._sums = np.zeros((2, 1, 1))  # of the features' scores and of their sizes, by target
        self.groups: dict[str, Totals] = {}
        self.sides = np.zeros((3, 1))  # by target, the sums of the values, the bases, and the residuals allowed
        self.pair_sums = np.zeros((2, 1, 1, 1))  # of the interactions and of their sizes, by target

    def add(self, block: Explanations) -> None:
        """Takes whole rows. Unless they are ragged, each must have as many explanations as the first."""
        self.check(block)
        if not len(block):
            return
        self._sum(block)
        for name, places in () if block.groups is None else by_group(block.groups):
            self.groups.setdefault(name, Totals(self.metadata))._sum(block.take(places))
        for group in self.groups.values():
            group.mixed = self.mixed

    def _sum(self, block: Explanations) -> None:
        per_row = block.per_row
        self._kinds |= block.kinds
        self.targets = self.targets or block.common_targets[:per_row].tolist()
        self.mixed = self.mixed or (per_row == 1 and bool((block.common_targets != self.targets[0]).any()))
        by_row = block.scores.reshape(len(block) // per_row, per_row, block.scores.shape[1])
        if block.row_parts is None:
            self._sums = self._sums + _sums_and_sizes(by_row)
        else:
            self._add_parts(block.row_parts[::per_row], by_row)
        if "group_by" in self.metadata.settings:
            sides = np.stack([block.values, block.bases, block.allowance(self.metadata.tolerance)])
            self.sides = self.sides + sides.reshape(3, -1, per_row).sum(axis=1, dtype=float)
        if block.interactions is not None:
            pairs = block.interactions.reshape(-1, per_row, *block.interactions.shape[1:])
            self.pair_sums = self.pair_sums + _sums_and_sizes(pairs)
        self.row_count += len(by_row)
        self.rows_explained += len(np.unique(block.rows)) if self.metadata.ragged else len(by_row)

    def check(self, block: Explanations) -> None:
        """Adds a block to the verdict alone, for which its rows may have any targets."""
        self.integral_error = max(self.integral_error, block.integral_error)
        self.count += len(block)
        self.max_residual = max(self.max_residual, float(abs(block.residuals).max(initial=0)))
        self.warnings = merge_warnings([*self.warnings, *block.warnings])
        if block.passed is not None:
            failed = block.rows[~block.passed]
            self.failures += len(failed)
            self.failed_rows = list(dict.fromkeys(self.failed_rows + failed[:ROWS_LISTED].tolist()))[:ROWS_LISTED]

    def _add_parts(self, rows: Array, scores: Array) -> None:
        for parts, own in zip(rows, scores.astype(float), strict=True):
            terms = np.stack([np.ones_like(own), own, abs(own)]).transpose(2, 0, 1)
            add_by_key(self._parts, (part.name for part in parts), terms)

    @property
    def scored(self) -> str:
        """The word for what is ranked."""
        return either(self._kinds)

    @property
    def extent(self) -> str:
        """What the means are over, as in "3 rows"."""
        return counted(self.row_count, self.unit)

    @property
    def has_long_texts(self) -> bool:
        """Whether some rows were scored by sentence because of their length."""
        return bool(self._kinds - {self.metadata.scored})

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the features, or of the parts that have been seen."""
        return tuple(self._parts) if self.metadata.has_parts else self.metadata.schema.reported

    def _totals(self) -> tuple[Array | None, Array, Array]:
        """Returns how often each part came, and the sums of scores and of sizes as (targets, names)."""
        if not self.metadata.has_parts:
            return None, self._sums[0], self._sums[1]
        counts, sums, sizes = np.reshape(list(self._parts.values()), (-1, 3, len(self.targets))).transpose(1, 2, 0)
        return counts[0], sums, sizes

    @property
    def failure(self) -> str | None:
        if not self.failures:
            return None
        return (
            f"{counted(self.failures, 'explanation')} of {self.count:,} did not add up within the tolerance "
            f"(rows {listed(self.failed_rows, 5)}; largest residual {self.max_residual:.2g})."
        )

    def verdict(self) -> dict[str, Any]:
        """Returns the `completeness` and the `warnings` of a record."""
        checked = self.metadata.complete
        completeness = {
            "checked": checked,
            "passed": self.failures == 0 if checked else None,
            "tolerance": self.metadata.tolerance,
            "max_residual": self.max_residual,
        }
        return {"completeness": completeness, "warnings": write_warnings(self.warnings)}

    def means(self) -> Array:
        """Returns the mean scores, as (targets, features)."""
        return self._totals()[1] / self.row_count

    def mean_sizes(self) -> Array:
        """Returns the mean absolute scores, as (targets, features)."""
        _, sums, sizes = self._totals()
        return (abs(sums) if self.metadata.pooled else sizes) / self.row_count

    def rankings(self) -> list[list[dict[str, Any]]]:
        """Returns one ranking per target, largest first."""
        if not self.row_count:
            return []
        counts, rankings = self._totals()[0], []
        for target, means, sizes in zip(self.targets, self.means(), self.mean_sizes(), strict=True):
            lines, total = zip(self.names, means, sizes, strict=True), sizes.sum()
            ranking = [{"feature": name, **self._entry(target, mean, size, total)} for name, mean, size in lines]
            for entry, mean, count in () if counts is None else zip(ranking, means, counts, strict=True):
                entry["count"] = int(count)
                if self.metadata.parts_vary:
                    entry["mean_when_present"] = None if self.mixed else float(mean * self.row_count / count)
            rankings.append([ranking[n] for n in np.argsort(-sizes, kind="stable")])
        return rankings

    def _entry(self, target: str, mean: float, size: float, total: float) -> dict[str, Any]:
        return {
            "target": "predicted" if self.mixed else target,
            "mean_abs": float(size),
            "mean": None if self.mixed else float(mean),
            "share": float(size / total) if total else 0.0,
        }

    def pulls(self, most: int) -> list[dict[str, Any]]:
        """Returns the entries of the words that most raise and most lower a lone target, from highest to lowest."""
        entries = [entry for entry in self.summary() if entry.get("mean_when_present") and len(self.targets) == 1]
        entries.sort(key=lambda entry: -abs(entry["mean_when_present"]))
        raising = [entry for entry in entries if entry["mean_when_present"] > 0]
        lowering = [entry for entry in entries if entry["mean_when_present"] < 0]
        return raising[:most] + lowering[:most][::-1]

    def summary(self) -> list[dict[str, Any]]:
        return [entry for ranking in self.rankings() for entry in ranking]

    def pair_rankings(self) -> list[list[dict[str, Any]]]:
        """Returns one per target, largest first. A share counts both of the pair's cells, out of the whole matrix."""
        if not self.metadata.settings.get("interactions"):
            return []
        names, rankings = self.names, []
        firsts, seconds = np.triu_indices(len(names), 1)
        for target, means, sizes in zip(self.targets, *(self.pair_sums / self.row_count), strict=True):
            order, total = np.argsort(-sizes[firsts, seconds], kind="stable"), sizes.sum() / 2
            rankings.append(
                [
                    {"feature": names[n], "other": names[k], **self._entry(target, means[n, k], sizes[n, k], total)}
                    for n, k in zip(firsts[order], seconds[order], strict=True)
                ]
            )
        return rankings


def _sums_and_sizes(scores: Array) -> Array:
    return np.stack([each.sum(axis=0, dtype=float) for each in (scores, abs(scores))])


def add_by_key(sums: dict[Any, Array], keys: Iterable[Any], terms: Array) -> None:
    for key, own in zip(keys, terms, strict=False):
        sums[key] = sums.get(key, 0) + own
