"""One explanation as the page's chart: its bars, and the words that say how to read them."""

from collections.abc import Callable
from typing import Any

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.registry import METHODS
from nexplain_cli.render.images import UNSIGNED
from nexplain_cli.render.question import row_question
from nexplain_cli.render.views import views_of


def chart(result: Attributions, method: str, examples: Callable[[], Array | None]) -> dict[str, Any]:
    """`examples` reads the values of the nearest training rows, if they are to be drawn."""
    metadata, asked = result.metadata, row_question(result)
    has_baseline = "baseline" in METHODS[method].needs
    return {
        "explanation": next(iter(result.records())),
        "question": str(asked),
        "quantity": asked.quantity,
        "side": asked.side,
        "cut": asked.cut if metadata.complete else None,
        "key": [f"towards {end}" for end in asked.ends] or ["lowers it", "raises it"],
        "tolerance": metadata.tolerance,
        "allowance": float(result.allowance(metadata.tolerance)[0]),
        "signed": method not in UNSIGNED,
        "has_base": metadata.complete or has_baseline,
        "baseline": _about_base(result, has_baseline),
        **views_of(metadata).page(result, examples),
    }


def _about_base(result: Attributions, has_baseline: bool) -> str:
    if has_baseline:
        return "The base is the model's result for what the row is compared with."
    others = ", the positions and the special tokens" * result.metadata.schema.open_vocabulary
    others += ", and from any class token's own terms" * ("grid" in result.settings)
    return f"The base comes from the biases{others}." * result.metadata.complete
