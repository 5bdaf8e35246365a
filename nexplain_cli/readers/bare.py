"""Bare weights: arrays with no record of the activations, and sometimes none of the orientation."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.engine.activations import activation_layer
from nexplain_cli.engine.dense import Dense
from nexplain_cli.engine.layer import Array
from nexplain_cli.engine.network import NetworkBuilder
from nexplain_cli.errors import InputError, choose, located, quoted
from nexplain_cli.readers.bare_keys import Module, group_arrays, natural_order

LAYOUTS = ("in-out", "out-in")


@dataclass(frozen=True)
class Hints:
    """What the user says of bare weights."""

    activation: str | None = None
    output_activation: str | None = None
    layout: str | None = None

    def over(self, other: "Hints") -> "Hints":
        return replace(other, **{key: value for key, value in vars(self).items() if value is not None})

    def refuse(self) -> None:
        """For a file that describes its own layers."""
        for key, value in vars(self).items():
            if value is not None:
                raise InputError(
                    f"--{key.replace('_', '-')} is for bare weights, and this file describes its own layers. "
                    "Leave the option out."
                )


def model_from_arrays(arrays: Mapping[str, Array], hints: Hints) -> Model:
    modules = group_arrays(arrays)
    if len({tuple(word for word in module.order if isinstance(word, str)) for module in modules}) == 1:
        modules.sort(key=lambda module: natural_order(" ".join(map(str, module.order))))
    layout, notices = _layout(modules, hints)
    model = model_from_modules(modules, replace(hints, layout=layout))
    return replace(model, assumptions=(*model.assumptions, *notices))


def model_from_modules(modules: Sequence[Module], hints: Hints) -> Model:
    layout = choose("layout", hints.layout or "in-out", LAYOUTS)
    hidden, final = hints.activation or "relu", hints.output_activation or "identity"
    builder = NetworkBuilder((len(_matrix(modules[0], layout)),))
    for module in modules:
        with located(f"layer {quoted(module.key)}"):
            layer = Dense(builder.shape_of(builder.last), _matrix(module, layout), module.arrays.get("bias"))
            value = builder.add(layer, [builder.last], module.name)
        builder.activate(final if module is modules[-1] else hidden, value)
    assumed = []
    if hints.activation is None and len(modules) > 1:
        assumed.append("relu in the hidden layers (set --activation)")
    if hints.output_activation is None:
        assumed.append("identity at the output (set --output-activation)")
    return replace(
        Model.of(builder.build()),
        assumptions=(f"The file does not say, so assuming {' and '.join(assumed)}.",) if assumed else (),
        assumed_activations=bool(assumed),
        settings={"activation": _spelt(hidden), "output_activation": _spelt(final), "layout": layout},
    )


def _spelt(activation: str) -> str:
    layer = activation_layer(activation, (1,))
    return layer.kind if layer else "identity"


def _matrix(module: Module, layout: str) -> Array:
    weights = module.arrays["weights"]
    if weights.ndim > 2:
        raise InputError(
            f"{quoted(module.key)} has shape {list(weights.shape)}, and bare weights do not record a "
            "convolution's stride and padding. Export the model as ONNX or .keras."
        )
    if weights.ndim < 2:
        return weights.reshape(-1, 1)
    return np.ascontiguousarray(weights.T) if layout == "out-in" else weights


def _layout(modules: Sequence[Module], hints: Hints) -> tuple[str, list[str]]:
    if hints.layout:
        return hints.layout, []
    fitting = [layout for layout in LAYOUTS if _chains(modules, layout)]
    from_torch = all(module.key.split(".")[-1] in ("weight", "bias") for module in modules)
    usual = "out-in" if from_torch else "in-out"
    layout = fitting[0] if len(fitting) == 1 else usual
    if from_torch and layout == usual:
        reason = "as PyTorch's key names show"
    else:
        reason = "as their shapes show" if len(fitting) == 1 else "although their shapes fit either way"
    return layout, [f"Reading the matrices as {layout}, {reason} (set --layout)."]


def _chains(modules: Sequence[Module], layout: str) -> bool:
    shapes = [_matrix(module, layout).shape for module in modules]
    biases_fit = all(
        module.arrays["bias"].shape == shape[1:]
        for module, shape in zip(modules, shapes, strict=True)
        if "bias" in module.arrays
    )
    return biases_fit and all(before[1] == after[0] for before, after in itertools.pairwise(shapes))
