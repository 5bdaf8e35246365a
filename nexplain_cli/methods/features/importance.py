"""What every method of `feature-importance` shares: its options, and the estimate of its cost."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import counted, option
from nexplain_cli.methods.blocks import blocks_for
from nexplain_cli.methods.cost import SLOW_PASS, is_hopeless, is_too_long, refuse_if_too_long, timed, typical_row
from nexplain_cli.methods.defaults import default_target
from nexplain_cli.methods.explainer import Explainer
from nexplain_cli.methods.features.baselines import Baselines
from nexplain_cli.methods.features.targets import feature_target
from nexplain_cli.methods.parallel import in_parallel, sharing_cores
from nexplain_cli.methods.targets import Target

SECONDS_PER_BLOCK = 0.5  # keeps progress moving
SECONDS_SHARED, MOST_SHARED = 0.04, 8
MOST_MISJUDGED = 2000  # a run that would end in time even if this much slower than its arithmetic is not timed
MOST_MISPACED = 10  # likewise, once its passes are timed
MOST_MISCOUNTED = 3  # an integral may need far fewer passes than are counted


@dataclass(frozen=True)
class FeatureOptions:
    method: str = "integrated-gradients"
    layer: str | int | None = None
    target: str | int | None = None
    versus: str | int | None = None
    space: str | None = None
    samples: int | None = None
    seed: int = 0
    tolerance: float | None = None
    has_labels: bool = False
    similar_to: Rows | Array | None = None
    at: str | int | None = None
    interactions: bool = False
    for_reasons: bool = False

    def target_for(self, model: Model) -> tuple[Target, dict[str, Any]]:
        """And the settings that record it."""
        default = default_target(model, self.method, self.for_reasons)
        target, layer = feature_target(
            model, self.layer, self.target, self.versus, self.space, self.similar_to, default
        )
        return target, target_settings(model, target, layer)


def target_settings(model: Model, target: Target, layer: str) -> dict[str, Any]:
    space = target.quantity if target.quantity in ("logit", "probability") else None
    return {"task": model.task, "target": target.name, "versus": target.versus_name, "layer": layer, "space": space}


class FeatureImportance(Explainer):
    seconds_per_row: float  # of the arithmetic alone
    steps_per_row: int  # equal parts of a row's work: baselines, and pairs of draws
    baselines: Baselines | None = None  # where the method uses any

    def block_size(self) -> int:
        # Small enough to share among the cores, unless a row is quick or a pass has a high price of its own.
        shared = max(MOST_SHARED, blocks_for(self.target.network), int(SECONDS_SHARED / self.seconds_per_row))
        return max(1, min(super().block_size(), shared, int(SECONDS_PER_BLOCK / self.seconds_per_row)))

    def seconds_for(self, row: Rows) -> float:
        """As `seconds_per_row`, at this row's own length and number of parts."""
        return self.seconds_per_row

    def refuse_if_too_costly(self, rows: int | None, first_rows: Callable[[], Rows] | None = None) -> None:
        rows, baselines = rows or 1, self.metadata.settings.get("baseline_rows") or 1
        seconds = self.seconds_per_row * rows
        # A trial of one or two rows that cannot be lightened would be the whole job again.
        if first_rows and rows * self.steps_per_row > 2 and is_too_long(MOST_MISJUDGED * seconds):
            quick = self._counted(first := first_rows(), rows) or self._paced(first, rows)
            seconds = self._timed(first, rows) if quick is None else quick
        refuse_if_too_long(
            seconds,
            f"{self.metadata.method} on about {counted(rows, 'row')} against {counted(baselines, 'baseline')}",
            f"Use fewer {option('rows')}, {option('samples')} or baseline rows, or {option('method', 'deeplift')}.",
        )

    def _counted(self, first: Rows, count: int) -> float | None:
        """From the arithmetic, where that settles it. A table's count is the roughest, and its trial the quickest."""
        if self.model.schema.kind == "table":
            return None
        seconds = count * self.seconds_for(typical_row(self.model, first))
        return seconds if is_hopeless(seconds / MOST_MISCOUNTED) else None

    def _paced(self, first: Rows, count: int) -> float | None:
        """From the speed of forward passes, where a trial row could take minutes; None if that leaves a doubt."""
        network = self.target.network
        if self.model.resize is not None or network.seconds_per_row < SLOW_PASS:
            return None
        with sharing_cores() as cores:
            rows = [first.take(slice(1))] * cores

        def trial(size: int) -> float:
            return len(list(in_parallel(lambda row: self.model.run(network, row, ()), rows)))

        trial(1)  # reads the weights and the row
        seconds = timed(trial, count * self.seconds_per_row / network.seconds_per_row)
        return seconds if is_too_long(seconds) or not is_too_long(MOST_MISPACED * seconds) else None

    def _timed(self, first: Rows, count: int) -> float:
        """On as many cores as the run itself will use."""
        with sharing_cores() as cores:
            cores = min(cores, math.ceil(count / self.block_size()))

        def trial(size: int) -> float:
            lighter, share = self.lightened(size)
            each = min(max(1, size // self.steps_per_row), self.block_size(), len(first))
            spread = np.linspace(0, len(first) - 1, each * cores).astype(int)
            return share * each * len(list(in_parallel(lighter.explain, first.take(spread).split(each))))

        return timed(trial, count)

    @abstractmethod
    def lightened(self, steps: int) -> tuple[Explainer, float]:
        """The same method with about this many of its `steps_per_row`, and the share of the work that it does."""
