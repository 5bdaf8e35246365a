"""From the option `baseline` to what rows are compared with."""

from pathlib import Path
from typing import Any

from nexplain_cli.api.context.context import Context
from nexplain_cli.api.context.input import Input
from nexplain_cli.api.context.sources import source_of
from nexplain_cli.choices import WORDS
from nexplain_cli.core.model import Model
from nexplain_cli.errors import listed
from nexplain_cli.methods.features.baselines import Baselines, baseline_words
from nexplain_cli.methods.features.stored_baseline import without_level


def baseline_name(given: Any, model: Model) -> str:
    baseline = _or_default(given, model)
    return baseline.lower() if _is_word(baseline, model) else source_of(baseline, model, "baseline").title


def baselines_for(context: Context, source: Input, given: Any, model: Model, is_used: bool = True) -> Baselines:
    baseline = _or_default(given, model)
    if isinstance(baseline, Baselines):
        return baseline
    if not _is_word(baseline, model):
        opened = context.open(baseline, "baseline")
        return Baselines(opened.source.title, model, context.store(opened))
    baselines = Baselines.named(baseline, model, source.all_rows)
    if is_used and baselines.name == "zero" and (columns := without_level(baselines, model.layout)):
        context.notify(f"the zero baseline means no level at all for {listed(columns, 5)}. Consider --baseline mean.")
    return baselines


def _or_default(given: Any, model: Model) -> Any:
    """Text is a word here, or has become a path."""
    if given is None or (isinstance(given, str) and not given):
        return model.baseline or model.inputs.default_baseline
    return Path(given) if isinstance(given, str) and not _is_word(given, model) else given


def _is_word(baseline: Any, model: Model) -> bool:
    """A word that is for another kind of model may be a file's name."""
    if not isinstance(baseline, str) or baseline.lower() not in WORDS["baseline"]:
        return False
    return baseline.lower() in baseline_words(model) or not Path(baseline).exists()
