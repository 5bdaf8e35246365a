"""A published model's tokenizer, as transformers 5 sets it up.

Of a class such as BertTokenizer, it takes only the vocabulary and the added tokens from tokenizer.json. The other steps
are the class's own, under the settings in tokenizer_config.json.
"""

import json
from collections.abc import Mapping
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

from nexplain_cli.errors import InputError, quoted
from nexplain_cli.readers.models.hub.config import Config
from nexplain_cli.readers.models.hub.published import Published
from nexplain_cli.readers.models.hub.sentences import Sentences
from nexplain_cli.readers.models.hub.tokenizer_classes import (
    CLASSES,
    OTHERS_WITH_SEGMENTS,
    PLAIN_CLASSES,
    ROLES,
    TokenizerClass,
    class_name,
)
from nexplain_cli.readers.models.hub.weights import MISFIT
from nexplain_cli.readers.models.tokenizer import USUAL_LENGTH, read_tokenizer, tokenizers_library

NO_LIMIT = 1 << 30
TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
# These keys serve only decoding, batches, chats or the record, or were arguments of an earlier call.
IDLE = (
    r"_.*|.*_file|name_or_path|backend|is_local|local_files_only|use_fast|processor_class|errors|clean_up_.*|chat_.*"
    r"|padding|pad_to_.*|max_length|stride|truncation(_strategy)?|add_[be]os_token|trim_offsets|sp_model_kwargs"
    r"|do_basic_tokenize|do_lower_case|strip_accents|tokenize_chinese_chars|add_prefix_space"
    r"|legacy|use_default_system_prompt|spaces_between_special_tokens|vocab_size|vocab_type|unk_id"
)
SIDES = {"left": "left", "right": "right"}
PROBE = "It wasn't the Café's 2 owners,\tnor 東京."


class Tokenizer(NamedTuple):
    backend: Any  # a `tokenizers.Tokenizer`
    longest: int
    settings: dict[str, Any]  # of `TokenMedium`
    notices: tuple[str, ...]


def published_tokenizer(published: Published, sentences: Sentences, vocabulary: int) -> Tokenizer:
    """`vocabulary` is the number of tokens that the embedding has."""
    library, config = tokenizers_library(), _settings(published, sentences.tokenizer_settings)
    config.require(split_special_tokens=False, auto_map=None, fast_tokenizer_files=None)
    path = (repository := published.repository).find(f"{published.folder}tokenizer.json")
    saved = read_tokenizer(path) if path else None
    kind = CLASSES.get(name := class_name(published.config, config, saved))
    if not saved and (not kind or kind.model == "Unigram" or kind.spells_bytes):
        raise repository.lacks("tokenizer.json", f"Its {name or 'tokenizer':.60} is read only from that file.")
    special = _special_tokens(library, config, kind)
    padding, cutting = (saved.padding or {}, saved.truncation or {}) if saved else ({}, {})
    added = _added_tokens(library, published, config, saved, {token.content for token in special.values()})
    tokenizer: Any = _with_steps(library, published, kind, config, saved) if kind else saved
    _add_tokens(tokenizer, added, special, vocabulary)
    if kind:
        _finish(library, tokenizer, kind, special)
    notices = (*sentences.notices, *_doubts(name, tokenizer, saved))
    if sentences.lower_case:
        own = [tokenizer.normalizer] if tokenizer.normalizer is not None else []
        tokenizer.normalizer = library.normalizers.Sequence([library.normalizers.Lowercase(), *own])
    if (side := config.choice("truncation_side", cutting.get("direction", "right"), SIDES)) == "left" or cutting:
        tokenizer.enable_truncation(cutting.get("max_length", USUAL_LENGTH), direction=side)
    has_segments = kind.has_segments if kind else not name or name in OTHERS_WITH_SEGMENTS
    settings = {
        "prompt": sentences.prompt,
        "has_segments": "token_type_ids" in config.get("model_input_names", ["token_type_ids"] * has_segments),
        "pads_left": config.choice("padding_side", padding.get("direction", "right"), SIDES) == "left",
    }
    for role in ("mask", "pad"):
        if (token := special.get(f"{role}_token")) and (number := tokenizer.token_to_id(token.content)) is not None:
            settings[f"{role}_id"] = number
    return Tokenizer(tokenizer, _longest(config), settings, notices + config.name_unread(IDLE))


def fitting_tokenizer(published: Published, sentences: Sentences, vocabulary: int) -> Tokenizer:
    """Returns the published tokenizer, and refuses one that has more tokens than the embedding."""
    tokenizer = published_tokenizer(published, sentences, vocabulary)
    if (tokens := tokenizer.backend.get_vocab_size()) > vocabulary:
        raise InputError(f"its tokenizer has {tokens:,} tokens, and its embedding {vocabulary:,}. {MISFIT}")
    return tokenizer


def special_token_texts(published: Published) -> dict[str, str]:
    """Returns the special tokens that its files name, by role, which a chat template may use."""
    tokens = _special_tokens(tokenizers_library(), _settings(published, {}), None)
    return {role: token.content for role, token in tokens.items() if not role.isdigit()}


def _doubts(name: str, tokenizer: Any, saved: Any) -> list[str]:
    if name not in CLASSES:
        return [f"Its {name:.60} is taken to do what its tokenizer.json says."] * (name not in PLAIN_CLASSES)
    if saved:
        saved.no_padding()
        saved.no_truncation()
        if saved.encode(PROBE).ids != tokenizer.encode(PROBE).ids:
            return [f"Its tokenizer.json differs from its {name}. The class is followed, as in transformers 5."]
    return []


def _settings(published: Published, overruling: Mapping[str, Any]) -> Config:
    """Older models keep their special tokens in a file of their own, which overrules the config."""
    config = published.repository.config(f"{published.folder}tokenizer_config.json")
    values = {**config.values, **overruling}
    if "added_tokens_decoder" not in values:
        older = published.repository.config(f"{published.folder}special_tokens_map.json").values
        values |= {key: value for key, value in older.items() if key in ROLES or not values.get(key)}
    return Config(config.name, values)


def _longest(config: Config) -> int:
    config.asked.add("max_len")
    key = "model_max_length" if "model_max_length" in config.values else "max_len"
    if not (stated := config.get(key, float(NO_LIMIT))) >= 1:
        raise config.error(key, "expected 1 or more")
    return int(min(stated, NO_LIMIT))


def _vocabulary(library: Any, kind: TokenizerClass, published: Published, saved: Any) -> Any:
    """Returns the library's model of it."""
    if saved and kind.model == "WordPiece":
        return library.models.WordPiece(saved.get_vocab(with_added_tokens=False))
    if saved and type(saved.model).__name__ != kind.model:
        raise InputError(
            f"its tokenizer.json is not of the {kind.model} kind, as its 'tokenizer_class' is. Correct that."
        )
    if saved:
        return saved.model
    names = ("vocab.json", "merges.txt") if kind.model == "BPE" else ("vocab.txt",)
    paths = [published.repository.find(published.folder + name) for name in names]
    if not all(paths):
        raise published.repository.lacks(f"tokenizer.json or {' and '.join(names)}", "Save the tokenizer beside it.")
    try:
        return getattr(library.models, kind.model).from_file(*map(str, paths))
    except Exception as error:  # the library raises no narrower one
        raise InputError(f"its vocabulary is damaged ({error!s:.120}). Save or download it again.") from None


def _with_steps(library: Any, published: Published, kind: TokenizerClass, config: Config, saved: Any) -> Any:
    """Returns a tokenizer with the class's own steps before the vocabulary."""
    model = _vocabulary(library, kind, published, saved)
    tokenizer, normalizers = library.Tokenizer(model), library.normalizers
    own = saved.normalizer if saved else None
    own = own if isinstance(own, normalizers.Sequence) else [own]
    steps = kind.steps(library, config, next((step for step in own if isinstance(step, normalizers.Precompiled)), None))
    if steps.normalizers:
        tokenizer.normalizer = _in_turn(normalizers, steps.normalizers)
    tokenizer.pre_tokenizer = _in_turn(library.pre_tokenizers, steps.splitters)
    if kind.model == "BPE":
        model.dropout = model.unk_token = model.continuing_subword_prefix = None
        model.end_of_word_suffix = kind.word_end
        model.byte_fallback, model.ignore_merges = kind.spells_bytes, False
    if not kind.ends:
        tokenizer.decoder = saved.decoder if kind.spells_bytes else library.decoders.ByteLevel()
        if not saved:
            config.require(add_bos_token=False, add_eos_token=False)
        elif saved.post_processor:
            tokenizer.post_processor = saved.post_processor
    return tokenizer


def _in_turn(module: Any, steps: list[Any]) -> Any:
    return module.Sequence(steps) if steps[1:] else steps[0]


def _special_tokens(library: Any, config: Config, kind: TokenizerClass | None) -> dict[str, Any]:
    """Returns each by its role, or by its number where it has none."""
    usual = dict(zip_longest(ROLES, kind.tokens if kind else ()))
    keys = [*ROLES, *(key for key, value in config.values.items() if key.endswith("_token") and type(value) is str)]
    given = {key: config.raw(key) if key in config.values else usual[key] for key in keys}
    if kind and kind.mask_takes_space and isinstance(mask := given["mask_token"], str):
        given["mask_token"] = {"content": mask, "lstrip": True}
    extra = config.get("additional_special_tokens", list[Any]())
    if isinstance(by_role := config.raw("extra_special_tokens"), dict):
        given |= by_role
    else:
        extra = config.get("extra_special_tokens", list[Any]()) or extra
    given |= {str(number): each for number, each in enumerate(extra)}
    return {role: _token(library, each, special=True) for role, each in given.items() if each}


def _added_tokens(library: Any, published: Published, config: Config, saved: Any, special: set[str]) -> dict[str, Any]:
    """Returns each by its id, as text."""
    if "added_tokens_decoder" in config.values:
        return {number: _token(library, each) for number, each in config.within("added_tokens_decoder").values.items()}
    older = published.repository.config(f"{published.folder}added_tokens.json").values
    tokens = {str(number): _token(library, text, special=text in special) for text, number in older.items()}
    return tokens | {str(number): each for number, each in (saved.get_added_tokens_decoder() if saved else {}).items()}


def _add_tokens(tokenizer: Any, added: dict[str, Any], special: dict[str, Any], vocabulary: int) -> None:
    numbers = sorted(added, key=lambda number: (len(number), number))
    tokenizer.add_tokens([added[number] for number in numbers])
    for number in numbers:
        if str(tokenizer.token_to_id(text := added[number].content)) != number:
            raise InputError(f"its added token {quoted(text)} does not fit its vocabulary. Save both again.")
    for token in special.values():
        is_added = any(token.content == each.content for each in tokenizer.get_added_tokens_decoder().values())
        # The model could not read a new token for which its embedding has no row.
        has_row = tokenizer.token_to_id(token.content) is not None or tokenizer.get_vocab_size() < vocabulary
        if has_row and not is_added:
            tokenizer.add_special_tokens([token])


def _finish(library: Any, tokenizer: Any, kind: TokenizerClass, special: dict[str, Any]) -> None:
    """Gives it the tokens that go around a text, and the one for an unknown word."""

    def token(role: str) -> tuple[str, int]:
        find = tokenizer.model.token_to_id if role == "unk_token" else tokenizer.token_to_id
        if role not in special or (number := find(special[role].content)) is None:
            raise InputError(f"its vocabulary lacks its {quoted(role)}. Save or download the tokenizer again.")
        return special[role].content, number

    if kind.model == "WordPiece" or kind.word_end:
        tokenizer.model.unk_token = token("unk_token")[0]
    elif kind.finds_unknown:
        pieces = json.loads(tokenizer.to_str())["model"]["vocab"]
        tokenizer.model = library.models.Unigram(list(map(tuple, pieces)), token("unk_token")[1])
    if kind.ends:
        twice = partial(library.processors.RobertaProcessing, add_prefix_space=False)
        around = twice if kind.parts_pairs_twice else library.processors.BertProcessing
        tokenizer.post_processor = around(*map(token, kind.ends))


def _token(library: Any, given: Any, **flags: bool) -> Any:
    """Returns the library's token, given as its text alone or with its flags."""
    entry = Config("tokenizer_config.json", given if isinstance(given, dict) else {"content": given})
    flags = {flag: entry.get(flag, False) for flag in TOKEN_FLAGS if flag in entry.values} | flags
    return library.AddedToken(entry.get("content", ""), **flags)
