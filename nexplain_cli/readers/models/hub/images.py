"""A published model of images: its processor's settings, its head, and the vision transformers."""

from nexplain_cli.core.model import Model
from nexplain_cli.engine.graph import Ref
from nexplain_cli.errors import located
from nexplain_cli.media.photographs import Preparation
from nexplain_cli.readers.models.hub.builder import ModuleBuilder, TransformerBuilder
from nexplain_cli.readers.models.hub.family import ACTIVATIONS, Family
from nexplain_cli.readers.models.hub.published import Labels, Published
from nexplain_cli.readers.models.hub.weights import Weights
from nexplain_cli.readers.models.images import unnamed_pixels, with_images
from nexplain_cli.readers.models.preprocessors import PREPROCESSOR, from_preprocessor


def published_preparation(published: Published) -> Preparation:
    repository, name = published.repository, published.folder + PREPROCESSOR
    # A processor of images and text keeps these settings in its own file, which transformers reads first.
    if values := repository.config(joint := f"{published.folder}processor_config.json").values.get("image_processor"):
        name = joint
    elif repository.find(name):
        values = repository.config(name).values
    else:
        raise repository.lacks(name, "It says how images are prepared: save the image processor beside the model.")
    with located(name):
        return from_preprocessor(values, published.config.values)


def published_labels(published: Published, weights: Weights, last: str) -> Labels | None:
    """Returns a classifier's labels, or None for an encoder. `last` is a classifier's last module."""
    classifies = published.classifies("ForImageClassification", f"{last}.weight" in weights)
    return published.labels() if classifies else None


def add_pixels(builder: ModuleBuilder, preparation: Preparation, channels: int) -> Ref:
    assert preparation.size is not None
    return builder.input("pixel_values", (channels, *preparation.size))


def image_model(builder: ModuleBuilder, vector: Ref, labels: Labels | None, last: str) -> Model:
    """Returns the encoder that ends in this vector or, given labels, the classifier whose last module reads it."""
    output = builder.dense(vector, last, len(labels.names), "classifier") if labels else vector
    graph = builder.build({"logits" if labels else "embedding": output})
    model = Model.of(graph, unnamed_pixels(graph.input_shape))
    return model.with_head(declared_task=labels.task if labels else "encoder", output_names=labels and labels.names)


def read_vision_transformer(family: Family, published: Published) -> Model:
    config, preparation, weights = published.config, published_preparation(published), published.weights(family.prefix)
    if not family.takes_any_size and preparation.size not in (None, family.image_size):
        raise config.error("image_size", f"its processor makes images of {list(preparation.size or ())}")
    builder, labels = TransformerBuilder(weights, family), published_labels(published, weights, family.classifier)
    states = builder.patch_embeddings(add_pixels(builder, preparation, config.count("num_channels", 3)))
    if labels and family.classifies_mean:
        states = builder.norm(builder.blocks(states), "layernorm", "norm")
        patches = builder.add("slice", [states], "patch_states", start=1, axis=0)
        mean = builder.add("global_average_pool", [patches], "patch_mean", axes=[0])
        vector = builder.add("concatenate", [builder.first_token(states), mean], "pooling")
    else:
        vector = builder.norm(builder.first_token(builder.blocks(states, first_only=True)), "layernorm", "pooling")
    if not labels and f"{family.pooler}.weight" in weights:
        activation = config.choice("pooler_act", family.pooler_activation, ACTIVATIONS)
        units = config.count("pooler_output_size", family.width)
        vector = builder.dense(vector, family.pooler, units, "pooler", activation)
    return with_images(image_model(builder, vector, labels, family.classifier), preparation, family.patch)
