"""`contrib`: an output split among the inputs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nexplain_cli import limits
from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.explanations import LayerTrace
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.walks import Trace
from nexplain_cli.errors import InputError, option
from nexplain_cli.methods.defaults import splits_by_cell
from nexplain_cli.methods.explainer import Block, Explainer, References, Scored
from nexplain_cli.methods.features.cam import Cam
from nexplain_cli.methods.features.heads import HeadContributions
from nexplain_cli.methods.rules.rates import LinearMap
from nexplain_cli.methods.taps import names_heads
from nexplain_cli.methods.targets import RECONSTRUCTION, ReconstructionError
from nexplain_cli.options.commands import ContribOptions

# A row is near a pole if its scores are this many times what they explain, mostly through rates this large.
POLE_RATIO = 10.0
# Or this many times the value alone: a chain of gates, as in EfficientNet, swells the base along with the scores.
SWOLLEN_RATIO = 1e4
# A feature matters if its score is at least this part of the row's largest.
MATTERS = 0.1

POLE = "A weighted sum near zero gives a huge rate, so large scores cancel and say little."
REVERSED = (
    "A unit's output and its weighted sum differ in sign, so its rate reverses the sign of a feature that matters."
)


class Contributions(Explainer):
    name, needs, complete = "contrib", ("layers",), True

    def __init__(self, model: Model, request: ContribOptions, references: References) -> None:
        super().__init__(model, request, references)
        # A classifier's last bias and the output scaler's mean always go to the base.
        first_kept = self.target.network.output if model.head.has_logits else model.network.output + 1
        self._bias, self._is_traced = request.bias, request.trace
        self._absorb_before = first_kept if self._bias == "absorb" else 0
        if request.trace and (model.medium.parts or self.tap):
            raise InputError(
                f"{option('trace', True)} shows a table's features, not parts or units. Leave it out.", "trace"
            )
        if request.trace and (size := self._trace_size()) > limits.TRACE_VALUES:
            raise InputError(
                f"{option('trace', True)} would hold {size:,} numbers a row for this model, and the limit is "
                f"{limits.TRACE_VALUES:,}. Leave it out, or use feature-importance {option('layer')}.",
                "trace",
            )

    def settings(self) -> dict[str, Any]:
        return {"bias": self._bias, **self.place_settings()}

    def block_size(self) -> int:
        """Returns 16 MB of rows. With so little work on each value, threads would wait for the interpreter in fewer."""
        return 1 if self._is_traced else self.rows_that_fit(32 // np.dtype(self.model.dtype).itemsize)

    def score(self, block: Block) -> Scored:
        linear, gather = LinearMap(block.trace, self._absorb_before), partial(self.gathered, block)
        scores, bases = [], []
        reversed_signs, poles = np.zeros((2, len(block.rows)), bool)
        for seed in block.meter.over(block.seeds):
            by_input, base = linear.vjp(seed)
            for row, segmentation in enumerate(block.segmentations or ()):
                base[row] += by_input[row, segmentation.partition.constants].sum()
            scores.append(gather(by_input))
            bases.append(base)
            reversed_signs |= _reversed_signs(linear, seed, scores[-1], gather)
            poles |= _near_poles(linear, seed, by_input, base)
        remedy, numbers = f"Leave out {option('bias', 'absorb')}.", block.rows.numbers
        warnings = Diagnostic.about("reversed-sign", f"{REVERSED} {remedy}", numbers[reversed_signs])
        warnings += Diagnostic.about("pole", f"{POLE} {remedy}", numbers[poles])
        each_row = (self._layer_traces(block.trace.take(slice(row, row + 1))) for row in range(len(numbers)))
        traces = np.fromiter(each_row, object) if self._is_traced else None
        return Scored(np.stack(scores), bases=np.stack(bases), traces=traces, warnings=warnings)

    def _trace_size(self) -> int:
        network = self.target.network
        return network.input_size * sum(network.layer(stage.last).size for stage in network.stages)

    def _layer_traces(self, trace: Trace) -> list[LayerTrace]:
        linear = LinearMap(trace, self._absorb_before)
        layers = []
        for stage in trace.graph.stages:
            outputs = trace.flat(stage.last)[0]
            rates = linear.rates_at(stage.last)
            layers.append(
                LayerTrace(
                    stage.name,
                    rates.sums[0].ravel() if rates else outputs,
                    outputs,
                    rates.rates[0].ravel() + 0.0 if rates else np.ones(len(outputs)),
                    self._contribution_matrix(trace.until(stage.last)),
                )
            )
        return layers

    def _contribution_matrix(self, trace: Trace) -> Array:
        """Returns (units, features), from the backward walk with each unit in turn as the target."""
        units = trace.graph.output_size
        step = max(1, limits.TRACE_VALUES // trace.graph.row_cost)
        parts = []
        for first in range(0, units, step):
            seed = np.eye(min(step, units - first), units, first)
            copies = trace.take(np.zeros(len(seed), np.intp))
            parts.append(LinearMap(copies, self._absorb_before).vjp(seed)[0])
        return self.model.schema.gather(np.concatenate(parts)) + 0.0


class CellContributions(Cam):
    """`contrib` on image files gives the cells of `cam`."""

    name = "contrib"

    def settings(self) -> dict[str, Any]:
        return {"bias": "separate", **self.place_settings()}


def contributions(model: Model, request: ContribOptions, references: References) -> Explainer:
    if names_heads(model, request.at):
        return HeadContributions(model, request, references)
    is_plain = request.bias == "separate" and request.at is None and not request.trace
    by_cell = is_plain and not model.medium.has_chosen_grid and splits_by_cell(model)
    explainer = (CellContributions if by_cell else Contributions)(model, request, references)
    if isinstance(explainer.target, ReconstructionError):
        raise InputError(f"contrib splits outputs, and {RECONSTRUCTION} is none. Use feature-importance.")
    return explainer


def _reversed_signs(linear: LinearMap, seed: Array, scores: Array, gather: Callable[[Array], Array]) -> Array | bool:
    """Returns the rows in which a feature that matters would have the other sign, were no rate negative."""
    if not any(rates.has_poles and (rates.rates < 0).any() for rates in linear.rates.values()):
        return False
    matters = abs(scores) >= MATTERS * abs(scores).max(axis=1, keepdims=True, initial=0)
    return (matters & (np.sign(scores) * np.sign(gather(linear.vjp(seed, np.abs)[0])) < 0)).any(axis=1)


def _near_poles(linear: LinearMap, seed: Array, scores: Array, bases: Array) -> Array | bool:
    if not any(rates.has_poles for rates in linear.rates.values()):
        return False
    size, value = abs(scores).sum(axis=1), abs(scores.sum(axis=1) + bases)
    cancelling = size > np.minimum(POLE_RATIO * (value + abs(bases)), SWOLLEN_RATIO * value)
    if not cancelling.any():
        return False
    capped, _ = linear.vjp(seed, lambda rates: rates.clip(-POLE_RATIO, POLE_RATIO))
    return cancelling & (size > 2 * abs(capped).sum(axis=1))
