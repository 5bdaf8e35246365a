"""Models as their frameworks wrote them: they predict as those did, explain, and convert."""

import json
import shutil
import sys
from functools import partial

import numpy as np
import pytest
from helpers import DATA, SAMPLES, nexplain

import nexplain_cli as nx

FOLDERS = sorted(path.parent for path in DATA.glob("exports/*/case.json"))
every_export = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
EXPLANATIONS = [nx.contrib, nx.feature_importance, partial(nx.feature_importance, method="deeplift")]


def model_options(folder):
    case = json.loads((folder / "case.json").read_text())
    options = ["--weights", folder / case["model"]]
    if case.get("activation"):
        options += ["--activation", case["activation"]]
        options += ["--output-activation", "softmax"] * (folder / "expected.csv").read_text().startswith("prob_")
    return options


@every_export
def test_predictions_are_the_frameworks(folder):
    expected = np.loadtxt(folder / "expected.csv", delimiter=",", skiprows=1, ndmin=2)
    rows = nexplain("predict", *model_options(folder), "--input", folder / "input.csv", "--format", "csv").csv
    outputs = [name for name in rows[0] if name != "reconstruction_error"][1:]
    assert list(rows[0])[-len(outputs) :] == outputs
    found = np.array([[row[name] for name in outputs] for row in rows], float)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * abs(expected).max())


def assert_round_trip(options, table, tmp_path):
    assert nexplain("convert", *options, "--output", tmp_path / "copy.yaml").status == 0
    keywords = {flag[2:].replace("-", "_"): value for flag, value in zip(options[2::2], options[3::2], strict=True)}
    models = nx.load_model(options[1], **keywords), nx.load_model(tmp_path / "copy.yaml")
    np.testing.assert_array_equal(*(nx.predict(model, table, rows=0) for model in models))
    for explain in EXPLANATIONS:
        for model, name in zip(models, ("original.jsonl", "copy.jsonl"), strict=True):
            result = explain(model, table, rows=0)
            assert result.passed.all()
            result.save(tmp_path / name)
        assert (tmp_path / "copy.jsonl").read_text() == (tmp_path / "original.jsonl").read_text()


@every_export
def test_explanations_add_up_and_survive_convert(folder, tmp_path):
    assert_round_trip(model_options(folder), folder / "input.csv", tmp_path)


@pytest.mark.parametrize("name", ["wine", "diabetes", "digits"])
def test_samples_survive_convert(name, tmp_path):
    assert_round_trip(["--weights", SAMPLES / name / "model.yaml"], SAMPLES / name / "test.csv", tmp_path)


def test_convert_keeps_the_description(write, tmp_path):
    write("typical.csv", "null,on,region\n1,2,north\n")
    model = """
        task: regression
        features: ["null", on, region]
        categories: {region: {levels: [north, 1e3, "007"], drop: north}}
        groups: {"a: b": [on, "null"]}
        outputs: ["#1"]
        output_scaler: {mean: 5, scale: 2}
        representation: 0
        baseline: typical.csv
        layers: [{name: input, weights: [[1], [2], [3], [4]]}, {type: activation, activation: "elu:0.3"}]
    """
    (tmp_path / "out").mkdir()
    assert nexplain("convert", "--weights", write("m.yaml", model), "--output", "out/m.yaml").status == 0
    original, copy = (
        nexplain("inspect", "--weights", path, "--format", "json").json for path in ("m.yaml", "out/m.yaml")
    )
    assert copy == original | {"baseline": "out/../typical.csv"}


def test_convert_never_replaces_other_arrays(write, tmp_path):
    shutil.copy(SAMPLES / "wine/model.npz", "model.npz")
    for _ in range(2):
        assert nexplain("convert", "--weights", "model.npz", "--output", "model.yaml").status == 0
    assert (tmp_path / "model.npz").read_bytes() == (SAMPLES / "wine/model.npz").read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model-2.npz", "model.npz", "model.yaml"]
    nexplain("convert", "--weights", "model.yaml", "--output", "model.yaml").refused("overwritten")
    nexplain("convert", "--weights", "model.yaml", "--output", "model.onnx").refused(".yaml")


@pytest.mark.parametrize(("name", "line"), [("m.pt", "torch.onnx.export("), ("m.PKL", "skl2onnx.to_onnx(")])
def test_pickles_are_refused_with_the_way_out(write, name, line):
    nexplain("inspect", "--weights", write(name, b"\x80\x04")).refused(name, "would run code", line)


@pytest.mark.parametrize(
    ("module", "extra", "folder"),
    [
        ("onnx", "onnx", "onnx_dynamo_cnn"),
        ("h5py", "keras", "keras_conv2d"),
        ("safetensors", "safetensors", "safetensors_float16_named"),
    ],
)
def test_a_missing_extra_gives_its_install_command(monkeypatch, module, extra, folder):
    monkeypatch.setitem(sys.modules, module, None)
    nexplain("inspect", *model_options(DATA / "exports" / folder)).refused(
        f'pip install ".[{extra}]"', "without a clone", f'"{module}>='
    )
