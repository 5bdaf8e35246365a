"""Bare weights: arrays with no record of the activations, and sometimes none of the orientation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.engine.activations import activation_layer
from nexplain_cli.engine.builder import NetworkBuilder
from nexplain_cli.engine.layer import Array
from nexplain_cli.errors import InputError, choose, counted, listed, located, quoted
from nexplain_cli.readers.bare_keys import AS_YAML, Module, group_arrays, natural_order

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


def model_from_arrays(arrays: Mapping[str, Array], hints: Hints, order_is_lost: bool = False) -> Model:
    modules = group_arrays(arrays)
    order_notices = _put_in_order(modules)
    layout, layout_notices = _layout(modules, hints)
    _check_chain(modules, layout)
    model = model_from_modules(modules, replace(hints, layout=layout))
    return replace(model, assumptions=(*model.assumptions, *layout_notices, *order_notices))


def model_from_modules(modules: Sequence[Module], hints: Hints) -> Model:
    layout = choose("layout", hints.layout or "in-out", LAYOUTS)
    hidden, final = hints.activation or "relu", hints.output_activation or "identity"
    builder = NetworkBuilder((len(_matrix(modules[0], layout)),))
    for module in modules:
        with located(f"layer {quoted(module.key)}"):
            weights, bias = _matrix(module, layout), module.arrays.get("bias")
            value = builder.add("dense", [builder.last], module.name, weights=weights, bias=bias)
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
    if weights.ndim < 2 and module.key.endswith(".weight"):
        raise InputError(f"{quoted(module.key)} is a vector, so its layer is not a Linear. {AS_YAML}")
    if weights.ndim < 2:
        return weights.reshape(-1, 1)
    return np.ascontiguousarray(weights.T) if layout == "out-in" else weights


def _put_in_order(modules: list[Module]) -> list[str]:
    """By number where the keys number the layers. Otherwise the file's order is a guess, and a notice says so."""
    saved = [module.key for module in modules]
    if len({tuple(word for word in module.order if isinstance(word, str)) for module in modules}) == 1:
        modules.sort(key=lambda module: natural_order(" ".join(map(str, module.order))))
        if saved == [module.key for module in modules]:
            return []
        reason = "of their numbers"
    else:
        reason = "saved"
    names = listed((module.name or module.key for module in modules), 8)
    return [f"Taking the layers in the order {reason}: {names} (a YAML model can set another)."]


def _layout(modules: Sequence[Module], hints: Hints) -> tuple[str, list[str]]:
    if hints.layout:
        return choose("layout", hints.layout, LAYOUTS), []
    fitting = [layout for layout in LAYOUTS if _misfit(modules, layout) is None]
    from_torch = all(module.key.split(".")[-1] in ("weight", "bias") for module in modules)
    usual = "out-in" if from_torch else "in-out"
    layout = fitting[0] if len(fitting) == 1 else usual
    if from_torch and layout == usual:
        reason = "as PyTorch's key names show"
    else:
        reason = "as their shapes show" if len(fitting) == 1 else "although their shapes fit either way"
    return layout, [f"Reading the matrices as {layout}, {reason} (set --layout)."]


def _check_chain(modules: Sequence[Module], layout: str) -> None:
    if misfit := _misfit(modules, layout):
        if any(_misfit(modules, other) is None for other in LAYOUTS):
            raise InputError(f"read as {layout}, {misfit}. The other --layout fits.")
        raise InputError(f"read as {layout}, {misfit}, and the other --layout does not fit either. {AS_YAML}")


def _misfit(modules: Sequence[Module], layout: str) -> str | None:
    """The first place where the shapes do not chain, in words."""
    received = None
    for module in modules:
        inputs, units = _matrix(module, layout).shape
        if received not in (None, inputs):
            return f"layer {quoted(module.key)} takes {counted(inputs, 'value')} but receives {received:,}"
        if (bias := module.arrays.get("bias")) is not None and bias.shape != (units,):
            return f"layer {quoted(module.key)} has {counted(units, 'unit')} but a bias of shape {list(bias.shape)}"
        received = units
    return None
