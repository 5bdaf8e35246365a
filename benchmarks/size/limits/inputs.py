"""The limits of tables, series, images and texts."""

import gzip
import shutil
import zipfile
from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import openpyxl
from PIL import Image

from benchmarks.shared.folders import SAMPLES
from benchmarks.shared.processes import NEXPLAIN
from benchmarks.size.limits.probe import ONE, Probe, Runs, at, commands
from nexplain_cli import limits

CELL = 30_000  # characters, which a workbook allows
CHAT_TOKENS = 256  # the sample model's length
SPARSE = """
import sys, numpy, scipy.sparse, nexplain_cli as nx
try:
    nx.predict("m.npz", scipy.sparse.eye(int(sys.argv[1]), 1000, format="csr"))
except nx.InputError as error:
    print(error, file=sys.stderr)
    sys.exit(2)
"""


def on_column(folder: Path, name: str) -> Runs:
    (folder / "m.yaml").write_text(f"features: [a]\nlayers: [{ONE}]")
    return commands("m.yaml", name, "predict")


def csv_file(folder: Path, text: str) -> Runs:
    (folder / "x.csv").write_text(text)
    return on_column(folder, "x.csv")


def long_line(folder: Path, size: int, cell: int) -> Runs:
    others = (size - 1) // (cell + 1)
    return csv_file(folder, f"a{',' * others}\n1{(',' + 'b' * cell) * others}\n")


def quoted_cell(folder: Path, size: int) -> Runs:
    return csv_file(folder, f'a,b\n1,"{"b" * size}"\n')


def write_gzip(path: Path, cells: list[str]) -> int:
    """Returns the unpacked size."""
    content = "a,b\n" + "".join(f"1,{cell}\n" for cell in cells)
    path.write_bytes(gzip.compress(content.encode(), 6))
    return len(content)


def write_workbook(path: Path, cells: list[str]) -> int:
    """Returns the unpacked size."""
    book = openpyxl.Workbook()
    for row in [("a", "b"), *((1, cell) for cell in cells)]:
        book.active.append(row)
    book.save(path)
    with zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())


PACKERS: dict[str, Callable[[Path, list[str]], int]] = {"x.csv.gz": write_gzip, "x.xlsx": write_workbook}


def padded_cells(size: int, noise: int) -> list[str]:
    """Returns about `size` characters. Each cell begins with `noise` random bytes, and its rest packs well."""
    random = np.random.default_rng(0)
    return [f"n{random.bytes(noise).hex()}".ljust(CELL, "b") for _ in range(size // CELL)]


def unpacked_bytes(folder: Path, size: int, name: str) -> Runs:
    PACKERS[name](folder / name, padded_cells(size, 4))
    return on_column(folder, name)


def packing_ratio(folder: Path, ratio: int, name: str) -> Runs:
    def is_enough(noise: int) -> bool:
        unpacked = PACKERS[name](folder / name, padded_cells(limits.FREELY_UNPACKED_BYTES * 5 // 4, noise))
        return unpacked <= ratio * (folder / name).stat().st_size

    is_enough(bisect_left(range(CELL // ratio), True, key=is_enough))
    return on_column(folder, name)


def sparse_rows(folder: Path, cells: int) -> Runs:
    np.savez(folder / "m.npz", np.ones((1000, 1)))
    return [["-c", SPARSE, cells // 1000]]


def series(folder: Path, steps: int, option: str) -> Runs:
    (folder / "x.csv").write_text("unit,pressure,flow,temperature\n" + "a,4.1,31,62\n" * steps)
    cut = option.format(steps)
    return commands(SAMPLES / "pump/model.yaml", "x.csv", f"predict {cut}", f"contrib {cut}")


def image(folder: Path, pixels: int, mode: str, name: str) -> Runs:
    Image.new(mode, (10_000, pixels // 10_000)).save(folder / name)
    return commands(SAMPLES / "shapes/model.yaml", name, "feature-importance")


def prompt(folder: Path, tokens: int) -> Runs:
    words = tokens - 1  # The tokenizer adds a start token.
    return [[*NEXPLAIN, "contrib", "--weights", SAMPLES / "chat", "--no-chat", "--text", "the " * words]]


def long_text(folder: Path, words: int) -> Runs:
    return [[*NEXPLAIN, "predict", "--weights", "hf:answerdotai/ModernBERT-base", "--text", "the " * words + "[MASK]"]]


def chat_template(folder: Path, size: int, source: str) -> Runs:
    shutil.copytree(SAMPLES / "chat", folder / "model")
    (folder / "model/chat_template.jinja").write_text(source.replace("SIZE", str(size)) + "{{ messages[0].content }}")
    return [[*NEXPLAIN, "predict", "--weights", "model", "--text", "the"]]


LOOPS = "{% for a in range(SIZE) %}{% for b in range(100000) %}{% endfor %}{% endfor %}"
FREE = limits.FREELY_UNPACKED_BYTES
PROBES = {
    "CSV, a line": Probe(partial(long_line, cell=100_000), limits.LINE_CHARACTERS, 18_000_000),
    "CSV, columns": at(partial(long_line, cell=0), limits.CSV_COLUMNS),
    "CSV, a quoted cell": at(quoted_cell, 131_072),
    "Gzip, bytes": Probe(partial(unpacked_bytes, name="x.csv.gz"), FREE - 10**5, FREE + 2 * 10**6),
    "Gzip, ratio": Probe(partial(packing_ratio, name="x.csv.gz"), limits.GZIP_RATIO, limits.GZIP_RATIO * 5 // 4),
    "Workbook, bytes": Probe(partial(unpacked_bytes, name="x.xlsx"), FREE - 10**5, FREE + 10**5),
    "Workbook, ratio": at(partial(packing_ratio, name="x.xlsx"), limits.WORKBOOK_RATIO),
    "Sparse cells": at(sparse_rows, limits.SPARSE_CELLS, 1000),
    "Series, a window": at(partial(series, option="--ignore unit --window {}"), limits.SERIES_STEPS),
    "Series, a sequence": at(partial(series, option="--sequence unit"), limits.SERIES_STEPS),
    "Image, JPEG": at(partial(image, mode="RGB", name="x.jpg"), limits.IMAGE_PIXELS, 10_000),
    "Image, transparent PNG": at(partial(image, mode="RGBA", name="x.png"), limits.IMAGE_PIXELS, 10_000),
    "Prompt, tokens": at(prompt, CHAT_TOKENS),
    "Text, ModernBERT's tokens": Probe(long_text, 6_650, None),
    "Chat template, characters": Probe(partial(chat_template, source="{{ ' ' * SIZE }}"), 99_900, 100_001),
    "Chat template, bytes": Probe(
        partial(chat_template, source="{% set a = messages[0].role[0] * SIZE %}"), 400 << 20, 512 << 20
    ),
    "Chat template, time": Probe(partial(chat_template, source=LOOPS), 10, 100_000),
}
