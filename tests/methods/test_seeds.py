"""Heads with positions, and targets whose number of seeds varies from row to row."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import SAMPLES
from scipy.special import softmax

import nexplain_cli as nx
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.methods.explainer import References
from nexplain_cli.methods.features.baselines import Baselines
from nexplain_cli.methods.registry import METHODS
from nexplain_cli.methods.targets import Seed, Target, UnitTarget
from nexplain_cli.options.commands import ContribOptions, FeatureImportanceOptions

RANDOM = np.random.default_rng(0)
FIRST, LAST = RANDOM.normal(size=(5, 3)), RANDOM.normal(size=(12, 5))
ROWS = Rows(np.arange(12), RANDOM.normal(size=(12, 3)))


@pytest.fixture
def tagger(write):
    """Gives 12 logits, as (3, 4)."""
    layers = (
        f"[{{weights: {FIRST.T.tolist()}, activation: tanh}}, {{weights: {LAST.T.tolist()}}}, "
        f"{{type: reshape, shape: [3, 4]}}]"
    )
    return nx.load_model(write("m.yaml", f"task: classifier\nlayers: {layers}"))


class Tagged(Target):
    """The class at each position that is not given the first, as a tagger's entities are."""

    name, quantity, ragged = "tagged", "logit", True

    def __init__(self, model):
        self.network, self._head = model.head.logit_network, model.head

    def seeds(self, trace):
        head, seeds = self._head, []
        for position, units in enumerate(head.by_position(trace.output).argmax(axis=2).T):
            cells = head.cells[position, units]
            vectors = np.eye(self.network.output_size)[cells] * (units > 0)[:, None]
            seeds.append(Seed(cells.astype(str).astype(object), vectors, units, None, position, present=units > 0))
        return seeds


def explained(monkeypatch, method, model, rows, target_of):
    monkeypatch.setattr("nexplain_cli.methods.explainer.Explainer._target", lambda _, sized: (target_of(sized), "last"))
    references = References(lambda _: Baselines.named("zero", model, None), lambda: RowStore([rows]))
    options = ContribOptions() if method == "contrib" else FeatureImportanceOptions()
    return METHODS[method](model, options, references).explain(rows)


def every_unit(model):
    network = model.head.logit_network
    return UnitTarget(network, list(map(str, range(network.output_size))), "unit", "all", None)


@pytest.mark.parametrize("class_axis", [0, 1])
@pytest.mark.parametrize("method", [name for name in METHODS if not name.endswith(("cam", "permutation"))])
def test_each_row_is_explained_at_its_own_positions(monkeypatch, tagger, method, class_axis):
    found = explained(monkeypatch, method, tagger.with_head(class_axis=class_axis), ROWS, Tagged)
    logits = (np.tanh(ROWS.values @ FIRST.T) @ LAST.T).reshape(-1, 3, 4)
    logits = logits.swapaxes(1, 2) if class_axis == 0 else logits
    rows, positions = np.nonzero(logits.argmax(axis=2))
    classes = logits.argmax(axis=2)[rows, positions]
    assert len(set(np.bincount(rows))) > 1 and found.rows.tolist() == rows.tolist()
    assert found.predictions.tolist() == [f"y{unit + 1}" for unit in classes]
    np.testing.assert_allclose(found.values, logits[rows, positions, classes])
    np.testing.assert_allclose(found.probabilities, softmax(logits, axis=2)[rows, positions, classes])
    cells = 4 * classes + positions if class_axis == 0 else 4 * positions + classes
    whole = explained(monkeypatch, method, tagger, ROWS, every_unit).take(12 * rows + cells)
    np.testing.assert_allclose(found.scores, whole.scores, atol=1e-7)
    np.testing.assert_allclose(found.bases, whole.bases, atol=1e-12)


def test_ragged_explanations_are_collected_summed_up_and_saved(monkeypatch, tagger, tmp_path):
    model = tagger.with_head(class_axis=1)
    expected = explained(monkeypatch, "contrib", model, ROWS, Tagged)
    monkeypatch.setattr(METHODS["contrib"], "block_size", lambda self: 1)
    nx.contrib(model, ROWS.values).save(tmp_path / "tags.json")
    found = nx.load_result(tmp_path / "tags.json")
    np.testing.assert_allclose(found.scores, expected.scores)
    np.testing.assert_array_equal(found.inputs, ROWS.values[expected.rows])
    means = sorted(abs(expected.scores).mean(axis=0), reverse=True)
    assert [entry["mean_abs"] for entry in found.summary()] == pytest.approx(means)
    signed = {entry["feature"]: entry["mean"] for entry in found.summary()}
    assert [signed[name] for name in found.features] == pytest.approx(expected.scores.mean(axis=0))
    assert {entry["target"] for entry in found.summary()} == {"tagged"}
    assert (found.totals.row_count, found.totals.rows_explained) == (len(found), len(set(found.rows)))


class Positive(UnitTarget):
    """Every output that is above zero."""

    ragged = True

    def __init__(self, model):
        super().__init__(model.head.logit_network, model.outputs, "logit", "all", None)

    def seeds(self, trace):
        own = zip(super().seeds(trace), trace.output.T > 0, strict=True)
        return [seed._replace(vectors=seed.vectors * is_up[:, None], present=is_up) for seed, is_up in own]


def test_texts_of_several_lengths_keep_their_order(monkeypatch):
    model = nx.load_model(SAMPLES / "reviews/model.yaml")
    texts = ["a fine film with a fine cast", "dull", "the plot dragged", "fine", "a dull film with a dull cast"]
    rows = Rows(np.arange(5), np.array(texts, object)[:, None])
    whole = METHODS["contrib"](model, ContribOptions(target="all"), References()).explain(rows)
    found = explained(monkeypatch, "contrib", model, rows, Positive)
    expected = whole.take(whole.values > 0)
    assert 0 < len(found) < len(whole) and found.parts == replace(expected, drops=None).parts
    assert (found.rows.tolist(), found.targets.tolist()) == (expected.rows.tolist(), expected.targets.tolist())
