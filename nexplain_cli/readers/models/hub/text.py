"""A published model of text: its tokenizer, its transformer, and a head or a pooling."""

from dataclasses import replace
from functools import partial

from nexplain_cli.core.model import Model
from nexplain_cli.readers.models.hub.builder import TransformerBuilder
from nexplain_cli.readers.models.hub.family import Family
from nexplain_cli.readers.models.hub.published import TOKEN_HEADS, Labels, Published
from nexplain_cli.readers.models.hub.sentences import Sentences, read_sentences
from nexplain_cli.readers.models.hub.tokenizers import fitting_tokenizer
from nexplain_cli.readers.models.hub.weights import Weights
from nexplain_cli.readers.models.imported import imported_model
from nexplain_cli.readers.models.tokenizer import with_tokenizer

SHOWN_LENGTH = 16  # of the model before it meets a text, as `inspect` shows it
TOKEN_LAYERS = ("classifier", "qa_outputs", "score")  # The last layer of a head for each token is one of these.


def read_text_model(family: Family, published: Published) -> Model:
    sentences = read_sentences(published.repository)
    tokenizer = fitting_tokenizer(published, sentences, family.vocabulary)
    by_token = published.token_head is not None and not sentences.pools
    # A decoder that answers questions may keep its blocks under an older name.
    weights, last = published.weights(family.prefix, *["transformer"] * by_token), family.classifier
    weights.leave_out(*family.outer_keys.spare, *(family.pooler, last) * sentences.pools, *[family.pooler] * by_token)
    has_head = by_token or f"{last}.weight" in weights
    classifies = not sentences.pools and published.classifies("ForSequenceClassification", has_head)
    if not classifies and family.outer_keys.head:
        weights.leave_out(family.outer_keys.head)
    resize = partial(_build, weights, family, published.labels() if classifies else sentences)
    longest = min(tokenizer.longest, family.most_tokens)
    settings = {**tokenizer.settings, "position_of_pad": family.pad_id, "roles": family.roles, "fewest": 1}
    model = with_tokenizer(resize(min(SHOWN_LENGTH, longest)), tokenizer.backend, resize, longest, **settings)
    return replace(model, assumptions=tokenizer.notices, similarity=sentences.similarity)


def _build(weights: Weights, family: Family, ending: Labels | Sentences, length: int) -> Model:
    """Returns the model for texts of exactly this many tokens."""
    builder = TransformerBuilder(weights, family)
    states = builder.token_embeddings(length)
    if isinstance(ending, Sentences):
        embedding = ending.embedding(builder, builder.blocks(states))
        return imported_model(builder, {"embedding": embedding}).with_head(declared_task="encoder")
    if ending.task in TOKEN_HEADS.values():
        key = next((key for key in TOKEN_LAYERS if f"{key}.weight" in weights), TOKEN_LAYERS[0])
        states = builder.head_transform(builder.blocks(states))
        logits = builder.dense(states, key, len(ending.names), "classifier", has_bias=f"{key}.bias" in weights)
    else:
        logits = builder.logits(states, len(ending.names))
    return imported_model(builder, {"logits": logits}).with_head(declared_task=ending.task, output_names=ending.names)
