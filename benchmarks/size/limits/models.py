"""The limits of model files and of the networks that they describe."""

from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.shared.processes import NEXPLAIN
from benchmarks.size.limits.probe import ONE, Runs, at, described, on_ones
from nexplain_cli import limits

POOL = "{type: global_average_pool}"
CONVOLUTION, MAX_POOL = f"{{type: conv, weights: [[{[1] * 100}]]}}", "{type: max_pool, size: 100, stride: 1}"
RECURRENT = "{type: gru, weights: [[0.1, 0.2, 0.3]], recurrent: [[0.1, 0.2, 0.3]], returns: sequence}"


def yaml_bytes(folder: Path, size: int) -> Runs:
    (folder / "m.yaml").write_text(f"layers: [{ONE}]\n#".ljust(size, "-"))
    return on_ones(folder, "m.yaml", 1, "predict")


def yaml_values(folder: Path, count: int) -> Runs:
    rows = (count - 8) // 2  # A row of one number is two values.
    (folder / "m.yaml").write_text(f"outputs: y\nlayers: [{{weights: [{'[1],' * rows}]}}]")
    return [[*NEXPLAIN, "inspect", "--weights", "m.yaml"]]


def yaml_depth(folder: Path, depth: int) -> Runs:
    axes = depth - 3  # The file, its list of layers and the layer are three levels.
    layers = [f"{{type: rescale, factor: {'[' * axes}2{']' * axes}}}", "{type: flatten}"]
    return described(folder, layers, (1,) * axes, "predict")


def wrappers(folder: Path, count: int) -> Runs:
    (folder / "0.yaml").write_text(f"layers: [{ONE}]")
    for n in range(count):
        (folder / f"{n + 1}.yaml").write_text(f"from: {n}.yaml")
    return on_ones(folder, f"{count}.yaml", 1, "predict")


def array_count(folder: Path, count: int) -> Runs:
    np.savez(folder / "a.npz", *[np.ones((1, 1))] * count)
    (folder / "m.yaml").write_text("arrays: a.npz\nlayers: [{weights: arr_0}]")
    return on_ones(folder, "m.yaml", 1, "predict")


def layer_count(folder: Path, count: int, layer: str) -> Runs:
    return described(folder, [layer] * count)


def hidden_width(folder: Path, width: int, layers: int = 0) -> Runs:
    more = ["{type: rescale, factor: 1}"] * layers
    return described(folder, [f"{{type: repeat, times: [1, {width}]}}", *more, POOL], (1, 1))


def many_values(folder: Path, size: int) -> Runs:
    return hidden_width(folder, limits.LAYER_WIDTH, (size - 1) // (8 * limits.LAYER_WIDTH) - 1)


def input_width(folder: Path, width: int) -> Runs:
    return described(folder, [POOL], (1, width))


def output_width(folder: Path, width: int) -> Runs:
    return described(folder, [f"{{type: repeat, times: [1, {width}]}}"], (1, 1))


def windows(folder: Path, count: int, layer: str) -> Runs:
    """Each window holds 100 values."""
    return described(folder, [f"{{type: repeat, times: [1, {count // 100 + 99}]}}", layer, POOL], (1, 1))


def recurrent_steps(folder: Path, steps: int, layers: int = 1) -> Runs:
    return described(folder, [*[RECURRENT] * layers, "{type: sum, axes: [0]}"], (steps, 1))


def recurrent_layers(folder: Path, count: int) -> Runs:
    return recurrent_steps(folder, limits.SERIES_STEPS, count)


PROBES = {
    "YAML, bytes": at(yaml_bytes, limits.YAML_BYTES),
    "YAML, values": at(yaml_values, limits.YAML_VALUES, 2),
    "YAML, nesting": at(yaml_depth, limits.YAML_DEPTH),
    "YAML, wrapping files": at(wrappers, 8),
    "Arrays": at(array_count, limits.ARRAY_COUNT),
    "Layers, plain": at(partial(layer_count, layer=ONE), limits.LAYER_COUNT),
    "Layers, activated": at(partial(layer_count, layer="{weights: [[1]], activation: relu}"), limits.LAYER_COUNT // 2),
    "Width, hidden": at(hidden_width, limits.LAYER_WIDTH),
    "Width, input": at(input_width, limits.INPUT_WIDTH),
    "Width, output": at(output_width, limits.LAYER_WIDTH),
    "Bytes of a pass": at(many_values, limits.MEMORY_BYTES, 8 * limits.LAYER_WIDTH),
    "Windows, convolution": at(partial(windows, layer=CONVOLUTION), limits.WINDOW_VALUES, 100),
    "Windows, pool": at(partial(windows, layer=MAX_POOL), limits.WINDOW_VALUES, 100),
    "Recurrent steps": at(recurrent_steps, limits.SERIES_STEPS),
    "Unrolled GRUs of 10,000 steps": at(recurrent_layers, 6),
}
