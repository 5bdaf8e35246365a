"""Whether an output has a value for each pixel, step or token of the input, and which axis then holds its classes."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

from nexplain_cli.core.head import EXTRACTIVE, PER_STEP, POSITIONAL, SEGMENTATION, TAGGING, Head
from nexplain_cli.engine.arrays import Shape
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layer import Affine, Layer
from nexplain_cli.engine.layers.activations import Softmax
from nexplain_cli.engine.layers.convolution import Convolution
from nexplain_cli.engine.layers.dense import Dense
from nexplain_cli.engine.layers.rearrange import Permute, Reshape
from nexplain_cli.errors import InputError, option


def with_positions(head: Head, is_text: bool = False, grows: Callable[[], bool] = lambda: False) -> Head:
    """Returns the head with its class axis, if it has positions. `grows` tells whether a longer row has more."""
    head, shape = replace(head, class_axis=None), head.shape
    task = head.declared_task if head.declared_task in POSITIONAL else _recognised(head, grows)
    if task is None or (is_text and task == PER_STEP != head.declared_task):
        return head
    if task in (TAGGING, EXTRACTIVE) and not is_text:
        raise InputError(f"the task {task} needs a model that reads text. Add 'tokenizer' to its model file.")
    axis = _channel_axis(head.network)
    axis = len(shape) - 1 if axis is None else axis
    if not _without(shape, axis) or (task != SEGMENTATION and len(replace(head, class_axis=axis).grid) > 1):
        each = "pixel or step" if task == SEGMENTATION else "step" if task == PER_STEP else "token"
        raise InputError(f"the task {task} needs outputs for each {each}, and the model's have shape {list(shape)}.")
    return replace(head, declared_task=TAGGING if is_text and task == SEGMENTATION else task, class_axis=axis)


def pixel_assumption(head: Head) -> str | None:
    """Returns what is assumed of outputs that could be each pixel's classes, or as well a picture."""
    if head.declared_task or head.output_names or (placed := _on_input_grid(head)) is None or len(placed.grid) < 2:
        return None
    is_rebuilt = head.task == "autoencoder" and _passes_through(head.network, head.narrowest.last)
    if is_rebuilt or not (placed.link == "sigmoid" or _ends_affine(head)):
        return None
    return (
        f"The model has outputs for each pixel, and its task is taken to be {head.task}. "
        f"If they are classes, give {option('task', SEGMENTATION)}."
    )


def _recognised(head: Head, grows: Callable[[], bool]) -> str | None:
    """A forecast may be as long as its window, so a series of fixed length needs more than its shape to tell."""
    task, names = head.declared_task, len(head.output_names or ())
    if task not in (None, "classifier", "regression") or head.scaler or (placed := _on_input_grid(head)) is None:
        return None
    if names == head.network.output_size:
        return None
    is_picture, width = len(placed.grid) > 1, placed.width
    is_named, is_new = names == width, head.network.output_size != head.network.input_size
    if task == "regression" or (task is None and not is_picture and placed.link is None):
        is_signal = task is None and is_new and width == 1  # Several outputs at each step may be an encoder's states.
        return PER_STEP if not is_picture and (is_named or (is_signal and grows())) else None
    if is_named or placed.link in ("softmax", "log_softmax") or (task and width > 1):
        return SEGMENTATION
    fits = (placed.link == "sigmoid") if width == 1 else _ends_affine(head)
    return SEGMENTATION if (task or (is_new and fits)) and (is_picture or grows()) else None


def _on_input_grid(head: Head) -> Head | None:
    """Returns the head with its channels as classes, if its other axes are those of the input."""
    given = head.network.input_shape
    if len(given) < 2 or (axis := _channel_axis(head.network)) is None:
        return None
    grid = (placed := replace(head, class_axis=axis)).grid
    return placed if grid and grid in (given[1:], given[:-1]) else None


def _channel_axis(network: Graph) -> int | None:
    """Returns the axis that the last weights or softmax filled. It is past the end if a lone channel was dropped."""
    path = [network.layer(ref := network.output)]
    while not isinstance(first := path[-1], Convolution | Dense | Softmax):
        if not (sources := network.varying.intersection(network.nodes[ref].inputs)):
            return None
        path.append(network.layer(ref := max(sources)))
    axis: int | None = 0 if isinstance(first, Convolution) and first.filter.is_first else len(first.shape) - 1
    for before, layer in pairwise(reversed(path)):
        axis = None if axis is None else _axis_after(layer, before.shape, axis)
    return axis


def _axis_after(layer: Layer, before: Shape, axis: int) -> int | None:
    if isinstance(layer, Reshape):
        if before[axis:][:1] == (1,) and layer.shape == _without(before, axis):
            return len(layer.shape)
        return len(layer.shape) - 1 if axis == len(before) - 1 and before[-1] == layer.shape[-1] else None
    if len(before) != len(layer.shape):
        return None
    return layer.order.index(axis + 1) - 1 if isinstance(layer, Permute) and axis < len(before) else axis


def _without(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis + 1 :]


def _ends_affine(head: Head) -> bool:
    """Returns whether its last weights are followed by no activation, as logits are."""
    for layer in reversed(head.network.layers):
        if not isinstance(layer, Affine) or isinstance(layer, Convolution | Dense):
            return isinstance(layer, Affine)
    return False


def _passes_through(network: Graph, ref: Ref) -> bool:
    """Returns whether no connection skips this value."""
    return not network.varying.intersection(network.between(ref, network.output).aux_inputs)
