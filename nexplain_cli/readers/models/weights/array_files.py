"""The files that a YAML model can name under `arrays`."""

from pathlib import Path

from nexplain_cli.engine.arrays import Array
from nexplain_cli.readers.models.weights.arrays import read_npz
from nexplain_cli.readers.models.weights.safetensors_file import INDEX_NAME, read_safetensors


def read_arrays(path: Path) -> dict[str, Array]:
    if path.suffix.lower() in (".h5", ".hdf5"):
        from nexplain_cli.readers.models.keras.reader import read_hdf5_arrays

        return read_hdf5_arrays(path)
    if path.suffix.lower() == ".safetensors" or INDEX_NAME.search(path.name):
        return read_safetensors(path)
    return read_npz(path)
