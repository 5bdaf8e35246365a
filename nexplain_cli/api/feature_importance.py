"""`feature-importance`: the features, scored against a baseline."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Unpack

from nexplain_cli.api.attributions import Explaining
from nexplain_cli.api.check.baselines import stored_baseline
from nexplain_cli.api.context.baselines import baseline_reader
from nexplain_cli.api.context.calls import Keywords, call
from nexplain_cli.api.context.context import Context
from nexplain_cli.api.context.input import Input
from nexplain_cli.api.context.models import ModelLike
from nexplain_cli.api.results.attributions import Attributions
from nexplain_cli.choices import FEATURE_METHODS
from nexplain_cli.core.model import Model
from nexplain_cli.errors import choose
from nexplain_cli.methods.defaults import default_method, default_target
from nexplain_cli.methods.features.baselines import Baselines
from nexplain_cli.methods.features.explainers import feature_explainer
from nexplain_cli.methods.features.importance import FeatureImportance, FeatureOptions
from nexplain_cli.methods.loss import refuse_bare_logit
from nexplain_cli.methods.targets import LABEL_FREE
from nexplain_cli.readers.inputs.images import encoder_notice, may_give_logits


def feature_importance(
    model: ModelLike,
    data: Any,
    *,
    method: str | None = None,
    layer: str | int | None = None,
    target: str | int | None = None,
    versus: str | int | None = None,
    similar_to: Any = None,
    at: str | int | None = None,
    space: str | None = None,
    baseline: Any = None,
    train: Any = None,
    labels: Any = None,
    samples: int | None = None,
    seed: int = 0,
    tolerance: float | None = None,
    interactions: bool = False,
    reasons: int | None = None,
    group_by: str | None = None,
    **shared: Unpack[Keywords],
) -> Attributions:
    """Score each row's features against the mean of `train`, or a `baseline`: "zero", "mean" or rows like `data`."""
    with call(
        shared, weights=model, input=data, method=method, layer=layer, target=target, versus=versus, space=space,
        baseline=baseline, labels=labels, samples=samples, seed=seed, tolerance=tolerance, similar_to=similar_to,
        train=train, at=at, interactions=interactions, reasons=reasons, group_by=group_by,
    ) as context:  # fmt: skip
        return start_feature_importance(context, stores_baseline=True).result()


def start_feature_importance(context: Context, stores_baseline: bool) -> Explaining:
    context.open_model()
    source = Input(context)
    if context.options["train"] is not None:
        context.training_rows()
    explainer = feature_explainer_for(context, source, context.options)
    if stores_baseline and explainer.baselines is not None:
        explainer.metadata = replace(explainer.metadata, stored_baseline=stored_baseline(context, explainer.baselines))
    return Explaining(context, source, explainer)


def feature_request(model: Model, given: Mapping[str, Any], has_labels: bool) -> FeatureOptions:
    keys = ("layer", "target", "versus", "space", "samples", "seed", "tolerance")
    method = choose(
        "method", given["method"] or default_method(model, given.get("interactions", False)), FEATURE_METHODS
    )
    return FeatureOptions(
        method,
        **{key: given[key] for key in keys},
        at=given.get("at"),
        interactions=given.get("interactions", False),
        has_labels=has_labels,
        for_reasons=given.get("reasons") is not None,
    )


def feature_explainer_for(
    context: Context,
    source: Input,
    given: Mapping[str, Any],
    baselines: Callable[[bool], Baselines] | None = None,
) -> FeatureImportance:
    similar_to = context.similar_row()
    model, request = context.model, feature_request(context.model, given, bool(source.table.columns.labels))
    is_label_free = default_target(model, request.method)[0] == LABEL_FREE and similar_to is None
    if (
        is_label_free
        and may_give_logits(model)
        and request.target is request.layer is None
        and encoder_notice() not in model.assumptions
    ):
        context.notify_once(f"The model does not say what its outputs are. {encoder_notice()}")
    if request.method == "permutation":
        refuse_bare_logit(model, source.all_rows())

    baselines = baselines or baseline_reader(context, source, given["baseline"], model)

    explainer = feature_explainer(model, replace(request, similar_to=similar_to), baselines, source.changed)
    explainer.refuse_if_too_costly(source.expected_rows(), source.first_rows)
    return explainer


explain = feature_importance
