"""The limits of weight files, ONNX, Keras and published models."""

import json
import math
import os
import shutil
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.shared.folders import SAMPLES
from benchmarks.shared.processes import NEXPLAIN
from benchmarks.size.limits.probe import Probe, Runs, at, on_ones
from nexplain_cli import limits

INPUTS, BLOCKS = 999, 32
FLOAT, EXTERNAL = onnx.TensorProto.FLOAT, onnx.TensorProto.EXTERNAL
FITTING = {".npz": 250_000_000, ".safetensors": 250_000_000, ".onnx": 150_000_000, ".keras": 150_000_000}


def write_safetensors(path: Path, shapes: dict[str, tuple[int, ...]], bits: int = 32) -> None:
    """Writes zeros, which take no room on disk."""
    header, end = {}, 0
    for key, shape in shapes.items():
        start, end = end, end + math.prod(shape) * bits // 8
        header[key] = {"dtype": f"F{bits}", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode().ljust(1 << 16)
    path.write_bytes(len(text).to_bytes(8, "little") + text)
    os.truncate(path, 8 + len(text) + end)


def write_npz(path: Path, shapes: dict[str, tuple[int, ...]]) -> None:
    np.savez(path, **{key: np.zeros(shape, np.float32) for key, shape in shapes.items()})


def write_onnx(path: Path, shapes: dict[str, tuple[int, ...]]) -> None:
    """The weights are external, since the largest would not fit in the file."""
    tensors = []
    for key, shape in shapes.items():
        (data := path.with_name(key)).touch()
        os.truncate(data, 4 * math.prod(shape))
        tensors.append(onnx.TensorProto(name=key, dims=shape, data_type=FLOAT, data_location=EXTERNAL))
        tensors[-1].external_data.add(key="location", value=key)
    nodes = [helper.make_node("Gemm", [f"v{n}", key], [f"v{n + 1}"], transB=1) for n, key in enumerate(shapes)]
    save_graph(path, nodes, INPUTS, tensors)


def save_graph(path: Path, nodes: list[Any], inputs: int, tensors: list[Any]) -> None:
    first, last = (
        [helper.make_tensor_value_info(name, FLOAT, ["n", size])]
        for name, size in (("v0", inputs), (nodes[-1].output[0], 1))
    )
    path.write_bytes(helper.make_model(helper.make_graph(nodes, "g", first, last, tensors)).SerializeToString())


def keras_library() -> Any:
    os.environ.setdefault("KERAS_BACKEND", "jax")
    import keras

    return keras


def write_keras(path: Path, shapes: dict[str, tuple[int, ...]]) -> None:
    keras = keras_library()
    dense = [keras.layers.Dense(units, use_bias=False, kernel_initializer="zeros") for units, _ in shapes.values()]
    keras.Sequential([keras.Input((INPUTS,)), *dense]).save(path)


WRITERS = {".npz": write_npz, ".safetensors": write_safetensors, ".onnx": write_onnx, ".keras": write_keras}


def weights(folder: Path, count: int, suffix: str) -> Runs:
    """The model has two dense layers, in float32."""
    units = count // (INPUTS + 1)
    WRITERS[suffix](folder / f"m{suffix}", {"0.weight": (units, INPUTS), "1.weight": (1, units)})
    return on_ones(folder, f"m{suffix}", INPUTS)


def onnx_nodes(folder: Path, count: int) -> Runs:
    nodes = [helper.make_node("Identity" if n else "Relu", [f"v{n}"], [f"v{n + 1}"]) for n in range(count)]
    save_graph(folder / "m.onnx", nodes, 1, [])
    return on_ones(folder, "m.onnx", 1, "predict")


def onnx_bytes(folder: Path, size: int) -> Runs:
    """A description of zeros fills the file. Protobuf gives it the tag 0x32 and a length of seven bits to a byte."""
    runs, path = onnx_nodes(folder, 1), folder / "m.onnx"
    length = size - path.stat().st_size - 6
    with path.open("ab") as file:
        file.write(bytes([0x32, *(length >> 7 * n & 0x7F | 0x80 * (n < 4) for n in range(5))]))
    os.truncate(path, size)
    return runs


def onnx_constants(folder: Path, count: int) -> Runs:
    """A constant of small integers is negated again and again, so that about `count` numbers are handled."""
    width = 1_000_000
    steps, constant = count // width, numpy_helper.from_array(np.ones(width, np.int8), "c0")
    nodes = [helper.make_node("Neg", [f"c{n}"], [f"c{n + 1}"]) for n in range(steps)]
    nodes += [
        helper.make_node("ReduceMax", [f"c{steps}"], ["top"]),
        helper.make_node("Cast", ["top"], ["most"], to=FLOAT),
        helper.make_node("Mul", ["v0", "most"], ["v1"]),
    ]
    nodes.append(helper.make_node("Relu", ["v1"], ["v2"]))
    save_graph(folder / "m.onnx", nodes, 1, [constant])
    return on_ones(folder, "m.onnx", 1, "predict")


def keras_nesting(folder: Path, depth: int) -> Runs:
    keras = keras_library()
    model = keras.layers.Dense(1)
    for _ in range(depth):
        model = keras.Sequential([keras.Input((1,)), model])
    model.save(folder / "m.keras")
    return on_ones(folder, "m.keras", 1, "predict")


def keras_config(folder: Path, size: int) -> Runs:
    runs = keras_nesting(folder, 1)
    with zipfile.ZipFile(folder / "m.keras") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(folder / "m.keras", "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.ljust(size) if name == "config.json" else content)
    return runs


def published(folder: Path, size: int, bits: int) -> Runs:
    """The model is the sample's, with more and wider blocks, so that its weights would fill `size` bytes in float32."""
    from safetensors import safe_open

    shutil.copytree(SAMPLES / "chat", model := folder / "model")
    config = json.loads((model / "config.json").read_text())
    width, config["num_hidden_layers"] = config["hidden_size"], BLOCKS
    config["intermediate_size"] = inner = size // (4 * 3 * width * config["num_hidden_layers"])
    (model / "config.json").write_text(json.dumps(config))
    with safe_open(model / "model.safetensors", "numpy") as file:
        shapes = {key: tuple(file.get_slice(key).get_shape()) for key in file.keys()}  # noqa: SIM118
    shapes = {key.replace(".0.", f".{n}."): shape for key, shape in shapes.items() for n in range(BLOCKS)}
    shapes |= {key: (width, inner) if "down" in key else (inner, width) for key in shapes if ".mlp." in key}
    (model / "model.safetensors").unlink()
    shards = {key: f"{key}.safetensors" for key in shapes}  # The cap counts a whole file while it is opened.
    for key, name in shards.items():
        write_safetensors(model / name, {key: shapes[key]}, bits)
    (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    return [[*NEXPLAIN, "predict", "--weights", model, "--no-chat", "--text", "the"]]


PROBES = {
    **{f"Weights, {suffix}": at(partial(weights, suffix=suffix), limits.WEIGHT_COUNT, 1000) for suffix in WRITERS},
    **{f"What fits, {suffix}": Probe(partial(weights, suffix=suffix), FITTING[suffix], None) for suffix in WRITERS},
    "ONNX, bytes": at(onnx_bytes, limits.ONNX_BYTES),
    "ONNX, nodes": at(onnx_nodes, limits.ONNX_NODES),
    "ONNX, folded numbers": Probe(onnx_constants, 1_100_000_000, 1_250_000_000),
    "Keras, config": at(keras_config, limits.KERAS_CONFIG_BYTES),
    "Keras, nesting": at(keras_nesting, limits.KERAS_DEPTH),
    "Published, mapped": Probe(partial(published, bits=32), limits.MEMORY_BYTES, None),
    "Published, copied": Probe(partial(published, bits=64), limits.MEMORY_BYTES - 10**7, limits.MEMORY_BYTES + 10**6),
}
