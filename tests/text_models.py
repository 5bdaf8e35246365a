"""A tiny transformer with a word-piece tokenizer, at any length."""

from functools import partial

import numpy as np
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.readers.models.imported import imported_model
from nexplain_cli.readers.models.tokenizer import with_tokenizer

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "plot", "was", "good", "bad", "##ly", "act", "##ing", ","]
LONGEST = 12
_random = np.random.default_rng(0)
VECTORS, POSITIONS, SEGMENTS = (_random.normal(size=(count, 4)) for count in (len(WORDS), LONGEST, 2))
ATTENTION = {key: _random.normal(0, 0.6, (4, 4)) for key in ("query", "key", "value", "output")}
CLASSES = _random.normal(size=(4, 2))


def save_tokenizer(path):
    tokenizer = Tokenizer(models.WordPiece({word: n for n, word in enumerate(WORDS)}, unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.save(str(path))
    return path


def token_model(length, classifies=True):
    builder = GraphBuilder()
    ids, mask, segments = (builder.input(name, (length,)) for name in ("ids", "mask", "token_type_ids"))
    placed = builder.add("rescale", [builder.add("embedding", [ids], weights=VECTORS)], offset=POSITIONS[:length])
    states = builder.add("add", [placed, builder.add("embedding", [segments], weights=SEGMENTS)])
    mixed = builder.add("attention", [states, mask], heads=2, given=["mask"], **ATTENTION)
    states = builder.activate("gelu", builder.add("layer_norm", [builder.add("add", [states, mixed])]))
    builder.add("flatten", [builder.add("slice", [states], "first", stop=1, axis=0)])
    if classifies:
        builder.activate("softmax", builder.add("dense", [builder.last], "classes", weights=CLASSES))
    return imported_model(builder, {"y": builder.last})


def text_model(folder, classifies=True, bucket=1):
    """Without a bucket, it has one length and pads to it."""
    resize = partial(token_model, classifies=classifies)
    path = save_tokenizer(folder / "tokenizer.json")
    return with_tokenizer(resize(LONGEST), path, resize if bucket else None, LONGEST, bucket or 1).checked()
