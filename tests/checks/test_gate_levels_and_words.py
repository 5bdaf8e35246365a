"""Rules that a rare level, a gap, a word's rarity or a limit's units could blind."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES
from test_drift import FRAME, dense, folder  # noqa: F401
from text_models import text_model

import nexplain_cli as nx
from nexplain_cli.checks.words import Words

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def judged(model, rows, **rule):
    Path("gate.yaml").write_text(json.dumps({"checks": [rule]}))
    return nx.check("gate.yaml", model, rows).outcomes[0].verdict


@pytest.mark.parametrize("form", ["category", "flag", "group", "dummies", "one dummy"])
def test_the_share_is_the_mean_over_levels(form):
    def share(women):
        is_woman = np.arange(400) < women
        columns, weights, keys = {
            "category": ({"sex": np.where(is_woman, "f", "m")}, [1, 0.5, 0], {"categories": {"sex": ["f", "m"]}}),
            "flag": ({"sex": is_woman * 5.0}, [1, 0.1], {}),
            "group": ({"f": is_woman * 1, "m": 1 - is_woman}, [1, 0.5, 0], {"groups": {"sex": ["f", "m"]}}),
        }.get(form, ({"sex_f": is_woman * 1, "sex_m": 1 - is_woman}, [1, 0.25, -0.25], {}))
        rows = FRAME[["a"]].assign(**columns)
        model, name = dense(weights, features=list(rows), **keys), "sex_m" if form == "one dummy" else "sex"
        return judged(model, rows, max_share={"feature": name, "share": 0.1, "explain": {"baseline": "mean"}})

    own, others = 0.5 * np.array([388, 12]) / 400, np.array([FRAME.a[:12].abs().mean(), FRAME.a[12:].abs().mean()])
    assert (share(12).measured, share(12).passed) == (pytest.approx(np.mean(own / (own + others))), False)
    for women in (0, 9):
        with pytest.raises(nx.InputError, match="no evidence"):
            share(women)


@pytest.mark.parametrize(("feature", "stand_in"), [("b", np.nan), ("area", "Zone 1"), ("area", None)])
def test_a_feature_that_is_mostly_filled_or_unseen_is_no_evidence(feature, stand_in):
    areas = {"area": {"levels": ["n", "s"], "unseen": "ignore"}}
    model = dense([1, 1, 1, -1], features=["a", "b", "area"], categories=areas, fill={"b": 0, "area": "n"})
    rows, rule = FRAME[["a", "b"]].assign(area=["n", "s"] * 200), {"feature": feature, "share": 0.1}
    rows.loc[200:, feature] = stand_in
    assert not judged(model, rows, max_share=rule).passed
    rows.loc[199, feature] = stand_in
    with pytest.raises(nx.InputError, match="filled in or unseen in most rows"):
        judged(model, rows, max_share=rule)


def test_a_series_variable_has_levels_and_gaps_too(write):
    model = write(
        "m.yaml",
        "input_shape: [2, 2]\nvariables: [x, sex]\nfill: {sex: 0}\nlayers: [{type: flatten}, {weights: [1, 0, 1, 1]}]",
    )
    rows = np.stack([FRAME[["a", "b"]], np.repeat(np.arange(400)[:, None] < 12, 2, axis=1)], axis=-1)
    write("gate.yaml", "parts: variable\nchecks: [max_share: {feature: sex, share: 0.1}]")
    sizes = abs(nx.explain(model, rows, parts="variable").scores)
    expected = np.mean([own[:, 1].sum() / own.sum() for own in (sizes[:12], sizes[12:])])
    assert nx.check("gate.yaml", model, rows).outcomes[0].verdict.measured == pytest.approx(expected)
    rows[100:, :, 1] = np.nan
    with pytest.raises(nx.InputError, match="filled in"):
        nx.check("gate.yaml", model, rows)


def test_with_no_class_the_worst_counts():
    rows = pd.DataFrame({"x": [1] * 20 + [-1] * 80 + [1] * 5 + [-1] * 95, "sex": ["m"] * 100 + ["f"] * 100})
    rule = {"by": "sex", "min_ratio": 0.8}
    for sign, outputs in ((1, ["denied", "approved"]), (-1, ["approved", "denied"])):
        verdict = judged(dense([sign], "sigmoid", features=["x"], outputs=outputs), rows, outcome_gap=rule)
        assert (verdict.measured, verdict.details["class"]) == (0.25, "approved")
    rows.loc[:2, "x"] = 9
    layers = [{"weights": [[-1, 1, 2]], "bias": [0, 0, -5], "activation": "softmax"}]
    verdict = judged(dense([], features=["x"], outputs=["no", "yes", "gold"], layers=layers), rows, outcome_gap=rule)
    assert verdict.measured == 5 / 17 and verdict.message.endswith("too rarely to judge: gold")


def test_tolerances_of_monotonic():
    def passes(model, tolerance):
        rule = {"feature": "x1", "direction": "increasing", "tolerance": tolerance}
        return judged(model, [[10.0], [11.0]], monotonic=rule).passed

    falling = dense([], layers=[{"weights": [-0.4], "bias": 4, "activation": "sigmoid"}])  # from 50% to 40.1%
    assert [passes(falling, each) for each in ("9%", "10%", 0.09, 0.1)] == [False, True, False, True]
    for tolerance in (1, 5, "100%"):
        with pytest.raises(nx.InputError, match="pass any model"):
            passes(falling, tolerance)
    price = dense([], layers=[{"weights": [-10], "bias": 300}])  # from 200 to 190
    assert [passes(price, each) for each in ("4.9%", "5.1%", 9, 11)] == [False, True, False, True]


def test_monotonic_shows_the_order_of_levels():
    model = dense([3, 1, 2], features=["grade"], categories={"grade": ["high", "low", "mid"]})
    rule = {"feature": "grade", "direction": "increasing"}
    assert "(high < low < mid)" in judged(model, pd.DataFrame({"grade": ["low", "mid"]}), monotonic=rule).message


def test_a_words_share_is_taken_in_its_own_texts(tmp_path):
    model, texts = text_model(tmp_path), ["Bad plot", "bad, bad acting", *["the plot was good"] * 20]
    parts = [part for row in nx.explain(model, texts[:2]).parts for part in row]
    own = [part["score"] for part in parts if part["text"].lower() == "bad"]
    verdict = judged(model, texts, max_share={"feature": "BAD", "share": 0.1})
    assert verdict.measured == pytest.approx(np.abs(own).sum() / sum(abs(part["score"]) for part in parts))
    (entry,) = (each for each in nx.explain(model, texts).summary() if each["feature"] == "bad")
    assert (entry["count"], entry["mean_when_present"]) == (3, pytest.approx(np.mean(own)))


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ({"max_share": {"feature": "bad", "share": 0.9}}, "truncated in most"),
        ({"max_share": {"feature": "dull", "share": 0.9}}, "unseen"),
        ({"swap": {"words": ["bad", "good"], "max_changed": 0.9}}, "truncated in most"),
        ({"swap": {"words": ["Iraq", "France"], "max_changed": 0.9}}, "in none of the texts"),
        ({"swap": {"words": ["plot", "Plot"], "max_changed": 0.9}}, "two or more"),
        ({"swap": {"words": ["the", "plot"], "feature": "text", "max_changed": 0.9}}, "one of"),
    ],
)
def test_words_that_are_no_evidence(tmp_path, rule, words):
    with pytest.raises(nx.InputError, match=words):
        judged(text_model(tmp_path), ["bad dull plot", *["the " * 12 + "bad"] * 2], **rule)


def test_swap_puts_each_word_in_the_others_places():
    model, random = nx.load_model(SAMPLES / "reviews/model.yaml"), np.random.default_rng(0)
    texts = [" ".join(random.choice(["the", "plot", "was", "good", "bad", "badly"], 4)) for _ in range(60)]
    holders = [n for n, text in enumerate(texts) if {"good", "bad"} & set(text.split())]

    def classes(word):
        changed = [[word or each if each in ("good", "bad") else each for each in texts[n].split()] for n in holders]
        return nx.predict(model, list(map(" ".join, changed))).argmax(axis=1)

    changed = (classes("good") != classes(None)) | (classes("bad") != classes(None))
    verdict = judged(model, texts, swap={"words": ["good", "bad"], "max_changed": 0})
    assert 0 < verdict.measured == changed.mean() and verdict.offenders.rows == np.array(holders)[changed].tolist()


def test_swap_of_words_passes_a_model_that_ignores_them_but_not_one_that_ignores_everything():
    texts, rule = ["He is good", "She is bad", "It is good"], {"words": ["he", "she"], "max_changed": 0}
    fair = nx.load_model(lambda texts: [[0.1, 0.9] if "good" in each else [0.9, 0.1] for each in texts], example=texts)
    assert judged(fair, texts, swap=rule).passed
    with pytest.raises(nx.InputError, match="the same for every text"):
        judged(fair, texts[::2], swap=rule)


@pytest.mark.parametrize(
    ("words", "text", "expected"),
    [
        (["she", "he"], "He said the HE and he's she", "She said the SHE and she's she"),
        (["Iraq", "New York", "York"], "new york, York, Yorkshire", "iraq, Iraq, Yorkshire"),
        (["日本", "中国"], "私は中国が好き", "私は日本が好き"),
        (["चीन", "भारत"], "भारत भारतीय", "चीन भारतीय"),
    ],
)
def test_whole_words_are_replaced_in_their_own_case(words, text, expected):
    assert Words(words).replaced(text, words[0]) == expected
