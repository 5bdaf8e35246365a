import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES
from matplotlib.image import imread

from nexplain_cli import load_model, predict


def held_out(folder):
    model, table = load_model(folder / "model.yaml"), pd.read_csv(folder / "test.csv")
    return model, table, predict(model, table)


def test_the_samples_are_really_trained():
    model, table, outputs = held_out(SAMPLES / "wine")
    assert (np.array(model.outputs)[outputs.argmax(axis=1)] == table.cultivar).mean() > 0.9
    model, table, outputs = held_out(SAMPLES / "reviews")
    assert (np.array(model.outputs)[outputs.argmax(axis=1)] == table.sentiment).mean() > 0.95
    outputs = predict(SAMPLES / "shapes" / "model.yaml", SAMPLES / "shapes" / "test")
    assert outputs.argmax(axis=1).tolist() == [0, 0, 1, 1, 2, 2]
    _, table, outputs = held_out(SAMPLES / "diabetes")
    assert np.corrcoef(outputs[:, 0], table.progression)[0, 1] > 0.55
    _, table, outputs = held_out(SAMPLES / "rents")
    assert np.corrcoef(outputs[:, 0], table.rent)[0, 1] > 0.95
    model, table, outputs = held_out(SAMPLES / "digits")
    pixels = table[list(model.features)].to_numpy() / 16
    assert np.mean((outputs - pixels) ** 2) < 0.35 * pixels.var(axis=0).mean()


@pytest.mark.slow
def test_the_script_rebuilds_them(tmp_path):
    subprocess.run([sys.executable, SAMPLES / "build.py", tmp_path], check=True)
    built = sorted(path.relative_to(tmp_path) for path in tmp_path.glob("*/**/*.*"))
    assert built == sorted(path.relative_to(SAMPLES) for path in SAMPLES.glob("[a-z]*/**/*.*"))
    for path in built:
        if path.suffix == ".png":
            np.testing.assert_array_equal(imread(tmp_path / path), imread(SAMPLES / path))
        # Training rounds differently from machine to machine.
        elif path.suffix not in (".npz", ".safetensors") and path.name not in ("expected.csv", "approved.json"):
            assert (tmp_path / path).read_text() == (SAMPLES / path).read_text()
    np.testing.assert_allclose(held_out(tmp_path / "wine")[2], held_out(SAMPLES / "wine")[2], atol=0.01)
