"""CLIP: an encoder of images, whose partner is an encoder of texts into the same space."""

import math
from dataclasses import replace
from functools import partial

from nexplain_cli.core.model import Model, Partner
from nexplain_cli.errors import InputError, quoted
from nexplain_cli.readers.models.hub.builder import TransformerBuilder
from nexplain_cli.readers.models.hub.config import Config
from nexplain_cli.readers.models.hub.families import SIZES, TEXT
from nexplain_cli.readers.models.hub.family import BlockKeys, Family, OuterKeys, PatchKeys
from nexplain_cli.readers.models.hub.images import add_pixels, image_model, published_preparation
from nexplain_cli.readers.models.hub.published import Published
from nexplain_cli.readers.models.hub.sentences import Sentences
from nexplain_cli.readers.models.hub.text import SHOWN_LENGTH
from nexplain_cli.readers.models.hub.tokenizers import fitting_tokenizer
from nexplain_cli.readers.models.hub.weights import Weights
from nexplain_cli.readers.models.images import with_images
from nexplain_cli.readers.models.imported import imported_model
from nexplain_cli.readers.models.tokenizer import with_tokenizer

END_ID = 49407
OLD_END_ID = 2  # Older configs name it in error, and transformers then takes a text's highest id for its end.
KEYS = BlockKeys(
    block="text_model.encoder.layers.{}",
    query="self_attn.q_proj",
    key="self_attn.k_proj",
    value="self_attn.v_proj",
    output="self_attn.out_proj",
    attention_norm="layer_norm1",
    expand="mlp.fc1",
    contract="mlp.fc2",
    output_norm="layer_norm2",
)
TEXT_TOWER = Family(
    "clip",
    reads=TEXT,
    keys=KEYS,
    outer_keys=OuterKeys(
        words="text_model.embeddings.token_embedding",
        positions="text_model.embeddings.position_embedding",
        first_norm=None,
        last_norm="text_model.final_layer_norm",
    ),
    width=512,
    heads=8,
    inner_width=2048,
    activation="quick_gelu",
    epsilon=1e-5,
    norm_first=True,
    causal=True,
    vocabulary=49408,
    positions=77,
)
IMAGE_TOWER = Family(
    "clip",
    reads=f"{SIZES} intermediate_size hidden_act layer_norm_eps patch_size image_size",
    keys=KEYS._replace(block="vision_model.encoder.layers.{}"),
    outer_keys=OuterKeys(last_norm="vision_model.post_layernorm"),
    patch_keys=PatchKeys(
        kernels="vision_model.embeddings.patch_embedding.weight",
        bias=None,
        class_token="vision_model.embeddings.class_embedding",
        positions="vision_model.embeddings.position_embedding.weight",
        are_batched=False,
    ),
    activation="quick_gelu",
    epsilon=1e-5,
    norm_first=True,
    patch=32,
)


def read_clip(published: Published) -> Model:
    if "For" in (name := published.class_name):
        raise InputError(f"its head, {quoted(name)}, is not supported. Give a CLIPModel, with both of its towers.")
    text, vision = (_tower_config(published.config, key) for key in ("text_config", "vision_config"))
    of_texts, of_images = TEXT_TOWER.configured(text), IMAGE_TOWER.configured(vision)
    preparation = published_preparation(published)
    if preparation.size != of_images.image_size:
        raise vision.error("image_size", f"its processor makes images of {list(preparation.size or ())}")
    tokenizer = fitting_tokenizer(published, Sentences(), of_texts.vocabulary)
    if (end_id := text.get("eos_token_id", END_ID)) not in (OLD_END_ID, *tokenizer.backend.encode("").ids[-1:]):
        raise text.error("eos_token_id", "its tokenizer ends a text with another, so all texts would be alike")
    weights, units = published.weights(of_texts.prefix), published.config.count("projection_dim", 512)

    builder = TransformerBuilder(weights, of_images)
    states = builder.patch_embeddings(add_pixels(builder, preparation, vision.count("num_channels", 3)))
    states = builder.blocks(builder.norm(states, "vision_model.pre_layrnorm", "first_norm"), first_only=True)
    vector = builder.dense(builder.first_token(states), "visual_projection", units, "projection", has_bias=False)
    images = with_images(image_model(builder, vector, None, ""), preparation, of_images.patch)

    resize, longest = partial(_text_tower, weights, of_texts, units), min(tokenizer.longest, of_texts.positions)
    settings = {**tokenizer.settings, "roles": (*of_texts.roles, "end"), "fewest": 1}
    settings["end_id"] = None if end_id == OLD_END_ID else end_id
    texts = with_tokenizer(resize(min(SHOWN_LENGTH, longest)), tokenizer.backend, resize, longest, **settings)
    scale = math.exp(weights.array("logit_scale").item())
    partner = Partner(replace(texts, similarity="cosine").checked().in_dtype("float32"), scale)
    return replace(images, similarity="cosine", partner=partner, assumptions=tokenizer.notices)


def _tower_config(config: Config, key: str) -> Config:
    """Older configs hold a tower's settings twice, and the second copy overrules all of the first."""
    first, second = config.within(key), config.within(f"{key}_dict")
    return first if config.raw(f"{key}_dict") is None else second


def _text_tower(weights: Weights, family: Family, units: int, length: int) -> Model:
    """Returns the encoder for texts of exactly this many tokens. It reads the state of the one that `end` marks."""
    builder = TransformerBuilder(weights, family)
    states = builder.blocks(builder.token_embeddings(length))
    marks = builder.add("reshape", [builder.input("end", (length,))], "end_token.marks", shape=(1, length))
    state = builder.add("flatten", [builder.add("matmul", [marks, states], "end_token.state")], "end_token")
    vector = builder.dense(state, "text_projection", units, "projection", has_bias=False)
    return imported_model(builder, {"embedding": vector}, ["end"]).with_head(declared_task="encoder")
