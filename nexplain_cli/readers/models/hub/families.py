"""The families of transformers. Each is a row: its settings, the keys of its config, and the keys of its arrays."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from nexplain_cli.readers.models.hub.config import Config

# From transformers' names to the engine's.
ACTIVATIONS: Mapping[str, str] = {
    **{name: name for name in ("gelu", "relu", "relu6", "silu", "mish", "tanh", "sigmoid")},
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh", "gelu_python_tanh"), "gelu_tanh"),
    "gelu_python": "gelu",
    "swish": "silu",
    "hardswish": "hard_swish",
    "linear": "identity",
}
RELATIVE_BUCKETS = 32


class BlockKeys(NamedTuple):
    """Says where a family keeps a block's modules. All but `block` are within the block."""

    block: str = "encoder.layer.{}"
    query: str = "attention.self.query"
    key: str = "attention.self.key"
    value: str = "attention.self.value"
    output: str = "attention.output.dense"
    attention_norm: str = "attention.output.LayerNorm"
    expand: str = "intermediate.dense"
    contract: str = "output.dense"
    output_norm: str = "output.LayerNorm"
    attention_scale: str | None = None  # arrays that scale each branch before it is added
    output_scale: str | None = None


@dataclass(frozen=True)
class Family:
    """The settings from which a transformer is built. A row gives the defaults of its class in transformers."""

    prefix: str  # of the backbone's arrays, in a model with a head
    reads: str  # the keys of config.json that change these settings; a later one overrules an earlier
    requires: Mapping[str, Any] = field(default_factory=dict)  # keys that are supported at one value only
    keys: BlockKeys = field(default_factory=BlockKeys)
    depth: int = 12
    width: int = 768
    heads: int = 12
    inner_width: int = 3072
    inner_ratio: float | None = None  # to the width, in place of `inner_width`
    activation: str = "gelu"
    epsilon: float = 1e-12
    norm_first: bool = False
    qkv_bias: bool = True
    relative_bias: str | None = None  # the array that adds to attention's logits by how far apart two tokens are
    pooler: str = "pooler.dense"
    pooler_activation: str = "tanh"
    classifier: str = "classifier"
    # These are for text.
    vocabulary: int = 30522
    positions: int = 512
    segments: int = 0
    pad_id: int | None = None  # where positions count on from it
    # These are for images.
    patch: int | None = None
    image_size: tuple[int, int] = (224, 224)
    takes_any_size: bool = False  # by interpolating its positions
    classifies_mean: bool = False  # the classifier reads the mean of the patches beside the class token

    def configured(self, config: Config) -> "Family":
        """Returns the settings of one model of this family."""
        config.require(**self.requires)
        family = self
        for key in self.reads.split():
            setting, read = SETTINGS[key]
            family = replace(family, **{setting: read(config, key, getattr(family, setting))})
        return replace(family, inner_width=int(family.width * family.inner_ratio)) if family.inner_ratio else family


def _square(config: Config, key: str, default: int) -> int:
    height, width = config.sides(key, (default, default))
    if height != width:
        raise config.error(key, "only square patches are supported")
    return height


# For each key of config.json: the setting that it gives, and how it is read.
SETTINGS: dict[str, tuple[str, Callable[[Config, str, Any], Any]]] = {
    **dict.fromkeys(("num_hidden_layers", "n_layers"), ("depth", Config.count)),
    **dict.fromkeys(("hidden_size", "dim"), ("width", Config.count)),
    **dict.fromkeys(("num_attention_heads", "n_heads"), ("heads", Config.count)),
    **dict.fromkeys(("intermediate_size", "hidden_dim"), ("inner_width", Config.count)),
    **dict.fromkeys(("hidden_act", "activation"), ("activation", partial(Config.choice, known=ACTIVATIONS))),
    "mlp_ratio": ("inner_ratio", Config.get),
    "layer_norm_eps": ("epsilon", Config.get),
    "qkv_bias": ("qkv_bias", Config.get),
    "vocab_size": ("vocabulary", Config.count),
    "max_position_embeddings": ("positions", Config.count),
    "type_vocab_size": ("segments", Config.count),
    "pad_token_id": ("pad_id", Config.get),
    "patch_size": ("patch", _square),
    "image_size": ("image_size", Config.sides),
}
SIZES = "num_hidden_layers hidden_size num_attention_heads"
TOKENS = "vocab_size max_position_embeddings"
TEXT = f"{SIZES} intermediate_size hidden_act layer_norm_eps {TOKENS}"
VISION = f"{SIZES} hidden_act layer_norm_eps qkv_bias patch_size image_size"

BERT = Family(
    "bert",
    reads=f"{TEXT} type_vocab_size",
    requires={"position_embedding_type": "absolute", "is_decoder": False, "add_cross_attention": False},
    segments=2,
)
ROBERTA = replace(
    BERT,
    prefix="roberta",
    reads=f"{BERT.reads} pad_token_id",
    pooler="classifier.dense",
    classifier="classifier.out_proj",
    vocabulary=50265,
    pad_id=1,
)
VIT = Family(
    "vit",
    reads=f"{VISION} intermediate_size",
    keys=BlockKeys(
        query="attention.attention.query",
        key="attention.attention.key",
        value="attention.attention.value",
        attention_norm="layernorm_before",
        output_norm="layernorm_after",
    ),
    norm_first=True,
    patch=16,
)
FAMILIES = {
    "bert": BERT,
    "distilbert": Family(  # its sinusoidal positions are stored as learned ones are
        "distilbert",
        reads=f"n_layers dim n_heads {SIZES} hidden_dim activation {TOKENS}",
        keys=BlockKeys(
            block="transformer.layer.{}",
            query="attention.q_lin",
            key="attention.k_lin",
            value="attention.v_lin",
            output="attention.out_lin",
            attention_norm="sa_layer_norm",
            expand="ffn.lin1",
            contract="ffn.lin2",
            output_norm="output_layer_norm",
        ),
        depth=6,
        pooler="pre_classifier",
        pooler_activation="relu",
    ),
    "mpnet": replace(
        ROBERTA,
        prefix="mpnet",
        reads=TEXT,  # its positions count on from 1, whatever `pad_token_id` says
        requires={**BERT.requires, "relative_attention_num_buckets": RELATIVE_BUCKETS},
        keys=BlockKeys(
            query="attention.attn.q",
            key="attention.attn.k",
            value="attention.attn.v",
            output="attention.attn.o",
            attention_norm="attention.LayerNorm",
        ),
        relative_bias="encoder.relative_attention_bias.weight",
        vocabulary=30527,
        segments=0,
    ),
    "roberta": ROBERTA,
    "xlm-roberta": replace(ROBERTA, vocabulary=30522),
    "vit": VIT,
    "dinov2": replace(
        VIT,
        prefix="dinov2",
        reads=f"{VISION} mlp_ratio",
        requires={"use_swiglu_ffn": False},
        keys=VIT.keys._replace(
            attention_norm="norm1",
            expand="mlp.fc1",
            contract="mlp.fc2",
            output_norm="norm2",
            attention_scale="layer_scale1.lambda1",
            output_scale="layer_scale2.lambda1",
        ),
        inner_ratio=4.0,
        epsilon=1e-6,
        patch=14,
        takes_any_size=True,
        classifies_mean=True,
    ),
}
