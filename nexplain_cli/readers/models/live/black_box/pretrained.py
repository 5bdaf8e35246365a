"""A model of transformers, PEFT or sentence-transformers that is run as it is: on texts, images or prompts."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
import orjson

from nexplain_cli.choices import SIMILARITIES
from nexplain_cli.core.head import EXTRACTIVE, LANGUAGE_MODEL, POSITIONAL, SEGMENTATION, TAGGING
from nexplain_cli.core.model import Model
from nexplain_cli.core.schema import Schema
from nexplain_cli.core.segments import NO_PART, Partition, Segmentation
from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.graph import Node
from nexplain_cli.engine.layers.arithmetic import rescale
from nexplain_cli.engine.layers.discrete import Opaque
from nexplain_cli.errors import InputError
from nexplain_cli.frozen import Frozen
from nexplain_cli.media.chat import ChatTemplate
from nexplain_cli.media.photographs import Preparation
from nexplain_cli.media.prompt import PromptMedium
from nexplain_cli.media.table import TableMedium
from nexplain_cli.media.text import TokenMedium
from nexplain_cli.readers.models.hub.config import Config
from nexplain_cli.readers.models.hub.published import HEADLESS, labels_in
from nexplain_cli.readers.models.hub.text import decoding_in
from nexplain_cli.readers.models.hub.tokenizers import NO_LIMIT
from nexplain_cli.readers.models.images import from_preprocessor, unnamed_pixels, with_images
from nexplain_cli.readers.models.live.black_box.call import (
    NAME,
    ONE_AT_A_TIME,
    ONLY_CALLED,
    Call,
    Declared,
    evaluating,
    precision_of,
    run,
)
from nexplain_cli.readers.models.live.black_box.reader import TEXTS, no_vectors, of_example_images, of_texts
from nexplain_cli.readers.models.live.example import Example, foreign_code, made_up_images
from nexplain_cli.readers.models.tokenizer import with_tokenizer
from nexplain_cli.readers.tables.frames import as_array

# By how a class's name ends. Other heads' logits have these shapes too.
BY_POSITION = {"ForTokenClassification": TAGGING, "ForSemanticSegmentation": SEGMENTATION}
TOKENS_AT_ONCE = 4096
NO_OFFSETS = "its tokenizer does not tell where a token lies in its text. Give a fast tokenizer."
Text = str | tuple[str, ...]
IMAGES_AT_ONCE = 16
GREY_LEVELS = 2.5  # by which two libraries' resampling may differ


def outputs_of(live: Any, inputs: Mapping[str, Any]) -> Array:
    """Returns the logits or, as an encoder's files give, the mean of a text's states or an image's pooled vector."""
    found = _run(live, inputs)
    if "start_logits" in found:
        return np.stack([as_array(found[f"{end}_logits"]) for end in ("start", "end")], axis=-1)
    if "logits" in found:
        logits = as_array(found["logits"])
        return np.moveaxis(logits, 1, -1) if logits.ndim == 4 else logits  # A black box has its classes last.
    if "pixel_values" not in inputs:
        return as_array(found["last_hidden_state"].float().mean(1))
    return as_array(found.get("pooler_output", found["last_hidden_state"][:, 0]).flatten(1))


def declared_by(live: Any, inputs: Mapping[str, Any]) -> Declared:
    """Returns what its outputs are, from one pass."""
    with foreign_code("it does not run as a model of transformers does"):
        found = _run(live, inputs)
        keys = set(found.keys())
    name = type(unwrapped(live)).__name__
    task = next((task for ending, task in BY_POSITION.items() if name.endswith(ending)), None)
    if "start_logits" in keys:
        return Declared(EXTRACTIVE, ("start", "end"), precision_of(live))
    if "logits" in keys and (task or found["logits"].ndim == 2):
        return with_labels(live, task)
    if "logits" in keys or "last_hidden_state" not in keys:
        raise InputError("its kind of head is not supported. Give a function of a list of texts or images instead.")
    return Declared("encoder", None, precision_of(live))


def with_labels(live: Any, task: str | None = None) -> Declared:
    names = {str(number): name for number, name in live.config.id2label.items()}
    settings = {"id2label": names, "problem_type": getattr(live.config, "problem_type", None)}
    labels = labels_in(Config("its config", settings))
    return Declared(task or labels.task, labels.names, precision_of(live))


def _run(live: Any, inputs: Mapping[str, Any]) -> Any:
    inner = unwrapped(live)
    return run(inner.base_model if type(inner).__name__.endswith(HEADLESS[1:]) else live, **inputs)


def unwrapped(live: Any) -> Any:
    """Returns the model of transformers within one of PEFT, or else the model itself."""
    return live.get_base_model() if hasattr(live, "get_base_model") else live


class IdMedium(TokenMedium, kw_only=True):
    """The network takes a text's ids, and then its segments. Tokens are deleted just as for a converted model."""

    def by_step(self, count: int, width: int) -> Array:
        raise no_vectors()

    def _placed(self, divided: Segmentation) -> Segmentation:
        owners = np.full(self.tokens.schema.width, NO_PART)
        owners[: len(divided.partition.owners)] = divided.partition.owners
        return divided._replace(partition=Partition(owners, len(divided.parts)))


class Tokenizing(Frozen):
    tokenizer: Any
    longest: int | None
    options: Mapping[str, Any]

    def __call__(self, text: Text, longest: int | None = None) -> dict[str, Array]:
        """Returns the model's inputs for a batch of this one text."""
        texts, longest = [text] if isinstance(text, str) else text, longest or self.longest
        with ONE_AT_A_TIME:  # A call sets the tokenizer's truncation.
            found = self.tokenizer(*texts, **{**self.options, "truncation": bool(longest), "max_length": longest})
        found = found if found["input_ids"] else {"input_ids": [self.tokenizer.unk_token_id or 0]}
        return {name: np.array([numbers]) for name, numbers in found.items()}

    def cuts(self, text: Text) -> bool:
        return self.longest is not None and self(text, self.longest + 1)["input_ids"].size > self.longest


def of_text_model(live: Any, tokenizer: Any, options: Mapping[str, Any]) -> Model:
    """`options` are those of a pipeline for its tokenizer."""
    longest = options.get("max_length") or longest_text(live, tokenizer)
    tokenize = Tokenizing(copy.deepcopy(tokenizer), longest, options)
    declared = declared_by(live, tried := tokenize(TEXTS[1]))
    backend = getattr(tokenize.tokenizer, "backend_tokenizer", None)  # The call has set its truncation.
    is_plain = tried.keys() <= {"input_ids", "token_type_ids", "attention_mask"}
    if not (is_plain and backend and backend.encode(TEXTS[1]).ids == tried["input_ids"][0].tolist()):
        if declared.task in POSITIONAL:
            raise InputError(NO_OFFSETS)
        return of_texts(partial(_one_by_one, live, tokenize), TEXTS, declared).with_medium(cuts=tokenize.cuts)
    function = partial(_by_ids, live, tuple(tried))
    points = np.hstack([tried["input_ids"], np.zeros_like(tried["input_ids"])])
    resize = partial(_at_length, call := Call.tried(function, np.asarray, points, 1, declared))
    model = call.described(resize(tried["input_ids"].size))
    model = with_tokenizer(model, backend, resize, longest or NO_LIMIT, roles=("ids", "segments"), fewest=1)
    medium = IdMedium(**{each.name: getattr(model.medium, each.name) for each in fields(TokenMedium)})
    return replace(model, medium=replace(medium, pads_left=False))


def longest_text(live: Any, tokenizer: Any) -> int | None:
    """Returns how many tokens the model reads, or None if it has no limit."""
    positions = getattr(live.config.get_text_config(), "max_position_embeddings", None) or -1
    # As in RoBERTa, positions may count on from the padding's.
    table = getattr(getattr(unwrapped(live).base_model, "embeddings", None), "position_embeddings", None)
    positions -= 0 if (padding := getattr(table, "padding_idx", None)) is None else padding + 1
    return min((int(each) for each in (positions, tokenizer.model_max_length) if 0 < each < NO_LIMIT), default=None)


def _at_length(call: Call, length: int) -> Model:
    """Each length has a model of its own, so no batch is padded, which changes some architectures' outputs."""
    call = replace(call, shape=(length, call.shape[-1])) if call.task in POSITIONAL else call
    return Model.of(call.network(2 * length), TableMedium(Schema.numbered((2 * length,))))


def _by_ids(live: Any, names: Sequence[str], points: Array) -> Array:
    ids, segments = np.hsplit(points.astype(np.int64), 2)
    inputs = {"input_ids": ids, "token_type_ids": segments, "attention_mask": np.ones_like(ids)}
    # Without a padding token, a decoder's classifier refuses any batch.
    step = max(1, TOKENS_AT_ONCE // ids.shape[1] * (getattr(live.config, "pad_token_id", None) is not None))
    batches = ({name: inputs[name][first : first + step] for name in names} for first in range(0, len(ids), step))
    return np.concatenate([outputs_of(live, batch) for batch in batches])


def _one_by_one(live: Any, tokenize: Tokenizing, texts: Sequence[Text]) -> Array:
    return np.concatenate([outputs_of(live, tokenize(text)) for text in texts])


def of_sentence_transformers(live: Any) -> Model:
    """A SentenceTransformer is an encoder, and a CrossEncoder gives its logits for pairs."""
    function = partial(_by_sentence_transformers, live)
    if hasattr(live, "encode"):
        model = of_texts(function, TEXTS, Declared("encoder", None, precision_of(live)))
    else:
        model = of_texts(function, [tuple(TEXTS)], with_labels(live))
    if isinstance(longest := live.max_seq_length, int) and callable(live.tokenizer):
        model = model.with_medium(cuts=Tokenizing(copy.deepcopy(live.tokenizer), longest, {}).cuts)
    similarity = getattr(live, "similarity_fn_name", None)
    return replace(model, similarity=similarity if similarity in SIMILARITIES else None)


def _by_sentence_transformers(live: Any, texts: list[Text]) -> Any:
    with evaluating(live):
        if hasattr(live, "encode"):
            return live.encode(texts, show_progress_bar=False, convert_to_tensor=True)
        return live.predict(texts, show_progress_bar=False, activation_fn=lambda logits: logits)


def of_image_model(live: Any, processor: Any, example: Example) -> Model:
    """Patches are cut from what the model sees, if the processor can be followed, and else from the whole image."""
    images = made_up_images()
    with foreign_code("it came with no tokenizer or processor of images"):
        inputs = [processor(image, return_tensors="pt") for image in images]
        pixels = as_array(inputs[0]["pixel_values"])
    declared = declared_by(live, inputs[0])
    if (preparation := _preparation(processor, images, inputs)) is None:
        return of_example_images(partial(_by_processor, live, processor), example, declared)
    call = Call.tried(partial(_by_pixels, live, pixels.shape[1:]), np.asarray, pixels, 1, declared)
    model = Model.of(call.network(pixels.size), unnamed_pixels(pixels.shape[1:]))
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


def _by_pixels(live: Any, shape: Shape, points: Array) -> Array:
    batches = np.array_split(points.reshape(-1, *shape), -(-len(points) // IMAGES_AT_ONCE))
    return np.concatenate([outputs_of(live, {"pixel_values": batch}) for batch in batches])


def _by_processor(live: Any, processor: Any, images: Sequence[Any]) -> Array:
    starts = range(0, len(images), IMAGES_AT_ONCE)
    batches = ([each.convert("RGB") for each in images[first : first + IMAGES_AT_ONCE]] for first in starts)
    return np.concatenate([outputs_of(live, processor(batch, return_tensors="pt")) for batch in batches])


@dataclass(eq=False)
class NextLogits:
    """Gives the logits after each of a text's last tokens, as (last, vocabulary)."""

    live: Any
    read: tuple[list[int], Any] = ([], None)  # the last text, with the model's own cache of it

    def __call__(self, ids: list[int], last: int) -> Array:
        takes = inspect.signature(unwrapped(self.live).forward).parameters
        # An answer grows by a token at a time. PEFT's virtual tokens would be added at each step.
        is_prompt_tuned = getattr(getattr(self.live, "active_peft_config", None), "is_prompt_learning", False)
        caches = last == 1 and "past_key_values" in takes and not is_prompt_tuned
        options: dict[str, Any] = {"logits_to_keep": last} if "logits_to_keep" in takes else {}
        with ONE_AT_A_TIME:
            (earlier, cache), self.read = self.read, ([], None)
            goes_on = caches and cache is not None and ids[:-1] == earlier
            options |= {"past_key_values": cache} if goes_on else {}
            given, mask = np.array([ids[-1:] if goes_on else ids]), np.ones((1, len(ids)), int)
            with foreign_code("the black box failed"):
                found = run(self.live, input_ids=given, attention_mask=mask, use_cache=caches, **options)
            self.read = ids, found.get("past_key_values") if caches else None
        return as_array(found["logits"][0, -last:].float())


def of_language_model(live: Any, tokenizer: Any) -> Model:
    """Its logits stand for its states, so its unembedding changes nothing."""
    if (backend := copy.deepcopy(getattr(tokenizer, "backend_tokenizer", None))) is None:
        raise InputError(NO_OFFSETS)
    backend.no_truncation()
    backend.no_padding()
    decoding = decoding_in(Config("its generation_config", live.generation_config.to_dict()))
    next_logits = NextLogits(live)
    shape = next_logits([0], 1).shape
    builder = GraphBuilder((1,))
    builder.copy(Node(NAME, Opaque(NAME, shape, next_logits, precision_of(live)), ()), [0])
    source = template.get("default") if isinstance(template := tokenizer.chat_template, dict) else template
    medium = PromptMedium(
        Schema.of_texts(),
        tokenizer=backend,
        tokens=TableMedium(Schema.numbered((1,))),
        roles=("ids",),
        unembedding=rescale(shape[1:]),
        decoding=decoding,
        template=ChatTemplate(source, tokenizer.special_tokens_map) if template else None,
        longest=longest_text(live, tokenizer) or NO_LIMIT,
        bos_id=getattr(live.config.get_text_config(), "bos_token_id", None),
    )
    model = Model.of(builder.build(), medium).with_head(declared_task=LANGUAGE_MODEL, output_names=("answer",))
    notices = (*decoding.notices, ONLY_CALLED)
    return replace(model, resize=partial(_at_any_length, model), assumptions=notices, settings={"black_box": True})


def _at_any_length(model: Model, length: int) -> Model:
    """Returns the one model for every length, since only its decoder is ever run."""
    return model
