"""Any function of rows, explained by calling it."""

import itertools
import math
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.inspection import partial_dependence
from sklearn_pipelines import NUMBERS, chain, columns, credit, filled, hot, targets

import nexplain_cli as nx

pytestmark = pytest.mark.filterwarnings("ignore")
FRAME, RISK = credit(120)
FRAME = FRAME[["age", "home", "income (k)", "grade", "debt/income", "years.employed"]]
FOREST = chain(columns(filled(), hot()), RandomForestClassifier(5, random_state=0)).fit(FRAME, targets(RISK, 3))
ARRAY = np.random.default_rng(0).normal(size=(30, 4))


def literal_shapley(function, row, baseline):
    names, scores = list(row), np.zeros(row.shape[1])
    coalitions = list(itertools.product([False, True], repeat=len(names)))
    mixed = pd.DataFrame(
        [{n: (row if has else baseline)[n].iloc[0] for n, has in zip(names, each, strict=True)} for each in coalitions]
    )
    worth = dict(zip(coalitions, function(mixed), strict=True))
    for coalition, n in itertools.product(coalitions, range(len(names))):
        if not coalition[n]:
            gain = worth[(*coalition[:n], True, *coalition[n + 1 :])] - worth[coalition]
            scores[n] += gain / (len(names) * math.comb(len(names) - 1, sum(coalition)))
    return scores


def test_shapley_values_of_a_forests_probabilities():
    rows, baseline = FRAME[FRAME.isna().any(axis=1)][:3], FRAME[7:9]
    result = nx.feature_importance(FOREST.predict_proba, rows, method="shapley", target="reject", baseline=baseline)
    for place, scores in enumerate(result.scores):
        each = [
            literal_shapley(lambda x: FOREST.predict_proba(x)[:, 2], rows[place:][:1], baseline[n:][:1]) for n in (0, 1)
        ]
        np.testing.assert_allclose(scores, np.mean(each, axis=0), atol=1e-12)
    np.testing.assert_allclose(result.values, FOREST.predict_proba(rows)[:, 2], atol=1e-12)
    assert result.settings["black_box"] is True and result.settings["space"] == "probability" and result.passed.all()


def test_the_default_baseline_is_the_rows_themselves_with_their_gaps():
    rows = FRAME[:40]
    result = nx.feature_importance(FOREST.predict_proba, rows, method="occlusion", target="accept", rows=0)
    np.testing.assert_allclose(result.bases, FOREST.predict_proba(rows)[:, 0].mean(), atol=1e-12)
    copies = rows.iloc[[0] * 40].set_axis(rows.index)
    without = [FOREST.predict_proba(copies.assign(**{name: rows[name]}))[:, 0].mean() for name in rows]
    np.testing.assert_allclose(result.scores[0], FOREST.predict_proba(rows[:1])[0, 0] - without, atol=1e-12)


@pytest.mark.parametrize(
    ("width", "options"), [(4, {}), (16, {"samples": 4}), (16, {"samples": 2, "interactions": True})]
)
def test_it_sees_only_the_rows_own_values_and_the_baselines(width, options):
    rows, baseline = np.split(np.random.default_rng(1).lognormal(0, 5, (6, width)), [5])

    def count_own(points):
        assert np.isin(points, [*rows.ravel(), *baseline.ravel()]).all()
        return np.isin(points, rows).sum(axis=1)

    np.testing.assert_allclose(
        nx.feature_importance(count_own, rows, method="shapley", baseline=baseline, target="y", **options).scores, 1
    )


def typed_frame():
    return pd.DataFrame(
        {
            "count": np.array([1, 2, 4, 4], "int32"),
            "size": np.array([0.1, np.nan, 3, 1], "float32"),
            "optional": pd.array([1, None, 3, 8], "Int64"),
            "kind": pd.Categorical(["b", "a", None, "a"], ["b", "a", "z"], ordered=True),
            "name": ["x", "y", None, "NA"],
            "flag": [True, False, True, True],
            "day": pd.to_datetime(["2020-01-01", "2021-05-06"] * 2),
        },
        index=list("wxyz"),
    )


def test_it_is_called_with_the_frames_own_types():
    frame, seen = typed_frame(), []

    def function(rows):
        seen.append(rows)
        return rows["count"] * (rows.kind == "a") + rows["size"].isna() + rows.day.dt.month

    np.testing.assert_array_equal(nx.predict(function, frame)[:, 0], function(frame))
    pd.testing.assert_frame_equal(seen[1], frame)
    nx.feature_importance(function, frame[:2], method="shapley", baseline=frame[2:])
    assert all((each.dtypes == frame.dtypes).all() for each in seen)


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_it_is_called_with_the_librarys_own_frame(library):
    module, seen = pytest.importorskip(library), []
    cells = {"count": [1, None, 3], "name": ["x", None, "y"], "size": [0.5, 1.5, None]}
    frame = module.DataFrame(cells) if library == "polars" else module.table(cells)
    nx.predict(lambda rows: seen.append(rows) or np.ones(len(rows)), frame)
    assert seen[-1].equals(frame)


def test_arrays_keep_their_shape_and_type_and_mappings_their_keys():
    images = np.arange(24, dtype="uint8").reshape(4, 2, 3)
    np.testing.assert_array_equal(
        nx.predict(lambda x: x[:, 1, 2] + (x.dtype == "uint8"), images)[:, 0], [6, 12, 18, 24]
    )
    mixed = np.array([[1.5, "a"], [2.0, "b"]], object)
    np.testing.assert_array_equal(
        nx.predict(lambda x: (x[:, 0] * (x[:, 1] == "a")).astype(float), mixed)[:, 0], [1.5, 0]
    )
    mapping = {"n": [1, 2], "k": ["a", "b"], "id": ["p", "q"]}
    np.testing.assert_array_equal(
        nx.predict(lambda x: x["n"] * (x["k"] == "b") * len(x), mapping, id="id")[:, 0], [0, 4]
    )


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.coo_array, sparse.dok_matrix])
def test_a_sparse_matrix_stays_sparse(kind):
    result = nx.explain(lambda rows: np.diff(rows.indptr), kind(ARRAY[:3].clip(0)), baseline="zero")
    np.testing.assert_allclose(result.scores, ARRAY[:3] > 0, atol=1e-12)


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, dict])
def test_long_codes_keep_every_digit(table):
    rows = table({"hash": 2**60 + np.arange(4), "size": np.ones(4)})
    assert nx.predict(lambda rows: np.asarray(rows["hash"]) % 3, rows).ravel().tolist() == [1, 2, 0, 1]


@pytest.mark.parametrize(("gap", "expected"), [(math.nan, 5), (None, 9)])
def test_gaps_reach_it_as_they_were_written(gap, expected):
    result = nx.explain(lambda rows: rows["a"].fill_nan(5).fill_null(9), pl.DataFrame({"a": [gap, 1.0]}), baseline=[0])
    assert result.values.tolist() == [expected, 1]
    assert "data: The model is given 1 missing value in 1 row: a (1)." in result.notices


def test_a_baseline_may_have_gaps_where_the_array_has_none():
    result = nx.explain(lambda rows: np.nan_to_num(rows, nan=7).sum(axis=1), np.ones((1, 2)), baseline=[[math.nan, 0]])
    np.testing.assert_allclose(result.scores, [[-6, 1]])


def test_dependence_is_scikit_learns():
    rows = FRAME[NUMBERS].astype(float)
    trees = HistGradientBoostingRegressor(max_iter=5).fit(rows, RISK)
    expected = partial_dependence(trees, rows, ["debt/income"], method="brute", grid_resolution=5)
    result = nx.dependence(trees.predict, rows, feature="debt/income", grid=list(expected["grid_values"][0]))
    np.testing.assert_allclose(result.curves[0].mean, expected["average"][0])
    assert result.settings["black_box"] is True


def test_permutation_finds_the_one_column_that_is_read():
    result = nx.feature_importance(lambda x: x[:, 2] > 0, ARRAY, method="permutation", labels=(ARRAY[:, 2] > 0) * 1)
    assert (result.scores.sum(axis=0) > 0).tolist() == [False, False, True, False]


def test_counterfactuals_change_the_forests_own_answer():
    rows = FRAME[FOREST.predict(FRAME) == "reject"].dropna()[:2]
    result = nx.counterfactual(FOREST.predict_proba, rows, to="accept", train=FRAME)
    for place, answers in enumerate(result.explanations):
        changes = {name: change[1] for name, change in answers.counterfactuals[0].changes.items()}
        assert FOREST.predict(rows[place:][:1].assign(**changes)) == ["accept"] and not answers.optimal
    assert result.settings["black_box"] is True


def test_probabilities_are_told_by_their_sum_unless_the_task_is_given():
    model = nx.load_model(lambda rows: FOREST.predict_proba(rows), example=FRAME)
    assert (model.task, model.outputs, model.is_black_box) == ("classifier", ("0", "1", "2"), True)
    assert "add up to 1" in model.assumptions[0]
    assert nx.load_model(FOREST.predict_proba, example=FRAME, task="regression").task == "regression"
    one = nx.predict(lambda x: 1 / (1 + np.exp(x[:, 0])), ARRAY, task="classifier")
    np.testing.assert_allclose(one[:, 1], 1 / (1 + np.exp(ARRAY[:, 0])))


def test_it_can_be_sent_to_a_worker():
    model = pickle.loads(pickle.dumps(nx.load_model(FOREST.predict_proba, example=FRAME)))
    np.testing.assert_allclose(nx.predict(model, FRAME), FOREST.predict_proba(FRAME), atol=1e-12)


@pytest.mark.parametrize(
    "ask",
    [
        nx.contrib,
        lambda *given: nx.feature_importance(*given, method="integrated-gradients"),
        lambda *given: nx.feature_importance(*given, method="deeplift"),
        lambda *given: nx.feature_importance(*given, method="shapley", at=0),
        lambda model, rows: nx.example_importance(model, rows, rows),
        lambda model, rows: nx.convert(nx.load_model(model, example=rows), "model.yaml"),
    ],
)
def test_whatever_needs_layers_is_refused(ask, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(nx.InputError, match="needs a model's layers, and a black box has none"):
        ask(np.sin, ARRAY)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (FOREST.predict, FRAME, "gives no numbers"),
        (np.sum, ARRAY, r"gave shape \[\] for 30 rows"),
        (np.log, ARRAY, "NaN or infinity"),
        (lambda x: x["age"], ARRAY, r"the black box failed \(IndexError"),
        (len, ["a.png", "b.png"], "not their paths"),
        (np.sin, "rows.csv", r"load_model\(model, example=rows\)"),
        (3, ARRAY, "not a value of type int"),
        (RandomForestClassifier, ARRAY, "not a class"),
    ],
)
def test_what_cannot_be_called_is_one_error(model, data, message):
    with pytest.raises(nx.InputError, match=message):
        nx.predict(model, data)


def test_zero_is_no_level():
    with pytest.raises(nx.InputError, match="needs a level for 'home'"):
        nx.feature_importance(FOREST.predict_proba, FRAME[:2], method="occlusion", baseline="zero")


@pytest.mark.parametrize("function", [nx.explain, nx.feature_importance])
def test_shapley_values_are_the_default_and_the_result_says_what_it_explained(function):
    result = function(lambda rows: rows[:, 0] * rows[:, 1], ARRAY, target=0)
    assert (result.method, result.settings["black_box"]) == ("shapley", True)
    assert "is a black box" in result._repr_html_()


def test_a_report_a_gate_and_a_comparison_use_shapley_values(tmp_path):
    def risk(rows):
        return rows[:, 0] * rows[:, 1]

    report = nx.report(risk, ARRAY[:5, :2], tmp_path / "page.html", train=ARRAY[:, :2])
    assert "black box" in report.left_out["Nearest training rows"] and "shapley" in (tmp_path / "page.html").read_text()
    (gate := tmp_path / "gate.yaml").write_text("explain: {method: shapley, target: 0}\nchecks: [completeness]")
    assert nx.check(gate, risk, ARRAY)
    (result,) = nx.evaluate(risk, ARRAY, compare=lambda rows: -risk(rows), target=0).results
    assert (result["method"], result["correlation"]) == ("shapley", pytest.approx(-1))


def test_a_black_box_has_no_control_in_evaluate():
    shapley, *others = nx.evaluate(lambda rows: 3 * rows[:, 0] + rows[:, 1], ARRAY, target=0).results
    assert shapley["method"] == "shapley" and [each["random_weights"] for each in (shapley, *others)] == [None] * 3


REVIEWS = ["  Good plot, bad  acting!", "not good", "It isn't bad", "", "good"]


def sentiment(texts):
    assert isinstance(texts, list)
    return [text.lower().count("good") * (-1 if "not" in text else 2) - 3 * text.count("bad") for text in texts]


@pytest.mark.parametrize(
    "form",
    [
        list,
        np.array,
        lambda texts: pd.Series(texts, list("abcde")),
        lambda texts: pd.DataFrame({"n": 1, "review": texts}),
    ],
)
def test_a_function_of_texts_is_explained_by_deleting_words(form):
    options = {"text_column": "review"} if np.ndim(form(REVIEWS)) == 2 else {}
    result = nx.explain(sentiment, form(REVIEWS), **options)
    scores = [{part["text"]: pytest.approx(part["score"]) for part in parts} for parts in result.parts]
    assert scores[0] == {"Good": 2, "plot": 0, ",": 0, "bad": -3, "acting": 0, "!": 0}
    assert scores[1:] == [{"not": -1.5, "good": 0.5}, {"It": 0, "isn't": 0, "bad": -3}, {}, {"good": 2}]
    assert all(REVIEWS[0][part["start"] : part["end"]] == part["text"] for part in result.parts[0])
    assert result.passed.all() and result.plot().axes


def test_a_pipeline_of_words_gets_its_own_texts_and_names_its_classes(tmp_path):
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression

    pipeline = chain(CountVectorizer(analyzer="char"), LogisticRegression()).fit(REVIEWS, list("ababa"))
    long = " ".join(REVIEWS * 2)
    model = pickle.loads(pickle.dumps(nx.load_model(pipeline.predict_proba, example=REVIEWS)))
    for data, given in (([long], model), (long, pipeline.predict_proba)):
        result = nx.explain(given, data, target="b", samples=2)
        np.testing.assert_allclose([*result.values, *result.bases], pipeline.predict_proba([long, ""])[:, 1])
        assert result.passed.all()
    nx.report(model, REVIEWS[1:3], tmp_path / "page.html")
    assert "isn" in (tmp_path / "page.html").read_text()
    with pytest.raises(nx.InputError, match="no vectors of words"):
        nx.explain(model, REVIEWS, baseline="mean")


@pytest.mark.parametrize("shape", [(4, 6, 3), (4, 6)])
def test_a_function_of_pillow_images_is_explained_by_patch(shape):
    from PIL import Image

    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    result = nx.explain(
        lambda images: [np.asarray(each)[2:, 4:].sum() for each in images],
        [Image.fromarray(pixels)],
        patch=2,
        baseline="black",
    )
    assert [(each["box"], each["score"]) for each in result.parts[0] if abs(each["score"]) > 1e-9] == [
        ([4, 2, 6, 4], pytest.approx(pixels[2:, 4:].sum()))
    ]


def test_the_groups_column_is_a_feature_unless_it_is_ignored():
    rows = FRAME[["age", "home"]]
    taken = nx.explain(lambda rows: rows.age * (rows.home == "own"), rows, group_by="home")
    ignored = nx.explain(lambda rows: rows.to_numpy(float), rows, group_by="home", ignore="home")
    assert (taken.features, ignored.features) == (("age", "home"), ("age",))
    assert {each["group"] for each in taken.summary()} == {each["group"] for each in ignored.summary()} == {*rows.home}
    with pytest.raises(nx.InputError, match="If the model does not take 'home', name it in `ignore` too"):
        nx.explain(lambda rows: rows.to_numpy(float), rows, group_by="home")


DAYS = pd.DataFrame({"price": [1.0, 2, 3, 4]}, index=pd.date_range("2026-01-01", periods=4))  # from a Thursday


def weekend_sales(rows):
    return rows.price.to_numpy() * np.where(rows.index.day_of_week >= 5, 10, 1)


@pytest.mark.parametrize("method", ["shapley", "occlusion"])
@pytest.mark.parametrize("is_loaded", [False, True])
def test_each_point_has_the_index_of_the_row_being_explained(method, is_loaded):
    other = DAYS.shift(2, freq="D")
    model = nx.load_model(weekend_sales, example=other) if is_loaded else weekend_sales
    result = nx.feature_importance(model, DAYS, baseline=other, method=method, rows="1-3")
    assert result.values.tolist() == [2, 30, 40]
    assert result.bases == pytest.approx([2.5, 25, 25])
    assert result.scores.ravel() == pytest.approx([-0.5, 5, 15])


def test_every_command_keeps_the_index():
    train = pd.concat([DAYS] * 10).set_axis(pd.date_range("2020-01-01", periods=40))
    assert nx.predict(weekend_sales, DAYS).ravel().tolist() == [1, 2, 30, 40]
    assert nx.predict(weekend_sales, DAYS.iloc[2]).item() == 30
    answers = nx.counterfactual(weekend_sales, DAYS, train=train, to=">=35", rows="0,2").explanations
    assert [[each.changes["price"].after for each in row.counterfactuals] for row in answers] == [[], [4]]
    curve = nx.dependence(weekend_sales, DAYS, feature="price", grid=[1, 2]).to_frame()
    assert curve["mean"].tolist() == [5.5, 11]
    nx.evaluate(weekend_sales, DAYS, baseline=train)  # the function fails on any other kind of index
    nx.report(weekend_sales, DAYS, train=train)


@pytest.mark.parametrize("data", [FRAME.iloc[:0], FRAME[[]], ARRAY[:, :0], [], {}])
def test_data_without_rows_or_columns_is_refused(data):
    with pytest.raises(nx.InputError, match="no rows, or no column"):
        nx.explain(lambda rows: np.zeros(len(rows)), data)


def test_trees_name_the_column_that_their_pipeline_lacks():
    with pytest.raises(nx.InputError, match=r"lacks columns that it reads: age\. Name them as in training\.$"):
        nx.explain(FOREST, FRAME.rename(columns={"age": "years"}))
