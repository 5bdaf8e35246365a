"""The quick ways through long series and texts give what the plain ways give."""

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, nexplain
from hub_models import write_model
from hypothesis import given
from hypothesis import strategies as st
from networks import brute_force_integral, numeric_jacobian, seeds
from scipy.stats import norm
from text_models import text_model

import nexplain_cli as nx
from nexplain_cli.engine import replay
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.layer import LayerIO
from nexplain_cli.engine.layers.activations import activation_layer
from nexplain_cli.engine.walks import forward, vjp
from nexplain_cli.media.table import table_model
from nexplain_cli.media.text import TokenMedium
from nexplain_cli.methods import blocks
from nexplain_cli.methods.features import against_baseline, gradient_shap, integrated_gradients
from nexplain_cli.methods.features.path_integral.pieces import Paths
from nexplain_cli.methods.features.path_integral.whole import lobatto

WIDTH, UNITS = 2, 3


def arrays_for(random, gates=4, biases=("bias", "recurrent_bias")):
    shapes = {"weights": (WIDTH, gates * UNITS), "recurrent": (UNITS, gates * UNITS)}
    shapes |= dict.fromkeys(biases, gates * UNITS)
    return {key: random.normal(0, 0.6, shape) for key, shape in shapes.items()}


@given(
    seeds,
    st.integers(1, 5),
    st.sampled_from(["sequence", "last", "all"]),
    st.booleans(),
    st.permutations("ifgo").map("".join),
    st.lists(st.sampled_from(["state", "cell"]), unique=True),
    st.lists(st.sampled_from(["bias", "recurrent_bias"]), unique=True),
)
def test_a_fused_lstm_is_the_unrolled_one(seed, steps, returns, reverse, gates, roles, biases):
    random, builder = np.random.default_rng(seed), GraphBuilder((steps, WIDTH))
    cells = builder.add("flatten", [0])
    states = [builder.add("dense", [cells], weights=random.normal(size=(steps * WIDTH, UNITS))) for _ in roles]
    options = {"returns": returns, "reverse": reverse, "gates": gates, "given": roles}
    builder.add("lstm", [0, *states], **options, **arrays_for(random, biases=biases))
    network = table_model(builder.build()).network
    assert sum(layer.kind == "lstm" for layer in network.fused.layers) == 2
    x, seed = random.normal(size=(3, network.input_size)), random.normal(size=(3, network.output_size))
    trace = forward(network.fused, x, keep=network.fused.for_backward)
    np.testing.assert_allclose(trace.output, forward(network, x).output, atol=1e-13)
    slopes = [numeric_jacobian(lambda points: forward(network, points).output, row) for row in x]
    np.testing.assert_allclose(vjp(trace, seed), np.einsum("ro,roi->ri", seed, slopes), atol=1e-7)


def series_model(kind, arrays, head, steps=30):
    builder = GraphBuilder((steps, WIDTH))
    builder.add("dense", [builder.add(kind, [0], returns="last", **arrays)], weights=head)
    return table_model(builder.build()).with_head(declared_task="regression")


@pytest.mark.parametrize("block_values", [blocks.BLOCK_VALUES, 1000])
@pytest.mark.parametrize(("kind", "gates"), [("lstm", 4), ("gru", 3)])
def test_gentle_paths_need_no_segments(kind, gates, block_values, monkeypatch):
    monkeypatch.delattr(integrated_gradients, "SegmentIntegral")
    monkeypatch.setattr(blocks, "BLOCK_VALUES", block_values)
    random = np.random.default_rng(0)
    model = series_model(kind, arrays_for(random, gates), random.normal(size=(UNITS, 2)))
    rows, baselines = random.normal(size=(2, 2, 30 * WIDTH))
    found = nx.feature_importance(model, rows, baseline=baselines, target="all")
    slow = [
        np.mean([brute_force_integral(model.network, row, seed, start, 512) for start in baselines], axis=0)
        for row in rows
        for seed in np.eye(2)
    ]
    np.testing.assert_allclose(found.scores, slow, atol=1e-5)
    assert found.passed.all()
    assert 0 < found.integral_error < 0.01


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("head", [[1, -1, 0], [1, 1, 0]])
def test_steps_between_the_points_are_found_even_if_they_cancel(head, dtype):
    """Each variable flips a unit of its own at the same place on the path. The second row stops short of it."""
    weights, bias = np.zeros((WIDTH, 4, UNITS)), np.zeros((4, UNITS))
    weights[:, 2, :WIDTH], bias[:] = 4e4 * np.eye(WIDTH), np.array([[40], [-40], [-0.47 * 4e4], [40]])
    arrays = {"weights": weights.reshape(WIDTH, -1), "recurrent": np.zeros((UNITS, 4 * UNITS)), "bias": bias.ravel()}
    model = series_model("lstm", arrays, np.array(head, float)[:, None]).in_dtype(dtype)
    found = nx.feature_importance(model, np.outer([1, 0.4], np.ones(30 * WIDTH)), target=0)
    expected = np.zeros_like(found.scores)
    expected[0, -WIDTH:] = 2 * np.tanh(1) * np.array(head[:WIDTH])
    np.testing.assert_allclose(found.scores, expected, atol=1e-4)


@pytest.mark.parametrize("baseline", ["mask", "zero"])
@pytest.mark.parametrize("bucket", [1, 4, None])
def test_gradients_of_many_texts_are_those_of_each(tmp_path, bucket, baseline):
    model, texts = text_model(tmp_path, bucket=bucket), ["the plot", "badly", "", "good , bad", "was good"]
    together = nx.feature_importance(model, texts, method="input-x-gradient", baseline=baseline, target="all")
    for n, text in enumerate(texts):
        alone = nx.feature_importance(model, [text], method="input-x-gradient", baseline=baseline, target="all")
        np.testing.assert_allclose(
            together.scores[2 * n : 2 * n + 2, : alone.scores.shape[1]], alone.scores, atol=1e-12
        )
        other = nx.feature_importance(model, [text], method="occlusion", baseline=baseline, target="all")
        np.testing.assert_allclose(together.bases[2 * n : 2 * n + 2], other.bases, atol=1e-12)


@pytest.mark.parametrize("method", [None, "saliency", "deeplift", "integrated-gradients"])
def test_a_replayed_trace_holds_less_and_gives_the_same(tmp_path, method, monkeypatch):
    write_model(tmp_path)
    model, text = nx.load_model(tmp_path, dtype="float64"), ["the plot was good , " * 3]

    def scores():
        return (nx.feature_importance(model, text, method=method) if method else nx.contrib(model, text)).scores

    plain = scores()
    made = []
    monkeypatch.setattr(replay, "TRACE_VALUES", 0)
    monkeypatch.setattr(replay, "LEAST_SAVING", 0)
    monkeypatch.setattr(replay.Replayed, "__missing__", counting(replay.Replayed.__missing__, made))
    np.testing.assert_allclose(scores(), plain, rtol=1e-9, atol=1e-12)
    assert made
    assert len(replay.costly_values(model.network, 1, None)) < len(model.network.order) / 2


def counting(function, calls):
    def counted(self, ref):
        calls.append(ref)
        return function(self, ref)

    return counted


@pytest.mark.parametrize("gap", [0, 300])
def test_only_the_start_of_a_very_long_text_is_read(tmp_path, gap, monkeypatch):
    model, text = text_model(tmp_path), "the acting" + " " * gap + " was badly good ," * 500
    whole, lengths = nx.contrib(model, [text]), []
    start_of = TokenMedium._start_of
    monkeypatch.setattr("nexplain_cli.media.text.FIRST_CHARACTERS", 7)
    monkeypatch.setattr(TokenMedium, "_start_of", lambda *given: lengths.append(len(cut := start_of(*given))) or cut)
    found = nx.contrib(model, [text])
    assert found.parts == whole.parts
    assert "truncated" in str(found.warnings)
    assert max(lengths) < len(text) / 4


def test_a_table_of_steps_is_pointed_to_the_options_that_cut_it():
    model = series_model("lstm", arrays_for(np.random.default_rng(0)), np.ones((UNITS, 1)))
    with pytest.raises(nx.InputError, match="`window` or `sequence`"):
        nx.predict(model, pd.DataFrame(np.ones((60, WIDTH)), columns=["load", "wind"]))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-14), (np.float32, 5e-7)])
def test_the_slope_of_gelu_from_its_output(dtype, tolerance):
    z = np.array([[0, 1e-44, -1e-30, 1e-20, 3e38, -3e38, *np.linspace(-12, 12, 40_001)]], dtype)
    layer, exact = activation_layer("gelu", z.shape[1:]), z.astype(float)
    (found,) = layer.vjp(np.full_like(z, 2), LayerIO((z,), layer.forward(z)))
    np.testing.assert_allclose(found / 2, norm.cdf(exact) + exact * norm.pdf(exact), atol=tolerance, rtol=0)


@pytest.mark.parametrize("count", [32, 144])
def test_the_lobatto_rule_has_its_full_degree(count):
    (points, (weights, *_)), powers = lobatto(count), np.arange(2 * count - 2)
    np.testing.assert_allclose(weights @ points[:, None] ** powers, 1 / (powers + 1), rtol=1e-10)


def test_a_long_network_takes_many_draws_in_a_pass(monkeypatch):
    random, passes, trace = np.random.default_rng(0), [], Paths.trace
    model = series_model("gru", arrays_for(random, 3), np.ones((UNITS, 1)))
    options = {"method": "gradient-shap", "samples": 8, "baseline": random.normal(size=(2, 30 * WIDTH))}
    monkeypatch.setattr(against_baseline, "BLOCK_VALUES", 2 * model.network.row_cost)
    monkeypatch.setattr(Paths, "trace", lambda *given: passes.append(1) or trace(*given))
    together = nx.feature_importance(model, np.ones(30 * WIDTH), **options)
    assert len(passes) <= 2
    monkeypatch.setattr(gradient_shap, "blocks_for", lambda network: 1)
    np.testing.assert_allclose(nx.feature_importance(model, np.ones(30 * WIDTH), **options).scores, together.scores)
    assert len(passes) >= 8


def test_evaluate_judges_a_method_by_the_length_of_the_rows(write, monkeypatch):
    monkeypatch.setattr("nexplain_cli.api.evaluate.PATIENCE_SECONDS", 0.5)
    monkeypatch.setenv("COLUMNS", "70")
    readings = np.random.default_rng(0).normal([4, 30, 60], 0.001, (60, 3))
    table = write("x.csv", "run,pressure,flow,temperature\n" + "".join(f"a,{a},{b},{c}\n" for a, b, c in readings))
    options = ["--weights", SAMPLES / "pump/model.yaml", "--input", table, "--sequence", "run", "--samples", 64]
    shown = nexplain("evaluate", *options).out
    assert "Left out shapley" in shown
    assert "\nintegrated-gradients " in shown
