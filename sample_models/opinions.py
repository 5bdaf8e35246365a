"""Made-up film reviews, labelled by how they are put together, and a small transformer that learns them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from training import Adam, Array, Weights, softmax_of

LABELS = ["negative", "positive"]
OPINIONS = (
    ["was bad", "was dull", "was awful", "was weak", "was clumsy", "felt slow", "felt flat", "dragged", "bored me"],
    ["was good", "was superb", "was great", "was clever", "was lovely", "felt fresh", "felt warm", "shone", "moved me"],
)
SUBJECTS = ["acting", "plot", "film", "music", "ending", "script", "cast", "story", "dialogue", "camera work"]
OPENINGS = ["", "", "", "", "I thought ", "honestly, ", "to me, ", "in the end, "]
SPECIAL = ["[PAD]", "[UNK]", "[MASK]", "[CLS]", "[SEP]"]
PIECES = {"acting": ["act", "##ing"], "ending": ["end", "##ing"], "honestly": ["honest", "##ly"]}
LENGTH, WIDTH, HEADS = 32, 16, 2


def drawn(count: int, seed: int) -> list[tuple[str, str]]:
    """`not` reverses an opinion, and the one after `but` wins."""
    random = np.random.default_rng(seed)

    def clause(label: int, negated: bool = False) -> str:
        opinion = random.choice(OPINIONS[1 - label][:5] if negated else OPINIONS[label])
        return f"the {random.choice(SUBJECTS)} {opinion.replace('was', 'was not') if negated else opinion}"

    def review(label: int) -> tuple[str, str]:
        forms = [
            clause(label),
            clause(label, negated=True),
            f"{clause(label)} and {clause(label)}",
            f"{clause(1 - label)}, but {clause(label)}",
        ]
        text = f"{random.choice(OPENINGS)}{random.choice(forms)}{random.choice(list('...!'))}"
        return text[0].upper() + text[1:], LABELS[label]

    return [review(label) for label in random.integers(0, 2, count)]


def _tokens(text: str) -> Iterator[str]:
    for word in text.lower().translate({ord(mark): f" {mark} " for mark in ",.!"}).split():
        yield from PIECES.get(word, [word])


VOCABULARY = SPECIAL + sorted(
    set(_tokens(" ".join([*OPINIONS[0], *OPINIONS[1], *SUBJECTS, *OPENINGS, "not and but.!"])))
)


def tokenizer() -> dict[str, Any]:
    """As the `tokenizers` library stores one."""
    marks = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {
        "version": "1.0",
        "added_tokens": [{"id": n, "content": token, "special": True, **marks} for n, token in enumerate(SPECIAL)],
        "normalizer": {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True, "lowercase": True},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 3], "sep": ["[SEP]", 4]},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {token: n for n, token in enumerate(VOCABULARY)},
        },
    }


MATRICES = ("query", "key", "value", "output")
LAYERS = [
    {"name": "words", "type": "embedding", "inputs": "ids", "weights": "words"},
    {"name": "placed", "type": "rescale", "offset": "positions"},
    {"name": "attention", "type": "attention", "inputs": ["placed", "mask"], "given": ["mask"], "heads": HEADS}
    | {key: key for key in MATRICES},
    {"name": "mixed", "type": "add", "inputs": ["placed", "attention"]},
    {"name": "hidden", "weights": "W0", "bias": "b0", "activation": "relu"},
    {"name": "real", "type": "reshape", "inputs": "mask", "shape": [LENGTH, 1]},
    {"name": "kept", "type": "multiply", "inputs": ["hidden", "real"]},
    {"name": "pooled", "type": "sum", "axes": [0]},
    {"name": "classes", "weights": "W1", "bias": "b1", "activation": "softmax"},
]


def trained(reviews: list[tuple[str, str]], epochs: int, seed: int) -> Weights:
    """Some words are hidden at each step, so that the mask and unknown tokens come to mean no opinion."""
    random = np.random.default_rng(seed)
    rows = [[VOCABULARY.index(token) for token in ("[CLS]", *_tokens(text), "[SEP]")] for text, _ in reviews]
    longest = max(map(len, rows))
    ids = np.array([row + [0] * (longest - len(row)) for row in rows])
    targets = np.eye(2)[[LABELS.index(label) for _, label in reviews]]
    shapes = {"words": (len(VOCABULARY), WIDTH), "W1": (WIDTH, 2), **dict.fromkeys(("W0", *MATRICES), (WIDTH, WIDTH))}
    weights = {key: random.normal(0, 0.2, shape) for key, shape in shapes.items()}
    weights |= {"positions": np.zeros((LENGTH, WIDTH)), "b0": np.zeros(WIDTH), "b1": np.zeros(2)}
    adam = Adam(weights, rate=0.005, decay=0.002)
    for _ in range(epochs):
        for batch in np.array_split(random.permutation(len(ids)), len(ids) // 32):
            own = ids[batch]
            hidden = (own >= len(SPECIAL)) & (random.random(own.shape) < random.random((len(own), 1)) ** 6)
            adam.step(_gradients(weights, np.where(hidden, random.integers(1, 3, own.shape), own), targets[batch]))
    return weights


def _gradients(weights: Weights, ids: Any, targets: Array) -> Weights:
    """Of the cross-entropy, through `LAYERS`."""
    (count, length), real, scale = ids.shape, (ids > 0)[..., None], (WIDTH / HEADS) ** -0.5

    def split(values: Array) -> Array:
        return values.reshape(count, length, HEADS, -1).swapaxes(1, 2)

    def joined(values: Array) -> Array:
        return values.swapaxes(1, 2).reshape(count, length, WIDTH)

    def outer(inputs: Array, errors: Array) -> Array:
        return inputs.reshape(-1, inputs.shape[-1]).T @ errors.reshape(-1, WIDTH)

    placed = weights["words"][ids] + weights["positions"][:length]
    query, key, value = (split(placed @ weights[name]) for name in MATRICES[:3])
    shares = softmax_of(np.where(real.mT[:, None], query @ key.mT * scale, -np.inf))
    read = joined(shares @ value)
    mixed = placed + read @ weights["output"]
    kept = np.maximum(mixed @ weights["W0"] + weights["b0"], 0) * real
    error = (softmax_of(kept.sum(axis=1) @ weights["W1"] + weights["b1"]) - targets) / count

    at_hidden = (error @ weights["W1"].T)[:, None] * (kept > 0)
    at_mixed = at_hidden @ weights["W0"].T
    at_read = split(at_mixed @ weights["output"].T)
    at_shares = at_read @ value.mT
    at_logits = shares * (at_shares - (at_shares * shares).sum(axis=-1, keepdims=True)) * scale
    at = {"query": joined(at_logits @ key), "key": joined(at_logits.mT @ query), "value": joined(shares.mT @ at_read)}
    at_placed = at_mixed + sum(errors @ weights[name].T for name, errors in at.items())
    return {
        **{name: outer(placed, errors) for name, errors in at.items()},
        "output": outer(read, at_mixed),
        "words": outer(np.eye(len(VOCABULARY))[ids], at_placed),
        "positions": np.pad(at_placed.sum(axis=0), ((0, LENGTH - length), (0, 0))),
        "W0": outer(mixed, at_hidden),
        "b0": at_hidden.sum(axis=(0, 1)),
        "W1": kept.sum(axis=1).T @ error,
        "b1": error.sum(axis=0),
    }
