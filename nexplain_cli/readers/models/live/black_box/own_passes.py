"""A model of transformers, PEFT or sentence-transformers, as a black box that gives its logits or its embedding."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import orjson

from nexplain_cli.choices import SIMILARITIES
from nexplain_cli.core.model import Model
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError
from nexplain_cli.media.photographs import Preparation
from nexplain_cli.readers.models.hub.config import Config
from nexplain_cli.readers.models.hub.published import HEADLESS, Labels, labels_in
from nexplain_cli.readers.models.hub.tokenizers import NO_LIMIT
from nexplain_cli.readers.models.images import unnamed_pixels, with_images
from nexplain_cli.readers.models.live.black_box.call import ONE_AT_A_TIME, Call, Declared
from nexplain_cli.readers.models.live.black_box.language import of_language_model
from nexplain_cli.readers.models.live.black_box.modules import evaluating, precision_of, run, unwrapped
from nexplain_cli.readers.models.live.black_box.reader import of_example_images
from nexplain_cli.readers.models.live.black_box.texts import TEXTS, of_texts
from nexplain_cli.readers.models.live.example import Example, cause_of, made_up_images
from nexplain_cli.readers.models.preprocessors import from_preprocessor
from nexplain_cli.readers.tables.frames import as_array

TOKENS_AT_ONCE, IMAGES_AT_ONCE = 4096, 16
GREY_LEVELS = 2.5  # by which two libraries' resampling may differ
Text = str | tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Passes:
    """Gives a classifier's logits or, as files do, the mean of a text's last states or an image's pooled vector."""

    live: Any

    def outputs(self, inputs: Mapping[str, Any]) -> Array:
        found = self._run(inputs)
        if "logits" in found:
            return as_array(found["logits"])
        if "pixel_values" not in inputs:
            return as_array(found["last_hidden_state"].float().mean(1))
        return as_array(found.get("pooler_output", found["last_hidden_state"][:, 0]).flatten(1))

    def declared(self, inputs: Mapping[str, Any]) -> Declared:
        """Returns what its outputs are, from one pass."""
        try:
            found = self._run(inputs)
        except Exception as error:  # the model's own code may raise anything
            raise InputError(f"it does not run as a model of transformers does ({cause_of(error)}).") from error
        if found["logits"].ndim != 2 if "logits" in found else "last_hidden_state" not in found:
            raise InputError(
                "it is no classifier of a whole input, encoder or language model. "
                "Give a function of a list of texts or images as the model."
            )
        return _declared(self.live, _labels(self.live.config) if "logits" in found else None)

    def _run(self, inputs: Mapping[str, Any]) -> Any:
        inner = unwrapped(self.live)
        module = inner.base_model if type(inner).__name__.endswith(HEADLESS[1:]) else self.live
        return run(module, **inputs)


@dataclass(frozen=True, eq=False)
class Tokenizing:
    tokenizer: Any
    longest: int | None
    options: Mapping[str, Any]

    def __call__(self, text: Text, longest: int | None = None) -> dict[str, list[int]]:
        texts, longest = [text] if isinstance(text, str) else text, longest or self.longest
        with ONE_AT_A_TIME:  # A call sets the tokenizer's truncation.
            found = self.tokenizer(*texts, **{**self.options, "truncation": bool(longest), "max_length": longest})
        if found["input_ids"]:
            return dict(found)
        ids = (getattr(self.tokenizer, f"{role}_token_id") for role in ("unk", "bos", "eos", "pad"))
        return {"input_ids": [next((each for each in ids if each is not None), 0)]}  # No model reads no token.

    def cuts(self, text: Text) -> bool:
        return self.longest is not None and len(self(text, self.longest + 1)["input_ids"]) > self.longest


def from_own_passes(live: Any, preparer: Any, options: Mapping[str, Any], example: Example) -> Model:
    """`options` are those of a pipeline for its tokenizer."""
    if unwrapped(live).can_generate() and not live.config.is_encoder_decoder:
        tokenizer = getattr(preparer, "tokenizer", preparer)
        return of_language_model(live, tokenizer, longest_text(live, tokenizer))
    if not hasattr(preparer, "encode"):
        return _of_images(Passes(live), getattr(preparer, "image_processor", preparer), example)
    tokenize = Tokenizing(copy.deepcopy(preparer), options.get("max_length") or longest_text(live, preparer), options)
    passes = Passes(live)
    declared = passes.declared({name: np.array([ids]) for name, ids in tokenize(TEXTS[0]).items()})
    model = of_texts(partial(_by_length, passes, tokenize), TEXTS, declared)
    return model.with_medium(cuts=tokenize.cuts)


def longest_text(live: Any, tokenizer: Any) -> int | None:
    """Returns how many tokens the model reads, or None if it has no limit."""
    positions = getattr(live.config.get_text_config(), "max_position_embeddings", None) or -1
    # As in RoBERTa, positions may count on from the padding's.
    table = getattr(getattr(unwrapped(live).base_model, "embeddings", None), "position_embeddings", None)
    positions -= 0 if (padding := getattr(table, "padding_idx", None)) is None else padding + 1
    return min((int(each) for each in (positions, tokenizer.model_max_length) if 0 < each < NO_LIMIT), default=None)


def _by_length(passes: Passes, tokenize: Tokenizing, texts: Sequence[Text]) -> Array:
    """Runs batches of one length, since padding changes some architectures' outputs."""
    tokens, found = list(map(tokenize, texts)), dict[int, Array]()
    sizes = [(len(each["input_ids"]), len(each)) for each in tokens]
    # Without a padding token, a decoder's classifier refuses any batch.
    most = TOKENS_AT_ONCE * (getattr(passes.live.config, "pad_token_id", None) is not None)
    for (length, _), alike in groupby(sorted(range(len(texts)), key=sizes.__getitem__), sizes.__getitem__):
        places, step = list(alike), max(1, most // length)
        for batch in (places[first : first + step] for first in range(0, len(places), step)):
            inputs = {name: np.array([tokens[place][name] for place in batch]) for name in tokens[batch[0]]}
            found.update(zip(batch, passes.outputs(inputs), strict=True))
    return np.array([found[place] for place in range(len(texts))])


def _of_images(passes: Passes, processor: Any, example: Example) -> Model:
    """Patches are cut from what the model sees, if the processor can be followed, and else from the whole image."""
    images = made_up_images()
    inputs = [processor(image, return_tensors="pt") for image in images]
    declared = passes.declared(inputs[0])
    if (preparation := _preparation(processor, images, inputs)) is None:
        return of_example_images(partial(_by_processor, passes, processor), example, declared)
    shape, pixels = inputs[0]["pixel_values"].shape[1:], as_array(inputs[0]["pixel_values"])
    call = Call.tried(partial(_by_pixels, passes, tuple(shape)), np.asarray, pixels, 1, declared)
    model = Model.of(call.network(pixels.size), unnamed_pixels(tuple(shape)))
    return with_images(call.described(model), preparation)


def _preparation(processor: Any, images: Sequence[Any], inputs: Sequence[Any]) -> Preparation | None:
    """Returns a preparation that gives the processor's own pixels for these images, or None if none is found."""
    for kind in ({}, {"image_processor_type": "ViT"}):  # Most processors differ only in their defaults.
        with suppress(InputError, ValueError):
            found = from_preprocessor(orjson.loads(processor.to_json_string()) | kind, {})
            theirs = [np.moveaxis(as_array(each["pixel_values"])[0], 0, -1) for each in inputs if len(each) == 1]
            pairs = zip(map(found.frame, images), theirs, strict=True)
            if all(abs(own.pixels - (each * found.scale + found.mean)).max() < GREY_LEVELS for own, each in pairs):
                return found
    return None


def _by_pixels(passes: Passes, shape: tuple[int, ...], points: Array) -> Array:
    batches = np.array_split(points.reshape(-1, *shape), -(-len(points) // IMAGES_AT_ONCE))
    return np.concatenate([passes.outputs({"pixel_values": batch}) for batch in batches])


def _by_processor(passes: Passes, processor: Any, images: Sequence[Any]) -> Array:
    starts = range(0, len(images), IMAGES_AT_ONCE)
    batches = ([each.convert("RGB") for each in images[first : first + IMAGES_AT_ONCE]] for first in starts)
    return np.concatenate([passes.outputs(processor(batch, return_tensors="pt")) for batch in batches])


def from_sentence_transformers(live: Any) -> Model:
    """A SentenceTransformer is an encoder, and a CrossEncoder gives its logits for pairs."""
    is_encoder = hasattr(live, "encode")
    declared = _declared(live, None if is_encoder else _labels(live.config))
    model = of_texts(partial(_by_sentence_transformers, live), TEXTS if is_encoder else [tuple(TEXTS)], declared)
    if isinstance(longest := live.max_seq_length, int) and callable(live.tokenizer):
        model = model.with_medium(cuts=Tokenizing(copy.deepcopy(live.tokenizer), longest, {}).cuts)
    similarity = getattr(live, "similarity_fn_name", None)
    return replace(model, similarity=similarity if similarity in SIMILARITIES else None)


def _by_sentence_transformers(live: Any, texts: list[Text]) -> Any:
    with evaluating(live):
        if hasattr(live, "encode"):
            return live.encode(texts, show_progress_bar=False, convert_to_tensor=True)
        return live.predict(texts, show_progress_bar=False, activation_fn=lambda logits: logits)


def _labels(config: Any) -> Labels:
    names = {str(number): name for number, name in config.id2label.items()}
    return labels_in(Config("its config", {"id2label": names, "problem_type": getattr(config, "problem_type", None)}))


def _declared(live: Any, labels: Labels | None) -> Declared:
    return Declared(labels.task if labels else "encoder", labels.names if labels else None, precision_of(live))
