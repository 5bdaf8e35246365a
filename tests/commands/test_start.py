"""Imports are most of a short run, so it must not pay for what it does not use."""

import subprocess
import sys

import numpy as np
import pytest
from helpers import COMMAND
from onnx_graphs import build, op, weights

HEAVY = {
    *("charset_normalizer", "concurrent.futures", "difflib", "jinja2", "matplotlib", "ml_dtypes", "narwhals"),
    *("numpy.ma", "numpy.random", "onnx", "pandas", "pyarrow", "regex", "rich", "tempfile", "threadpoolctl", "yaml"),
    *("nexplain_cli.checks", "nexplain_cli.methods.registry", "nexplain_cli.readers.models.keras"),
}
MATRIX = weights(4, 1)


def imported_by_contrib(model, folder):
    """Checks the scores of a fresh process, and returns the modules that it imported."""
    (rows := folder / "rows.csv").write_text("1.5,2,3,4\n")
    files = ["--weights", model, "--input", rows, "--output", output := folder / "scores.csv"]
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "contrib", *files]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    scores = output.read_text().splitlines()[1].split(",")[-4:]
    np.testing.assert_allclose(np.array(scores, float), MATRIX[:, 0] * [1.5, 2, 3, 4])
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize(("suffix", "needed"), [("npz", set()), ("yaml", {"yaml"}), ("onnx", set())])
def test_a_plain_run_imports_nothing_heavy(tmp_path, suffix, needed):
    np.savez(tmp_path / "m.npz", **{"0.weight": MATRIX.T})
    (tmp_path / "m.yaml").write_text(f"layers: [{{weights: {MATRIX.tolist()}}}]")
    (tmp_path / "m.onnx").write_bytes(build(op("MatMul", "x", MATRIX)).SerializeToString())
    modules = imported_by_contrib(tmp_path / f"m.{suffix}", tmp_path)
    assert "numpy" in modules
    assert modules & HEAVY == needed


def test_onnx_is_imported_midway_for_a_rare_type_and_for_folding(write, tmp_path):
    ones = op("Cast", np.ones((4, 1), np.float16), to=1)
    model = write("m.onnx", build(op("MatMul", "x", op("Mul", MATRIX, ones))).SerializeToString())
    assert "onnx.reference" in imported_by_contrib(model, tmp_path)
