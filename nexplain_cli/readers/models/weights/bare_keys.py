"""Which arrays of a bare weight file belong together, told from their keys and shapes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, counted, listed, quoted
from nexplain_cli.readers.models.weights.arrays import as_vector, as_weights

ROLES = {
    **dict.fromkeys(["w", "weight", "weights", "kernel", "coef", "coefs", "gamma"], "weights"),
    **dict.fromkeys(["b", "bias", "biases", "intercept", "intercepts", "beta"], "bias"),
    "mean": "mean",
    **dict.fromkeys(["var", "variance"], "variance"),
}
AS_YAML = "Describe the layers in a YAML model that names this file under 'arrays'."


@dataclass(eq=False)
class Module:
    """One layer's arrays, by role."""

    key: str  # of its first array, for messages
    name: str = ""  # the framework's name for it, if it has one
    order: tuple[str | int, ...] = ()  # the key's words and numbers, less the role
    arrays: dict[str, Array] = field(default_factory=dict)
    epsilon: float | None = None  # where the file shows that it is a norm, and whose
    follows_activation: bool = False

    @property
    def words(self) -> tuple[str, ...]:
        return tuple(word for word in self.order if isinstance(word, str))

    @property
    def numbers(self) -> tuple[int, ...]:
        return tuple(word for word in self.order if isinstance(word, int))

    @property
    def is_norm(self) -> bool:
        """PyTorch's Linear always has a matrix, so a vector of weights under its key names is a gain."""
        from_torch = self.key.endswith((".weight", ".bias"))
        return self.epsilon is not None or "mean" in self.arrays or (from_torch and self.arrays["weights"].ndim == 1)

    def matrix(self, layout: str) -> Array:
        weights = self.arrays["weights"]
        if weights.ndim > 2:
            raise InputError(
                f"{quoted(self.name or self.key)} has shape {list(weights.shape)}, and bare weights do not record a "
                "convolution's stride and padding. Give the whole model: as ONNX from PyTorch, or as .keras."
            )
        if weights.ndim < 2:
            return weights.reshape(-1, 1)
        return weights.T if layout == "out-in" else weights

    def sizes(self, layout: str) -> tuple[int, ...]:
        """How many values it takes and gives."""
        return (next(iter(self.arrays.values())).size,) * 2 if self.is_norm else self.matrix(layout).shape


def group_arrays(arrays: Mapping[str, Array]) -> list[Module]:
    """In the file's order, unless only their numbers say which arrays belong together."""
    if not arrays:
        raise InputError("holds no arrays. Save the weights with numpy.savez(path, *weights).")
    kept = {key: array for key, array in arrays.items() if not key.endswith("num_batches_tracked")}
    distinct = {id(array): as_weights(array, key) for key, array in kept.items()}
    arrays = {key: distinct[id(array)] for key, array in kept.items()}
    stems = {tuple(word for word in words_of(key) if isinstance(word, str)) for key in arrays}
    if len(stems) > 1:
        return _by_key(arrays)
    # The keys differ only in their numbers, as in arr_0, arr_1 or weight_0, weight_1.
    keys = sorted(arrays, key=natural_order)
    vectors = [key for key in keys if arrays[key].ndim < 2]
    if any(word in ROLES for word in stems.pop()):
        if len(vectors) in (0, len(arrays)):
            return _by_key(arrays)
        if vectors == keys[-1:]:
            raise InputError(
                f"the vector {quoted(vectors[0])} may be a bias or the last layer's weights. "
                "Name a bias like 'b0', or save the weights as a column."
            )
    return _by_position({key: arrays[key] for key in keys})


def natural_order(key: str) -> list[tuple[int, str]]:
    return [(word, "") if isinstance(word, int) else (-1, word) for word in words_of(key)]


def words_of(key: str) -> list[str | int]:
    words = re.findall(r"[^\W\d_]+|[0-9]{1,18}", key.removesuffix(":0").lower())
    return [int(word) if word.isdecimal() else word for word in words]


def _by_key(arrays: Mapping[str, Array]) -> list[Module]:
    modules: dict[tuple[str | int, ...], Module] = {}
    for key, array in arrays.items():
        words = words_of(key)
        role = next((place for place in reversed(range(len(words))) if words[place] in ROLES), None)
        if role is None:
            raise InputError(f"cannot tell what the array {quoted(key)} is for. {AS_YAML}")
        order = tuple(word for n, word in enumerate(words) if n != role and word not in ("running", "moving"))
        name = re.sub(r"[./]?[^./]*$", "", key)
        module = modules.setdefault(order, Module(key, name if re.search(r"[^\d.]", name) else "", order))
        if ROLES[str(words[role])] in module.arrays:
            raise InputError(f"{quoted(module.key)} and {quoted(key)} name the same array. {AS_YAML}")
        module.arrays[ROLES[str(words[role])]] = array
    for module in modules.values():
        if ("mean" in module.arrays) != ("variance" in module.arrays):
            raise InputError(f"cannot tell what the array {quoted(module.key)} is for. {AS_YAML}")
        if "weights" not in module.arrays and "mean" not in module.arrays:
            raise InputError(f"the bias {quoted(module.key)} has no weights of the same name. {AS_YAML}")
        if module.is_norm and list(module.arrays) == ["weights"]:
            raise InputError(f"{quoted(module.key)} is a lone vector, so its layer is not a Linear. {AS_YAML}")
        if "bias" in module.arrays:
            module.arrays["bias"] = as_vector(module.arrays["bias"])
    return list(modules.values())


def _by_position(arrays: Mapping[str, Array]) -> list[Module]:
    """Keras alternates matrices and biases; scikit-learn lists all matrices, then all biases."""
    is_matrix = [array.ndim > 1 for array in arrays.values()]
    modules = [Module(key, arrays={"weights": array}) for key, array in arrays.items() if array.ndim > 1]
    biases = [(key, as_vector(array)) for key, array in arrays.items() if array.ndim <= 1]
    if len(modules) == len(biases) and all(is_matrix[: len(modules)]):
        for module, (_, bias) in zip(modules, biases, strict=True):
            module.arrays["bias"] = bias
        return modules
    matrices_seen = 0
    for (key, array), matrix in zip(arrays.items(), is_matrix, strict=True):
        matrices_seen += matrix
        if not matrix and (not matrices_seen or "bias" in modules[matrices_seen - 1].arrays):
            raise InputError(
                f"cannot tell which layer {quoted(key)} belongs to: there are "
                f"{counted(len(biases), 'vector')} for {len(modules):,} matrices ({listed(arrays, 8)}). {AS_YAML}"
            )
        if not matrix:
            modules[matrices_seen - 1].arrays["bias"] = as_vector(array)
    return modules
