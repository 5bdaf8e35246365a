"""Curves as JSON and JSON Lines, and with a line per point as CSV and Parquet."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from nexplain_cli.core.results.dependence import Curve, Dependence
from nexplain_cli.render.files.encoding import json_document, json_lines
from nexplain_cli.render.files.frames import FLAT_FORMATS, Frame, flat_file


def dependence_file(result: Dependence, form: str, digests: Callable[[], Mapping[str, Any]]) -> Iterable[bytes]:
    if form in FLAT_FORMATS:
        return flat_file(map(curve_frame, result.curves), form)
    batches = ([_record(curve)] for curve in result.curves)
    if form == "jsonl":
        return json_lines(batches)
    head = {"command": "dependence", "method": result.method, "settings": {**result.settings, **digests()}}
    return json_document(head, "curves", batches, lambda: {"warnings": list(map(asdict, result.warnings))})


def _record(curve: Curve) -> dict[str, Any]:
    group = {} if curve.group is None else {"group": curve.group}
    record = {
        "feature": curve.feature,
        "target": curve.target,
        **group,
        "values": curve.values,
        "mean": curve.mean.tolist(),
    }
    if curve.rows is not None and curve.individual is not None:
        record |= {"rows": curve.rows.tolist(), "individual": curve.individual.tolist()}
    return {**record, "count": curve.count}


def curve_frame(curve: Curve, as_text: bool = True) -> Frame:
    """The mean; or with individual curves, each row's points beside it."""
    lines = 1 if curve.rows is None else len(curve.rows)
    labels = {
        "feature": curve.feature,
        "target": curve.target,
        **({} if curve.group is None else {"group": curve.group}),
    }
    columns = {key: np.full(lines * len(curve.mean), text, object) for key, text in labels.items()}
    columns |= {
        "value": np.tile(np.array(list(map(str, curve.values) if as_text else curve.values), object), lines),
        "mean": np.tile(curve.mean, lines),
    }
    if curve.rows is not None and curve.individual is not None:
        columns |= {"row": curve.rows.repeat(len(curve.mean)), "individual": curve.individual.ravel()}
    return Frame.of(columns)
