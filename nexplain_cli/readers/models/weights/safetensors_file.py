"""The arrays of a .safetensors file, or of the shards that an index lists."""

import json
import math
import re
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.errors import InputError, import_extra, located, quoted, reading
from nexplain_cli.readers.models.weights.arrays import check_weight_count

TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "bfloat16", "I64": "<i8", "I32": "<i4"}
INDEX_NAME = re.compile(r"\.safetensors\.index(\.\w+)?\.json$", re.IGNORECASE)
INDEX_BYTES = 1 << 24


class Stored(NamedTuple):
    """Says where an array lies in a file."""

    key: str
    path: Path
    dtype: str
    shape: Shape
    offset: int
    update: Callable[[], Array] | None = None  # gives what an adapter adds to it

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def numpy_dtype(self) -> np.dtype:
        if self.dtype not in TYPES:
            raise InputError(
                f"{quoted(self.key)} holds {self.dtype} values. Save the model in 16, 32 or 64-bit floats."
            )
        if self.dtype == "BF16":
            import_extra("ml_dtypes", "safetensors")  # this teaches NumPy the type
        return np.dtype(TYPES[self.dtype])

    def read(self) -> Array:
        return np.fromfile(self.path, self.numpy_dtype, self.size, offset=self.offset).reshape(self.shape)


def read_safetensors(path: Path) -> dict[str, Array]:
    """Returns the arrays of a file or of an index's shards, sorted by key, since the format keeps no order."""
    places = stored_arrays(path)
    with reading(path):
        check_weight_count(len(places), sum(stored.size for stored in places.values()))
        arrays = {stored: stored.read() for stored in dict.fromkeys(places.values())}
    return {key: arrays[stored] for key, stored in places.items()}


def stored_arrays(path: Path) -> dict[str, Stored]:
    """Returns where each of those arrays lies, from the headers alone."""
    if INDEX_NAME.search(path.name):
        return _read_shards(path)
    with reading(path):
        return _with_shared(*_read_header(path))


def shards_of(index: Path) -> list[Path]:
    with reading(index):
        return [index.parent / name for name in _read_index(index)[0]]


def refuse_shard(path: Path) -> None:
    """Refuses one shard of several, since a part of a model can chain as well as the whole does."""
    for index in sorted(path.parent.glob("*.safetensors.index*.json")):
        try:
            shards = shards_of(index)
        except InputError:
            continue  # it may be another model's
        if path in shards and len(shards) > 1:
            raise InputError(f"{path}: is one of a model's {len(shards):,} shards. Give their index, {index}.")
    if (part := re.search(r"-[0-9]+-of-([0-9]+)\b", path.name)) and int(part[1]) > 1:
        raise InputError(
            f"{path}: is one of a model's {int(part[1]):,} shards. "
            "Give their index, such as model.safetensors.index.json, with every shard beside it."
        )


def _read_shards(index: Path) -> dict[str, Stored]:
    with reading(index):
        contents, metadata = _read_index(index)
        if missing := [name for name in contents if not (index.parent / name).is_file()]:
            raise InputError(f"its shard {quoted(missing[0])} is missing. Copy every shard to the index's folder.")
        arrays: dict[str, Stored] = {}
        for name, keys in contents.items():
            with located(f"shard {quoted(name)}"):
                stored, notes = _read_header(index.parent / name)
                if odd := sorted(keys ^ stored.keys()):
                    raise InputError(f"it and the index disagree about {quoted(odd[0])}. Save the model again.")
            arrays, metadata = arrays | stored, metadata | notes
            check_weight_count(len(arrays))
        return _with_shared(arrays, metadata)


def _read_index(index: Path) -> tuple[dict[str, set[str]], dict[str, Any]]:
    """Returns the keys in each shard, and the metadata."""
    contents: dict[str, set[str]] = {}
    with index.open("rb") as file:
        text = file.read(INDEX_BYTES + 1)
    if len(text) > INDEX_BYTES:
        raise InputError(f"is over {INDEX_BYTES >> 20} MB, the limit for an index. Use a smaller model.")
    try:
        content = json.loads(text)
        for key, name in content["weight_map"].items():
            contents.setdefault(name, set()).add(key)
        # Names are judged, not targets: the Hugging Face cache holds every shard as a link.
        outside = [name for name in contents if PureWindowsPath(name).name != name]
        metadata = dict(content.get("metadata") or {})
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InputError("is damaged: expected JSON whose 'weight_map' gives each key's file. Save it again.") from None
    if outside:
        raise InputError(f"its shard {quoted(outside[0])} is outside its folder. Keep the shards beside the index.")
    return contents, metadata


def _read_header(path: Path) -> tuple[dict[str, Stored], dict[str, Any]]:
    """Returns the stored arrays by key, and the metadata."""
    safetensors = import_extra("safetensors", "safetensors")
    with path.open("rb") as file:
        try:
            with safetensors.safe_open(path, "numpy"):  # checks the header, and the file's length against it
                length = int.from_bytes(file.read(8), "little")
        except safetensors.SafetensorError as error:
            raise InputError(f"is damaged or not a .safetensors file ({error}). Save or download it again.") from None
        header = json.loads(file.read(length))
    metadata = header.pop("__metadata__", None) or {}
    return {
        key: Stored(key, path, entry["dtype"], tuple(entry["shape"]), 8 + length + entry["data_offsets"][0])
        for key, entry in header.items()
    }, metadata


def _with_shared(stored: dict[str, Stored], metadata: dict[str, Any]) -> dict[str, Stored]:
    """Adds the keys of tied arrays. Each is stored once, and the metadata points its other keys at it."""
    shared = {
        key: stored[kept]
        for key, kept in metadata.items()
        if isinstance(kept, str) and kept in stored and ("." in key or "." not in kept)  # else it is a remark
    }
    arrays = shared | stored
    check_weight_count(len(arrays))
    return {key: arrays[key] for key in sorted(arrays)}
