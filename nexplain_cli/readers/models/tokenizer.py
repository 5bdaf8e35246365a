"""A model of token ids with its `tokenizer.json`, as a model of text. What its file does not say is inferred."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nexplain_cli.core.medium import Medium
from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.layers.discrete import Embedding
from nexplain_cli.errors import InputError, import_extra, reading
from nexplain_cli.media.text import Role, TokenMedium

DECLARED = ("roles", "prompt", "position_of_pad", "has_segments")  # These outlast a change of tokenizer.
MASKS, UNKNOWNS, PADS = ("[MASK]", "<mask>"), ("[UNK]", "<unk>"), ("[PAD]", "<pad>")
# A mask's values at a token and at the padding: the usual ones, those of PyTorch's key_padding_mask, and those to add.
MASK_VALUES = ((1.0, 0.0), (0.0, 1.0), (0.0, -1e30))
USUAL_LENGTH = 512
MOST_SEGMENTS = 16  # An auxiliary embedding with more rows than this is one of positions.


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
        settings = {name: getattr(model.medium, name) for name in DECLARED}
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
        roles=settings.get("roles") or _inferred_roles(model.medium),
        mask_id=_first_id(tokenizer, MASKS, unknown_id),
        pad_id=padding.get("pad_id", pad_id),
        pads_left=padding.get("direction") == "left",
        bucket=bucket if resize else None,
    )
    inputs = replace(inputs, **settings)
    if "mask_values" not in settings:
        inputs = replace(inputs, mask_values=_mask_values(model, inputs))
    if resize and "fewest" not in settings and (bucket == 1 or "mask" not in inputs.roles or inputs.pads_left):
        inputs = replace(inputs, bucket=1, fewest=_fewest_tokens(resize, model, inputs.length))
    if inputs.fewest > 1 and not model.graph.aux_inputs:
        notice = f"It needs at least {inputs.fewest} tokens, so a shorter text is padded."
        model = replace(model, assumptions=(*model.assumptions, notice))
    tokenizer.no_padding()
    if resize and not longest:
        longest = truncation.get("max_length") or _most_tokens(resize, inputs.length)
    if (most := longest if resize and longest else inputs.length) <= tokenizer.num_special_tokens_to_add(False):
        raise InputError(f"its greatest length, {most:,}, leaves no room for a word. Check its tokenizer's settings.")
    tokenizer.enable_truncation(most, direction=truncation.get("direction", "right"))
    model = replace(model, medium=inputs, resize=resize)
    return model if len(tokenizer.encode("")) or _reads_no_tokens(model) else model.with_medium(empty_id=unknown_id)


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


def _inferred_roles(tokens: Medium) -> tuple[Role, ...]:
    """Returns the roles of the inputs of a model that takes a table of ids, told by their use."""
    schema, roles = tokens.schema, list[Role]()
    if schema.wiring is None or not set((sources := schema.wiring.sources).tolist()) <= set(schema.wiring.indices):
        raise InputError("a model with a tokenizer takes token ids into an embedding, and this one does not.")
    length, first_id = len(set(sources.tolist())), sources.min()
    is_counted = schema.width % length == 1  # One more value, the first or the last, is the count of tokens.
    start = int(is_counted and first_id % length == 1)
    for first in range(start, schema.width - length + 1, length):
        indices = schema.index_ranges.get(first)
        role: Role = "mask" if indices is None else "segments" if indices.stop <= MOST_SEGMENTS else "positions"
        roles.append("ids" if first == first_id else role)
    # Where two texts go to two inputs, no embedding reads all the ids.
    layers = tokens.graph.layers if tokens.graph else ()
    read = max((layer.size // layer.shape[-1] for layer in layers if isinstance(layer, Embedding)), default=length)
    if schema.width % length > 1 or roles.count("ids") != 1 or np.ptp(sources) >= length or read < length:
        raise InputError(
            "a model with a tokenizer takes one input of token ids, and masks of the same length or their count."
        )
    return ("count", *roles) if start else (*roles, "count") if is_counted else tuple(roles)


def _mask_values(model: Model, inputs: TokenMedium) -> tuple[float, float]:
    """Returns those under which a token reaches most values, and the padding fewest. `model` takes a table of ids."""
    if "mask" not in inputs.roles or inputs.length < 2:
        return MASK_VALUES[0]
    return max(MASK_VALUES, key=lambda values: _reach(model, replace(inputs, mask_values=values, pads_left=False)))


def _reach(model: Model, inputs: TokenMedium) -> float:
    """Returns how many more values change with the last token than with the first place of the padding."""
    count, (token, other, *_) = 3 * inputs.length // 4, (each for each in range(3) if each != inputs.pad_id)
    lines = np.tile(inputs.cells([token] * count, [0] * count, np.arange(count)), (3, 1))
    lines[1, inputs.first_id + count - 1] = lines[2, inputs.first_id + count] = other
    try:
        trace = model.run(model.network, Rows(np.arange(3), lines))
    except InputError:
        return -math.inf
    changed = np.zeros(2)
    for values in map(trace.flat, model.network.varying):
        changed += (~np.isclose(values[1:], values[0], rtol=1e-4, atol=1e-6)).sum(axis=1)
    return float(changed[0] - changed[1])


def _reads_no_tokens(model: Model) -> bool:
    """Returns whether a model of text has a value for no tokens at all, whose mean is 0/0."""
    empty = Rows(np.arange(1), np.array([[""]], object))
    try:
        _, sized = next(model.by_size(empty))
        sized.run(sized.network, empty, keep=())
    except InputError:
        return False
    return True


def _fewest_tokens(resize: Callable[[int], Model], model: Model, enough: int) -> int:
    """Returns the least length that fills every convolution's window, and at which a mask is told from a number."""

    def serves(length: int) -> bool:
        sized = _opened(resize, length)
        return sized is not None and len(sized.graph.aux_inputs) >= len(model.graph.aux_inputs)

    return next((length for length in (1, 2) if serves(length)), 0) or bisect_left(range(enough), True, 3, key=serves)


def _most_tokens(resize: Callable[[int], Model], fitting: int) -> int:
    """Returns the usual length, or less where a table of positions ends before it."""
    if _opened(resize, USUAL_LENGTH):
        return USUAL_LENGTH
    return bisect_left(range(USUAL_LENGTH), True, fitting, key=lambda length: not _opened(resize, length)) - 1


def _opened(resize: Callable[[int], Model], length: int) -> Model | None:
    try:
        return resize(length)
    except InputError:
        return None
