"""Explain a neural network from its weight file. docs/python-api.md describes these names."""

TYPE_CHECKING = False  # importing it would come before the program can answer Ctrl+C
if TYPE_CHECKING:
    from typing import Any

    from nexplain_cli.api import contributions, example_importance, feature_importance, load_model, predict
    from nexplain_cli.core.model import Model
    from nexplain_cli.core.results.attributions import Attributions
    from nexplain_cli.core.results.example_scores import ExampleScores
    from nexplain_cli.errors import InputError
    from nexplain_cli.partitions import explain_partitions, search_partitions

__version__ = "0.1.0"
__all__ = [
    "Attributions",
    "ExampleScores",
    "InputError",
    "Model",
    "contributions",
    "example_importance",
    "explain_partitions",
    "feature_importance",
    "load_model",
    "predict",
    "search_partitions",
]


def __getattr__(name: str) -> "Any":
    # Loaded on first use, so that `nexplain --help` does not wait for NumPy.
    from importlib import import_module

    if name in __all__:
        module = "errors" if name == "InputError" else "partitions" if name.endswith("_partitions") else "api"
        return getattr(import_module(f"nexplain_cli.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
