"""Bare weights: arrays with no record of the activations, and sometimes none of the orientation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nexplain_cli.core.model import Model
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.builder import OUTPUT, GraphBuilder
from nexplain_cli.engine.catalogue import trained_options
from nexplain_cli.engine.layers.activations import activation_layer
from nexplain_cli.errors import InputError, choose, counted, listed, located, option, quoted
from nexplain_cli.readers.models.imported import imported_model
from nexplain_cli.readers.models.weights.modules import AS_YAML, Module, group_arrays, put_in_order

WEIGHT_ORDERS = ("in-out", "out-in")


@dataclass(frozen=True)
class Hints:
    """Holds what the user says of a file, before it is read."""

    activation: str | None = None
    output_activation: str | None = None
    layout: str | None = None
    aux_inputs: tuple[str, ...] | None = None  # the inputs that get no score
    image: tuple[int, int] | None = None  # a height and width, for a model that leaves them free

    def over(self, other: "Hints") -> "Hints":
        return replace(other, **{key: value for key, value in vars(self).items() if value is not None})

    def refuse(self) -> None:
        """Refuses the hints for bare weights, where a file describes its own layers."""
        for key, value in vars(self).items():
            if value is not None and key not in ("aux_inputs", "image"):
                raise InputError(
                    f"{option(key)} is for bare weights, and this file describes its own layers. Leave the option out.",
                    key,
                )


def model_from_arrays(arrays: Mapping[str, Array], hints: Hints, order_is_lost: bool = False) -> Model:
    modules = group_arrays(arrays)
    likely = choose("layout", hints.layout, WEIGHT_ORDERS) if hints.layout else _usual_weight_order(modules)
    modules, order_notices = put_in_order(modules, likely, order_is_lost)
    return model_from_chain(modules, hints, order_notices)


def model_from_chain(modules: Sequence[Module], hints: Hints, order_notices: Sequence[str]) -> Model:
    weight_order, weight_notices = _weight_order(modules, hints)
    _check_chain(modules, weight_order)
    model = model_from_modules(modules, replace(hints, layout=weight_order))
    return replace(model, assumptions=(*model.assumptions, *weight_notices, *order_notices, *_norm_notices(modules)))


def model_from_modules(modules: Sequence[Module], hints: Hints) -> Model:
    weight_order = choose("layout", hints.layout or "in-out", WEIGHT_ORDERS)
    hidden, final = hints.activation or "relu", hints.output_activation or "identity"
    builder, activated = GraphBuilder(modules[0].sizes(weight_order)[:1]), _activated(modules)
    for module in modules:
        with located(f"layer {quoted(module.key)}"):
            layer_type, options = _recipe(module, weight_order)
            # A file that stores a layer once and uses it twice gives the same arrays twice.
            stored = {"gain" if module.is_norm and role == "weights" else role: a for role, a in module.arrays.items()}
            for key in filter(stored.__contains__, trained_options(layer_type)):
                options[key] = builder.parameter(id(stored[key]), options[key])
            value = builder.add(layer_type, [builder.last], module.name, **options)
        builder.activate(final if module is modules[-1] else hidden if module in activated else "identity", value)
    assumed = []
    if hints.activation is None and activated:
        assumed.append(f"relu in the hidden layers (set {option('activation')})")
    if hints.output_activation is None:
        assumed.append(f"identity at the output (set {option('output_activation')})")
    return replace(
        imported_model(builder, {OUTPUT: builder.last}),
        assumptions=(f"The file does not say, so assuming {' and '.join(assumed)}.",) if assumed else (),
        assumed_activations=bool(assumed),
        settings={"activation": _spelt(hidden), "output_activation": _spelt(final), "layout": weight_order},
    )


def _recipe(module: Module, weight_order: str) -> tuple[str, dict[str, Any]]:
    if not module.is_norm:
        return "dense", {"weights": module.matrix(weight_order), "bias": module.arrays.get("bias")}
    options = {"gain" if role == "weights" else role: array for role, array in module.arrays.items()}
    return "batch_norm" if "mean" in options else "layer_norm", {**options, "epsilon": _epsilon(module)}


def _epsilon(module: Module) -> float:
    if module.epsilon is not None:
        return module.epsilon
    from_keras = any(word in module.key for word in ("gamma", "beta", "moving"))
    return 1e-3 if from_keras else 1e-5


def _activated(modules: Sequence[Module]) -> list[Module]:
    """Returns the modules that a hidden activation follows.

    That is each dense layer, or its norm unless their numbers leave a gap for the activation between them.
    """
    dense = [n for n, module in enumerate(modules) if not module.is_norm]
    activated = []
    for place in dense[:-1] + [n for n in dense[-1:] if _has_gap(modules[n : n + 2])]:
        before_norm = modules[place + 1].is_norm and not _has_gap(modules[place : place + 2])
        activated.append(modules[place + before_norm])
    return activated


def _has_gap(pair: Sequence[Module]) -> bool:
    """Returns whether an activation lies between the two. In a Sequential, it takes a number of its own."""
    first, second = pair[0], pair[-1]
    if second.epsilon is not None:
        return second.follows_activation
    siblings = first.words == second.words and first.numbers and first.numbers[:-1] == second.numbers[:-1]
    return bool(siblings) and second.numbers > (*first.numbers[:-1], first.numbers[-1] + 1)


def _norm_notices(modules: Sequence[Module]) -> list[str]:
    activated, notices = _activated(modules), {}
    for before, module in zip([None, *modules], modules, strict=False):
        if module.is_norm:
            kind = "batch norm" if "mean" in module.arrays else "layer norm"
            side = ", before the activation" * (module in activated) + ", after the activation" * (before in activated)
            notices[module] = f"{kind} with epsilon {_epsilon(module):g}{side}"
    return [
        f"Taking {listed((module.name or module.key for module in notices if notices[module] == text), 8)} as {text}."
        for text in dict.fromkeys(notices.values())
    ]


def _spelt(activation: str) -> str:
    layer = activation_layer(activation, (1,))
    return layer.kind if layer else "identity"


def _usual_weight_order(modules: Sequence[Module]) -> str:
    from_torch = all(module.key.split(".")[-1] in ("weight", "bias") for module in modules if not module.is_norm)
    return "out-in" if from_torch else "in-out"


def _weight_order(modules: Sequence[Module], hints: Hints) -> tuple[str, list[str]]:
    if hints.layout:
        return choose("layout", hints.layout, WEIGHT_ORDERS), []
    fitting = [weight_order for weight_order in WEIGHT_ORDERS if _misfit(modules, weight_order) is None]
    usual = _usual_weight_order(modules)
    weight_order = fitting[0] if len(fitting) == 1 else usual
    if weight_order == usual == "out-in":
        reason = "as PyTorch's key names show"
    else:
        reason = "as their shapes show" if len(fitting) == 1 else "although their shapes fit either way"
    return weight_order, [f"Reading the matrices as {weight_order}, {reason} (set {option('layout')})."]


def _check_chain(modules: Sequence[Module], weight_order: str) -> None:
    if misfit := _misfit(modules, weight_order):
        if any(_misfit(modules, other) is None for other in WEIGHT_ORDERS):
            raise InputError(f"read as {weight_order}, {misfit}. The other {option('layout')} fits.")
        raise InputError(
            f"read as {weight_order}, {misfit}, and the other {option('layout')} does not fit either. {AS_YAML}"
        )


def _misfit(modules: Sequence[Module], weight_order: str) -> str | None:
    """Describes the first place where the shapes do not chain, if there is one."""
    received = None
    for module in modules:
        inputs, units = module.sizes(weight_order)
        if received not in (None, inputs):
            return f"layer {quoted(module.key)} takes {counted(inputs, 'value')} but receives {received:,}"
        if (bias := module.arrays.get("bias")) is not None and bias.shape != (units,):
            return f"layer {quoted(module.key)} has {counted(units, 'unit')} but a bias of shape {list(bias.shape)}"
        received = units
    return None
