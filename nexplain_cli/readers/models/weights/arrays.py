"""Arrays from .npz archives, and the checks that all weights pass."""

import io
import math
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np

from nexplain_cli import limits
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, quoted, reading, refusing

DAMAGE = (zipfile.BadZipFile, zlib.error, tokenize.TokenError, EOFError, RuntimeError, SyntaxError, ValueError)
DAMAGED = "is damaged or not an .npz archive ({}). Save it again with numpy.savez."
HEADER_BYTES = 1 << 16  # NumPy would read a header of any declared length before refusing it


def read_npz(path: Path) -> dict[str, Array]:
    """Returns the arrays in the order saved. Sizes are checked from the headers, before anything is unpacked."""
    with reading(path), refusing(DAMAGE, DAMAGED.format), zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        sizes = [_declared_size(archive, member) for member in members[: limits.ARRAY_COUNT]]
        check_weight_count(len(members), sum(sizes))
        arrays = {}
        for member in members:
            with archive.open(member) as file:
                arrays[member.filename.removesuffix(".npy")] = np.lib.format.read_array(file)
        return arrays


def read_npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    first_version = np.lib.format.read_magic(file) == (1, 0)
    return (np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0)(file)


def _declared_size(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> int:
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("its compression is not NumPy's")  # and zipfile unpacks the other kinds without bound
    with archive.open(member) as file:
        shape, _, dtype = read_npy_header(io.BytesIO(file.read(HEADER_BYTES)))
    name = quoted(member.filename.removesuffix(".npy"))
    if dtype.hasobject:
        raise InputError(
            f"{name} is an object array, and loading one would run code. "
            "Save each matrix on its own: numpy.savez(path, *weights)."
        )
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize > member.file_size:
        raise ValueError(f"{name} is cut short")
    return math.prod(shape) * max(1, dtype.itemsize // 8)


def check_weight_count(arrays: int, numbers: int = 0) -> None:
    """`numbers` are those that will be read whole."""
    for count, most, what in (arrays, limits.ARRAY_COUNT, "arrays"), (numbers, limits.WEIGHT_COUNT, "numbers"):
        if count > most:
            raise InputError(
                f"holds {count:,} {what}, and the limit is {most:,}. "
                "Check that it holds a model's weights and nothing else."
            )


def as_weights(array: Any, name: str) -> Array:
    """Returns the array as finite float64, whatever precision it was saved in."""
    array = np.asarray(array)
    if array.dtype.kind not in "fiub" and "float" not in array.dtype.name:
        raise InputError(f"{quoted(name)} holds {array.dtype.name} values, not real numbers. Save it as floats.")
    with np.errstate(all="ignore"):
        array = array.astype(np.float64, copy=False)
    if not array.size:
        raise InputError(f"{quoted(name)} is empty. Save the trained weights again.")
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0].tolist()
        raise InputError(f"{quoted(name)} holds NaN or infinity at {place}. Save a model that has not diverged.")
    return array


def as_vector(array: Array) -> Array:
    """Flattens a single row, column or number, and leaves any other array as it is."""
    return array.ravel() if array.size == max(array.shape, default=1) else array
