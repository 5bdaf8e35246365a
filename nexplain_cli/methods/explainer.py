"""What `contrib` and `feature-importance` share: from a block of rows to its Attributions."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.model import Model, check_finite
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.metadata import Metadata
from nexplain_cli.core.rows import Rows, in_blocks
from nexplain_cli.core.segments import Segmentation
from nexplain_cli.engine.arrays import Array, stacked
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.walks import Trace
from nexplain_cli.errors import InputError, option
from nexplain_cli.methods.blocks import SORTED_ROWS, by_size, rows_at_once
from nexplain_cli.methods.noise import rounding_noise
from nexplain_cli.methods.parallel import in_parallel
from nexplain_cli.methods.plausibility import input_warnings
from nexplain_cli.methods.taps import LayerTap
from nexplain_cli.methods.targets import Seed, Target


def checked_tolerance(tolerance: float | None, model: Model) -> float:
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise InputError(f"the tolerance must be 0 or more, not {tolerance}. The default is 1e-6.")
    return model.default_tolerance if tolerance is None else tolerance


def tap_settings(model: Model, tap: LayerTap | None) -> dict[str, str]:
    """Where the scores lie, unless it is on a table's features."""
    return {"at": tap.name} if tap else {"parts": model.medium.parts} if model.medium.parts else {}


class Scored(NamedTuple):
    """One target's result for a block, per reported feature or part. Rows with fewer parts end in zeros."""

    scores: Array
    bases: Array
    errors: Array | None = None
    values: Array | None = None  # where they are not the target's own
    integral_errors: Array | None = None
    flags: Mapping[tuple[str, str], Array | None] = {}  # the rows of each warning, by code and message
    interactions: Array | None = None  # (rows, features, features)
    interaction_errors: Array | None = None


class Explainer(ABC):
    def __init__(self, model: Model, target: Target, metadata: Metadata, tap: LayerTap | None = None) -> None:
        self.model, self.target, self.tap = model, target, tap
        self.metadata = replace(metadata, classes=model.head.two_classes, own_sigmoids=model.head.has_own_sigmoids)
        self.pulse: Callable[[], None] = lambda: None  # called now and then within a slow block
        self.report: Callable[[int], None] = lambda done: None  # how many of a block's rows are done

    @abstractmethod
    def score(
        self, rows: Rows, trace: Trace, picks: list[Seed], segmentations: list[Segmentation] | None
    ) -> list[Scored]: ...

    def traced_network(self) -> Graph:
        """The target's, or the same function in a quicker form."""
        return self.target.network

    def values_read(self) -> Collection[Ref] | None:
        """Those that `score` reads in its trace, besides the inputs and the output; None for all."""
        return None

    @cached_property
    def _kept(self) -> frozenset[Ref] | None:
        if (read := self.values_read()) is None:
            return None
        logits = [self.model.head.logit_network.output] if self.model.head.has_logits else []
        return frozenset((*read, *logits, *(self.tap.after.inputs.values() if self.tap else ())))

    def segmentations(self, rows: Rows) -> list[Segmentation] | None:
        return self.model.medium.segmentations(rows) if self.model.medium.parts and not self.tap else None

    def gathered(self, segmentations: list[Segmentation] | None, scores: Array) -> Array:
        """Scores of (rows, inputs), summed by feature or by each row's own parts."""
        if segmentations is None:
            return (self.tap or self.model.schema).partition.gather(scores)
        if self.model.medium.shares_parts:
            return segmentations[0].partition.gather(scores)
        return stacked(
            [segmentation.partition.gather(row[None]) for segmentation, row in zip(segmentations, scores, strict=True)]
        )

    def resized(self, model: Model) -> "Explainer":
        """The same method, for the model at another length."""
        raise InputError(f"{self.metadata.method} needs rows of one length. Use another method, or {option('window')}.")

    def block_size(self) -> int:
        network = self.target.network
        per_row = self.target.count * (self.model.network.input_size + network.output_size)
        return rows_at_once(network, per_row, self.fewest_blocks())

    def fewest_blocks(self) -> int:
        return 1

    def stream(self, blocks: Iterable[Rows]) -> Iterator[Attributions]:
        if self.model.resize is not None and self.block_size() > 1:
            return map(self.explain, in_blocks(blocks, SORTED_ROWS))
        return in_parallel(self.explain, in_blocks(blocks, self.block_size()))

    def explain(self, rows: Rows) -> Attributions:
        if self.model.resize is None:
            return self.explain_alike(rows)

        def work_for(sized: Model) -> tuple[Callable[[Rows], Attributions], int]:
            explainer = self.resized(sized)
            explainer.metadata, explainer.pulse = self.metadata, self.pulse
            return explainer.explain_alike, explainer.block_size()

        blocks, order = by_size(self.model, rows, work_for, self.report)
        return Attributions.join(blocks).take(
            (order[:, None] * self.target.count + np.arange(self.target.count)).ravel()
        )

    def explain_alike(self, rows: Rows) -> Attributions:
        """Rows of the length that the model has."""
        model = self.model
        trace = model.run(self.traced_network(), rows, self._kept)
        with np.errstate(all="ignore"):
            probabilities = self._probabilities(rows, trace)
            predicted = probabilities.argmax(axis=1) if probabilities is not None else None
            picks = self.target.picks(trace.output, predicted)
            segmentations, scored = self.segmentations(rows), self.tap.inside(trace) if self.tap else trace
            results = self.score(rows, scored, picks, segmentations)
            values = _interleave_present([result.values for result in results])
            if values is None:
                values = _interleave([np.einsum("ij,ij->i", pick.seed, trace.output) for pick in picks])
            scores: Array = _interleave([result.scores for result in results]).astype(model.dtype, copy=False)
            scores += 0.0  # turns -0.0 into 0.0
            bases = _interleave([result.bases for result in results]) + 0.0
            numbers = _repeat(rows.numbers, len(picks))
            check_finite(np.einsum("ij->i", abs(scores)) + abs(values) + abs(bases), numbers, "its explanation")
        classes = np.array(model.head.classes, object)[predicted] if model.task == "classifier" else None
        parts = None if segmentations is None else np.fromiter((each.parts for each in segmentations), object)
        is_grouped = "group_by" in self.metadata.settings
        explained = Attributions(
            self.metadata,
            rows=numbers,
            targets=_interleave([pick.names for pick in picks]),
            values=values,
            bases=bases,
            scores=scores,
            inputs=_repeat(self.tap.means(trace) if self.tap else rows.values, len(picks)),
            ids=None if rows.ids is None else _repeat(rows.ids, len(picks)),
            steps=None if rows.steps is None else _repeat(rows.steps, len(picks)),
            groups=_repeat(rows.groups[:, 0], len(picks)) if is_grouped and rows.groups is not None else None,
            versus=_interleave_present([pick.versus for pick in picks]),
            errors=_interleave_present([result.errors for result in results]),
            predictions=None if classes is None else _repeat(classes, len(picks)),
            probabilities=_interleave_present([self._probability_of(pick, probabilities) for pick in picks]),
            warnings=(*self._warnings(rows, results), *input_warnings(model, rows, trace)),
            noise=np.zeros_like(values),
            integral_errors=_interleave_present([result.integral_errors for result in results]),
            interactions=_interleave_present([result.interactions for result in results]),
            interaction_errors=_interleave_present([result.interaction_errors for result in results]),
            row_parts=None if parts is None else _repeat(parts, len(picks)),
        )
        if self.metadata.complete and not model.is_black_box:
            self._measure_noise(explained, scored, picks)
        return explained

    def path_starts(self) -> Array:
        """Some of the network's inputs that the scores are measured from."""
        return np.zeros((1, (self.tap.after if self.tap else self.model.network).input_size), self.model.dtype)

    def _measure_noise(self, explained: Attributions, trace: Trace, picks: list[Seed]) -> None:
        """Only where it decides the check. A large residual is never excused, even if rounding did cause it."""
        most, residuals = self.model.default_tolerance, abs(explained.residuals)
        if len(doubtful := np.flatnonzero(~explained.adds_up(most) & (residuals <= most))):
            assert explained.noise is not None
            rows, seeds = doubtful // len(picks), _interleave([pick.seed for pick in picks])[doubtful]
            ends, aux_inputs = trace.inputs[rows], trace.aux_inputs.take(rows)
            network = self.tap.after if self.tap else self.target.network
            noise = rounding_noise(network, self.path_starts(), ends, aux_inputs, seeds, residuals[doubtful])
            explained.noise[doubtful] = np.minimum(noise, most)

    def _warnings(self, rows: Rows, results: list[Scored]) -> Iterator[Diagnostic]:
        per_target = [result.flags for result in results]
        for warning in per_target[0]:
            if flagged := [rows.numbers[flags[warning]] for flags in per_target if flags[warning] is not None]:
                yield from Diagnostic.about(*warning, np.concatenate(flagged))

    def _probabilities(self, rows: Rows, trace: Trace) -> Array | None:
        if not self.model.head.has_logits:
            return None
        network = self.model.head.logit_network
        if network.output not in trace.values or trace.graph.nodes[network.output] is not network.nodes[network.output]:
            trace = self.model.run(network, rows)
        return self.model.head.probabilities(trace.flat(network.output))

    def _probability_of(self, pick: Seed, probabilities: Array | None) -> Array | None:
        """Of the explained class; where the target is no class, of the predicted one."""
        if probabilities is None:
            return None
        if pick.units is None or self.target.quantity not in ("logit", "probability"):
            return probabilities.max(axis=1) if self.model.task == "classifier" else None
        return probabilities[np.arange(len(probabilities)), pick.units]


def _repeat(array: Array, times: int) -> Array:
    return array if times == 1 else np.repeat(array, times, axis=0)


def _interleave(per_target: Sequence[Array]) -> Array:
    """Row by row, and within a row target by target."""
    if len(per_target) == 1:
        return per_target[0]
    return np.stack(per_target, axis=1).reshape(len(per_target) * len(per_target[0]), *per_target[0].shape[1:])


def _interleave_present(per_target: Sequence[Array | None]) -> Array | None:
    present = [array for array in per_target if array is not None]
    return _interleave(present) if present else None
