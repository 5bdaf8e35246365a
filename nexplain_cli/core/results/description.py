"""The result of `inspect`: a model as plain data."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nexplain_cli.core.categories import Category
from nexplain_cli.core.medium import Scaler, TrainingMean
from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.graph import Graph
from nexplain_cli.engine.layer import Layer
from nexplain_cli.errors import counted


def describe_model(model: Model) -> dict[str, Any]:
    graph, schema, preprocessing = model.written, model.schema, model.medium.graph
    return {
        "task": model.task,
        "input_shape": [
            None if n == model.free_axis else size for n, size in enumerate(schema.shape or graph.input_shape)
        ],
        "features": list(model.features),
        **model.medium.description(),
        "categories": describe_categories(schema),
        "groups": describe_groups(schema),
        "held": [schema.columns[column] for column in sorted(schema.aux_inputs)],
        "fill": describe_fills(schema),
        "gaps_allowed": [schema.columns[column] for column in sorted(schema.fillable)],
        "outputs": list(model.outputs),
        "threshold": model.head.threshold,
        "heads": [
            {
                "name": head.name,
                "layer": graph.nodes[graph.outputs[head.name]].name,
                "task": head.task,
                "outputs": list(head.outputs),
                **({} if head.threshold is None else {"threshold": head.threshold}),
            }
            for head in model.heads
        ],
        "scaler": _describe_scaler(model.medium.scaler),
        "output_scaler": _describe_scaler(model.head.scaler),
        "representation": model.representation and model.stage(model.representation).name,
        "baseline": _describe_baseline(model.baseline),
        "recourse": model.recourse.to_record(),
        "preprocessing": _describe_stages(preprocessing) if preprocessing else [],
        "layers": _describe_stages(graph),
        **({"trees": len(model.ensemble.trees)} if model.ensemble and model.ensemble.trees else {}),
        "parameters": _parameter_count([*graph.layers, *(preprocessing.layers if preprocessing else ())]),
        "assumptions": list(model.assumptions),
    }


def describe_groups(schema: Schema) -> dict[str, list[str]]:
    return {name: [schema.columns[n] for n in columns] for name, columns in schema.members if name in schema.groups}


def describe_wording(schema: Schema) -> dict[str, Any]:
    described: dict[str, Any] = {}
    for (target, feature), text in schema.wording.items():
        (described if target is None else described.setdefault(target, {}))[feature] = text
    return described


def describe_categories(schema: Schema) -> dict[str, dict[str, Any]]:
    return {
        schema.columns[column]: {
            "levels": list(category.levels),
            "drop": None if category.dropped is None else category.levels[category.dropped],
            **({"encoding": "index"} if category.indexed else {}),
            **({} if category.unseen is None else {"unseen": _describe_place(category, category.unseen)}),
        }
        for column, category in schema.categories.items()
    }


def describe_fills(schema: Schema) -> dict[str, Any]:
    return {
        schema.columns[n]: _describe_place(schema.categories[n], int(value)) if n in schema.categories else float(value)
        for n, value in schema.fills.items()
    }


def _describe_place(category: Category, place: int) -> str | dict[str, int]:
    if 0 <= place < len(category.levels):
        return category.levels[place]
    return {"index": place} if category.indexed else "ignore"


def _describe_stages(graph: Graph) -> list[dict[str, Any]]:
    described = []
    for index, stage in enumerate(graph.stages):
        first, last = graph.nodes[stage.first], graph.nodes[stage.last]
        described.append(
            {
                "index": index,
                "name": stage.name,
                "type": "activation" if first.is_activation else first.layer.kind,
                "inputs": [graph.nodes[source].name for source in first.inputs],
                "shape": list(last.layer.shape),
                "activation": last.layer.kind if last.is_activation else "identity",
                "parameters": _parameter_count(node.layer for node in graph.nodes[stage.first : stage.last + 1]),
            }
        )
    return described


def _parameter_count(layers: Iterable[Layer]) -> int:
    return sum(parameter.array.size for parameter in {each for layer in layers for each in layer.parameters})


def _describe_scaler(scaler: Scaler | None) -> dict[str, list[float]] | None:
    return None if scaler is None else {"mean": scaler.mean.tolist(), "scale": scaler.scale.tolist()}


def _describe_baseline(baseline: str | Path | TrainingMean | RowStore | None) -> str | None:
    if isinstance(baseline, TrainingMean):
        return f"the mean of {counted(baseline.rows, 'training row')}"
    return counted(len(baseline), "training row") if isinstance(baseline, RowStore) else str(baseline or "") or None
