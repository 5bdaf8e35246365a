"""What `save_weights` writes, as bare weights: Keras 3's `.weights.h5`, and Keras 2's `.h5`."""

import re
from typing import NamedTuple

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, quoted
from nexplain_cli.readers.models.keras.layers.weighted import LEAST_DEVIATION
from nexplain_cli.readers.models.keras.refusals import SAVE
from nexplain_cli.readers.models.keras.weights import Hdf5, listed_names
from nexplain_cli.readers.models.weights.bare import Hints, model_from_chain
from nexplain_cli.readers.models.weights.modules import Module, by_shapes, order_notice, words_of

WHOLE = f"Save the whole model: {SAVE}"
ROLES = {
    "kernel": "weights",
    "gamma": "weights",
    "bias": "bias",
    "beta": "bias",
    "count": "count",
    **{prefix + role: role for role in ("mean", "variance") for prefix in ("", "moving_")},
}
# Keras 3 numbers a layer's variables, so they are known by its class and their ranks.
VARIABLES = {
    ("dense", (2,)): "kernel",
    ("dense", (2, 1)): "kernel bias",
    ("batch_normalization", (1, 1, 1, 1)): "gamma beta moving_mean moving_variance",
    ("layer_normalization", (1, 1)): "gamma beta",
    ("normalization", (1, 1, 0)): "mean variance count",
}
PASSIVE = re.compile(r"input.*|.*dropout|gaussian_noise|activity_regularization|identity|flatten")
ACTIVATION = re.compile(r"activation|(leaky_)?re_lu|elu|softmax")
# Keras 2 records no classes, but a layer that nobody named is called after its own.
CHANGES_VALUES = re.compile(r"add|subtract|multiply|average|m..imum|concatenate|dot|rescaling|lambda|tf[._].*")


class SavedLayer(NamedTuple):
    name: str
    kind: str  # the class as Keras spells it in names, or "" if unknown
    arrays: dict[str, Array]  # by Keras's name for the variable
    family: str = ""  # Keras 3 keeps only the order of the layers of one class in one model


def model_from_weights(file: Hdf5, hints: Hints) -> Model:
    in_order = bool(listed_names(file.root, "layer_names"))
    layers = _listed_layers(file) if in_order else _numbered_layers(file)
    weightless = [layer for layer in layers if not layer.arrays and not PASSIVE.fullmatch(layer.kind)]
    if odd := [layer for layer in weightless if layer.kind and not ACTIVATION.fullmatch(layer.kind)]:
        raise _not_a_chain(odd[0])
    families: dict[str, list[Module]] = {}
    for layer in layers:
        if layer.arrays:
            # With no layer of its own, an activation can only be part of the dense layer before a norm.
            families.setdefault(layer.family, []).append(_module(layer, follows_activation=not weightless))
    if all(module.is_norm for family in families.values() for module in family):
        raise InputError(f"holds neither a Keras model nor the weights of dense layers. {WHOLE}")
    modules = families[""] if in_order else _ordered(list(families.values()))
    notice = order_notice(modules, "saved" if in_order else "that their shapes and names show")
    return model_from_chain(modules, hints.over(Hints(layout="in-out")), [notice])


def _listed_layers(file: Hdf5) -> list[SavedLayer]:
    layers = []
    for name in listed_names(file.root, "layer_names"):
        group, owners = file.get(file.root, name), dict[str, dict[str, Array]]()
        for path in listed_names(group, "weight_names"):
            owner, _, variable = path.partition(":")[0].rpartition("/")
            owners.setdefault(owner, {})[variable] = file.values(file.get(group, path), path)
        kind = _stem(name) if PASSIVE.fullmatch(_stem(name)) or CHANGES_VALUES.fullmatch(_stem(name)) else ""
        # A nested model lists what it trains first, and a Normalization trains nothing.
        inner = sorted(owners, key=lambda owner: "count" not in owners[owner])
        layers += [SavedLayer(owner if len(inner) > 1 else name, "", owners[owner]) for owner in inner]
        layers += [] if inner else [SavedLayer(name, kind, {})]
    return layers


def _numbered_layers(file: Hdf5) -> list[SavedLayer]:
    groups = {path.replace("\\", "/"): item for path, item in file.items().items() if path.split("/")[-1] == "vars"}
    paths = {path.removesuffix("vars").rstrip("/"): group for path, group in groups.items()}
    layers = []
    for path in sorted(paths, key=lambda path: (_stem(path), len(path), path)):
        if "optimizer" in path.partition("/")[0]:
            continue
        group, (parent, _, key) = paths[path], path.rpartition("/")
        arrays = [file.values(file.get(group, str(index)), path) for index in range(len(group))]
        ranks = tuple(array.ndim for array in arrays)
        # A model's attribute is named by its author, and a list's item by its class.
        kind = _stem(key) if parent and parent not in paths else ""
        layer = SavedLayer(str(group.attrs.get("name", key)), kind, {}, _stem(path))
        if any(ranks):
            fitting = (names for (known, fit), names in VARIABLES.items() if fit == ranks and kind in ("", known))
            if not (names := next(fitting, "")):
                raise _not_a_chain(layer)
            layers.append(layer._replace(arrays=dict(zip(names.split(), arrays, strict=True))))
        elif path and not ranks and kind not in ("sequential", "functional"):  # single numbers are a metric's
            layers.append(layer)
    return layers


def _stem(name: str) -> str:
    return re.sub(r"_[0-9]+$", "", name)


def _not_a_chain(layer: SavedLayer) -> InputError:
    return InputError(
        f"holds only weights, which are read as a chain of dense layers and norms, and layer {quoted(layer.name)} "
        f"needs more than that. {WHOLE}"
    )


def _module(layer: SavedLayer, follows_activation: bool) -> Module:
    arrays = {ROLES.get(variable, ""): array for variable, array in layer.arrays.items()}
    is_dense = "kernel" in layer.arrays
    if "" in arrays or max(array.ndim for array in arrays.values()) != 1 + is_dense:
        raise _not_a_chain(layer)
    module = Module(layer.name, layer.name if not layer.name.isdigit() else "", tuple(words_of(layer.name)), arrays)
    if arrays.pop("count", None) is not None:
        arrays["variance"], module.epsilon = np.maximum(arrays["variance"], LEAST_DEVIATION**2), 0.0
    elif not is_dense:
        module.epsilon = 1e-3
    module.follows_activation = follows_activation and not is_dense
    return module


def _ordered(families: list[list[Module]]) -> list[Module]:
    """Returns the layers in running order. Norms of one class and size must fill every place with that size."""
    dense = by_shapes([family for family in families if not family[0].is_norm], "in-out")
    sizes = [dense[0].sizes("in-out")[0], *(module.sizes("in-out")[1] for module in dense)]
    norms: dict[int, Module] = {}
    for family in (family for family in families if family[0].is_norm):
        for size in dict.fromkeys(norm.sizes("in-out")[0] for norm in family):
            alike = [norm for norm in family if norm.sizes("in-out")[0] == size]
            places = [place for place, found in enumerate(sizes) if found == size]
            if len(places) != len(alike) or norms.keys() & places:
                raise InputError(f"does not record which layer {quoted(alike[0].key)} follows. {WHOLE}")
            norms.update(zip(places, alike, strict=True))
    slots = [[*dense[place - 1 : place], norms.get(place)] for place in range(len(sizes))]
    return [module for slot in slots for module in slot if module]
