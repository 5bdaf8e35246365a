"""Well-known files, told by their first bytes, so that one given as a model or a table is refused for what it is."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nexplain_cli.errors import InputError, reading

FROM_TORCH = 'torch.onnx.export(model.eval(), (example_rows,), "model.onnx")'
FROM_SKLEARN = 'nexplain_cli.load_model(pipeline).save("model.yaml") or skl2onnx.to_onnx(...)'
FROM_EITHER = f"for scikit-learn, {FROM_SKLEARN}; for PyTorch, {FROM_TORCH}; for XGBoost and LightGBM, save_model."
PICKLES = {
    **dict.fromkeys([".pt", ".pth", ".ckpt", ".bin"], FROM_TORCH),
    **dict.fromkeys([".pkl", ".pickle", ".joblib", ".sav"], FROM_EITHER),
}
PICKLE = "a pickle, and loading one would run code. Export the model:"
ORIGINAL = "Give the model that it was converted from."
OF_TREES = 'Save the model itself, with save_model("trees.json") or, in LightGBM, booster_.save_model("trees.txt").'
TREE_FILES = {rb'\s*\{\s*"learner"\s*:|\{(L\0{7}|[iU])\x07learner': "XGBoost", rb"tree\r?\nversion=": "LightGBM"}
# By their first bytes: what to say, and the extensions under which the reader's own error says more.
MODEL_KINDS = {
    rb'....\0\0\0\0\{"': ("a safetensors file. End its name in .safetensors.", [".safetensors"]),
    rb"PK\x03\x04.{26}[^/]*/data\.pkl": (f"{PICKLE} {FROM_TORCH}", []),
    rb"PK\x03\x04.{26}[^\0]*\.npy": ("a NumPy archive. End its name in .npz.", [".npz"]),
    rb"PK\x03\x04.{26}(metadata|config)\.json": ("a Keras model. End its name in .keras.", [".keras", ".h5", ".hdf5"]),
    rb"PK\x03\x04": ("a zip archive. Unpack it, and give the model inside.", [".npz", ".keras"]),
    rb"\x89HDF": ("an HDF5 file. If Keras wrote it, end its name in .h5.", [".h5", ".hdf5", ".keras"]),
    rb"\x08[\x01-\x0f][\x12\x3a]": ("an ONNX model. End its name in .onnx.", [".onnx"]),
    rb"\x80[\x02-\x05]": (f"{PICKLE} {FROM_EITHER}", [*PICKLES]),
    rb"\x93NUMPY": ("a single NumPy array. Save the weights with numpy.savez(path, *weights).", []),
    rb"....TFL3": (f"a TensorFlow Lite model, which is not supported. {ORIGINAL}", []),
    rb'\s*\[\s*\{\s*"nodeid"|booster\[0\]:|\s*\{\s*"name":\s*"tree"': (f"only a dump of trees. {OF_TREES}", []),
    rb"binf": (f"in XGBoost's old binary format. Load it with the release that wrote it. {OF_TREES}", []),
    rb"CBM1": ("a CatBoost model, which is not supported. In Python, give its predict_proba as a black box.", []),
    rb"GGUF": (f"a GGUF model, which is not supported. {ORIGINAL}", []),
    rb"version https://git-lfs": ("a Git LFS pointer, not the model itself. Fetch that with: git lfs pull", []),
    rb"(?i)\s*<(!doctype html|html)": ("a web page, not a model. Download the raw file.", []),
}
GIVE_A_TABLE = "Give a CSV, JSON Lines, Parquet, .xlsx or .npy file."
PIXELS = "A model of images takes a PNG, JPEG or WebP file, by a name that ends in its suffix."
UNPACK = "Unpack it, or pipe it in through a tool such as xzcat."
TABLE_KINDS = {
    rb"\x89PNG": f"a PNG image, not a table. {PIXELS}",
    rb"\xff\xd8\xff": f"a JPEG image, not a table. {PIXELS}",
    rb"GIF8[79]a.*[\0\xff]": f"a GIF image, not a table. {PIXELS}",
    rb"RIFF....WEBP": f"a WebP image, not a table. {PIXELS}",
    rb"II\*\0|MM\0\*": f"a TIFF image, not a table. {PIXELS}",
    rb"BM....\0\0\0\0": f"a BMP image, not a table. {PIXELS}",
    rb"RIFF....(WAVE|AVI )|\0\0\0.ftyp|OggS\0|fLaC\0|ID3[\x02-\x04]": f"a media file, not a table. {GIVE_A_TABLE}",
    rb"%PDF-\d": f"a PDF document, not a table. {GIVE_A_TABLE}",
    rb"PK\x03\x04": "a zip archive, such as an .ods or .npz file. Save its table as CSV, .xlsx or .npy.",
    rb"\xd0\xcf\x11\xe0": "an .xls spreadsheet, or an Office file with a password. Save it as CSV or .xlsx.",
    rb"\x1f\x8b|BZh\d1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": f"compressed. {UNPACK}",
    rb"PAR1\x15": "Parquet. Give it as a file whose name ends in .parquet.",
    rb"\x93NUMPY": "a NumPy array. Give it as a file whose name ends in .npy.",
    rb"ARROW1\0|FEA1.*\0": "an Arrow (Feather) file. Save it as Parquet or CSV.",
    rb"\x89HDF": f"an HDF5 file. {GIVE_A_TABLE}",
    rb"SQLite format 3\0": "an SQLite database. Export its table as CSV.",
    rb"\x80[\x02-\x05]": f"a pickle, and loading one would run code. {GIVE_A_TABLE}",
    rb'....\0\0\0\0\{"': f"a safetensors file, not a table. {GIVE_A_TABLE}",
    rb"\x08[\x01-\x0f]\x12": f"an ONNX model, not a table. {GIVE_A_TABLE}",
    rb"\x7fELF": f"a program, not a table. {GIVE_A_TABLE}",
}


def is_on_hub(path: Path | str) -> bool:
    return str(path).startswith("hf:")


def is_published(path: Path) -> bool:
    return is_on_hub(path) or path.is_dir()


def library_of_trees(path: Path) -> str | None:
    """Returns the library whose own file this is, whatever its name."""
    start = _start(path) if path.is_file() else b""
    return next((library for signature, library in TREE_FILES.items() if re.match(signature, start)), None)


def _start(path: Path) -> bytes:
    with reading(path), path.open("rb") as file:
        return file.read(256)


@contextmanager
def refusing_other_kinds(path: Path) -> Iterator[None]:
    """Says what a file really is, but only after its reader has failed, since a model may start with any bytes."""
    try:
        yield
    except InputError:
        if path.is_file() and (kind := _other_kind(path)):
            raise InputError(f"{path}: is {kind}") from None
        raise


def _other_kind(path: Path) -> str | None:
    start = _start(path)
    for signature, (kind, suffixes) in MODEL_KINDS.items():
        if re.match(signature, start, re.DOTALL):
            return None if path.suffix.lower() in suffixes else kind
    if not (kind := binary_kind(start)):
        return None
    remedy = "Unpack it first." if kind == "compressed" else "Give the file that the model was saved in."
    return f"{kind}, not a model. {remedy}"


def binary_kind(start: bytes) -> str:
    """Returns what a file is, such as "a PDF document", or nothing if it may be plain text."""
    return re.split(r"[.,] ", _not_a_table(start))[0]


def refuse_binary(start: bytes) -> None:
    if sentence := _not_a_table(start):
        raise InputError(f"is {sentence}")


def _not_a_table(start: bytes) -> str:
    return next((words for signature, words in TABLE_KINDS.items() if re.match(signature, start[:64], re.DOTALL)), "")
