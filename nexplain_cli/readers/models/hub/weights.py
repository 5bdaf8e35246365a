"""A published model's arrays by key: mapped from the file where it allows, and else read once, into float32."""

import errno
import mmap
import re
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from nexplain_cli import limits
from nexplain_cli.engine.arrays import Array, Shape, widened
from nexplain_cli.errors import InputError, quoted, reading
from nexplain_cli.readers.models.hub.repository import Repository
from nexplain_cli.readers.models.weights.safetensors_file import Stored, shards_of, stored_arrays

WHOLE, INDEX = "model.safetensors", "model.safetensors.index.json"
MOST_WIDENED = 600_000_000  # In a model of more weights, half-precision matrices stay on disk as they are.
PICKLED = ("pytorch_model.bin", "pytorch_model.bin.index.json")
OLD_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}
MISFIT = "The weights do not fit the config: take both from the same model."
# No output depends on these: buffers, what only training reads, a pooler that no head uses, and language-model heads.
UNUSED = re.compile(
    r"(.*\.)?(position_ids|token_type_ids|num_batches_tracked|mask_token|attn\.(masked_)?bias|inv_freq)"
    r"|(pooler\.dense|cls\.(predictions|seq_relationship)|lm_head|vocab_(transform|layer_norm|projector))\..*"
)


def has_weights(repository: Repository, folder: str) -> bool:
    """Returns whether there are safetensors. Where the repository's files are listed, this fetches nothing."""
    return any(repository.lists(folder + name) or repository.find(folder + name) for name in (WHOLE, INDEX))


def weights_file(repository: Repository, folder: str) -> Path:
    """Returns the whole file, or the index once its shards are fetched."""
    if whole := repository.find(folder + WHOLE):
        return whole
    if index := repository.find(folder + INDEX):
        for shard in shards_of(index):
            repository.file(folder + shard.name)
        return index
    refuse_missing(repository, folder + WHOLE, [folder + name for name in PICKLED])


def refuse_missing(repository: Repository, wanted: str, pickles: Iterable[str]) -> NoReturn:
    for name in pickles:
        if repository.lists(name):
            raise InputError(
                f"its weights are only in {name}, a pickle, and loading one would run code. "
                "If you trust it, load it in its library and call save_pretrained(FOLDER), which writes safetensors."
            )
    raise repository.lacks(wanted)


class Weights:
    """A model with a head keeps the rest under a prefix, such as `bert.`, which keys here leave out."""

    def __init__(self, path: Path, prefixes: Iterable[str] = (), within: Repository | None = None) -> None:
        """Given the repository that it lies within, any adapter there is merged."""
        start = re.compile("|".join(rf"^{re.escape(prefix)}\." for prefix in prefixes))
        self._stored: dict[str, Stored] = {}
        for key, stored in stored_arrays(path).items():
            if self._stored.setdefault(_renamed(start.sub("", key)), stored) != stored:
                raise _left_over(start.sub("", key))
        if within:
            self._stored = within.adapted(self._stored, lambda key: _renamed(start.sub("", key)))
        self._arrays: dict[str, Array] = {}
        self._derived: dict[str, Array] = {}
        self._maps: dict[Path, mmap.mmap] = {}
        self._is_large = sum(stored.size for stored in set(self._stored.values())) > MOST_WIDENED

    def __contains__(self, key: str) -> bool:
        return key in self._stored

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_maps": {}, "_derived": {}}

    def shape(self, key: str, axes: int) -> Shape:
        if key not in self._stored:
            raise InputError(f"the array {quoted(key)} is missing. {MISFIT}")
        if len(found := self._stored[key].shape) != axes:
            raise InputError(f"{quoted(key)} has shape {list(found)}, not {axes} axes. {MISFIT}")
        return found

    def array(self, key: str, *shape: int, is_table: bool = False) -> Array:
        """Returns the array of this shape, always as the same object. A table's rows are read only when looked up."""
        if (found := self.shape(key, len(shape))) != shape:
            raise InputError(f"{quoted(key)} has shape {list(found)}, not {list(shape)}. {MISFIT}")
        if key not in self._arrays:
            with reading(self._stored[key].path.name):
                self._arrays[key] = self._load(key, is_table)
        return self._arrays[key]

    def derived(self, name: str, make: Callable[[], Array]) -> Array:
        """Returns an array that is made once from others, and is then shared by the graphs of every length."""
        if name not in self._derived:
            self._derived[name] = make()
        return self._derived[name]

    def leave_out(self, *modules: str) -> None:
        starts = tuple(f"{module}." for module in modules)
        self._stored = {key: stored for key, stored in self._stored.items() if not key.startswith(starts)}

    def refuse_unread(self) -> None:
        for key in self._stored:
            if key not in self._arrays and not UNUSED.fullmatch(key):
                raise _left_over(key)

    def _load(self, key: str, is_table: bool) -> Array:
        stored = self._stored[key]
        if stored.dtype.startswith("I"):
            raise InputError(f"{quoted(key)} holds integers. Give the model as it was before quantising.")
        dtype = stored.numpy_dtype
        if self._can_map(stored, is_table):
            if stored.path not in self._maps:
                self._maps[stored.path] = _mapped(stored.path)
            array = np.frombuffer(self._maps[stored.path], dtype, stored.size, stored.offset).reshape(stored.shape)
        else:
            array = self._copy(stored)
        if not is_table and not _is_finite(array):
            raise InputError(f"{quoted(key)} holds NaN or infinity. Save a model that has not diverged.")
        return array

    def _can_map(self, stored: Stored, is_table: bool = False) -> bool:
        stays_half = stored.dtype in ("F16", "BF16") and len(stored.shape) == 2 and self._is_large
        # Older files do not align their arrays, and NumPy would copy such a matrix for every product.
        return not stored.update and (stays_half or (stored.dtype == "F32" and (is_table or stored.offset % 4 == 0)))

    @cached_property
    def _copied_bytes(self) -> int:
        """The size of every copy, so that too large a model is refused before the first is made."""
        return sum(4 * stored.size for stored in set(self._stored.values()) if not self._can_map(stored))

    def _copy(self, stored: Stored) -> Array:
        if self._copied_bytes > limits.MEMORY_BYTES:
            raise InputError(
                f"over {limits.MEMORY_BYTES / 1e9:g} GB of its weights cannot be used as they lie on disk, which is "
                "the limit. Save it again in 16 or 32-bit floats, with any adapter merged."
            )
        array = stored.read().astype(np.float32, copy=False)
        if stored.update:
            array += stored.update().reshape(array.shape)
        return array


def _mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        try:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            if error.errno == errno.ENOMEM:  # The file is not at fault.
                raise MemoryError from error
            raise


def _is_finite(array: Array) -> bool:
    if array.itemsize == 2:  # Read as integers, the largest of each sign are found with no copy.
        array = widened(np.array([array.view(kind).max() for kind in ("<i2", "<u2")]).astype("<u2").view(array.dtype))
    return bool(np.isfinite(np.vdot(array, array)))


def _left_over(key: str) -> InputError:
    own = "If its class adds layers, explain a function that runs it, in Python."
    return InputError(f"the config has no place for the array {quoted(key)}. {MISFIT} {own}")


def _renamed(key: str) -> str:
    return next((key.removesuffix(old) + new for old, new in OLD_NAMES.items() if key.endswith(old)), key)
