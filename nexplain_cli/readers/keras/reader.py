"""Keras models: the `.keras` archive and the legacy HDF5 file, from Keras 2 and 3."""

import io
import shutil
import zipfile
from pathlib import Path
from typing import IO, Any

from nexplain_cli import limits
from nexplain_cli.core.model import Model
from nexplain_cli.errors import InputError, import_extra, reading
from nexplain_cli.readers.keras.assembly import assemble
from nexplain_cli.readers.keras.config import parse_config
from nexplain_cli.readers.keras.refusals import SAVE, undamaged
from nexplain_cli.readers.keras.weights import ArchiveWeights, LegacyWeights

WEIGHTS_BYTES = 12 * limits.WEIGHT_COUNT  # single precision, with Adam's two moments


def read_keras(path: Path) -> Model:
    with reading(path):
        h5py = import_extra("h5py", "keras")
        with path.open("rb") as file, undamaged():
            # Keras 2 wrote HDF5 under either extension.
            zipped = file.read(2) == b"PK"
            file.seek(0)
            return _read_archive(h5py, file) if zipped else _read_legacy(h5py, file)


def _read_archive(h5py: Any, file: IO[bytes]) -> Model:
    with zipfile.ZipFile(file) as archive:
        model = parse_config(_member(archive, "config.json", limits.KERAS_CONFIG_BYTES).getvalue())
        if "model.weights.json" in archive.namelist():
            raise InputError(f"its weights are in shards. Save it without max_shard_size: {SAVE}")
        weights = _member(archive, "model.weights.h5", WEIGHTS_BYTES)
    with h5py.File(weights, "r") as root:
        return assemble(model, ArchiveWeights(h5py, root, model))


def _read_legacy(h5py: Any, file: IO[bytes]) -> Model:
    with h5py.File(file, "r") as root:
        if "model_config" not in root.attrs:
            raise InputError(f"does not describe a model; it may hold only weights. Save the whole model: {SAVE}")
        return assemble(parse_config(root.attrs["model_config"]), LegacyWeights(h5py, root))


def _member(archive: zipfile.ZipFile, name: str, most: int) -> io.BytesIO:
    if name not in archive.namelist():
        raise InputError(f"has no {name}, so it is not a whole Keras model. Save it again: {SAVE}")
    member = archive.getinfo(name)
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("its compression is not Keras's")  # and zipfile unpacks the other kinds without bound
    if member.file_size > most:
        raise InputError(f"its {name} has {member.file_size:,} bytes, and the limit is {most:,}. Use a smaller model.")
    content = io.BytesIO()
    with archive.open(member) as source:
        shutil.copyfileobj(source, content)
    return content
