"""Keras models: the `.keras` archive and the legacy HDF5 file, from Keras 2 and 3."""

import io
import json
import re
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

from nexplain_cli import limits
from nexplain_cli.core.model import Model
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, import_extra, reading
from nexplain_cli.readers.models.keras.assembly import assemble
from nexplain_cli.readers.models.keras.config import parse_config
from nexplain_cli.readers.models.keras.refusals import SAVE, saved_by, undamaged
from nexplain_cli.readers.models.keras.weights import ArchiveWeights, Hdf5, LegacyWeights
from nexplain_cli.readers.models.keras.weights_only import datasets, model_from_weights
from nexplain_cli.readers.models.lengths import Extent, at_any_length
from nexplain_cli.readers.models.weights.bare import Hints

WEIGHTS_BYTES = 12 * limits.WEIGHT_COUNT  # single precision, with Adam's two moments
NO_HINTS = Hints()
BY_NAME = "A legacy .h5 names its classes without their origin, so taking each as Keras's own (a .keras file tells)."


def read_keras(path: Path, hints: Hints = NO_HINTS) -> Model:
    return at_any_length(partial(_read, path, hints), image=hints.image)


def read_archive_bytes(content: bytes) -> Model:
    return at_any_length(partial(_read_bytes, content))


def _read_bytes(content: bytes, length: Extent) -> Model:
    with undamaged():
        return _read_archive(import_extra("h5py", "keras"), io.BytesIO(content), length)


def _read(path: Path, hints: Hints, length: Extent) -> Model:
    with _opened(path) as (h5py, file):
        # Keras 2 wrote HDF5 under either extension.
        zipped = file.read(2) == b"PK"
        file.seek(0)
        if zipped:
            hints.refuse()
            return _read_archive(h5py, file, length)
        with h5py.File(file, "r") as root:
            if "model_config" in root.attrs:
                hints.refuse()
                return _read_legacy(Hdf5(h5py, root), length)
            _refuse_shard(path)
            return model_from_weights(Hdf5(h5py, root), hints)


def read_hdf5_arrays(path: Path) -> dict[str, Array]:
    with _opened(path) as (h5py, file), h5py.File(file, "r") as root:
        return datasets(Hdf5(h5py, root))


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, IO[bytes]]]:
    with reading(path):
        h5py = import_extra("h5py", "keras")
        with path.open("rb") as file, undamaged():
            yield h5py, file


def _read_archive(h5py: Any, file: IO[bytes], length: Extent) -> Model:
    with zipfile.ZipFile(file) as archive, saved_by(version := _version(archive)):
        model = parse_config(_member(archive, "config.json", limits.KERAS_CONFIG_BYTES).getvalue())
        if "model.weights.json" in archive.namelist():
            raise InputError(f"its weights are in shards. Save it without max_shard_size: {SAVE}")
        with h5py.File(_member(archive, "model.weights.h5", WEIGHTS_BYTES), "r") as root:
            store = ArchiveWeights(
                Hdf5(h5py, root), model, lambda name: _member(archive, name, limits.KERAS_CONFIG_BYTES).getvalue()
            )
            return assemble(model, store, version, length)


def _version(archive: zipfile.ZipFile) -> object:
    if "metadata.json" not in archive.namelist():
        return None
    return json.loads(_member(archive, "metadata.json", limits.KERAS_CONFIG_BYTES).getvalue()).get("keras_version")


def _read_legacy(file: Hdf5, length: Extent) -> Model:
    with saved_by(version := _text(file.root.attrs.get("keras_version"))):
        model = assemble(parse_config(file.root.attrs["model_config"]), LegacyWeights(file), version, length)
    return replace(model, assumptions=(*model.assumptions, BY_NAME))


def _text(attribute: object) -> object:
    return attribute.decode() if isinstance(attribute, bytes) else attribute


def _refuse_shard(path: Path) -> None:
    if (shard := re.fullmatch(r"(.*)_[0-9]{5}\.weights\.h5", path.name)) and (
        path.with_name(f"{shard[1]}.weights.json").exists()
    ):
        raise InputError(f"is one shard of a model's weights. Save the whole model, without max_shard_size: {SAVE}")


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
