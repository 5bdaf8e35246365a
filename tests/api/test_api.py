"""The public functions give what their commands give."""

import gc
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, nexplain

import nexplain_cli as nx

CREDIT, HOLDOUT = SAMPLES / "credit/model.yaml", SAMPLES / "credit/holdout.csv"
LOAN = "features: [a, b]\nlayers: [{weights: [[2], [-1]], bias: [1]}]"


@pytest.mark.parametrize("data", [HOLDOUT, str(HOLDOUT), pd.read_csv(HOLDOUT)], ids=["path", "text", "frame"])
def test_every_source_gives_the_commands_numbers(data):
    flags = ["--weights", CREDIT, "--input", HOLDOUT, "--rows", "1,3", "--baseline", "mean", "--format", "json"]
    options = {"rows": [1, 3], "baseline": "mean", "method": "deeplift"}
    expected = nexplain("feature-importance", *flags, "--method", "deeplift").json["explanations"]
    found = nx.feature_importance(CREDIT, data, **options)
    assert found.rows.tolist() == [1, 3]
    np.testing.assert_allclose(found.scores, [list(each["scores"].values()) for each in expected])
    ranked = nexplain("evaluate", *flags, "--method", "deeplift").json["results"]
    shifts = [each["mean_shift"] for each in nx.evaluate(CREDIT, data, **options).results]
    assert shifts == pytest.approx([each["mean_shift"] for each in ranked])


def test_arguments_win_over_a_check_file(write):
    write("m.yaml", LOAN), write("x.csv", "a,b\n1,8\n2,16\n3,24\n")
    gate = write("gate.yaml", "weights: m.yaml\ninput: x.csv\nexplain: {command: contrib}\n"
                 "checks: [{max_share: {feature: a, share: 0.5}}]")  # fmt: skip
    assert nx.check(gate).passed
    assert nx.check(gate, data={"a": [4, 8, 12], "b": [2, 4, 6]}).failed[0].verdict.measured == pytest.approx(0.8)
    assert not nx.check(gate, set={"b": 0}).passed


def test_a_converted_model_is_the_same_model(tmp_path):
    path, arrays = nx.convert(nx.load_model(CREDIT), tmp_path / "m.yaml")
    assert arrays.is_file()
    assert nx.inspect(path)["features"] == nx.inspect(CREDIT)["features"]
    np.testing.assert_allclose(nx.predict(path, HOLDOUT), nx.predict(CREDIT, HOLDOUT))


def test_a_program_can_read_the_notices(write, capsys):
    model = write("m.yaml", "features: [c]\ncategories: {c: [red, blue]}\nlayers: [{weights: [[2], [3]]}]")
    notices = []
    found = nx.contrib(model, {"c": ["Red"], "name": ["x"]}, id="name", notify=notices.append)
    assert (found.values.tolist(), found.ids.tolist()) == ([2], ["x"])
    assert notices == ["data: Reading 'Red' in 'c' as the level 'red'. The deployed model may not."]
    assert capsys.readouterr() == ("", "")


def test_errors_name_keywords_and_spare_the_users_text(write):
    with pytest.raises(nx.InputError, match=r'^baseline="mean" of a single row'):
        nx.feature_importance(write("m.yaml", LOAN), [1, 2], baseline="mean")
    with pytest.raises(nx.InputError, match="The header has: --rows, b"):
        nx.predict(write("m.yaml", LOAN), {"--rows": [1], "b": [2]})
    with pytest.raises(TypeError, match="Did you mean 'head'"):
        nx.inspect(CREDIT, haed=0)


HEADS = """features: [a, b]
layers:
  - {name: p, inputs: [input], weights: [[1], [2]]}
  - {name: q, inputs: [input], weights: [[3], [5]]}
heads: [p, q]
"""


def test_a_head_is_chosen_by_keyword_and_in_dask(write):
    dd = pytest.importorskip("dask.dataframe")
    model, rows, notices = nx.load_model(write("m.yaml", HEADS)), pd.DataFrame({"a": [1, 3], "b": [1, 5]}), []
    assert nx.predict(model, rows).tolist() == [[3, 8], [13, 34]]
    assert nx.contrib(model, rows, head="q").scores.tolist() == [[3, 5], [9, 25]]
    assert nx.contrib(model, rows, notify=notices.append).values.tolist() == [3, 13]
    assert notices == ["Of the heads p, q, using 'p' (set `head`)."]
    frame, options = dd.from_pandas(rows, npartitions=2), {"head": "q", "target": 0, "baseline": "mean"}
    found = nx.explain_partitions(nx.feature_importance, model, frame, **options).compute()
    np.testing.assert_allclose(found[["a", "b"]], [[-3, -10], [3, 10]])
    assert nx.search_partitions(model, [3, 4], frame, head="q", top=1).examples.tolist() == [[1]]


def test_the_predictions_rule_sees_every_head_unless_one_is_chosen(write):
    write("m.yaml", HEADS), write("x.csv", "a,b\n1,1\n"), write("e.csv", "p,q\n3,9\n")
    gate = write("g.yaml", "weights: m.yaml\ninput: x.csv\nchecks: [completeness, {predictions: {file: e.csv}}]")
    assert [outcome.check for outcome in nx.check(gate).failed] == ["predictions"]
    assert nx.check(gate, head="p").passed


@pytest.mark.parametrize("method", ["predict", "contrib", "feature_importance", "knn", "tracin"])
def test_a_call_lets_go_of_its_rows_without_a_collection(method):
    model, rows = nx.load_model(SAMPLES / "wine/model.yaml"), np.ones((20_000, 13), np.float32)

    def call():
        if method in ("knn", "tracin"):
            return nx.example_importance(model, rows[:1], rows, method=method, train_labels=np.zeros(len(rows), int))
        return getattr(nx, method)(model, rows, **({"method": "saliency"} if method == "feature_importance" else {}))

    call()
    gc.disable()
    tracemalloc.start()
    try:
        call()
        assert tracemalloc.get_traced_memory()[0] < rows.nbytes
    finally:
        tracemalloc.stop()
        gc.enable()
