"""MPNet, which adds a bias to attention's logits by how far apart two tokens are."""

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.readers.models.hub.blocks import Encoder
from nexplain_cli.readers.models.hub.config import Config
from nexplain_cli.readers.models.hub.families import bert, roberta
from nexplain_cli.readers.models.hub.text import TextFamily
from nexplain_cli.readers.models.hub.weights import Weights

KEYS = bert.KEYS._replace(
    query="attention.attn.q",
    key="attention.attn.k",
    value="attention.attn.v",
    output="attention.attn.o",
    attention_norm="attention.LayerNorm",
)
BUCKETS = 32  # half of them for each direction
# The least distance in each bucket: one each up to 8, and then 8 · √2ⁿ, rounded up.
BUCKET_STARTS = (0, 1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91)


def mpnet(config: Config) -> TextFamily:
    config.require(relative_attention_num_buckets=BUCKETS)
    return TextFamily(
        "mpnet",
        bert.bert_encoder(config, KEYS),
        vocabulary=config.count("vocab_size", 30527),
        positions=config.count("max_position_embeddings", 512),
        head=roberta.HEAD,
        pad_id=1,  # whatever the config says
        logit_offset=_distance_bias,
    )


def _distance_bias(weights: Weights, encoder: Encoder, length: int) -> Array:
    """(heads, queries, keys), as a view of one line of distances a head."""
    ahead = np.arange(1 - length, length)
    buckets = np.searchsorted(BUCKET_STARTS, abs(ahead), side="right") - 1 + (ahead > 0) * (BUCKETS // 2)
    lines = weights.array("encoder.relative_attention_bias.weight", BUCKETS, encoder.heads)[buckets].T.copy()
    return np.lib.stride_tricks.sliding_window_view(lines, length, axis=1)[:, ::-1]
