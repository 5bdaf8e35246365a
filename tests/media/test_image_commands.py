"""Every command on image files, and what a person sees of it."""

import os
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, nexplain, peak_megabytes, sample
from PIL import Image

import nexplain_cli as nx
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.media.table import table_model
from nexplain_cli.render.images import PatchMap, overlay, photograph

SHAPES = SAMPLES / "shapes"
MODEL, RING = SHAPES / "model.yaml", SHAPES / "test" / "ring" / "0.png"
ONE, ALL = sample("shapes", "test/ring/0.png"), sample("shapes", "test")


def words_in(path):
    return re.findall(r"<text[^>]*>([^<]*)</text>", path.read_text())


@pytest.mark.parametrize("method", ["integrated-gradients", "occlusion", "shapley", "grad-cam"])
def test_the_map_sits_on_the_object_of_a_turned_and_cropped_photograph(write, method):
    wide = Image.new("RGB", (224, 128), (80, 75, 70))
    with Image.open(RING) as ring:
        wide.paste(ring.resize((128, 128), Image.NEAREST), (48, 0))
    exif = Image.Exif()
    exif[0x0112] = 6
    wide.transpose(Image.ROTATE_90).save("turned.jpg", exif=exif, quality=95)
    write("m.yaml", f"from: {MODEL}\nimage: {{size: 32, resize: 32, mean: 0.25, scale: 0.25}}")
    result = nx.feature_importance("m.yaml", "turned.jpg", method=method, samples=4 if method == "shapley" else None)
    pixels, _ = overlay(photograph(result.inputs[0], result.metadata.schema), PatchMap.of(result), method, 1)
    orange = pixels[..., 0] - pixels[..., 2]
    assert orange.shape == (128, 224) and not orange[:, :48].any() and not orange[:, 176:].any()
    peak, bright = np.unravel_index(orange.argmax(), orange.shape), np.argwhere(np.asarray(wide).min(axis=2) > 120)
    assert (bright.min(axis=0) <= peak).all() and (peak <= bright.max(axis=0)).all()


def test_the_terminal_marks_the_largest_patch():
    scores = nx.contrib(MODEL, RING, patch=4).scores.reshape(8, 8)
    lines = [line[2:] for line in nexplain("contrib", *ONE, "--patch", 4).out.splitlines()]
    cells = [re.findall("..", line) for line in lines if re.fullmatch(r"( \.|\+\+|##|--|==){8}", line)]
    down, across = np.unravel_index(scores.argmax(), scores.shape)
    assert len(cells) == 8 and cells[down][across] == "##" and cells[0][0] == " ."


def test_plots_name_the_class_the_key_and_the_examples(write, tmp_path):
    assert nexplain("feature-importance", *ONE, "--plot", "map.svg").status == 0
    assert {"0.png", "ring, p = 0.93", "score per patch, smoothed"} <= set(words_in(tmp_path / "map.svg"))
    shutil.copytree(SHAPES / "train", "train")
    shutil.copy(RING, "train/cross/$wrong$.png")
    assert nexplain("example-importance", *ONE, "--train", "train", "--plot", "gallery.svg").status == 0
    words = words_in(tmp_path / "gallery.svg")
    assert words[words.index("cross/$wrong$.png") :][1:3] == ["label: cross", "predicted: ring"]


def test_evaluate_ranks_grad_cam_on_the_same_patches():
    results = nx.evaluate(MODEL, SHAPES / "test", method=["grad-cam", "occlusion"], patch=4).results
    shifts = {result["method"]: result["mean_shift"] for result in results}
    assert shifts["occlusion"] > shifts["grad-cam"] > 1.2 * shifts["random"]
    nexplain("evaluate", *sample("wine"), "--method", "grad-cam").refused("patches of an image")


def test_a_grid_is_read_at_the_middle_of_each_patch():
    inputs = nx.load_model(MODEL).with_medium(patch=8).medium
    np.testing.assert_allclose(inputs.from_grid(np.array([[[0, 4], [8, 12]]]))[0, :8], [0, 1, 3, 4, 2, 3, 5, 6])


def test_a_gate_on_patches(write):
    assert nexplain("feature-importance", *ALL, "--patch", 16, "--summary", "--output", "ok.json").status == 0
    rules = (
        "[completeness: {}, drift: {against: ok.json, max_share_change: 0.01}, max_share: {feature: '1,1', share: 0.1}]"
    )
    gate = write("gate.yaml", f"weights: {MODEL}\ninput: {SHAPES / 'test'}\npatch: 16\nchecks: {rules}")
    checks = nexplain("check", gate, "--format", "json").json["checks"]
    sizes = abs(nx.feature_importance(MODEL, SHAPES / "test", patch=16).scores).sum(axis=0)
    assert [check["passed"] for check in checks] == [True, True, False]
    assert checks[2]["measured"] == pytest.approx(sizes[3] / sizes.sum())
    others = nexplain("check", gate, "--input", SHAPES / "train", "--format", "json").json["checks"]
    assert not others[1]["passed"]


def test_inspect_says_how_images_are_prepared(write):
    write("m.yaml", f"from: {MODEL}\nimage: {{size: 32, resize: 40, mean: [0.1, 0.2, 0.3], scale: 0.5}}")
    out = " ".join(nexplain("inspect", "--weights", "m.yaml").out.split())
    assert "resized to a shorter side of 40 (bilinear), then the central 32x32" in out
    assert "from 0 to 1, less the mean 0.1, 0.2, 0.3, over the scale 0.5" in out


def test_a_column_may_hold_the_files_themselves(write):
    paths = sorted(SHAPES.glob("test/*/0.png"))
    files, expected = [path.read_bytes() for path in paths], nx.contrib(MODEL, paths).scores
    records = [{"bytes": file, "path": f"{n}.png"} for n, file in enumerate(files)]
    records[2] = {"bytes": None, "path": str(paths[2])}
    for column in (files, records):
        (frame := pd.DataFrame({"image": column, "kind": [0, 1, 2]})).to_parquet("rows.parquet")
        for rows in (frame, "rows.parquet"):
            np.testing.assert_allclose((result := nx.contrib(MODEL, rows)).scores, expected)
    assert result.ids[0] == "0.png"
    assert nx.example_importance(MODEL, paths[1], train="rows.parquet", label="kind").examples[0, 0] == 1
    for cell, words in ((files[1][:200], "is cut short"), (None, "found nothing")):
        pd.DataFrame({"image": [files[0], cell]}).to_parquet("bad.parquet")
        nexplain("predict", "--weights", MODEL, "--input", "bad.parquet").refused("bad.parquet: row 1: ", words)


@pytest.mark.slow
def test_a_folder_takes_flat_memory(write):
    with Image.open(RING) as ring:
        ring.resize((200, 200)).save("one.jpg")
    peaks = []
    for count in (150, 700):
        for n in range(count):
            shutil.copy("one.jpg", write(f"{count}/{n}.jpg", ""))
        peaks.append(peak_megabytes("contrib", "--weights", MODEL, "--input", count, "--format", "jsonl"))
    assert peaks[1] < peaks[0] + 25  # the decoded files alone would be 66 MB


def test_a_plot_never_replaces_an_image_that_a_table_names(write, tmp_path):
    shutil.copy(RING, "ring.png")
    rows = write("rows.csv", "image\nring.png\n")
    nexplain("contrib", "--weights", MODEL, "--input", rows, "--plot", "ring.png").refused("would be overwritten")
    assert (tmp_path / "ring.png").read_bytes() == RING.read_bytes()


def test_what_only_has_an_images_name_is_skipped(write):
    shutil.copy(RING, write("folder/a.png", ""))
    os.mkfifo("folder/pipe.png")
    os.symlink("nowhere", "folder/link.png")  # noqa: PTH211
    result = nexplain("predict", "--weights", MODEL, "--input", "folder", "--format", "csv")
    assert len(result.csv) == 1 and "link.png, pipe.png" in result.err


def test_logits_that_may_be_taken_for_a_representation_get_a_notice(write):
    shutil.copy(SHAPES / "model.npz", "model.npz")
    arguments = ["--weights", write("m.yaml", re.sub(", activation: softmax|outputs:.*", "", MODEL.read_text()))]
    assert "pass --task classifier" in nexplain("contrib", *arguments, "--input", RING).err
    assert not nexplain("contrib", *arguments, "--input", RING, "--task", "encoder").err


def test_the_terminal_gives_an_examples_whole_path(write):
    shutil.copytree(SHAPES / "train", "train")
    shutil.copy(RING, "train/ring/holiday-2019-0042.png")
    lines = nexplain("example-importance", *ONE, "--train", "train").out.splitlines()
    assert any("ring/holiday-2019-0042.png" in line for line in lines) and max(map(len, lines)) <= 80


def test_grad_cam_keeps_its_digits_beside_a_large_value(write):
    """Its scores do not add up to the value, and have no base."""
    layers = "[{type: conv, weights: [[[[0.001]]]]}, {type: global_average_pool}, {weights: [[1]], bias: [500]}]"
    write("m.yaml", f"input_shape: [1, 4, 4]\nimage: {{size: 4}}\ntask: regression\nlayers: {layers}")
    out = nexplain("feature-importance", "--weights", "m.yaml", "--input", RING, "--method", "grad-cam").out
    largest = nx.feature_importance("m.yaml", RING, method="grad-cam").scores.max()
    assert float(re.search(r"y \d+-\d+ +\+(\S+)", out)[1]) == pytest.approx(largest, rel=0.01)
    assert not re.search("^base", out, re.MULTILINE)


def test_a_gate_near_zero_swells_no_score():
    """x * sigmoid(x - 0.999999) at 1: half of 0.5 through x, and half of the slope 0.25 through the gate."""
    builder = GraphBuilder((1,))
    gate = builder.activate("sigmoid", builder.add("dense", [0], weights=np.ones((1, 1)), bias=np.array([-0.999999])))
    builder.add("multiply", [0, gate])
    result = nx.contrib(table_model(builder.build()).checked(), [[1.0]])
    assert result.scores[0, 0] == pytest.approx(0.375, rel=1e-3) and not result.warnings


def test_a_class_goes_by_any_one_of_its_names(write):
    write("m.yaml", "outputs: ['tabby, tabby cat', 'lynx, cat', 'puma, cat']\ntask: classifier\nweights: [[[1, 2, 3]]]")
    assert nx.contrib("m.yaml", [[1]], target="tabby_cat").targets[0] == "tabby, tabby cat"
    with pytest.raises(nx.InputError, match=r"unknown target 'cat'. Did you mean '\w+, cat'"):
        nx.contrib("m.yaml", [[1]], target="cat")
    by_name, by_index = (
        nx.example_importance("m.yaml", None, [[1], [2]], train_labels=labels).scores
        for labels in (["puma", "tabby"], [2, 0])
    )
    assert (by_name == by_index).all()
