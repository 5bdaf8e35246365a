"""The YAML model file, in its long, short and wrapping forms."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nexplain_cli.core.model import TASKS, Model, Scaler
from nexplain_cli.engine.activations import activation_layer
from nexplain_cli.engine.layer import Shape
from nexplain_cli.errors import InputError, located
from nexplain_cli.readers.array_files import read_arrays
from nexplain_cli.readers.arrays import ArraySource, as_vector
from nexplain_cli.readers.bare import LAYOUTS, Hints, model_from_modules
from nexplain_cli.readers.bare_keys import Module
from nexplain_cli.readers.section import Section
from nexplain_cli.readers.yaml_features import read_features, refuse_reordering
from nexplain_cli.readers.yaml_file import read_yaml
from nexplain_cli.readers.yaml_layers import read_layers

FORMAT = 1
# Each form's own keys, after the key that starts it.
FORMS = {
    "layers": [],
    "weights": ["biases", "activation", "output_activation", "layout"],
    "from": ["activation", "output_activation", "layout"],
}
FORM_KEYS = list(dict.fromkeys(key for keys in FORMS.values() for key in keys))
KEYS = [
    *FORMS, *FORM_KEYS, "format", "task", "features", "outputs", "scaler", "output_scaler", "groups", "arrays",
    "representation", "baseline", "input_shape", "categories",
]  # fmt: skip


def read_yaml_model(path: Path, hints: Hints, read_wrapped: Callable[[Path, Hints], Model]) -> Model:
    content = read_yaml(path)
    with located(path):
        _check_format(content)
        file = Section(content, KEYS)
        stored = (file.path("arrays", path.parent),) if "arrays" in file else ()
        arrays = ArraySource(*map(read_arrays, stored))
        form = _form(file)
        if form == "layers":
            hints.refuse()
            model = Model.of(read_layers(file.items("layers"), arrays, _input_shape(file)))
        else:
            hints = hints.over(_written_hints(file))
            if form == "from":
                model = read_wrapped(file.path("from", path.parent), hints)
            else:
                model = model_from_modules(_short_form(file, arrays), hints)
        return _described(replace(model, files=(*model.files, *stored)), file, arrays, path.parent)


def _check_format(content: Any) -> None:
    """Before the keys are checked, since a later format may have new ones."""
    written = content.get("format") if isinstance(content, dict) else None
    if written is not None and str(written).strip() not in (str(FORMAT), f"{FORMAT}.0"):
        raise InputError(f"its format is {written!s:.20}, and this nexplain reads format {FORMAT}. Upgrade nexplain.")


def _form(file: Section) -> str:
    forms = [form for form in FORMS if form in file]
    if len(forms) != 1:
        raise InputError(
            f"a model has exactly one of 'layers', 'weights' and 'from', but this has {' and '.join(forms) or 'none'}."
        )
    for key in FORM_KEYS:
        if key in file and key not in FORMS[forms[0]]:
            with file.at(key):
                raise InputError(f"this key does not go with '{forms[0]}'. Remove it, or give it in each layer.")
    return forms[0]


def _input_shape(file: Section) -> Shape | None:
    return file.integers("input_shape") if "input_shape" in file else None


def _written_hints(file: Section) -> Hints:
    """Checked here, where the line is known."""
    for key in ("activation", "output_activation"):
        if text := file.optional_text(key):
            with file.at(key):
                activation_layer(text, (1,))
    layout = file.choice("layout", LAYOUTS) if "layout" in file else None
    return Hints(file.optional_text("activation"), file.optional_text("output_activation"), layout)


def _short_form(file: Section, arrays: ArraySource) -> list[Module]:
    matrices = file.items("weights")
    biases = file.items("biases") if "biases" in file else [None] * len(matrices)
    if len(biases) != len(matrices):
        with file.at("biases"):
            raise InputError(f"there are {len(biases)} for {len(matrices)} matrices. Give one list per matrix.")
    modules = []
    for index, (matrix, bias) in enumerate(zip(matrices, biases, strict=True)):
        module = Module(f"layer{index}")
        with file.at("weights"), located(f"matrix {index}"):
            weights = module.arrays["weights"] = arrays.convert(matrix)
            if weights.ndim != 2 and (weights.ndim != 1 or index < len(matrices) - 1):
                raise InputError("expected a list of rows. 'weights' is a list of matrices, one per layer.")
        if bias not in (None, "null", "~", ""):
            with file.at("biases"), located(f"bias {index}"):
                module.arrays["bias"] = as_vector(arrays.convert(bias))
        modules.append(module)
    return modules


def _described(model: Model, file: Section, arrays: ArraySource, folder: Path) -> Model:
    """The model with the file's names, scalers and defaults."""
    changes: dict[str, Any] = {"layout": read_features(file, model.layout, model.network.input_size)}
    if "task" in file:
        changes["declared_task"] = file.choice("task", TASKS)
    if "outputs" in file:
        changes["output_names"] = file.texts("outputs")
        refuse_reordering(file, "outputs", model.output_names or ())
    if "representation" in file:
        changes["representation"] = file.text("representation")
    if "baseline" in file:
        word = file.text("baseline").lower()
        changes["baseline"] = word if word in ("zero", "mean") else file.path("baseline", folder)
    for key, size in (("scaler", model.network.input_size), ("output_scaler", model.network.output_size)):
        if key in file:
            if getattr(model, key) is not None:
                raise InputError(f"the wrapped model has its own {key}. Remove '{key}' here, or it would apply twice.")
            changes[key] = _scaler(file.section(key, ["mean", "scale"]), arrays, size)
    return replace(model, **changes)


def _scaler(section: Section, arrays: ArraySource, size: int) -> Scaler:
    def part(key: str, default: float) -> Any:
        array = arrays.get(section, key) if key in section else np.array(default)
        return np.full(size, array) if array.ndim == 0 else array.ravel()

    scaler = Scaler(part("mean", 0.0), part("scale", 1.0))
    if not scaler.scale.all():
        with section.at("scale"):
            raise InputError(f"item {int(abs(scaler.scale).argmin())} is 0. Use 1 for a constant column.")
    return scaler
