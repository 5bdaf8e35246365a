"""Finding each layer's weights in Keras's two HDF5 formats, without leaving the file."""

import itertools
import math
import re
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, counted, import_extra, quoted
from nexplain_cli.readers.models.keras.config import LayerConfig
from nexplain_cli.readers.models.keras.refusals import SAVE
from nexplain_cli.readers.models.weights.arrays import as_weights, check_weight_count

CONTAINERS = ("layers", "_layer_checkpoint_dependencies")


class Hdf5:
    """An open file, read within the limits."""

    def __init__(self, root: Any) -> None:
        self.root = root
        self._arrays = self._numbers = 0

    def find(self, group: Any, path: str) -> Any:
        """Returns the group or dataset, or None. It goes step by step, since h5py would follow a link on the way."""
        for step in filter(None, path.split("/")):
            if (link := group.get(step, getlink=True)) is None:
                return None
            if not isinstance(link, import_extra("h5py", "keras").HardLink):
                raise _elsewhere(path)
            group = group[step]
        return group

    def get(self, group: Any, path: str) -> Any:
        if (found := self.find(group, path)) is None:
            raise KeyError(path)
        return found

    def items(self) -> dict[str, Any]:
        """Returns every group and dataset by its path. Links are not followed."""
        found: dict[str, Any] = {}
        self.root.visititems(found.__setitem__)
        return found

    def values(self, dataset: Any, role: str) -> Array:
        if dataset.is_virtual or dataset.external:
            raise _elsewhere(dataset.name)
        self._arrays += 1
        self._numbers += max(math.prod(dataset.shape), math.prod(dataset.chunks or ()))
        check_weight_count(self._arrays, self._numbers)
        if dataset.dtype.kind == "V" and dataset.dtype.itemsize == 2:  # HDF5 keeps bfloat16 as opaque bytes
            return as_weights(dataset[...].view(import_extra("ml_dtypes", "keras").bfloat16), role)
        if dataset.dtype.kind not in "fiu":
            raise ValueError(f"its {role} does not hold numbers")
        return as_weights(dataset[...], role)


@contextmanager
def open_hdf5(file: IO[bytes]) -> Iterator[Hdf5]:
    with import_extra("h5py", "keras").File(file, "r") as root:
        yield Hdf5(root)


class Weights(ABC):
    def __init__(self, file: Hdf5) -> None:
        self._file = file

    @abstractmethod
    def _datasets(self, trail: Sequence[LayerConfig], parts: Sequence[str]) -> list[Any]: ...

    @abstractmethod
    def identity(self, trail: Sequence[LayerConfig]) -> Hashable:
        """Returns a key that is the same for every use of one layer, once its weights have been read."""

    def vocabulary(self, trail: Sequence[LayerConfig]) -> list[str]:
        raise InputError(f"an .h5 file does not keep what its adapt method found. Use the newer format: {SAVE}")

    def named(self, trail: Sequence[LayerConfig], name: str) -> Array:
        raise InputError(f"an .h5 file does not keep its {name}. Use the newer format: {SAVE}")

    def read(self, trail: Sequence[LayerConfig], roles: Sequence[str], parts: Sequence[str]) -> dict[str, Array]:
        """Returns the weights of the last layer in a trail of nested models, which must have exactly these roles."""
        datasets = self._datasets(trail, parts)
        if len(datasets) != len(roles):
            raise InputError(
                f"it needs {counted(len(roles), 'array')} of weights, but the file has {len(datasets)} for it. "
                f"Build the model, then save it again: {SAVE}"
            )
        return {role: self._file.values(dataset, role) for role, dataset in zip(roles, datasets, strict=True)}


class ArchiveWeights(Weights):
    """In a `.keras` file, a layer's group is named after its class and its turn among the layers of that class."""

    def __init__(self, file: Hdf5, model: LayerConfig, member: Callable[[str], bytes]) -> None:
        super().__init__(file)
        self._member = member
        self._paths: dict[LayerConfig, list[str]] = {}
        self._seen: dict[tuple[str, str], list[str]] = {}
        self._locate(model, [])

    def _locate(self, model: LayerConfig, prefix: list[str]) -> None:
        turns: Counter[str] = Counter()
        for layer in model.layers:
            if layer.is_operator:
                continue
            key = layer.snake_kind + (f"_{turns[layer.kind]}" if turns[layer.kind] else "")
            turns[layer.kind] += 1
            paths = [[*prefix, container, key] for container in CONTAINERS]
            # A layer that several nested models share is saved only where it first appears.
            for path in filter(None, [*paths, self._seen.get((layer.kind, layer.name))]):
                group = self._variables(path)
                if group is not None or self._file.find(self._file.root, "/".join(path)) is not None:
                    self._paths[layer] = path
                    self._seen.setdefault((layer.kind, layer.name), path)
                    if layer.is_model:
                        self._locate(layer, path)
                    elif layer.kind == "TimeDistributed":
                        self._paths[layer.layers[0]] = [*path, "layer"]
                        self._locate(layer.layers[0], [*path, "layer"])
                    break

    def _variables(self, path: list[str]) -> Any:
        # On Windows, some versions joined the steps with backslashes.
        groups = (self._file.find(self._file.root, separator.join(path) + "/vars") for separator in "/\\")
        return next((group for group in groups if group is not None), None)

    def _datasets(self, trail: Sequence[LayerConfig], parts: Sequence[str]) -> list[Any]:
        if (path := self._paths.get(trail[-1])) is None:
            return []
        # A sublayer is saved under its attribute, which is private in some versions.
        paths = [[*path, *f"{mark}{part}".split("/")] for part in parts for mark in ("", "_")] or [path]
        groups = [group for group in map(self._variables, paths) if group is not None]
        return [self._file.get(group, str(index)) for group in groups for index in range(len(group))]

    def identity(self, trail: Sequence[LayerConfig]) -> Hashable:
        return tuple(self._paths[trail[-1]])

    def vocabulary(self, trail: Sequence[LayerConfig]) -> list[str]:
        content = self._member("/".join(["assets", *self._paths[trail[-1]], "vocabulary.txt"]))
        return re.split(r"\r?\n", content.decode())

    def named(self, trail: Sequence[LayerConfig], name: str) -> Array:
        return self._file.values(self._file.get(self._variables(self._paths[trail[-1]]), name), name)


class LegacyWeights(Weights):
    """In an `.h5` file, each outermost layer has a group, and a nested model's layers share theirs."""

    def __init__(self, file: Hdf5) -> None:
        super().__init__(file)
        self._checksums: dict[LayerConfig, tuple[int, ...]] = {}

    def _datasets(self, trail: Sequence[LayerConfig], parts: Sequence[str]) -> list[Any]:
        if len(trail) > 1 and trail[-2].kind == "TimeDistributed":  # whose name the weights may bear
            return self._datasets(trail[:-1], ["layer"])
        group = self._file.get(self._file.root, f"model_weights/{trail[0].name}")
        names = listed_names(group, "weight_names")
        if len(trail) > 1:
            names = [name for name in names if f"/{trail[-1].name}/" in f"/{name}"] if parts else _owned(names, trail)
        return [self._file.get(group, name) for name in names]

    def read(self, trail: Sequence[LayerConfig], roles: Sequence[str], parts: Sequence[str]) -> dict[str, Array]:
        found = super().read(trail, roles, parts)
        self._checksums[trail[-1]] = tuple(zlib.crc32(array.tobytes()) for array in found.values())
        return found

    def identity(self, trail: Sequence[LayerConfig]) -> Hashable:
        """Each nested model has a copy of a layer that they share."""
        return trail[-1].name, self._checksums[trail[-1]]


def listed_names(group: Any, attribute: str) -> list[str]:
    """Returns the names in an attribute. A long list is split over numbered attributes."""
    pieces = itertools.takewhile(group.attrs.__contains__, (f"{attribute}{n}" for n in itertools.count()))
    keys = [attribute] if attribute in group.attrs else pieces
    return [name.decode() if isinstance(name, bytes) else str(name) for key in keys for name in group.attrs[key]]


def _owned(names: list[str], trail: Sequence[LayerConfig]) -> list[str]:
    """Returns the paths of one layer's weights, which end in its name. The models around it settle a tie."""
    ending = ""
    for layer in reversed(trail):
        ending = f"/{layer.name}{ending}"
        names = [name for name in names if f"/{name}".rpartition("/")[0].endswith(ending)]
        if len({name.rpartition("/")[0] for name in names}) == 1:
            return names
    raise InputError(f"its weights cannot be told from the others in its model. Use the newer format: {SAVE}")


def _elsewhere(name: str) -> InputError:
    return InputError(f"{quoted(name)} points to data elsewhere, which is never read. Save the model again: {SAVE}")
