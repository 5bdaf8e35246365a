"""DINOv2 (Oquab et al., 2024): a ViT that scales each branch, and takes images of any size."""

from nexplain_cli.core.model import Model
from nexplain_cli.engine.graph import Ref
from nexplain_cli.readers.models.hub.blocks import Blocks
from nexplain_cli.readers.models.hub.families import vit
from nexplain_cli.readers.models.hub.images import image_model, published_labels, published_preparation
from nexplain_cli.readers.models.hub.patches import patch_side, patch_tokens
from nexplain_cli.readers.models.hub.published import Published

KEYS = vit.KEYS._replace(
    attention_norm="norm1",
    expand="mlp.fc1",
    contract="mlp.fc2",
    output_norm="norm2",
    attention_scale="layer_scale1.lambda1",
    output_scale="layer_scale2.lambda1",
)


def read_dinov2(published: Published) -> Model:
    published.config.require(use_swiglu_ffn=False)
    config, weights = published.config, published.weights("dinov2")
    inner_width = int(config.count("hidden_size", 768) * config.get("mlp_ratio", 4.0))
    encoder, patch = vit.vit_encoder(config, KEYS, inner_width, 1e-6), patch_side(config, 14)
    labels, preparation = published_labels(published, weights, "classifier"), published_preparation(published)

    def pooled(blocks: Blocks, pixels: Ref) -> Ref:
        tokens = patch_tokens(blocks, pixels, encoder.width, patch, config.sides("image_size", 224))
        states = blocks.encoder(tokens, encoder, first_only=not labels)
        if not labels:
            return blocks.layer_norm(blocks.first_token(states), "layernorm", encoder.epsilon, "pooling")
        states = blocks.layer_norm(states, "layernorm", encoder.epsilon, "norm")
        patches = blocks.add("slice", [states], "patch_states", start=1, axis=0)
        mean = blocks.add("global_average_pool", [patches], "patch_mean", axes=[0])
        return blocks.add("concatenate", [blocks.first_token(states), mean], "pooling")

    return image_model(weights, preparation, config.count("num_channels", 3), pooled, labels, "classifier", patch)
