"""The masks that Keras carries beside sequences: where they start, and how they pass through layers."""

from functools import reduce

from nexplain_cli.readers.models.keras.call import Call, Value


def differs(call: Call, source: int, number: float) -> int:
    other = call.constant(number, len(call.graph.shape_of(source)))
    return call.add("logic", [call.add("logic", [source, other], "padding", function="equal")], "mask", function="not")


def spread(call: Call, mask: int) -> int:
    """With an axis of size 1 for each step's vector."""
    return call.reshaped(mask, (*call.graph.shape_of(mask), 1), "mask")


def kept(call: Call, condition: int, source: int, part: str = "", other: float = 0) -> int:
    return call.add("where", [condition, source, call.constant(other, len(call.graph.shape_of(source)))], part)


def joined(call: Call, masks: list[int], function: str) -> int:
    return reduce(lambda *pair: call.add("logic", pair, "mask", function=function), dict.fromkeys(masks))


def masking(call: Call) -> Value:
    number = float(call.config["mask_value"])
    mask = call.add("global_max_pool", [differs(call, call.source, number)], "mask", axes=[-1])
    return Value(kept(call, spread(call, mask), call.source), mask)


def past_steps(call: Call) -> int | None:
    """The mask that a recurrent layer or TimeDistributed passes on with a sequence."""
    if (mask := call.mask(call.values[0])) is None or call.shop.version < (3, 16):
        return mask
    notice = "As in Keras 3.16, a mask ends at the first recurrent layer or TimeDistributed that it reaches."
    call.shop.assumptions.extend({notice}.difference(call.shop.assumptions))
    return None


def merged(call: Call) -> int | None:
    """Before Keras 3.4 it kept the steps that all masks keep; since then, those that any keeps."""
    masks = [value.mask for value in call.values if value.mask is not None]
    needs_all = call.shop.version < (3, 4)
    if not masks or (len(masks) < len(call.values) and not needs_all):
        return None
    return joined(call, masks, "and" if needs_all else "or")


def concatenated(call: Call, axis: int) -> int | None:
    shapes = [call.graph.shape_of(source) for source in call.sources]
    if all(value.mask is None for value in call.values):
        return None
    if axis == len(shapes[0]) - 1 and (
        call.shop.version < (3, 4) or all(value.mask is not None for value in call.values)
    ):
        return merged(call)
    masks = [
        call.add("repeat", [call.constant(1, len(shape) - 1)], "mask", times=shape[:-1])
        if value.mask is None
        else value.mask
        for value, shape in zip(call.values, shapes, strict=True)
    ]
    if axis == len(shapes[0]) - 1:
        return next(mask for mask, value in zip(masks, call.values, strict=True) if value.mask is None)
    return call.add("concatenate", masks, "mask", axis=axis)


def average_over_steps(call: Call) -> int:
    keep_axes = bool(call.config.get("keepdims"))
    if (mask := call.mask(call.value)) is None:
        return call.add("global_average_pool", [call.source], keep_axes=keep_axes, channels=call.channels)
    steps = int(call.channels == "first")
    weights = call.reshaped(mask, (1, -1) if steps else (-1, 1), "mask")
    total = call.add("sum", [kept(call, weights, call.source, "masked")], "total", axes=[steps], keep_axes=keep_axes)
    return call.add("divide", [total, call.add("sum", [weights], "count", axes=[steps], keep_axes=keep_axes)])
