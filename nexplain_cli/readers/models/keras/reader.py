"""Keras models: the `.keras` archive and the legacy HDF5 file, from Keras 2 and 3."""

import io
import json
import re
import shutil
import zipfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

from nexplain_cli import limits
from nexplain_cli.core.model import Model
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, reading
from nexplain_cli.readers.models.keras.assembly import assemble
from nexplain_cli.readers.models.keras.config import parse_config
from nexplain_cli.readers.models.keras.refusals import SAVE, saved_by, undamaged
from nexplain_cli.readers.models.keras.weights import ArchiveWeights, LegacyWeights, open_hdf5
from nexplain_cli.readers.models.keras.weights_only import model_from_weights
from nexplain_cli.readers.models.lengths import Extent, at_any_length
from nexplain_cli.readers.models.weights.bare import Hints

WEIGHTS_BYTES = 12 * limits.WEIGHT_COUNT  # single precision, with Adam's two moments
REGRESSION_LOSS = re.compile(r'"(mse|mae|meansquarederror|meanabsoluteerror|huber|logcosh)"')
BY_NAME = "A legacy .h5 names its classes without their origin, so taking each as Keras's own (a .keras file tells)."


def read_keras(path: Path, hints: Hints) -> Model:
    return at_any_length(partial(_read, path, hints), image=hints.image)


def read_archive_bytes(content: bytes) -> Model:
    """Returns a model that outlives its file, although one of any length is read again for each length."""
    return at_any_length(partial(_read_bytes, content))


def _read_bytes(content: bytes, length: Extent) -> Model:
    with undamaged():
        return _read_archive(io.BytesIO(content), length)


def _read(path: Path, hints: Hints, length: Extent) -> Model:
    with reading(path), path.open("rb") as file, undamaged():
        if file.peek().startswith(b"PK"):  # Keras 2 wrote HDF5 under either extension
            hints.refuse()
            return _read_archive(file, length)
        with open_hdf5(file) as hdf5:
            if "model_config" not in (attributes := hdf5.root.attrs):
                _refuse_shard(path)
                return model_from_weights(hdf5, hints)
            hints.refuse()
            version = attributes.get("keras_version")
            with saved_by(version := version.decode() if isinstance(version, bytes) else version):
                model = assemble(parse_config(attributes["model_config"]), LegacyWeights(hdf5), version, length)
            model = _with_task_of_loss(model, json.loads(attributes.get("training_config", "null")))
    return replace(model, assumptions=(*model.assumptions, BY_NAME))


def read_hdf5_arrays(path: Path) -> dict[str, Array]:
    """Returns every array by its path, except the optimizer's."""
    with reading(path), path.open("rb") as file, undamaged(), open_hdf5(file) as hdf5:
        items = {name: item for name, item in hdf5.items().items() if "optimizer" not in name.partition("/")[0]}
        return {name: hdf5.values(item, name) for name, item in items.items() if hasattr(item, "dtype")}


def _read_archive(file: IO[bytes], length: Extent) -> Model:
    def content(name: str) -> bytes:
        return _member(archive, name, limits.KERAS_CONFIG_BYTES).getvalue()

    with zipfile.ZipFile(file) as archive:
        metadata = json.loads(content("metadata.json")) if "metadata.json" in archive.namelist() else {}
        with saved_by(version := metadata.get("keras_version")):
            config = parse_config(text := content("config.json"))
            if "model.weights.json" in archive.namelist():
                raise InputError(f"its weights are in shards. Save it without max_shard_size: {SAVE}")
            with open_hdf5(_member(archive, "model.weights.h5", WEIGHTS_BYTES)) as hdf5:
                model = assemble(config, ArchiveWeights(hdf5, config, content), version, length)
    return _with_task_of_loss(model, json.loads(text).get("compile_config"))


def _with_task_of_loss(model: Model, compiled: Any) -> Model:
    """Returns the model with the task that its loss declares, where its bare outputs alone do not tell."""
    head = model.head
    last = head.network.layer(head.network.output)
    if not compiled or len(model.heads) > 1 or last.kind != "dense" or len(last.shape) > 1:
        return model
    loss = json.dumps(compiled.get("loss")).lower().replace("_", "")
    if '"fromlogits": true' in loss and not ("binary" in loss and head.task == "autoencoder"):
        return model.with_task("multilabel" if "binary" in loss and last.size > 1 else "classifier")
    return model.with_task("regression") if head.task == "encoder" and REGRESSION_LOSS.search(loss) else model


def _refuse_shard(path: Path) -> None:
    shard = re.fullmatch(r"(.*)_[0-9]{5}\.weights\.h5", path.name)
    if shard and path.with_name(f"{shard[1]}.weights.json").exists():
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
