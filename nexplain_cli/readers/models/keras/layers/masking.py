"""The masks that Keras carries beside sequences: where they start, and how they pass through layers."""

from functools import reduce

from nexplain_cli.engine.arrays import Shape
from nexplain_cli.readers.models.keras.call import Call, KerasTensor


def differs(call: Call, source: int, number: float) -> int:
    other = call.constant(number, len(call.shape_of(source)))
    return call.logic("not", [call.logic("equal", [source, other], "padding")], "mask")


def spread(call: Call, mask: int) -> int:
    """Returns the mask with a last axis of size 1, for each step's vector."""
    return call.reshaped(mask, (*call.shape_of(mask), 1), "mask")


def kept(call: Call, condition: int, source: int, part: str = "", other: float = 0) -> int:
    """Returns the source where the condition holds, and the number `other` elsewhere."""
    return call.add("where", [condition, source, call.constant(other, len(call.shape_of(source)))], part)


def joined(call: Call, masks: list[int], function: str) -> int:
    return reduce(lambda *pair: call.logic(function, pair, "mask"), dict.fromkeys(masks))


def masking(call: Call) -> KerasTensor:
    number = float(call.config["mask_value"])
    mask = call.add("global_max_pool", [differs(call, call.source, number)], "mask", axes=[-1])
    return KerasTensor(kept(call, spread(call, mask), call.source), mask)


def past_steps(call: Call) -> int | None:
    """Returns the mask that a recurrent layer or TimeDistributed passes on with a sequence."""
    if (mask := call.mask(call.values[0])) is None or call.state.version < (3, 16):
        return mask
    notice = "As in Keras 3.16, a mask ends at the first recurrent layer or TimeDistributed that it reaches."
    call.state.assumptions.extend({notice}.difference(call.state.assumptions))
    return None


def merged(call: Call) -> int | None:
    """Returns a merge's mask: the steps that all masks keep before Keras 3.4, and since then those that any keeps."""
    masks = [value.mask for value in call.values if value.mask is not None]
    needs_all = call.state.version < (3, 4)
    if not masks or (len(masks) < len(call.values) and not needs_all):
        return None
    return joined(call, masks, "and" if needs_all else "or")


def concatenated(call: Call, axis: int) -> int | None:
    """Returns the mask of a concatenation. An input without one counts as unmasked at every step."""
    masks, shapes = [value.mask for value in call.values], list(map(call.shape_of, call.sources))
    if all(mask is None for mask in masks):
        return None

    def all_steps(shape: Shape) -> int:
        return call.add("repeat", [call.constant(1, len(shape) - 1)], "mask", times=shape[:-1])

    if axis < len(shapes[0]) - 1:
        parts = [all_steps(shape) if mask is None else mask for mask, shape in zip(masks, shapes, strict=True)]
        return call.add("concatenate", parts, "mask", axis=axis)
    return merged(call) if call.state.version < (3, 4) or None not in masks else all_steps(shapes[0])


def average_over_steps(call: Call) -> int:
    keep_axes = bool(call.config.get("keepdims"))
    if (mask := call.mask(call.value)) is None:
        return call.add("global_average_pool", [call.source], keep_axes=keep_axes, channels=call.channels)
    steps = int(call.channels == "first")
    weights = call.reshaped(mask, (1, -1) if steps else (-1, 1), "mask")
    total = call.add("sum", [kept(call, weights, call.source, "masked")], "total", axes=[steps], keep_axes=keep_axes)
    return call.add("divide", [total, call.add("sum", [weights], "count", axes=[steps], keep_axes=keep_axes)])
