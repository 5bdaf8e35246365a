"""A leaky ReLU with a slope for each channel or unit."""

from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.layers.activations import Elementwise
from nexplain_cli.errors import InputError


def prelu(input_shape: Shape, *, slopes: Array) -> Elementwise:
    pairs = zip(slopes.shape[::-1], input_shape[::-1], strict=False)
    if slopes.ndim > len(input_shape) or any(size not in (1, wanted) for size, wanted in pairs):
        raise InputError(
            f"its 'slopes' have shape {list(slopes.shape)}, which does not broadcast to {list(input_shape)}."
        )
    return Elementwise("prelu", input_shape, "leaky_relu", (slopes,))
