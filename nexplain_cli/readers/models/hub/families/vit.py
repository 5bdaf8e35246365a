"""ViT (Dosovitskiy et al., 2021)."""

from nexplain_cli.core.model import Model
from nexplain_cli.engine.graph import Ref
from nexplain_cli.readers.models.hub.blocks import ACTIVATIONS, BlockKeys, Blocks, Encoder
from nexplain_cli.readers.models.hub.config import Config
from nexplain_cli.readers.models.hub.images import image_model, published_labels, published_preparation
from nexplain_cli.readers.models.hub.patches import patch_side, patch_tokens
from nexplain_cli.readers.models.hub.published import Published

KEYS = BlockKeys(
    block="encoder.layer.{}",
    query="attention.attention.query",
    key="attention.attention.key",
    value="attention.attention.value",
    output="attention.output.dense",
    attention_norm="layernorm_before",
    expand="intermediate.dense",
    contract="output.dense",
    output_norm="layernorm_after",
)


def vit_encoder(config: Config, keys: BlockKeys, inner_width: int, default_epsilon: float) -> Encoder:
    return Encoder(
        keys,
        depth=config.count("num_hidden_layers", 12),
        width=config.count("hidden_size", 768),
        heads=config.count("num_attention_heads", 12),
        inner_width=inner_width,
        activation=config.choice("hidden_act", "gelu", ACTIVATIONS),
        epsilon=config.get("layer_norm_eps", default_epsilon),
        norm_first=True,
        biased_projections=config.get("qkv_bias", True),
    )


def read_vit(published: Published) -> Model:
    config, weights = published.config, published.weights("vit")
    encoder, patch = vit_encoder(config, KEYS, config.count("intermediate_size", 3072), 1e-12), patch_side(config, 16)
    labels, preparation = published_labels(published, weights, "classifier"), published_preparation(published)
    size = config.sides("image_size", 224)
    if preparation.size not in (None, size):
        raise config.error("image_size", f"its processor makes images of {list(preparation.size or ())}")

    def pooled(blocks: Blocks, pixels: Ref) -> Ref:
        states = blocks.encoder(patch_tokens(blocks, pixels, encoder.width, patch, size), encoder, first_only=True)
        first = blocks.layer_norm(blocks.first_token(states), "layernorm", encoder.epsilon, "pooling")
        if labels or "pooler.dense.weight" not in weights:
            return first
        units, activation = (
            config.count("pooler_output_size", encoder.width),
            config.choice("pooler_act", "tanh", ACTIVATIONS),
        )
        return blocks.dense(first, "pooler.dense", units, "pooler", activation)

    return image_model(weights, preparation, config.count("num_channels", 3), pooled, labels, "classifier", patch)
