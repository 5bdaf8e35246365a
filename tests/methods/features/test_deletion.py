"""Texts explained by deleting their parts, against the model's own predictions for texts that were cut by hand."""

import itertools
import math
import re

import numpy as np
import pytest
from helpers import SAMPLES, nexplain

import nexplain_cli as nx
from nexplain_cli.methods.explainer import Explainer

PATH = SAMPLES / "reviews/model.yaml"
MODEL, TEXT = nx.load_model(PATH), "the plot was not bad"
LONG = "the acting was not good but the plot was great too"


def margins(texts):
    probabilities = np.asarray(nx.predict(MODEL, texts))
    return np.log(probabilities[:, 1] / probabilities[:, 0])


def exact(score, pieces):
    masks = np.array(list(itertools.product([False, True], repeat=len(pieces))))
    worth = np.asarray(score([" ".join(np.array(pieces)[mask]) for mask in masks]))
    weights = np.array([1 / (len(pieces) * math.comb(len(pieces) - 1, size)) for size in range(len(pieces))])
    return np.array([(worth[has] - worth[~has]) @ weights[masks[~has].sum(axis=1)] for has in masks.T])


def alone(text):
    words = text.split()
    return margins([text]) - margins([" ".join(words[:n] + words[n + 1 :]) for n in range(len(words))])


@pytest.mark.parametrize("text", ["bad", "not bad", TEXT, "the acting was not good but great too"])
def test_few_words_get_their_exact_values_by_default(text):
    result = nx.explain(MODEL, [text])
    assert (result.method, result.settings["baseline"]) == ("shapley", "delete")
    np.testing.assert_allclose(result.scores[0], exact(margins, text.split()), atol=1e-6)
    np.testing.assert_allclose([*result.values, *result.bases], margins([text, ""]), atol=1e-6)
    np.testing.assert_allclose(result.drops[0], alone(text), atol=1e-6)
    assert result.passed.all() and not result.errors.any()


def test_more_words_are_fitted_within_their_standard_errors():
    expected = exact(margins, LONG.split())
    results = [nx.explain(MODEL, [LONG], seed=seed) for seed in range(8)]
    misses, errors = np.array([(each.scores[0] - expected, each.errors[0]) for each in results]).swapaxes(0, 1)
    assert abs(misses).max() < 0.1 * abs(expected).max()
    assert 0.5 < np.sqrt((misses**2).mean() / (errors**2).mean()) < 2
    np.testing.assert_allclose(results[0].drops[0], alone(LONG), atol=1e-6)
    np.testing.assert_allclose(nx.explain(MODEL, [LONG], samples=100).scores[0], expected, atol=1e-6)


def test_a_text_does_not_depend_on_those_beside_it():
    texts = [LONG, "", TEXT, "the acting was good"]
    for parts, text in zip(nx.explain(MODEL, texts).parts, texts, strict=True):
        assert parts == [pytest.approx(part, abs=1e-9) for part in nx.explain(MODEL, [text]).parts[0]]


def test_occlusion_deletes_too():
    np.testing.assert_allclose(nx.explain(MODEL, [TEXT], method="occlusion").scores[0], alone(TEXT), atol=1e-6)


@pytest.mark.parametrize("options", [{"baseline": "mask"}, {"method": "integrated-gradients"}])
def test_gradients_keep_mask_tokens(options):
    result = nx.explain(MODEL, [TEXT], **options)
    assert (result.method, result.settings["baseline"]) == ("integrated-gradients", "mask")


def test_gradients_and_tables_cannot_delete():
    with pytest.raises(nx.InputError, match="goes with shapley and occlusion"):
        nx.explain(MODEL, [TEXT], method="deeplift", baseline="delete")
    with pytest.raises(nx.InputError, match="baseline 'delete'"):
        nx.explain(SAMPLES / "wine/model.yaml", SAMPLES / "wine/test.csv", baseline="delete")


@pytest.mark.parametrize("method", ["contrib", "integrated-gradients", "saliency"])
def test_leading_parts_have_their_real_drops_whatever_the_method(method, tmp_path):
    result = nx.contrib(MODEL, [LONG, ""]) if method == "contrib" else nx.explain(MODEL, [LONG, ""], method=method)
    leading = np.argsort(-abs(result.scores[0]))[:5]
    for n, (part, drop) in enumerate(zip(result.parts[0], alone(LONG), strict=True)):
        assert part["drop_if_deleted"] == (pytest.approx(drop, abs=1e-6) if n in leading else None)
        assert part["opposite_sign"] == (method != "saliency" and part["score"] * drop < 0 if n in leading else None)
    result.save(tmp_path / "result.json")
    assert nx.load_result(tmp_path / "result.json").parts == result.parts
    assert list(result.to_frame()) == ["text", "start", "end", "score"]


def overruled(texts):
    """Either word is praise alone, and both together are less so."""
    return [{0: 0.0, 1: 3.0, 2: 2.0}[len(text.split())] for text in texts]


def test_the_notebook_and_the_plot_mark_an_opposite_sign():
    result = nx.explain(overruled, ["fine great"])
    assert result.scores.tolist() == [[1, 1]] and result.drops.tolist() == [[-1, -1]]
    marked = "“fine” -1 (opposite to its score)"
    assert marked in result._repr_html_()
    assert any(marked in text.get_text() for text in result.plot().axes[0].texts)


def test_the_terminal_and_the_report_show_the_drops(tmp_path):
    result = nx.contrib(MODEL, [LONG])
    out = nexplain("contrib", "--weights", PATH, "--text", LONG).out
    marked = re.findall(r"^(\w+) +\S+ +(\S+)! ", out, re.MULTILINE)
    opposite = {part["text"]: part["drop_if_deleted"] for part in result.parts[0] if part["opposite_sign"]}
    assert opposite and {word: float(drop) for word, drop in marked} == pytest.approx(opposite, abs=0.01)
    assert "drop if deleted" in out and "opposite to its score" in out
    nx.report(MODEL, [TEXT], tmp_path / "page.html", method="deeplift")
    assert "Drop if deleted:" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(("flags", "copies"), [(["--format", "csv"], 0), (["--summary"], 0), ([], 18)])
def test_only_texts_that_are_shown_are_cut(flags, copies, monkeypatch, write):
    counts, outputs_of = [], Explainer.outputs_of
    monkeypatch.setattr(Explainer, "outputs_of", lambda *given: counts.append(len(given[1])) or outputs_of(*given))
    write("texts.csv", "text\n" + f"{LONG}\n" * 40)
    assert nexplain("contrib", "--weights", PATH, "--input", "texts.csv", *flags).status == 0
    assert sum(counts) == copies


@pytest.mark.parametrize(("piece", "count", "most"), [("w{}", 50, 520), ("This is sentence w{} of many.", 15, 70)])
def test_a_black_box_gets_few_texts_in_few_calls(piece, count, most):
    calls, text = [], " ".join(map(piece.format, range(count)))

    def score(texts):
        calls.append(texts)
        return [float("w7" in each.split()) for each in texts]

    result = nx.explain(score, [text])
    assert sum(map(len, calls)) <= most and len(calls) <= 8
    np.testing.assert_allclose(result.scores[0], np.arange(count) == 7, atol=1e-6)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (["red 🍎"], {"context": "a red 🍎"}),
        ([("red 🍎", "a red 🍎")], {"text_column": ("query", "passage")}),
        ({"passage": ["a red 🍎"], "query": ["red 🍎"]}, {"text_column": ("query", "passage")}),
    ],
)
def test_a_black_box_takes_pairs_and_holds_the_first_text(data, options):
    def overlap(pairs):
        return [len(set(query.split()) & set(passage.split())) for query, passage in pairs]

    (parts,) = nx.explain(overlap, data, **options).parts
    assert {part["text"]: part["score"] for part in parts} == pytest.approx({"a": 0, "red": 1, "🍎": 1})
    np.testing.assert_allclose(
        nx.explain(overlap, data, hold="none", **options).scores, [[0.5, 0.5, 0, 0.5, 0.5]], atol=1e-9
    )
