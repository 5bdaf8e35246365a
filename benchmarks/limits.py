"""The sizes in docs/limits.md from both sides, in a process capped at 4 GB. Prints Markdown.

Arguments choose the probes whose names hold them. Exits 1 if a size within a limit fails, or one past it runs.
"""

import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nexplain_cli import limits

CAP = 4 << 30
ONE = "{weights: [[1]]}"
POOL = "{type: global_average_pool}"
# A small parent measures each run, since a child inherits its parent's peak.
MEASURE = (
    "import resource, subprocess, sys; done = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL);"
    "print(done.returncode, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)"
)
Runs = list[list[str]]


def runs(folder: Path, model: str, inputs: int = 1, *commands: str) -> Runs:
    np.save(folder / "x.npy", np.ones((2, inputs)))
    commands = commands or ("predict", "contrib --target 0")
    return [[*command.split(), "--weights", model, "--input", "x.npy"] for command in commands]


def described(folder: Path, layers: list[str], shape: tuple[int, ...] = (1,), *commands: str) -> Runs:
    (folder / "m.yaml").write_text(f"input_shape: {list(shape)}\nlayers: [{', '.join(layers)}]\n")
    return runs(folder, "m.yaml", math.prod(shape), *commands)


def yaml_bytes(folder: Path, size: int) -> Runs:
    (folder / "m.yaml").write_text(f"layers: [{ONE}]\n#".ljust(size, "-"))
    return runs(folder, "m.yaml", 1, "predict")


def yaml_values(folder: Path, count: int) -> Runs:
    rows, spare = divmod(count - 8, 2)  # a row of one number is two values
    names = ", name: a" if spare else ""
    (folder / "m.yaml").write_text(f"outputs: y\nlayers: [{{weights: [{'[1],' * rows}]{names}}}]")
    return [["inspect", "--weights", "m.yaml"]]


def weights(folder: Path, count: int, suffix: str, dtype: str) -> Runs:
    """Two dense layers, from 999 inputs to one output."""
    arrays = {"0.weight": np.ones((count // 1000, 999), dtype), "1.weight": np.ones((1, count // 1000), dtype)}
    path = folder / f"m{suffix}"
    WRITERS[suffix](path, arrays)
    return runs(folder, path.name, 999)


def write_safetensors(path: Path, arrays: dict[str, Any]) -> None:
    from safetensors.numpy import save_file

    save_file(arrays, path)


def write_onnx(path: Path, arrays: dict[str, Any]) -> None:
    from onnx import helper, numpy_helper

    nodes = [helper.make_node("Gemm", [f"v{n}", key], [f"v{n + 1}"], transB=1) for n, key in enumerate(arrays)]
    save_graph(path, nodes, 999, [numpy_helper.from_array(array, key) for key, array in arrays.items()])


def save_graph(path: Path, nodes: list[Any], inputs: int, tensors: list[Any]) -> None:
    import onnx

    ends = [
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", size])]
        for name, size in (("v0", inputs), (f"v{len(nodes)}", 1))
    ]
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph(nodes, "g", ends[0], ends[1], tensors)), path)


def write_keras(path: Path, arrays: dict[str, Any]) -> None:
    os.environ.setdefault("KERAS_BACKEND", "jax")
    import keras

    dense = [keras.layers.Dense(len(array), use_bias=False, kernel_initializer="ones") for array in arrays.values()]
    keras.Sequential([keras.Input((999,)), *dense]).save(path)


WRITERS: dict[str, Callable[[Path, dict[str, Any]], None]] = {
    ".npz": lambda path, arrays: np.savez(path, **arrays),
    ".safetensors": write_safetensors,
    ".onnx": write_onnx,
    ".keras": write_keras,
}


def onnx_nodes(folder: Path, count: int) -> Runs:
    from onnx import helper

    nodes = [helper.make_node("Identity" if n else "Relu", [f"v{n}"], [f"v{n + 1}"]) for n in range(count)]
    save_graph(folder / "m.onnx", nodes, 1, [])
    return runs(folder, "m.onnx", 1, "predict")


def array_count(folder: Path, count: int) -> Runs:
    np.savez(folder / "a.npz", *[np.ones((1, 1))] * count)
    (folder / "m.yaml").write_text("arrays: a.npz\nlayers: [{weights: arr_0}]")
    return runs(folder, "m.yaml", 1, "predict")


def layer_count(folder: Path, count: int, layer: str) -> Runs:
    return described(folder, [layer] * count)


def hidden_width(folder: Path, width: int, layers: int = 0) -> Runs:
    more = ["{type: rescale, factor: 1}"] * layers
    return described(folder, [f"{{type: repeat, times: [1, {width}]}}", *more, POOL], (1, 1))


def many_values(folder: Path, size: int) -> Runs:
    return hidden_width(folder, limits.LAYER_WIDTH, size // (8 * limits.LAYER_WIDTH) - 2)


def input_width(folder: Path, width: int) -> Runs:
    return described(folder, [POOL], (1, width))


def output_width(folder: Path, width: int) -> Runs:
    return described(folder, [f"{{type: repeat, times: [1, {width}]}}"], (1, 1))


def windows(folder: Path, count: int, layer: str) -> Runs:
    """Windows of 100."""
    return described(folder, [f"{{type: repeat, times: [1, {count // 100 + 99}]}}", layer, POOL], (1, 1))


def wrappers(folder: Path, count: int) -> Runs:
    (folder / "0.yaml").write_text(f"layers: [{ONE}]")
    for n in range(count):
        (folder / f"{n + 1}.yaml").write_text(f"from: {n}.yaml")
    return runs(folder, f"{count}.yaml", 1, "predict")


def csv_file(folder: Path, text: str) -> Runs:
    (folder / "m.yaml").write_text(f"features: [a]\nlayers: [{ONE}]")
    (folder / "x.csv").write_text(text)
    return [["predict", "--weights", "m.yaml", "--input", "x.csv"]]


def long_line(folder: Path, size: int, cell: int) -> Runs:
    others = (size - 1) // (cell + 1)
    return csv_file(folder, f"a{',' * others}\n1{(',' + 'b' * cell) * others}\n")


def trace(folder: Path, count: int) -> Runs:
    np.savez(folder / "m.npz", np.ones((1000, count // 1000 - 1)), np.ones((count // 1000 - 1, 1)))
    return runs(folder, "m.npz", 1000, "contrib --trace --format json")


def samples(folder: Path, count: int) -> Runs:
    np.savez(folder / "m.npz", np.ones((40, 8)), np.ones((8, 1)))
    methods = [f"feature-importance --rows 0 --samples {count} --method {m}" for m in ("shapley", "gradient-shap")]
    return runs(folder, "m.npz", 40, *methods)


def factored(folder: Path, size: int) -> Runs:
    random = np.random.default_rng(0)
    np.savez(folder / "m.npz", random.normal(size=(size - 1, 1)), np.zeros(1))
    # With fewer rows than weights, the solver would factor the smaller matrix of the rows.
    np.save(folder / "x.npy", random.integers(-9, 9, (size, size), np.int8))
    command = "example-importance --weights m.npz --input x.npy --rows 0 --train x.npy --method influence"
    return [[*command.split(), "--solver", "exact", "--label", str(size - 1)]]


# Each has what writes its files, the largest size within the limit, and the step to the next size.
PROBES: dict[str, tuple[Callable[[Path, int], Runs], int, int]] = {
    "YAML bytes": (yaml_bytes, limits.YAML_BYTES, 1),
    "YAML values": (yaml_values, limits.YAML_VALUES, 2),
    **{
        f"weights, {dtype} {suffix}": (partial(weights, suffix=suffix, dtype=dtype), limits.WEIGHT_COUNT, 1000)
        for suffix in WRITERS
        for dtype in ("float32", "float64")[: 1 if suffix in (".onnx", ".keras") else 2]
    },
    "arrays": (array_count, limits.ARRAY_COUNT, 1),
    "ONNX nodes": (onnx_nodes, limits.ONNX_NODES, 1),
    "layers, plain": (partial(layer_count, layer=ONE), 2 * limits.LAYER_COUNT, 1),
    "layers, activated": (partial(layer_count, layer="{weights: [[1]], activation: relu}"), limits.LAYER_COUNT, 1),
    "width, hidden": (hidden_width, limits.LAYER_WIDTH, 1),
    "width, input": (input_width, limits.INPUT_WIDTH, 1),
    "width, output": (output_width, limits.LAYER_WIDTH, 1),
    "bytes of values": (many_values, limits.MEMORY_BYTES, 8 * limits.LAYER_WIDTH),
    "windows, conv": (partial(windows, layer=f"{{type: conv, weights: [[{[1] * 100}]]}}"), limits.WINDOW_VALUES, 100),
    "windows, pool": (partial(windows, layer="{type: max_pool, size: 100, stride: 1}"), limits.WINDOW_VALUES, 100),
    "wrappers": (wrappers, 8, 1),
    "CSV line": (partial(long_line, cell=100_000), 16_000_000, 2_000_000),
    "CSV line of empty cells": (partial(long_line, cell=0), 16_000_000, 2_000_000),
    "CSV quoted cell": (lambda folder, n: csv_file(folder, f'a,b\n1,"{"b" * n}"\n'), 131_072, 1),
    "trace": (trace, limits.TRACE_VALUES, 1000),
    "samples": (samples, limits.SAMPLES, 1),
    "factored matrix": (factored, limits.EXACT_DIMENSION, 1),
}


def probe(name: str, size: int, expected: int) -> bool:
    met = True
    with tempfile.TemporaryDirectory() as folder:
        for arguments in PROBES[name][0](Path(folder), size)[: 1 if expected else None]:
            started = time.perf_counter()
            done = subprocess.run(
                [sys.executable, "-c", MEASURE, sys.executable, "-m", "nexplain_cli", *arguments],
                cwd=folder,
                capture_output=True,
                text=True,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP)),
            )
            status, peak = map(int, done.stdout.split())
            message = done.stderr.strip().rpartition("\n")[2][:150] if status else ""
            right = status == expected and "more memory" not in message
            cells = [name, f"{size:,}", arguments[0], status, peak, f"{time.perf_counter() - started:.1f}", message]
            print("|", "ok" if right else "WRONG", *(f"| {cell}" for cell in cells), "|", flush=True)
            met &= right
    return met


if __name__ == "__main__":
    print("| | Limit | Size | Command | Status | Peak MB | Seconds | Message |\n" + "|---" * 8 + "|")
    results = [
        probe(name, size, expected)
        for name, (_, largest, step) in PROBES.items()
        if any(word in name for word in sys.argv[1:] or [""])
        for size, expected in ((largest, 0), (largest + step, 2))
    ]
    sys.exit(not all(results))
