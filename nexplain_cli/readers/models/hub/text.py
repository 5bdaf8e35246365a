"""A published model of text: its tokenizer, its transformer, and a head, a pooling or the way that it writes."""

from dataclasses import replace
from functools import partial
from typing import Any

from nexplain_cli.core.generation import Decoding
from nexplain_cli.core.head import LANGUAGE_MODEL
from nexplain_cli.core.model import Model
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.layers.dense import dense
from nexplain_cli.engine.parameter import Parameter
from nexplain_cli.errors import listed, quoted, reading
from nexplain_cli.media.chat import ChatTemplate
from nexplain_cli.media.prompt import PromptMedium
from nexplain_cli.readers.models.hub.builder import TransformerBuilder, unembedding
from nexplain_cli.readers.models.hub.config import Config
from nexplain_cli.readers.models.hub.family import Family
from nexplain_cli.readers.models.hub.published import TOKEN_HEADS, Labels, Published
from nexplain_cli.readers.models.hub.sentences import Sentences, read_sentences
from nexplain_cli.readers.models.hub.tokenizers import fitting_tokenizer, special_token_texts
from nexplain_cli.readers.models.hub.weights import Weights
from nexplain_cli.readers.models.imported import imported_model
from nexplain_cli.readers.models.tokenizer import with_tokenizer

SHOWN_LENGTH = 16  # of the model before it meets a text, as `inspect` shows it
TOKEN_LAYERS = ("classifier", "qa_outputs", "score")  # The last layer of a head for each token is one of these.
# These settings change what transformers writes even without sampling, unless they are empty, zero or 1.
NOT_FOLLOWED = (
    "bad_words_ids", "begin_suppress_tokens", "constraints", "dola_layers", "encoder_no_repeat_ngram_size",
    "exponential_decay_length_penalty", "force_words_ids", "forced_bos_token_id", "forced_eos_token_id", "max_time",
    "min_length", "min_new_tokens", "no_repeat_ngram_size", "penalty_alpha", "sequence_bias", "stop_strings",
    "suppress_tokens", "token_healing", "watermarking_config",
)  # fmt: skip
FACTORS = ("encoder_repetition_penalty", "guidance_scale", "num_beams")


def read_text_model(family: Family, published: Published) -> Model:
    sentences = read_sentences(published.repository)
    tokenizer = fitting_tokenizer(published, sentences, family.vocabulary)
    by_token = published.token_head is not None and not sentences.pools
    # A decoder that answers questions may keep its blocks under an older name.
    weights, last = published.weights(family.prefix, *["transformer"] * by_token), family.classifier
    weights.leave_out(*family.outer_keys.spare, *(family.pooler, last) * sentences.pools, *[family.pooler] * by_token)
    has_head = by_token or f"{last}.weight" in weights or published.class_name.endswith("ForSequenceClassification")
    classifies = has_head and not sentences.pools
    if not classifies and family.outer_keys.head:
        weights.leave_out(family.outer_keys.head)
    resize = partial(_build, weights, family, published.labels() if classifies else sentences)
    longest = min(tokenizer.longest, family.most_tokens)
    settings = {**tokenizer.settings, "position_of_pad": family.pad_id, "roles": family.roles, "fewest": 1}
    model = with_tokenizer(resize(min(SHOWN_LENGTH, longest)), tokenizer.backend, resize, longest, **settings)
    return replace(model, assumptions=tokenizer.notices, similarity=sentences.similarity)


def _build(weights: Weights, family: Family, ending: Labels | Sentences | None, length: int) -> Model:
    """Returns the model for texts of exactly this many tokens. A language model has no ending, and gives its states."""
    builder = TransformerBuilder(weights, family)
    states = builder.token_embeddings(length)
    if ending is None:
        output, ending = {"states": builder.blocks(states)}, Labels(("answer",), LANGUAGE_MODEL)
    elif isinstance(ending, Sentences):
        embedding = ending.embedding(builder, builder.blocks(states))
        return imported_model(builder, {"embedding": embedding}).with_head(declared_task="encoder")
    elif ending.task in TOKEN_HEADS.values():
        key = next((key for key in TOKEN_LAYERS if f"{key}.weight" in weights), TOKEN_LAYERS[0])
        states, has_bias = builder.head_transform(builder.blocks(states)), f"{key}.bias" in weights
        output = {"logits": builder.dense(states, key, len(ending.names), "classifier", has_bias=has_bias)}
    else:
        output = {"logits": builder.logits(states, len(ending.names))}
    return imported_model(builder, output).with_head(declared_task=ending.task, output_names=ending.names)


def read_language_model(family: Family, published: Published) -> Model:
    tokenizer = fitting_tokenizer(published, read_sentences(published.repository), family.vocabulary)
    tokenizer.backend.no_truncation()
    tokenizer.backend.no_padding()
    decoding, template = _decoding(published), _chat_template(published)
    weights = published.weights(family.prefix)
    resize = partial(_build, weights, family, None)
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


def _chat_template(published: Published) -> ChatTemplate | None:
    """Returns the default template. A file of its own overrules the tokenizer's config, as in transformers."""
    source: Any
    if path := published.repository.find(f"{published.folder}chat_template.jinja"):
        with reading(path.name):
            source = path.read_text("utf-8", "replace")
    else:
        config = published.repository.config(f"{published.folder}tokenizer_config.json")
        if not (source := config.raw("chat_template")):
            return None
        if isinstance(source, list):
            source = {str(each.get("name")): each.get("template") for each in source if isinstance(each, dict)}
        if isinstance(source, dict):
            source = source.get("default")
        if not isinstance(source, str | None):
            raise config.error("chat_template", "expected text, or a list of named templates")
    return ChatTemplate(source, special_token_texts(published))


def _decoding(published: Published) -> Decoding:
    """As in transformers, config.json counts only where there is no generation_config.json."""
    name = f"{published.folder}generation_config.json"
    return decoding_in(published.repository.config(name) if published.repository.find(name) else published.config)


def decoding_in(config: Config) -> Decoding:
    given = config.raw("eos_token_id")
    ends = given if isinstance(given, list) else [] if given is None else [given]
    if any(type(each) is not int for each in ends):
        raise config.error("eos_token_id", "expected a token's id, or a list of them")
    penalty = config.positive("repetition_penalty", 1.0)
    unused = [key for key in NOT_FOLLOWED if config.raw(key)]
    unused += [key for key in FACTORS if config.raw(key) not in (None, 1)]
    penalised = f"Answers are written with the repetition penalty in {config.name}, {penalty:g}. Scores are without it."
    differs = f"These settings in {config.name} are not followed, so transformers may write another answer"
    notices = (penalised,) * (penalty != 1) + (f"{differs}: {listed(map(quoted, unused))}.",) * bool(unused)
    return Decoding(tuple(ends), penalty, notices)
