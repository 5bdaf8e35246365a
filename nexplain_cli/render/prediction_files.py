"""Predictions as CSV, JSON and JSON Lines."""

from collections.abc import Iterable, Iterator
from typing import Any

from nexplain_cli.core.predictions import Predictions
from nexplain_cli.render.encoding import csv_header, csv_lines, json_document, json_lines


def prediction_file(blocks: Iterable[Predictions], form: str) -> Iterable[bytes]:
    if form == "csv":
        return _csv(blocks)
    batches = map(prediction_records, blocks)
    return json_lines(batches) if form == "jsonl" else json_document({"command": "predict"}, "predictions", batches)


def _csv(blocks: Iterable[Predictions]) -> Iterator[bytes]:
    for index, block in enumerate(blocks):
        if not index:
            yield csv_header(["row", *([] if block.rows.ids is None else ["id"])], block.names, "output.")
        yield csv_lines(block.rows.numbers, block.rows.ids, block.outputs)


def prediction_records(block: Predictions) -> Iterator[dict[str, Any]]:
    for index, (row, outputs) in enumerate(zip(block.rows.numbers.tolist(), block.outputs.tolist(), strict=True)):
        record = {"row": row}
        if block.rows.ids is not None:
            record["id"] = block.rows.ids[index]
        if block.classes is not None:
            record["prediction"] = block.classes[index]
        yield record | {"outputs": dict(zip(block.names, outputs, strict=True))}
