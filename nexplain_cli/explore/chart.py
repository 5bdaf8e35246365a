"""One explanation as the page's chart: its bars, and the words that say how to read them."""

from typing import Any

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.errors import counted
from nexplain_cli.explore.texts import passages
from nexplain_cli.methods.features.against_baseline import METHODS
from nexplain_cli.render.photographs import UNSIGNED
from nexplain_cli.render.question import row_question
from nexplain_cli.render.tables.waterfall import Line, waterfall

LINES_SHOWN = 12


def chart(result: Attributions, method: str) -> dict[str, Any]:
    metadata, asked = result.metadata, row_question(result)
    has_baseline = method in METHODS and METHODS[method].uses_baseline
    return {
        "question": str(asked),
        "quantity": asked.quantity,
        "side": asked.side,
        "key": [f"towards {end}" for end in asked.ends] or ["lowers it", "raises it"],
        "tolerance": metadata.tolerance,
        "allowance": float(result.allowance(metadata.tolerance)[0]),
        "signed": method not in UNSIGNED,
        "has_base": metadata.complete or has_baseline,
        "baseline": _about_base(result, has_baseline),
        "waterfall": _part_lines(result) if metadata.has_parts else _feature_lines(result),
        **({"passages": passages(result)} if metadata.schema.kind == "text" else {}),
    }


def _feature_lines(result: Attributions) -> list[dict[str, Any]]:
    members = dict(result.metadata.schema.members)
    return [
        {**line._asdict(), "columns": members[line.feature] if place < LINES_SHOWN else []}
        for place, line in enumerate(waterfall(result, LINES_SHOWN))
    ]


def _part_lines(result: Attributions) -> list[dict[str, Any]]:
    """Words and patches show their own scores, so one line holds their sum."""
    parts = counted(len(result.parts[0]), result.settings["parts"])
    line = Line(parts, "", float(result.scores[0].sum()), float(result.bases[0]))
    return [{**line._asdict(), "columns": []}] if result.metadata.complete else []


def _about_base(result: Attributions, has_baseline: bool) -> str:
    if has_baseline:
        return "The base is the model's result for what the row is compared with."
    others = ", the positions and the special tokens" * (result.metadata.schema.kind == "text")
    return f"The base comes from the biases{others}." * result.metadata.complete
