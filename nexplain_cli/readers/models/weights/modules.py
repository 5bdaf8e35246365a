"""The layers of a bare weight file and their running order, told from the arrays' keys and shapes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise

from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, counted, listed, option, quoted
from nexplain_cli.readers.models.weights.arrays import as_vector, as_weights

ROLES = {
    **dict.fromkeys(["w", "weight", "weights", "kernel", "coef", "coefs", "gamma"], "weights"),
    **dict.fromkeys(["b", "bias", "biases", "intercept", "intercepts", "beta"], "bias"),
    "mean": "mean",
    **dict.fromkeys(["var", "variance"], "variance"),
}
AS_YAML = "Describe the layers in a YAML model that names this file under 'arrays'."
WHOLE = "Give the whole model: as ONNX from PyTorch, or as .keras."
EARLY = {"input", "in", "first", "stem", "embed", "embedding", "encoder", "enc", "features", "backbone", "body"}
LATE = {"output", "out", "last", "final", "head", "decoder", "dec", "classifier", "regressor", "logits"}
MOST_TRIED = 20_000


@dataclass(eq=False)
class Module:
    """Holds one layer's arrays, by role."""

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

    def matrix(self, weight_order: str) -> Array:
        weights = self.arrays["weights"]
        if weights.ndim > 2:
            raise InputError(
                f"{quoted(self.name or self.key)} has shape {list(weights.shape)}, and bare weights do not record a "
                f"convolution's stride and padding. {WHOLE}"
            )
        if weights.ndim < 2:
            return weights.reshape(-1, 1)
        return weights.T if weight_order == "out-in" else weights

    def sizes(self, weight_order: str) -> tuple[int, ...]:
        """Returns how many values it takes, and how many it gives."""
        return (next(iter(self.arrays.values())).size,) * 2 if self.is_norm else self.matrix(weight_order).shape


def group_arrays(arrays: Mapping[str, Array]) -> list[Module]:
    """Groups the arrays by layer, in the file's order unless only their numbers say which belong together."""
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
        if "hh" in words or "recurrent" in words:
            raise InputError(f"{quoted(key)} belongs to a recurrent layer, which bare weights do not describe. {WHOLE}")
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


def put_in_order(modules: Sequence[Module], weight_order: str, order_is_lost: bool) -> tuple[list[Module], list[str]]:
    """Returns the modules in running order, and a notice wherever that order was inferred."""
    families: dict[tuple[str, ...], list[Module]] = {}
    for module in sorted(modules, key=lambda module: natural_order(" ".join(map(str, module.order)))):
        families.setdefault(module.words, []).append(module)
    if len(families) == 1:
        ordered, reason = next(iter(families.values())), "of their numbers"
        if order_is_lost or ordered == list(modules):
            return ordered, []
    else:
        loose = [module for family in families.values() if all(each.is_norm for each in family) for module in family]
        if order_is_lost:
            chained = [family for family in families.values() if family[0] not in loose]
            ordered, reason = by_shapes(chained, weight_order), "that their shapes and names show"
        else:
            ordered, reason = [module for module in modules if module not in loose], "saved"
        for norm in loose:
            ordered.insert(_place_of(norm, ordered, weight_order, () if order_is_lost else modules), norm)
    return ordered, [order_notice(ordered, reason)]


def order_notice(ordered: Sequence[Module], reason: str) -> str:
    return f"Taking the layers in the order {reason}: {_names(ordered)} (a YAML model can set another)."


def by_shapes(families: list[list[Module]], weight_order: str) -> list[Module]:
    """Returns the one way to interleave the families in which the shapes chain and the names fit."""
    chains = [chain for chain in islice(_chains(families, weight_order), MOST_TRIED) if chain]
    if not chains:
        raise InputError(
            f"its layers do not chain in any order, read as {weight_order}. Check {option('layout')}. {AS_YAML}"
        )
    if len(chains) == 1:
        return chains[0]
    by_words = [chain for chain in chains if all(_stage(a) <= _stage(b) for a, b in pairwise(chain))]
    by_numbers = [chain for chain in by_words if all(() < a.numbers < b.numbers for a, b in pairwise(chain))]
    if len(likely := by_numbers or by_words) != 1:
        raise InputError(
            f"the file does not keep the order of its layers, and more than one fits: {_names(chains[0])}; or "
            f"{_names(chains[1])}. {AS_YAML}"
        )
    return likely[0]


def _chains(families: list[list[Module]], weight_order: str) -> Iterator[list[Module] | None]:
    """Yields every interleaving whose shapes chain, and None at each step of the search so that it can be bounded."""
    stack: list[tuple[list[Module], tuple[int, ...]]] = [([], (0,) * len(families))]
    while stack:
        chain, used = stack.pop()
        yield chain if len(chain) == sum(map(len, families)) else None
        for n, family in enumerate(families):
            for module in family[used[n] : used[n] + 1]:
                if not chain or chain[-1].sizes(weight_order)[1] == module.sizes(weight_order)[0]:
                    stack.append(([*chain, module], (*used[:n], used[n] + 1, *used[n + 1 :])))


def _stage(module: Module) -> int:
    """Returns -1 for an early name and 1 for a late one. The first such word counts, as in `encoder.out`."""
    return next((1 if word in LATE else -1 for word in module.words if word in EARLY | LATE), 0)


def _place_of(norm: Module, ordered: list[Module], weight_order: str, saved: Sequence[Module]) -> int:
    """Returns where to insert a norm that is named apart from the dense layers, as bn1 is from fc1."""
    size = norm.sizes(weight_order)[0]
    places = [n + 1 for n, module in enumerate(ordered) if not module.is_norm and module.sizes(weight_order)[1] == size]
    numbered = [place for place in places if norm.numbers and ordered[place - 1].numbers == norm.numbers]
    places += [0] * (not ordered or ordered[0].sizes(weight_order)[0] == size)
    before = saved[: saved.index(norm)] if saved else ()
    as_saved = [ordered.index(before[-1]) + 1] if before and before[-1] in ordered else [0] * bool(saved and not before)
    for candidates in (numbered, places, [place for place in as_saved if place in places]):
        if len(candidates) == 1:
            return candidates[0]
    raise InputError(f"cannot tell which layer {quoted(norm.name or norm.key)} follows. {AS_YAML}")


def _names(modules: Sequence[Module]) -> str:
    return listed((module.name or module.key for module in modules), 8)
