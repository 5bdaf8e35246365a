"""A vision transformer's first layers: an image's patches as tokens, behind a class token."""

import math

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.graph import Ref
from nexplain_cli.engine.layers.resizing import resize
from nexplain_cli.readers.models.hub.blocks import Blocks
from nexplain_cli.readers.models.hub.config import Config


def patch_side(config: Config, default: int) -> int:
    high, wide = config.sides("patch_size", default)
    if high != wide:
        raise config.error("patch_size", "only square patches are supported")
    return high


def patch_tokens(blocks: Blocks, pixels: Ref, width: int, patch: int, trained_size: tuple[int, int]) -> Ref:
    """Positions that were trained on images of another size are interpolated."""
    weights, key = blocks.weights, "embeddings.patch_embeddings.projection"
    kernels = weights.array(f"{key}.weight", width, blocks.shape_of(pixels)[0], patch, patch)
    maps = blocks.add(
        "conv", [pixels], "patches", weights=kernels, bias=weights.array(f"{key}.bias", width), stride=patch
    )
    grid, trained_grid = blocks.shape_of(maps)[1:], tuple(side // patch for side in trained_size)
    lines = blocks.add("reshape", [maps], "patches.flat", shape=(width, math.prod(grid)))
    tokens = blocks.add("permute", [lines], "patches.tokens", order=(1, 0))
    tokens = blocks.add("pad", [tokens], "tokens", padding=[[1, 0], [0, 0]])
    trained = weights.array("embeddings.position_embeddings", 1, 1 + math.prod(trained_grid), width)[0]
    first = trained[:1] + weights.array("embeddings.cls_token", 1, 1, width)[0]
    offset = np.concatenate([first, _stretched(trained[1:].reshape(*trained_grid, width), grid)])
    return blocks.add("rescale", [tokens], "embeddings", offset=offset)


def _stretched(positions: Array, grid: Shape) -> Array:
    width = positions.shape[-1]
    return resize(positions.shape, shape=(*grid, width), method="cubic").linear(positions[None]).reshape(-1, width)
