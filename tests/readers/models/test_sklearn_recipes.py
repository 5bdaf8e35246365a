"""Models that are trained here, exported by the recipes in docs/models.md, and explained from their raw CSV."""

import copy
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, nexplain
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import SVR
from sklearn_pipelines import SimpleImputer, chain, columns, credit, filled, hot, pipelines, pre, regressor, targets

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]
MANUAL = (ROOT / "docs/models.md").read_text()
EXPORT, TEXT_IMPUTERS, INDICATORS = re.findall(r"needs scikit-learn -->\n```python\n(.*?)```", MANUAL, re.DOTALL)
PIPELINES = pipelines()
NO_EXPORT = ["quantile_normal", "calibrated_whole"]
FRAME, RISK = credit()
ROWS = credit(40, seed=1)[0]
METHODS = [["feature-importance", "--method", name] for name in ("integrated-gradients", "deeplift", "shapley")]


@pytest.fixture(autouse=True)
def skl2onnx(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return pytest.importorskip("skl2onnx")


def fitted(name):
    pipeline, classes = PIPELINES[name]
    return clone(pipeline).fit(FRAME, targets(RISK, classes))


def export(pipeline, frame=FRAME):
    exec(TEXT_IMPUTERS + EXPORT, {"pipeline": copy.deepcopy(pipeline), "X": frame})


def run(*command, weights="model.onnx"):
    return nexplain(*command, "--weights", weights, "--input", "rows.csv")


def predictions(weights="model.onnx"):
    rows = run("predict", "--format", "csv", weights=weights).csv
    return np.array([list(row.values())[1:] for row in rows], float)


def assert_predicts_as(pipeline, rows=ROWS, **options):
    rows.to_csv("rows.csv", index=False)
    expected = getattr(pipeline, "predict_proba", pipeline.predict)(rows).reshape(len(rows), -1)
    np.testing.assert_allclose(predictions(**options), expected, rtol=0, atol=1e-5)


def assert_explains_and_converts(*baseline):
    assert nexplain("convert", "--weights", "model.onnx", "--output", "copy.yaml").status == 0
    np.testing.assert_array_equal(predictions("copy.yaml"), predictions())
    for method in [["contrib"], *([*each, *baseline] for each in METHODS)]:
        own, other = (
            run(*method, "--rows", "0-5", "--format", "json", weights=w).json for w in ("model.onnx", "copy.yaml")
        )
        assert own["completeness"]["checked"]
        assert own["completeness"]["passed"]
        assert own["explanations"] == other["explanations"]
        assert set(own["explanations"][0]["scores"]) <= set(FRAME)


@pytest.mark.parametrize("name", [name for name in PIPELINES if name not in [*NO_EXPORT, "isotonic", "indicator"]])
def test_pipelines_predict_explain_and_convert(name):
    export(pipeline := fitted(name))
    assert_predicts_as(pipeline)
    if normalises := name in ("l1", "l2", "max"):
        run("feature-importance", "--baseline", "zero").refused("jumps", "--baseline")
    assert_explains_and_converts(*["--baseline", "mean"] * normalises)


def test_the_recipe_for_indicators(skl2onnx):
    from skl2onnx.operator_converters.imputer_op import convert_sklearn_imputer
    from skl2onnx.shape_calculators.imputer import calculate_sklearn_imputer_output_shapes as shapes

    exec(INDICATORS, {})
    try:
        export(pipeline := fitted("indicator"))
    finally:
        skl2onnx.update_registered_converter(SimpleImputer, "SklearnSimpleImputer", shapes, convert_sklearn_imputer)
    assert_predicts_as(pipeline)
    assert_explains_and_converts()


@pytest.mark.parametrize("name", ["imputed", "quantile", "bins", "l1", "l2", "polynomial", "calibrated_classes"])
def test_float64_without_a_zipmap(skl2onnx, name):
    pipeline, row = fitted(name), FRAME[:1].astype(dict.fromkeys(FRAME.select_dtypes("number"), float))
    options = {"zipmap": False} if PIPELINES[name][1] else None
    Path("model.onnx").write_bytes(skl2onnx.to_onnx(pipeline, row, options=options).SerializeToString())
    assert_predicts_as(pipeline)


@pytest.mark.parametrize("name", ["imputed", "dropped", "integer_levels", "ordinal", "target", "text_imputer"])
def test_unseen_levels_are_taken_as_the_encoder_says(name):
    export(pipeline := fitted(name))
    rows = ROWS.assign(home=ROWS.home.mask(ROWS.age > 50, "boat"), term=ROWS.term.mask(ROWS.age < 30, 48))
    assert_predicts_as(pipeline, rows)


@pytest.mark.parametrize("name", ["nan_level", "ordinal_rare", "infrequent"])
def test_unseen_levels_are_refused_where_the_file_says_so(name):
    export(fitted(name))
    ROWS.assign(home="boat").to_csv("rows.csv", index=False)
    run("predict").refused("home", "boat")


def test_a_wrapper_sends_unseen_levels_to_the_infrequent_ones(write):
    export(pipeline := fitted("infrequent"))
    wrapper = write("wrapper.yaml", "from: model.onnx\ncategories: {grade: {levels: [A, A-, B, C, D], unseen: D}}")
    assert_predicts_as(pipeline, ROWS.assign(grade="Z"), weights=wrapper)


def test_a_gap_is_refused_unless_every_use_of_its_column_fills_it():
    export(fitted("used_twice"))
    for column in ("term", "home"):
        ROWS.assign(**{column: np.nan}).to_csv("rows.csv", index=False)
        run("predict").refused(column, "fill")


def test_imputers_that_disagree_and_one_before_an_encoder():
    mean, zero = SimpleImputer(), SimpleImputer(strategy="constant")
    levels = chain(SimpleImputer(strategy="most_frequent"), hot(handle_unknown="ignore")[0])
    steps = columns((mean, ["income (k)"]), (zero, ["income (k)"]), (levels, ["years.employed"]))
    export(pipeline := chain(steps, regressor()).fit(FRAME, RISK))
    assert_predicts_as(pipeline)
    assert_explains_and_converts()


def test_truth_values_and_pandas_categories():
    frame, rows = (each.assign(old=each.age > 50, home=each.home.astype("category")) for each in (FRAME, ROWS))
    export(pipeline := chain(columns(filled(), hot(["old"]), hot(["home"])), regressor()).fit(frame, RISK), frame)
    assert_predicts_as(pipeline, rows)


@pytest.mark.parametrize("encodes", [False, True])
def test_arrays(skl2onnx, encodes):
    train, rows = (each[["income (k)", "term", "age"]] for each in (FRAME, ROWS))
    numbers = chain(SimpleImputer(), pre.PowerTransformer())
    steps = columns((numbers, [0, 2]), hot([1])) if encodes else numbers
    pipeline = chain(steps, regressor()).fit(train.to_numpy(), RISK)
    Path("model.onnx").write_bytes(skl2onnx.to_onnx(pipeline, train[:1].to_numpy(np.float32)).SerializeToString())
    assert_predicts_as(pipeline, rows)
    assert_explains_and_converts()


def test_an_array_of_text(skl2onnx):
    train, rows = (each[["home", "grade"]] for each in (FRAME, ROWS))
    pipeline = chain(hot()[0], regressor()).fit(train.to_numpy(str), RISK)
    Path("model.onnx").write_bytes(skl2onnx.to_onnx(pipeline, train[:1].to_numpy(str)).SerializeToString())
    assert_predicts_as(pipeline, rows)


@pytest.mark.parametrize("name", NO_EXPORT)
def test_what_the_manual_says_needs_a_new_fit(name):
    with pytest.raises(RuntimeError):
        export(fitted(name))


def test_what_is_no_network_is_refused_by_name():
    export(fitted("isotonic"))
    run("predict").refused("isotonic", 'method="sigmoid"')
    for last, name in (
        (RandomForestRegressor(2), "trees"),
        (SVR(), "kernel"),
        (KNeighborsRegressor(), "training rows"),
    ):
        export(chain(columns(filled()), last).fit(FRAME, RISK))
        run("predict").refused(name, "MLP")


def recipes(start):
    return re.findall(rf"`({re.escape(start)}\(.*?\))`", MANUAL)


@pytest.mark.parametrize("dynamo", [True, False])
def test_the_recipe_for_pytorch(dynamo):
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Dropout(), torch.nn.Tanh(), torch.nn.Linear(4, 2))
    rows = torch.linspace(-1, 1, 12).reshape(4, 3)
    exec(
        f"{recipes('torch.onnx.export')[0][:-1]}, dynamo={dynamo})",
        {"torch": torch, "model": model, "example_rows": rows},
    )
    np.savetxt("rows.csv", rows, delimiter=",", header="a,b,c", comments="")
    np.testing.assert_allclose(predictions(), model(rows).detach(), atol=1e-5)


def test_the_recipes_for_keras():
    """In a process of its own, since Keras exports to ONNX without TensorFlow only from its PyTorch backend."""
    pytest.importorskip("torch")
    if not importlib.util.find_spec("keras"):
        pytest.skip("needs keras")
    program = f"""
import keras, numpy as np
model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4, "tanh"), keras.layers.Dense(2)])
rows = np.linspace(-1, 1, 12).reshape(4, 3)
np.savetxt("rows.csv", rows, delimiter=",", header="a,b,c", comments="")
np.save("expected.npy", model.predict(rows))
{recipes("model.save")[0]}
{recipes("model.save")[0].replace(".keras", ".h5")}
{recipes("model.export")[0]}
"""
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"KERAS_BACKEND": "torch"}, check=True)
    for name in ("model.keras", "model.h5", "model.onnx"):
        np.testing.assert_allclose(predictions(name), np.load("expected.npy"), atol=1e-5)
