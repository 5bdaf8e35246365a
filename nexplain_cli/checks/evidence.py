"""One explanation of the rows, made once for all the rules that read it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol, TypeVar

import numpy as np

from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.findings import Offenders
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.errors import InputError
from nexplain_cli.methods.cost import Progress, RowCounter, no_progress
from nexplain_cli.methods.explainer import Explainer


@dataclass
class Residuals:
    """The completeness check at one tolerance."""

    tolerance: float
    worst: float = 0.0  # the least tolerance that would pass
    offenders: Offenders = field(default_factory=Offenders)

    def add(self, block: Attributions) -> None:
        excess = abs(block.residuals) - block.allowance(0)
        with np.errstate(divide="ignore", invalid="ignore"):
            needed = np.where(excess > 0, excess / (abs(block.values) + abs(block.bases)), 0)
        self.worst = max(self.worst, float(needed.max()))
        self.offenders.add(block.rows[abs(block.residuals) > block.allowance(self.tolerance)])


class Watcher(Protocol):
    def add(self, block: Attributions) -> None: ...


Watching = TypeVar("Watching", bound=Watcher)


class Evidence:
    def __init__(self, explainer: Explainer, rows: RowStore, progress: Progress = no_progress):
        self._explainer, self.rows, self._progress = explainer, rows, progress
        self.model, self.metadata = explainer.model, explainer.metadata
        self._watchers: list[Watcher] = []
        self._rounding = 0.0  # of the values, summed over the explanations

    def watch(self, watcher: Watching) -> Watching:
        """Returns the watcher, which `totals` will give every block. It must be added before that is read."""
        self._watchers.append(watcher)
        return watcher

    @cached_property
    def totals(self) -> Totals:
        totals = Totals(self.metadata)
        advance = RowCounter(self.model, self._progress, "explaining rows", len(self.rows))
        for block in self._explainer.stream(self.rows, advance):
            self._rounding += 8 * float(np.finfo(block.scores.dtype).eps * abs(block.values).sum())
            for watcher in (totals, *self._watchers):
                watcher.add(block)
        return totals

    def require_scores(self) -> None:
        size = self.totals.mean_sizes().sum() * self.totals.row_count
        if size <= self._rounding * self.metadata.complete:  # only scores that add up are in the values' units
            raise InputError("every score is zero, so there is nothing to judge. Check the target and the baseline.")

    @cached_property
    def rankings(self) -> list[list[dict[str, Any]]]:
        """A ranking for each target that some feature moves."""
        self.require_scores()
        return [ranking for ranking in self.totals.rankings() if ranking[0]["mean_abs"] > 0]

    def warnings(self) -> tuple[Diagnostic, ...]:
        totals = self.totals
        if not totals.failures or any(isinstance(each, Residuals) for each in self._watchers):
            return totals.warnings
        message = f"The scores of {self.metadata.method} do not add up. Add a completeness rule to gate on that."
        return (*totals.warnings, Diagnostic("incomplete", message, tuple(totals.failed_rows), totals.failures))
