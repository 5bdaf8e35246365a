"""Ties, allowed levels, costs, bands, gaps and thresholds, all at once, against brute force."""

import itertools
import json
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

import nexplain_cli as nx
from nexplain_cli.methods.decisions.counterfactuals import proof

LEVELS = {"line": ["none", "dsl", "fibre"], "backup": ["no line", "off", "on"], "tv": ["absent", "no", "yes"]}
NUMBERS, GAP = ["years", "term", "debt"], -99
VALUES = {**LEVELS, "years": range(5), "term": [36, 60], "debt": [GAP, *range(4)]}


def customers(random, count=300):
    """`backup` and `tv` need a line, and fibre has the long term. `tv` reaches the model as dummy columns."""
    line = random.choice(LEVELS["line"], count)
    extras = {name: np.where(line == "none", own[0], random.choice(own[1:], count)) for name, own in LEVELS.items()}
    term = np.where(line == "fibre", 60, random.choice([36, 60], count))
    numbers = {"years": random.integers(0, 5, count), "term": term, "debt": random.choice(VALUES["debt"], count)}
    return pd.DataFrame(extras | {"line": line} | numbers)


def as_table(frame):
    tv = {f"tv_{level}": (frame.tv == level) * 1 for level in LEVELS["tv"][1:]}
    return frame.drop(columns="tv").assign(debt=frame.debt.replace(GAP, np.nan), **tv)


class Case:
    def __init__(self, seed, write):
        self.random = random = np.random.default_rng(seed)
        self.frame = customers(random)
        self.grid = pd.DataFrame(itertools.product(*VALUES.values()), columns=list(VALUES))
        self.weights = [random.normal(size=(11, 5)), random.normal(size=5), random.normal(size=5) / 2]
        self.weights[0][7] /= 24
        self.costs = {name: float(random.choice([0.3, 1, 4])) for name in VALUES}
        self.frozen = [name for name in VALUES if random.random() < 0.15][:2]
        self.up = [name for name in NUMBERS if name not in self.frozen and random.random() < 0.2]
        self.allowed = {
            name: random.permutation(own)[:2].tolist()
            for name, own in LEVELS.items()
            if name not in self.frozen and random.random() < 0.25
        }
        self.most = int(random.integers(2, 7))
        low, middle, high = np.quantile(self.probabilities(self.frame), [0.55, 0.6, 0.75]) * 0.9999
        self.to, self.ends = [((low, high), (low, high)), ("yes", (middle, 1)), ("no", (0, middle))][seed % 3]
        ranges = {name: [each.replace("absent", "(none)") for each in own] for name, own in self.allowed.items()}
        first, bias, second = (each.tolist() for each in self.weights)
        model = {
            "features": list(as_table(self.frame)),
            "categories": {name: LEVELS[name] for name in ("line", "backup")},
            "fill": {"debt": 2.5},
            "outputs": ["no", "yes"],
            "threshold": middle,
            "layers": [
                {"weights": first, "bias": bias, "activation": "relu"},
                {"weights": second, "activation": "sigmoid"},
            ],
            "recourse": {"freeze": self.frozen[:1], "only_up": self.up, "range": ranges, "cost": self.costs},
        }
        self.model = write("m.yaml", json.dumps(model))

    def probabilities(self, frame):
        levels = [frame[[name]].to_numpy() == np.array([LEVELS[name]]) for name in LEVELS]
        inputs = np.hstack([*levels[:2], frame[NUMBERS].astype(float).replace(GAP, 2.5), levels[2][:, 1:]])
        first, bias, second = self.weights
        return 1 / (1 + np.exp(-np.maximum(inputs @ first + bias, 0) @ second))

    def meets(self, frame):
        return (self.ends[0] <= self.probabilities(frame)) & (self.probabilities(frame) <= self.ends[1])

    def answers(self, row):
        """Each allowed row that meets the goal, with its distance."""
        grid, home = self.grid, self.frame.iloc[row]
        if self.meets(self.frame.iloc[[row]])[0]:
            return {tuple(home[list(VALUES)]): 0}
        moved = grid != home[list(VALUES)]
        fits = self.meets(grid) & (moved.sum(axis=1) <= self.most) & ~moved[self.frozen].any(axis=1)
        fits &= ~(moved.debt & (grid.debt == GAP))
        for name in self.up:
            fits &= grid[name] >= home[name]
        for name, levels in self.allowed.items():
            fits &= grid[name].isin(levels)
        for a, b in itertools.combinations([*LEVELS, "term"], 2):
            counts = pd.crosstab(self.frame[a], self.frame[b])
            expected = np.outer(counts.sum(axis=1), counts.sum()) / len(self.frame)
            for i, j in np.argwhere((counts == 0) & (expected >= 10)):
                fits &= ~((grid[a] == counts.index[i]) & (grid[b] == counts.columns[j]) & (moved[a] | moved[b]))
        distances = sum(self.costs[name] * moved[name] for name in LEVELS)
        for name in NUMBERS:
            cells = self.frame[name][self.frame[name] != GAP]
            scale = (cells - cells.median()).abs().median() or cells.std(ddof=0)
            start = cells.median() if home[name] == GAP else home[name]
            distances += self.costs[name] * moved[name] * ((home[name] == GAP) + (grid[name] - start).abs() / scale)
        return dict(zip(map(tuple, grid[fits].to_numpy()), distances[fits], strict=True))

    def solved(self, model=None, **more):
        """Each row's result and its least distance, once every answer is seen to be allowed."""
        table = as_table(self.frame)
        options = {"to": self.to, "freeze": self.frozen[1:], "max_changes": self.most, "rows": "0-3"}
        for row in nx.counterfactual(model or self.model, table, **options, **more):
            allowed = self.answers(row.row)
            for answer in row.counterfactuals:
                cells = table.iloc[row.row].fillna(GAP).to_dict() | {n: c.after for n, c in answer.changes.items()}
                cells["tv"] = LEVELS["tv"][cells["tv_no"] + 2 * cells["tv_yes"]]
                assert answer.distance == pytest.approx(allowed[tuple(cells[name] for name in VALUES)])
            yield row, min(allowed.values(), default=np.inf)


def nearest(row):
    return row.counterfactuals[0].distance if row.found else np.inf


@pytest.mark.parametrize("way", ["trying every change", "HiGHS"])
@pytest.mark.parametrize("seed", range(9))
def test_a_proof_finds_what_brute_force_does_with_no_help_from_the_search(seed, way, write):
    nothing = mock.patch(f"{proof.__package__}.finder.search", return_value=([], []))
    with nothing, mock.patch.object(proof, "MOST_ENUMERATED", 0 if way == "HiGHS" else 50_000):
        for row, least in Case(seed, write).solved():
            assert row.optimal and nearest(row) == pytest.approx(least, abs=1e-3)
            assert row.proof in (way, "the row itself", "the constraints alone")


def test_the_search_alone_keeps_every_constraint_and_is_nearly_always_the_least(write):
    pairs = [
        (nearest(row), least)
        for seed in range(100, 115)
        for row, least in Case(seed, write).solved(proof_seconds=0, count=2)
        if 0 < least < np.inf
    ]
    found, least = np.array(pairs).T
    assert len(pairs) > 20 and np.isfinite(found).all() and np.mean(found < least + 1e-3) > 0.9


@pytest.mark.parametrize("seconds", [0, 5])
@pytest.mark.parametrize(("bound", "supplied"), [(1.5, 4.5), (13, 7.5), (-3, None)])
def test_supplying_a_number_also_clears_its_indicator(bound, supplied, seconds):
    """The output is twice the income less 2, or 0 for a gap. The median is 4.5, and the scale 2."""
    frame = pd.DataFrame({"income": [np.nan, *[0.5, 2.5, 4.5, 6.5, 8.5] * 8]})
    steps = make_column_transformer((SimpleImputer(add_indicator=True), ["income"]))
    model = make_pipeline(steps, LinearRegression()).fit(frame, (2 * frame.income - 2).fillna(0))
    to = f">={bound}" if supplied else f"<={bound}"
    [row] = nx.counterfactual(model, frame, rows=[0], to=to, proof_seconds=seconds)
    assert row.optimal == bool(seconds) and row.found == bool(supplied)
    for answer in row.counterfactuals:
        assert answer.changes["income"] == (None, pytest.approx(supplied, abs=1e-4))
        assert answer.distance == pytest.approx(1 + (supplied - 4.5) / 2, abs=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_a_narrow_band_is_reached_as_nearly_as_on_a_fine_grid(seed, write):
    random = np.random.default_rng(seed)
    first, second, values = random.normal(size=(2, 6)), random.normal(size=6), random.normal(size=(40, 2))
    layers = [{"weights": first.tolist(), "activation": "relu"}, {"weights": second.tolist()}]
    model, costs = write("m.yaml", json.dumps({"layers": layers})), 10.0 ** random.integers(-2, 3, 2)

    def output(rows):
        return np.maximum(rows @ first, 0) @ second

    low = float(np.quantile(output(values), 0.7)) + 1e-3
    grid = np.stack(np.meshgrid(*np.linspace(values.min(axis=0), values.max(axis=0), 400).T), -1).reshape(-1, 2)
    grid = grid[(output(grid) >= low) & (output(grid) <= low + 0.01)]
    weights = costs / np.median(abs(values - np.median(values, axis=0)), axis=0)
    options = {"to": (low, low + 0.01), "rows": "0-3", "cost": dict(zip(["x1", "x2"], costs, strict=True))}
    searched = nx.counterfactual(model, values, proof_seconds=0, **options)
    for row, alone in zip(nx.counterfactual(model, values, **options), searched, strict=True):
        assert row.optimal and alone.found
        assert nearest(row) <= (abs(grid - values[row.row]) @ weights).min() + 1e-3
        for changes in (row.counterfactuals[0].changes, alone.counterfactuals[0].changes):
            moved = [changes.get(f"x{n + 1}", [own])[-1] for n, own in enumerate(values[row.row])]
            assert low <= output(np.array(moved)) <= low + 0.01
