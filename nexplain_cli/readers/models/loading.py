"""Loading a model: the file's extension chooses its reader."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from nexplain_cli.choices import TASKS
from nexplain_cli.core.answering import refuse_language_model
from nexplain_cli.core.model import Model
from nexplain_cli.errors import InputError, choose, listed, located, option
from nexplain_cli.readers.file_kinds import (
    FROM_TORCH,
    PICKLE,
    PICKLES,
    is_published,
    library_of_trees,
    refusing_other_kinds,
)
from nexplain_cli.readers.models.images import size_beside, with_preprocessor_beside
from nexplain_cli.readers.models.series import with_free_steps
from nexplain_cli.readers.models.weights.arrays import read_npz
from nexplain_cli.readers.models.weights.bare import Hints, model_from_arrays
from nexplain_cli.readers.models.weights.safetensors_file import INDEX_NAME, read_safetensors, refuse_shard, shards_of

YAML_SUFFIXES = (".yaml", ".yml", ".json")
MOST_WRAPPERS = 8
MARKS = ("config.json", "modules.json", "adapter_config.json")  # of a Hugging Face folder


def _read_bare(path: Path, hints: Hints) -> Model:
    is_npz, is_index = path.suffix.lower() == ".npz", INDEX_NAME.search(path.name)
    if not is_npz and not is_index:
        refuse_shard(path)
    arrays = read_npz(path) if is_npz else read_safetensors(path)
    with located(path):
        model = model_from_arrays(arrays, hints, order_is_lost=not is_npz)
    return replace(model, files=tuple(shards_of(path))) if is_index else model


def _read_onnx(path: Path, hints: Hints) -> Model:
    from nexplain_cli.readers.models.hub.repository import Repository
    from nexplain_cli.readers.models.onnx.reader import read_onnx

    with located(path):
        hints.refuse()
    image = hints.image or size_beside(path)
    if (repository := Repository(path.parent).whole()).lists("tokenizer.json") or repository.lists("modules.json"):
        from nexplain_cli.readers.models.hub.exported import read_exported

        return read_exported(repository, path, hints.aux_inputs or (), image)
    return with_preprocessor_beside(read_onnx(path, hints.aux_inputs or (), image=image), path)


def _read_keras(path: Path, hints: Hints) -> Model:
    from nexplain_cli.readers.models.keras.reader import read_keras

    return read_keras(path, hints)


def _read_published(path: Path, hints: Hints) -> Model:
    from nexplain_cli.readers.models.hub.reader import read_published

    if path.is_dir() and not any((path / name).is_file() for name in MARKS):
        raise InputError(
            f"{path}: is a folder, not a model file, and has no Hugging Face model's config.json. "
            f"Use one of: {listed([*YAML_SUFFIXES, *READERS])}."
        )
    return read_published(path, hints)


READERS: dict[str, Callable[[Path, Hints], Model]] = {
    ".onnx": _read_onnx,
    ".keras": _read_keras,
    ".h5": _read_keras,
    ".hdf5": _read_keras,
    ".safetensors": _read_bare,
    ".npz": _read_bare,
}


def read_model(
    path: Path, hints: Hints, task: str | None = None, dtype: str | None = None, head: str | int | None = None
) -> Model:
    """`task` is that of the chosen head, or of the first. Without a `dtype`, the reader chooses."""
    model = _read(path, hints)
    with located(path):
        model = with_free_steps(model)
        model = model if head is None else model.choose_head(head)
    if task is not None:
        refuse_language_model(model, option("task"))
        model = model.with_task(choose("task", task, TASKS))
    with located(path), np.errstate(over="ignore"):
        return model.checked().in_dtype(dtype or model.dtype.__name__)


def _read(path: Path, hints: Hints, depth: int = 0) -> Model:
    if depth > MOST_WRAPPERS:
        raise InputError(f"'from' leads through more than {MOST_WRAPPERS} files. Point it at the model itself.")
    with refusing_other_kinds(path):
        model = _reader(path, depth)(path, hints)
    return replace(model, files=(path, *model.files))


def _reader(path: Path, depth: int) -> Callable[[Path, Hints], Model]:
    suffix = path.suffix.lower()
    if is_published(path):
        return _read_published
    if library := library_of_trees(path):
        from nexplain_cli.readers.models.trees.files import read_trees

        return partial(read_trees, library=library)
    if INDEX_NAME.search(path.name):
        return _read_bare
    if path.name.endswith(".bin.index.json"):
        raise InputError(f"{path}: each shard that it lists is {PICKLE} {FROM_TORCH}")
    if suffix in YAML_SUFFIXES:
        from nexplain_cli.readers.models.yaml.model import read_yaml_model

        return partial(read_yaml_model, read_wrapped=partial(_read, depth=depth + 1))
    if suffix in READERS:
        return READERS[suffix]
    if suffix in PICKLES:
        raise InputError(f"{path}: is {PICKLE} {PICKLES[suffix]}")
    kinds = listed([*YAML_SUFFIXES, *READERS])
    raise InputError(f"{path}: not a kind of model file. Use one of: {kinds}, or what XGBoost or LightGBM saves.")
