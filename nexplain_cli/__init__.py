"""Explain a neural network from its weight file. Start with `explain`; docs/api.md describes every public name."""

TYPE_CHECKING = False  # importing it would come before the program can answer Ctrl+C
if TYPE_CHECKING:
    from typing import Any

    from nexplain_cli.api.attributions import contrib as contrib
    from nexplain_cli.api.attributions import explain as explain
    from nexplain_cli.api.attributions import feature_importance as feature_importance
    from nexplain_cli.api.check import check as check
    from nexplain_cli.api.compare import compare as compare
    from nexplain_cli.api.counterfactual import counterfactual as counterfactual
    from nexplain_cli.api.dependence import dependence as dependence
    from nexplain_cli.api.evaluate import evaluate as evaluate
    from nexplain_cli.api.example_importance import example_importance as example_importance
    from nexplain_cli.api.models import Model as Model
    from nexplain_cli.api.models import convert as convert
    from nexplain_cli.api.models import inspect as inspect
    from nexplain_cli.api.models import load_model as load_model
    from nexplain_cli.api.partitions import explain_partitions as explain_partitions
    from nexplain_cli.api.partitions import search_partitions as search_partitions
    from nexplain_cli.api.predict import predict as predict
    from nexplain_cli.api.report.run import report as report
    from nexplain_cli.core.results.attributions import Attributions as Attributions
    from nexplain_cli.core.results.comparison import Comparison as Comparison
    from nexplain_cli.core.results.counterfactuals import Counterfactuals as Counterfactuals
    from nexplain_cli.core.results.dependence import Dependence as Dependence
    from nexplain_cli.core.results.evaluation import Evaluation as Evaluation
    from nexplain_cli.core.results.example_scores import ExampleScores as ExampleScores
    from nexplain_cli.core.results.findings import CheckReport as CheckReport
    from nexplain_cli.core.results.loading import load_result as load_result
    from nexplain_cli.core.results.report import Report as Report
    from nexplain_cli.errors import ExplanationWarning as ExplanationWarning
    from nexplain_cli.errors import InputError as InputError

__version__ = "0.2.0"
_HOMES = {
    "Attributions": "core.results.attributions",
    "CheckReport": "core.results.findings",
    "Comparison": "core.results.comparison",
    "Counterfactuals": "core.results.counterfactuals",
    "Dependence": "core.results.dependence",
    "Evaluation": "core.results.evaluation",
    "ExampleScores": "core.results.example_scores",
    "ExplanationWarning": "errors",
    "InputError": "errors",
    "Model": "api.models",
    "Report": "core.results.report",
    "check": "api.check",
    "compare": "api.compare",
    "contrib": "api.attributions",
    "convert": "api.models",
    "counterfactual": "api.counterfactual",
    "dependence": "api.dependence",
    "evaluate": "api.evaluate",
    "example_importance": "api.example_importance",
    "explain": "api.attributions",
    "explain_partitions": "api.partitions",
    "feature_importance": "api.attributions",
    "inspect": "api.models",
    "load_model": "api.models",
    "load_result": "core.results.loading",
    "predict": "api.predict",
    "report": "api.report.run",
    "search_partitions": "api.partitions",
}
if not TYPE_CHECKING:  # a type checker reads only a literal list, and goes by the imports above
    __all__ = list(_HOMES)


def __getattr__(name: str) -> "Any":
    # Loaded on first use, so that the command line's help does not wait for NumPy.
    from importlib import import_module

    if name in _HOMES:
        return getattr(import_module(f"nexplain_cli.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*_HOMES, "__version__"])
