"""`inspect`: a model, loaded and described."""

import os
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from nexplain_cli.api.baselines import with_training_mean
from nexplain_cli.api.convert import convert, yaml_path
from nexplain_cli.api.models import ModelLike
from nexplain_cli.api.run import open_run, takes
from nexplain_cli.core import model as core
from nexplain_cli.core.results.description import describe_model
from nexplain_cli.options.commands import InspectOptions, LoadOptions


@dataclass(frozen=True, eq=False, repr=False)
class Model(core.Model):
    """A loaded model. `features`, `outputs`, `task`, `assumptions`, `is_black_box` and `save` are public."""

    def save(self, path: str | os.PathLike[str]) -> tuple[Path, Path]:
        """Write the model file, as YAML with an .npz or a folder beside it, and give the paths of the two."""
        return convert(self, yaml_path("path", path))


@takes(LoadOptions)
def load_model(path: ModelLike, **options: Any) -> Model:
    """Read a model file, a Hugging Face folder, `hf:OWNER/NAME` or a live model, which may need `example` rows.

    The mean of `train` becomes the model's baseline.
    """
    with open_run(LoadOptions.from_keywords(model=path, **options), every_head=True) as run:
        model = replace(with_training_mean(run), sha256=run.digests()["model_sha256"])
        return Model(**{each.name: getattr(model, each.name) for each in fields(model)})


@takes(InspectOptions)
def inspect(model: ModelLike, **options: Any) -> dict[str, Any]:
    """Return a model's task, features, outputs, heads and layers, and whatever had to be assumed, as plain data."""
    return description(InspectOptions.from_keywords(model=model, **options))[0]


def description(options: InspectOptions) -> tuple[dict[str, Any], list[Path]]:
    """Returns the description, which lists the assumptions itself, and the files that were read."""
    with open_run(replace(options, notify=None), every_head=True) as run:
        return describe_model(run.model), run.files
