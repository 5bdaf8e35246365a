"""What the families of text models share: embeddings, an encoder, and a classifier's head or a pooling."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from nexplain_cli.core.model import Model
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Ref
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.hub.blocks import Blocks, Encoder
from nexplain_cli.readers.models.hub.config import Config
from nexplain_cli.readers.models.hub.published import Labels, Published
from nexplain_cli.readers.models.hub.sentences import Sentences, read_sentences
from nexplain_cli.readers.models.hub.tokenizers import published_tokenizer
from nexplain_cli.readers.models.hub.weights import MISFIT, Weights
from nexplain_cli.readers.models.imported import imported_model
from nexplain_cli.readers.models.tokenizer import with_tokenizer

SHOWN_LENGTH = 16  # of the model before it meets a text, as `inspect` shows it


@dataclass(frozen=True)
class TextFamily:
    prefix: str
    encoder: Encoder
    vocabulary: int
    positions: int
    head: tuple[str, str, str]  # a classifier's hidden module, its activation, and its last module
    segments: int = 0
    pad_id: int | None = None  # where positions count on from it
    logit_offset: Callable[[Weights, Encoder, int], Array] | None = None  # for a length


def read_text_model(describe: Callable[[Config], TextFamily], published: Published) -> Model:
    family, sentences = describe(published.config), read_sentences(published.repository)
    tokenizer = published_tokenizer(published, sentences, family.vocabulary)
    if (tokens := tokenizer.backend.get_vocab_size()) > family.vocabulary:
        raise InputError(f"its tokenizer has {tokens:,} tokens, and its embedding {family.vocabulary:,}. {MISFIT}")
    weights, (hidden, _, last) = published.weights(family.prefix), family.head
    if sentences.pools:
        weights.leave_out(hidden, last)
    classifies = not sentences.pools and published.classifies("ForSequenceClassification", f"{last}.weight" in weights)
    resize = partial(_build, weights, family, published.labels() if classifies else sentences)
    longest = min(tokenizer.longest, family.positions - (0 if family.pad_id is None else family.pad_id + 1))
    roles = ("ids", *["segments"] * (family.segments > 1), *["positions"] * (family.pad_id is not None))
    settings = {**tokenizer.settings, "position_of_pad": family.pad_id, "roles": roles, "fewest": 1}
    model = with_tokenizer(resize(min(SHOWN_LENGTH, longest)), tokenizer.backend, resize, longest, **settings)
    return replace(model, assumptions=tokenizer.notices)


def _build(weights: Weights, family: TextFamily, ending: Labels | Sentences, length: int) -> Model:
    """For texts of exactly this many tokens, which need no mask."""
    blocks = Blocks(weights)
    states = _embeddings(blocks, family, length)
    offset = family.logit_offset(weights, family.encoder, length) if family.logit_offset else None
    if isinstance(ending, Sentences):
        embedding = ending.embedding(blocks, blocks.encoder(states, family.encoder, offset))
        return imported_model(blocks, {"embedding": embedding}).with_head(declared_task="encoder")
    hidden, activation, last = family.head
    first = blocks.first_token(blocks.encoder(states, family.encoder, offset, first_only=True))
    pooled = blocks.dense(first, hidden, family.encoder.width, "pooler", activation)
    model = imported_model(blocks, {"logits": blocks.dense(pooled, last, len(ending.names), "classifier")})
    return model.with_head(declared_task=ending.task, output_names=ending.names)


def _embeddings(blocks: Blocks, family: TextFamily, length: int) -> Ref:
    def table(kind: str, rows: int) -> Array:
        return blocks.weights.array(f"embeddings.{kind}_embeddings.weight", rows, family.encoder.width, is_table=True)

    def with_vectors(states: Ref, name: str, ids: str, vectors: Array) -> Ref:
        looked_up = blocks.add("embedding", [blocks.input(ids, (length,))], f"{name}.vectors", weights=vectors)
        return blocks.add("add", [states, looked_up], name)

    ids, positions = blocks.input("input_ids", (length,)), table("position", family.positions)
    states = blocks.add("embedding", [ids], "words", weights=table("word", family.vocabulary))
    if family.segments > 1:
        states = with_vectors(states, "segments", "token_type_ids", table("token_type", family.segments))
    elif family.segments:
        states = blocks.add("rescale", [states], "segments", offset=table("token_type", family.segments)[0].copy())
    if family.pad_id is None:
        states = blocks.add("rescale", [states], "positions", offset=positions[:length].copy())
    else:
        states = with_vectors(states, "positions", "position_ids", positions)
    return blocks.layer_norm(states, "embeddings.LayerNorm", family.encoder.epsilon, "embeddings")
