"""The families of transformers. Each is a row: its settings, the keys of its config, and the keys of its arrays."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from nexplain_cli.media.text import Role
from nexplain_cli.readers.models.hub.config import UNSUPPORTED, Config
from nexplain_cli.readers.models.hub.reach import (
    Reach,
    deberta_reach,
    llama_reach,
    mistral_reach,
    modernbert_reach,
    qwen_reach,
)

# From transformers' names to the engine's.
ACTIVATIONS: Mapping[str, str] = {
    **{name: name for name in ("gelu", "quick_gelu", "relu", "relu6", "silu", "mish", "tanh", "sigmoid")},
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh", "gelu_python_tanh"), "gelu_tanh"),
    "gelu_python": "gelu",
    "swish": "silu",
    "hardswish": "hard_swish",
    "linear": "identity",
}
RELATIVE_BUCKETS = 32


class BlockKeys(NamedTuple):
    """Says where a family keeps a block's modules, within `block`. Roles that share a key are stored side by side."""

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
    gate: str | None = None  # whose activation multiplies what `expand` gives
    query_norm: str | None = None
    key_norm: str | None = None


class OuterKeys(NamedTuple):
    """Says where a family of text keeps the modules before and after its blocks."""

    words: str = "embeddings.word_embeddings"
    positions: str | None = "embeddings.position_embeddings"
    segments: str = "embeddings.token_type_embeddings"
    first_norm: str | None = "embeddings.LayerNorm"
    projection: str | None = None  # from embeddings of another width
    last_norm: str | None = None
    head: str | None = None  # a dense layer and a norm, which every head reads through
    spare: tuple[str, ...] = ()  # modules that no output depends on


class PatchKeys(NamedTuple):
    """Says where a family of images keeps the arrays that make its tokens."""

    kernels: str = "embeddings.patch_embeddings.projection.weight"
    bias: str | None = "embeddings.patch_embeddings.projection.bias"
    class_token: str = "embeddings.cls_token"
    positions: str = "embeddings.position_embeddings"
    are_batched: bool = True  # whether the last two have the three axes of a batch of states


@dataclass(frozen=True)
class Family:
    """The settings from which a transformer is built. A row gives the defaults of its class in transformers."""

    prefix: str  # of the backbone's arrays, in a model with a head
    reads: str  # the keys of config.json that change these settings; a later one overrules an earlier
    requires: Mapping[str, Any] = field(default_factory=dict)  # keys that are supported at one value only
    keys: BlockKeys = field(default_factory=BlockKeys)
    outer_keys: OuterKeys = field(default_factory=OuterKeys)
    layout: str = "out-in"  # of the blocks' matrices
    depth: int = 12
    width: int = 768
    heads: int = 12
    key_value_heads: int = 0  # 0 is one for each head
    head_width: int = 0  # 0 is an equal share of the width
    inner_width: int = 3072
    inner_ratio: float | None = None  # to the width, where `inner_width` is 0
    activation: str = "gelu"
    epsilon: float = 1e-12
    norm_first: bool = False
    skips_first_norm: bool = False  # the embeddings' norm serves the first block too
    norm: str = "layer_norm"
    biases: frozenset[str] = frozenset({"qkv", "output", "mlp", "norm", "classifier"})
    causal: bool = False
    reach: Reach = field(default_factory=Reach)
    read_reach: Callable[[Config, int], Reach] | None = None
    relative_bias: str | None = None  # the array that adds to attention's logits by how far apart two tokens are
    pooling: str = "cls"  # what a classifier of text reads: the first token, the last, or the mean
    pooler: str = "pooler.dense"  # or empty for none
    pooler_activation: str = "tanh"
    classifier: str = "classifier"
    # These are for text.
    vocabulary: int = 30522
    positions: int = 512
    segments: int = 0
    embedding_width: int = 0  # 0 is the width
    pad_id: int | None = None  # where positions count on from it
    skipped_id: int = -1  # the padding, if any, which a classifier of the last token looks past
    tied: bool = False  # whether the word embeddings are the unembedding too
    # These are for images.
    patch: int | None = None
    patch_keys: PatchKeys = field(default_factory=PatchKeys)
    image_size: tuple[int, int] = (224, 224)
    takes_any_size: bool = False  # by interpolating its positions
    classifies_mean: bool = False  # the classifier reads the mean of the patches beside the class token

    def configured(self, config: Config) -> "Family":
        """Returns the settings of one model of this family."""
        config.require(is_causal=self.causal, **self.requires)
        family = self
        for key in self.reads.split():
            setting, read = SETTINGS[key]
            family = replace(family, **{setting: read(config, key, getattr(family, setting))})
        if family.embedding_width not in (0, family.width) and not family.outer_keys.projection:
            raise config.error("embedding_size", UNSUPPORTED)
        return replace(
            family,
            embedding_width=family.embedding_width or family.width,
            skipped_id=config.get("pad_token_id", -1) if family.pooling == "last" else -1,
            key_value_heads=family.key_value_heads or family.heads,
            head_width=family.head_width or family.width // family.heads,
            inner_width=family.inner_width or int(family.width * (family.inner_ratio or 0)),
            reach=family.read_reach(config, family.depth) if family.read_reach else family.reach,
        )

    @property
    def takes_positions(self) -> bool:
        """Tells whether positions are an input. A decoder's are, so that it can carry on from cached tokens."""
        return self.outer_keys.positions is not None and (self.causal or self.pad_id is not None)

    @property
    def roles(self) -> tuple[Role, ...]:
        """Returns what each input of a model of text is."""
        is_taken: dict[Role, bool] = {"ids": True, "segments": self.segments > 1, "positions": self.takes_positions}
        return tuple(role for role in is_taken if is_taken[role])


def _size(config: Config, key: str, default: int) -> int:
    """Returns 0, for a size that follows from the others, if the key is null."""
    return config.count(key, 1) if config.raw(key) is not None else 0 if key in config.values else default


def _biased(modules: str, config: Config, key: str, biases: frozenset[str]) -> frozenset[str]:
    named = frozenset(modules.split())
    return biases | named if config.get(key, named <= biases) else biases - named


def _natural(config: Config, key: str, default: int) -> int:
    if (value := config.get(key, default)) < 0:
        raise config.error(key, "expected 0 or more")
    return value


def _with_positions(config: Config, key: str, keys: OuterKeys) -> OuterKeys:
    """Older files of DeBERTa hold a table of positions even where it is not added."""
    return keys if config.get(key, True) else keys._replace(positions=None, spare=(*keys.spare, str(keys.positions)))


def _square(config: Config, key: str, default: int) -> int:
    height, width = config.sides(key, (default, default))
    if height != width:
        raise config.error(key, "only square patches are supported")
    return height


_activation = partial(Config.choice, known=ACTIVATIONS)
# For each key of config.json: the setting that it gives, and how it is read.
SETTINGS: dict[str, tuple[str, Callable[[Config, str, Any], Any]]] = {
    **dict.fromkeys(("num_hidden_layers", "n_layers", "n_layer"), ("depth", Config.count)),
    **dict.fromkeys(("hidden_size", "dim", "n_embd"), ("width", Config.count)),
    **dict.fromkeys(("num_attention_heads", "n_heads", "n_head"), ("heads", Config.count)),
    **dict.fromkeys(("intermediate_size", "hidden_dim"), ("inner_width", Config.count)),
    **dict.fromkeys(
        ("hidden_act", "activation", "activation_function", "hidden_activation"), ("activation", _activation)
    ),
    **dict.fromkeys(("pooler_hidden_act", "classifier_activation"), ("pooler_activation", _activation)),
    "mlp_ratio": ("inner_ratio", Config.get),
    "n_inner": ("inner_width", _size),
    "num_key_value_heads": ("key_value_heads", _size),
    **dict.fromkeys(("head_dim", "attention_head_size"), ("head_width", _size)),
    "embedding_size": ("embedding_width", _size),
    **dict.fromkeys(("layer_norm_eps", "layer_norm_epsilon", "rms_norm_eps", "norm_eps"), ("epsilon", Config.get)),
    "qkv_bias": ("biases", partial(_biased, "qkv")),
    "attention_bias": ("biases", partial(_biased, "qkv output")),
    "mlp_bias": ("biases", partial(_biased, "mlp")),
    "norm_bias": ("biases", partial(_biased, "norm")),
    "classifier_bias": ("biases", partial(_biased, "head")),
    "classifier_pooling": ("pooling", partial(Config.choice, known={"cls": "cls", "mean": "mean"})),
    "position_biased_input": ("outer_keys", _with_positions),
    "tie_word_embeddings": ("tied", Config.get),
    "vocab_size": ("vocabulary", Config.count),
    **dict.fromkeys(("max_position_embeddings", "n_positions"), ("positions", Config.count)),
    "type_vocab_size": ("segments", _natural),
    "pad_token_id": ("pad_id", Config.get),
    "patch_size": ("patch", _square),
    "image_size": ("image_size", Config.sides),
}
SIZES = "num_hidden_layers hidden_size num_attention_heads"
TOKENS = "vocab_size max_position_embeddings"
TEXT = f"{SIZES} intermediate_size hidden_act layer_norm_eps {TOKENS}"
VISION = f"{SIZES} hidden_act layer_norm_eps qkv_bias patch_size image_size"
DECODER = f"{SIZES} intermediate_size hidden_act rms_norm_eps {TOKENS} num_key_value_heads head_dim tie_word_embeddings"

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
LLAMA = Family(
    "model",
    reads=f"{DECODER} attention_bias mlp_bias",
    keys=BlockKeys(
        block="layers.{}",
        query="self_attn.q_proj",
        key="self_attn.k_proj",
        value="self_attn.v_proj",
        output="self_attn.o_proj",
        attention_norm="input_layernorm",
        gate="mlp.gate_proj",
        expand="mlp.up_proj",
        contract="mlp.down_proj",
        output_norm="post_attention_layernorm",
    ),
    outer_keys=OuterKeys("embed_tokens", positions=None, first_norm=None, last_norm="norm"),
    depth=32,
    width=4096,
    heads=32,
    inner_width=11008,
    activation="silu",
    epsilon=1e-6,
    norm_first=True,
    norm="rms_norm",
    biases=frozenset(),
    causal=True,
    read_reach=llama_reach,
    pooling="last",
    pooler="",
    classifier="score",
    vocabulary=32000,
    positions=2048,
)
QWEN2 = replace(
    LLAMA,
    reads=DECODER,
    key_value_heads=32,
    inner_width=22016,
    biases=frozenset({"qkv"}),
    read_reach=qwen_reach,
    vocabulary=151936,
    positions=32768,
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
    "camembert": replace(ROBERTA, vocabulary=30522),
    "electra": replace(
        BERT,
        prefix="electra",
        reads=f"{BERT.reads} embedding_size",
        outer_keys=OuterKeys(
            projection="embeddings_project",
            spare=("discriminator_predictions", "generator_predictions", "generator_lm_head"),
        ),
        width=256,
        heads=4,
        inner_width=1024,
        pooler="classifier.dense",
        pooler_activation="gelu",
        classifier="classifier.out_proj",
        embedding_width=128,
    ),
    "deberta-v2": Family(  # and v3
        "deberta",
        reads=f"{BERT.reads} embedding_size attention_head_size position_biased_input pooler_hidden_act",
        requires={"conv_kernel_size": 0},
        keys=BlockKeys(
            query="attention.self.query_proj", key="attention.self.key_proj", value="attention.self.value_proj"
        ),
        outer_keys=OuterKeys(spare=("lm_predictions", "mask_predictions")),
        depth=24,
        width=1536,
        heads=24,
        inner_width=6144,
        epsilon=1e-7,
        read_reach=deberta_reach,
        pooler_activation="gelu",
        vocabulary=128100,
    ),
    "modernbert": Family(
        "model",
        reads=f"{SIZES} intermediate_size hidden_activation norm_eps {TOKENS} attention_bias mlp_bias norm_bias "
        "classifier_pooling classifier_bias classifier_activation",
        keys=BlockKeys(
            block="layers.{}",
            query="attn.Wqkv",
            key="attn.Wqkv",
            value="attn.Wqkv",
            output="attn.Wo",
            attention_norm="attn_norm",
            gate="mlp.Wi",
            expand="mlp.Wi",
            contract="mlp.Wo",
            output_norm="mlp_norm",
        ),
        outer_keys=OuterKeys(
            "embeddings.tok_embeddings",
            positions=None,
            first_norm="embeddings.norm",
            last_norm="final_norm",
            head="head",
            spare=("decoder",),
        ),
        depth=22,
        inner_width=1152,
        epsilon=1e-5,
        norm_first=True,
        skips_first_norm=True,
        biases=frozenset({"classifier"}),
        read_reach=modernbert_reach,
        pooler="",
        pooler_activation="gelu",
        vocabulary=50368,
        positions=8192,
    ),
    "gpt2": Family(
        "transformer",
        reads=f"n_layer n_embd n_head n_positions {SIZES} {TOKENS} n_inner activation_function layer_norm_epsilon "
        "tie_word_embeddings",
        requires={"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False, "add_cross_attention": False},
        keys=BlockKeys(
            block="h.{}",
            query="attn.c_attn",
            key="attn.c_attn",
            value="attn.c_attn",
            output="attn.c_proj",
            attention_norm="ln_1",
            expand="mlp.c_fc",
            contract="mlp.c_proj",
            output_norm="ln_2",
        ),
        outer_keys=OuterKeys("wte", "wpe", first_norm=None, last_norm="ln_f"),
        layout="in-out",
        inner_width=0,
        inner_ratio=4.0,
        activation="gelu_new",
        epsilon=1e-5,
        norm_first=True,
        biases=BERT.biases - {"classifier"},
        causal=True,
        pooling="last",
        pooler="",
        classifier="score",
        vocabulary=50257,
        positions=1024,
        tied=True,
    ),
    "llama": LLAMA,
    "mistral": replace(
        LLAMA, reads=DECODER, key_value_heads=8, inner_width=14336, read_reach=mistral_reach, positions=131072
    ),
    "qwen2": QWEN2,
    "qwen3": replace(
        QWEN2,
        reads=f"{DECODER} attention_bias",
        keys=LLAMA.keys._replace(query_norm="self_attn.q_norm", key_norm="self_attn.k_norm"),
        head_width=128,
        biases=frozenset(),
    ),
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
        inner_width=0,
        inner_ratio=4.0,
        epsilon=1e-6,
        patch=14,
        takes_any_size=True,
        classifies_mean=True,
    ),
}
