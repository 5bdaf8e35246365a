"""Group norm, which with a group for each channel is instance norm."""

from dataclasses import dataclass

import numpy as np

from nexplain_cli.engine.arrays import Shape
from nexplain_cli.engine.layer import Layer
from nexplain_cli.engine.layers.composite import Composite, Parts, Value
from nexplain_cli.engine.layers.normalisation import batch_norm, layer_norm
from nexplain_cli.engine.layers.rearrange import permute, reshape
from nexplain_cli.engine.parameter import Parameter
from nexplain_cli.errors import InputError


@dataclass(frozen=True, eq=False)
class GroupNorm(Composite):
    steps: tuple[Layer, ...]

    def unroll(self, parts: Parts, first: Value, **others: Value) -> Value:
        for step in self.steps:
            first = parts.reuse(step, first)
        return first


def group_norm(
    input_shape: Shape,
    *,
    groups: int,
    gain: Parameter | None = None,
    bias: Parameter | None = None,
    epsilon: float = 1e-5,
    channels: str = "first",
) -> GroupNorm:
    count = input_shape[0 if channels == "first" else -1]
    if groups < 1 or count % groups:
        raise InputError(f"its {count} channels do not divide into {groups} groups. Check 'groups' and 'channels'.")
    steps: list[Layer]
    if channels == "first":
        steps = [grouped := reshape(input_shape, shape=(groups, -1)), layer_norm(grouped.shape, epsilon=epsilon)]
    else:
        grouped = reshape(input_shape, shape=(-1, groups, count // groups))
        turned = permute(grouped.shape, order=(1, 0, 2))
        norm = layer_norm(turned.shape, epsilon=epsilon, axes=(1, 2))
        steps = [grouped, turned, norm, permute(turned.shape, order=(1, 0, 2))]
    steps.append(reshape(grouped.shape, shape=input_shape))
    if trained := gain or bias:  # a batch norm of unit statistics is just a gain and a bias for each channel
        ones = np.ones(count, trained.array.dtype)
        steps.append(
            batch_norm(input_shape, mean=0 * ones, variance=ones, gain=gain, bias=bias, epsilon=0, channels=channels)
        )
    return GroupNorm("group_norm", input_shape, (), (gain, bias), tuple(steps))
