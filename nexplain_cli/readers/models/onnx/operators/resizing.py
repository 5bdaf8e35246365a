"""Resize and Upsample, where they repeat each value a whole number of times."""

from collections.abc import Callable

import numpy as np

from nexplain_cli.engine.arrays import Array, check_size
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx.node import MIXES_ROWS, Node, full_axis, unsupported, whole_numbers
from nexplain_cli.readers.models.onnx.values import Constant, Flow

# Where in the input each place of the output falls. The first of each table is the default.
COORDINATES: dict[str, Callable[[Array, int], Array]] = {
    "half_pixel": lambda places, times: (places + 0.5) / times - 0.5,
    "pytorch_half_pixel": lambda places, times: (places + 0.5) / times - 0.5,
    "half_pixel_symmetric": lambda places, times: (places + 0.5) / times - 0.5,
    "tf_half_pixel_for_nn": lambda places, times: (places + 0.5) / times,
    "asymmetric": lambda places, times: places / times,
    "align_corners": lambda places, times: places * (len(places) / times - 1) / (len(places) - 1),
}
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def resize(node: Node) -> Flow:
    flow = node.flow()
    node.choice("mode", "nearest")
    node.choice("keep_aspect_ratio_policy", "stretch")
    factors = _factors(node, flow)
    if factors.pop(0, 1) != 1:
        raise InputError(MIXES_ROWS)
    if any(factor < 1 or factor % 1 for factor in factors.values()):
        raise unsupported("resizing by a factor that is not a whole number")
    times = [int(factors.get(axis + 1, 1)) for axis in range(len(flow.shape))]
    check_size(tuple(size * count for size, count in zip(flow.shape, times, strict=True)))
    if node.type == "Resize":
        mode, rounding = (
            node.choice("coordinate_transformation_mode", *COORDINATES),
            node.choice("nearest_mode", *ROUNDINGS),
        )
        for size, count in zip(flow.shape, times, strict=True):
            places = np.arange(size * count)
            if (
                count > 1
                and (ROUNDINGS[rounding](COORDINATES[mode](places, count)).clip(0, size - 1) != places // count).any()
            ):
                raise unsupported(f"{mode} with {rounding}, which repeats values unevenly,")
    return node.add("repeat", [flow], times=times)


def _factors(node: Node, flow: Flow) -> dict[int, float]:
    rank = len(flow.shape) + 1
    axes = [full_axis(axis, rank) for axis in node.integers("axes", range(rank))]
    sizes = node.input(3)
    if not isinstance(sizes, Constant) or not sizes.array.size:
        return dict(zip(axes, node.weights(2 if node.type == "Resize" else 1).tolist(), strict=True))
    factors = {}
    for axis, size, other in zip(axes, whole_numbers(sizes.array), whole_numbers(sizes.second), strict=True):
        is_batch = (size, other) == node.context.batches or size == other == (node.context.fixed_batch or 1)
        if (axis and size != other) or not (axis or is_batch):
            raise InputError(MIXES_ROWS)
        factors[axis] = size / flow.shape[axis - 1] if axis else 1
    return factors
