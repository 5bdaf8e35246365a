import io
import json

import numpy as np
import pandas as pd
import pytest
from helpers import nexplain

import nexplain_cli as nx
from nexplain_cli.readers.tables import series

WINDOW, HORIZON = 4, 6
RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.normal(size=(2 * WINDOW, HORIZON))
SHOPS = pd.DataFrame({"shop": list("a" * 21 + "b" * 7 + "c" * 2 + "d" * 30)}).assign(
    price=RANDOM.normal(size=60).round(2), sold=RANDOM.normal(size=60).round(2)
)
CUT = {"window": WINDOW, "sequence": "shop"}
SCALED = {
    "features": ["a", "b"],
    "task": "regression",
    "output_scaler": {"mean": [10, 20, 30], "scale": [1, 2, 3]},
    "layers": [{"weights": [[1, 2, 3], [1, 0, -2]]}],
}  # The outputs add up to 60 + 14 a - 5 b.
PAIRS = pd.DataFrame({"a": [1.0, 0, 4], "b": [2.0, 0, -1]})


@pytest.fixture
def model(write):
    return lambda **keys: write("m.yaml", json.dumps(keys))


@pytest.fixture(params=["named", "in order"])
def forecaster(request, model):
    names = {"variables": ["price", "sold"], "input_shape": [WINDOW, 2]} if request.param == "named" else {}
    return model(layers=[{"type": "flatten"}] * bool(names) + [{"weights": WEIGHTS.tolist()}], **names)


def by_hand(stride=1, ahead=("sold",)):
    """Returns every window, and its future or NaN, by pandas' shifts within each shop."""
    shops = SHOPS.groupby("shop")
    past = [shops[name].shift(back) for back in reversed(range(WINDOW)) for name in ("price", "sold")]
    future = [shops[name].shift(-step) for step in range(1, HORIZON // len(ahead) + 1) for name in ahead]
    is_end = (shops.cumcount() >= WINDOW - 1) & ((shops.cumcount() - WINDOW + 1) % stride == 0)
    return np.column_stack(past)[is_end], np.column_stack(future)[is_end]


@pytest.mark.parametrize(("stride", "ahead"), [(1, ("sold",)), (5, ("sold",)), (1, ("sold", "price"))])
def test_a_variable_as_the_label_is_its_future(forecaster, stride, ahead, monkeypatch):
    monkeypatch.setattr(series.SeriesTable, "_pieces", in_threes(series.SeriesTable._pieces))
    windows, futures = by_hand(stride, ahead)
    known, notices = ~np.isnan(futures).any(axis=1), []
    options = {"label": ahead, "stride": stride, "notify": notices.append, **CUT}
    np.testing.assert_allclose(nx.predict(forecaster, SHOPS, **options), windows @ WEIGHTS)
    result = nx.explain(forecaster, SHOPS, method="permutation", **options)
    assert result.rows.tolist() == np.flatnonzero(known).tolist()
    np.testing.assert_allclose(result.values, ((windows @ WEIGHTS - futures)[known] ** 2).mean(axis=1))
    assert any(f"Leaving out {(~known).sum()} of {len(known)} windows" in notice for notice in notices)
    assert any("1 sequence of fewer than 4" in notice for notice in notices)


def in_threes(pieces):
    """Returns the lines in small pieces, as the ends of blocks would cut them."""
    return lambda self: ((part, new and not n) for rows, new in pieces(self) for n, part in enumerate(rows.split(3)))


def test_examples_agree_with_a_table_of_lags(forecaster, write):
    windows, futures = by_hand()
    known = ~np.isnan(futures).any(axis=1)
    found = nx.example_importance(forecaster, SHOPS, SHOPS, method="influence", label="sold", **CUT)
    windows, futures = windows[known], futures[known]
    flat = write("flat.yaml", json.dumps({"task": "regression", "layers": [{"weights": WEIGHTS.tolist()}]}))
    expected = nx.example_importance(flat, windows, windows, method="influence", labels=futures, train_labels=futures)
    np.testing.assert_array_equal(found.examples, np.flatnonzero(known)[expected.examples])
    np.testing.assert_allclose(found.scores, expected.scores)
    assert len(nx.example_importance(forecaster, SHOPS[-WINDOW:], SHOPS, label="sold", **CUT)) == 1


def test_training_windows_keep_their_numbers(forecaster):
    windows, _ = by_hand()
    last = len(windows) - HORIZON - 1  # Windows without a future come before it, at the ends of the other shops.
    options = {"label": "sold", **CUT}
    found = nx.example_importance(forecaster, SHOPS, SHOPS, rows=[last], **options)
    assert found.examples[0, 0] == last
    explained, nearest = found.plot().axes[0].lines[:2]
    np.testing.assert_allclose(np.diff(nearest.get_ydata()), np.diff(explained.get_ydata()))
    suspects = nx.example_importance(forecaster, None, SHOPS, top="all", **options)
    assert suspects.rows.max() == last and suspects.plot().axes
    (case,) = nx.report(forecaster, SHOPS, train=SHOPS, explain=[last], **options).cases
    np.testing.assert_array_equal(case.nearest.rows.values[0], windows[last])


@pytest.mark.frameworks
@pytest.mark.parametrize("variables", [["price", "sold"], ["sold"]])
def test_a_live_module_keeps_the_variable_that_it_forecasts(variables):
    torch = pytest.importorskip("torch")
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(WINDOW * len(variables), HORIZON)).eval()
    windows, futures = by_hand()
    known = ~np.isnan(futures).any(axis=1)
    given = module(torch.tensor(windows.reshape(-1, WINDOW, 2)[known, :, -len(variables) :]).float()).detach().numpy()
    result = nx.explain(module, SHOPS[["shop", *variables]], method="permutation", label="sold", **CUT)
    np.testing.assert_allclose(result.values, ((given - futures[known]) ** 2).mean(axis=1), rtol=1e-4)


def test_a_second_model_is_a_forecaster_too(forecaster):
    (result,) = nx.evaluate(forecaster, SHOPS, compare=forecaster, label="sold", **CUT).results
    assert result["correlation"] == pytest.approx(1)


def test_a_report_measures_each_horizon(forecaster):
    windows, futures = by_hand()
    errors = (windows @ WEIGHTS - futures)[~np.isnan(futures).any(axis=1)]
    report = nx.report(forecaster, SHOPS, label="sold", target="sum", **CUT)
    assert report.row_count == len(windows) and report.performance.rows == len(errors)
    assert [each["mae"] for each in report.performance.by_output.values()] == pytest.approx(abs(errors).mean(axis=0))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"task": "classifier"}, "next steps, which a classifier"),
        ({"label": ["sold", "shop"]}, "only some labels|3 feature columns"),
        ({"rows": "17"}, "no window is followed"),
    ],
)
def test_refused_futures(forecaster, options, words):
    with pytest.raises(nx.InputError, match=words):
        nx.explain(forecaster, SHOPS, method="permutation", **{"label": "sold", **CUT, **options})


@pytest.mark.parametrize("method", ["contrib", "integrated-gradients", "deeplift", "shapley", "occlusion"])
def test_the_sum_is_in_the_outputs_units(model, method):
    options = {} if method == "contrib" else {"method": method, "baseline": "zero"}
    result = (nx.explain if options else nx.contrib)(model(**SCALED), PAIRS, target="sum", **options)
    np.testing.assert_allclose(result.scores, PAIRS * [14, -5])
    np.testing.assert_allclose(result.values, 60 + PAIRS @ [14, -5])


def test_the_sum_as_a_goal_a_curve_and_a_rule(model, write):
    path = model(**SCALED)
    (curve,) = nx.dependence(path, PAIRS, feature="a", grid=[0, 1], target="sum").curves
    np.testing.assert_allclose(curve.mean, np.array([60, 74]) - 5 / 3)
    flags = ["--weights", path, "--input", write("x.csv", PAIRS.to_csv(index=False)), "--rows", "1"]
    shown = nexplain("counterfactual", *flags, "--target", "sum", "--to", ">=88", "--freeze", "b").out
    assert "now 60. Goal: sum >= 88" in shown and " a 0 2 " in " ".join(shown.split())
    rules = [{"monotonic": {"feature": name, "target": "sum", "direction": "increasing"}} for name in "ab"]
    checked = nx.check(write("gate.yaml", json.dumps({"checks": rules})), path, pd.concat([PAIRS] * 10))
    assert [outcome.verdict.passed for outcome in checked.outcomes] == [True, False]


def test_a_report_follows_the_sum(model):
    report = nx.report(model(**SCALED), PAIRS, target="sum", to=">=88", group_by=["x", "y", "x"])
    assert {curve.target for curve in report.dependence.curves} == {"sum"}
    assert [(group.name, group.rows) for group in report.groups] == [("x", 2), ("y", 1)]


def test_an_output_named_sum_keeps_its_meaning_and_classes_have_none(model):
    assert nx.contrib(model(**SCALED, outputs=["x", "sum", "z"]), PAIRS, target="sum").values[0] == 24
    with pytest.raises(nx.InputError, match="does not go with"):
        nx.contrib(model(**SCALED), PAIRS, target="sum", versus="y1")
    for command in (nx.contrib, nx.explain, nx.dependence):
        with pytest.raises(nx.InputError, match="adds up a regressor's outputs"):
            command(model(layers=SCALED["layers"], task="classifier"), PAIRS, target="sum")


def test_predict_gives_an_autoencoders_error(model, write):
    scaler = {"mean": [1, 0], "scale": [2, 4]}
    path = model(scaler=scaler, output_scaler=scaler, layers=[{"weights": [[1], [1]]}, {"weights": [[0.5, 0.5]]}])
    scaled = (PAIRS.to_numpy() - [1, 0]) / [2, 4]
    expected = ((scaled.mean(axis=1, keepdims=True) - scaled) ** 2).mean(axis=1)
    flags = ["predict", "--weights", path, "--input", write("x.csv", PAIRS.to_csv(index=False))]
    nexplain(*flags, "--output", "out.parquet")
    for errors in (
        nx.predict(path, PAIRS, reconstruction_error=True),
        nx.explain(path, PAIRS, target="reconstruction-error").values,
        pd.read_csv(io.StringIO(nexplain(*flags, "--format", "csv").out)).reconstruction_error,
        pd.read_parquet("out.parquet").reconstruction_error,
        [each["reconstruction_error"] for each in nexplain(*flags, "--format", "json").json["predictions"]],
    ):
        np.testing.assert_allclose(errors, expected)
    assert "reconstruction error" in (shown := nexplain(*flags).out) and "0.7656" in shown
    with pytest.raises(nx.InputError, match="only an autoencoder"):
        nx.predict(model(**SCALED), PAIRS, reconstruction_error=True)


def test_a_plot_draws_every_horizon(model):
    path, (windows, _) = model(task="regression", layers=[{"weights": WEIGHTS.tolist()}]), by_hand()
    scores = windows[:, None] * WEIGHTS.T

    def maps(*data, **options):
        figure = nx.contrib(path, *data, **options).plot()
        if options["rows"]:
            np.testing.assert_allclose(figure.axes[0].lines[0].get_ydata(), windows[0] @ WEIGHTS)
        return [image.get_array() for axes in figure.axes for image in axes.images]

    for rows, expected in (("0", scores[0]), (None, abs(scores).mean(axis=0))):
        np.testing.assert_allclose(maps(SHOPS, rows=rows, **CUT), [expected[:, 0::2], expected[:, 1::2]])
        (cells,) = maps(windows, rows=rows)
        np.testing.assert_allclose(cells, expected.T[np.argsort(-abs(expected).sum(axis=0))])
