"""A model as programs get it."""

import os
from dataclasses import dataclass
from pathlib import Path

from nexplain_cli.api.convert import convert, yaml_path
from nexplain_cli.core import model as core


@dataclass(frozen=True, eq=False, repr=False)
class Model(core.Model):
    """A loaded model. `features`, `outputs`, `task`, `assumptions`, `is_black_box` and `save` are public."""

    def save(self, path: str | os.PathLike[str]) -> tuple[Path, Path]:
        """Write the model file, as YAML with an .npz or a folder beside it, and give the paths of the two."""
        return convert(self, yaml_path("path", path))
