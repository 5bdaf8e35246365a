"""Example scores as CSV, Parquet, JSON and JSON Lines."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from nexplain_cli.core.results.example_scores import ExampleScores
from nexplain_cli.engine.arrays import Array
from nexplain_cli.render.files.encoding import json_document, json_lines, records_of
from nexplain_cli.render.files.frames import FLAT_FORMATS, Frame, flat_file


def row_columns(block: ExampleScores) -> dict[str, Array]:
    if block.against_itself:
        columns = {
            "row": block.rows,
            "id": block.ids,
            "label": block.labels,
            "score": block.scores[:, 0],
            "loss": block.losses,
        }
    else:
        columns = {
            "row": block.rows,
            "id": block.ids,
            "label": block.labels,
            "loss": block.losses,
            "relative_error": block.relative_errors,
        }
    columns |= {"text": block.texts, "text_pair": block.text_pairs, "prediction": block.predictions}
    return {key: column for key, column in columns.items() if column is not None}


def example_columns(block: ExampleScores) -> dict[str, Array]:
    columns = {
        "row": block.examples,
        "id": block.example_ids,
        "label": block.example_labels,
        "score": block.scores,
        "distance": block.distances,
        "kernel": block.kernels,
        "text": block.example_texts,
        "text_pair": block.example_text_pairs,
    }
    return {key: column for key, column in columns.items() if column is not None}


def example_records(block: ExampleScores) -> Iterator[dict[str, Any]]:
    columns = example_columns(block)
    for index, record in enumerate(records_of(row_columns(block))):
        if not block.against_itself:
            real = block.examples[index] >= 0
            record["examples"] = list(records_of({key: column[index, real] for key, column in columns.items()}))
        yield record


def example_file(
    blocks: Iterable[ExampleScores],
    method: str,
    against_itself: bool,
    form: str,
    digests: Callable[[], Mapping[str, str | None]],
) -> Iterable[bytes]:
    if form in FLAT_FORMATS:
        return flat_file(map(Frame.of, map(pair_columns, blocks)), form)
    tail: dict[str, Any] = {}

    def batches() -> Iterator[Iterator[dict[str, Any]]]:
        for block in blocks:
            # The solver's residual is known only at the end.
            tail.update(settings=block.settings, converged=block.converged, warnings=list(map(asdict, block.warnings)))
            yield example_records(block)
        if form == "json":
            tail["settings"] = {**tail["settings"], **digests()}

    if form == "jsonl":
        return json_lines(batches())
    key = "examples" if against_itself else "explanations"
    return json_document({"command": "example-importance", "method": method}, key, batches(), lambda: tail)


def pair_columns(block: ExampleScores) -> dict[str, Array]:
    """A line per pair of an explained row and one of its examples."""
    if block.against_itself:
        return row_columns(block)
    index, rank = np.nonzero(block.examples >= 0)
    own = {key: column[index] for key, column in row_columns(block).items()}
    names = {"row": "example", "id": "example_id", "label": "example_label"}
    renamed = {**names, "text": "example_text", "text_pair": "example_text_pair"}
    theirs = {renamed.get(key, key): column[index, rank] for key, column in example_columns(block).items()}
    return {key: own.pop(key) for key in names if key in own} | theirs | own
