"""Every method that scores features, by its name. `choices.py` repeats the names, for the help."""

from nexplain_cli.core.head import LANGUAGE_MODEL
from nexplain_cli.core.model import Model
from nexplain_cli.methods.answers.tracing import answer_explainer
from nexplain_cli.methods.contributions import Contributions
from nexplain_cli.methods.defaults import default_method, deletes
from nexplain_cli.methods.explainer import Explainer, References
from nexplain_cli.methods.features.cam import Cam, GradCam
from nexplain_cli.methods.features.deeplift import DeepLift
from nexplain_cli.methods.features.deletion import OcclusionByDeletion, ShapleyByDeletion
from nexplain_cli.methods.features.gradient_shap import GradientShap
from nexplain_cli.methods.features.gradients import InputTimesGradient, Saliency
from nexplain_cli.methods.features.integrated_gradients import IntegratedGradients
from nexplain_cli.methods.features.occlusion import Occlusion
from nexplain_cli.methods.features.permutation import Permutation
from nexplain_cli.methods.features.shapley import Shapley
from nexplain_cli.options.commands import FeatureImportanceOptions

_LISTED: tuple[type[Explainer], ...] = (
    IntegratedGradients,
    DeepLift,
    Shapley,
    GradientShap,
    Occlusion,
    Saliency,
    InputTimesGradient,
    Cam,
    GradCam,
    Permutation,
    Contributions,
)
METHODS = {method.name: method for method in _LISTED}
BY_DELETION = {method.name: method for method in (ShapleyByDeletion, OcclusionByDeletion)}


def feature_explainer(model: Model, options: FeatureImportanceOptions, references: References) -> Explainer:
    if model.task == LANGUAGE_MODEL:
        return answer_explainer(model, options, references)
    methods = METHODS | BY_DELETION if deletes(model, options) else METHODS
    if model.ensemble is not None:
        from nexplain_cli.methods.features.tree_shapley import TreeShapley

        methods = methods | {TreeShapley.name: TreeShapley}
    return methods[options.method or default_method(model, options)](model, options, references)
