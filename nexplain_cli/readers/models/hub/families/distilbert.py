"""DistilBERT. Sinusoidal positions are stored as learned ones are."""

from nexplain_cli.readers.models.hub.blocks import ACTIVATIONS, BlockKeys, Encoder
from nexplain_cli.readers.models.hub.config import Config
from nexplain_cli.readers.models.hub.text import TextFamily

KEYS = BlockKeys(
    block="transformer.layer.{}",
    query="attention.q_lin",
    key="attention.k_lin",
    value="attention.v_lin",
    output="attention.out_lin",
    attention_norm="sa_layer_norm",
    expand="ffn.lin1",
    contract="ffn.lin2",
    output_norm="output_layer_norm",
)


def distilbert(config: Config) -> TextFamily:
    encoder = Encoder(
        KEYS,
        depth=config.count("num_hidden_layers", config.count("n_layers", 6)),
        width=config.count("hidden_size", config.count("dim", 768)),
        heads=config.count("num_attention_heads", config.count("n_heads", 12)),
        inner_width=config.count("hidden_dim", 3072),
        activation=config.choice("activation", "gelu", ACTIVATIONS),
        epsilon=1e-12,
    )
    return TextFamily(
        "distilbert",
        encoder,
        vocabulary=config.count("vocab_size", 30522),
        positions=config.count("max_position_embeddings", 512),
        head=("pre_classifier", "relu", "classifier"),
    )
