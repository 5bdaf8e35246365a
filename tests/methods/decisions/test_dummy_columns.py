"""Columns as `get_dummies` gives them move as one category."""

import itertools
import json
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from helpers import nexplain
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import model_of, random_layers, seeds

import nexplain_cli as nx
from nexplain_cli.core.schema import Schema
from nexplain_cli.methods.decisions.counterfactuals import proof
from nexplain_cli.methods.decisions.one_hot import OneHots

LEVELS = {
    "sex": ["f", "m"],
    "job": ["admin", "blue_collar", "blue_sky", "clerk", "self-employed", "self"],
    "job_type": ["full_time", "part_time", "zero"],
    "job_grade": [1.0, 2.5, -3.0],
    "marital status": ["never married", "n/a", "(0, 5]"],
}


def people(random, count=200, levels=LEVELS):
    return pd.DataFrame({name: random.permutation(np.resize(own, count)) for name, own in levels.items()})


def found_in(frame, **schema):
    one_hots = OneHots(Schema(tuple(frame), **schema), np.array_split(frame.to_numpy(float), 3))
    return {each.name: (set(frame.columns[each.columns]), each.size) for each in one_hots.by_column.values()}


@given(seeds, st.sampled_from(["_", ".", "=", "-", " ", "__", ": ", "/", "|"]), st.booleans())
def test_every_category_is_found_in_any_order_of_columns(seed, separator, drop_first):
    random = np.random.default_rng(seed)
    raw = people(random)
    each = {name: pd.get_dummies(raw[name], name, separator, drop_first=drop_first) for name in raw}
    frame = pd.concat(each.values(), axis=1).assign(
        job_years=random.integers(0, 9, 200), owner=random.random(200) < 0.5
    )
    expected = {name: (set(own), len(LEVELS[name])) for name, own in each.items() if own.shape[1] > 1}
    assert found_in(frame[random.permutation(frame.columns)]) == expected


@pytest.mark.parametrize("jobs", [["a", "b", "c"], ["blue_collar", "self_employed", "white_collar"]])
def test_a_flag_with_the_same_prefix_stays_apart(jobs):
    random = np.random.default_rng(0)
    dummies = pd.get_dummies(people(random, 60, {"job": jobs}))
    assert found_in(dummies.assign(job_remote=random.random(60) < 0.4)) == {"job": (set(dummies), 3)}


@pytest.mark.parametrize(("width", "share"), [(6, 0.08), (300, 0.01), (300, 0.1), (300, 0.5)])
def test_flags_that_miss_each_other_by_chance_are_no_category(width, share):
    flags = np.random.default_rng(0).random((200, width)) < share
    assert not found_in(pd.DataFrame(flags).add_prefix("has_"))


def test_groups_come_first_and_a_columns_name_is_not_taken():
    frame = pd.DataFrame({"age": [9, 40, 80], "age_young": [1, 0, 0], "age_old": [0, 0, 1]})
    assert list(found_in(frame)) == list(found_in(frame, groups={"all": list(frame)})) == ["age*"]
    assert list(found_in(frame, groups={"band": ["age_old", "age_young"]})) == ["band"]
    assert not found_in(frame, groups={"old": ["age_old"]})


@pytest.mark.parametrize("most_enumerated", [50_000, 0])
@settings(max_examples=30)
@given(seeds, st.booleans())
def test_a_proved_answer_is_that_of_brute_force(most_enumerated, seed, drop_first):
    random = np.random.default_rng(seed)
    raw = people(random, 60, {"years": range(5), "job": list("abcd"), "job_type": list("xyz")})
    every = pd.DataFrame(itertools.product(range(5), "abcd", "xyz"), columns=raw.columns)
    frame, grid = (pd.get_dummies(each, drop_first=drop_first) for each in (raw, every))
    model = model_of(random_layers(random, ["relu"], [frame.shape[1], 6, 1]), schema=Schema(tuple(frame)))
    outputs, most = nx.predict(model, grid)[:, 0], int(random.integers(1, 4))
    bound = float(np.quantile(outputs, 0.7)) + 1e-3
    up, down, ranged = random.permutation(frame.columns[1:])[:3]
    ends = [(0, 0), (1, 1), (0, 1)][random.integers(3)]
    options = {"only_up": up, "only_down": down, "range": {ranged: ends}, "max_changes": most, "rows": "0-5"}
    with mock.patch.object(proof, "MOST_ENUMERATED", most_enumerated):
        rows = nx.counterfactual(model, frame, to=f">={bound!r}", **options)
    for row in (row for row in rows if not row.already_met):
        home, moved = frame.iloc[row.row], every != raw.iloc[row.row]
        distances = abs(every.years - home.years) + moved.job + moved.job_type
        allowed = (outputs >= bound) & (moved.sum(axis=1) <= most) & grid[ranged].astype(int).between(*ends)
        allowed &= (grid[up] >= home[up]) & (grid[down] <= home[down])
        assert row.optimal and row.found == allowed.any()
        for answer in row.counterfactuals:
            after = home.to_dict() | {name: change.after for name, change in answer.changes.items()}
            assert (grid[allowed] == pd.Series(after)).all(axis=1).any()
            assert answer.distance == pytest.approx(distances[allowed].min())


def linear(write, weights, drop_first=False, activation="identity"):
    """A model and its rows, whose dummies are written as True and False."""
    levels = {"income": [-1.5, -0.3, 0.2, 0.6, 1.4], "sex": ["f", "m"], "job": list("abc"), "job_type": list("xyz")}
    frame = pd.get_dummies(people(np.random.default_rng(0), 60, levels), drop_first=drop_first)
    layer = {"weights": [weights.get(name, 0) for name in frame], "activation": activation}
    write("m.yaml", json.dumps({"features": list(frame), "layers": [layer]}))
    frame.to_csv("x.csv", index=False)
    return frame


@pytest.mark.parametrize("drop_first", [False, True])
@pytest.mark.parametrize(
    ("freeze", "left"),
    [
        ("sex", "job_c job_type_z"),
        ("sex_m", "job_c job_type_z"),
        ("job", "sex_m job_type_z"),
        ("job_b", "sex_m job_type_z"),
        ("Job-Type", "sex_m job_c"),
    ],
)
def test_a_prefix_or_any_of_its_columns_freezes_one_category(write, drop_first, freeze, left):
    linear(write, {"sex_m": 1, "job_c": 1, "job_type_z": 1}, drop_first)
    rows = nx.counterfactual("m.yaml", "x.csv", to=">=2", freeze=freeze, rows="0-11")
    changes = [change for row in rows for change in row.counterfactuals[0].changes.items()]
    assert {name for name, change in changes if change.after} == set(left.split())


@pytest.mark.parametrize(
    ("arguments", "words"), [("--only-up job", "levels"), ("--range job_b=0:5", "0 and 1"), ("--freeze jo", "unknown")]
)
def test_a_constraint_that_makes_no_sense_for_levels_is_refused(write, arguments, words):
    linear(write, {"income": 1})
    nexplain("counterfactual", "--weights", "m.yaml", "--input", "x.csv", "--to", ">=1", *arguments.split()).refused(
        words
    )


@pytest.mark.parametrize("drop_first", [False, True])
def test_allowed_levels_and_costs_go_by_the_prefix(write, drop_first):
    frame = linear(write, {"sex_m": 1, "job_b": 1, "job_c": 2, "job_type_z": 1}, drop_first)
    row = int(np.argmin(frame[["sex_m", "job_b", "job_c", "job_type_z"]].sum(axis=1)))
    options = {"range": ["job=b", "sex=m"], "cost": {"job_type": 5, "job": 2, "sex": 1e-3}}
    [found] = nx.counterfactual("m.yaml", "x.csv", to=">=3", rows=[row], **options)
    [answer] = found.counterfactuals
    assert {name for name, change in answer.changes.items() if change.after} == {"job_b", "sex_m", "job_type_z"}
    assert answer.distance == pytest.approx(7, abs=0.01)


def test_few_rows_may_hide_the_dropped_level(write):
    model = write("m.yaml", "features: [job_b, job_c]\nlayers: [{weights: [-1, -2]}]")
    [row] = nx.counterfactual(model, {"job_b": [1, 0], "job_c": [0, 1]}, to=">=0", rows=[0])
    assert not row.optimal and "job with no dropped level" in row.proof


@pytest.mark.parametrize("method", ["pdp", "ale"])
@pytest.mark.parametrize("drop_first", [False, True])
def test_a_category_has_one_curve(write, method, drop_first):
    linear(write, {"job_b": 1, "job_c": 3}, drop_first)
    curves = nx.dependence("m.yaml", "x.csv", method=method).curves
    assert [curve.feature for curve in curves] == ["income", "sex_m" if drop_first else "sex", "job", "job_type"]
    means = dict(zip(curves[2].values, curves[2].mean - curves[2].mean.min(), strict=True))
    assert means == pytest.approx({"(none)" if drop_first else "job_a": 0, "job_b": 1, "job_c": 3})
    for feature in ("job", "job_c", ["job_b", "job_c"]):
        [curve] = nx.dependence("m.yaml", "x.csv", method=method, feature=feature).curves
        np.testing.assert_array_equal(curve.mean, curves[2].mean)


def test_a_curve_over_one_row_or_over_0_and_1_is_of_the_whole_category(write):
    linear(write, {"sex_f": -1, "sex_m": 2})
    [curve] = nx.dependence("m.yaml", "x.csv", feature="sex_f", grid=[0, 1], rows=[0]).curves
    assert (curve.feature, curve.values, curve.mean.tolist()) == ("sex_f", [0, 1], [2, -1])


def measured(write, rule):
    gate = write("gate.yaml", json.dumps({"weights": "m.yaml", "input": "x.csv", "checks": [rule]}))
    return nexplain("check", gate, "--format", "json").json["checks"][0]["measured"]


@pytest.mark.parametrize("feature", ["sex", "sex_f", "sex_m"])
def test_swap_measures_the_whole_effect(write, feature):
    frame = linear(write, {"income": 1, "sex_f": -0.45, "sex_m": 0.45}, activation="sigmoid")
    assert measured(write, {"swap": {"feature": feature, "max_changed": 0.1}}) == (frame.income.abs() < 0.45).mean()


@pytest.mark.parametrize(
    ("feature", "direction", "drop_first", "violated"),
    [
        ("sex_m", "increasing", False, 1),  # its weight is positive, but that of sex_f is larger
        ("sex_m", "decreasing", False, 0),
        ("job_c", "increasing", False, 0),
        ("job_b", "increasing", False, 1),
        ("job_b", "decreasing", False, 1),
        ("job_b", "increasing", True, 0),
    ],
)
def test_monotonic_compares_a_level_with_the_dropped_one_or_else_every_other(
    write, feature, direction, drop_first, violated
):
    linear(write, {"sex_f": 2, "sex_m": 1, "job_b": 1, "job_c": 3}, drop_first)
    assert measured(write, {"monotonic": {"feature": feature, "direction": direction}}) == violated


def test_the_report_draws_a_category_once_and_scores_keep_their_columns(write):
    frame = linear(write, {"income": 1, "sex_f": -1, "sex_m": 1, "job_c": 1}, activation="sigmoid")
    assert list(nx.contrib("m.yaml", "x.csv").features) == list(frame)
    report = nx.report("m.yaml", "x.csv")
    assert sorted(curve.feature for curve in report.dependence.curves) == ["income", "job", "job_type", "sex"]
    changed = [set(case.counterfactuals.counterfactuals[0].changes) & {"sex_f", "sex_m"} for case in report.cases]
    assert {len(each) for each in changed} - {0} == {2}
