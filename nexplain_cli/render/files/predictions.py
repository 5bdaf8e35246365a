"""Predictions as CSV, Parquet, JSON and JSON Lines."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from nexplain_cli.core.results.predictions import Predictions
from nexplain_cli.render.files.encoding import json_document, json_lines
from nexplain_cli.render.files.frames import FLAT_FORMATS, Frame, flat_file, headings
from nexplain_cli.render.files.records import Keyed, Records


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


def prediction_records(block: Predictions) -> Records:
    classes = None if block.classes is None else np.asarray(block.classes, object)
    outputs = Keyed(tuple(block.names), block.outputs)
    return Records({"row": block.rows.numbers, "id": block.rows.ids, "prediction": classes, "outputs": outputs})
