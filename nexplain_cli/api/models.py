"""`load_model`, `inspect` and `convert`: a model as programs get it, described and saved."""

import os
import shutil
from dataclasses import dataclass, fields, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from nexplain_cli.api.baselines import with_training_mean
from nexplain_cli.api.loading import ModelLike
from nexplain_cli.api.run import open_run, takes
from nexplain_cli.core import model as core
from nexplain_cli.core.head import Head
from nexplain_cli.core.names import check_order
from nexplain_cli.core.results.description import describe_model
from nexplain_cli.errors import InputError, located, option
from nexplain_cli.options.commands import ConvertOptions, InspectOptions, LoadOptions
from nexplain_cli.options.kinds import FILE
from nexplain_cli.options.methods import RecourseOptions
from nexplain_cli.readers.models.yaml.export import export_model
from nexplain_cli.readers.models.yaml.model import FORMAT
from nexplain_cli.readers.recourse import with_recourse
from nexplain_cli.render.destination import refuse_overwriting, writing

SUFFIXES = (".yaml", ".yml")


@dataclass(frozen=True, eq=False, repr=False)
class Model(core.Model):
    """A loaded model has `features`, `outputs`, `task`, `threshold` and `is_black_box`. Its `assumptions` list what the
    file did not say. `save(path)` does what `convert` does.
    """

    @property
    def threshold(self) -> float | None:
        """The probability from which the second class, or a label, is predicted. None means the usual rule."""
        return self.head.threshold

    def save(self, path: str | os.PathLike[str]) -> tuple[Path, Path]:
        """Writes a YAML model file with the weights beside it, and returns both paths."""
        return convert(self, _yaml_path("path", path))


@takes(LoadOptions)
def load_model(path: ModelLike, **options: Any) -> Model:
    """Returns a `Model` from a file, a folder, `hf:OWNER/NAME` or a live model.

    A live model may need some rows as `example`. The mean of `train` becomes the model's baseline, and `recourse` says
    what its counterfactuals may change.
    """
    with open_run(given := LoadOptions.from_keywords(model=path, **options), every_head=True) as run:
        model = replace(with_training_mean(run), sha256=run.digests()["model_sha256"])
        if given.outputs:
            with located(option("outputs"), "outputs"):
                check_order(given.outputs, model.head.output_names or (), "the model")
                model = model.with_head(output_names=given.outputs).checked()
        if given.recourse is not None:
            with located(option("recourse"), "recourse"):
                declared = RecourseOptions.of(RecourseOptions.accepted(given.recourse))
            model = with_recourse(model, declared)
        return Model(**{each.name: getattr(model, each.name) for each in fields(model)})


@takes(InspectOptions)
def inspect(model: ModelLike, **options: Any) -> dict[str, Any]:
    """Returns a dictionary of the model's task, features, outputs, layers and assumptions."""
    return description(InspectOptions.from_keywords(model=model, **options))[0]


def description(options: InspectOptions) -> tuple[dict[str, Any], list[Path]]:
    """Returns the description, which lists the assumptions itself, and the files that were read."""
    with open_run(replace(options, notify=None), every_head=True) as run:
        return describe_model(run.model), run.files


@takes(ConvertOptions)
def convert(model: ModelLike, output: str | os.PathLike[str], **options: Any) -> tuple[Path, Path]:
    """Writes a YAML model file with the weights beside it, and returns both paths."""
    path = _yaml_path("output", output)
    return write_converted(ConvertOptions.from_keywords(model=model, output=path, **options))


def _yaml_path(name: str, given: str | os.PathLike[str] | None) -> Path:
    if (path := FILE.accept(name, given)).suffix.lower() not in SUFFIXES:
        raise InputError(f"{option(name)} names the YAML file, so it must end in .yaml or .yml.", name)
    return path


def write_converted(options: ConvertOptions) -> tuple[Path, Path]:
    path = _yaml_path("output", options.output)
    with open_run(options, every_head=True) as run:
        model = with_training_mean(run)
    refuse_overwriting(path, run.files)
    if model.folder is not None:
        return path, _write_wrapped(Path(model.folder), model.head, path)
    arrays_path = _arrays_path(path, run.files)
    text, arrays = export_model(model, arrays_path)
    for suffix, content in model.medium.attachments().items():
        refuse_overwriting(beside := arrays_path.with_suffix(suffix), run.files)
        with writing(beside) as file:
            file.write(content)
    with writing(path) as file, writing(arrays_path) as arrays_file:
        file.write(text)
        file.flush()
        np.savez(arrays_file, **arrays)  # type: ignore[arg-type]
    return path, arrays_path


def _write_wrapped(source: Path, head: Head, path: Path) -> Path:
    """Copies the folder, and writes a file that names it. Only the folder of an earlier call is replaced."""

    def wrapper(folder: Path, **more: Any) -> bytes:
        return yaml.safe_dump({"format": FORMAT, "from": folder.name, **more}, sort_keys=False, encoding="utf-8")

    earlier = path.read_bytes() if path.is_file() else b""
    folders = (path.with_name(f"{path.stem}{f'-{n}' if n > 1 else ''}.files") for n in count(1))
    folder = next(each for each in folders if not each.exists() or earlier.startswith(wrapper(each)))
    with writing(path) as file:
        own = {"task": head.declared_task, "outputs": list(head.output_names or ()), "threshold": head.threshold}
        file.write(wrapper(folder, **{key: value for key, value in own.items() if value}))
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
    """Returns a name like the YAML file's. An .npz is replaced only if an earlier conversion to `path` wrote it."""
    earlier = path.read_bytes().splitlines() if path.is_file() else []
    names = (path.with_name(f"{path.stem}{f'-{n}' if n > 1 else ''}.npz") for n in count(1))
    for name in names:
        is_ours = f"arrays: {name.name}".encode() in earlier and b"format: 1" in earlier[:1]
        if not name.exists() or (is_ours and not any(map(name.samefile, filter(Path.exists, sources)))):
            break
    return name
