"""A model of `transformers` with its tokenizer or image processor, by way of the folder that they save."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.errors import InputError, import_extra
from nexplain_cli.readers.models.hub.reader import read_published
from nexplain_cli.readers.models.live.agreement import require_agreement
from nexplain_cli.readers.models.live.example import Example, UsageError, cause_of, columns_of, spread
from nexplain_cli.readers.models.live.scratch import KeptFolder, scratch_folder
from nexplain_cli.readers.models.live.torch_module import copied, quietly
from nexplain_cli.readers.models.weights.bare import Hints
from nexplain_cli.readers.tables.columns import TableOptions
from nexplain_cli.readers.tables.frames import as_array
from nexplain_cli.readers.tables.image_columns import ImagesInMemory

TEXTS = ["A short, plain text.", "It wasn't quite what the Café's 2 owners had hoped for!"]
MOST_TEXTS = 4


def from_transformers(given: Any, example: Example) -> Model:
    import torch

    live, preparer = _pair(given)
    with quietly(), scratch_folder() as folder:
        live = copied(torch, live).float()
        try:
            live.save_pretrained(folder)
            preparer.save_pretrained(folder)
        except Exception as error:  # the library raises many kinds
            raise InputError(f"transformers could not save it ({cause_of(error)}).") from error
        model = read_published(folder, Hints())
        is_text = model.layout.medium == "text"
        values, batches = _texts(model, preparer, example) if is_text else _images(model, preparer)
        with torch.no_grad():
            outputs = np.vstack(
                [_output(model, (live.base_model if model.task == "encoder" else live)(**batch)) for batch in batches]
            )
        require_agreement(model, values, [outputs], 4)
        return replace(model, folder=KeptFolder(folder)) if is_text else model


def _pair(given: Any) -> tuple[Any, Any]:
    if isinstance(given, tuple | list):
        live, preparer = given if hasattr(given[0], "parameters") else given[::-1]
    else:
        live = given if hasattr(given, "parameters") else getattr(given, "model", None)
        preparer = getattr(given, "tokenizer", None) or getattr(given, "image_processor", None)
    if not hasattr(live, "parameters") or not hasattr(preparer, "save_pretrained"):
        raise UsageError("give the model with its tokenizer or image processor, as (model, tokenizer) or a pipeline.")
    return live, preparer


def _texts(model: Model, tokenizer: Any, example: Example) -> tuple[Any, list[Any]]:
    texts = [text for table in example.tables[:1] for text in _some_texts(table)] or TEXTS
    longest = model.inputs.tokenizer.truncation["max_length"]  # type: ignore[attr-defined]
    tokenizer = copy.deepcopy(tokenizer)  # a call sets its truncation
    batches = [tokenizer(text, truncation=True, max_length=longest, return_tensors="pt") for text in texts]
    return np.array(texts, object)[:, None], batches


def _some_texts(table: Any) -> list[str]:
    columns = columns_of(table)
    cells = np.concatenate(
        [as_array(each).ravel() for each in (columns.values() if columns else [table])], dtype=object
    )
    texts = [cell for cell in cells if isinstance(cell, str) and cell.strip()]
    return [texts[place] for place in spread(len(texts), MOST_TEXTS)]


def _images(model: Model, processor: Any) -> tuple[Any, list[Any]]:
    """Smooth pictures of two shapes, which show the resizing and the crop as any would."""
    library, random = import_extra("PIL.Image", "images"), np.random.default_rng(0)
    small = (library.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8)) for _ in range(2))
    images = [each.resize(size, library.BICUBIC) for each, size in zip(small, [(320, 240), (250, 300)], strict=True)]
    rows = next(ImagesInMemory("images", images, None, model.layout, TableOptions()).blocks())
    return rows.values, [processor(image, return_tensors="pt") for image in images]


def _output(model: Model, outputs: Any) -> Any:
    """What an encoder's is here: the mean of a text's last states, and an image's pooled vector."""
    if model.task != "encoder":
        return as_array(outputs.logits)
    if model.layout.medium == "text":
        return as_array(outputs.last_hidden_state.mean(1))
    pooled = getattr(outputs, "pooler_output", None)
    return as_array(outputs.last_hidden_state[:, 0] if pooled is None else pooled).reshape(1, -1)
