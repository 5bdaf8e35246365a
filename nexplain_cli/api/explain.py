"""`explain`: feature importance, with the defaults that a notebook expects."""

from typing import Any, Unpack

from nexplain_cli.api.attributions import Explaining
from nexplain_cli.api.context.calls import Keywords, call, warn
from nexplain_cli.api.context.context import Context
from nexplain_cli.api.context.images import LOGITS, may_give_logits
from nexplain_cli.api.context.input import Input
from nexplain_cli.api.feature_importance import feature_explainer_for, usual_method
from nexplain_cli.api.results.attributions import Attributions
from nexplain_cli.choices import FEATURE_METHODS
from nexplain_cli.errors import InputError, choose
from nexplain_cli.methods.features.against_baseline import METHODS
from nexplain_cli.methods.features.targets import natural_target


class ExplainKeywords(Keywords, total=False):
    method: str | None
    layer: str | int | None
    target: str | int | None
    versus: str | int | None
    similar_to: Any
    at: str | int | None
    space: str | None
    baseline: Any
    labels: Any
    samples: int | None
    seed: int
    tolerance: float | None
    interactions: bool
    reasons: int | None
    group_by: str | None


def explain(model: Any, data: Any, **options: Unpack[ExplainKeywords]) -> Attributions:
    """Score the features of each row's prediction against the mean row. It takes any option of `feature_importance`."""
    with call(options, ExplainKeywords, weights=model, input=data) as context:
        context.open_model()
        source = Input(context)
        settle_defaults(context)
        if "baseline" not in context.given and context.options["baseline"] and len(source.all_rows()) == 1:
            context.options["baseline"] = None  # the model's own
            if context.model.baseline in (None, "mean"):
                raise InputError(
                    "`data` has one row, which is its own mean, so there is nothing to compare it with. Give some "
                    "training rows as --baseline, or explain more rows and take this one from the result."
                )
        return Explaining(context, source, feature_explainer_for(context, source, context.options)).result()


def settle_defaults(context: Context) -> None:
    model, options = context.model, context.options
    usual = "shapley" if options["interactions"] else usual_method(model)
    method = options["method"] = choose("method", options["method"] or usual, FEATURE_METHODS)
    uses_baseline = method in METHODS and METHODS[method].uses_baseline
    if options["baseline"] is None and uses_baseline and model.layout.medium not in ("text", "image"):
        options["baseline"] = "mean"
    if not context.given & {"target", "layer", "similar_to"} and method != "permutation":
        options["target"] = natural_target(model)
        if may_give_logits(model):
            warn(context, [f"The model does not say what its outputs are. {LOGITS}"])
