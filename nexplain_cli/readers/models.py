"""Loading a model: the file's extension chooses its reader."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from nexplain_cli.core.model import TASKS, Model
from nexplain_cli.errors import InputError, choose, listed, located
from nexplain_cli.readers.arrays import read_npz
from nexplain_cli.readers.bare import Hints, model_from_arrays
from nexplain_cli.readers.yaml_model import read_yaml_model

YAML_SUFFIXES = (".yaml", ".yml", ".json")
MOST_WRAPPERS = 8


def _read_bare_npz(path: Path, hints: Hints) -> Model:
    arrays = read_npz(path)
    with located(path):
        return model_from_arrays(arrays, hints)


READERS: dict[str, Callable[[Path, Hints], Model]] = {".npz": _read_bare_npz}


def read_model(path: Path, hints: Hints, task: str | None = None) -> Model:
    model = _read(path, hints)
    if task is not None:
        model = replace(model, declared_task=choose("task", task, TASKS))
    with located(path):
        return model.checked()


def _read(path: Path, hints: Hints, depth: int = 0) -> Model:
    suffix = path.suffix.lower()
    if depth > MOST_WRAPPERS:
        raise InputError(f"'from' leads through more than {MOST_WRAPPERS} files. Point it at the model itself.")
    if suffix in YAML_SUFFIXES:
        model = read_yaml_model(path, hints, partial(_read, depth=depth + 1))
    elif suffix in READERS:
        model = READERS[suffix](path, hints)
    else:
        raise InputError(f"{path}: not a kind of model file. Use one of: {listed([*YAML_SUFFIXES, *READERS])}.")
    return replace(model, files=(path, *model.files))
