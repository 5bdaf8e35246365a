"""`evaluate --units`."""

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, nexplain, sample
from text_models import text_model

import nexplain_cli as nx

WEIGHTS = np.array([[1, 0, 2, 0], [0.5, -1, 0, 0], [0, 2, -1, 0]])
ROWS = np.random.default_rng(0).normal(size=(9, 3))


def mean_of_pairs(maps):
    return np.corrcoef(abs(maps))[np.triu_indices(len(maps), 1)].mean()


def test_a_linear_encoder_with_a_dead_unit(write, monkeypatch):
    monkeypatch.setattr("nexplain_cli.methods.explainer.Explainer.block_size", lambda self: 4)
    found = nx.evaluate(write("m.yaml", f"weights: [{WEIGHTS.tolist()}]"), ROWS, units=True)
    (result,), maps = found.results, WEIGHTS.T[:, None] * ROWS
    assert result["correlation"] == pytest.approx(mean_of_pairs(maps[:3].reshape(3, -1)))
    weighted = maps * (ROWS @ WEIGHTS).T[..., None]
    assert result["weighted"] == pytest.approx(mean_of_pairs(weighted[:3].reshape(3, -1)))
    assert (result["constant_units"], result["matrix"][3]) == (1, [None] * 4)
    np.testing.assert_allclose(result["maps"], abs(maps).mean(axis=1))
    assert list(found.to_frame()) == ["method", "correlation", "weighted", "constant_units"]
    found.save("found.json")
    labels = [label.get_text() for axes in nx.load_result("found.json").plot().axes for label in axes.get_xticklabels()]
    assert {"x1", "x3"} <= set(labels)


def test_the_padding_of_short_texts_does_not_count(tmp_path):
    model, texts = text_model(tmp_path, classifies=False), ["a good film", "bad", "not a good film at all"]
    found = nx.evaluate(model, texts, units=True, method="deeplift")
    each = [nx.feature_importance(model, [text], target="all", method="deeplift").scores for text in texts]
    assert found.results[0]["correlation"] == pytest.approx(mean_of_pairs(np.hstack(each)))
    assert found.plot().axes


def test_an_images_maps_are_grids(tmp_path):
    options = ["--units", "--rows", "0-4", "--method", "saliency", "--plot", tmp_path / "units.svg"]
    (result,) = nexplain("evaluate", *sample("digits"), *options, "--format", "json").json["results"]
    rows = pd.read_csv(SAMPLES / "digits/test.csv")[:5]
    scores = nx.feature_importance(
        SAMPLES / "digits/model.yaml", rows, layer="code", target=2, method="saliency"
    ).scores
    np.testing.assert_allclose(result["maps"][2], abs(scores).mean(axis=0).reshape(8, 8))
    assert "unit 7" in (tmp_path / "units.svg").read_text()


def test_refusals():
    nexplain("evaluate", *sample("digits"), "--units", "--target", 0).refused("--target", "--units")
    nexplain("evaluate", *sample("digits"), "--units", "--method", "knn").refused("knn", "saliency")
    nexplain("evaluate", *sample("diabetes"), "--units").refused("1 unit", "--layer")
    nexplain("evaluate", *sample("pump"), "--sequence", "run", "--units").refused("1 unit", "--layer")
