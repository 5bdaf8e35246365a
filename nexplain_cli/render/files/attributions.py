"""Attributions as CSV, Parquet, JSON and JSON Lines, block by block."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from nexplain_cli.core.results.attributions import Attributions, LayerTrace
from nexplain_cli.core.results.directions import Directions
from nexplain_cli.core.results.groups import gaps_between, grouped_summary
from nexplain_cli.core.results.pairs import pair_summary
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError
from nexplain_cli.render.files.encoding import json_document, json_lines
from nexplain_cli.render.files.frames import FLAT_FORMATS, Frame, flat_file, flat_records, headings
from nexplain_cli.render.files.parts import part_frame
from nexplain_cli.render.files.reasons import reason_frame
from nexplain_cli.render.files.records import Keyed, Records


def attribution_file(
    blocks: Iterable[Attributions],
    totals: Totals,
    form: str,
    summary: bool,
    digests: Callable[[], Mapping[str, str | None]],
) -> Iterable[bytes]:
    """`totals` must follow the blocks as they are read."""
    metadata, directions = totals.metadata, Directions()
    for_drift = summary and form == "json" and "group_by" not in metadata.settings
    for block in blocks if summary else ():
        if for_drift:
            directions.add(block)
    if form != "json" and summary:
        records = pair_summary(totals) if "interactions" in metadata.settings else _summary(totals)
        if form in FLAT_FORMATS and not totals.names:
            raise InputError("--summary has no words to rank, since every text is empty. Check --text-column.")
        if form in FLAT_FORMATS and not records:
            raise InputError("one feature makes no pair to rank. Leave out --interactions.")
        return json_lines([records]) if form == "jsonl" else flat_records(records, form)
    if form in FLAT_FORMATS:
        return flat_file(map(attribution_frame, blocks), form)
    batches: Iterable[Iterable[Any]] = [_summary(totals)] if summary else map(explanation_records, blocks)
    if form == "jsonl":
        return json_lines(batches)
    known = digests()
    # A pipe's digest and an integral's error are known only after the last row.
    early = summary or (None not in known.values() and metadata.method != "integrated-gradients")

    def settings(digests: Mapping[str, str | None]) -> dict[str, Any]:
        stored = metadata.stored_baseline if summary else {}
        return {"settings": {**metadata.settings_with(totals.integral_error), **stored, **digests}}

    return json_document(
        {"command": metadata.command, "method": metadata.method, **(settings(known) if early else {})},
        "summary" if summary else "explanations",
        batches,
        lambda: {
            **({} if early else settings(digests())),
            **({"directions": directions.records()} if for_drift else {}),
            **({"gaps": [gap._asdict() for gap in gaps_between(totals)]} if totals.groups else {}),
            **({"pairs": pair_summary(totals)} if summary and "interactions" in metadata.settings else {}),
            "completeness": totals.completeness(),
            "warnings": list(map(asdict, totals.warnings)),
        },
    )


def _summary(totals: Totals) -> list[dict[str, Any]]:
    return grouped_summary(totals) if totals.groups else totals.summary()


def _pair_frame(block: Attributions, interactions: Array) -> Frame:
    """A line for each row of each matrix."""
    count = len(block.features)
    fixed = ["row", *([] if block.ids is None else ["id"]), "target", "feature", "score"]
    each = [None if column is None else column.repeat(count) for column in (block.rows, block.ids, block.targets)]
    names = np.tile(np.array(block.features, object), len(block))
    return Frame(
        headings(fixed, block.features, "feature."),
        [*each, names, block.scores.ravel(), interactions.reshape(-1, count)],
    )


def attribution_frame(block: Attributions) -> Frame:
    if block.reasons is not None:
        return reason_frame(block, block.reasons)
    if block.interactions is not None:
        return _pair_frame(block, block.interactions)
    if block.metadata.has_parts:
        return part_frame(block)
    fixed = ["row", *([] if block.ids is None else ["id"]), "target", "value", "base", "residual"]
    numbers = np.column_stack([block.values, block.bases, block.residuals, block.scores])
    return Frame(headings(fixed, block.features, "feature."), [block.rows, block.ids, block.targets, numbers])


def explanation_records(block: Attributions) -> Records:
    def by_name(matrix: Array) -> Iterable[Any]:
        return (dict(zip(block.features, row, strict=True)) for row in matrix.tolist())

    def by_pair(matrices: Array | None) -> Iterable[Any] | None:
        if matrices is None:
            return None
        return (dict(zip(block.features, by_name(each), strict=True)) for each in matrices)

    schema = block.metadata.schema
    columns = {
        "row": block.rows,
        "id": block.ids,
        "target": block.targets,
        "versus": block.versus,
        "value": block.values,
        "base": block.bases,
        "residual": block.residuals,
        "passed": [None] * len(block) if block.passed is None else block.passed,
        "prediction": block.predictions,
        "probability": block.probabilities,
        "reasons": block.reasons,
    }
    if block.metadata.has_parts:
        return Records({**columns, "parts": block.parts})
    levels = {
        place: np.fromiter(map(category.text, block.inputs[:, place].tolist()), object)
        for place, category in schema.categories.items()
    }
    by_feature = {
        "scores": Keyed(block.features, block.scores),
        "errors": None if block.errors is None else Keyed(block.features, block.errors),
        "interactions": by_pair(block.interactions),
        "interaction_errors": by_pair(block.interaction_errors),
        "inputs": Keyed(schema.columns, block.inputs, levels),
        "trace": None if block.traces is None else (list(map(_trace_record, layers)) for layers in block.traces),
    }
    return Records({**columns, **by_feature})


def _trace_record(layer: LayerTrace) -> dict[str, Any]:
    return {key: value if isinstance(value, str) else value.tolist() for key, value in layer._asdict().items()}
