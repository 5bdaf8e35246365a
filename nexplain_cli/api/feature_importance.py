"""`feature-importance`: the features, scored against a baseline."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Unpack

from nexplain_cli.api.attributions import Explaining
from nexplain_cli.api.context.baselines import baselines_for
from nexplain_cli.api.context.calls import Keywords, call
from nexplain_cli.api.context.context import Context
from nexplain_cli.api.context.input import Input
from nexplain_cli.api.context.models import ModelLike
from nexplain_cli.api.results.attributions import Attributions
from nexplain_cli.choices import FEATURE_METHODS
from nexplain_cli.core.model import Model
from nexplain_cli.errors import choose
from nexplain_cli.methods.features.against_baseline import METHODS
from nexplain_cli.methods.features.baselines import Baselines
from nexplain_cli.methods.features.explainers import feature_explainer
from nexplain_cli.methods.features.importance import FeatureImportance, FeatureOptions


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
    labels: Any = None,
    samples: int | None = None,
    seed: int = 0,
    tolerance: float | None = None,
    interactions: bool = False,
    reasons: int | None = None,
    group_by: str | None = None,
    **shared: Unpack[Keywords],
) -> Attributions:
    """Score each row's features. `baseline` is "zero", "mean", or rows like `data`; `labels` serve permutation."""
    with call(
        shared, weights=model, input=data, method=method, layer=layer, target=target, versus=versus, space=space,
        baseline=baseline, labels=labels, samples=samples, seed=seed, tolerance=tolerance, similar_to=similar_to,
        at=at, interactions=interactions, reasons=reasons, group_by=group_by,
    ) as context:  # fmt: skip
        return start_feature_importance(context).result()


def start_feature_importance(context: Context, stores_baseline: bool = False) -> Explaining:
    context.open_model()
    if context.options["method"] is None:
        context.options["method"] = usual_method(context.model)
    source = Input(context)
    return Explaining(context, source, feature_explainer_for(context, source, context.options, None, stores_baseline))


def usual_method(model: Model) -> str:
    return "shapley" if model.is_black_box else FEATURE_METHODS[0]


def feature_request(given: Mapping[str, Any], has_labels: bool, stores_baseline: bool = False) -> FeatureOptions:
    keys = ("layer", "target", "versus", "space", "samples", "seed", "tolerance")
    method = choose("method", given["method"], FEATURE_METHODS)
    return FeatureOptions(
        method,
        **{key: given[key] for key in keys},
        at=given.get("at"),
        interactions=given.get("interactions", False),
        has_labels=has_labels,
        stores_baseline=stores_baseline,
    )


def feature_explainer_for(
    context: Context,
    source: Input,
    given: Mapping[str, Any],
    baselines: Callable[[], Baselines] | None = None,
    stores_baseline: bool = False,
) -> FeatureImportance:
    similar_to = context.similar_row()
    model, request = context.model, feature_request(given, bool(source.table.columns.labels), stores_baseline)
    if request.method == "permutation":
        source.all_rows()

    def own_baselines() -> Baselines:
        return baselines_for(context, source, given["baseline"], model, METHODS[request.method].uses_baseline)

    explainer = feature_explainer(
        model, replace(request, similar_to=similar_to), baselines or own_baselines, source.changed
    )
    explainer.refuse_if_too_costly(source.expected_rows(), source.first_rows)
    return explainer
