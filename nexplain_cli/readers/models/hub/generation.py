"""What a published language model's files say of how it writes: its chat template, end tokens and penalties."""

from typing import Any

from nexplain_cli.core.generation import Decoding
from nexplain_cli.errors import listed, quoted, reading
from nexplain_cli.media.chat import ChatTemplate
from nexplain_cli.readers.models.hub.config import Config
from nexplain_cli.readers.models.hub.published import Published
from nexplain_cli.readers.models.hub.tokenizers import special_token_texts

# These settings change what transformers writes even without sampling, unless they are empty, zero or 1.
NOT_FOLLOWED = (
    "bad_words_ids", "begin_suppress_tokens", "constraints", "dola_layers", "encoder_no_repeat_ngram_size",
    "exponential_decay_length_penalty", "force_words_ids", "forced_bos_token_id", "forced_eos_token_id", "max_time",
    "min_length", "min_new_tokens", "no_repeat_ngram_size", "penalty_alpha", "sequence_bias", "stop_strings",
    "suppress_tokens", "token_healing", "watermarking_config",
)  # fmt: skip
FACTORS = ("encoder_repetition_penalty", "guidance_scale", "num_beams")


def read_chat_template(published: Published) -> ChatTemplate | None:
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


def read_decoding(published: Published) -> Decoding:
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
