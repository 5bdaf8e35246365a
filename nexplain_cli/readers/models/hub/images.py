"""A published model of images: a vision transformer, or a ResNet (He et al., 2016) as transformers or timm saves it."""

import re
from collections.abc import Sequence
from importlib.resources import files
from typing import Any, NamedTuple

from nexplain_cli.core.model import Model
from nexplain_cli.engine.graph import Ref
from nexplain_cli.errors import located
from nexplain_cli.media.photographs import Preparation
from nexplain_cli.readers.models.hub.builder import ModuleBuilder, TransformerBuilder
from nexplain_cli.readers.models.hub.config import Config
from nexplain_cli.readers.models.hub.family import ACTIVATIONS, Family
from nexplain_cli.readers.models.hub.published import Labels, Published, distinct
from nexplain_cli.readers.models.hub.weights import Weights
from nexplain_cli.readers.models.images import PREPROCESSOR, from_preprocessor, from_timm, unnamed_pixels, with_images

LAST = "classifier.1"
DEPTHS = {
    "10": (1, 1, 1, 1), "14": (1, 1, 1, 1), "18": (2, 2, 2, 2), "26": (2, 2, 2, 2), "34": (3, 4, 6, 3),
    "50": (3, 4, 6, 3), "101": (3, 4, 23, 3), "152": (3, 8, 36, 3), "200": (3, 24, 36, 3),
}  # fmt: skip
BASIC = ("10", "18", "34")
# A letter means a stem of three convolutions; `d` and `t` also average in their shortcuts.
NAME = re.compile(
    rf"(?:wide_)?resnex?t(?P<depth>{'|'.join(DEPTHS)})(?P<letter>[cdst]?)(?:_2|_(?P<groups>[1-9]\d?)x\d+d)?"
)
IMAGENET_CLASSES = 1000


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


def _labels(published: Published, weights: Weights, last: str) -> Labels | None:
    """Returns a classifier's labels, or None for an encoder. `last` is a classifier's last module."""
    classifies = f"{last}.weight" in weights or published.class_name.endswith("ForImageClassification")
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
    builder, labels = TransformerBuilder(weights, family), _labels(published, weights, family.classifier)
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


class Conv(NamedTuple):
    """A convolution with its batch norm, padded by half its kernel."""

    key: str
    norm: str
    maps: int
    kernel: int
    stride: int = 1
    groups: int = 1
    activation: str = "relu"


def _conv_norm(builder: ModuleBuilder, source: Ref, conv: Conv, name: str, activates: bool = True) -> Ref:
    channels = builder.shape_of(source)[0] // conv.groups
    kernels = builder.weights.array(f"{conv.key}.weight", conv.maps, channels, conv.kernel, conv.kernel)
    geometry = {"stride": conv.stride, "padding": conv.kernel // 2, "groups": conv.groups}
    maps = builder.add("conv", [source], f"{name}.conv", weights=kernels, **geometry)
    parts = {"mean": "running_mean", "variance": "running_var", "gain": "weight", "bias": "bias"}
    arrays = {option: builder.weights.array(f"{conv.norm}.{part}", conv.maps) for option, part in parts.items()}
    normed = builder.add("batch_norm", [maps], name, **arrays)
    return builder.activate(conv.activation, normed) if activates else normed


def _stem(builder: ModuleBuilder, maps: Ref, convs: Sequence[Conv]) -> Ref:
    for number, conv in enumerate(convs):
        maps = _conv_norm(builder, maps, conv, f"stem.{number}")
    return builder.add("max_pool", [maps], "stem", size=3, stride=2, padding=1)


def _residual_block(
    builder: ModuleBuilder, source: Ref, branch: Sequence[Conv], shortcut: Conv, name: str, averages: bool = False
) -> Ref:
    """Adds a block, whose `shortcut` is used only where the shape changes.

    If the shortcut `averages`, a pooling takes the place of its stride.
    """
    maps = source
    for number, conv in enumerate(branch):
        maps = _conv_norm(builder, maps, conv, f"{name}.{number}", activates=number < len(branch) - 1)
    if shortcut.stride > 1 or shortcut.maps != builder.shape_of(source)[0]:
        if averages and shortcut.stride > 1:
            source = builder.add("average_pool", [source], f"{name}.shortcut.pool", size=shortcut.stride, ceil=True)
            shortcut = shortcut._replace(stride=1)
        source = _conv_norm(builder, source, shortcut, f"{name}.shortcut", activates=False)
    return builder.activate(branch[-1].activation, builder.add("add", [maps, source], name))


def read_resnet(published: Published) -> Model:
    """Reads a ResNet as transformers saves it."""
    config, preparation, weights = published.config, published_preparation(published), published.weights("resnet")
    builder, labels = ModuleBuilder(weights), _labels(published, weights, LAST)
    vector = _resnet(config, builder, add_pixels(builder, preparation, config.count("num_channels", 3)))
    return with_images(image_model(builder, vector, labels, LAST), preparation)


def _resnet(config: Config, builder: ModuleBuilder, pixels: Ref) -> Ref:
    widths, depths = config.counts("hidden_sizes", 256, 512, 1024, 2048), config.counts("depths", 3, 4, 6, 3)
    if len(widths) != len(depths):
        raise config.error("depths", f"expected one for each of the {len(widths)} 'hidden_sizes'")
    activation = config.choice("hidden_act", "relu", ACTIVATIONS)
    first = _conv("embedder.embedder", config.count("embedding_size", 64), 7, 2)
    maps = _stem(builder, pixels, [first._replace(activation=activation)])
    for stage, (width, depth) in enumerate(zip(widths, depths, strict=True)):
        for number in range(depth):
            stride = 2 if number == 0 and (stage or config.get("downsample_in_first_stage", False)) else 1
            within = f"encoder.stages.{stage}.layers.{number}"
            sizes = enumerate(_branch(config, width, stride))
            *inner, last = (_conv(f"{within}.layer.{n}", *each) for n, each in sizes)
            # Within a block, transformers keeps to ReLU whatever the config says.
            branch = [*inner, last._replace(activation=activation)]
            shortcut = _conv(f"{within}.shortcut", width, 1, stride)
            maps = _residual_block(builder, maps, branch, shortcut, f"stage{stage + 1}.block{number}")
    return builder.add("global_average_pool", [maps], "pooling")


def _branch(config: Config, width: int, stride: int) -> list[tuple[int, int, int]]:
    """Returns the maps, kernel and stride of each convolution in a block."""
    early, late = (stride, 1) if config.get("downsample_in_bottleneck", False) else (1, stride)
    kinds = {
        "basic": [(width, 3, stride), (width, 3, 1)],
        "bottleneck": [(width // 4, 1, early), (width // 4, 3, late), (width, 1, 1)],
    }
    return config.choice("layer_type", "bottleneck", kinds)


def _conv(key: str, maps: int, kernel: int, stride: int) -> Conv:
    return Conv(f"{key}.convolution", f"{key}.normalization", maps, kernel, stride)


def read_timm(published: Published) -> Model:
    """Reads a ResNet, Wide ResNet or ResNeXt of timm's. Its name gives the layers, and its arrays their widths."""
    config = published.config
    if not (name := NAME.fullmatch(config.get("architecture", ""))):
        supported = "of timm's models only resnet, wide_resnet and resnext are supported"
        raise config.error("architecture", f"{supported}. Export it to ONNX")
    config.require(model_args=None, global_pool="avg")
    config.asked.update(config.values)  # timm builds a network from its name and `model_args` alone
    # Older configs hold these settings themselves.
    settings = Config(config.name, config.get("pretrained_cfg", dict(config.values)))
    with located(config.name):
        preparation = from_timm(settings.values)
    weights = published.weights("timm_model")
    builder, channels = ModuleBuilder(weights), settings.counts("input_size", 3, 224, 224)[0]
    labels = _timm_labels(published, settings, weights.shape("fc.weight", 2)[0]) if "fc.weight" in weights else None
    vector = _timm_resnet(name, builder, add_pixels(builder, preparation, channels))
    return with_images(image_model(builder, vector, labels, "fc"), preparation)


def _timm_labels(published: Published, settings: Config, count: int) -> Labels:
    config = published.config
    if config.get("id2label", dict[str, Any]()):
        return published.labels()
    names = [str(name) for name in config.get("label_names", list[Any]())]
    if names and len(names) != count:
        raise config.error("label_names", f"the model has {count:,} classes")
    if not names and count == IMAGENET_CLASSES and "in1k" in settings.get("tag", "in1k"):
        lines = (files("nexplain_cli.readers.models.hub") / "imagenet_classes.txt").read_text("utf-8").splitlines()
        names = [line for line in lines if not line.startswith("#")]
    descriptions = config.get("label_descriptions", dict[str, Any]())
    names = [str(descriptions.get(name, name)) for name in names] or [f"LABEL_{number}" for number in range(count)]
    return Labels(distinct(names), "classifier" if count > 1 else "regression")


def _timm_resnet(name: re.Match[str], builder: ModuleBuilder, pixels: Ref) -> Ref:
    def conv(key: str, norm: str, kernel: int, stride: int = 1, groups: int = 1) -> Conv:
        return Conv(key, norm, builder.weights.shape(f"{key}.weight", 4)[0], kernel, stride, groups)

    if name["letter"]:
        first = [conv("conv1.0", "conv1.1", 3, 2), conv("conv1.3", "conv1.4", 3), conv("conv1.6", "bn1", 3)]
    else:
        first = [conv("conv1", "bn1", 7, 2)]
    maps, averages, groups = _stem(builder, pixels, first), name["letter"] in ("d", "t"), int(name["groups"] or 1)
    for stage, depth in enumerate(DEPTHS[name["depth"]], 1):
        for number in range(depth):
            stride, within = 2 if number == 0 and stage > 1 else 1, f"layer{stage}.{number}"
            sizes = [(3, stride), (3,)] if name["depth"] in BASIC else [(1,), (3, stride, groups), (1,)]
            branch = [conv(f"{within}.conv{n}", f"{within}.bn{n}", *each) for n, each in enumerate(sizes, 1)]
            key, norm = (f"{within}.downsample.{place + averages}" for place in (0, 1))
            shortcut = Conv(key, norm, branch[-1].maps, 1, stride)
            maps = _residual_block(builder, maps, branch, shortcut, f"stage{stage}.block{number}", averages)
    return builder.add("global_average_pool", [maps], "pooling")
