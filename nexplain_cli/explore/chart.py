"""One explanation as the page's chart: its bars, and the words that say how to read them."""

from typing import Any

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.errors import counted
from nexplain_cli.explore.texts import passages
from nexplain_cli.methods.features.against_baseline import METHODS
from nexplain_cli.render.photographs import UNSIGNED
from nexplain_cli.render.tables.waterfall import Line, explained, waterfall

LINES_SHOWN = 12
BASELINES = {
    "zero": "zero (every input is 0 after any scaling)",
    "mean": "mean (the average row of the input)",
    "mask": "mask (every word is masked)",
    "pad": "pad (every word is padding)",
    "blur": "blur (the image itself, blurred)",
    "black": "black (a black image)",
}


def chart(result: Attributions, method: str) -> dict[str, Any]:
    metadata = result.metadata
    has_baseline = method in METHODS and METHODS[method].uses_baseline
    return {
        "explained": explained(result),
        "quantity": metadata.quantity,
        "tolerance": metadata.tolerance,
        "allowance": float(result.allowance(metadata.tolerance)[0]),
        "signed": method not in UNSIGNED,
        "has_base": metadata.complete or has_baseline,
        "baseline": _baseline(result) if has_baseline else _no_baseline(result, method),
        "waterfall": _part_lines(result) if metadata.has_parts else _feature_lines(result),
        **({"passages": passages(result)} if metadata.layout.medium == "text" else {}),
    }


def _feature_lines(result: Attributions) -> list[dict[str, Any]]:
    members = dict(result.metadata.layout.members)
    return [
        {**line._asdict(), "columns": members[line.feature] if place < LINES_SHOWN else []}
        for place, line in enumerate(waterfall(result, LINES_SHOWN))
    ]


def _part_lines(result: Attributions) -> list[dict[str, Any]]:
    """Words and patches show their own scores, so one line holds their sum."""
    parts = counted(len(result.parts[0]), result.settings["parts"])
    line = Line(parts, "", float(result.scores[0].sum()), float(result.bases[0]))
    return [{**line._asdict(), "columns": []}] if result.metadata.complete else []


def _baseline(result: Attributions) -> str:
    name, count = result.settings["baseline"], result.settings["baseline_rows"]
    if count:
        return f"Baseline: the {count:,} rows of {name}. The base is the mean result over them."
    return f"Baseline: {BASELINES.get(name, name)}. The base is the result there."


def _no_baseline(result: Attributions, method: str) -> str:
    base = " Scores count from 0 after any scaling, and the base comes from the biases."
    if result.metadata.layout.medium == "text":
        base = " The base comes from the biases, the positions and the special tokens."
    return f"Baseline: none for {method}." + base * result.metadata.complete
