"""From a block's scores to its Attributions, with the predictions, the real drops and the allowance for rounding."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from nexplain_cli.core.head import ONE_CLASS
from nexplain_cli.core.model import Model, check_finite
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.explanations import LEADING_PARTS, sources
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array, row_products
from nexplain_cli.engine.graph import Ref
from nexplain_cli.engine.layer import LayerIO, Multipliers
from nexplain_cli.engine.walks import Trace, forward, vjp
from nexplain_cli.errors import InputError
from nexplain_cli.methods.plausibility import input_warnings
from nexplain_cli.methods.targets import Seed

if TYPE_CHECKING:
    from nexplain_cli.methods.explainer import Block, Explainer, Scored

ROUNDINGS = 8  # that each value may have been through
# The ends of the path first, then ever finer between them.
TIMES = [1.0, 0.0, *(odd / 2**depth for depth in range(1, 8) for odd in range(1, 2**depth, 2))]


def assembled(
    explainer: "Explainer", block: "Block", trace: Trace, seeds: list[Seed], scored: "Scored"
) -> Attributions:
    """Returns an explanation for every row and every seed, present or not."""
    rows, segmentations, model, metadata = block.rows, block.segmentations, explainer.model, explainer.metadata
    can_delete = explainer.shown and segmentations and model.medium.deletes and explainer.given.at is None
    drops = _measured_drops(explainer, block, scored.scores) if scored.drops is None and can_delete else scored.drops
    own_values = [row_products(vectors, trace.output) for vectors in block.seeds]
    values = _by_row(own_values if scored.values is None else scored.values)
    bases = np.zeros(len(values)) if scored.bases is None else _by_row(scored.bases) + 0.0
    scores: Array = _by_row(scored.scores).astype(model.dtype, copy=False)
    scores += 0.0  # This turns -0.0 into 0.0.
    kinds = [each.kind for each in segmentations or ()]
    for_rows = {
        "rows": rows.numbers,
        "inputs": explainer.tap.means(trace) if explainer.tap else rows.values,
        "ids": rows.ids,
        "steps": rows.steps,
        "spans": None if rows.spans is None else np.fromiter((span.place for span in rows.spans), object),
        "groups": rows.groups[:, 0] if "group_by" in metadata.settings and rows.groups is not None else None,
        "row_parts": None if segmentations is None else np.fromiter((each.parts for each in segmentations), object),
        "part_kinds": np.array(kinds, object) if any(kinds) else None,
        "integral_errors": scored.integral_errors,
        "traces": scored.traces,
    }
    for_seeds = {
        "targets": [seed.names for seed in seeds],
        "versus": [seed.versus for seed in seeds if seed.versus is not None] or None,
        "errors": scored.errors,
        "drops": drops,
        "interactions": scored.interactions,
        "interaction_errors": scored.interaction_errors,
    }
    fields: dict[str, Any] = _predictions(model, explainer.target.quantity, rows, trace, seeds)
    fields |= {name: _repeat(each, len(seeds)) for name, each in for_rows.items() if each is not None}
    fields |= {name: _by_row(each) for name, each in for_seeds.items() if each is not None}
    check_finite(np.einsum("ij->i", abs(scores)) + abs(values) + abs(bases), fields["rows"], "its explanation")
    fields["warnings"] = (*scored.warnings, *input_warnings(model, rows, trace))
    fields["noise"] = np.zeros_like(values)
    explained = Attributions(metadata, values=values, bases=bases, scores=scores, **fields)
    if explainer.complete and not model.is_black_box:
        _allow_for_rounding(explained, explainer, block)
    return explained


def _repeat(array: Array, times: int) -> Array:
    return array if times == 1 else np.repeat(array, times, axis=0)


def _by_row(by_seed: Array | Sequence[Array]) -> Array:
    """Returns (seeds, rows, ...) as (rows × seeds, ...): row by row, and within a row seed by seed."""
    if len(by_seed) == 1:
        return by_seed[0]
    return np.stack(list(by_seed), axis=1).reshape(len(by_seed) * len(by_seed[0]), *by_seed[0].shape[1:])


def _predictions(model: Model, quantity: str, rows: Rows, trace: Trace, seeds: list[Seed]) -> dict[str, Array]:
    """Returns the predicted classes, and the probabilities of the explained classes or else of those."""
    head, found = model.head, {}
    if not head.has_logits or (head.class_axis is not None and seeds[0].positions is None):
        return {}
    network = head.logit_network
    if network.output not in trace.values or trace.graph.nodes[network.output] is not network.nodes[network.output]:
        trace = model.run(network, rows, keep=())
    probabilities = head.probabilities(logits := head.by_position(trace.flat(network.output)))
    positions = [np.full(len(rows), 0 if seed.positions is None else seed.positions) for seed in seeds]
    places = np.arange(len(rows)).repeat(len(seeds)), _by_row(positions)
    if head.task in ONE_CLASS:
        predicted = head.predicted(logits[places])
        found["predictions"] = np.array(head.classes, object)[predicted]
        found["probabilities"] = probabilities[*places, predicted]
    units = [seed.units for seed in seeds if seed.units is not None]
    if units and quantity in ("logit", "probability"):
        found["probabilities"] = probabilities[*places, _by_row(units)]
    return found


def _measured_drops(explainer: "Explainer", block: "Block", scores: Array) -> Array:
    """Returns how far each target falls without each leading part of the rows that are shown, and NaN for the others.

    It is (seeds, rows, parts), as the scores are.
    """
    medium, seeds = explainer.whole.medium, explainer.target.at_spans(block.seeds, block.rows)
    drops, copies, places = np.full(scores.shape, np.nan), [], []
    for n, segmentation in enumerate(block.segmentations or ()):
        drops[:, n, (count := len(segmentation.parts)) :] = 0  # A short row ends in zeros, as its scores do.
        if count and block.rows.numbers.item(n) in explainer.shown:
            row = block.rows.take(slice(n, n + 1))
            leading = np.unique(np.argsort(-abs(scores[:, n, :count]), kind="stable")[:, :LEADING_PARTS])
            leading = sources(scores[:, n, :count]) if explainer.metadata.traces_sources else leading
            copies.append(medium.without(row, np.append(leading, -1)[:, None] == np.arange(count)))
            places.append((n, leading))
    # A target that has no value for a shorter text, such as a unit for each token, goes without this evidence.
    with suppress(InputError):
        outputs = explainer.outputs_of(Rows.join(copies), seeds.shape[2]) if copies else np.empty(0)
        for (n, leading), own in zip(places, np.split(outputs, np.cumsum(list(map(len, copies)))), strict=False):
            drops[:, n, leading] = seeds[:, n] @ (own[-1] - own[:-1]).T
    return drops


def _allow_for_rounding(explained: Attributions, explainer: "Explainer", block: "Block") -> None:
    """Fills in `explained.noise` where that decides the check. Terms that cancel leave far more than their sum.

    It is the most rounding on the way from the starts to each row. A residual above the default tolerance is never
    excused, even if rounding did cause it.
    """
    residuals, noise, most = abs(explained.residuals), explained.noise, explainer.model.default_tolerance
    if not len(short := np.flatnonzero(~explained.adds_up(most) & (residuals <= most))):
        return
    assert noise is not None
    for time, start in itertools.product(TIMES, explainer.path_starts()):
        rows, which = np.divmod(short, len(block.seeds))
        points = (1 - time) * start + time * block.trace.inputs[rows]
        midway = forward(explainer.scored_network, points, block.trace.aux_inputs.take(rows))
        noise[short] = np.minimum(np.fmax(noise[short], _noise_at(midway, block.seeds[which, rows])), most)
        if not len(short := short[noise[short] < residuals[short]]):
            return


def _noise_at(trace: Trace, seeds: Array) -> Array:
    """Returns the noise to first order: each value's rounding, times the gradient that reaches it."""
    sizes = []

    def rule(ref: Ref, gradient: Array, io: LayerIO) -> Multipliers:
        sizes.append(row_products(abs(gradient), abs(io.output)))
        return trace.gradient_rule(ref, gradient, io)

    at_input = abs(vjp(trace, seeds, rule) * trace.inputs).sum(axis=1)
    return ROUNDINGS * np.finfo(trace.output.dtype).eps * sum(sizes, at_input)
