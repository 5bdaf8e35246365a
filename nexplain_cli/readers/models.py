"""Loading a model: the file's extension chooses its reader."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from nexplain_cli.core.model import TASKS, Model
from nexplain_cli.errors import InputError, choose, listed, located
from nexplain_cli.readers.arrays import read_npz
from nexplain_cli.readers.bare import Hints, model_from_arrays
from nexplain_cli.readers.safetensors_file import INDEX_NAME, read_safetensors, refuse_shard, shards_of
from nexplain_cli.readers.yaml_model import read_yaml_model

YAML_SUFFIXES = (".yaml", ".yml", ".json")
MOST_WRAPPERS = 8
FROM_TORCH = 'torch.onnx.export(model.eval(), (example_rows,), "model.onnx")'
FROM_SKLEARN = 'Path("model.onnx").write_bytes(skl2onnx.to_onnx(model, X[:1]).SerializeToString())'
PICKLES = {
    **dict.fromkeys([".pt", ".pth", ".ckpt", ".bin"], FROM_TORCH),
    **dict.fromkeys([".pkl", ".pickle", ".joblib", ".sav"], f"{FROM_SKLEARN} or, from PyTorch, {FROM_TORCH}"),
}


def _read_npz(path: Path, hints: Hints) -> Model:
    arrays = read_npz(path)
    with located(path):
        return model_from_arrays(arrays, hints)


def _read_safetensors(path: Path, hints: Hints) -> Model:
    if not INDEX_NAME.search(path.name):
        refuse_shard(path)
    arrays = read_safetensors(path)
    with located(path):
        return model_from_arrays(arrays, hints, order_is_lost=True)


def _read_onnx(path: Path, hints: Hints) -> Model:
    from nexplain_cli.readers.onnx.reader import read_onnx

    with located(path):
        hints.refuse()
    return read_onnx(path)


def _read_keras(path: Path, hints: Hints) -> Model:
    from nexplain_cli.readers.keras.reader import read_keras

    return read_keras(path, hints)


READERS: dict[str, Callable[[Path, Hints], Model]] = {
    ".onnx": _read_onnx,
    ".keras": _read_keras,
    ".h5": _read_keras,
    ".hdf5": _read_keras,
    ".safetensors": _read_safetensors,
    ".npz": _read_npz,
}


def read_model(path: Path, hints: Hints, task: str | None = None, dtype: str | None = None) -> Model:
    model = _read(path, hints)
    if task is not None:
        model = replace(model, declared_task=choose("task", task, TASKS))
    with located(path), np.errstate(over="ignore"):
        return model.checked().in_dtype(dtype or "float64")


def _read(path: Path, hints: Hints, depth: int = 0) -> Model:
    suffix = path.suffix.lower()
    if depth > MOST_WRAPPERS:
        raise InputError(f"'from' leads through more than {MOST_WRAPPERS} files. Point it at the model itself.")
    if INDEX_NAME.search(path.name):
        model = replace(_read_safetensors(path, hints), files=tuple(shards_of(path)))
    elif suffix in YAML_SUFFIXES:
        model = read_yaml_model(path, hints, partial(_read, depth=depth + 1))
    elif suffix in READERS:
        model = READERS[suffix](path, hints)
    elif suffix in PICKLES:
        raise InputError(f"{path}: is a pickle, and loading one would run code. Export the model: {PICKLES[suffix]}")
    else:
        raise InputError(f"{path}: not a kind of model file. Use one of: {listed([*YAML_SUFFIXES, *READERS])}.")
    return replace(model, files=(path, *model.files))
