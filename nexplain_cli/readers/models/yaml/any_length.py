"""A model of series or text as a file can hold it: with one step's columns, and layers that do not name the length."""

from dataclasses import replace
from typing import Any

import numpy as np

from nexplain_cli.core.medium import Scaler
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.description import describe_categories, describe_fills
from nexplain_cli.engine.arrays import Shape
from nexplain_cli.engine.catalogue import Recipe
from nexplain_cli.engine.graph import Graph
from nexplain_cli.engine.parameter import Parameter
from nexplain_cli.errors import InputError, quoted
from nexplain_cli.media.series import SeriesMedium
from nexplain_cli.media.text import TokenMedium
from nexplain_cli.readers.models.yaml.layers import STEPS

FIX = "Wrap it in a model file whose 'input_shape' gives the length, and convert that."


def series_keys(model: Model) -> dict[str, Any]:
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


def on_tokens(model: Model) -> tuple[Model, list[int | None]]:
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


def for_any_length(model: Model) -> Model:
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
