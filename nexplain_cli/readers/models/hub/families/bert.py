"""BERT. Defaults are those of transformers' config classes."""

from nexplain_cli.readers.models.hub.blocks import ACTIVATIONS, BlockKeys, Encoder
from nexplain_cli.readers.models.hub.config import Config
from nexplain_cli.readers.models.hub.text import TextFamily

KEYS = BlockKeys(
    block="encoder.layer.{}",
    query="attention.self.query",
    key="attention.self.key",
    value="attention.self.value",
    output="attention.output.dense",
    attention_norm="attention.output.LayerNorm",
    expand="intermediate.dense",
    contract="output.dense",
    output_norm="output.LayerNorm",
)


def bert_encoder(config: Config, keys: BlockKeys = KEYS) -> Encoder:
    config.require(position_embedding_type="absolute", is_decoder=False, add_cross_attention=False)
    return Encoder(
        keys,
        depth=config.count("num_hidden_layers", 12),
        width=config.count("hidden_size", 768),
        heads=config.count("num_attention_heads", 12),
        inner_width=config.count("intermediate_size", 3072),
        activation=config.choice("hidden_act", "gelu", ACTIVATIONS),
        epsilon=config.get("layer_norm_eps", 1e-12),
    )


def bert(config: Config) -> TextFamily:
    return TextFamily(
        "bert",
        bert_encoder(config),
        vocabulary=config.count("vocab_size", 30522),
        positions=config.count("max_position_embeddings", 512),
        head=("pooler.dense", "tanh", "classifier"),
        segments=config.count("type_vocab_size", 2),
    )
