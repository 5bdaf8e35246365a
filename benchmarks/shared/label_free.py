"""What the scripts that repeat Crabbé and van der Schaar's experiments share: trained models on disk, and tables."""

import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

import nexplain_cli as nx
from benchmarks.shared.choosing import chosen
from benchmarks.shared.folders import cached
from benchmarks.shared.side_by_side import kept


def trained(name: str, model: nn.Module, fit: Callable[[nn.Module], object]) -> nn.Module:
    """Returns the model, which is fitted on the first run and read back on later ones."""

    def fitted() -> dict[str, Tensor]:
        fit(model.train())
        return model.state_dict()

    model.load_state_dict(kept(name, fitted))
    return model.eval()


def exported(name: str, model: nn.Module, rows: Tensor, outputs: list[str] | None = None) -> Path:
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (rows[:2],), path := cached(f"{name}.onnx"), output_names=outputs, dynamo=False)
    return path


def print_masking(title: str, evaluation: nx.Evaluation) -> None:
    print(f"\n| {title} | 5% | 10% | 20% | 50% | Mean | Its error |\n{'|---' * 7}|")
    for result in evaluation.results:
        figures = (*result["shifts"][:4], result["mean_shift"], result["error"])
        print(f"| {result['method']} | {' | '.join(f'{figure:.3g}' for figure in figures)} |", flush=True)


def print_similarity(title: str, evaluation: nx.Evaluation) -> None:
    print(f"\n| {title} | Most important | Least important | Chance |\n{'|---' * 4}|")
    for result in evaluation.results:
        rates = " | ".join(f"{result[key]:.2f}" for key in ("most", "least", "chance"))
        print(f"| {result['method']} | {rates} |", flush=True)


def run(*steps: Callable[[], object]) -> None:
    """Runs those that the command line names, or else all."""
    for step in chosen({step.__name__: step for step in steps}).values():
        step()
