"""The layers of a residual network (He et al., 2016), wherever a family keeps their arrays."""

from collections.abc import Sequence
from typing import NamedTuple

from nexplain_cli.engine.graph import Ref
from nexplain_cli.readers.models.hub.blocks import Blocks


class Conv(NamedTuple):
    """A convolution with its batch norm, padded by half its kernel."""

    key: str
    norm: str
    maps: int
    kernel: int
    stride: int = 1
    groups: int = 1
    activation: str = "relu"


def convolved(blocks: Blocks, source: Ref, conv: Conv, name: str, activates: bool = True) -> Ref:
    channels = blocks.shape_of(source)[0] // conv.groups
    kernels = blocks.weights.array(f"{conv.key}.weight", conv.maps, channels, conv.kernel, conv.kernel)
    geometry = {"stride": conv.stride, "padding": conv.kernel // 2, "groups": conv.groups}
    maps = blocks.add("conv", [source], f"{name}.conv", weights=kernels, **geometry)
    parts = {"mean": "running_mean", "variance": "running_var", "gain": "weight", "bias": "bias"}
    arrays = {option: blocks.weights.array(f"{conv.norm}.{part}", conv.maps) for option, part in parts.items()}
    return blocks.activate(
        conv.activation if activates else "identity", blocks.add("batch_norm", [maps], name, **arrays)
    )


def stem(blocks: Blocks, maps: Ref, convs: Sequence[Conv]) -> Ref:
    for number, conv in enumerate(convs):
        maps = convolved(blocks, maps, conv, f"stem.{number}")
    return blocks.add("max_pool", [maps], "stem", size=3, stride=2, padding=1)


def residual_block(
    blocks: Blocks, source: Ref, branch: Sequence[Conv], shortcut: Conv, name: str, averages: bool = False
) -> Ref:
    """`shortcut` is used only where the shape changes. If it `averages`, a pooling takes the place of its stride."""
    maps = source
    for number, conv in enumerate(branch):
        maps = convolved(blocks, maps, conv, f"{name}.{number}", activates=number < len(branch) - 1)
    if shortcut.stride > 1 or shortcut.maps != blocks.shape_of(source)[0]:
        if averages and shortcut.stride > 1:
            source = blocks.add("average_pool", [source], f"{name}.shortcut.pool", size=shortcut.stride, ceil=True)
            shortcut = shortcut._replace(stride=1)
        source = convolved(blocks, source, shortcut, f"{name}.shortcut", activates=False)
    return blocks.activate(branch[-1].activation, blocks.add("add", [maps, source], name))
