import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import DATA, SAMPLES, nexplain, sample

import nexplain_cli as nx
from nexplain_cli.render.plots.figures import Sample

WINE_TRAIN, DIGITS_TRAIN = (["--train", SAMPLES / name / "train.csv"] for name in ("wine", "digits"))


def test_a_waterfall_runs_from_the_base_to_the_output(plot):
    document, figure, texts = plot("contrib", *sample("diabetes"), "--rows", "3", "--top", "3")
    explanation, bars = document["explanations"][0], figure.axes[0].patches
    assert [bar.get_width() for bar in bars[:3]] == pytest.approx(
        sorted(explanation["scores"].values(), key=abs)[:-4:-1]
    )
    edges = [explanation["base"], *(bar.get_x() + bar.get_width() for bar in bars)]
    assert edges == pytest.approx([*(bar.get_x() for bar in bars), explanation["value"]])
    assert {"base", "2 more", "output"} <= set(texts)


def test_classes_stand_side_by_side(plot):
    document, figure, _ = plot("contrib", *sample("wine"), "--rows", "0", "--target", "all")
    for axes, explanation in zip(figure.axes, document["explanations"], strict=True):
        assert axes.get_title("center").startswith(explanation["target"])
        assert sorted(bar.get_width() for bar in axes.patches) == pytest.approx(sorted(explanation["scores"].values()))


def test_a_beeswarm_has_each_rows_score_coloured_by_its_value(plot):
    document, figure, _ = plot("contrib", *sample("wine"), "--target", "class_0")
    top, dots = figure.axes[0].get_yticklabels()[0].get_text(), figure.axes[0].collections[0]
    scores, values = np.array([(row["scores"][top], row["inputs"][top]) for row in document["explanations"]]).T
    np.testing.assert_allclose(dots.get_offsets()[:, 0], scores)
    assert np.corrcoef(dots.get_array(), values)[0, 1] > 0.9999


def test_ranked_bars_are_the_summary(plot):
    document, figure, _ = plot("feature-importance", *sample("wine"), "--summary")
    assert [bar.get_width() for bar in figure.axes[0].patches] == pytest.approx(
        [row["mean_abs"] for row in document["summary"]]
    )


@pytest.mark.parametrize(("shape", "channel_axis"), [([3, 4, 5], 0), ([4, 5, 3], 2)])
def test_a_heat_map_sums_the_channels_wherever_they_are(plot, write, shape, channel_axis):
    image = np.random.default_rng(0).random(shape)
    np.save("x.npy", image)
    model = write("m.yaml", f"input_shape: {shape}\nlayers: [{{weights: {[2] * 60}}}]")
    _, figure, _ = plot("contrib", "--weights", model, "--input", "x.npy")
    np.testing.assert_allclose(figure.axes[1].images[0].get_array(), 2 * image.sum(axis=channel_axis))


def test_a_query_stands_beside_its_examples(plot):
    document, figure, _ = plot("example-importance", *sample("digits"), *DIGITS_TRAIN, "--rows", "5", "--top", "2")
    rows = [pd.read_csv(SAMPLES / "digits/test.csv").iloc[5]]
    rows += [pd.read_csv(DIGITS_TRAIN[1]).iloc[example["row"]] for example in document["explanations"][0]["examples"]]
    for axes, row in zip(figure.axes, rows, strict=True):
        np.testing.assert_allclose(1 - axes.images[0].get_array()[..., 0].ravel(), row[:64] / row[:64].max())


def test_the_curves_of_evaluate(plot):
    document, figure, _ = plot("evaluate", *sample("wine"), "--method", "deeplift")
    drawn = {line.get_label(): list(line.get_ydata()[1:]) for line in figure.axes[0].lines}
    assert drawn == {result["method"]: result["shifts"] for result in document["results"]}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["feature-importance", *sample("wine"), "--rows", "0-2", "--method", "saliency"], "does not add up"),
        (
            ["feature-importance", *sample("wine"), "--method", "permutation", "--label", "cultivar"],
            "Loss against the labels",
        ),
        (["contrib", *sample("wine"), "--target", "all"], "Logit of each class"),
        (["contrib", *sample("digits"), "--rows", "0"], "6 of 64 targets"),
        (["feature-importance", *sample("digits")], "6 of 100 rows"),
        (["feature-importance", *sample("digits"), "--summary"], "On average"),
        (
            [
                "contrib",
                "--weights",
                DATA / "exports/keras_conv2d/model.keras",
                "--input",
                DATA / "exports/keras_conv2d/input.csv",
            ],
            "p = ",
        ),
        (
            ["example-importance", *sample("wine"), *WINE_TRAIN, "--label", "cultivar", "--method", "simplex"],
            "first 3 of 36",
        ),
        (
            ["example-importance", *sample("wine")[:2], *WINE_TRAIN, "--label", "cultivar", "--self"],
            "to look into",
        ),
        (["evaluate", *sample("wine"), *WINE_TRAIN, "--label", "cultivar", "--method", "knn"], "chance"),
        (["evaluate", *sample("wine"), "--compare", SAMPLES / "mislabelled/model.yaml"], "correlation"),
    ],
)
def test_every_other_kind(plot, arguments, words):
    assert words in " ".join(plot(*arguments)[2])


@pytest.mark.parametrize("rows", [1, 5])
def test_awkward_names_stay_readable_text(plot, write, rows):
    names = ["cost $ to $\\frac", "<b>&", "_hidden", "long_" * 40 + "end", *(f"n{n}" for n in range(300))]
    model = write("m.yaml", f"layers: [{{weights: {[9, 8, 7, 6] + [0] * 300}}}]")
    texts = plot(
        "contrib", "--weights", model, "--input", write("x.csv", ",".join(names) + ("\n" + ",".join("1" * 304)) * rows)
    )[2]
    labels = [text.removesuffix(" = 1") for text in texts]
    assert {*names[:3], "289 more"} <= set(labels)
    assert any(label.startswith("long_") and label.endswith("_end") and len(label) == 36 for label in labels)


@pytest.mark.parametrize(("name", "start"), [("p.PNG", b"\x89PNG"), ("p.svg", b"<?xml"), ("p.pdf", b"%PDF")])
def test_the_same_command_draws_the_same_bytes(write, name, start):
    drawn = set()
    for _ in range(2):
        assert nexplain("contrib", *sample("diabetes"), "--rows", "0", "--plot", name).status == 0
        drawn.add(Path(name).read_bytes())
    assert [each[: len(start)] for each in drawn] == [start]


def test_a_missing_glyph_is_mentioned(write):
    files = ["--weights", write("m.yaml", "layers: [{weights: [1]}]"), "--input", write("x.csv", "年齢\n1\n")]
    assert "font lacks" in nexplain("contrib", *files, "--plot", "p.png").err


def test_a_long_run_keeps_evenly_spaced_rows(monkeypatch):
    monkeypatch.setattr("nexplain_cli.render.plots.figures.MOST_ROWS", 10)
    result = nx.contrib(nx.load_model(SAMPLES / "wine/model.yaml"), np.ones((70, 13)), target="all")
    kept = Sample()
    for first in range(0, 210, 21):
        kept.add(result.take(slice(first, first + 21)))
    assert kept.rows.rows.tolist() == np.arange(0, 70, 8).repeat(3).tolist()


def test_a_plot_that_cannot_be_made_is_refused_before_any_work(write, monkeypatch):
    for name, word in (("p.jpg", ".png, .svg, .pdf"), ("gone/p.png", "folder")):
        result = nexplain("contrib", *sample("wine"), "--plot", name)
        result.refused(word)
        assert not result.out
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    nexplain("contrib", *sample("wine"), "--plot", "p.png").refused('".[plot]"')
