"""The order, side, length and colour of each mark follow the numbers in the JSON."""

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, sample
from PIL import Image

import nexplain_cli as nx

PUMP = [*sample("pump"), "--sequence", "run", "--target", "blocked"]
SENSORS = ["pressure", "flow", "temperature"]
WINE_TRAIN = ["--train", SAMPLES / "wine/train.csv", "--label", "cultivar"]


def warmth(colour):
    """Positive for orange, negative for blue."""
    return colour[0] - colour[2]


def widths(axes):
    return [bar.get_width() for bar in axes.patches]


def heights(axes):
    return [bar.get_height() for bar in axes.patches]


def coloured_by_sign(axes, scores):
    return np.array_equal(np.sign([warmth(bar.get_facecolor()) for bar in axes.patches]), np.sign(scores))


def labels_from_the_top(axes):
    assert axes.yaxis_inverted()
    return [label.get_text() for label in axes.get_yticklabels()]


@pytest.mark.parametrize("method", ["deeplift", "occlusion"])
def test_each_bar_of_a_row_has_its_features_name_and_its_signs_colour(plot, method):
    document, figure, _ = plot("feature-importance", *sample("wine"), "--rows", 2, "--target", 0, "--method", method)
    names, scores = zip(
        *sorted(document["explanations"][0]["scores"].items(), key=lambda pair: -abs(pair[1])), strict=True
    )
    (axes,) = figure.axes
    assert min(scores) < 0 < max(scores)
    assert [label.split(" = ")[0] for label in labels_from_the_top(axes) if " = " in label] == list(names)
    assert widths(axes) == pytest.approx(scores)
    assert coloured_by_sign(axes, scores)
    assert all(bar.get_x() == 0 for bar in axes.patches) == (method == "occlusion")


def test_words_are_in_reading_order_and_deeper_for_larger_scores(plot):
    model, text = SAMPLES / "reviews/model.yaml", "The plot was superb and the cast was dull."
    document, figure, _ = plot("contrib", "--weights", model, "--text", text, "--target", "positive")
    parts, boxes = document["explanations"][0]["parts"], figure.axes[0].patches
    assert [word.get_text() for word in figure.axes[0].texts[2:-1]] == [part["text"] for part in parts]
    assert np.all(np.diff([box.get_x() for box in boxes]) > 0)
    scores, shades = np.array(
        [(part["score"], warmth(box.get_facecolor())) for part, box in zip(parts, boxes, strict=True)]
    ).T
    assert np.corrcoef(scores, shades)[0, 1] > 0.98
    assert shades[scores.argmin()] < 0 < shades[scores.argmax()]


@pytest.mark.parametrize("cut", [[], ["--window", 12]])
def test_each_signal_has_its_own_scores_beneath_it(plot, cut):
    document, figure, _ = plot("contrib", *PUMP, *cut, "--rows", 0)
    (explanation,) = document["explanations"]
    named = explanation.get("scores") or {part["name"]: part["score"] for part in explanation["parts"]}
    lines = pd.read_csv(SAMPLES / "pump/test.csv").query("run == 'run1'")[: 12 if cut else None]
    for sensor, signal, bars in zip(SENSORS, figure.axes[::2], figure.axes[1::2], strict=True):
        scores = [named[f"{sensor}[t{f'-{back}' * bool(back)}]"] for back in reversed(range(len(lines)))]
        np.testing.assert_allclose(signal.lines[0].get_ydata(), lines[sensor])
        assert heights(bars) == pytest.approx(scores)
        assert coloured_by_sign(bars, scores)


def test_a_summary_of_windows_has_each_steps_mean_size(plot):
    document, figure, _ = plot("contrib", *PUMP, "--window", 3, "--stride", 9, "--summary")
    sizes = {entry["feature"]: entry["mean_abs"] for entry in document["summary"]}
    for sensor, axes in zip(SENSORS, figure.axes, strict=True):
        assert heights(axes) == pytest.approx([sizes[f"{sensor}[{step}]"] for step in ("t-2", "t-1", "t")])


def test_a_photographs_map_is_orange_and_blue_where_its_scores_are(plot, write):
    weights = np.zeros((3, 32, 32))
    weights[:, :8, 24:], weights[:, 24:, :8] = 1, -1
    np.savez("w.npz", w=weights.reshape(-1, 1))
    model = write("m.yaml", "input_shape: [3, 32, 32]\narrays: w.npz\nlayers: [{weights: w}]")
    Image.new("RGB", (64, 64), "grey").save("grey.png")
    _, figure, _ = plot("contrib", "--weights", model, "--input", "grey.png", "--pixels", "0-1")
    drawn = np.asarray(figure.axes[1].images[0].get_array(), float)
    near, far = len(drawn) // 8, -len(drawn) // 8
    assert warmth(drawn[near, far]) > 0.2 * drawn.max() > -0.2 * drawn.max() > warmth(drawn[far, near])
    assert max(abs(warmth(drawn[place, place])) for place in (near, far)) < 0.02 * drawn.max()


def test_a_mean_heat_map_has_each_pixels_mean_size(plot):
    document, figure, _ = plot("feature-importance", *sample("digits"), "--rows", "0-9", "--summary")
    sizes = {entry["feature"]: entry["mean_abs"] for entry in document["summary"]}
    pixels = nx.load_model(SAMPLES / "digits/model.yaml").features
    np.testing.assert_allclose(figure.axes[0].images[0].get_array(), np.reshape([sizes[n] for n in pixels], (8, 8)))


def test_examples_are_best_first_with_signed_bars(plot):
    document, figure, _ = plot(
        "example-importance", *sample("wine"), *WINE_TRAIN, "--method", "tracin", "--rows", 0, "--top", 20
    )
    examples, (table, bars) = document["explanations"][0]["examples"], figure.axes[:2]
    assert [label.split(",")[0] for label in labels_from_the_top(table)] == [
        "row 0",
        *(f"train {each['row']}" for each in examples),
    ]
    assert widths(bars) == pytest.approx([each["score"] for each in examples])
    is_green = [bar.get_facecolor()[1] > bar.get_facecolor()[0] for bar in bars.patches]
    assert is_green == [each["score"] > 0 for each in examples]


def test_a_dependence_curve_is_the_models_own(plot, write):
    model = write("m.yaml", "features: [a, b]\nlayers: [{weights: [-2, 5]}]")
    rows = write("x.csv", "a,b\n3,1\n0,2\n1,6\n")
    _, figure, _ = plot("dependence", "--weights", model, "--input", rows, "--feature", "a", "--individual")
    *individual, mean = figure.axes[0].lines
    grid = mean.get_xdata()
    assert (grid[0], grid[-1]) == (0, 3)
    np.testing.assert_allclose(
        [line.get_ydata() for line in (*individual, mean)], [5 * b - 2 * grid for b in (1, 2, 6, 3)]
    )


def test_the_bars_of_evaluate_are_its_rates(plot):
    document, figure, _ = plot("evaluate", *sample("wine"), *WINE_TRAIN, "--method", "knn", "--method", "tracin")
    results = document["results"]
    assert labels_from_the_top(figure.axes[0]) == [result["method"] for result in results]
    assert widths(figure.axes[0]) == pytest.approx([result[end] for end in ("most", "least") for result in results])


def test_every_kind_of_plot_says_when_an_integral_is_approximate():
    result = nx.explain(SAMPLES / "digits/model.yaml", SAMPLES / "digits/test.csv", rows=[0], samples=2)
    assert result.integral_error > 0
    for kind in (None, "bar", "waterfall"):
        assert "approximate" in " ".join(text.get_text() for text in result.plot(kind).texts)
