"""`contrib`: an output split among the inputs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from nexplain_cli import limits
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.attributions import Attributions, LayerTrace
from nexplain_cli.core.results.metadata import Metadata
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.segments import Segmentation
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.walks import Trace
from nexplain_cli.errors import InputError, choose, counted, option
from nexplain_cli.methods.cost import is_too_long, refuse_if_too_long, timed
from nexplain_cli.methods.defaults import default_target
from nexplain_cli.methods.explainer import Explainer, Scored, checked_tolerance, tap_settings
from nexplain_cli.methods.features.targets import Likeness, ReconstructionError, feature_target
from nexplain_cli.methods.rules.rates import LinearMap
from nexplain_cli.methods.taps import LayerTap
from nexplain_cli.methods.targets import RECONSTRUCTION, Seed

# A row is near a pole if its scores are this many times what they explain, mostly through rates this large.
POLE_RATIO = 10.0
# Or this many times the value alone: a chain of gates, as in EfficientNet, swells the base along with the scores.
SWOLLEN_RATIO = 1e4
# A feature matters if its score is at least this part of the row's largest.
MATTERS = 0.1
MOST_MISJUDGED = 100  # the arithmetic is counted for a short text or series

POLE = "A weighted sum near zero gives a huge rate, so large scores cancel and say little."
REVERSED = (
    "A unit's output and its weighted sum differ in sign, so its rate reverses the sign of a feature that matters."
)

DEEP = 30  # layers
NOISY = "In a deep network, contributions often fall beside the object. feature-importance gives a clearer map."


class Contributions(Explainer):
    def __init__(
        self,
        model: Model,
        target: str | int | None = None,
        versus: str | int | None = None,
        bias: str = "separate",
        trace: bool = False,
        tolerance: float | None = None,
        similar_to: Rows | Array | None = None,
        at: str | int | None = None,
        for_reasons: bool = False,
    ) -> None:
        model.require_layers("contrib")
        self._options, self._for_reasons = (target, versus, bias, trace, tolerance), for_reasons
        bias = choose("bias rule", bias, ["separate", "absorb"])
        default = default_target(model, "contrib", for_reasons)
        chosen, _ = feature_target(model, None, target, versus, None, similar_to, default)
        if isinstance(chosen, ReconstructionError):
            raise InputError(f"contrib splits outputs, and {RECONSTRUCTION} is none. Use feature-importance.")
        settings = {"task": model.task, "target": chosen.name, "versus": chosen.versus_name, "bias": bias}
        tap = None if at is None else LayerTap.at(model, chosen.network, at)
        settings |= {**tap_settings(model, tap), **model.settings}
        is_deep = model.schema.kind == "image" and len(model.network.stages) > DEEP
        metadata = Metadata(
            "contrib", "nexplainer", model.task, settings, tap.schema if tap else model.schema, chosen.quantity,
            tolerance=checked_tolerance(tolerance, model), notes=(NOISY,) if is_deep and tap is None else (),
        )  # fmt: skip
        super().__init__(model, chosen, metadata, tap)
        # A classifier's last bias and the output scaler's mean always go to the base.
        first_kept = chosen.network.output if model.head.has_logits else model.network.output + 1
        self._absorb_before = first_kept if bias == "absorb" else 0
        self._traced = trace
        if trace and (model.medium.parts or tap):
            raise InputError(f"{option('trace', True)} shows a table's features, not parts or units. Leave it out.")
        if trace and (size := self._trace_size()) > limits.TRACE_VALUES:
            raise InputError(
                f"{option('trace', True)} would hold {size:,} numbers a row for this model, and the limit is "
                f"{limits.TRACE_VALUES:,}. Leave it out, or use feature-importance {option('layer')}."
            )

    def resized(self, model: Model) -> Explainer:
        fixed = self.target.fixed if isinstance(self.target, Likeness) else None
        return Contributions(model, *self._options, fixed, self.tap.name if self.tap else None, self._for_reasons)

    def refuse_if_too_costly(self, rows: int | None, first_rows: Callable[[], Rows]) -> None:
        """A table's rows are so quick that their number has no limit."""
        seconds = 2 * self.target.count * self.target.network.seconds_per_row * (rows or 1)
        if self.model.schema.kind == "table" or not rows or not is_too_long(MOST_MISJUDGED * seconds):
            return
        first = first_rows()
        seconds = timed(lambda size: sum(map(len, self.stream([first.take(slice(size))]))), rows * self.target.count)
        refuse_if_too_long(seconds, f"contrib on about {counted(rows, 'row')}", f"Use fewer {option('rows')}.")

    def block_size(self) -> int:
        return 1 if self._traced else super().block_size()

    def fewest_blocks(self) -> int:
        """8 MB. With so little work on each value, threads would spend smaller blocks waiting for the interpreter."""
        return 16 // np.dtype(self.model.dtype).itemsize

    def score(
        self, rows: Rows, trace: Trace, picks: list[Seed], segmentations: list[Segmentation] | None
    ) -> list[Scored]:
        linear = LinearMap(trace, self._absorb_before)
        results, gather = [], partial(self.gathered, segmentations)
        for pick in picks:
            scores, bases = linear.vjp(pick.seed)
            reported = gather(scores)
            for row, segmentation in enumerate(segmentations or ()):
                bases[row] += scores[row, segmentation.partition.constants].sum()
            flags = {
                ("reversed-sign", f"{REVERSED} Leave out {option('bias', 'absorb')}."): _reversed_signs(
                    linear, pick.seed, reported, gather
                ),
                ("pole", f"{POLE} Leave out {option('bias', 'absorb')}."): _near_poles(
                    linear, pick.seed, scores, bases
                ),
            }
            results.append(Scored(reported, bases, flags=flags))
        return results

    def explain_alike(self, rows: Rows) -> Attributions:
        result = super().explain_alike(rows)
        if not self._traced:
            return result
        traces = np.empty(len(result), object)
        with np.errstate(all="ignore"):
            for index, row in enumerate(rows.split(1)):
                layers = self._layer_traces(self.model.run(self.target.network, row))
                traces[index * self.target.count : (index + 1) * self.target.count].fill(layers)
        return replace(result, traces=traces)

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
        """The backward walk again, with each unit in turn as the target."""
        units = trace.graph.output_size
        step = max(1, limits.TRACE_VALUES // trace.graph.row_cost)
        parts = []
        for first in range(0, units, step):
            seed = np.eye(min(step, units - first), units, first)
            copies = trace.take(np.zeros(len(seed), np.intp))
            parts.append(LinearMap(copies, self._absorb_before).vjp(seed)[0])
        return self.model.schema.gather(np.concatenate(parts)) + 0.0


def _reversed_signs(linear: LinearMap, seed: Array, scores: Array, gather: Callable[[Array], Array]) -> Array | None:
    """The rows in which a feature that matters would have the other sign, were no rate negative."""
    if not any(rates.has_poles and (rates.rates < 0).any() for rates in linear.rates.values()):
        return None
    matters = abs(scores) >= MATTERS * abs(scores).max(axis=1, keepdims=True, initial=0)
    return (matters & (np.sign(scores) * np.sign(gather(linear.vjp(seed, np.abs)[0])) < 0)).any(axis=1)


def _near_poles(linear: LinearMap, seed: Array, scores: Array, bases: Array) -> Array | None:
    if not any(rates.has_poles for rates in linear.rates.values()):
        return None
    size, value = abs(scores).sum(axis=1), abs(scores.sum(axis=1) + bases)
    cancelling = size > np.minimum(POLE_RATIO * (value + abs(bases)), SWOLLEN_RATIO * value)
    if not cancelling.any():
        return None
    capped, _ = linear.vjp(seed, lambda rates: rates.clip(-POLE_RATIO, POLE_RATIO))
    return cancelling & (size > 2 * abs(capped).sum(axis=1))
