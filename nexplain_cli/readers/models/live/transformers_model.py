"""A model of `transformers` with its tokenizer or image processor, by way of the folder that they save."""

import copy
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nexplain_cli.core.answering import answering
from nexplain_cli.core.generation import Decoder
from nexplain_cli.core.head import LANGUAGE_MODEL
from nexplain_cli.core.model import Model
from nexplain_cli.errors import InputError, option, quoted
from nexplain_cli.readers.models.hub.reader import MODEL_TYPES, read_published
from nexplain_cli.readers.models.live.agreement import require_agreement, require_close
from nexplain_cli.readers.models.live.black_box.pretrained import (
    NextLogits,
    longest_text,
    of_image_model,
    of_language_model,
    of_text_model,
    outputs_of,
    unwrapped,
)
from nexplain_cli.readers.models.live.black_box.reader import TEXTS
from nexplain_cli.readers.models.live.example import (
    Example,
    UsageError,
    cause_of,
    columns_of,
    foreign_code,
    made_up_images,
    spread,
)
from nexplain_cli.readers.models.live.scratch import KeptFolder, scratch_folder
from nexplain_cli.readers.models.live.torch_module import copied, quietly
from nexplain_cli.readers.models.weights.bare import Hints
from nexplain_cli.readers.tables.columns import TableOptions
from nexplain_cli.readers.tables.frames import as_array
from nexplain_cli.readers.tables.images import ImagesInMemory

MOST_TEXTS = 4
MOST_COPIED = 600_000_000  # weights
CALL_OPTIONS = ("max_length", "add_special_tokens")  # those of a pipeline that change a single text's tokens


def from_transformers(given: Any, example: Example, black_box: bool | None) -> Model:
    """Converts the model if it can, and otherwise runs it as it is. `black_box` insists on one of the two."""
    live, preparer = _pair(given)
    options = {key: value for key, value in getattr(given, "_preprocess_params", {}).items() if key in CALL_OPTIONS}
    notices: tuple[str, ...] = ()
    if not black_box:
        try:
            _refuse_unfit(live, is_asked=black_box is False)
            return _converted(live, preparer, options, example)
        except InputError as error:
            if black_box is False:
                raise
            notices = (f"It is not converted: {re.split(r'(?<=[.]) (?=[A-Z])', str(error))[0]}",)
    try:
        model = _as_black_box(live, preparer, options, example)
    except InputError as error:
        raise InputError(" ".join([str(error), *notices])) from error.__cause__
    return replace(model, assumptions=(*notices, *model.assumptions))


def _as_black_box(live: Any, preparer: Any, options: dict[str, Any], example: Example) -> Model:
    if unwrapped(live).can_generate():
        if live.config.is_encoder_decoder:
            raise InputError("it writes from an encoder, which is not supported. Give a function of a list of texts.")
        return of_language_model(live, getattr(preparer, "tokenizer", preparer))
    if hasattr(preparer, "encode"):
        return of_text_model(live, preparer, options)
    return of_image_model(live, getattr(preparer, "image_processor", preparer), example)


def _refuse_unfit(live: Any, is_asked: bool) -> None:
    """Refuses what can be told without a copy."""
    if live.config.model_type not in MODEL_TYPES:
        raise InputError(f"its type, {quoted(live.config.model_type)}, is none of the supported families.")
    if getattr(live, "peft_config", None):
        raise InputError("its adapter is not merged, which merge_and_unload() would do.")
    if getattr(live.config, "quantization_config", None) or any(each.is_meta for each in live.parameters()):
        raise InputError("its weights are quantised or offloaded.")
    if not is_asked and (count := live.num_parameters()) > MOST_COPIED:
        raise InputError(f"a copy of its {count:,} weights is made only with {option('black_box', False)}.")


def _converted(live: Any, preparer: Any, options: dict[str, Any], example: Example) -> Model:
    with quietly(), scratch_folder() as folder:
        live = copied(live).float()
        with foreign_code("transformers could not save it"):
            live.save_pretrained(folder)
            preparer.save_pretrained(folder)
        if getattr(preparer, "backend_tokenizer", None):
            _describe(preparer, options, folder / "tokenizer_config.json")
        model = read_published(folder, Hints())
        if model.task == LANGUAGE_MODEL:
            _compare_logits(model, live, preparer)
            return replace(model, assumptions=model.medium.decoding.notices, folder=KeptFolder(folder))  # type: ignore[attr-defined]
        if model.partner:
            with torch.no_grad():
                _compare_towers(model, live, preparer)
            return replace(model, assumptions=())
        is_text, run = model.schema.kind == "text", live.base_model if model.task == "encoder" else live
        for values, batches in _texts(model, preparer, example, options) if is_text else [_images(model, preparer)]:
            try:
                outputs = [outputs_of(run, batch) for batch in batches]
            except Exception as error:  # the model's own code may raise anything
                if is_text and values.shape[1] > 1:
                    continue  # it takes no pairs
                raise InputError(f"it does not run as a model of transformers does ({cause_of(error)}).") from error
            for row, own in zip(values, outputs, strict=True):  # A head for each token has outputs of any number.
                require_agreement(model, row[None], [own], 4)
        model = replace(model, assumptions=())  # the comparison has settled them
        return replace(model, folder=KeptFolder(folder)) if is_text else model


def _compare_logits(model: Model, live: Any, tokenizer: Any) -> None:
    """Raises unless a language model's logits are the live model's after each token of a text."""
    ids = tokenizer.encode(" ".join(TEXTS))[: longest_text(live, tokenizer)]
    ours = answering(model).unembedding.linear(Decoder(model).outputs(ids, len(ids)))
    require_close(ours, NextLogits(live)(ids, len(ids)), 4)


def _compare_towers(model: Model, live: Any, processor: Any) -> None:
    """Raises unless both of CLIP's embeddings are the live model's."""
    values, batches = _images(model, processor.image_processor)
    found = [as_array(live.visual_projection(live.vision_model(**batch).pooler_output)) for batch in batches]
    require_agreement(model, values, [np.vstack(found)], 4)
    values, batches = next(_texts(texts := model.swapped(), processor.tokenizer, Example(), {}))
    found = [as_array(live.text_projection(live.text_model(batch.input_ids).pooler_output)) for batch in batches]
    require_agreement(texts, values, [np.vstack(found)], 4)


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
        if type(given).__name__ == "ZeroShotImageClassificationPipeline" and given.model.config.model_type == "clip":
            from transformers import CLIPProcessor

            preparer = CLIPProcessor(given.image_processor, given.tokenizer)  # type: ignore[no-untyped-call]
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
    cells = (cell for each in (columns.values() if columns else [table]) for cell in as_array(each).ravel().tolist())
    texts = [cell for cell in cells if isinstance(cell, str) and cell.strip()]
    return [texts[place] for place in spread(len(texts), MOST_TEXTS)]


def _images(model: Model, processor: Any) -> tuple[Any, list[Any]]:
    """Returns raw rows and their pixels."""
    images = made_up_images()
    rows = next(ImagesInMemory("images", images, None, model.schema, TableOptions()).blocks())
    return rows.values, [processor(image, return_tensors="pt") for image in images]
