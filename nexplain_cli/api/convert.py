"""`convert`: any model as YAML with an .npz beside it."""

import os
import shutil
from itertools import count
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import yaml

from nexplain_cli.api.context.baselines import store_training_mean
from nexplain_cli.api.context.calls import Keywords, call
from nexplain_cli.api.context.context import Context
from nexplain_cli.api.context.keywords import path_of
from nexplain_cli.api.context.models import ModelLike
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.yaml.export import export_model
from nexplain_cli.readers.models.yaml.model import FORMAT
from nexplain_cli.render.destination import refuse_overwriting, writing

SUFFIXES = (".yaml", ".yml")


def convert(
    model: ModelLike, output: str | os.PathLike[str], *, train: Any = None, **shared: Unpack[Keywords]
) -> tuple[Path, Path]:
    """Write the model as a YAML file with an .npz beside it, and give the paths of the two."""
    with call(shared, weights=model, train=train) as context:
        return write_converted(context, yaml_path("output", output))


def yaml_path(keyword: str, given: str | os.PathLike[str]) -> Path:
    if (path := path_of(keyword, given)).suffix.lower() not in SUFFIXES:
        raise InputError(f"`{keyword}` names the YAML file, so it must end in .yaml or .yml.")
    return path


def write_converted(context: Context, path: Path) -> tuple[Path, Path]:
    context.open_model(every_head=True)
    store_training_mean(context)
    refuse_overwriting(path, context.files)
    if context.model.folder is not None:
        return path, _write_wrapped(Path(context.model.folder), context.model.head.declared_task, path)
    arrays_path = _arrays_path(path, context.files)
    text, arrays = export_model(context.model, arrays_path)
    for suffix, content in context.model.medium.attachments().items():
        refuse_overwriting(beside := arrays_path.with_suffix(suffix), context.files)
        with writing(beside) as file:
            file.write(content)
    with writing(path) as file, writing(arrays_path) as arrays_file:
        file.write(text)
        file.flush()
        np.savez(arrays_file, **arrays)  # type: ignore[arg-type]
    return path, arrays_path


def _write_wrapped(source: Path, task: str | None, path: Path) -> Path:
    """A copy of the folder, and a file that names it. Only the folder of an earlier call for `path` is replaced."""

    def wrapper(folder: Path) -> bytes:
        return yaml.safe_dump({"format": FORMAT, "from": folder.name}, sort_keys=False, encoding="utf-8")

    earlier = path.read_bytes() if path.is_file() else b""
    folders = (path.with_name(f"{path.stem}{f'-{n}' if n > 1 else ''}.files") for n in count(1))
    folder = next(each for each in folders if not each.exists() or earlier.startswith(wrapper(each)))
    with writing(path) as file:
        file.write(wrapper(folder) + (f"task: {task}\n".encode() if task else b""))
        try:
            folder.mkdir(exist_ok=True)
            for old in filter(Path.is_file, folder.iterdir()):
                old.unlink()
            for new in filter(Path.is_file, source.iterdir()):
                shutil.copyfile(new, folder / new.name)
        except OSError as error:
            raise InputError(f"{folder}: cannot be written ({error.strerror or error}). Check the path.") from None
    return folder


def _arrays_path(path: Path, sources: list[Path]) -> Path:
    """Named after the YAML file. An existing .npz is replaced only if an earlier conversion to `path` wrote it."""
    earlier = path.read_bytes().splitlines() if path.is_file() else []
    names = (path.with_name(f"{path.stem}{f'-{n}' if n > 1 else ''}.npz") for n in count(1))
    for name in names:
        is_ours = f"arrays: {name.name}".encode() in earlier and b"format: 1" in earlier[:1]
        if not name.exists() or (is_ours and not any(map(name.samefile, filter(Path.exists, sources)))):
            break
    return name
