"""Well-known binary files, told by their first bytes, so that one given as a table is refused for what it is."""

import re

from nexplain_cli.errors import InputError

GIVE_A_TABLE = "Give a CSV, JSON Lines, Parquet, .xlsx or .npy file."
PIXELS = "A model of images takes a PNG, JPEG or WebP file, by a name that ends in its suffix."
UNPACK = "Unpack it, or pipe it in through a tool such as xzcat."
KINDS = {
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


def refuse_binary(start: bytes) -> None:
    for signature, kind in KINDS.items():
        if re.match(signature, start[:64], re.DOTALL):
            raise InputError(f"is {kind}")
