"""The result of `inspect`: a model as plain data."""

from typing import Any

from nexplain_cli.core.features import Features
from nexplain_cli.core.model import Model, Scaler
from nexplain_cli.engine.activations import Activation
from nexplain_cli.engine.network import Network, Stage


def describe_model(model: Model) -> dict[str, Any]:
    layers = [_describe_stage(model.network, index, stage) for index, stage in enumerate(model.network.stages)]
    return {
        "task": model.task,
        "input_shape": list(model.layout.shape or model.network.input_shape),
        "features": list(model.features),
        "categories": describe_categories(model.layout),
        "groups": describe_groups(model.layout),
        "outputs": list(model.outputs),
        "scaler": _describe_scaler(model.scaler),
        "output_scaler": _describe_scaler(model.output_scaler),
        "representation": model.representation and model.stage(model.representation).name,
        "baseline": model.baseline and str(model.baseline),
        "layers": layers,
        "parameters": sum(layer["parameters"] for layer in layers),
        "assumptions": list(model.assumptions),
    }


def describe_groups(layout: Features) -> dict[str, list[str]]:
    return {name: [layout.columns[n] for n in columns] for name, columns in layout.members if name in layout.groups}


def describe_categories(layout: Features) -> dict[str, dict[str, Any]]:
    return {
        layout.columns[column]: {
            "levels": list(category.levels),
            "drop": None if category.dropped is None else category.levels[category.dropped],
        }
        for column, category in layout.categories.items()
    }


def _describe_stage(network: Network, index: int, stage: Stage) -> dict[str, Any]:
    first, last = network.node(stage.first), network.node(stage.last)
    return {
        "index": index,
        "name": stage.name,
        "type": "activation" if isinstance(first.layer, Activation) else first.layer.kind,
        "inputs": [network.node(source).name if source else "input" for source in first.inputs],
        "shape": list(last.layer.shape),
        "activation": last.layer.kind if isinstance(last.layer, Activation) else "identity",
        "parameters": sum(node.layer.parameter_count for node in network.nodes[stage.first - 1 : stage.last]),
    }


def _describe_scaler(scaler: Scaler | None) -> dict[str, list[float]] | None:
    return None if scaler is None else {"mean": scaler.mean.tolist(), "scale": scaler.scale.tolist()}
