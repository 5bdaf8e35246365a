"""A published language model: its tokenizer, its decoder, and how it writes."""

from dataclasses import replace
from functools import partial

from nexplain_cli.core.head import LANGUAGE_MODEL
from nexplain_cli.core.model import Model
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.layers.dense import dense
from nexplain_cli.engine.parameter import Parameter
from nexplain_cli.media.prompt import PromptMedium
from nexplain_cli.readers.models.hub.builder import TransformerBuilder, unembedding
from nexplain_cli.readers.models.hub.family import Family
from nexplain_cli.readers.models.hub.generation import read_chat_template, read_decoding
from nexplain_cli.readers.models.hub.published import LANGUAGE_HEADS, Published
from nexplain_cli.readers.models.hub.sentences import read_sentences
from nexplain_cli.readers.models.hub.text import SHOWN_LENGTH
from nexplain_cli.readers.models.hub.tokenizers import fitting_tokenizer
from nexplain_cli.readers.models.hub.weights import Weights
from nexplain_cli.readers.models.imported import imported_model


def language_head(published: Published) -> str | None:
    """Returns how its class's name ends, if it writes text."""
    head = next(filter(published.class_name.endswith, LANGUAGE_HEADS), None)
    return None if head in published.headless else head


def read_language_model(family: Family, published: Published) -> Model:
    tokenizer = fitting_tokenizer(published, read_sentences(published.repository), family.vocabulary)
    tokenizer.backend.no_truncation()
    tokenizer.backend.no_padding()
    decoding, template = read_decoding(published), read_chat_template(published)
    weights = published.weights(family.prefix)
    resize = partial(_build, weights, family)
    model = resize(min(SHOWN_LENGTH, family.positions))
    medium = PromptMedium(
        Schema.of_texts(),
        dtype=model.dtype,
        tokenizer=tokenizer.backend,
        tokens=model.medium,
        roles=family.roles,
        unembedding=dense((family.width,), weights=Parameter(unembedding(weights, family)), layout="out-in"),
        decoding=decoding,
        template=template,
        longest=family.positions,
        bos_id=published.config.raw("bos_token_id"),
    )
    return replace(model, medium=medium, resize=resize, assumptions=(*tokenizer.notices, *decoding.notices))


def _build(weights: Weights, family: Family, length: int) -> Model:
    """Returns the model that gives the final states of exactly this many tokens."""
    builder = TransformerBuilder(weights, family)
    states = builder.blocks(builder.token_embeddings(length))
    return imported_model(builder, {"states": states}).with_head(declared_task=LANGUAGE_MODEL, output_names=("answer",))
