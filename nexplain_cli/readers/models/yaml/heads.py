"""What a model file says about its outputs: their heads, names, tasks and scalers."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from nexplain_cli.choices import TASKS
from nexplain_cli.core.head import PER_STEP, Head
from nexplain_cli.core.model import Model
from nexplain_cli.core.names import find_name
from nexplain_cli.core.positions import with_positions
from nexplain_cli.errors import InputError, located, quoted
from nexplain_cli.readers.models.yaml.arrays import ArraySource
from nexplain_cli.readers.models.yaml.inputs import refuse_reordering
from nexplain_cli.readers.models.yaml.scalers import read_scaler
from nexplain_cli.readers.section import Section

HEAD_KEYS = ["task", "outputs", "output_scaler", "threshold"]
ROLES = ["reconstruction", "mean", "log_variance"]


def head_layers(file: Section) -> dict[str, str | None]:
    """Returns the layer that gives each head of the long form, which is the one of its name unless it says."""
    if "heads" in file and not isinstance(file["heads"], dict):
        return {name: name for name in file.texts("heads")}
    if "heads" not in file and "variational" in file:
        return {name: name for name in _variational_names(file)}
    return {name: section.optional_text("layer") or name for name, section in _sections(file).items()}


def as_variational(model: Model, file: Section) -> Model:
    """Returns an autoencoder whose first head is the reconstruction, and whose representation is the mean."""
    names, written = [head.name for head in model.heads], _variational_names(file)
    with file.at("variational"):
        rebuilt, mean, log_variance = heads = [model.heads[find_name("head", name, names)] for name in written]
        if len(set(heads)) < len(ROLES):
            raise InputError("it must name three different outputs of the model.")
        if (sizes := [head.network.output_size for head in heads])[1] != sizes[2]:
            raise InputError(f"the mean has {sizes[1]:,} values, but the log-variance has {sizes[2]:,}.")
    first = replace(rebuilt, declared_task="autoencoder", latent=(mean.name, log_variance.name))
    others = (head for head in model.heads if head is not rebuilt)
    return replace(model, heads=(first, *others), representation=model.graph.nodes[mean.network.output].name)


def _variational_names(file: Section) -> list[str]:
    section = file.section("variational", ROLES)
    with file.at("variational"):
        return [section.text(role) for role in ROLES]


def described_heads(file: Section, heads: Sequence[Head], arrays: ArraySource) -> tuple[Head, ...]:
    """Keys at the top of the file speak of the first head, though `outputs` may name those of all."""
    heads, names = list(heads), [head.name for head in heads]
    ends = list(accumulate(head.network.output_size for head in heads))
    if names_all := len(heads) > 1 and "outputs" in file and len(file.texts("outputs")) == ends[-1]:
        spans = zip(heads, [0, *ends], ends, strict=False)
        heads = [replace(head, output_names=file.texts("outputs")[start:end]) for head, start, end in spans]
    heads[0] = _described(heads[0], file, arrays, not names_all)
    if "heads" in file and "layers" not in file and not isinstance(file["heads"], dict):
        raise InputError(
            "'heads' describes the wrapped model's heads by name, as in 'heads: {kind: {task: classifier}}'."
        )
    for name, section in _sections(file).items():
        with located("'heads'"):
            place = find_name("head", name, names)
        with located(f"head {quoted(name)}"):
            head = _described(heads[place], section, arrays)
            heads[place] = replace(head, intermediate=section.flag("intermediate", head.intermediate))
    if heads[0].intermediate:
        raise InputError("the first head is the default, so it cannot be 'intermediate'. Put another first.")
    shown = [head for head in heads if not head.intermediate]
    return tuple(replace(head, prefix="y") if shown == [head] else head for head in heads)


def _sections(file: Section) -> dict[str, Section]:
    if "heads" not in file or not isinstance(file["heads"], dict):
        return {}
    heads, keys = file.section("heads", None), [*HEAD_KEYS, "intermediate", *["layer"] * ("layers" in file)]
    return {name: heads.section(name, keys) for name in heads.written_keys()}


def _described(head: Head, section: Section, arrays: ArraySource, with_names: bool = True) -> Head:
    changes: dict[str, Any] = {}
    if "task" in section:
        changes["declared_task"] = section.choice("task", TASKS)
    if "threshold" in section:
        changes["threshold"] = section.number("threshold", low=-math.inf)
    if "outputs" in section and with_names:
        changes["output_names"] = section.texts("outputs")
        refuse_reordering(section, "outputs", head.output_names or ())
    if "output_scaler" in section:
        described = replace(head, **changes)
        size = with_positions(described).width if described.declared_task == PER_STEP else head.network.output_size
        changes["scaler"] = read_scaler(section, "output_scaler", arrays, size, head.scaler)
    return replace(head, **changes)
