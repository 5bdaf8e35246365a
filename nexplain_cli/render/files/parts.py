"""Explanations by parts, as flat tables with a line for each part."""

from typing import Any

import numpy as np

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.render.files.frames import Frame

BOX = ("left", "top", "right", "bottom")


def part_frame(block: Attributions) -> Frame:
    """A text without words keeps one line, for its value and its base."""
    lines = [(n, part) for n, parts in enumerate(block.parts) for part in parts or [_no_part(block)]]
    owners, parts = np.array([n for n, _ in lines]), [_flat(part) for _, part in lines]
    columns = {
        key: np.array([part[key] for part in parts], object if isinstance(first, str) else None)
        for key, first in parts[0].items()
    }
    fixed = {
        "row": block.rows,
        "id": block.ids,
        "target": block.targets,
        "value": block.values,
        "base": block.bases,
        "residual": block.residuals,
    }
    columns = {key: column[owners] for key, column in fixed.items() if column is not None} | columns
    return Frame.of(columns)


def _no_part(block: Attributions) -> dict[str, Any]:
    column = {"column": ""} if len(block.metadata.schema.columns) > 1 else {}
    return {
        "text": "",
        "start": 0,
        "end": 0,
        **column,
        "score": 0.0,
        **({} if block.errors is None else {"error": 0.0}),
    }


def _flat(part: dict[str, Any]) -> dict[str, Any]:
    return {
        name: cell
        for key, value in part.items()
        for name, cell in (zip(BOX, value, strict=True) if key == "box" else [(key, value)])
    }
