"""Segmenters, and models with an output at each step, on cases whose answers are known."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers import nexplain
from PIL import Image

import nexplain_cli as nx
from nexplain_cli.errors import InputError

RANDOM = np.random.default_rng(0)
MIXING = np.array([[1.0, -1.0, 0.0], [0.0, 1.0, -1.0], [-1.0, 0.0, 1.0], [0.0, 0.0, 0.0]])  # (classes, channels)
BIAS = np.array([0.0, 0.1, 0.2, -9.0])  # The last class wins nowhere.
PIXELS = RANDOM.normal(size=(3, 3, 4, 5))
LOGITS = np.einsum("kc,rchw->rkhw", MIXING, PIXELS) + BIAS[:, None, None]
NAMES = "outputs: [sky, road, car, dog]"


def segmenter(write, channels="first", ending="", keys="", classes=slice(None), size=(4, 5)):
    kernels = MIXING[classes, :, None, None] if channels == "first" else MIXING[classes].T[None, None]
    shape = [3, *size] if channels == "first" else [*size, 3]
    conv = f"{{type: conv, weights: {kernels.tolist()}, bias: {BIAS[classes].tolist()}, channels: {channels}}}"
    return write("m.yaml", f"{keys}\ninput_shape: {shape}\nlayers: [{conv}, {ending}]")


SWAP = "{type: permute, order: [2, 1, 0]}"


@pytest.mark.parametrize("explain", [nx.contrib, nx.feature_importance])
@pytest.mark.parametrize(
    ("channels", "ending"),
    [
        ("first", ""),
        ("last", ""),
        ("last", "{type: activation, activation: softmax}"),
        ("first", f"{SWAP}, {{type: activation, activation: softmax}}, {SWAP}"),
    ],
)
def test_a_class_is_its_mean_logit_where_it_wins(write, explain, channels, ending):
    model = nx.load_model(segmenter(write, channels, ending))
    pixels = PIXELS if channels == "first" else PIXELS.transpose(0, 2, 3, 1)
    found = explain(model, pixels, target=1, **{"baseline": "zero"} if explain is nx.feature_importance else {})
    wins = LOGITS.argmax(axis=1) == 1
    assert (model.task, model.outputs) == ("segmentation", ("y1", "y2", "y3", "y4")) and found.passed.all()
    np.testing.assert_allclose(found.values, [own[1][mask].mean() for own, mask in zip(LOGITS, wins, strict=True)])
    scores = MIXING[1, :, None, None] * PIXELS * (wins / wins.sum(axis=(1, 2), keepdims=True))[:, None]
    scores = scores if channels == "first" else scores.transpose(0, 2, 3, 1)
    np.testing.assert_allclose(found.scores, scores.reshape(3, -1), atol=1e-12)


def test_by_default_each_class_that_wins_is_explained(write):
    model, pixels = segmenter(write, keys=NAMES), np.concatenate([PIXELS[:1], np.zeros((1, 3, 4, 5))])
    found = nx.contrib(model, pixels)
    assert list(zip(found.rows, found.targets, strict=True)) == [(0, "sky"), (0, "road"), (0, "car"), (1, "car")]
    assert found.values[-1] == pytest.approx(0.2)
    road = nx.contrib(model, pixels, target="road")
    assert road.rows.tolist() == [0] and [(each.code, each.rows) for each in road.warnings] == [("absent", (1,))]
    flat = pd.DataFrame(pixels[::-1].reshape(2, -1)).rename(columns=lambda n: f"x{n + 1}")
    lazy = nx.explain_partitions(nx.contrib, model, dd.from_pandas(flat, npartitions=2), target="road")
    assert lazy.compute().value.to_dict() == pytest.approx({1: road.values[0]})


def test_a_class_that_wins_nowhere_says_so(write):
    np.save("x.npy", PIXELS)
    given = ("contrib", "--weights", segmenter(write, keys=NAMES), "--input", "x.npy", "--target", "dog")
    shown = nexplain(*given)
    assert shown.status == 0 and "'dog' wins nowhere" in shown.err and "No row has anything" in shown.out
    assert nexplain(*given, "--format", "json").json["explanations"] == nexplain(*given, "--format", "csv").csv == []
    assert nexplain(*given, "--summary", "--format", "json").json["summary"] == []
    assert nexplain(*given, "--plot", "p.png").status == 2


def test_one_logit_is_a_mask(write):
    model = nx.load_model(segmenter(write, ending="{type: activation, activation: sigmoid}", classes=slice(1)))
    mask, rest = (nx.contrib(model, PIXELS[:1], **each).values for each in ({}, {"target": "not y"}))
    logits = LOGITS[0, 0]
    assert [*mask, *rest] == pytest.approx([logits[logits > 0].mean(), -logits[logits < 0].mean()])


@pytest.mark.parametrize("classes", [slice(1), slice(3)])
def test_what_may_be_a_picture_keeps_its_task_until_one_is_declared(write, classes):
    model = segmenter(write, classes=classes)
    with pytest.warns(nx.ExplanationWarning, match='give task="segmentation"'):
        assert nx.contrib(model, PIXELS).settings["task"] != "segmentation"
    assert not any("each pixel" in each for each in nx.explain(model, PIXELS, layer=0, method="saliency").notices)
    np.testing.assert_allclose(nx.predict(model, PIXELS), LOGITS[:, classes].reshape(3, -1))
    assert nx.contrib(model, PIXELS, task="segmentation").settings["task"] == "segmentation"
    assert nx.contrib(model, PIXELS, task="regression", target=0).values == pytest.approx(LOGITS[:, 0, 0, 0])


def test_a_segmenter_is_predicted_converted_and_refused_clearly(write):
    np.save("x.npy", PIXELS)
    given = ("--weights", segmenter(write, keys=NAMES), "--input", "x.npy")
    assert float(nexplain("predict", *given, "--format", "csv").csv[2]["car@1,4"]) == pytest.approx(LOGITS[2, 2, 1, 4])
    share = (LOGITS[0].argmax(axis=0) == 1).mean()
    assert ["road", f"{share:g}"] in map(str.split, nexplain("predict", *given, "--rows", "0").out.splitlines())
    assert nx.load_model(nx.convert("m.yaml", "c.yaml")[0]).task == "segmentation"
    nexplain("report", *given, "--output", "r.html").refused("each position")
    nexplain("contrib", *given, "--step", "1").refused("--step")
    nearest = ("example-importance", "--weights", segmenter(write), "--input", "x.npy", "--train", "x.npy")
    nexplain(*nearest).refused("--task encoder")
    assert nexplain(*nearest, "--task", "encoder").status == 0


def test_image_files_are_not_explained_by_their_own_mask(write, plot):
    keys = f"{NAMES}\nimage: {{mean: 128, scale: 64}}"
    for name, colours in {"a.png": RANDOM.integers(0, 256, (16, 16, 3)), "b.png": np.full((16, 16, 3), 128)}.items():
        Image.fromarray(colours.astype(np.uint8)).save(write(f"in/{name}", b""))
    given = ("feature-importance", "--weights", segmenter(write, keys=keys, size=(16, 16)), "--input", "in")
    record, _, texts = plot(*given)
    assert record["method"] == "integrated-gradients" and len(record["explanations"]) == 4
    assert any("Mean logit of each class where it wins" in text for text in texts)
    nexplain(*given, "--method", "cam").refused("last maps are its output")
    assert nexplain("contrib", *given[1:], "--format", "json").json["completeness"]["passed"]


SERIES = RANDOM.normal(size=(2, 6, 2))
# Each step's state is the sum of the inputs so far.
RUNNING = "{type: rnn, weights: [[1, 0], [0, 1]], recurrent: [[1, 0], [0, 1]], cell_activation: identity}"


def stepper(write, last="{weights: [[2], [3]]}", steps="null", keys=""):
    return write("m.yaml", f"{keys}\ninput_shape: [{steps}, 2]\nlayers: [{RUNNING}, {last}]")


@pytest.mark.parametrize(("step", "read"), [(None, 6), (2, 3), (-2, 5)])
def test_an_output_at_one_step_rests_on_the_steps_so_far(write, step, read):
    found = nx.contrib(stepper(write), SERIES, step=step)
    scores = SERIES * (2, 3) * (np.arange(6) < read)[:, None]
    assert found.settings["task"] == "per-step"
    np.testing.assert_allclose(found.scores, scores.reshape(2, -1), atol=1e-12)


def test_sequences_of_any_length_have_their_own_last_step(write):
    keys = "task: per-step\noutputs: [load]\noutput_scaler: {mean: [10], scale: [2]}"
    write("x.csv", "unit,a,b\nA,1,0\nA,0,1\nA,1,1\nB,1,0\nB,1,0\n")
    given = ("--weights", stepper(write, keys=keys), "--input", "x.csv", "--sequence", "unit")
    assert [each["value"] for each in nexplain("contrib", *given, "--format", "json").json["explanations"]] == [30, 18]
    assert "load at the last step" in nexplain("contrib", *given).out
    lines = [(each["step"], float(each["load"])) for each in nexplain("predict", *given, "--format", "csv").csv]
    assert lines == [("0", 14), ("1", 20), ("2", 30), ("0", 14), ("1", 18)]
    nexplain("contrib", *given, "--step", "2").refused("past a row of 2 steps")


def test_a_class_at_each_step(write, plot):
    model = stepper(write, "{weights: [[1, 0, -1], [0, 1, -1]], activation: softmax}", 6)
    logits = SERIES.cumsum(axis=1) @ [[1, 0, -1], [0, 1, -1]]
    at_step = nx.contrib(model, SERIES, step=3)
    assert at_step.predictions.tolist() == [f"y{unit + 1}" for unit in logits[:, 3].argmax(axis=1)]
    np.testing.assert_allclose(at_step.values, logits[:, 3].max(axis=1) - logits[:, 3].mean(axis=1))
    means = [own[own.argmax(axis=1) == unit, unit].mean() for own in logits for unit in np.unique(own.argmax(axis=1))]
    np.save("x.npy", SERIES)
    record = plot("contrib", "--weights", model, "--input", "x.npy")[0]
    assert [each["value"] for each in record["explanations"]] == pytest.approx(means)


def test_a_forecast_as_long_as_its_window_keeps_an_output_for_each_horizon(write):
    model = nx.load_model(stepper(write, steps=6, keys="task: regression"))
    assert (model.task, len(model.outputs), len(nx.contrib(model, SERIES))) == ("regression", 6, 12)
    assert nx.load_model(stepper(write, steps=6)).task == "encoder"
    with pytest.raises(InputError, match="per-step"):
        nx.contrib(model, SERIES, step=1)
    assert nx.contrib("m.yaml", SERIES, task="per-step").values == pytest.approx(SERIES.sum(axis=1) @ (2, 3))
