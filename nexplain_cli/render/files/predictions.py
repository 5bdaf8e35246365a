"""Predictions as CSV, Parquet, JSON and JSON Lines."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from nexplain_cli.core.results.predictions import Predictions
from nexplain_cli.render.files.encoding import json_document, json_lines
from nexplain_cli.render.files.frames import FLAT_FORMATS, Frame, flat_file, headings


def prediction_file(blocks: Iterable[Predictions], form: str, tail: Callable[[], Mapping[str, Any]]) -> Iterable[bytes]:
    if form in FLAT_FORMATS:
        return flat_file(map(_frame, blocks), form)
    batches = map(prediction_records, blocks)
    if form == "jsonl":
        return json_lines(batches)
    return json_document({"command": "predict"}, "predictions", batches, tail)


def _frame(block: Predictions) -> Frame:
    header = headings(["row", *([] if block.rows.ids is None else ["id"])], block.names, "output.")
    return Frame(header, [block.rows.numbers, block.rows.ids, block.outputs])


def prediction_records(block: Predictions) -> Iterator[dict[str, Any]]:
    for index, (row, outputs) in enumerate(zip(block.rows.numbers.tolist(), block.outputs.tolist(), strict=True)):
        record = {"row": row}
        if block.rows.ids is not None:
            record["id"] = block.rows.ids[index]
        if block.classes is not None:
            record["prediction"] = block.classes[index]
        yield record | {"outputs": dict(zip(block.names, outputs, strict=True))}
