"""Where attribution starts: embeddings, transforms, masks, several inputs and several heads."""

import numpy as np
import pytest
from helpers import nexplain

import nexplain_cli as nx

EMBEDDED = """
features: [shop, income, age]
inputs: {shop: [1], numbers: [2]}
categories: {shop: [north, south, east]}
layers:
  - {type: embedding, inputs: shop, weights: [[1, 2], [3, 4], [5, 7]]}
  - {name: vector, type: flatten}
  - {name: income, type: slice, inputs: numbers, stop: 1, activation: log}
  - {type: slice, inputs: numbers, start: 1}
  - {name: age, type: rescale, factor: 0.1, offset: -4}
  - {name: joined, type: concatenate, inputs: [vector, income, age]}
  - {name: price, weights: [1, 10, 2, 3], bias: 5}
  - {name: kind, inputs: joined, weights: [[1, 0], [0, 0], [0, 1], [0, 0]], activation: softmax}
heads: [price, kind]
"""
SHOPS = {"shop": ["south", "east"], "income": [np.e, 1], "age": [50, 40]}
MASKED = """
inputs: {token: [3], keep: [3]}
layers:
  - {type: embedding, inputs: token, weights: [[1, 0], [0, 1], [1, 2], [-1, 1]]}
  - {name: states, type: rescale, offset: [[0.1, 0], [0, 0.2], [0.3, 0.3]]}
  - {name: keys, type: permute, order: [1, 0]}
  - {name: likeness, type: matmul, inputs: [states, keys]}
  - {type: rescale, inputs: keep, factor: 1e9, offset: -1e9}
  - {name: barred, type: reshape, shape: [1, 3]}
  - {name: attention, type: add, inputs: [likeness, barred], activation: softmax}
  - {type: matmul, inputs: [attention, states]}
  - {type: slice, axis: 0, stop: 1}
  - {weights: [1, 2], activation: tanh}
"""
TOKENS = [[2, 1, 3, 1, 1, 0], [0, 3, 2, 1, 1, 1]]


def load(write, text, **options):
    return nx.load_model(write("m.yaml", text), **options)


def converted(write, text):
    assert nexplain("convert", "--weights", write("m.yaml", text), "--output", "c.yaml").status == 0
    return nx.load_model("c.yaml")


@pytest.mark.parametrize("read", [load, converted])
def test_a_column_scores_the_sum_over_what_it_became(write, read):
    model = read(write, EMBEDDED)
    assert model.outputs == ("price", "kind_1", "kind_2")
    np.testing.assert_allclose(nx.predict(model, SHOPS)[0], [53, 1 / (1 + np.e**-2), 1 / (1 + np.e**2)])
    from_zero = nx.feature_importance(model, SHOPS, target="price", baseline="zero")
    for result in (nx.contrib(model, SHOPS), from_zero):
        np.testing.assert_allclose(result.scores, [[43, 2, 3], [75, 0, 0]], atol=1e-12)
        assert result.bases == pytest.approx([5, 5])
    from_mean = nx.feature_importance(model, SHOPS, target="price", baseline="mean", method="shapley")
    np.testing.assert_allclose(from_mean.scores[0], [-16, 1, 1.5])


def test_heads(write):
    files = ["--weights", write("m.yaml", EMBEDDED), "--input", write("x.csv", "age,shop,income\n40,east,1\n")]
    first = nexplain("contrib", *files, "--format", "json")
    assert "using 'price' (set --head)" in first.err
    second = nexplain("contrib", *files, "--head", "kind", "--format", "json")
    assert (second.err, second.json["settings"]["task"]) == ("", "classifier")
    assert second.json["explanations"][0]["scores"] == {"shop": -5, "income": 0, "age": 0}  # of kind_2 against kind_1
    nexplain("contrib", *files, "--head", "size").refused("unknown head 'size'", "price, kind")


@pytest.mark.parametrize("read", [load, converted])
def test_a_mask_is_held_and_attention_too(write, read):
    model = read(write, MASKED)
    vectors, positions = np.array([[1, 2], [0, 1]]), np.array([[0.1, 0], [0, 0.2]])
    states = vectors + positions
    weights = np.exp(states @ states[0]) / np.exp(states @ states[0]).sum()
    rate = np.tanh(total := weights @ states @ [1, 2]) / total
    result = nx.contrib(model, TOKENS)
    assert result.features == ("x1", "x2", "x3")
    np.testing.assert_allclose(result.scores[0], [*(rate * weights * (vectors @ [1, 2])), 0])
    assert result.bases[0] == pytest.approx(rate * weights @ positions @ [1, 2])


@pytest.mark.parametrize("baseline", ["zero", "mean", TOKENS])
@pytest.mark.parametrize("method", ["integrated-gradients", "deeplift", "shapley", "occlusion", "gradient-shap"])
def test_every_method_keeps_each_rows_own_mask(write, method, baseline):
    model = load(write, MASKED)
    result = nx.feature_importance(model, TOKENS, target=0, method=method, baseline=baseline)
    assert result.passed is None or result.passed.all()
    assert result.scores[0, 2] == 0
    # Only the second row has a third token, which is therefore the mean there.
    assert (result.scores[1, 2] == 0) == (baseline == "mean")
    if baseline == "mean":
        rows = [*TOKENS, [1, 1, 0, 1, 1, 1]]
        more = nx.feature_importance(model, rows, target=0, method=method, baseline=baseline)
        assert more.scores[0, 2] == 0 and more.scores[1:, 2].all()
    else:
        alone = nx.feature_importance(model, TOKENS[1:], target=0, method=method, baseline=baseline)
        np.testing.assert_allclose(alone.scores[0], result.scores[1], atol=1e-9)


def test_loss_based_methods_keep_the_mask(write):
    model, labels = load(write, MASKED), [0.5, -0.5]
    options = {"labels": labels, "train_labels": labels, "damping": 1e6}
    found = [
        nx.example_importance(model, TOKENS, TOKENS, method=name, **options) for name in ("influence", "leave-one-out")
    ]
    np.testing.assert_allclose(found[0].scores, found[1].scores, rtol=1e-3)


def test_an_input_is_held_by_name(write):
    write("two.yaml", "inputs: {a: [1], b: [1]}\nlayers: [{type: multiply, inputs: [a, b]}]")
    assert nx.contrib(nx.load_model("two.yaml"), [[3, 4]]).scores.tolist() == [[6, 6]]
    assert nx.contrib(load(write, "from: two.yaml\nheld: [b]"), [[3, 4]]).scores.tolist() == [[12]]
    with pytest.raises(nx.InputError, match="unknown input to hold: 'c'"):
        load(write, "from: two.yaml\nheld: [c]")


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        ("{type: bins, edges: [0, 2]}", [0, 1, 2]),
        ("{type: lookup, keys: [2, -1], values: [7, 8], default: 9}", [8, 9, 7]),
        ("{type: interpolate, keys: [0, 2, 2, 3], values: [0, 1, 3, 4]}", [0, 0.25, 2]),
        ("{type: logic, function: floor}", [-1, 0, 2]),
        ("{name: one, type: constant, values: 1}, {type: logic, function: less, inputs: [input, one]}", [1, 1, 0]),
        ("{type: repeat, times: 2}, {type: rescale, factor: [1, -1]}, {type: arg_max}", [1, 0, 0]),
    ],
)
@pytest.mark.parametrize("read", [load, converted])
def test_steps_without_derivatives_are_preprocessing(write, read, layer, expected):
    model = read(write, f"input_shape: [1]\nlayers: [{layer}, {{weights: [2]}}]")
    result = nx.feature_importance(model, [-1, 0.5, 2], target=0)
    assert result.scores[:, 0] == pytest.approx(2 * np.array(expected))


def test_one_among_the_layers_is_refused_by_name(write):
    model = load(write, "layers: [{weights: [1, 1]}, {name: step, type: logic, function: floor}]")
    with pytest.raises(nx.InputError, match="layer 'step': logic has no derivative"):
        nx.feature_importance(model, [[1, 2.5]], target=0)
    assert nx.feature_importance(model, [[1, 2.5]], target=0, method="shapley").scores.tolist() == [[1, 2]]


def test_a_baseline_at_which_the_model_jumps_is_refused(write):
    model = load(write, "input_shape: [2]\nlayers: [{type: l2_norm}, {weights: [1, 0]}]")
    with pytest.raises(nx.InputError, match=r"baseline zero: layer 'layer0' jumps there.*`baseline`"):
        nx.feature_importance(model, [[3, 4]], target=0)
    assert nx.feature_importance(model, [[3, 4]], target=0, baseline=[[0, 1]]).passed.all()
    np.testing.assert_allclose(nx.contrib(model, [[3, 4]]).scores, [[0.6, 0]])


def test_a_wrappers_scaler_names_the_numeric_columns(write):
    write("inner.yaml", EMBEDDED.replace("factor: 0.1, offset: -4", "factor: 1"))
    for scaler in ("{mean: {age: 40}, scale: {age: 10}}", "{mean: [0, 40], scale: [1, 10]}"):
        assert nx.predict(load(write, f"from: inner.yaml\nscaler: {scaler}"), SHOPS)[0, 0] == pytest.approx(53)
    with pytest.raises(nx.InputError, match="prepares 'income' itself"):
        load(write, "from: inner.yaml\nscaler: {mean: {income: 1}}")
