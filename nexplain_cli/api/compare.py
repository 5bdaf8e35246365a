"""`compare`: what changed between two models, two sets of rows, or both."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from nexplain_cli.api.baselines import baseline_reader, training_population
from nexplain_cli.api.datasets import Dataset, Input
from nexplain_cli.api.loading import ModelLike, read_any_model
from nexplain_cli.api.run import Run, named_baseline, open_run, takes
from nexplain_cli.core.head import Head
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.comparison import Comparison, FeatureShift, Side
from nexplain_cli.core.results.records import present
from nexplain_cli.errors import InputError, located, option, quoted
from nexplain_cli.methods.comparison.explainers import explainers, same_baseline, same_population
from nexplain_cli.methods.comparison.flips import Flipping, rates_of
from nexplain_cli.methods.comparison.matching import (
    Translation,
    moved_threshold,
    require_columns,
    require_same_features,
    thresholds,
    with_features_of,
    with_same_outputs,
)
from nexplain_cli.methods.comparison.shifts import Shifts, Sums
from nexplain_cli.methods.comparison.stability import stability
from nexplain_cli.methods.cost import RowCounter
from nexplain_cli.methods.explainer import Explainer
from nexplain_cli.methods.features.baselines import Baselines
from nexplain_cli.methods.features.population import Population
from nexplain_cli.options.commands import CompareOptions, FeatureImportanceOptions, OldOptions
from nexplain_cli.readers.inputs.adapting import with_input_options
from nexplain_cli.render.question import question

SLOW_SECONDS = 30
SHARED_SETTINGS = ("task", "target", "versus", "space", "baseline", "compared_with", "baseline_rows", "parts")


@takes(CompareOptions)
def compare(model: ModelLike, data: Any, **options: Any) -> Comparison:
    """Returns a `Comparison` with `old_model`, `old_data` or both."""
    with open_run(asked := CompareOptions.from_keywords(model=model, data=data, **options)) as run:
        result = comparison_of(run, asked)
        return run.delivered(result, result.failure)


class OldRun(Run):
    """The old side of a run, whose files and notices it shares. It has an input only if it has rows of its own."""

    def __init__(self, run: Run, asked: OldOptions) -> None:
        vars(self).update(vars(run), datasets={}, train=None)
        changes = {"weights": asked.old_weights, "input": asked.old_input, "threshold": asked.old_threshold}
        options = self.options = replace(run.options, **present(changes))
        if asked.old_weights is not None or asked.old_threshold is not None:
            with nullcontext() if isinstance(options.weights, str | PathLike) else located(option("old_weights")):
                self.model = read_any_model(options.weights, options).choose_head(None)
            self._note(options.weights, self.model, self.model.assumptions)
            self.model = with_input_options(self.model, options)
        elif self.model.is_black_box:  # Its function may be given the rows' index.
            self.model = with_input_options(self.model, options)
        require_columns(self.model)
        if asked.old_input is not None:
            self._data = self._first(asked.old_input, option("old_input"), None)
            self.input = Input(self._data, None, {}, [])
            run.datasets |= self.datasets
            run._check_columns_exist()


def both_sides(run: Run, options: OldOptions) -> tuple[Run, Model]:
    """Returns the old side's run, and the new model. The two models have the same names for features and classes."""
    if not OldOptions.of(options).given():
        raise InputError(
            f"there is nothing to compare with. Give {option('old_weights')}, {option('old_input')} or both."
        )
    require_columns(new := run.model)
    old = OldRun(run, options)
    places = run.input.table.columns.features
    in_table = [new.features[n] for n in np.argsort(places)] if len(places) == len(new.features) else new.features
    if new.schema.named:
        old.model = with_features_of(old.model, new, in_table)
    else:
        new = with_features_of(new, old.model, old.model.features)
    require_same_features(old.model.features, new.features)
    old.model, new = with_same_outputs(old.model, new, run.input.all_rows(), run.notify)
    if options.old_threshold is None:
        _check_thresholds(run, old.model.head, new.head)
    return old, new


def _check_thresholds(run: Run, old: Head, new: Head) -> None:
    if run.options.threshold is not None and old.two_classes != new.two_classes:
        raise InputError(
            f"a threshold is for the second class, and the two models order their classes differently. Give "
            f"{option('old_threshold')} too."
        )
    if moved := moved_threshold(old, new):
        end = f". To compare them at one threshold, give {option('threshold')}."
        end = end if old.two_classes == new.two_classes else f", as probabilities of {quoted(new.classes[-1])}."
        run.notify(f"The old model decides at {moved[0]} and the new one at {moved[1]}{end}")


def comparison_of(run: Run, options: CompareOptions) -> Comparison:
    """Returns the comparison in which the run's model and its chosen rows are the new side."""
    (old, new), rows = both_sides(run, options), run.input.chosen()
    if not new.medium.parts:
        require_same_features(old.model.schema.reported, new.schema.reported, "groups of features")
    elif new.rows_differ or old.model.rows_differ:  # Only the variables are the same from row to row.
        old.model, new = old.model.with_parts("variable"), new.with_parts("variable")
    has_same_rows = options.old_input is None
    old_rows = rows if has_same_rows else old.input.all_rows()
    flipping = Flipping(old.model, new, rows) if has_same_rows and new.head.has_logits else None
    rates = flipping.rates if flipping else [rates_of(old.model, old_rows), rates_of(new, rows)]
    request, baselines = FeatureImportanceOptions.of(options), _baselines(run, old, new, options)
    pair = explainers((old.model, new), request, baselines, rates, run.notify)
    for explainer, own in zip(pair, (old_rows, rows), strict=True):
        explainer.refuse_if_too_costly(len(own), lambda: next(iter(rows)))
    _note_if_slow(run, pair, len(rows))
    slower = old.model if old.model.is_black_box else new
    shifts = Shifts(*pair, RowCounter(slower, run.progress, "explanations", len(old_rows) + len(rows)))
    if has_same_rows:
        changes, indices = shifts.on_same_rows(rows).tolist(), {}
    else:
        shifts.on_other_rows(old_rows, rows)
        changes = [None] * len(shifts.new.names)
        indices = _by_feature(new, stability(old.model.schema, old_rows, new.schema, rows, options.seed), shifts.new)
    names = shifts.new.names
    features = list(map(FeatureShift, names, shifts.by_feature.tolist(), changes, map(indices.get, names)))
    features.sort(key=lambda each: -(abs(each.shift) if each.change is None else each.change))
    metadata, target, flips = pair[0].metadata, pair[0].target, None
    if flipping:
        flips = replace(flipping.flips, examples=shifts.examples(flipping.examples(target.name)))
    settings = {key: metadata.settings.get(key) for key in SHARED_SETTINGS}
    settings |= {f"old_{key}": value for key, value in old.digests().items()}
    if error := max(side.totals.integral_error for side in (shifts.old, shifts.new)):
        settings["integral_error"] = error
    if samples := max((each.metadata.settings["samples"] or 0 for each in pair if each.name == "shapley"), default=0):
        settings["samples"] = samples
    before, after = map(_side, (old, run), (shifts.old, shifts.new), rates, thresholds(old.model.head, new.head))
    warnings = [
        replace(each, message=f"On the {name} side: {each.message}")
        for name, side in (("old", shifts.old), ("new", shifts.new))
        for each in side.totals.warnings
    ]
    subject = question(metadata, target.name, target.versus_name).subject
    return Comparison(subject, settings, before, after, features, flips, shifts.completeness, warnings=tuple(warnings))


def _baselines(run: Run, old: Run, new: Model, options: CompareOptions) -> tuple[Baselines, Baselines]:
    """Returns the old side's baseline, as each model reads it."""
    if options.old_input is None:
        read = Dataset(run.input.dataset.source, run.input.table, run.progress)
        read.stored = Translation(new.schema, old.model.schema, "the old model").of_all(run.input.all_rows())
        old.input = Input(read, None, {}, [])
    if run.train:
        old.train = old.open(options.train, "train")
    named, found = named_baseline(options.baseline, old.model), None
    if named is not None or old.model.is_black_box or not new.is_black_box:  # A black box gets no averaged row.
        own = baseline_reader(old, options.baseline, old.model)(False)
        found = (own, own) if options.old_weights is None else same_baseline(own, old.model, new, options.seed)
        if found is None and options.baseline is not None:
            raise InputError(
                f"the baseline {quoted(own.name)} is not the same point for both models. Give "
                f"{option('baseline', 'mean')}, or a file of rows.",
                "baseline",
            )
        if found is None:
            run.notify(f"The new model cannot start from {own.words}, as the old one does, so both start from rows.")
    if found is None:
        rows = training_population(old, old.model) or Population(old.model, old.input.all_rows, seed=options.seed)
        found = same_population(rows, new)
    if options.old_input is not None:
        for each in found:
            each.words = each.words.replace("these ", "the old side's ", 1)
    return found


def _note_if_slow(run: Run, pair: tuple[Explainer, Explainer], count: int) -> None:
    networks = [each for each in pair if not each.model.is_black_box]
    if len(networks) == 1 and run.options.method is None and networks[0].seconds_per_row * count > SLOW_SECONDS:
        run.notify(
            f"The network gets Shapley values, as the other model does, and they take long. For a quicker look, give "
            f"{option('method', 'integrated-gradients')} or fewer {option('rows')}."
        )


def _by_feature(model: Model, indices: Mapping[str, float], side: Sums) -> dict[str, float]:
    """Returns the largest index among the columns of each feature, group or variable. A step has none."""
    schema, parts = model.schema, model.medium.parts
    members = [(name, schema.find_all(name)) for name in side.names if parts == "variable"] if parts else schema.members
    return {name: max(indices[schema.columns[n]] for n in columns) for name, columns in members}


def _side(run: Run, sums: Sums, rates: dict[str, float], threshold: float | None) -> Side:
    given, explainer = (run.options.weights, run.options.input), sums.explainer
    model, data = (Path(each).name if isinstance(each, str | PathLike) else None for each in given)
    mean, base = sums.means[:2].tolist()
    return Side(model, data, sums.totals.count, explainer.name, mean, base, threshold, rates)
