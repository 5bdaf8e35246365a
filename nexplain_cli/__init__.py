"""Explain a neural network from its weight file. docs/python-api.md describes these names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nexplain_cli.errors import InputError

if TYPE_CHECKING:
    from nexplain_cli.api import contributions, example_importance, feature_importance, load_model, predict
    from nexplain_cli.core.attributions import Attributions
    from nexplain_cli.core.example_scores import ExampleScores
    from nexplain_cli.core.model import Model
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


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `nexplain --help` does not wait for NumPy.
    if name in __all__:
        return getattr(
            import_module("nexplain_cli.partitions" if name.endswith("_partitions") else "nexplain_cli.api"), name
        )
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
