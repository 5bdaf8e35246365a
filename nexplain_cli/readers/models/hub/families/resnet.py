"""ResNet as transformers saves it."""

from functools import partial

from nexplain_cli.core.model import Model
from nexplain_cli.engine.graph import Ref
from nexplain_cli.readers.models.hub.blocks import ACTIVATIONS, Blocks
from nexplain_cli.readers.models.hub.config import Config
from nexplain_cli.readers.models.hub.images import image_model, published_labels, published_preparation
from nexplain_cli.readers.models.hub.published import Published
from nexplain_cli.readers.models.hub.residual import Conv, residual_block, stem

LAST = "classifier.1"


def read_resnet(published: Published) -> Model:
    config, weights = published.config, published.weights("resnet")
    labels, channels = published_labels(published, weights, LAST), config.count("num_channels", 3)
    return image_model(weights, published_preparation(published), channels, partial(_pooled, config), labels, LAST)


def _pooled(config: Config, blocks: Blocks, pixels: Ref) -> Ref:
    widths, depths = config.counts("hidden_sizes", 256, 512, 1024, 2048), config.counts("depths", 3, 4, 6, 3)
    if len(widths) != len(depths):
        raise config.error("depths", f"expected one for each of the {len(widths)} 'hidden_sizes'")
    activation = config.choice("hidden_act", "relu", ACTIVATIONS)
    first = _conv("embedder.embedder", config.count("embedding_size", 64), 7, 2)
    maps = stem(blocks, pixels, [first._replace(activation=activation)])
    for stage, (width, depth) in enumerate(zip(widths, depths, strict=True)):
        for number in range(depth):
            stride = 2 if number == 0 and (stage or config.get("downsample_in_first_stage", False)) else 1
            within = f"encoder.stages.{stage}.layers.{number}"
            *inner, last = (
                _conv(f"{within}.layer.{n}", *sizes) for n, sizes in enumerate(_branch(config, width, stride))
            )
            # Within a block, transformers keeps to ReLU whatever the config says.
            branch = [*inner, last._replace(activation=activation)]
            shortcut = _conv(f"{within}.shortcut", width, 1, stride)
            maps = residual_block(blocks, maps, branch, shortcut, f"stage{stage + 1}.block{number}")
    return blocks.add("global_average_pool", [maps], "pooling")


def _branch(config: Config, width: int, stride: int) -> list[tuple[int, int, int]]:
    """Each convolution's maps, kernel and stride."""
    early, late = (stride, 1) if config.get("downsample_in_bottleneck", False) else (1, stride)
    kinds = {
        "basic": [(width, 3, stride), (width, 3, 1)],
        "bottleneck": [(width // 4, 1, early), (width // 4, 3, late), (width, 1, 1)],
    }
    return config.choice("layer_type", "bottleneck", kinds)


def _conv(key: str, maps: int, kernel: int, stride: int) -> Conv:
    return Conv(f"{key}.convolution", f"{key}.normalization", maps, kernel, stride)
