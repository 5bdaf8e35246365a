"""From `feature-importance`'s options to its explainer."""

from collections.abc import Callable

from nexplain_cli import limits
from nexplain_cli.choices import FEATURE_METHODS
from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.errors import InputError, choose, option
from nexplain_cli.methods.features.against_baseline import AgainstBaseline
from nexplain_cli.methods.features.baselines import Baselines
from nexplain_cli.methods.features.grad_cam import GradCam
from nexplain_cli.methods.features.importance import FeatureImportance, FeatureOptions
from nexplain_cli.methods.features.permutation import Permutation


def feature_explainer(
    model: Model, request: FeatureOptions, baselines: Callable[[bool], Baselines], all_rows: Callable[[], RowStore]
) -> FeatureImportance:
    """The baselines and the whole input are read only if the method needs them.

    `baselines` is told whether the default is zero, as for a label-free target.
    """
    if request.samples is not None and not 2 <= request.samples <= limits.SAMPLES:
        raise InputError(f"{option('samples')} must be from 2 to {limits.SAMPLES:,}, not {request.samples:,}.")
    if request.seed < 0:
        raise InputError(f"the seed must be 0 or more, not {request.seed}.")
    method = choose("method", request.method, FEATURE_METHODS)
    if method not in ("shapley", "shapley-regression", "occlusion", "permutation"):
        model.require_layers(method)
    for flag, is_given in (
        (option("layer"), request.layer is not None),
        (option("at"), request.at is not None),
        (option("space", "logit"), request.space == "logit"),
    ):
        if is_given:
            model.require_layers(flag)
    if request.interactions and (method != "shapley" or (model.medium.parts and request.at is None)):
        raise InputError(
            f"{option('interactions')} goes with {option('method', 'shapley')}, on features and not on parts."
        )
    if method == "grad-cam":
        return GradCam(model, request)
    if method == "permutation":
        return Permutation(model, request, all_rows)
    return AgainstBaseline(model, request, method, baselines)
