"""Every type of layer that a file can describe. A type's keyword arguments are its keys in a YAML model."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from nexplain_cli.engine import convolution, dense, merges, normalisation, pooling, rearrange, rescale
from nexplain_cli.engine.layer import Layer, Shape
from nexplain_cli.errors import InputError, counted

TYPES: dict[str, Callable[..., Layer]] = {
    "dense": dense.dense,
    "conv": convolution.conv,
    "conv_transpose": convolution.conv_transpose,
    "max_pool": pooling.max_pool,
    "average_pool": pooling.average_pool,
    "global_max_pool": pooling.global_max_pool,
    "global_average_pool": pooling.global_average_pool,
    "batch_norm": normalisation.batch_norm,
    "layer_norm": normalisation.layer_norm,
    "rescale": rescale.rescale,
    "add": merges.add,
    "multiply": merges.multiply,
    "concatenate": merges.concatenate,
    "reshape": rearrange.reshape,
    "flatten": rearrange.flatten,
    "permute": rearrange.permute,
    "slice": rearrange.slice_,
    "pad": rearrange.pad,
    "repeat": rearrange.repeat,
}


class Recipe(NamedTuple):
    """How a layer was made, which is all that `convert` needs to write it."""

    type: str
    options: Mapping[str, Any]

    def make(self, shapes: Sequence[Shape]) -> Layer:
        parameters = inspect.signature(TYPES[self.type]).parameters.values()
        wanted = sum(parameter.kind == parameter.POSITIONAL_OR_KEYWORD for parameter in parameters)
        if wanted and wanted != len(shapes):
            raise InputError(f"{self.type} reads {counted(wanted, 'input')}, not {len(shapes)}. Check 'inputs'.")
        return TYPES[self.type](*shapes, **self.options)


def options_of(layer_type: str) -> dict[str, bool]:
    """Each option's name, and whether it is required."""
    parameters = inspect.signature(TYPES[layer_type]).parameters.values()
    return {option.name: option.default is option.empty for option in parameters if option.kind == option.KEYWORD_ONLY}
