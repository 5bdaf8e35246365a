"""ResNet, Wide ResNet and ResNeXt as timm saves them. The name gives the layout, and the arrays give the widths."""

import re
from functools import partial
from importlib.resources import files
from typing import Any

from nexplain_cli.core.model import Model
from nexplain_cli.engine.graph import Ref
from nexplain_cli.errors import located
from nexplain_cli.readers.models.hub.blocks import Blocks
from nexplain_cli.readers.models.hub.config import Config
from nexplain_cli.readers.models.hub.images import image_model
from nexplain_cli.readers.models.hub.published import Labels, Published, distinct
from nexplain_cli.readers.models.hub.residual import Conv, residual_block, stem
from nexplain_cli.readers.models.preprocessors import from_timm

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


def _architecture(config: Config) -> re.Match[str]:
    if not (name := NAME.fullmatch(config.get("architecture", ""))):
        raise config.error(
            "architecture",
            "of timm's models only resnet, wide_resnet and resnext are supported. Export it to ONNX",
        )
    config.require(model_args=None, global_pool="avg")
    return name


def read_timm(published: Published) -> Model:
    config, name = published.config, _architecture(published.config)
    config.asked.update(config.values)  # timm builds a network from its name and `model_args` alone
    # Older configs hold these settings themselves.
    settings = Config(config.name, config.get("pretrained_cfg", dict(config.values)))
    with located(config.name):
        preparation = from_timm(settings.values)
    weights = published.weights("timm_model")
    pooled, channels = partial(_pooled, name), settings.counts("input_size", 3, 224, 224)[0]
    labels = _labels(published, settings, weights.shape("fc.weight", 2)[0]) if "fc.weight" in weights else None
    return image_model(weights, preparation, channels, pooled, labels, "fc")


def _labels(published: Published, settings: Config, count: int) -> Labels:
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


def _pooled(name: re.Match[str], blocks: Blocks, pixels: Ref) -> Ref:
    def conv(key: str, norm: str, kernel: int, stride: int = 1, groups: int = 1) -> Conv:
        return Conv(key, norm, blocks.weights.shape(f"{key}.weight", 4)[0], kernel, stride, groups)

    if name["letter"]:
        first = [conv("conv1.0", "conv1.1", 3, 2), conv("conv1.3", "conv1.4", 3), conv("conv1.6", "bn1", 3)]
    else:
        first = [conv("conv1", "bn1", 7, 2)]
    maps, averages = stem(blocks, pixels, first), name["letter"] in ("d", "t")
    for stage, depth in enumerate(DEPTHS[name["depth"]], 1):
        for number in range(depth):
            stride, within = 2 if number == 0 and stage > 1 else 1, f"layer{stage}.{number}"
            sizes = (
                [(3, stride), (3,)] if name["depth"] in BASIC else [(1,), (3, stride, int(name["groups"] or 1)), (1,)]
            )
            branch = [conv(f"{within}.conv{n}", f"{within}.bn{n}", *each) for n, each in enumerate(sizes, 1)]
            key, norm = (f"{within}.downsample.{place + averages}" for place in (0, 1))
            shortcut = Conv(key, norm, branch[-1].maps, 1, stride)
            maps = residual_block(blocks, maps, branch, shortcut, f"stage{stage}.block{number}", averages)
    return blocks.add("global_average_pool", [maps], "pooling")
