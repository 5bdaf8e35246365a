"""A model of token ids with its `tokenizer.json`, as a model of text."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from nexplain_cli.core.model import Model
from nexplain_cli.core.schema import Schema
from nexplain_cli.errors import InputError, import_extra, reading
from nexplain_cli.media.text import TokenMedium
from nexplain_cli.readers.models.token_inputs import (
    fewest_tokens,
    inferred_roles,
    mask_values,
    most_tokens,
    reads_no_tokens,
)

MASKS, UNKNOWNS, PADS = ("[MASK]", "<mask>"), ("[UNK]", "<unk>"), ("[PAD]", "<pad>")


def with_tokenizer(
    model: Model,
    tokenizer: Path | Any,
    resize: Callable[[int], Model] | None = None,
    longest: int | None = None,
    bucket: int = 1,
    **settings: Any,
) -> Model:
    """`resize` gives the model for another length, up to `longest`; without it, texts are padded to its own.

    `settings` are the fields of `TokenMedium` that the reader declares. `roles`, `mask_values` and `fewest` are
    otherwise inferred.
    """
    if isinstance(tokenizer, Path):
        model, tokenizer = replace(model, files=(*model.files, tokenizer)), read_tokenizer(tokenizer)
    if isinstance(model.medium, TokenMedium):  # it found a tokenizer itself, which this one replaces
        settings = {
            name: getattr(model.medium, name) for name in ("roles", "prompt", "position_of_pad", "has_segments")
        }
        longest = longest or model.medium.tokenizer.truncation["max_length"]
        model = replace(model, medium=replace(model.medium.tokens, dtype=model.dtype))
    padding, truncation = tokenizer.padding or {}, tokenizer.truncation or {}
    pad_id = _first_id(tokenizer, PADS, padding.get("pad_id", 0))
    unknown_id = _first_id(tokenizer, (getattr(tokenizer.model, "unk_token", None) or "", *UNKNOWNS), pad_id)
    inputs = TokenMedium(
        Schema.of_texts(),
        dtype=model.dtype,
        tokenizer=tokenizer,
        tokens=model.medium,
        roles=settings.get("roles") or inferred_roles(model.medium),
        mask_id=_first_id(tokenizer, MASKS, unknown_id),
        pad_id=padding.get("pad_id", pad_id),
        pads_left=padding.get("direction") == "left",
        bucket=bucket if resize else None,
    )
    inputs = replace(inputs, **settings)
    if "mask_values" not in settings:
        inputs = replace(inputs, mask_values=mask_values(model, inputs))
    if resize and "fewest" not in settings and (bucket == 1 or "mask" not in inputs.roles or inputs.pads_left):
        inputs = replace(inputs, bucket=1, fewest=fewest_tokens(resize, model, inputs.length))
    if inputs.fewest > 1 and not model.graph.aux_inputs:
        notice = f"It needs at least {inputs.fewest} tokens, so a shorter text is padded."
        model = replace(model, assumptions=(*model.assumptions, notice))
    tokenizer.no_padding()
    if resize and not longest:
        longest = truncation.get("max_length") or most_tokens(resize, inputs.length)
    if (most := longest if resize and longest else inputs.length) <= tokenizer.num_special_tokens_to_add(False):
        raise InputError(f"its greatest length, {most:,}, leaves no room for a word. Check its tokenizer's settings.")
    tokenizer.enable_truncation(most, direction=truncation.get("direction", "right"))
    model = replace(model, medium=inputs, resize=resize)
    return model if len(tokenizer.encode("")) or reads_no_tokens(model) else model.with_medium(empty_id=unknown_id)


def tokenizers_library() -> Any:
    library = import_extra("tokenizers", "text")
    if not hasattr(library.Encoding, "offsets"):
        raise InputError(
            f"the installed tokenizers {library.__version__} does not tell where a token lies in its text, so words "
            'cannot be scored. Run: pip install "tokenizers<1"'
        )
    return library


def read_tokenizer(path: Path) -> Any:
    tokenizers = tokenizers_library()
    with reading(path):
        content = path.read_bytes()
        try:
            return tokenizers.Tokenizer.from_buffer(content)
        except Exception as error:  # the library raises no narrower one
            raise InputError(f"is not a whole tokenizer ({error!s:.120}). Save or download it again.") from None


def _first_id(tokenizer: Any, tokens: tuple[str, ...], default: int) -> int:
    return next((found for token in tokens if (found := tokenizer.token_to_id(token)) is not None), default)
