"""A model of both images and texts, such as CLIP: which of the two it reads, and classes that are given as texts."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.errors import InputError, located, option, quoted
from nexplain_cli.options.inputs import RunOptions
from nexplain_cli.readers.inputs.images import are_images
from nexplain_cli.readers.inputs.texts import is_text
from nexplain_cli.readers.tables.images import names_images


def with_partner_options(model: Model, options: RunOptions) -> Model:
    """Returns the encoder that reads the run's rows, or the classifier that its classes make."""
    rows = options.train if options.input is None else options.input
    reader = _reader_of(model, rows, bool(options.text or options.text_column))
    if model.partner and len(options.text_column) > 1:
        raise InputError(f"this model reads one text, and no pair. Give what to compare as {option('similar_to')}.")
    if not options.classes or options.classes == model.outputs:
        return reader
    if model.partner is None:
        raise InputError(
            f"{option('class')} needs a model that compares images with texts, as CLIP does until it has classes. To "
            f"explain one of this model's outputs, name it with {option('target')}.",
            "class",
        )
    if reader.schema.kind == "text" or options.similar_to is not None or options.task not in (None, "classifier"):
        raise InputError(
            f"{option('class')} makes a classifier of images, which takes no texts as its rows, no "
            f"{option('similar_to')} and no other {option('task')}. Leave one out.",
            "class",
        )
    with located(option("class"), "class"):
        return _classifier(reader, options.classes)


def reader_of_one(model: Model, row: Any) -> Model:
    """Returns the model or its partner, whichever reads this row. A word stays a text though a folder has its name."""
    return _reader_of(model, row, isinstance(row, str) and os.path.isdir(row))  # noqa: PTH112


def _reader_of(model: Model, rows: Any, are_texts: bool) -> Model:
    """Returns the model, or its partner if the rows are plainly of the partner's kind."""
    if model.partner is None:
        return model
    kind = "text" if are_texts or _are_texts(rows) else "image" if are_images(rows, True) else model.schema.kind
    return model if kind == model.schema.kind else model.swapped()


def _are_texts(rows: Any) -> bool:
    if isinstance(rows, str | Path) and Path(rows).suffix.lower() == ".txt":
        return True
    first = next(iter(rows), None) if isinstance(rows, list | tuple) or getattr(rows, "ndim", 0) == 1 else rows
    return isinstance(first, str) and is_text(first) and not names_images(Path(first))


def embeddings(model: Model, rows: Rows) -> Array:
    """Returns an encoder's outputs, as (rows, units)."""
    found: Array = np.empty((len(rows), model.network.output_size), model.dtype)
    for places, sized in model.by_size(rows):
        found[places] = sized.run(sized.network, rows.take(places), keep=()).output
    return found


def _classifier(images: Model, classes: tuple[str, ...]) -> Model:
    """Returns the model whose logits are the scaled cosines between an image and these texts."""
    assert images.partner is not None
    if len(classes) < 2:
        raise InputError(f"one class makes no classifier. Give more, or give this one as {option('similar_to')}.")
    texts, rows = images.swapped(), Rows(np.arange(len(classes)), np.array(classes, object)[:, None])
    for warning in texts.medium.warnings(rows):
        raise InputError(f"{quoted(classes[warning.rows[0]])} is longer than the model can read. Shorten it.")
    vectors, builder = embeddings(texts, rows), GraphBuilder.of(images.written)
    vectors *= images.partner.logit_scale / np.linalg.norm(vectors, axis=1, keepdims=True)
    direction = builder.add("l2_norm", [images.written.output], "direction")
    logits = builder.add("dense", [direction], "classifier", weights=vectors, layout="out-in")
    model = images.with_graph(builder.build({images.head.name: logits}))
    model = replace(model, partner=None, similarity=None)
    return model.with_head(declared_task="classifier", output_names=classes).checked()
