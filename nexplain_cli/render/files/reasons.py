"""Principal reasons as a flat table, with a line per explanation."""

from typing import Any

import numpy as np

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.engine.arrays import Array
from nexplain_cli.render.files.frames import Frame

MOST_PARTS = 100  # the columns must be known before the longest text is


def reason_frame(block: Attributions, reasons: list[list[dict[str, Any]]]) -> Frame:
    """A row with fewer reasons leaves the last cells empty."""
    metadata = block.metadata
    is_output = block.predictions is None and metadata.quantity == "output" and block.versus is None
    columns: dict[str, Array | None] = {
        "row": block.rows,
        "id": block.ids,
        "target": block.targets,
        "prediction": block.values if is_output else block.predictions,
        "value": block.values if block.predictions is None and not is_output else None,
        "probability": block.probabilities,
    }
    for rank in range(min(metadata.settings["reasons"], len(block.features) or MOST_PARTS)):
        ranked = [own[rank] if rank < len(own) else {} for own in reasons]
        columns[f"reason_{rank + 1}"] = np.array([each.get("feature", "") for each in ranked], object)
        columns[f"input_{rank + 1}"] = np.array([_text(each.get("input")) for each in ranked], object)
        columns[f"score_{rank + 1}"] = np.ma.masked_invalid([each.get("score", np.nan) for each in ranked])
        if metadata.schema.wording and not metadata.has_parts:
            columns[f"text_{rank + 1}"] = np.array([each.get("text") or "" for each in ranked], object)
    return Frame([name for name, column in columns.items() if column is not None], list(columns.values()))


def _text(value: float | str | None) -> str:
    """One column holds both levels and numbers."""
    return np.format_float_positional(value, trim="-") if isinstance(value, float) else value or ""
