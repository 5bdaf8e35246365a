"""What the families of image models share: pixels in, a pooled vector, and a classifier's last layer."""

from collections.abc import Callable

from nexplain_cli.core.model import Model
from nexplain_cli.engine.graph import Ref
from nexplain_cli.errors import located
from nexplain_cli.media.photographs import Preparation
from nexplain_cli.readers.models.hub.blocks import Blocks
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
    """`last` is a classifier's last module. None for an encoder."""
    classifies = published.classifies("ForImageClassification", f"{last}.weight" in weights)
    return published.labels() if classifies else None


def image_model(
    weights: Weights,
    preparation: Preparation,
    channels: int,
    pooled: Callable[[Blocks, Ref], Ref],
    labels: Labels | None,
    last: str,
    patch: int | None = None,
) -> Model:
    """`pooled` adds the layers from the pixels to one vector."""
    assert preparation.size is not None
    blocks, shape = Blocks(weights), (channels, *preparation.size)
    vector = pooled(blocks, blocks.input("pixel_values", shape))
    outputs = (
        {"logits": blocks.dense(vector, last, len(labels.names), "classifier")} if labels else {"embedding": vector}
    )
    model = Model.of(blocks.build(outputs), unnamed_pixels(shape))
    model = (
        model.with_head(declared_task=labels.task, output_names=labels.names)
        if labels
        else model.with_head(declared_task="encoder")
    )
    return with_images(model, preparation, patch)
