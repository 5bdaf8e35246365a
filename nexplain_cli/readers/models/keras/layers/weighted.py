"""Keras's dense, convolutional and normalising layers."""

import math
import re
from typing import Any

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.layers import window
from nexplain_cli.errors import quoted
from nexplain_cli.readers.models.keras.call import Call
from nexplain_cli.readers.models.keras.layers.activations import fused
from nexplain_cli.readers.models.keras.refusals import unsupported
from nexplain_cli.readers.models.weights.arrays import as_weights

LEAST_DEVIATION = 1e-7  # keras.backend.epsilon()


def dense(call: Call) -> int:
    found = _kernels(call, "kernel")
    return fused(call, call.add("dense", [call.source], weights=found["kernel"], bias=found.get("bias")))


def einsum_dense(call: Call) -> int:
    """Reads only an equation that is a dense layer, reshaped: the kernel's first axes meet the input's last."""
    equation = str(call.config["equation"])
    parts = re.fullmatch(r"([.\w]+?)(\w+),\2(\w+)->\1\3", equation)
    letters = "".join(parts.groups()).replace(".", "") if parts else ""
    if not parts or len(set(letters)) != len(letters) or not set(call.config.get("bias_axes") or "") <= set(parts[3]):
        raise unsupported(f"EinsumDense with the equation {quoted(equation)} and these bias axes")
    found, inner = call.weights(kernel=True, bias=call.config.get("bias_axes")), len(parts[2])
    kernel, kept = found["kernel"], call.shape[: len(call.shape) - inner]
    outputs = kernel.shape[inner:]
    if "bias" in found and found["bias"].shape != outputs:
        raise unsupported("EinsumDense with a bias that is shared along an axis")
    matrix, bias = kernel.reshape(-1, math.prod(outputs)), found["bias"].ravel() if "bias" in found else None
    rows = call.reshaped(call.source, (*kept, len(matrix)))
    value = call.add("dense", [rows], weights=matrix, bias=bias)
    return fused(call, call.reshaped(value, (*kept, *outputs)))


def conv(call: Call) -> int:
    found = _kernels(call, "kernel")
    (groups,) = call.integers("groups", 1)
    return fused(call, _convolve(call, found["kernel"], groups, bias=found.get("bias")))


def depthwise_conv(call: Call) -> int:
    found = _kernels(call, "kernel")
    return fused(call, _depthwise(call, found["kernel"], bias=found.get("bias")))


def separable_conv(call: Call) -> int:
    found = _kernels(call, "depthwise", "pointwise")
    spread = _depthwise(call, found["depthwise"], part="depthwise")
    mixed = call.add("conv", [spread], weights=found["pointwise"], bias=found.get("bias"), channels=call.channels)
    return fused(call, mixed)


def conv_transpose(call: Call) -> int:
    found = _kernels(call, "kernel", axis=-2)
    kernel = found["kernel"]
    rank = kernel.ndim - 2
    strides, gaps = (window.per_axis(key, call.integers(key, 1), rank) for key in ("strides", "dilation_rate"))
    extras: Any = [None] * rank
    if call.config.get("output_padding") is not None:
        extras = window.per_axis("output_padding", call.integers("output_padding"), rank, least=0)
    same = {"same": True, "valid": False}[call.config["padding"]]
    trims = [_trim(*axis, same) for axis in zip(window.spans_of(kernel.shape[:-2], gaps), strides, extras, strict=True)]
    value = call.add(
        "conv_transpose",
        [call.source],
        weights=_engine_kernel(call, kernel),
        bias=found.get("bias"),
        stride=list(strides),
        padding=[[before, max(after, 0)] for before, after in trims],
        output_padding=[max(-after, 0) for _, after in trims],
        dilation=list(gaps),
        channels=call.channels,
    )
    return fused(call, value)


def _trim(span: int, stride: int, extra: int | None, same: bool) -> tuple[int, int]:
    """Returns how many cells Keras cuts from each end of a full transposed convolution. Negative ones are added."""
    if extra is None:
        total = span - stride if same else min(span - stride, 0)
    else:
        total = (span // 2 * 2 if same else 0) - extra
    before = max(total // 2, 0)
    return before, total - before


def _kernels(call: Call, *roles: str, axis: int = -1) -> dict[str, Array]:
    """Returns these arrays and any bias. On `axis`, the last kernel must have the units or filters of the config."""
    found = call.weights(**dict.fromkeys(roles, True), bias=call.config.get("use_bias", True))
    for key in ("units", "filters"):
        if (count := found[roles[-1]].shape[axis]) != (call.config.get(key) or count):
            raise ValueError(f"its weights are for {count} {key}, not {call.config[key]}")
    return found


def _engine_kernel(call: Call, kernel: Array) -> Array:
    """Returns the kernel in the engine's order of axes, which unlike Keras's follows the data format."""
    return kernel if call.channels == "last" else np.moveaxis(kernel, (-1, -2), (0, 1))


def _depthwise(call: Call, kernel: Array, **options: Any) -> int:
    return _convolve(call, kernel.reshape(*kernel.shape[:-2], 1, -1), kernel.shape[-2], **options)


def _convolve(call: Call, kernel: Array, groups: int, **options: Any) -> int:
    gaps = call.integers("dilation_rate", 1)
    paddings = {"valid": 0, "same": "same", "causal": [[(len(kernel) - 1) * gaps[0], 0]]}
    return call.add(
        "conv",
        [call.source],
        weights=_engine_kernel(call, kernel),
        stride=call.integers("strides", 1),
        padding=paddings[call.config["padding"]],
        dilation=gaps,
        groups=groups,
        channels=call.channels,
        **options,
    )


def batch_norm(call: Call) -> int:
    rank = len(call.shape)
    if (axes := call.axes(rank)) not in ([0], [rank - 1]):
        raise unsupported("BatchNormalization over any axis but the first or the last")
    channels = "last" if axes == [rank - 1] else "first"
    return call.add("batch_norm", [call.source], channels=channels, **_norm_options(call, mean=True, variance=True))


def layer_norm(call: Call) -> int:
    return call.add("layer_norm", [call.source], axes=call.axes(len(call.shape)), **_norm_options(call))


def group_norm(call: Call) -> int:
    if call.state.is_keras_2:  # some of its versions leave masked steps out of the statistics
        call.refuse_masks()
    (groups,), (axis,) = call.integers("groups"), call.integers("axis")
    if axis not in (-1, 1, len(call.shape)):
        raise unsupported("GroupNormalization over any axis but the first or the last")
    channels = "first" if axis == 1 else "last"
    groups = call.shape[0 if axis == 1 else -1] if groups == -1 else groups
    return call.add("group_norm", [call.source], groups=groups, channels=channels, **_norm_options(call))


def rms_norm(call: Call) -> int:
    gain, axes = call.weights(gain=True)["gain"], call.axes(len(call.shape))
    if axes[-1] != len(call.shape) - 1:
        raise unsupported("RMSNormalization over any axes but the last")
    return call.add("rms_norm", [call.source], gain=gain.ravel(), axes=axes, epsilon=float(call.config["epsilon"]))


def unit_norm(call: Call) -> int:
    epsilon = 1e-6 if call.state.is_keras_2 else 1e-12
    return call.add("l2_norm", [call.source], axes=call.axes(len(call.shape)), epsilon=epsilon)


def _norm_options(call: Call, **statistics: bool) -> dict[str, Any]:
    found = call.weights(gain=call.config.get("scale", True), bias=call.config.get("center", True), **statistics)
    epsilon = float(as_weights(call.config.get("epsilon", 1e-3), "epsilon"))
    return {"epsilon": epsilon, **{role: array.ravel() for role, array in found.items()}}


def normalization(call: Call) -> int:
    if call.config.get("mean") is None:
        found = call.weights(mean=True, variance=True, count=True)
    else:
        found = {role: as_weights(call.config[role], role) for role in ("mean", "variance")}
    if (found["variance"] < 0).any():
        raise ValueError("its variance is negative")
    kept = [] if call.config.get("axis", -1) is None else call.axes(len(call.shape))
    mean, variance = (_along(found[role], kept, len(call.shape)) for role in ("mean", "variance"))
    deviation = np.maximum(np.sqrt(variance), LEAST_DEVIATION)
    if call.config.get("invert"):
        return call.rescaled(call.source, factor=deviation, offset=mean)
    return call.rescaled(call.source, factor=1 / deviation, offset=-mean / deviation)


def _along(statistic: Array, axes: list[int], rank: int) -> Array:
    """Returns the statistic with its last axes laid along these axes of a row."""
    sizes = dict(zip(axes[::-1], statistic.shape[::-1], strict=False))
    return statistic.reshape([sizes.get(axis, 1) for axis in range(rank)])


def rescaling(call: Call) -> int:
    factor, offset = (np.atleast_1d(as_weights(call.config.get(key, 0), key)) for key in ("scale", "offset"))
    return call.rescaled(call.source, factor=_scale_on_its_axis(call, factor), offset=offset)


def _scale_on_its_axis(call: Call, scale: Array) -> Array:
    """Keras turns the scale, but not the offset, by its global image_data_format, which is not saved."""
    turned = scale.reshape(scale.shape + (1,) * (3 - scale.ndim))
    if scale.size == 1 or scale.ndim > 2 or not _fits(turned, call.shape):
        return scale
    first = "channels_first" in call.state.data_formats
    if not _fits(scale, call.shape):
        return turned
    if call.state.data_formats != {"channels_last"}:
        call.state.assumptions.append(
            f"The file does not say which axis {call.layer.place} scales, so assuming that Keras's image_data_format "
            f"was channels_{'first' if first else 'last'} (a scale with three axes settles it)."
        )
    return turned if first else scale


def _fits(array: Array, shape: Shape) -> bool:
    pairs = zip(array.shape[::-1], shape[::-1], strict=False)
    return array.ndim <= len(shape) and all(size in (1, wanted) for size, wanted in pairs)


def layer_scale(call: Call) -> int:
    return call.rescaled(call.source, factor=call.weights(gamma=True)["gamma"])
