"""From the option `baseline` to what rows are compared with."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from nexplain_cli.api.context.context import Context
from nexplain_cli.api.context.input import Input
from nexplain_cli.choices import WORDS
from nexplain_cli.core.medium import TrainingMean
from nexplain_cli.core.model import Model
from nexplain_cli.errors import InputError, counted, option
from nexplain_cli.methods.defaults import default_baseline
from nexplain_cli.methods.features.baselines import Baselines, baseline_words
from nexplain_cli.methods.features.population import Population


def baseline_reader(context: Context, source: Input, given: Any, model: Model) -> Callable[[bool], Baselines]:
    """The function is told whether the target is label-free, and reads no more than it must."""
    rows = Population(model, source.all_rows, seed=context.options["seed"])
    baseline = named_baseline(given, model)

    @cache
    def named() -> Baselines:
        if isinstance(baseline, Baselines):
            return baseline
        if isinstance(baseline, str):
            return Baselines.named(baseline, model, rows)
        opened = context.open(baseline, "baseline")
        stored, title = context.store(opened), opened.source.title
        words = counted(len(stored), "baseline row") + (f" of {title}" if opened.source.files else "")
        return Baselines(title, words, model, stored)

    def read(is_label_free: bool) -> Baselines:
        if baseline is not None:
            return named()
        return default_baseline(model, is_label_free, training_population(context, model), rows, context.notify_once)

    return cache(read)


def training_population(context: Context, model: Model) -> Population | None:
    if context.options["train"] is None:
        return None
    return Population(model, context.training_rows, True, context.options["seed"])


def store_training_mean(context: Context) -> None:
    """Puts the baseline that `train` gives into the model, if there are such rows."""
    if context.options["train"] is None:
        return
    if context.model.medium.default_baseline:
        raise InputError(
            f"{option('train')} gives the baseline of a table or a series. Leave it out for text and images."
        )
    context.training_rows()  # its header may name the features
    train = Population(context.model, context.training_rows, True)
    baseline = train.sample() if context.model.is_black_box else TrainingMean(train.tally.mean, len(train))
    context.model = replace(context.model, baseline=baseline)


def named_baseline(given: Any, model: Model) -> Any:
    """Returns what the option or else the model names, if anything. Text is a word, or has become a path."""
    if given is None or (isinstance(given, str) and not given):
        return model.baseline if isinstance(model.baseline, str | Path) else None
    if not isinstance(given, str):
        return given
    # A word that is for another kind of model may be a file's name.
    is_word = given.lower() in WORDS["baseline"] and (
        given.lower() in baseline_words(model) or not Path(given).exists()
    )
    return given.lower() if is_word else Path(given)
