"""A model of `transformers` with its tokenizer or image processor, by way of the folder that they save."""

import copy
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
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
from nexplain_cli.readers.tables.images import ImagesInMemory

TEXTS = ["A short, plain text.", "It wasn't quite what the Café's 2 owners had hoped for!"]
MOST_TEXTS = 4
CALL_OPTIONS = ("max_length", "add_special_tokens")  # those of a pipeline that change a single text's tokens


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
        options = {key: value for key, value in getattr(given, "_preprocess_params", {}).items() if key in CALL_OPTIONS}
        if getattr(preparer, "backend_tokenizer", None):
            _describe(preparer, options, folder / "tokenizer_config.json")
        model = read_published(folder, Hints())
        is_text, run = model.schema.kind == "text", live.base_model if model.task == "encoder" else live
        for values, batches in _texts(model, preparer, example, options) if is_text else [_images(model, preparer)]:
            try:
                with torch.no_grad():
                    outputs = np.vstack([_output(model, run(**batch)) for batch in batches])
            except Exception as error:  # the model's own code may raise anything
                if is_text and values.shape[1] > 1:
                    continue  # it takes no pairs
                raise InputError(f"it does not run as a model of transformers does ({cause_of(error)}).") from error
            require_agreement(model, values, [outputs], 4)
        model = replace(model, assumptions=())  # the comparison has settled them
        return replace(model, folder=KeptFolder(folder)) if is_text else model


def _describe(tokenizer: Any, options: dict[str, Any], path: Path) -> None:
    """Saves what save_pretrained leaves out, and that tokenizer.json is to be taken as it is."""
    settings = {key: getattr(tokenizer, key) for key in ("model_input_names", "truncation_side")}
    settings |= {"model_max_length": options["max_length"]} if options.get("max_length") else {}
    saved = json.loads(path.read_bytes())
    path.write_text(json.dumps(saved | settings | {"tokenizer_class": "PreTrainedTokenizerFast"}), "utf-8")


def _pair(given: Any) -> tuple[Any, Any]:
    if isinstance(given, tuple | list):
        live, preparer = given if hasattr(given[0], "parameters") else given[::-1]
    else:
        live = given if hasattr(given, "parameters") else getattr(given, "model", None)
        preparer = getattr(given, "tokenizer", None) or getattr(given, "image_processor", None)
    if not hasattr(live, "parameters") or not hasattr(preparer, "save_pretrained"):
        raise UsageError("give the model with its tokenizer or image processor, as (model, tokenizer) or a pipeline.")
    return live, preparer


def _texts(model: Model, tokenizer: Any, example: Example, options: dict[str, Any]) -> Iterator[tuple[Any, list[Any]]]:
    """Yields raw rows with their tokens: single texts, and then a pair, which shows the segments."""
    texts = [text for table in example.tables[:1] for text in _some_texts(table)] or TEXTS
    longest = model.medium.tokenizer.truncation["max_length"]  # type: ignore[attr-defined]
    options = options | {"truncation": True, "max_length": longest, "return_tensors": "pt"}
    tokenizer = copy.deepcopy(tokenizer)  # a call sets its truncation
    for rows in ([[text] for text in texts], [[texts[0], texts[-1]]]):
        yield np.array(rows, object), [tokenizer(*row, **options) for row in rows]


def _some_texts(table: Any) -> list[str]:
    columns = columns_of(table)
    cells = np.concatenate(
        [as_array(each).ravel() for each in (columns.values() if columns else [table])], dtype=object
    )
    texts = [cell for cell in cells if isinstance(cell, str) and cell.strip()]
    return [texts[place] for place in spread(len(texts), MOST_TEXTS)]


def _images(model: Model, processor: Any) -> tuple[Any, list[Any]]:
    """Returns raw rows and their pixels, for smooth pictures of two shapes that show the resizing and the crop."""
    library, random = import_extra("PIL.Image", "images"), np.random.default_rng(0)
    small = (library.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8)) for _ in range(2))
    images = [each.resize(size, library.BICUBIC) for each, size in zip(small, [(320, 240), (250, 300)], strict=True)]
    rows = next(ImagesInMemory("images", images, None, model.schema, TableOptions()).blocks())
    return rows.values, [processor(image, return_tensors="pt") for image in images]


def _output(model: Model, outputs: Any) -> Any:
    """Returns the logits or, of an encoder, the mean of a text's last states or an image's pooled vector."""
    if model.task != "encoder":
        return as_array(outputs.logits)
    if model.schema.kind == "text":
        return as_array(outputs.last_hidden_state.mean(1))
    pooled = getattr(outputs, "pooler_output", None)
    return as_array(outputs.last_hidden_state[:, 0] if pooled is None else pooled).reshape(1, -1)
