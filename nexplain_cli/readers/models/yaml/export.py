"""Any model as the long form of the model file, and its arrays."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from nexplain_cli.core.head import Head
from nexplain_cli.core.medium import Scaler, TrainingMean
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.description import (
    describe_categories,
    describe_fills,
    describe_groups,
    describe_wording,
)
from nexplain_cli.engine.arrays import Array, widened
from nexplain_cli.engine.builder import INPUT
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.parameter import Parameter
from nexplain_cli.errors import InputError
from nexplain_cli.media.image import ImageMedium
from nexplain_cli.media.text import TOKENIZER_SUFFIX
from nexplain_cli.readers.models.yaml.any_length import for_any_length, on_tokens, series_keys
from nexplain_cli.readers.models.yaml.heads import ROLES
from nexplain_cli.readers.models.yaml.layers import MATRICES, VECTORS
from nexplain_cli.readers.models.yaml.model import FORMAT


def export_model(model: Model, arrays_path: Path) -> tuple[bytes, dict[str, Array]]:
    """Returns the YAML text, for a file beside `arrays_path`, and the arrays that it names."""
    if model.ensemble is not None:
        raise InputError(
            "trees stay in their library's own file. For XGBoost or LightGBM, call save_model, and name that file "
            "under 'from' in a model file. scikit-learn's trees and pipelines have no such file, so use them in Python."
        )
    model.require_layers("a model file")
    if model.schema.kind == "text":
        model, shape = on_tokens(model)
        own = {"input_shape": shape, "tokenizer": tokenizer_beside(arrays_path).name}
    else:
        own, model = series_keys(model), for_any_length(model)
    arrays, schema = _Arrays(), model.schema
    images = model.medium if isinstance(model.medium, ImageMedium) else None
    schema = (images.table or replace(schema, named=False)) if images else schema
    # A file can name only a layer's end, and not the logits before its activation.
    ends = {stage.last for stage in model.written.stages}
    named = [head for head in model.heads if not head.intermediate or model.written.outputs[head.name] in ends]
    heads = {head.name: _head(head, arrays, f"head{n}." if n else "") for n, head in enumerate(named)}
    places = {head.name: {"layer": _name(model.written, model.written.outputs[head.name])} for head in model.heads}
    latent = model.head.latent
    content = {
        "format": FORMAT,
        **(heads[model.head.name] if len(heads) == 1 else {"heads": {key: places[key] | heads[key] for key in heads}}),
        "variational": len(heads) > 1 and latent and dict(zip(ROLES, (model.head.name, *latent), strict=True)),
        "input_shape": list(schema.shape or (model.medium.preprocessing or model.graph).input_shape),
        "features": list(schema.columns) if schema.named else None,
        "categories": describe_categories(schema),
        "fill": describe_fills(schema),
        **own,
        "groups": describe_groups(schema),
        "wording": describe_wording(schema),
        "recourse": model.recourse.to_record(),
        "scaler": (scaler := arrays.scaler("scaler", model.medium.scaler)) and scaler | _min_max(model, arrays),
        "image": images and images.preparation.settings(images.patch),
        "similarity": model.similarity,
        "representation": model.representation and model.stage(model.representation).name,
        "baseline": _baseline(model, arrays, arrays_path.parent),
        "arrays": arrays_path.name,
        "preprocessing": model.medium.preprocessing and _preprocessing(model.medium.preprocessing, arrays),
        "layers": _layers(model.written, "layer", arrays),
    }
    text = yaml.safe_dump(_given(content), sort_keys=False, default_flow_style=None, width=120, encoding="utf-8")
    return text, arrays.stored


def tokenizer_beside(arrays_path: Path) -> Path:
    return arrays_path.with_suffix(TOKENIZER_SUFFIX)


class _Arrays:
    def __init__(self) -> None:
        self.stored: dict[str, Array] = {}
        self._keys: dict[Parameter, str] = {}

    def add(self, key: str, value: Any) -> str:
        """A tied parameter keeps its first key."""
        if isinstance(value, Parameter):
            key, value = self._keys.setdefault(value, key), value.array
        self.stored[key] = widened(np.asarray(value))
        return key

    def scaler(self, key: str, scaler: Scaler | None) -> dict[str, str] | None:
        return scaler and {part: self.add(f"{key}.{part}", values) for part, values in scaler._asdict().items()}


def _given(content: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in content.items() if value}


def _head(head: Head, arrays: _Arrays, prefix: str) -> dict[str, Any]:
    scaler = arrays.scaler(f"{prefix}output_scaler", head.scaler)
    named = {"task": head.declared_task, "outputs": list(head.output_names or ()), "threshold": head.threshold}
    return _given({**named, "output_scaler": scaler, "intermediate": head.intermediate})


def _preprocessing(graph: Graph, arrays: _Arrays) -> dict[str, Any]:
    aux_inputs = {name: _name(graph, ref) for name, ref in list(graph.outputs.items())[1:]}
    return _given({"layers": _layers(graph, "step", arrays), "scored": _name(graph, graph.output), "held": aux_inputs})


def _min_max(model: Model, arrays: _Arrays) -> dict[str, str]:
    key = "batch_norm" if model.medium.scaler_is_norm else "min_max"
    return {key: arrays.add(f"scaler.{key}", model.medium.min_max)} if model.medium.min_max.any() else {}


def _baseline(model: Model, arrays: _Arrays, folder: Path) -> Any:
    if isinstance(baseline := model.baseline, TrainingMean):
        if baseline.rows == 1:
            raise InputError("the mean of one training row is that row, and a model file holds none. Give more rows.")
        return {"mean": arrays.add("baseline.mean", baseline.inputs), "rows": baseline.rows}
    if not isinstance(baseline, Path):
        return baseline
    # A file named `zero` or `mean` must not turn into the word.
    return Path(os.path.relpath(baseline, folder)).as_posix() if baseline.suffix else str(baseline.resolve())


def _name(graph: Graph, ref: Ref) -> str:
    return INPUT if ref == graph.source else graph.nodes[ref].name


def _layers(graph: Graph, prefix: str, arrays: _Arrays) -> list[dict[str, Any]]:
    layers, above = [], graph.source
    for number, stage in enumerate(graph.stages):
        first, last = graph.nodes[stage.first], graph.nodes[stage.last]
        layer: dict[str, Any] = {"name": stage.name, "type": first.recipe.type if first.recipe else "activation"}
        if first.inputs not in ((above,), ()):
            layer["inputs"] = [_name(graph, source) for source in first.inputs]
        for key, value in first.recipe.options.items() if first.recipe else ():
            is_array = (key in MATRICES or key in VECTORS) and not isinstance(value, str)
            layer[key] = arrays.add(f"{prefix}{number}.{key}", value) if is_array else np.asarray(value).tolist()
        if last.is_activation:
            layer["activation"] = last.layer.kind
        layers.append(layer)
        above = stage.last
    return layers
