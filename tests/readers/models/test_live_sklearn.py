"""Fitted scikit-learn estimators, given as they are."""

import pickle
import subprocess
import sys
from functools import cache

import numpy as np
import pandas as pd
import pytest
from helpers import nexplain
from sklearn import linear_model as linear
from sklearn import preprocessing
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.decomposition import TruncatedSVD
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import AdaBoostClassifier
from sklearn.feature_selection import RFE, VarianceThreshold
from sklearn.impute import KNNImputer, MissingIndicator
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import FeatureUnion, make_pipeline, make_union
from sklearn.svm import LinearSVC, LinearSVR
from sklearn_pipelines import (
    GAPPY,
    NUMBERS,
    PCA,
    TEXT,
    CalibratedClassifierCV,
    LogisticRegression,
    Ridge,
    SimpleImputer,
    chain,
    columns,
    credit,
    filled,
    hot,
    network,
    pipelines,
    pre,
    regressor,
    targets,
)  # fmt: skip

import nexplain_cli as nx

pytestmark = pytest.mark.filterwarnings("ignore")
FRAME, RISK = credit()
ROWS = credit(40, seed=1)[0]
POSITIVE, SEVERAL, LABELS = -1, -2, -3  # targets other than classes


def usual(*last):
    return chain(columns(filled(pre.StandardScaler()), hot(handle_unknown="ignore")), *last)


def on_target(**options):
    return TransformedTargetRegressor(usual(Ridge(alpha=50)), **options), POSITIVE


def applying(function, names=("age", "term")):
    return chain(columns((pre.FunctionTransformer(function), list(names)), hot()), Ridge()), 0


def engineered(rows):
    rows = rows.copy()
    rows["burden"] = rows["income (k)"].fillna(40) / rows.age
    rows["age"] /= 10
    rows["decades"] = rows.age.astype(int)
    return rows.assign(term=lambda own: own.term**2).fillna({"purpose": "car"}).drop(columns=["income (k)"])


def encoding(*steps, names=("purpose", "grade")):
    return chain(columns((chain(*steps), list(names)), filled(pre.RobustScaler())), network()), 3


COMMONEST = {"strategy": "most_frequent"}
PIPELINES = pipelines() | {
    "text_indicator": encoding(SimpleImputer(**COMMONEST, add_indicator=True), pre.OneHotEncoder()),
    "text_flags": (
        chain(columns((MissingIndicator(), ["purpose", *GAPPY]), hot(["purpose"]), filled()), LogisticRegression()),
        2,
    ),
    "marked": encoding(SimpleImputer(missing_values="B", **COMMONEST), pre.OneHotEncoder(), names=["grade"]),
    "ordinal_then_imputer": encoding(pre.OrdinalEncoder(), SimpleImputer(add_indicator=True)),
    "ordinal_then_hot": encoding(pre.OrdinalEncoder(), pre.OneHotEncoder()),
    "ordinal_rare_gaps": encoding(pre.OrdinalEncoder(min_frequency=50, encoded_missing_value=-1)),
    "dropped_rare": encoding(pre.OneHotEncoder(min_frequency=50, drop="first", handle_unknown="infrequent_if_exist")),
    "target_classes": encoding(pre.TargetEncoder()),
    "numbers_with_gaps_as_levels": encoding(pre.OneHotEncoder(handle_unknown="ignore"), names=["years.employed"]),
    "scaled_then_bins": (
        chain(columns(filled(pre.StandardScaler(), pre.KBinsDiscretizer(7, quantile_method="linear"))), Ridge()),
        0,
    ),
    "scaled_then_quantiles": (
        chain(columns(filled(pre.RobustScaler(), pre.QuantileTransformer(n_quantiles=50))), Ridge()),
        0,
    ),
    "union": (
        usual(
            FeatureUnion([("a", PCA(2)), ("b", "passthrough"), ("c", "drop")], transformer_weights={"a": 3}), Ridge()
        ),
        0,
    ),
    "nested": (
        chain(
            ColumnTransformer([("in", usual(make_union(TruncatedSVD(2), VarianceThreshold(0.2))), slice(0, 6))]),
            "passthrough",
            Ridge(),
        ),
        0,
    ),
    "log1p": applying(np.log1p),
    "arithmetic": applying(lambda x: np.sqrt(np.clip(x, 20, 50) / 10 + 1) - 2 / x),
    "ratio": applying(lambda x: np.column_stack([x["age"] / x["term"]])),
    "engineered": (
        chain(
            pre.FunctionTransformer(engineered),
            columns((pre.StandardScaler(), ["age", "burden", "decades", "term"]), hot(["purpose"])),
            Ridge(),
        ),
        0,
    ),
    "search": (GridSearchCV(usual(LogisticRegression()), {"logisticregression__C": [0.1, 1]}, cv=2), 3),
    "eliminated": (usual(RFE(LogisticRegression(), n_features_to_select=8)), 2),
    "margins": (usual(LinearSVC()), 3),
    "margin": (usual(linear.RidgeClassifier()), 2),
    "descent": (usual(linear.SGDClassifier("log_loss", alpha=0.1, random_state=0)), 3),
    "discriminant": (usual(LinearDiscriminantAnalysis()), 3),
    "against_rest": (usual(OneVsRestClassifier(LogisticRegression())), 3),
    "calibrated_margins": (usual(CalibratedClassifierCV(LinearSVC(), cv=2)), 3),
    "poisson": (usual(linear.PoissonRegressor()), POSITIVE),
    "lasso": (usual(linear.Lasso(0.01)), SEVERAL),
    "each_output": (usual(MultiOutputRegressor(LinearSVR())), SEVERAL),
    "multilabel": (usual(network()), LABELS),
    "projection": (usual(PCA(3)), 0),
    "log_target": on_target(func=np.log1p, inverse_func=np.expm1),
    "scaled_target": (usual(TransformedTargetRegressor(regressor(), transformer=pre.StandardScaler())), SEVERAL),
    "power_target": on_target(transformer=pre.PowerTransformer()),
    "box_cox_target": on_target(transformer=chain(pre.PowerTransformer("box-cox"), pre.MinMaxScaler())),
    "quantile_target": on_target(transformer=pre.QuantileTransformer(n_quantiles=20, output_distribution="normal")),
}
del PIPELINES["isotonic"]


@cache
def fitted(name):
    pipeline, classes = PIPELINES[name]
    several = np.column_stack([RISK, RISK**2])
    others = {POSITIVE: np.exp(RISK / 2), SEVERAL: several, LABELS: several > 0.5}
    return clone(pipeline).fit(FRAME, others[classes] if classes < 0 else targets(RISK, classes))


def own_outputs(estimator, rows):
    method = next(name for name in ("predict_proba", "predict", "transform") if hasattr(estimator, name))
    return getattr(estimator, method)(rows).reshape(len(rows), -1)


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_predicts_as_itself_and_as_its_file_does(name, tmp_path):
    pipeline, rows = fitted(name), pd.concat([ROWS, FRAME])
    model = nx.load_model(pipeline)
    ours = nx.predict(model, rows)
    if name.startswith("margin"):
        assert (np.array(model.outputs)[ours.argmax(axis=1)] == pipeline.predict(rows)).all()
        assert "not the estimator's own" in model.assumptions[0]
    else:
        np.testing.assert_allclose(ours, own_outputs(pipeline, rows), rtol=1e-9, atol=1e-10)
    path, _ = nx.convert(model, tmp_path / "model.yaml")
    live, saved = (nx.feature_importance(each, ROWS[:3], baseline=FRAME[:2]) for each in (pipeline, path))
    assert live.passed.all() and abs(live.scores).max() > 0
    np.testing.assert_allclose(saved.scores, live.scores, rtol=1e-12, atol=1e-14)


def test_shapley_values_are_those_of_the_pipeline_run_on_mixed_rows():
    pipeline, options = fitted("log_target"), {"method": "shapley", "baseline": FRAME[:3], "target": "y"}
    ours, literal = (nx.feature_importance(each, ROWS[:4], **options) for each in (pipeline, pipeline.predict))
    np.testing.assert_allclose(ours.scores, literal.scores[:, :6], atol=1e-12)
    assert abs(literal.scores[:, 6:]).max() < 1e-12


@pytest.mark.parametrize("name", ["log_target", "power_target", "box_cox_target", "quantile_target"])
def test_the_loss_behind_a_transformed_target_is_not_guessed(name):
    model, options = fitted(name), {"method": "influence", "train_labels": np.exp(RISK / 2)}
    with pytest.raises(nx.InputError, match="undoing a transform of its target"):
        nx.example_importance(model, None, FRAME, **options)
    settings = nx.example_importance(model, None, FRAME, loss="mse", **options).settings
    assert settings["parameter_count"] == model.regressor_[-1].coef_.size + 1


def test_the_command_gives_the_same_numbers(tmp_path):
    nx.convert(pipeline := fitted("text_indicator"), tmp_path / "model.yaml")
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    files = "--weights", tmp_path / "model.yaml", "--input", tmp_path / "rows.csv"
    printed = nexplain("contrib", *files, "--format", "json").json["explanations"]
    np.testing.assert_allclose([list(each["scores"].values()) for each in printed], nx.contrib(pipeline, ROWS).scores)


def test_features_are_the_columns_that_are_read_in_the_frames_order():
    model = pickle.loads(pickle.dumps(nx.load_model(fitted("selected"))))
    assert model.features == tuple(name for name in FRAME if name in NUMBERS + TEXT)
    assert (model.outputs, model.task, model.is_black_box) == (("accept", "refer"), "classifier", False)


@pytest.mark.parametrize("name", ["imputed", "dropped", "infrequent", "ordinal", "target", "dropped_rare"])
def test_unseen_levels_go_where_the_encoder_puts_them(name):
    rows = ROWS.assign(grade="Z")
    np.testing.assert_allclose(nx.predict(nx.load_model(fitted(name)), rows), own_outputs(fitted(name), rows))


def test_a_level_that_the_encoder_refuses_is_refused():
    with pytest.raises(nx.InputError, match="column 'grade': unknown level 'Z'"):
        nx.predict(fitted("indicator"), ROWS.assign(grade="Z"))


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame.astype({"purpose": "category", "home": "category"}),
        lambda frame: frame.astype(dict.fromkeys(NUMBERS, "float32")),
        lambda frame: frame.assign(
            purpose=pd.Series([each if each == each else None for each in frame.purpose], dtype=object)
        ),
        lambda frame: frame.assign(home=frame.home == "own"),
    ],
    ids=["categorical", "float32", "None", "bool"],
)
def test_frames_of_other_types(change):
    steps = filled(pre.StandardScaler()), (chain(SimpleImputer(**COMMONEST), pre.OneHotEncoder()), ["purpose"]), hot()
    frame = change(FRAME)
    pipeline = chain(columns(*steps), Ridge()).fit(frame, RISK)
    for model in (pipeline, nx.load_model(pipeline)):
        np.testing.assert_allclose(nx.predict(model, frame)[:, 0], pipeline.predict(frame), atol=1e-5)


@pytest.mark.parametrize(
    ("names", "encoder"),
    [
        (["age", "years.employed", "term"], pre.OneHotEncoder()),
        (["age", "years.employed", "term"], chain(pre.OrdinalEncoder(), SimpleImputer())),
        (["age", "purpose", "term"], pre.OneHotEncoder()),
    ],
)
def test_a_pipeline_that_was_fitted_on_an_array(names, encoder):
    array = FRAME[names].to_numpy()
    pipeline = chain(columns((encoder, [1, 2]), remainder=pre.StandardScaler()), regressor()).fit(array, RISK)
    for model in (pipeline, nx.load_model(pipeline)):
        np.testing.assert_allclose(nx.predict(model, array)[:, 0], pipeline.predict(array))


def test_a_model_keeps_its_weights_when_the_estimator_is_trained_on():
    rows = FRAME[["debt/income"]]
    model = nx.load_model(estimator := regressor().partial_fit(rows, RISK))
    before = estimator.predict(rows)
    assert (estimator.partial_fit(rows, RISK).predict(rows) != before).all()
    np.testing.assert_allclose(nx.predict(model, rows)[:, 0], before)


class Doubling(pre.StandardScaler):
    def transform(self, rows):
        return 2 * super().transform(rows)


@pytest.mark.parametrize(
    ("pipeline", "cause"),
    [
        (usual(AdaBoostClassifier(n_estimators=2)), "AdaBoostClassifier"),
        (usual(KNNImputer(), network()), "KNNImputer"),
        (usual(Doubling(), network()), "Doubling"),
        (usual(pre.FunctionTransformer(lambda x: x - x.mean(axis=0)), network()), "the function <lambda>"),
        (usual(pre.FunctionTransformer(lambda x: (np.minimum(x, 99, out=x), x)[1]), network()), "the function"),
        (pipelines()["isotonic"][0], 'method="isotonic"'),
    ],
)
def test_a_refusal_names_the_step_and_the_black_box(pipeline, cause):
    with pytest.raises(nx.InputError, match=rf"Pipeline cannot be converted: .*{cause}.*black box.*black_box=True"):
        nx.predict(pipeline.fit(FRAME, RISK > 0), ROWS)


def test_an_estimator_that_is_not_fitted_is_refused():
    with pytest.raises(nx.InputError, match=r"has not been fitted. Call its fit method first.$"):
        nx.load_model(usual(network()))


@pytest.mark.parametrize("example", [ROWS, None])
def test_a_conversion_that_differs_is_refused(example):
    def differs_on_arrays(rows):
        return rows * 1.001 if isinstance(rows, np.ndarray) else rows

    pipeline = usual(pre.FunctionTransformer(differs_on_arrays), Ridge()).fit(FRAME, RISK)
    with pytest.raises(nx.InputError, match=r"differs from it on \d+ of \d+ rows compared.*black_box=True"):
        nx.load_model(pipeline, example=example)


def test_compare_takes_a_live_model():
    first, second = fitted("imputed"), fitted("rare_levels")
    live = nx.evaluate(first, ROWS, compare=second, baseline="mean")
    loaded = nx.evaluate(nx.load_model(first), ROWS, compare=nx.load_model(second), baseline="mean")
    assert repr(live) == repr(loaded)


def test_no_other_framework_is_imported():
    code = """
import sys, nexplain_cli as nx
nx.predict(lambda rows: rows[:, 0], [[1.0, 2.0]])
assert "sklearn" not in sys.modules
from sklearn.linear_model import Ridge
nx.predict(Ridge().fit([[0.0], [1.0]], [0, 1]), [[2.0]])
assert not {"torch", "keras", "transformers", "onnx", "skl2onnx"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_null_that_the_imputer_passes_over_is_a_gap_with_a_warning():
    polars = pytest.importorskip("polars")
    steps = (
        filled(pre.StandardScaler()),
        (chain(SimpleImputer(**COMMONEST), hot(handle_unknown="ignore")[0]), ["purpose"]),
    )
    pipeline = chain(columns(*steps), Ridge()).fit(FRAME, RISK)
    assert not np.allclose(pipeline.predict(polars.from_pandas(FRAME)), pipeline.predict(FRAME))
    with pytest.warns(nx.ExplanationWarning, match="takes some cells for new levels") as caught:
        ours = nx.predict(pipeline, polars.from_pandas(FRAME))
    np.testing.assert_allclose(ours[:, 0], pipeline.predict(FRAME), atol=1e-9)
    assert [each.filename for each in caught if "new levels" in str(each.message)] == [__file__]


def test_the_model_comes_before_the_data():
    with pytest.raises(nx.InputError, match="the model comes first"):
        nx.explain(ROWS, fitted("imputed"))


@pytest.mark.parametrize(
    "step",
    [
        *(preprocessing.StandardScaler(), preprocessing.RobustScaler(), preprocessing.MaxAbsScaler()),
        *(preprocessing.MinMaxScaler(clip=True), preprocessing.PowerTransformer(), VarianceThreshold()),
        *(preprocessing.QuantileTransformer(n_quantiles=9, output_distribution=each) for each in ("uniform", "normal")),
        *(preprocessing.OrdinalEncoder(), preprocessing.FunctionTransformer(np.log1p)),
    ],
    ids=repr,
)
def test_gaps_pass_through_a_step_to_the_imputer_behind_it(step):
    rows = np.random.default_rng(0).integers(1, 6, (40, 2)).astype(float)
    worth, rows[::7, 0] = rows.sum(axis=1), np.nan
    live = make_pipeline(step, SimpleImputer(add_indicator=True), Ridge()).fit(rows, worth)
    np.testing.assert_allclose(nx.explain(live, rows).values, live.predict(rows), atol=1e-6)
