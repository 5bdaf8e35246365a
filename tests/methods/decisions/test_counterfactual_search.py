"""Counterfactuals against brute force, on random models and constraints."""

import itertools
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from networks import model_of, random_layers, seeds

import nexplain_cli as nx
from nexplain_cli.core.categories import Category
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.media.table import table_model
from nexplain_cli.methods.decisions.counterfactuals import proof

NUMBERS, LEVELS = ["a", "b", "c"], ["x", "y", "z"]
FUNCTIONS = {
    "identity": lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
    "leaky_relu:0.2": lambda z: np.maximum(z, 0.2 * z),
    "hard_sigmoid": lambda z: np.clip(z / 6 + 0.5, 0, 1),
    "tanh": np.tanh,
}
STRAIGHT = list(FUNCTIONS)[1:4]
WAYS = {"enumeration": 50_000, "solver": 0}


def outputs_of(layers, values):
    for weights, bias, activation in layers:
        values = FUNCTIONS[activation](values @ weights + (0 if bias is None else bias))
    return values


def scales_of(values):
    spread = np.median(abs(values - np.median(values, axis=0)), axis=0)
    return np.where(spread > 0, spread, values.std(axis=0))


class Case:
    """Three whole numbers and a level, with every allowed change listed."""

    def __init__(self, seed, kind, activations):
        random = np.random.default_rng(seed)
        self.layers = random_layers(random, activations, [6, 6, 4, 1 if kind == "value" else 3])
        schema = Schema((*NUMBERS, "level"), categories={3: Category(tuple(LEVELS))})
        self.model = model_of(
            self.layers, schema=schema, declared_task="regressor" if kind == "value" else "classifier"
        )
        self.values = np.column_stack([random.integers(-4, 5, (30, 3)), random.integers(0, 3, 30)])
        self.frame = pd.DataFrame(self.values[:, :3], columns=NUMBERS).assign(level=np.take(LEVELS, self.values[:, 3]))
        self.roles = random.choice(["free", "free", "freeze", "only_up", "only_down", "range"], 3)
        self.ranges = np.sort(random.integers(-6, 7, (3, 2)))
        self.most, self.kind, self.unit = int(random.integers(1, 5)), kind, int(random.integers(0, 3))
        self.bound = float(np.quantile(self.measure(self.values), 0.8)) * 0.999 + 1e-4
        self.options = {role: [n for n, own in zip(NUMBERS, self.roles, strict=True) if own == role] for role in
                        ("freeze", "only_up", "only_down")}  # fmt: skip
        self.options["range"] = {NUMBERS[n]: tuple(self.ranges[n]) for n in np.flatnonzero(self.roles == "range")}
        if kind == "class":
            self.bound, self.options["to"] = 1e-9, self.unit
        else:
            self.options |= {"to": f">={self.bound!r}", "target": self.unit if kind == "probability" else None}

    def measure(self, values):
        outputs = outputs_of(self.layers, np.hstack([values[:, :3], np.eye(3)[values[:, 3]]]))
        if self.kind == "value":
            return outputs[:, 0]
        if self.kind == "probability":
            return np.exp(outputs[:, self.unit]) / np.exp(outputs).sum(axis=1)
        return outputs[:, self.unit] - np.delete(outputs, self.unit, axis=1).max(axis=1)

    def answers(self, row):
        """Each allowed row that meets the goal, with its distance."""
        home, choices = self.values[row], []
        if self.measure(home[None])[0] >= self.bound:
            return {tuple(home): 0}
        for own, column, role, (low, high) in zip(home, self.values.T, self.roles, self.ranges, strict=False):
            least, most = column.min(), column.max()
            ends = {"freeze": (own, own), "only_up": (own, most), "only_down": (least, own), "range": (low, high)}
            first, last = ends.get(role, (least, most))
            choices.append(range(first, last + 1))
        grid = np.array(list(itertools.product(*choices, range(3))))
        grid = grid[((grid != home).sum(axis=1) <= self.most) & (self.measure(grid) >= self.bound)]
        distances = abs(grid - home)[:, :3] @ (1 / scales_of(self.values[:, :3])) + (grid[:, 3] != home[3])
        return dict(zip(map(tuple, grid), distances, strict=True))

    def solved(self, **more):
        """Each row's result and its allowed answers, once every answer is seen to be one of those."""
        for row in nx.counterfactual(self.model, self.frame, rows="0-3", max_changes=self.most, **self.options, **more):
            allowed = self.answers(row.row)
            for answer in row.counterfactuals:
                *numbers, level = (
                    self.frame.iloc[row.row].to_dict() | {n: c.after for n, c in answer.changes.items()}
                ).values()
                assert answer.distance == pytest.approx(allowed[*numbers, LEVELS.index(level)])
            yield row, allowed


kinds = st.sampled_from(["class", "value", "probability"])


@pytest.mark.parametrize("way", WAYS)
@settings(max_examples=25)
@given(seeds, kinds)
@example(3242, "class")  # where every unit is off, the classes tie
def test_a_proved_answer_is_that_of_brute_force(way, seed, kind):
    case = Case(seed, kind, STRAIGHT if way == "solver" else list(FUNCTIONS))
    with mock.patch.object(proof, "MOST_ENUMERATED", WAYS[way]):
        for row, allowed in case.solved():
            assert row.optimal and row.found == bool(allowed), row
            if allowed:
                assert row.counterfactuals[0].distance == pytest.approx(min(allowed.values()), abs=1e-3)


@settings(max_examples=12)
@given(seeds, kinds)
def test_the_solver_needs_no_help_from_the_search(seed, kind):
    nothing = mock.Mock(return_value=(np.empty((0, 4)), np.empty(0, int)))
    with mock.patch.object(proof, "MOST_ENUMERATED", 0), mock.patch(f"{proof.__package__}.finder.search", nothing):
        for row, allowed in Case(seed, kind, STRAIGHT).solved():
            nearest = row.counterfactuals[0].distance if row.found else np.inf
            assert row.optimal and nearest == pytest.approx(min(allowed.values(), default=np.inf), abs=1e-3)


def test_a_band_on_one_of_three_probabilities_is_proved_only_where_that_is_true():
    verdicts = set()
    for seed in range(8):
        case = Case(seed, "probability", STRAIGHT)
        probability, high = case.measure, case.bound + 0.05
        case.measure = lambda values, own=probability, high=high: np.where(own(values) <= high, own(values), 0)
        case.options["to"] = (case.bound, min(high, 1))
        with mock.patch.object(proof, "MOST_ENUMERATED", 0):
            for row, allowed in case.solved():
                nearest = row.counterfactuals[0].distance if row.found else np.inf
                assert not row.optimal or nearest == pytest.approx(min(allowed.values(), default=np.inf), abs=1e-3)
                verdicts.add(row.proof)
    assert verdicts - {"the row itself"} == {"HiGHS", proof.CURVED_CEILING}


def test_the_search_alone_is_nearly_always_the_least_and_its_answers_differ():
    ratios = []
    for seed in range(40):
        for row, allowed in Case(seed, ["class", "value"][seed % 2], list(FUNCTIONS)).solved(proof_seconds=0, count=3):
            assert row.found == bool(allowed) and row.optimal == row.already_met
            changed = [frozenset(answer.changes) for answer in row.counterfactuals]
            assert len(set(changed)) == len(changed) <= 3
            if row.found and not row.already_met:
                ratios.append(row.counterfactuals[0].distance / min(allowed.values()))
    assert len(ratios) > 40 and np.mean(np.array(ratios) < 1.001) > 0.95


@settings(max_examples=15)
@given(seeds)
def test_continuous_answers_beat_a_fine_grid_and_only_just_cross(seed):
    random = np.random.default_rng(seed)
    layers, values = random_layers(random, STRAIGHT, [2, 8, 5, 1]), random.normal(size=(40, 2))
    bound = float(np.quantile(outputs_of(layers, values), 0.8)) + 1e-3
    grid = np.stack(np.meshgrid(*np.linspace(values.min(axis=0), values.max(axis=0), 200).T), -1).reshape(-1, 2)
    grid = grid[outputs_of(layers, grid)[:, 0] >= bound]
    for row in nx.counterfactual(model_of(layers), values, to=f">={bound!r}", rows="0-2"):
        nearest = (abs(grid - values[row.row]) @ (1 / scales_of(values))).min(initial=np.inf)
        assert row.optimal and (row.found or not len(grid))
        for answer in () if row.already_met else row.counterfactuals:
            moved = [answer.changes.get(f"x{n + 1}", [own])[-1] for n, own in enumerate(values[row.row])]
            assert 0 <= outputs_of(layers, np.array(moved))[0] - bound <= 1e-4
            assert answer.distance <= nearest + 1e-3


@settings(max_examples=10)
@given(seeds)
def test_the_solver_takes_branches_pools_and_whatever_only_frozen_features_reach(seed):
    random, builder = np.random.default_rng(seed), GraphBuilder((3,))
    source = builder.last

    def dense(value, weights):
        return builder.add("dense", [value], weights=weights, bias=random.normal(size=weights.shape[1]))

    gate = builder.activate("tanh", dense(source, random.normal(size=(3, 6)) * [[0], [0], [1]]))
    gated = builder.add("multiply", [gate, dense(source, random.normal(size=(3, 6)))])
    summed = builder.add("add", [gated, builder.activate("relu6", dense(source, random.normal(size=(3, 6))))])
    lined = builder.add("reshape", [summed], shape=(1, 6))
    pooled = builder.add("max_pool", [lined], size=(3,), stride=(2,), padding=(1,))
    dense(builder.add("reshape", [pooled], shape=(3,)), random.normal(size=(3, 1)))
    model, values = table_model(builder.build()), random.integers(-5, 6, (30, 3))
    options = {"to": f">={np.quantile(nx.predict(model, values), 0.7) + 1e-3}", "freeze": "x3", "rows": "0-3"}
    with mock.patch.object(proof, "MOST_ENUMERATED", 0):
        solved = nx.counterfactual(model, values, **options)
    for row, listed in zip(solved, nx.counterfactual(model, values, **options), strict=True):
        assert row.optimal and (row.already_met or (row.proof, listed.proof) == ("HiGHS", "trying every change"))
        distances = [[answer.distance for answer in each.counterfactuals] for each in (row, listed)]
        assert distances[0] == pytest.approx(distances[1], abs=1e-3)
