"""Many small dense networks trained at once, as batched matrix products."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout

from benchmarks.shared.folders import cached

BATCH = 64


def kept(name: str, make: Callable[[], Any]) -> Any:
    """Tensors that are made on the first run, and read back on later ones."""
    if not (path := cached(f"{name}.pt")).exists():
        torch.save(make(), path)
    return torch.load(path, weights_only=True)


def trained(
    inputs: Tensor,
    labels: Tensor,
    subsets: Tensor,
    widths: Sequence[int],
    seed: int,
    epochs: int = 50,
    drop: float = 0.1,
    weight_decay: float = 0.0,
) -> list[nn.Sequential]:
    """A ReLU classifier for each line of row numbers in `subsets`, by SGD at rate 0.01 with momentum 0.9."""
    torch.manual_seed(seed)
    count, pairs = len(subsets), list(itertools.pairwise(widths))

    def start(fan_in: int, *shape: int) -> Tensor:
        return torch.empty(count, *shape).uniform_(-(fan_in**-0.5), fan_in**-0.5).requires_grad_()  # as nn.Linear

    layers = [(start(fan_in, fan_in, units), start(fan_in, 1, units)) for fan_in, units in pairs]
    optimiser = torch.optim.SGD(itertools.chain(*layers), 0.01, 0.9, weight_decay=weight_decay, fused=True)
    for _ in range(epochs):
        for rows in subsets.gather(1, torch.rand(subsets.shape).argsort(1)).split(BATCH, dim=1):
            values = inputs.index_select(0, rows.flatten()).unflatten(0, rows.shape)
            for place, (weight, bias) in enumerate(layers):
                values = torch.baddbmm(bias, dropout(values.relu(), drop) if place else values, weight)
            optimiser.zero_grad()
            (count * cross_entropy(values.flatten(0, 1), labels[rows].flatten())).backward()
            optimiser.step()

    def network(number: int) -> nn.Sequential:
        model = nn.Sequential(*[layer for pair in pairs for layer in (nn.Linear(*pair), nn.ReLU())][:-1])
        for linear, (weight, bias) in zip(model[::2], layers, strict=True):
            linear.load_state_dict({"weight": weight[number].T, "bias": bias[number, 0]})
        return model.requires_grad_(False)

    return [network(number) for number in range(count)]
