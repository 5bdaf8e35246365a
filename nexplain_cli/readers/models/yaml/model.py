"""The YAML model file, in its long, short and wrapping forms."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from nexplain_cli.choices import SIMILARITIES
from nexplain_cli.core.medium import TrainingMean
from nexplain_cli.core.model import Model
from nexplain_cli.engine.arrays import Shape
from nexplain_cli.engine.builder import INPUT
from nexplain_cli.engine.layers.activations import activation_layer
from nexplain_cli.errors import InputError, counted, located, option
from nexplain_cli.media.image import ImageMedium
from nexplain_cli.media.table import TableMedium, table_model
from nexplain_cli.readers.file_kinds import is_on_hub
from nexplain_cli.readers.models.lengths import at_any_length, with_length
from nexplain_cli.readers.models.separation import separated
from nexplain_cli.readers.models.tokenizer import with_tokenizer
from nexplain_cli.readers.models.weights.arrays import as_vector
from nexplain_cli.readers.models.weights.bare import WEIGHT_ORDERS, Hints, model_from_modules
from nexplain_cli.readers.models.weights.modules import Module
from nexplain_cli.readers.models.yaml.arrays import ArraySource, read_arrays
from nexplain_cli.readers.models.yaml.heads import as_variational, described_heads, head_layers
from nexplain_cli.readers.models.yaml.image import with_written_images, written_size
from nexplain_cli.readers.models.yaml.inputs import (
    is_series,
    named_by_inputs,
    read_features,
    read_series,
    read_shape,
    read_wording,
    with_written_length,
)
from nexplain_cli.readers.models.yaml.layers import read_layers
from nexplain_cli.readers.models.yaml.scalers import names_columns, read_column_scaler, read_scaler, ready_for_scaler
from nexplain_cli.readers.recourse import with_written_recourse
from nexplain_cli.readers.section import Section
from nexplain_cli.readers.yaml_file import read_yaml

FORMAT = 1
# Each form's own keys, after the key that starts it.
FORMS = {
    "layers": ["inputs", "preprocessing"],
    "weights": ["biases", "activation", "output_activation", "layout"],
    "from": ["activation", "output_activation", "layout"],
}
FORM_KEYS = list(dict.fromkeys(key for keys in FORMS.values() for key in keys))
OF_TABLES = ("features", "groups", "categories", "fill", "scaler", "wording", "recourse")  # not of image files
KEYS = [
    *FORMS, *FORM_KEYS, "format", "task", "features", "outputs", "scaler", "output_scaler", "groups", "arrays",
    "representation", "similarity", "baseline", "input_shape", "categories", "fill", "held", "heads", "tokenizer",
    "variables", "image", "wording", "variational", "recourse", "threshold",
]  # fmt: skip


def read_yaml_model(path: Path, hints: Hints, read_wrapped: Callable[[Path, Hints], Model]) -> Model:
    content = read_yaml(path)
    with located(path):
        _check_format(content)
        file = Section(content, KEYS)
        stored = (file.path("arrays", path.parent),) if "arrays" in file else ()
        arrays = ArraySource(*map(read_arrays, stored))
        form = _form(file)
        if "held" in file:
            hints = replace(hints, aux_inputs=(*(hints.aux_inputs or ()), *file.texts("held")))
        if form == "layers":
            hints.refuse()
            model = at_any_length(partial(_long_form, file, arrays, hints.aux_inputs or ()))
        else:
            hints = hints.over(_written_hints(file))
            if form == "from":
                hints = replace(hints, image=hints.image or written_size(file))
                model = read_wrapped(file.path("from", Path() if is_on_hub(file.text("from")) else path.parent), hints)
                model = with_written_length(model, file)
            else:
                model = model_from_modules(_short_form(file, arrays), hints)
        if isinstance(model.medium, ImageMedium) and any(key in file for key in OF_TABLES):
            model = replace(model, medium=model.medium.for_tables())
        model = _described(replace(model, files=(*model.files, *stored)), file, arrays, path.parent)
        model = with_written_images(model, file) if "image" in file else model
        if "tokenizer" in file:
            model = with_tokenizer(model, file.path("tokenizer", path.parent), model.resize)
        return with_written_recourse(model, file) if "recourse" in file else model


def _check_format(content: Any) -> None:
    """Refuses a later format. This comes before the keys are checked, since that may have new ones."""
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
            advice = "" if key in FORMS["layers"] else ", or give it in each layer"
            with file.at(key):
                raise InputError(f"this key does not go with '{forms[0]}'. Remove it{advice}.")
    return forms[0]


def _long_form(file: Section, arrays: ArraySource, aux_inputs: Collection[str], length: int | None) -> Model:
    shape = with_length(read_shape(file, "input_shape"), length) if "input_shape" in file else None
    shapes: dict[str, Shape | None] = {INPUT: shape}
    if "inputs" in file:
        inputs = file.section("inputs", None)
        shapes = {name: with_length(read_shape(inputs, name), length) for name in inputs.written_keys()} or shapes
    if "preprocessing" not in file:
        graph = read_layers(file.items("layers"), arrays, shapes, head_layers(file), length)
        parts = separated(graph, aux_inputs)
        return named_by_inputs(Model.of(parts.network, parts.inputs) if parts else table_model(graph), shapes)
    with located("'preprocessing'"):
        section = file.section("preprocessing", ["layers", "scored", "held"])
        others = section.section("held", None) if "held" in section else None
        ends = {INPUT: section.optional_text("scored")}
        ends |= {name: others.text(name) for name in others.written_keys()} if others else {}
        before = read_layers(section.items("layers"), arrays, shapes, ends, length)
        if len(shapes) > 1 or aux_inputs:
            raise InputError("it reads one input, and lists what is held itself. Remove 'inputs' and 'held' above it.")
    shapes = {name: before.layer(ref).shape for name, ref in before.outputs.items()}
    graph = read_layers(file.items("layers"), arrays, shapes, head_layers(file), length)
    return Model.of(graph, TableMedium.through(before, graph))


def _written_hints(file: Section) -> Hints:
    """Returns the file's hints for bare weights. They are checked here, where the line is known."""
    for key in ("activation", "output_activation"):
        if text := file.optional_text(key):
            with file.at(key):
                activation_layer(text, (1,))
    layout = file.choice("layout", WEIGHT_ORDERS) if "layout" in file else None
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
    """Returns the model with the file's names, scalers and defaults."""
    model = ready_for_scaler(model, file, arrays) if "scaler" in file else model
    model = as_variational(model, file) if "variational" in file else model
    changes: dict[str, Any] = {"heads": described_heads(file, model.heads, arrays)}
    if "similarity" in file:
        changes["similarity"] = file.choice("similarity", SIMILARITIES)
    if "representation" in file:
        changes["representation"] = file.text("representation")
    if "baseline" in file:
        changes["baseline"] = _baseline(model, file, arrays, folder)
    if is_series(model, file):
        return replace(read_series(model, file, arrays), **changes)
    schema, scaler = read_features(file, model.schema, model.free_axis is not None), model.medium.scaler
    if "scaler" in file and (names_columns(file) or (schema.wiring and "preprocessing" not in file)):
        model.with_medium(schema=schema).checked()
        scaler = read_column_scaler(file, arrays, schema, scaler)
    elif "scaler" in file:
        scaler = read_scaler(file, "scaler", arrays, model.graph.input_size, scaler)
    if "wording" in file:
        schema = read_wording(file, schema, changes["heads"])
    return replace(model.with_medium(schema=schema, scaler=scaler), **changes)


def _baseline(model: Model, file: Section, arrays: ArraySource, folder: Path) -> str | Path | TrainingMean:
    if not isinstance(file["baseline"], dict):
        word = file.text("baseline").lower()
        return word if word in ("zero", "mean", "blur", "black") else file.path("baseline", folder)
    section = file.section("baseline", ["mean", "rows"])
    inputs, size = arrays.get(section, "mean").ravel(), model.graph.input_size
    if len(inputs) != size and (model.free_axis is None or size % len(inputs)):
        with section.at("mean"):
            raise InputError(
                f"has {counted(len(inputs), 'number')} for {size:,} inputs. Convert again, with {option('train')}."
            )
    return TrainingMean(inputs, section.integer("rows"))
