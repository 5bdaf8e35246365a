"""Words as parts, rows of varying length, and baselines that each row makes for itself."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from text_models import WORDS, text_model, token_model

import nexplain_cli as nx
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.methods.contributions import Contributions
from nexplain_cli.methods.explainer import References
from nexplain_cli.methods.features.baselines import Baselines
from nexplain_cli.methods.features.population import Population
from nexplain_cli.methods.prediction import predictions
from nexplain_cli.methods.registry import feature_explainer
from nexplain_cli.options.commands import ContribOptions, FeatureImportanceOptions

TEXTS = ["The acting was good", "", "badly", "the plot, the PLOT was 坏 bad"]


def rows_of(texts):
    return Rows(np.arange(len(texts)), np.array(texts, object).reshape(len(texts), -1))


def explained(model, texts, method="contrib", baseline="mask", similar_to=None, **options):
    rows = rows_of(texts)
    if method == "contrib":
        explainer = Contributions(model, ContribOptions(**options), References(similar_to=similar_to))
    else:
        baselines = Baselines.named(baseline, model, Population(model, lambda: RowStore([rows])))
        explainer = feature_explainer(
            model,
            FeatureImportanceOptions(method=method, baseline=baseline, **options),
            References(lambda _: baselines, similar_to=similar_to),
        )
    return Attributions.join(list(explainer.stream([rows])))


def as_ids(*tokens):
    ids = [WORDS.index(token) for token in ("[CLS]", *tokens, "[SEP]")]
    return [*ids, *[1] * len(ids), *[0] * len(ids)]


def test_a_word_scores_its_tokens_and_special_tokens_go_to_the_base(tmp_path):
    result = explained(text_model(tmp_path), ["The acting"], target=1)
    tokens = nx.contrib(token_model(5), as_ids("the", "act", "##ing"), target=1)
    assert [part.place for part in result.row_parts[0]] == [
        {"text": "The", "start": 0, "end": 3},
        {"text": "acting", "start": 4, "end": 10},
    ]
    np.testing.assert_allclose(result.scores[0], [tokens.scores[0, 1], tokens.scores[0, 2:4].sum()])
    assert result.bases[0] == pytest.approx(tokens.bases[0] + tokens.scores[0, [0, 4]].sum())


@pytest.mark.parametrize("method", ["contrib", "integrated-gradients", "deeplift", "shapley", "occlusion", "saliency"])
def test_a_row_depends_neither_on_its_neighbours_nor_on_its_padding(tmp_path, method):
    together = explained(text_model(tmp_path), TEXTS, method)
    assert together.passed is None or together.passed.all()
    assert list(map(len, together.parts)) == [4, 0, 1, 8]
    for bucket in (4, None):
        padded = explained(text_model(tmp_path, bucket=bucket), TEXTS[::-1], method)
        np.testing.assert_allclose(padded.scores[::-1], together.scores, atol=1e-7)
        np.testing.assert_allclose(padded.bases[::-1], together.bases, atol=1e-7)


def test_shapley_values_mask_whole_words(tmp_path):
    words, tokens = [("act", "##ing"), ("was",), ("bad",)], token_model(6)

    def worth(kept):
        row = as_ids(*(token if n in kept else "[MASK]" for n, word in enumerate(words) for token in word))
        return nx.contrib(tokens, row, target=0).values[0]

    expected = np.zeros(3)
    for order in itertools.permutations(range(3)):
        expected[list(order)] += np.diff([worth(order[:count]) for count in range(4)]) / math.factorial(3)
    np.testing.assert_allclose(
        explained(text_model(tmp_path), ["acting was bad"], "shapley", target=0).scores[0], expected
    )


@pytest.mark.parametrize("baseline", ["pad", "zero", "mean"])
def test_other_baselines_keep_the_special_tokens(tmp_path, baseline):
    result = explained(text_model(tmp_path), TEXTS, "integrated-gradients", baseline)
    assert result.passed.all()
    assert result.bases[1] == pytest.approx(result.values[1])


def test_the_label_free_target(tmp_path):
    model = text_model(tmp_path, classifies=False)
    (vectors,) = (block.outputs for block in predictions(model, [rows_of(TEXTS)]))
    for method in ("contrib", "deeplift"):
        np.testing.assert_allclose(explained(model, TEXTS, method).values, (vectors**2).sum(axis=1))


@pytest.mark.parametrize("method", ["contrib", "integrated-gradients", "deeplift", "shapley"])
@pytest.mark.parametrize("similarity", [None, "dot", "euclidean", "manhattan"])
def test_likeness_is_the_cosine_unless_the_model_names_another(tmp_path, method, similarity):
    model = replace(text_model(tmp_path, classifies=False), similarity=similarity)
    vectors = nx.predict(model, TEXTS)
    norms, differences = np.linalg.norm(vectors, axis=1), vectors - vectors[2]
    expected = {
        None: vectors @ vectors[2] / norms / norms[2],
        "dot": vectors @ vectors[2],
        "euclidean": -np.linalg.norm(differences, axis=1),
        "manhattan": -abs(differences).sum(axis=1),
    }
    alike = explained(model, TEXTS, method, similar_to=rows_of(["badly"]))
    np.testing.assert_allclose(alike.values, expected[similarity], atol=1e-9)
    assert alike.passed.all() and alike.settings["similarity"] == (similarity or "cosine")


def test_contrib_holds_both_norms_of_a_cosine(tmp_path):
    model = text_model(tmp_path, classifies=False)
    cosine, dot = (nx.contrib(replace(model, similarity=each), TEXTS, similar_to="badly") for each in (None, "dot"))
    norms = np.linalg.norm(nx.predict(model, TEXTS), axis=1, keepdims=True)
    np.testing.assert_allclose(cosine.scores, dot.scores / norms / norms[2])


def test_a_summary_counts_words_and_a_long_text_is_cut(tmp_path):
    result = explained(text_model(tmp_path), [*TEXTS, "good " * 20])
    ranking = {entry["feature"]: entry for entry in result.summary()}
    assert (ranking["the"]["count"], ranking["good"]["count"]) == (3, 11)
    assert ranking["plot"]["mean_abs"] == pytest.approx(abs(result.scores[3, [1, 4]]).sum() / 5)
    assert [(warning.code, warning.rows) for warning in result.warnings] == [("truncated", (4,))]
