"""The arrays of a .safetensors file."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from nexplain_cli import limits
from nexplain_cli.engine.layer import Array
from nexplain_cli.errors import InputError, import_extra, quoted, reading
from nexplain_cli.readers.arrays import check_weight_count

TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "I64": "<i8", "I32": "<i4"}


def read_safetensors(path: Path) -> dict[str, Array]:
    """Sorted by key: the format does not keep the order of the layers."""
    with reading(path):
        safetensors = import_extra("safetensors", "safetensors")
        if path.stat().st_size > 8 * limits.WEIGHT_COUNT:
            check_weight_count(1, path.stat().st_size // 8 + 1)
        try:
            tensors = dict(safetensors.deserialize(path.read_bytes()))
        except safetensors.SafetensorError as error:
            raise InputError(f"is damaged or not a .safetensors file ({error}). Save it again.") from None
        check_weight_count(len(tensors), sum(math.prod(tensor["shape"]) for tensor in tensors.values()))
        return {key: _array(key, tensors[key]) for key in sorted(tensors)}


def _array(key: str, tensor: dict[str, Any]) -> Array:
    if tensor["dtype"] not in TYPES:
        raise InputError(f"{quoted(key)} holds {tensor['dtype']} values. Save the model in 16, 32 or 64-bit floats.")
    array = np.frombuffer(tensor["data"], TYPES[tensor["dtype"]]).reshape(tensor["shape"])
    # A bfloat16 is the top half of a float32.
    return np.asarray(array.astype(np.uint32) << 16).view(np.float32) if tensor["dtype"] == "BF16" else array
