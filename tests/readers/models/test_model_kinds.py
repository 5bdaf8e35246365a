"""A file that is not the model its name promises is refused for what it is."""

import gzip
import io
import pickle
import zipfile

import pytest
from helpers import DATA, nexplain

EXPORTS = DATA / "exports"
NAMES = ["m.yaml", "m.onnx", "m.keras", "m.h5", "m.npz", "m.safetensors", "m.pt", "m.png"]


def torch_archive():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({}))
    return content.getvalue()


OTHERS = {
    "a PNG image, not a model": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
    "a JPEG image, not a model": b"\xff\xd8\xff\xe0\0\x10JFIF\0",
    "Unpack it": gzip.compress(b"layers: []"),
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n",
    "a web page": b"\n<!DOCTYPE html>\n<html></html>",
    "torch.onnx.export(": torch_archive(),
    "would run code": pickle.dumps([1.0]),
}


@pytest.mark.parametrize("words", OTHERS)
def test_other_files_are_named_under_any_extension(write, words):
    for name in NAMES:
        nexplain("inspect", "--weights", write(name, OTHERS[words])).refused(name, words)


@pytest.mark.parametrize(
    "case", ["onnx_sklearn_logistic", "keras_conv1d", "h5_shared", "npz_sklearn_coefs", "safetensors_float16_named"]
)
def test_a_misnamed_model_is_told_the_extension_that_works(write, case):
    path = next((EXPORTS / case).glob("model.*"))
    for name in ("m.yaml", "m.bin", "m"):
        nexplain("inspect", "--weights", write(name, path.read_bytes())).refused(f"its name in {path.suffix}")
    assert nexplain("inspect", "--weights", write(f"m{path.suffix}", path.read_bytes())).status == 0


def test_a_wrapped_file_and_a_folder_are_named(write):
    write("m.onnx", OTHERS["a PNG image, not a model"])
    nexplain("inspect", "--weights", write("m.yaml", "from: m.onnx")).refused("m.onnx", "PNG")
    write("saved/saved_model.pb", b"")
    nexplain("inspect", "--weights", "saved").refused("folder")


def test_an_index_of_pickles_is_refused_as_they_are(write):
    nexplain("inspect", "--weights", write("pytorch_model.bin.index.json", "{}")).refused("pickle", "torch.onnx.export")
