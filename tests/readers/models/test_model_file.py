"""The YAML model in its three forms, and what is said of a bad one."""

import json

import numpy as np
import pytest
from helpers import nexplain

from nexplain_cli import limits

LONG = """
layers:
  - name: hidden
    weights: [[1, -1], [2, 0.5]]
    bias: [0.5, 0]
    activation: leaky_relu:0.2
  - {weights: [[3], [10]], bias: [1]}
"""
SHORT = "weights: [[[1, -1], [2, 0.5]], [3, 10]]\nbiases: [[0.5, 0], 1]\nactivation: leaky_relu:0.2\n"
ONE_LAYER = "layers: [{weights: [[1], [10]]}]\n"
OUTPUT = 3 * (3 + 2 * 2 + 0.5) + 10 * 0.2 * (-3 + 0.5 * 2) + 1  # of LONG, for a = 3 and b = 2


@pytest.fixture
def run(write):
    write("x.csv", "a,b\n3,2\n")
    write("model/long.yaml", LONG)
    np.savez("model/w.npz", W0=[[1, -1], [2, 0.5]], b0=[0.5, 0], W1=[[3], [10]], b1=[1])

    def run(model, *options, command="predict", form="csv"):
        path = write("model/m.yaml", model)
        return nexplain(command, "--weights", path, "--input", "x.csv", "--format", form, *options)

    return run


def output(result, name="y"):
    return pytest.approx(float(result.csv[0][name]))


def explanation(run, model):
    return run(model, command="contrib", form="json").json["explanations"][0]


SAME_MODEL = {
    "long": LONG,
    "short": SHORT,
    "short, out-in": "weights: [[[1, 2], [-1, 0.5]], [[3, 10]]]\nlayout: out-in\n" + SHORT.partition("\n")[2],
    "short, with keys": "arrays: w.npz\nweights: [W0, W1]\nbiases: [b0, b1]\nactivation: leaky_relu:0.2",
    "long, with keys": "arrays: w.npz\n" + LONG.replace("[[1, -1], [2, 0.5]]", "W0").replace("[1]", "b1"),
    "from bare weights": "from: w.npz\nactivation: leaky_relu:0.2",
    "from YAML": "from: .\\long.yaml",
    "Windows": ("\ufeff---" + LONG).replace("\n", "\r\n"),
    "letter case": LONG.replace("weights", "Weights").replace("leaky_relu", "Leaky-ReLU"),
    "numbers": LONG.replace("0.5", "5e-1").replace("-1]", "\N{MINUS SIGN}1]").replace("[10]", "['010']"),
    "merged keys": LONG.replace("bias: [1]", "<<: {bias: [1], weights: [[0]]}"),
    "JSON": json.dumps(
        {"weights": [[[1, -1], [2, 0.5]], [3, 10]], "biases": [[0.5, 0], [1]], "activation": "leaky_relu:0.2"},
        indent="\t",
    ),
}


@pytest.mark.parametrize("form", SAME_MODEL)
def test_forms_of_one_model(run, form):
    assert output(run(SAME_MODEL[form])) == OUTPUT


def test_the_short_form_announces_what_it_assumes(run):
    result = run("weights: [[[1, -1], [2, 0.5]], [3, 10]]\nbiases: [null, 1]")
    assert output(result) == 3 * 7 + 1
    assert "assuming relu" in result.err


def test_flags_override_the_short_form_but_not_the_long(run):
    assert output(run(SHORT, "--activation", "relu")) == 3 * 7.5 + 1
    run(LONG, "--activation", "relu").refused("m.yaml", "--activation is for bare weights")


def test_scalers(run):
    scalers = "scaler: {mean: [1, 1], scale: [2, 4]}\noutput_scaler: {mean: 500, scale: 100}"
    assert output(run(ONE_LAYER + scalers)) == (1 + 10 * 0.25) * 100 + 500


def test_names_stay_text(run, write):
    write("x.csv", "007,no\n3,2\n")
    assert output(run(ONE_LAYER + "features: [no, 007]\noutputs: [on]"), "on") == 32


def test_a_wrapper_renames_features_and_keeps_groups(run, write):
    write("model/inner.yaml", ONE_LAYER + "features: [p, q]\ngroups: {both: [p, q]}")
    assert explanation(run, "from: inner.yaml\nfeatures: [b, a]")["scores"] == {"both": pytest.approx(32)}


@pytest.mark.parametrize(
    ("widths", "last", "task"),
    [
        ([2, 3], "softmax", "classifier"),
        ([2, 1], "sigmoid", "classifier"),
        ([2, 1, 2], "sigmoid", "autoencoder"),
        ([2, 3], "sigmoid", "multilabel"),
        ([2, 1], "identity", "regression"),
        ([2, 2], "identity", "encoder"),
    ],
)
def test_the_task_is_the_first_that_fits(write, widths, last, task):
    matrices = [np.ones(widths[n : n + 2]).tolist() for n in range(len(widths) - 1)]
    path = write("m.yaml", f"weights: {matrices}\noutput_activation: {last}")
    assert nexplain("inspect", "--weights", path, "--format", "json").json["task"] == task


ALIAS_BLOW_UP = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
REFUSED = {
    "empty": ("# nothing\n", ["empty"]),
    "not a mapping": ("- 1\n", ["expected keys", "a list"]),
    "open bracket": ("layers: [{weights: [[1], [2]}]", ["line 1", "not valid YAML"]),
    "tab": ("layers:\n\t- weights: [1, 2]", ["line 2", "tabs"]),
    "not UTF-8": (f"{ONE_LAYER}outputs: [é]".encode("cp1252"), ["UTF-8"]),
    "two documents": (f"{ONE_LAYER}---\n{ONE_LAYER}", ["line 3", "second"]),
    "repeated key": (ONE_LAYER * 2, ["line 2", "twice"]),
    "unknown key": (ONE_LAYER + "featurs: [a, b]", ["line 2", "Did you mean 'features'"]),
    "unknown layer key": (LONG.replace("activation", "activaton"), ["line 6", "Did you mean 'activation'"]),
    "unknown activation": (LONG.replace("leaky_relu:0.2", "rleu"), ["'hidden'", "Did you mean 'relu'"]),
    "unknown short activation": (SHORT.replace("leaky_relu:0.2", "rleu"), ["line 3", "Did you mean 'relu'"]),
    "unknown task": (ONE_LAYER + "task: clasifier", ["line 2", "Did you mean 'classifier'"]),
    "later format": (ONE_LAYER + "format: 2\nnew: 1", ["format is 2", "Upgrade"]),
    "no form": ("features: [a, b]", ["exactly one", "none"]),
    "two forms": (ONE_LAYER + SHORT, ["layers and weights"]),
    "key of another form": (ONE_LAYER + "activation: relu", ["line 2", "each layer"]),
    "no layers": ("layers: []", ["line 1", "empty list"]),
    "no weights": ("layers: [{name: a}]", ["layer 'a'", "'weights' is missing"]),
    "widths": (LONG.replace("[[3], [10]]", "[[3, 10]]"), ["layer 1", "2 values", "1 row", "transposed"]),
    "bias length": (LONG.replace("[0.5, 0]", "[0,5, 0]"), ["'hidden'", "2 units", "[3]"]),
    "ragged": (LONG.replace("[2, 0.5]", "[2]"), ["line 4", "item 1", "same length"]),
    "not a number": (LONG.replace("-1]", "1O]"), ["line 4", "'1O'"]),
    "NaN": (LONG.replace("-1]", ".nan]"), ["line 4", "finite"]),
    "too large": (LONG.replace("-1]", "1e999]"), ["line 4", "finite"]),
    "one matrix, not a list of them": ("weights: [[1, 2], [3, 4]]", ["line 1", "list of matrices"]),
    "too few biases": (SHORT.replace(", 1]\nact", "]\nact"), ["line 2", "1 for 2"]),
    "key without arrays": ("layers: [{weights: W0}]", ["'W0'", "arrays:"]),
    "unknown array": ("arrays: w.npz\nlayers: [{weights: W00}]", ["line 2", "Did you mean 'W0'"]),
    "missing arrays": ("arrays: gone.npz\n" + ONE_LAYER, ["gone.npz", "cannot be read"]),
    "feature count": (ONE_LAYER + "features: [a]", ["'features'", "1 input", "has 2"]),
    "repeated feature": (ONE_LAYER + "features: [a, a]", ["line 2", "'a'", "twice"]),
    "output count": (ONE_LAYER + "outputs: [a, b]", ["'outputs'", "2 outputs", "has 1"]),
    "scaler length": (ONE_LAYER + "scaler: {mean: [1, 2, 3]}", ["'scaler'", "3 inputs"]),
    "zero scale": (ONE_LAYER + "scaler: {scale: [1, 0]}", ["line 2", "item 1 is 0"]),
    "groups overlap": (ONE_LAYER + "groups: {g: [x1], h: [x1, x2]}", ["line 2", "overlap"]),
    "unknown representation": (LONG + "representation: hiden", ["Did you mean 'hidden'"]),
    "wraps itself": ("from: m.yaml", ["more than 8 files"]),
    "Python tag": ("layers: !!python/object/apply:os.getcwd []", ["line 1", "not plain data"]),
    "alias inside itself": ("layers: &a [*a]", ["line 1", "alias"]),
    "alias blow-up": (ALIAS_BLOW_UP, ["aliases", "limit"]),
    "deep nesting": ("layers: " + "[" * 100 + "]" * 100, ["nested", "limit"]),
    "endless nesting": ("layers: " + "[" * 100_000, ["line 1", "nest"]),
    "deep aliases": ("a0: &a0 1\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99)), ["nested"]),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_refusals(run, fault):
    model, words = REFUSED[fault]
    run(model).refused("m.yaml", *words)


def test_a_scaler_is_never_applied_twice(run, write):
    write("model/inner.yaml", ONE_LAYER + "scaler: {mean: 1}")
    run("from: inner.yaml\nscaler: {mean: 1}").refused("m.yaml", "twice")


def test_a_file_past_the_size_limit(run, monkeypatch):
    monkeypatch.setattr(limits, "YAML_BYTES", 1 << 20)
    run(ONE_LAYER + "#" * (1 << 20)).refused("m.yaml", "1 MB", "arrays")
