"""The tokenizer classes of transformers 5. Each is a row: its special tokens, and its steps before the vocabulary."""

from collections.abc import Callable
from typing import Any, NamedTuple

from nexplain_cli.readers.models.hub.config import Config

ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
END_OF_TEXT = "<|endoftext|>"
CLIP_WORDS = r"<\|startoftext\|>|<\|endoftext\|>|'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"
QWEN_PIECES = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


class Steps(NamedTuple):
    normalizers: list[Any]
    splitters: list[Any]


class TokenizerClass(NamedTuple):
    model: str
    # It is given the library, the settings, and the normalizer of SentencePiece if tokenizer.json holds one.
    steps: Callable[[Any, Config, Any], Steps]
    tokens: tuple[str | None, ...]  # the default for each of the roles
    has_segments: bool = False
    ends: tuple[str, str] | None = ("sep_token", "cls_token")  # or None where tokenizer.json says what goes around
    parts_pairs_twice: bool = True  # two separators stand between a pair's texts
    mask_takes_space: bool = False
    word_end: str | None = None  # It marks a word's last token, where spaces are dropped.
    spells_bytes: bool = False  # an unknown character becomes the tokens of its bytes
    finds_unknown: bool = False  # among a Unigram model's pieces, whichever tokenizer.json names


def _bert_steps(library: Any, config: Config, table: Any) -> Steps:
    normalizer = library.normalizers.BertNormalizer(
        handle_chinese_chars=config.get("tokenize_chinese_chars", True),
        strip_accents=None if config.raw("strip_accents") is None else config.get("strip_accents", True),
        lowercase=config.get("do_lower_case", True),
    )
    return Steps([normalizer], [library.pre_tokenizers.BertPreTokenizer()])


def _gpt2_steps(library: Any, config: Config, table: Any) -> Steps:
    return Steps([], [library.pre_tokenizers.ByteLevel(add_prefix_space=config.get("add_prefix_space", False))])


def _qwen_steps(library: Any, config: Config, table: Any) -> Steps:
    pieces = library.pre_tokenizers.Split(library.Regex(QWEN_PIECES), "isolated")
    spelt = library.pre_tokenizers.ByteLevel(add_prefix_space=config.get("add_prefix_space", False), use_regex=False)
    return Steps([library.normalizers.NFC()], [pieces, spelt])


def _clip_steps(library: Any, config: Config, table: Any) -> Steps:
    normalizers, splitters = library.normalizers, library.pre_tokenizers
    words = splitters.Split(library.Regex(CLIP_WORDS), "removed", invert=True)
    return Steps([normalizers.NFC(), normalizers.Lowercase()], [words, splitters.ByteLevel(add_prefix_space=False)])


def _llama_steps(library: Any, config: Config, table: Any) -> Steps:
    where = "always" if config.get("legacy", False) else "first"
    scheme = where if config.get("add_prefix_space", True) else "never"
    return Steps([], [library.pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)])


def _xlm_steps(library: Any, config: Config, table: Any) -> Steps:
    splitters, scheme = library.pre_tokenizers, "always" if config.get("add_prefix_space", True) else "never"
    return Steps([table] if table else [], [splitters.WhitespaceSplit(), splitters.Metaspace(prepend_scheme=scheme)])


def _deberta_steps(library: Any, config: Config, table: Any) -> Steps:
    normalizers, splitters = library.normalizers, library.pre_tokenizers
    strip = normalizers.Strip(left=False, right=True)
    if table:
        tidying = [table, strip, normalizers.Replace(library.Regex(" {2,}"), " ")]
    else:
        tidying = [normalizers.Replace(library.Regex(r"\s{2,}|[\n\r\t]"), " "), normalizers.NFC(), strip]
    spaces = splitters.Metaspace(prepend_scheme="always" if config.get("add_prefix_space", True) else "first")
    return Steps(
        [normalizers.Lowercase()] * config.get("do_lower_case", False) + tidying,
        [splitters.Punctuation("isolated")] * config.get("split_by_punct", False) + [spaces],
    )


BERT = TokenizerClass(
    "WordPiece",
    _bert_steps,
    (None, None, "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"),
    has_segments=True,
    parts_pairs_twice=False,
)
ROBERTA = TokenizerClass("BPE", _gpt2_steps, ("<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"))
XLM_ROBERTA = TokenizerClass("Unigram", _xlm_steps, ROBERTA.tokens, ends=("eos_token", "bos_token"))
CLASSES = {
    **{f"{name}Tokenizer": BERT for name in ("Bert", "ConvBert", "Electra", "LayoutLM", "MobileBert", "SqueezeBert")},
    **{f"{name}Tokenizer": ROBERTA for name in ("Roberta", "Bart", "Longformer")},
    "DistilBertTokenizer": BERT._replace(has_segments=False),
    "MPNetTokenizer": TokenizerClass(
        "WordPiece", _bert_steps, ("<s>", "</s>", "[UNK]", *ROBERTA.tokens[3:]), mask_takes_space=True
    ),
    "XLMRobertaTokenizer": XLM_ROBERTA,
    "CamembertTokenizer": XLM_ROBERTA._replace(mask_takes_space=True, finds_unknown=True),
    "DebertaV2Tokenizer": BERT._replace(
        model="Unigram", steps=_deberta_steps, tokens=("[CLS]", "[SEP]", *BERT.tokens[2:])
    ),
    "CLIPTokenizer": TokenizerClass(
        "BPE",
        _clip_steps,
        ("<|startoftext|>", END_OF_TEXT, END_OF_TEXT, None, END_OF_TEXT),
        ends=("eos_token", "bos_token"),
        word_end="</w>",
    ),
    "GPT2Tokenizer": TokenizerClass("BPE", _gpt2_steps, (END_OF_TEXT,) * 3, ends=None),
    "LlamaTokenizer": TokenizerClass("BPE", _llama_steps, ROBERTA.tokens[:3], ends=None, spells_bytes=True),
    "Qwen2Tokenizer": TokenizerClass(
        "BPE", _qwen_steps, (None, END_OF_TEXT, END_OF_TEXT, None, END_OF_TEXT), ends=None
    ),
}
PLAIN_CLASSES = ("", "PreTrainedTokenizer", "TokenizersBackend")  # which take tokenizer.json as it is
OTHERS_WITH_SEGMENTS = ("DebertaTokenizer", "FNetTokenizer")
# These are by `model_type`. The first serve where no class is named, and the second whichever is.
USUAL_CLASSES = {
    **dict.fromkeys(("bert", "distilbert", "electra"), "BertTokenizer"),
    "mpnet": "MPNetTokenizer",
    "roberta": "RobertaTokenizer",
    "xlm-roberta": "XLMRobertaTokenizer",
    "camembert": "CamembertTokenizer",
    "deberta-v2": "DebertaV2Tokenizer",
    "clip": "CLIPTokenizer",
    "gpt2": "GPT2Tokenizer",
    "llama": "TokenizersBackend",
    "qwen3": "Qwen2Tokenizer",
}
FIXED_CLASSES = {"qwen2": "Qwen2Tokenizer", "mistral": "TokenizersBackend", "modernbert": "TokenizersBackend"}


def class_name(model: Config, config: Config, saved: Any) -> str:
    """Returns the class that AutoTokenizer chooses, by the model's settings, the tokenizer's, and tokenizer.json."""
    model_type = model.get("model_type", "")
    named = config.get("tokenizer_class", model.get("tokenizer_class", USUAL_CLASSES.get(model_type, "")))
    name = FIXED_CLASSES.get(model_type, named.removesuffix("Fast"))
    is_misnamed = name == "LlamaTokenizer" and saved and "ByteLevel" in f"{saved.pre_tokenizer}{saved.decoder}"
    return "TokenizersBackend" if is_misnamed else name
