"""A model of text from transformers, PEFT or sentence-transformers, as a black box."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from nexplain_cli.choices import SIMILARITIES
from nexplain_cli.core.head import POSITIONAL
from nexplain_cli.core.model import Model
from nexplain_cli.core.schema import Schema
from nexplain_cli.core.segments import NO_PART, Partition, Segmentation
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError
from nexplain_cli.media.table import TableMedium
from nexplain_cli.media.text import TokenMedium
from nexplain_cli.readers.models.hub.tokenizers import NO_LIMIT
from nexplain_cli.readers.models.live.black_box.call import ONE_AT_A_TIME, Call, Declared
from nexplain_cli.readers.models.live.black_box.modules import evaluating, precision_of, unwrapped
from nexplain_cli.readers.models.live.black_box.passes import declared_by, outputs_of, with_labels
from nexplain_cli.readers.models.live.black_box.texts import TEXTS, no_vectors, of_texts
from nexplain_cli.readers.models.tokenizer import with_tokenizer

TOKENS_AT_ONCE = 4096
Text = str | tuple[str, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class IdMedium(TokenMedium):
    """The network takes a text's ids, and then its segments. Tokens are deleted just as for a converted model."""

    def by_step(self, count: int, width: int) -> Array:
        raise no_vectors()

    def _placed(self, divided: Segmentation) -> Segmentation:
        owners = np.full(self.tokens.schema.width, NO_PART)
        owners[: len(divided.partition.owners)] = divided.partition.owners
        return divided._replace(partition=Partition(owners, len(divided.parts)))


@dataclass(frozen=True, eq=False)
class Tokenizing:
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
            raise InputError("its tokenizer does not tell where a token lies in its text. Give a fast tokenizer.")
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
