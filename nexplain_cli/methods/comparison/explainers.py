"""Two explainers whose scores can be subtracted: they have one baseline, one target, one unit and one method."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.errors import InputError, option, quoted
from nexplain_cli.methods.comparison.matching import Translation
from nexplain_cli.methods.defaults import default_target
from nexplain_cli.methods.explainer import Explainer, References
from nexplain_cli.methods.features.baselines import Baselines
from nexplain_cli.methods.features.population import Population, tally_of
from nexplain_cli.methods.features.stored_baseline import carried
from nexplain_cli.methods.registry import feature_explainer
from nexplain_cli.methods.targets import LABEL_FREE, RECONSTRUCTION, Target, feature_target
from nexplain_cli.options.commands import FeatureImportanceOptions

READER = "the new model, on the old side's baseline"


def same_baseline(own: Baselines, old: Model, new: Model, seed: int) -> tuple[Baselines, Baselines] | None:
    """Returns the old model's baseline for both, or None where it is a point that means nothing to the new one."""
    if isinstance(own.raw, RowStore):
        return _with_rows(own, own.raw, old, new)
    if (rows := own.rows) is not None:
        return same_population(Population(old, lambda: rows, own.name == "train", seed), new, own)
    found = carried(own, old, new)
    return None if found is None else (own, found)


def _with_rows(own: Baselines, rows: RowStore, old: Model, new: Model) -> tuple[Baselines, Baselines]:
    return own, Baselines(own.name, own.words, new, Translation(old.schema, new.schema, READER).of_all(rows))


def same_population(rows: Population, new: Model, mean: Baselines | None = None) -> tuple[Baselines, Baselines]:
    """Returns the `mean` of the old model's rows for both or, beside a black box, one sample of them."""
    old = rows.model
    if new.is_black_box or old.is_black_box:
        sample = Baselines.mean_of(new if new.is_black_box else old, rows)
        return _with_rows(Baselines(sample.name, sample.words, old, own := rows.sample()), own, old, new)
    mean = mean or Baselines.mean_of(old, rows)
    theirs = tally_of(new, map(Translation(old.schema, new.schema, READER), rows.read()))
    return mean, Baselines.at(mean.name, mean.words, new, theirs.mean)


def explainers(
    models: Sequence[Model],
    request: FeatureImportanceOptions,
    baselines: tuple[Baselines, Baselines],
    rates: Sequence[Mapping[str, float]],
    notify: Callable[[str], None],
) -> tuple[Explainer, Explainer]:
    """Returns the old side's and the new side's. `rates` are the shares of their decisions."""
    if len({model.margin_link for model in models}) > 1:
        # A Poisson model's trees add up to a logarithm, which the other model's outputs cannot be subtracted from.
        models = [replace(model, ensemble=None) if model.margin_link else model for model in models]
    request = _with_fixed_target(models, request, rates, notify)
    usual = "shapley" if any(model.is_black_box for model in models) else None

    def explainer(model: Model, own: Baselines) -> Explainer:
        method = usual if model.is_black_box else request.method or usual
        return feature_explainer(model, request.of(request, method=method), References(lambda _: own, is_averaged=True))

    old, new = map(explainer, models, baselines)
    return old, new


def _with_fixed_target(
    models: Sequence[Model],
    request: FeatureImportanceOptions,
    rates: Sequence[Mapping[str, float]],
    notify: Callable[[str], None],
) -> FeatureImportanceOptions:
    """Returns the request with its target and rival by name, in a unit that both models have."""
    old = models[0]
    if request.target is None:
        request = request.of(request, target=_usual_target(old, rates, notify))

    def target_of(model: Model) -> Target:
        return feature_target(model, request, None, default_target(model, ""))[0]

    target = target_of(old)
    if target.count > 1 or target.name in ("predicted", LABEL_FREE):
        raise InputError(
            f"a comparison needs one target for every row, and {quoted(target.name)} is none. Name a class or an "
            "output.",
            "target",
        )
    name = request.target if target.name == "all" else target.name
    request = request.of(request, target=name, versus=target.versus_name)
    quantities = {target_of(model).quantity for model in models}
    if "probability" in quantities and request.space is None:  # A black box may give nothing else.
        return request.of(request, space="probability")
    if request.versus is None and quantities == {"logit"} and not all(model.head.has_own_sigmoids for model in models):
        # Any number may be added to all the logits of a softmax, so only their differences can be compared.
        rivals = [each for each in old.head.classes if each != name]
        return request.of(request, versus=rivals[0] if len(rivals) == 1 else "mean")
    return request


def _usual_target(model: Model, rates: Sequence[Mapping[str, float]], notify: Callable[[str], None]) -> str:
    """Returns the second of two classes or, of more, that whose share of the decisions moved most."""
    names, (before, after) = model.head.classes, rates
    if model.task == "autoencoder":
        return RECONSTRUCTION
    if len(names) == 1 or model.head.two_classes:
        return names[-1]
    name, why = names[0], "the first output"
    if before:
        name = max(names, key=lambda each: (round(abs(after[each] - before[each]), 12), before[each]))
        why = "whose share of the decisions moved most"
    notify(f"Explaining {quoted(name)}, {why}. For another, give {option('target')}.")
    return name
