"""A published model's tokenizer, as transformers sets it up."""

from collections.abc import Callable
from typing import Any

from nexplain_cli.errors import InputError, quoted
from nexplain_cli.readers.models.hub.config import Config
from nexplain_cli.readers.models.hub.repository import Repository
from nexplain_cli.readers.models.hub.sentences import Sentences
from nexplain_cli.readers.models.tokenizer import read_tokenizer, tokenizers_library

ROLES = ("cls", "sep", "unk", "pad", "mask")
BERT_TOKENS = ("[CLS]", "[SEP]", "[UNK]", "[PAD]", "[MASK]")
SPECIAL_TOKENS = {
    "BertTokenizer": BERT_TOKENS,
    "DistilBertTokenizer": BERT_TOKENS,
    "MPNetTokenizer": ("<s>", "</s>", "[UNK]", "<pad>", "<mask>"),
    "RobertaTokenizer": ("<s>", "</s>", "<unk>", "<pad>", "<mask>"),
}
BERT_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def published_tokenizer(repository: Repository, folder: str, usual_class: str, sentences: Sentences) -> tuple[Any, int]:
    """And the most tokens that it should give, or 0."""
    library, config = tokenizers_library(), repository.config(f"{folder}tokenizer_config.json")
    config.require(truncation_side="right", split_special_tokens=False, auto_map=None)
    if path := repository.find(f"{folder}tokenizer.json"):
        tokenizer = read_tokenizer(path)
    elif (kind := config.get("tokenizer_class", usual_class).removesuffix("Fast")) in SPECIAL_TOKENS:
        tokenizer = _from_vocabulary(library, kind, repository, folder, config)
    else:
        remedy = f"Its {quoted(kind)} is read only from that file: save it with transformers' save_pretrained."
        raise repository.lacks("tokenizer.json", remedy)
    # The config overrules tokenizer.json.
    if isinstance(tokenizer.normalizer, library.normalizers.BertNormalizer):
        for key, attribute in BERT_SETTINGS.items():
            if config.values.get(key) is not None:
                setattr(tokenizer.normalizer, attribute, config.get(key, True))
    if isinstance(splitter := tokenizer.pre_tokenizer, library.pre_tokenizers.ByteLevel):
        splitter.add_prefix_space = config.get("add_prefix_space", splitter.add_prefix_space)
    if sentences.lower_case:
        own = [tokenizer.normalizer] if tokenizer.normalizer is not None else []
        tokenizer.normalizer = library.normalizers.Sequence([library.normalizers.Lowercase(), *own])
    stated = config.values.get("model_max_length")  # 1e30 stands for none
    return tokenizer, sentences.longest or (stated if isinstance(stated, int) and stated < 1 << 30 else 0)


def _from_vocabulary(library: Any, kind: str, repository: Repository, folder: str, config: Config) -> Any:
    named = {**repository.config(f"{folder}special_tokens_map.json").values, **config.values}
    usual = zip(ROLES, SPECIAL_TOKENS[kind], strict=True)
    tokens = {role: _token(library, named.get(f"{role}_token") or default) for role, default in usual}
    if kind == "RobertaTokenizer":
        files = [str(repository.file(folder + name)) for name in ("vocab.json", "merges.txt")]
        tokenizer = library.Tokenizer(_model(library.models.BPE.from_file, *files))
        tokenizer.pre_tokenizer = library.pre_tokenizers.ByteLevel(add_prefix_space=False)
    else:
        if not (path := repository.find(f"{folder}vocab.txt")):
            raise repository.lacks("tokenizer.json or vocab.txt", "Save the tokenizer beside the model.")
        model = _model(library.models.WordPiece.from_file, str(path), unk_token=tokens["unk"].content)
        tokenizer = library.Tokenizer(model)
        tokenizer.normalizer = library.normalizers.BertNormalizer()
        tokenizer.pre_tokenizer = library.pre_tokenizers.BertPreTokenizer()
    for role in ("cls", "sep", "unk"):
        if tokenizer.token_to_id(tokens[role].content) is None:
            raise InputError(f"its vocabulary has no {quoted(tokens[role].content)}. Save or download it again.")
    ends = [(tokens[role].content, tokenizer.token_to_id(tokens[role].content)) for role in ("sep", "cls")]
    is_bert = SPECIAL_TOKENS[kind] is BERT_TOKENS
    processors = library.processors
    tokenizer.post_processor = (
        processors.BertProcessing(*ends) if is_bert else processors.RobertaProcessing(*ends, add_prefix_space=False)
    )
    tokenizer.add_special_tokens([each for each in tokens.values() if tokenizer.token_to_id(each.content) is not None])
    older = {str(number): text for text, number in repository.config(f"{folder}added_tokens.json").values.items()}
    added = config.get("added_tokens_decoder", older)
    for number in sorted(added, key=lambda number: (len(number), number)):
        tokenizer.add_tokens([token := _token(library, added[number])])
        if str(tokenizer.token_to_id(token.content)) != number:
            raise InputError(f"its added token {quoted(token.content)} does not fit its vocabulary. Save both again.")
    return tokenizer


def _model(read: Callable[..., Any], *files: str, **options: str) -> Any:
    try:
        return read(*files, **options)
    except Exception as error:  # the library raises no narrower one
        raise InputError(f"its vocabulary is damaged ({error!s:.120}). Save or download it again.") from None


def _token(library: Any, given: Any) -> Any:
    """From its text alone, or with its flags."""
    entry = Config("tokenizer_config.json", given if isinstance(given, dict) else {"content": given})
    flags = {flag: entry.get(flag, False) for flag in TOKEN_FLAGS if flag in entry.values}
    return library.AddedToken(entry.get("content", ""), **flags)
