"""A model of flat rows as a model of series: where its input has the steps, and where the variables."""

from dataclasses import replace

import numpy as np

from nexplain_cli import limits
from nexplain_cli.core.medium import Scaler
from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.core.steps import Series
from nexplain_cli.errors import InputError, counted
from nexplain_cli.media.series import SeriesMedium, line_of

STEPS_FIRST = ("lstm", "gru", "rnn", "attention")
MOST_GUESSED_VARIABLES = 1000


def arrangements(model: Model) -> list[Series]:
    """Returns every way to read the model's input as steps and variables, the likeliest first."""
    is_counted = _takes_length(model)
    size = len(model.schema.columns) - is_counted
    shape, steps_last = _axes(model, size)
    if shape is None:
        widths = [width for width in range(min(size, MOST_GUESSED_VARIABLES), 0, -1) if size % width == 0]
        ways = [(size // width, width, False) for width in widths]
    else:
        ways = [(*shape, False), (*shape[::-1], True)]
        ways = ways if steps_last is None else [ways[steps_last]]
    return [
        Series(tuple(f"v{n + 1}" for n in range(width)), length, last, is_counted)
        for length, width, last in ways
        if length <= limits.SERIES_STEPS
    ]


def as_series(model: Model, series: Series, line: Schema | None = None, scaler: Scaler | None = None) -> Model:
    """Returns a model of series. `line` and `scaler` are those of one step."""
    flat = model.medium.flat if isinstance(model.medium, SeriesMedium) else model.medium
    inputs = SeriesMedium.of(flat, series, line or line_of(flat.schema, series), scaler).like(model.medium)
    if model.resize is not None and (inputs.schema.categories or inputs.schema.groups):
        raise InputError("'categories' and 'groups' need a fixed length. Give every size in 'input_shape'.")
    return replace(model, medium=inputs if model.resize is None else inputs.varying())


def with_free_steps(model: Model) -> Model:
    """A free axis that no tokenizer fills is that of a series' steps."""
    is_open = model.free_axis is not None and model.schema.kind == "table"
    return as_series(model, arrangements(model)[0]) if is_open else model


def described(ways: list[Series]) -> str:
    if len(ways) > 2 or not ways:
        return f"windows of {counted(ways[0].grid.size, 'value')}" if ways else "more steps than the limit"
    return " or ".join(
        f"{counted(way.length or 0, 'step')} of {counted(len(way.variables), 'variable')}" for way in ways
    )


def _axes(model: Model, size: int) -> tuple[tuple[int, int] | None, bool | None]:
    """Returns the input's two axes, unless it is flat, and whether the second has the steps, if its layers tell."""
    graph = model.written
    shape = graph.input_shape if model.schema.aux_inputs else model.schema.shape
    if model.free_axis is not None:
        if model.free_axis >= len(shape) or shape[model.free_axis] == 1 or sum(each > 1 for each in shape) > 2:
            raise InputError("its size is not fixed, and it is no series of [steps, variables]. Export a fixed size.")
        length, is_last = shape[model.free_axis], max(shape[: model.free_axis], default=1) > 1
        return (size // length, length) if is_last else (length, size // length), is_last
    if sum(each > 1 for each in shape) > 2:
        raise InputError(f"the model takes rows of shape {list(shape)}, and a series has only steps and variables.")
    shapes, swapped, ref = [shape], False, graph.source
    while readers := [each for each in graph.order if ref in graph.nodes[each].inputs[:1]]:
        before, node = graph.layer(ref).shape, graph.nodes[ref := readers[0]]
        kind, options = (node.recipe.type, node.recipe.options) if node.recipe else ("", {})
        if kind in (*STEPS_FIRST, "conv") and len(before) == 2 and before[0] * before[1] == size:
            axes = (before[1], before[0]) if swapped else (before[0], before[1])
            return axes, swapped != (kind == "conv" and options.get("channels", "first") == "first")
        if node.layer.size != size or kind == "dense":
            break
        swapped ^= kind == "permute" and len(before) == 2 and list(options["order"]) == [1, 0]
        shapes += [node.layer.shape] * (kind == "reshape" and not swapped)
    return next(((each[0], each[1]) for each in shapes if len(each) == 2 and each[0] * each[1] == size), None), None


def _takes_length(model: Model) -> bool:
    """Returns whether its last column masks the steps past its value, as a packed sequence's length does."""
    schema, graph = model.schema, model.graph
    if not schema.aux_inputs:
        return False
    if schema.aux_inputs == {len(schema.columns) - 1}:
        length = model.written.input_shape[0]
        values = np.zeros((2, len(schema.columns)))
        values[:, -1] = length, length - 1
        aux_inputs = model.medium.unscaled(Rows(np.arange(2), values)).aux_inputs
        masks = [aux_inputs[ref].reshape(2, -1) for ref in graph.aux_inputs]
        if all((mask[:, -1] == (1, 0)).all() or (mask == values[:, -1:]).all() for mask in masks):
            return True
    raise InputError(
        "the model has further inputs, such as a mask, which a line per step does not give. "
        "Export it with a fixed length, and give it a flat table with a column for every input."
    )
