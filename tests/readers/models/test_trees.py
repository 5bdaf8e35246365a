"""Ensembles of trees, against Shapley values that are enumerated on each library's own predictions."""

import itertools
import json
import math
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import nexplain

import nexplain_cli as nx
from nexplain_cli.api.explore import start_explore
from nexplain_cli.options.commands import ExploreOptions

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "net income": RANDOM.normal(size=400).round(1),  # Tenths meet thresholds, and float32 has none of them.
        "job": pd.Categorical(RANDOM.choice(["clerk", "None", "trade", "chef", "nurse", None], 400)),
        "debt": np.where(RANDOM.random(400) < 0.2, np.nan, RANDOM.integers(0, 4, 400)),
        "branch": pd.Categorical(RANDOM.choice([30, 10, 20], 400)),
    }
)
NUMBERS = FRAME.assign(job=FRAME.job.cat.codes * 1.0, branch=FRAME.branch.astype(float))
WHOLE = NUMBERS.fillna(-1)
RISK = FRAME["net income"] * FRAME.job.isin(["chef", "trade"]) + FRAME.debt.fillna(5) * (FRAME.branch == 20) / 2
RISK = (RISK + FRAME.job.isna() + RANDOM.normal(size=400) / 3).to_numpy()
TWO, THREE, COUNTS = (RISK > 0.5) * 1, np.digitize(RISK, [0, 1]), np.exp(RISK / 2)
ROWS, BACKGROUND = slice(0, 12), slice(100, 115)


def enumerated(margin, frame):
    """Returns (rows, outputs, features)."""
    rows, background, count = frame[ROWS], frame[BACKGROUND], frame.shape[1]
    own = rows.iloc[np.arange(len(rows)).repeat(len(background))].reset_index(drop=True)
    others = pd.concat([background] * len(rows), ignore_index=True)
    coalitions = list(itertools.product([0, 1], repeat=count))
    mixed = [pd.DataFrame({n: (own if m else others)[n] for n, m in zip(frame, c, strict=True)}) for c in coalitions]
    worth = np.asarray(margin(pd.concat(mixed)), float).reshape(len(mixed), len(rows), len(background), -1).mean(2)
    scores = np.zeros((*worth.shape[1:], count))
    for coalition, value in zip(coalitions, worth, strict=True):
        for feature, is_in in enumerate(coalition):
            scores[..., feature] += (2 * is_in - 1) * value / count / math.comb(count - 1, sum(coalition) - is_in)
    return scores


def check(model, frame, margin, predict, tolerance=1e-10, from_trees=True):
    model = nx.load_model(model, example=frame)
    want = enumerated(margin, frame)
    target = {"target": "all"} if want.shape[1] > 1 else {}
    result = nx.explain(model, frame[ROWS], baseline=frame[BACKGROUND], **target)
    assert result.scores == pytest.approx(want.reshape(-1, frame.shape[1]), abs=tolerance)
    assert result.values == pytest.approx(np.ravel(margin(frame[ROWS])), abs=tolerance)
    assert result.passed.all() and ("from_trees" in result.settings) == from_trees
    assert nx.predict(model, frame).ravel() == pytest.approx(np.ravel(predict(frame)), rel=1e-5)
    return result


def own_outputs(model):
    return getattr(model, "predict_proba", model.predict)


def xgboost(kind, labels, frame=FRAME, **options):
    options = {"n_estimators": 6, "max_depth": 4, "enable_categorical": True, "max_cat_to_onehot": 4} | options
    return getattr(__import__("xgboost"), f"XGB{kind}")(**options).fit(frame, labels)


def lightgbm(kind, labels, frame=FRAME, categorical_feature="auto", **options):
    options = {"n_estimators": 6, "num_leaves": 12, "min_data_per_group": 5, "min_child_samples": 5} | options
    model = getattr(__import__("lightgbm"), f"LGBM{kind}")(verbose=-1, n_jobs=1, **options)
    return model.fit(frame, labels, categorical_feature=categorical_feature)


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore:.*`booster=dart` is deprecated")
@pytest.mark.parametrize(
    ("kind", "labels", "frame", "options"),
    [
        ("Classifier", TWO, FRAME, {"base_score": 0.2}),
        ("Classifier", THREE, FRAME, {"num_parallel_tree": 2, "subsample": 0.7}),
        ("Classifier", np.column_stack([TWO, THREE == 1]), FRAME, {}),
        ("Classifier", TWO, FRAME, {"booster": "dart", "rate_drop": 0.5}),
        ("Regressor", COUNTS, FRAME, {"objective": "count:poisson"}),
        ("Regressor", COUNTS, NUMBERS, {"objective": "reg:gamma", "tree_method": "exact", "gamma": 1}),
        ("Regressor", TWO, FRAME, {"objective": "reg:logistic"}),
        ("Regressor", RISK, WHOLE, {"missing": -1}),
        ("Regressor", RISK, FRAME.assign(job=FRAME.job.cat.rename_categories({"chef": "bäcker"})), {}),
        ("Regressor", np.column_stack([RISK, COUNTS]), NUMBERS, {"multi_strategy": "multi_output_tree"}),
    ],
)
def test_xgboost(kind, labels, frame, options):
    model = xgboost(kind, labels, frame, **options, enable_categorical=frame.job.dtype == "category")
    is_sum = "multi_strategy" not in options
    check(model, frame, lambda rows: model.predict(rows, output_margin=True), own_outputs(model), 1e-5, is_sum)


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("kind", "labels", "frame", "options", "factor"),
    [
        ("Classifier", TWO, FRAME, {"sigmoid": 0.5}, 0.5),
        ("Classifier", THREE, FRAME, {}, 1),
        ("Classifier", TWO, FRAME, {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1}, 1 / 6),
        ("Classifier", TWO, FRAME, {"boosting_type": "dart", "skip_drop": 0}, 1),
        ("Regressor", COUNTS, FRAME, {"objective": "tweedie", "zero_as_missing": True}, 1),
        ("Regressor", COUNTS, FRAME, {"objective": "poisson", "use_missing": False}, 1),
        ("Regressor", RISK, FRAME.assign(job=FRAME.job.cat.as_ordered()), {}, 1),
        ("Regressor", RISK, NUMBERS, {"categorical_feature": ["branch", "debt"]}, 1),
        ("Regressor", RISK, WHOLE, {"linear_tree": True}, 1),
    ],
)
def test_lightgbm(kind, labels, frame, options, factor):
    model = lightgbm(kind, labels, frame, **options)
    is_sum = "linear_tree" not in options
    check(model, frame, lambda rows: factor * model.predict(rows, raw_score=True), own_outputs(model), 1e-10, is_sum)


@pytest.mark.frameworks
def test_early_stopping_is_followed_as_each_object_predicts(write):
    import xgboost as library

    noise = np.random.default_rng(1).normal(size=400)
    model = library.XGBRegressor(early_stopping_rounds=3, max_depth=2, learning_rate=1)
    model.fit(NUMBERS[:200], (RISK + noise)[:200], eval_set=[(NUMBERS[200:], RISK[200:])], verbose=False)
    model.save_model("best.ubj")
    check("best.ubj", NUMBERS, model.predict, model.predict, 1e-5)
    every_round = model.get_booster().inplace_predict
    assert every_round(NUMBERS) != pytest.approx(model.predict(NUMBERS))
    check(model.get_booster(), NUMBERS, every_round, every_round, 1e-5)

    import lightgbm as library

    data, stop = library.Dataset(NUMBERS[:200], (RISK + noise)[:200]), library.early_stopping(3, verbose=False)
    valid, options = [data.create_valid(NUMBERS[200:], RISK[200:])], {"learning_rate": 1, "verbose": -1}
    booster = library.train(options, data, valid_sets=valid, callbacks=[stop], keep_training_booster=True)
    assert booster.best_iteration < booster.current_iteration()
    check(booster, NUMBERS, booster.predict, booster.predict)


@pytest.mark.parametrize(
    ("name", "labels", "frame", "options"),
    [
        ("RandomForestClassifier", np.array(["good", "bad"])[TWO], NUMBERS, {"n_estimators": 3}),
        ("ExtraTreesClassifier", THREE, NUMBERS, {"n_estimators": 2, "max_depth": 6}),
        ("DecisionTreeRegressor", np.column_stack([RISK, COUNTS]), NUMBERS, {}),
        ("GradientBoostingClassifier", THREE, WHOLE, {"n_estimators": 3}),
        ("GradientBoostingRegressor", RISK, WHOLE, {"n_estimators": 3, "loss": "huber"}),
        ("HistGradientBoostingClassifier", TWO, FRAME, {"max_iter": 3}),
        ("HistGradientBoostingRegressor", COUNTS, FRAME, {"max_iter": 3, "loss": "poisson"}),
    ],
)
def test_scikit_learn(name, labels, frame, options):
    from sklearn import ensemble, tree

    model = getattr(tree if name.startswith("Decision") else ensemble, name)(random_state=0, **options)
    margin = getattr(model.fit(frame, labels), "decision_function", own_outputs(model))
    margins = {
        "RandomForestClassifier": lambda rows: margin(rows)[:, 1],
        "HistGradientBoostingRegressor": lambda rows: np.log(margin(rows)),
    }
    check(model, frame, margins.get(name, margin), own_outputs(model))


@pytest.mark.frameworks
@pytest.mark.parametrize("name", ["trees.json", "trees.ubj"])
def test_levels_that_xgboost_cut_short_are_not_misnamed(name, write):
    frame = FRAME.assign(job=FRAME.job.cat.rename_categories({"chef": "bäcker"}))
    (model := xgboost("Regressor", RISK, frame)).save_model(name)
    loaded = nx.load_model(name)
    if any("as its code" in each for each in loaded.assumptions):
        rows = frame.assign(job=frame.job.cat.codes.where(frame.job.notna()))
    else:
        rows = frame
    assert nx.predict(loaded, rows).ravel() == pytest.approx(model.predict(frame))


@pytest.mark.frameworks
def test_a_frame_in_another_order_is_never_read_by_position():
    frame = FRAME.assign(job=FRAME.job.cat.rename_categories({"chef": "bäcker"}))
    model, turned = xgboost("Regressor", RISK, frame), frame[["debt", "job", "net income", "branch"]]
    try:
        assert nx.predict(model, turned).ravel() == pytest.approx(model.predict(frame))
    except nx.InputError as error:  # Where the levels' names were cut, the frame goes to XGBoost as it is.
        assert "feature_names mismatch" in str(error)


@pytest.mark.frameworks
def test_a_level_may_be_spelt_nan():
    frame = FRAME.assign(job=FRAME.job.cat.add_categories("nan").fillna("nan"))
    model = lightgbm("Regressor", RISK, frame)
    check(model, frame, model.predict, model.predict)


@pytest.mark.frameworks
def test_a_file_is_tried_with_the_same_library_and_nothing_from_the_current_folder(write, monkeypatch):
    lightgbm("Regressor", RISK).booster_.save_model("trees.txt")
    write("lightgbm.py", "open('ran', 'w')")
    monkeypatch.setattr("sys.executable", sys._base_executable)  # It has none of this environment's packages.
    assert len(nx.load_model("trees.txt").features) == 4 and not Path("ran").exists()
    monkeypatch.setattr("nexplain_cli.limits.TREE_BYTES", 100)
    nexplain("inspect", "--weights", "trees.txt").refused("trees.txt", "the limit for trees")


def preprocessing(*more, **options):
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler(with_mean=False), *more)
    return make_column_transformer((OneHotEncoder(), ["job", "branch"]), (numbers, ["debt", "net income"]), **options)


@pytest.mark.parametrize("mixes_columns", [False, True])
def test_a_pipeline_is_scored_over_its_raw_columns(mixes_columns):
    from sklearn.decomposition import PCA
    from sklearn.ensemble import GradientBoostingClassifier
    from sklearn.pipeline import make_pipeline

    trees = GradientBoostingClassifier(n_estimators=4, max_depth=5, random_state=0)
    table = FRAME.reset_index(names="id")
    model = make_pipeline(preprocessing(*[PCA()] * mixes_columns), trees).fit(table, TWO)
    check(model, FRAME, model.decision_function, model.predict_proba, from_trees=not mixes_columns)
    assert list(nx.explain(model, table[:1], baseline=table[:2]).to_frame()) == list(FRAME)


@pytest.mark.frameworks
def test_what_a_sparse_pipeline_leaves_out_is_a_gap_to_xgboost():
    from sklearn.pipeline import make_pipeline
    from xgboost import XGBRegressor

    model = make_pipeline(preprocessing(sparse_threshold=1), XGBRegressor(n_estimators=5)).fit(FRAME, RISK)
    check(model, FRAME, model.predict, model.predict, 1e-5)


def test_interactions_and_other_targets_agree_with_the_general_method():
    from sklearn.ensemble import HistGradientBoostingClassifier

    model = HistGradientBoostingClassifier(max_iter=3).fit(FRAME, TWO)
    options = {"data": FRAME[:3], "baseline": FRAME[BACKGROUND], "interactions": True}
    exact, general = nx.explain(model, **options), nx.explain(model.decision_function, **options)
    assert "from_trees" in exact.settings and exact.interactions == pytest.approx(general.interactions, abs=1e-12)
    chances = nx.explain(model, **options, space="probability")
    assert "from_trees" not in chances.settings
    assert chances.scores == pytest.approx(nx.explain(model.predict_proba, **options).scores, abs=1e-12)


@pytest.fixture(params=["trees.json", "trees.ubj", "trees.txt"])
def saved(request, write):
    """Returns the file's name and its model, and leaves the rows in x.csv."""
    is_text = request.param.endswith(".txt")
    model = (lightgbm if is_text else xgboost)("Classifier", TWO)
    (model.booster_ if is_text else model).save_model(request.param)
    FRAME.to_csv("x.csv", index=False)
    return request.param, model


@pytest.mark.frameworks
def test_a_file_serves_the_commands(saved, write):
    name, model = saved
    given = ["--weights", name, "--input", "x.csv"]
    table = nexplain("feature-importance", *given, "--rows", "0").out
    assert all(words in table for words in ("Log-odds of 1", "exact from the trees", "net income"))
    assert nx.predict(name, "x.csv") == pytest.approx(model.predict_proba(FRAME), abs=1e-6)
    assert "classifier, 6 trees" in nexplain("inspect", "--weights", name).out
    assert "an ensemble of trees has none" in nexplain("contrib", *given).err
    with pytest.raises(nx.InputError, match="an ensemble of trees is compared with real rows"):
        nx.explain(name, FRAME[:3])
    write("m.yaml", f"from: {name}\noutputs: [good, bad]\ngroups: {{work: [job, branch]}}\n")
    grouped = nx.explain("m.yaml", FRAME[:3], baseline=FRAME[BACKGROUND])
    pairs = FRAME.assign(job=range(400)).drop(columns="branch")

    def margin(rows):
        whole = rows.assign(job=FRAME.job.array[rows.job], branch=FRAME.branch.array[rows.job])
        return np.diff(np.log(model.predict_proba(whole)))

    assert grouped.scores == pytest.approx(enumerated(margin, pairs)[:3, 0], abs=1e-5)


def test_a_report_says_that_a_poisson_models_scores_are_of_its_logarithm(tmp_path):
    from sklearn.ensemble import HistGradientBoostingRegressor

    model = HistGradientBoostingRegressor(loss="poisson", max_iter=3).fit(WHOLE, COUNTS)
    nx.report(model, WHOLE[:1], tmp_path / "page.html", baseline=WHOLE[BACKGROUND])
    text = (tmp_path / "page.html").read_text()
    assert "logarithm of y" in text
    assert float(re.search(r"Predicted y: (\S+)\.", text)[1]) == pytest.approx(model.predict(WHOLE[:1])[0], rel=1e-4)


def test_the_sum_of_several_outputs_is_exact_from_the_trees():
    from sklearn.ensemble import RandomForestRegressor

    model = RandomForestRegressor(2, max_depth=3, random_state=0).fit(WHOLE, np.column_stack([RISK, COUNTS]))
    result = nx.explain(model, WHOLE[ROWS], baseline=WHOLE[BACKGROUND], target="sum")
    assert result.settings["from_trees"] and result.scores == pytest.approx(
        enumerated(model.predict, WHOLE).sum(axis=1)
    )


@pytest.mark.frameworks
def test_the_page_offers_what_trees_can_answer_and_takes_their_training_rows(saved):
    name, model = saved
    FRAME[BACKGROUND].to_csv("train.csv", index=False)
    with start_explore(ExploreOptions.from_keywords(model=name, data="x.csv", train="train.csv")) as server:
        page, question = server.what_if, {"row": 0, "target": "1", "set": []}
        assert list(page.describe()["targets"]) == ["shapley", "occlusion"]
        for method in ("shapley", "occlusion"):
            lines = page.answer(question | {"method": method}, lambda: None)["outputs"]["lines"]
            assert [line["now"] for line in lines] == pytest.approx(model.predict_proba(FRAME)[0], abs=1e-6)


@pytest.mark.frameworks
def test_a_damaged_file_gets_one_error(saved, write, capfd):
    name, _ = saved
    content = Path(name).read_bytes()
    damaged = [content[: len(content) // 2]]
    if name.endswith(".txt"):
        assert nexplain("predict", "--weights", write(name, content.replace(b"\n", b"\r\n")), "--input", "x.csv").out
        damaged += [content.replace(b"num_class=1", b"num_class=3")]
        damaged += [re.sub(rb"\nsplit_feature=\d", b"\nsplit_feature=7", content, count=1)]
        content = re.sub(rb"tree_sizes=.*\n", b"", content)  # LightGBM would notice that a tree grew.
        for key, value in ("left_child", 0), ("left_child", 15), ("num_leaves", 0), ("num_tree_per_iteration", 10**9):
            damaged += [re.sub(rf"\n{key}=-?\d+", f"\n{key}={value}", content.decode(), count=1)]
        linear = lightgbm("Regressor", RISK, linear_tree=True).booster_.model_to_string()
        damaged += [re.sub(r"(leaf_features= *)\d", r"\g<1>900000000", re.sub(r"tree_sizes=.*\n", "", linear))]
    elif name.endswith(".json"):
        parsed = json.loads(content)
        parsed["learner"]["gradient_booster"]["model"]["trees"][0]["left_children"][0] = 10**8
        damaged += [json.dumps(parsed), content.replace(b'"iteration_indptr":[0', b'"iteration_indptr":[-3')]
    for each in damaged:
        result = nexplain("predict", "--weights", write(name, each), "--input", "x.csv")
        assert result.status == 2 and "is damaged" in result.err and result.err.count("\n") == 1
    assert capfd.readouterr() == ("", "")
