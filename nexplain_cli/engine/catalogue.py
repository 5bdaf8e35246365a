"""Every type of layer that a file can describe. A type's keyword arguments are its keys in a YAML model."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli.engine.arrays import Shape
from nexplain_cli.engine.layer import Layer
from nexplain_cli.engine.layers import (
    activations,
    arithmetic,
    attention,
    convolution,
    dense,
    discrete,
    normalisation,
    pooling,
    rearrange,
    recurrent,
    resizing,
)
from nexplain_cli.engine.parameter import Parameter
from nexplain_cli.errors import InputError, counted

TYPES: dict[str, Callable[..., Layer]] = {
    "dense": dense.dense,
    "conv": convolution.conv,
    "conv_transpose": convolution.conv_transpose,
    "max_pool": pooling.max_pool,
    "average_pool": pooling.average_pool,
    "global_max_pool": pooling.global_max_pool,
    "global_average_pool": pooling.global_average_pool,
    "sum": pooling.sum_,
    "batch_norm": normalisation.batch_norm,
    "layer_norm": normalisation.layer_norm,
    "rms_norm": normalisation.rms_norm,
    "l2_norm": normalisation.l2_norm,
    "group_norm": normalisation.group_norm,
    "prelu": activations.prelu,
    "rescale": arithmetic.rescale,
    "add": arithmetic.add,
    "where": arithmetic.where,
    "multiply": arithmetic.multiply,
    "divide": arithmetic.divide,
    "matmul": arithmetic.matmul,
    "attention": attention.attention,
    **{kind: partial(recurrent.recurrent_layer, kind) for kind in recurrent.GATES},
    "concatenate": rearrange.concatenate,
    "reshape": rearrange.reshape,
    "flatten": rearrange.flatten,
    "permute": rearrange.permute,
    "slice": rearrange.slice_,
    "take": rearrange.take,
    "pad": rearrange.pad,
    "resize": resizing.resize,
    "repeat": rearrange.repeat,
    "constant": discrete.constant,
    "embedding": discrete.embedding,
    "lookup": discrete.lookup,
    "interpolate": discrete.interpolate,
    "bins": discrete.bins,
    "logic": discrete.logic,
    "arg_max": discrete.arg_max,
}


class Recipe(NamedTuple):
    """How a layer was made, which is all that `convert` needs to write it."""

    type: str
    options: Mapping[str, Any]

    @classmethod
    def of(cls, layer_type: str, options: Mapping[str, Any]) -> "Recipe":
        """An array that is given for a trained option becomes a parameter of its own."""
        trained = trained_options(layer_type)
        given = {
            key: Parameter(value) if key in trained and isinstance(value, np.ndarray) else value
            for key, value in options.items()
            if value is not None
        }
        return cls(layer_type, given)

    def make(self, shapes: Sequence[Shape]) -> Layer:
        kinds = [argument.kind for argument in _arguments(self.type)]
        wanted = kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD)
        if len(shapes) < wanted or (len(shapes) > wanted and inspect.Parameter.VAR_POSITIONAL not in kinds):
            raise InputError(f"{self.type} reads {counted(wanted, 'input')}, not {len(shapes)}. Check 'inputs'.")
        return TYPES[self.type](*shapes, **self.options)


def options_of(layer_type: str) -> dict[str, bool]:
    """Returns each option's name, and whether it is required."""
    return {each.name: each.default is each.empty for each in _arguments(layer_type) if each.kind == each.KEYWORD_ONLY}


def trained_options(layer_type: str) -> list[str]:
    return [each.name for each in _arguments(layer_type) if each.annotation in (Parameter, Parameter | None)]


@cache
def _arguments(layer_type: str) -> tuple[inspect.Parameter, ...]:
    return tuple(inspect.signature(TYPES[layer_type]).parameters.values())
