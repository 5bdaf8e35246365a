"""`predict`: the model's outputs in blocks or, for a head with positions, its entities, steps or classes' shares."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nexplain_cli.core.answering import Reply, answering
from nexplain_cli.core.diagnostics import merge_warnings
from nexplain_cli.core.generation import Decoder
from nexplain_cli.core.head import EXTRACTIVE, Head
from nexplain_cli.core.model import Model, check_finite
from nexplain_cli.core.results.predictions import Listed, Predictions
from nexplain_cli.core.rows import Rows, in_blocks
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.walks import Trace
from nexplain_cli.errors import InputError, option
from nexplain_cli.methods.blocks import SORTED_ROWS, by_size, rows_at_once
from nexplain_cli.methods.plausibility import input_warnings
from nexplain_cli.methods.spans import find_spans


def predictions(
    model: Model, blocks: Iterable[Rows], report: Callable[[int], None] = lambda done: None
) -> Iterator[Predictions]:
    """Yields every head's outputs, with the first head's classes. `report` is told how many of a block are done."""
    for rows in in_blocks(blocks, SORTED_ROWS if model.resize else rows_at_once(model.graph)):
        if model.head.has_spans or model.resize is None:
            yield (_predicted_spans if model.head.has_spans else _predicted)(model, rows)
            continue
        parts, order = by_size(
            model, rows, lambda sized: (partial(_predicted, sized), rows_at_once(sized.graph)), report
        )
        own = {
            name: [getattr(part, name) for part in parts] for name in ("outputs", "classes", "probabilities", "errors")
        }
        joined: dict[str, Any] = {}
        if listed := parts[0].listed:  # Rows of different lengths have different outputs.
            lines = np.concatenate([part.listed.lines for part in parts if part.listed])[order]
            own, joined = {}, {"names": (), "outputs": np.empty((len(rows), 0)), "listed": listed._replace(lines=lines)}
        joined |= {name: np.concatenate(each)[order] for name, each in own.items() if each[0] is not None}
        warnings = merge_warnings([warning for part in parts for warning in part.warnings])
        yield parts[0]._replace(rows=rows, warnings=warnings, **joined)


def written_answers(model: Model, blocks: Iterable[Rows]) -> Iterator[Predictions]:
    """Yields a language model's answers, a row at a time. Rows with one context read it only once."""
    for name in sorted({"answer", "answer_column"} & set(model.settings)):
        raise InputError(f"predict writes the model's own answers. Leave out {option(name)}.", name)
    medium, decoder = answering(model), Decoder(model)
    for rows in blocks:
        medium.sequences(rows)  # A prompt that is too long is refused before any time goes on those before it.
        for row in rows.split(1):
            ids = medium.answer(row, decoder)
            answer = np.array([[medium.decoded(ids)]], object)
            warnings = model.with_medium(reply=Reply(tuple(ids), decoder)).medium.warnings(row)
            yield Predictions(model.task, model.outputs, row, answer, None, kind=model.schema.kind, warnings=warnings)


def _predicted(model: Model, rows: Rows) -> Predictions:
    heads = model.predicted_heads
    outputs = {head.name: head.network.output for head in heads}
    logits = [head.logit_network.output for head in heads if head.task == "classifier"]
    trace = model.run(replace(model.graph, outputs=outputs) if len(heads) > 1 else model.network, rows, logits)
    with np.errstate(all="ignore"):
        each, (probabilities, *_) = zip(*(_of_head(head, trace) for head in heads), strict=True)
    check_finite(values := np.hstack(each) + 0.0, rows.numbers, "the outputs")
    classes = None
    if (head := heads[0]).task == "classifier":
        classes = np.array(head.classes, object)[head.predicted(trace.flat(head.logit_network.output))]
    warnings, are_classes = input_warnings(model, rows, trace), head.classes == model.outputs
    probabilities = probabilities if are_classes else None
    names = tuple(name for head in heads for name in head.flat_outputs)
    found = Predictions(model.task, names, rows, values, classes, warnings, model.schema.kind, probabilities)
    if head.task == "autoencoder":
        with np.errstate(all="ignore"):
            errors = np.square(trace.flat(head.network.output) - trace.inputs).mean(axis=1)
        check_finite(errors[:, None], rows.numbers, "the reconstruction error")
        return found._replace(errors=errors)
    if head.class_axis is None:
        return found._replace(has_threshold=head.threshold is not None)
    return found._replace(listed=_listed_positions(head, each[0]))


def _of_head(head: Head, trace: Trace) -> tuple[Array, Array | None]:
    """Returns the head's outputs and, for a classifier, the probabilities of its classes."""
    outputs = trace.flat(head.network.output)
    if head.task != "classifier":
        return head.unscaled(outputs), None
    probabilities = head.probabilities(trace.flat(head.logit_network.output))
    return probabilities if len(head.outputs) > outputs.shape[1] else outputs, probabilities


def _predicted_spans(model: Model, rows: Rows) -> Predictions:
    found, warnings = find_spans(model, rows)
    types = ["type"] * (model.task != EXTRACTIVE)
    lines = ([(*own[:3], *[own.name] * len(types), float(own.probability)) for own in spans] for spans in found)
    listed = Listed("spans", ("text", "start", "end", *types, "probability"), np.fromiter(lines, object))
    warnings += model.medium.warnings(rows.take(np.array(list(map(bool, found))))) if any(found) else ()
    return Predictions(model.task, (), rows, np.empty((len(rows), 0)), None, warnings, model.schema.kind, None, listed)


def _listed_positions(head: Head, outputs: Array) -> Listed:
    by_step, names = head.by_position(outputs), head.outputs[-head.width :]
    logits = head.logits(by_step) if head.has_logits and head.link in ("sigmoid", "softmax") else by_step
    wins = head.winners(logits) if head.has_logits else None
    if wins is not None and len(head.grid) > 1:
        shares = wins.mean(axis=1)
        lines = ([(head.classes[n], own.item(n)) for n in np.argsort(-own, kind="stable") if own[n]] for own in shares)
        return Listed("classes", ("class", "share"), np.fromiter(lines, object))
    columns: dict[str, Any] = {"step": np.arange(by_step.shape[1])[None].repeat(len(outputs), axis=0)}
    if wins is not None and (head.is_binary or not head.has_own_sigmoids):
        columns["prediction"] = np.array(head.classes, object)[wins.argmax(axis=2)]
    for name, own in zip(names, np.moveaxis(by_step, 2, 0), strict=True):
        columns[f"output.{name}" if name in ("row", "id", "step", "prediction") else name] = own
    steps = (list(zip(*(each[n].tolist() for each in columns.values()), strict=True)) for n in range(len(outputs)))
    return Listed("steps", tuple(columns), np.fromiter(steps, object))
