"""Any model as the long form of the model file, and its arrays. The layers of a series or text name no length."""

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
from nexplain_cli.engine.arrays import Array, Shape, widened
from nexplain_cli.engine.builder import INPUT
from nexplain_cli.engine.catalogue import Recipe
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.parameter import Parameter
from nexplain_cli.errors import InputError, quoted
from nexplain_cli.media.image import ImageMedium
from nexplain_cli.media.series import SeriesMedium
from nexplain_cli.media.text import TOKENIZER_SUFFIX, TokenMedium
from nexplain_cli.readers.models.yaml.heads import ROLES
from nexplain_cli.readers.models.yaml.layers import MATRICES, STEPS, VECTORS
from nexplain_cli.readers.models.yaml.model import FORMAT

FIX = "Wrap it in a model file whose 'input_shape' gives the length, and convert that."


def export_model(model: Model, arrays_path: Path) -> tuple[bytes, dict[str, Array]]:
    """Returns the YAML text, for a file beside `arrays_path`, and the arrays that it names."""
    if model.ensemble is not None:
        raise InputError(
            "trees stay in their library's own file. For XGBoost or LightGBM, call save_model, and name that file "
            "under 'from' in a model file. scikit-learn's trees and pipelines have no such file, so use them in Python."
        )
    model.require_layers("a model file")
    if model.schema.kind == "text":
        model, shape = _on_tokens(model)
        own = {"input_shape": shape, "tokenizer": tokenizer_beside(arrays_path).name}
    else:
        own, model = _series_keys(model), _for_any_length(model)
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


def _series_keys(model: Model) -> dict[str, Any]:
    """Returns the keys of a series, which take the place of a table's."""
    if not isinstance(inputs := model.medium, SeriesMedium):
        return {}
    shape: list[int | None] = list(inputs.flat.schema.shape)
    if model.free_axis is not None:
        shape[model.free_axis] = None
    return {
        "input_shape": shape,
        "features": None,
        "variables": list(inputs.line.columns) if inputs.line.named else None,
        "categories": describe_categories(inputs.line),
        "fill": describe_fills(inputs.line),
    }


def _on_tokens(model: Model) -> tuple[Model, list[int | None]]:
    """Returns a model of text without its tokenizer, fit only to be written out, and the shape of its input."""
    inputs = model.medium
    assert isinstance(inputs, TokenMedium)
    tokens, length = inputs.tokens, inputs.length
    assert tokens.preprocessing is not None
    shape: list[int | None] = list(tokens.preprocessing.input_shape)
    is_plain = model.resize is None or (model.free_axis is not None and shape == [length])
    drops_segments = "segments" in inputs.roles and not inputs.has_segments
    if inputs.prompt or inputs.position_of_pad is not None or drops_segments or not is_plain:
        raise InputError(
            "a published model of text, or one with a mask of any length, cannot be converted. "
            "To add to it, name it in a model file's 'from'."
        )
    if model.resize is None:
        return replace(model, medium=tokens), shape
    longer = model.resize(2 * length)
    assert longer.medium.preprocessing is not None
    before = _without_length(tokens.preprocessing, longer.medium.preprocessing, length)
    written = _without_length(model.written, longer.written, length)
    return replace(model, medium=tokens.with_graph(before), written=written), [None]


def _for_any_length(model: Model) -> Model:
    """Returns a series model whose layers do not name the length, fit only to be written out."""
    if not isinstance(inputs := model.medium, SeriesMedium) or not inputs.varies:
        return model
    if inputs.series.counted:
        raise InputError(f"a model that takes its length as an input is converted for one length. {FIX}")
    length = inputs.series.length or 1
    own, other = model.at_length(length), model.at_length(2 * length)
    steps = own.medium.graph and other.medium.graph
    scaler = inputs.scaler and Scaler(*map(inputs.by_variable, inputs.scaler))
    ends = inputs.by_variable(inputs.min_max) if inputs.min_max.shape[1] > 1 else inputs.min_max
    before = _without_length(own.medium.graph, steps, length) if own.medium.graph and steps else None
    model = model.with_medium(scaler=scaler, min_max=ends, preprocessing=before)
    return replace(model, written=_without_length(own.written, other.written, length))


def _without_length(graph: Graph, longer: Graph, length: int) -> Graph:
    """Returns the graph with options that also fit `longer`, which is the same graph for twice the length."""
    if len(graph.nodes) != len(longer.nodes):
        raise InputError(f"its layers depend on the number of steps. {FIX}")
    nodes = list(graph.nodes)
    for ref, (node, other) in enumerate(zip(graph.nodes, longer.nodes, strict=True)):
        if node.recipe is None or other.recipe is None:
            continue
        shapes = [each.layer(node.inputs[0]).shape if node.inputs else () for each in (graph, longer)]
        own, others = map(_as_repeat, (node.recipe, other.recipe), shapes)
        ways = zip(_spellings(own, shapes[0], length), _spellings(others, shapes[1], 2 * length), strict=False)
        if (options := next((way[0] for way in ways if _are_equal(*way)), None)) is None:
            raise InputError(f"layer {quoted(node.name)} depends on the number of steps. {FIX}")
        nodes[ref] = replace(node, recipe=Recipe(own.type, options))
    return replace(graph, nodes=tuple(nodes))


def _as_repeat(recipe: Recipe, shape: Shape) -> Recipe:
    """Taking an axis's only place many times repeats it."""
    if recipe.type != "take" or shape[axis := recipe.options.get("axis", -1)] > 1:
        return recipe
    times = [1] * len(shape)
    times[axis] = len(recipe.options["indices"])
    return Recipe("repeat", {"times": times})


def _spellings(recipe: Recipe, shape: Shape, length: int) -> list[dict[str, Any]]:
    """Returns several sets of options that all make the same layer from an input of this shape."""
    options = dict(recipe.options)
    if recipe.type == "reshape":
        sizes = list(options["shape"])
        return [options, *({"shape": [*sizes[:n], -1, *sizes[n + 1 :]]} for n in range(len(sizes)))]
    if recipe.type == "repeat":
        return [options, {"times": np.array([STEPS if n == length else int(n) for n in options["times"]], object)}]
    if recipe.type == "rescale" and np.all(options.get("factor") == length):  # a mean, made a sum
        return [{**options, "factor": STEPS}]
    if recipe.type != "slice" or options.get("step", 1) < 0:
        return [options]
    size = shape[options.get("axis", -1)]
    start, stop, _ = slice(options.pop("start", 0), options.pop("stop", None)).indices(size)
    stops: list[dict[str, int]] = [{"stop": stop}, {"stop": stop - size} if stop < size else {}]
    return [{**options, "start": first, **last} for first in (start, start - size) for last in stops]


def _are_equal(options: dict[str, Any], others: dict[str, Any]) -> bool:
    def plain(value: Any) -> Any:
        return value.array if isinstance(value, Parameter) else value

    return options.keys() == others.keys() and all(np.array_equal(plain(options[k]), plain(others[k])) for k in options)
