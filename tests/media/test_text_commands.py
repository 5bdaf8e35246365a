"""`example-importance`, `check` and `evaluate` on texts of varying length."""

import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
from text_models import CLASSES, text_model, token_model

import nexplain_cli as nx
from nexplain_cli.checks.masking import Masking
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.builder import rebuilt
from nexplain_cli.media.text import without_words
from nexplain_cli.methods.contributions import Contributions
from nexplain_cli.methods.explainer import References
from nexplain_cli.methods.features.baselines import Baselines
from nexplain_cli.options.commands import ContribOptions
from nexplain_cli.render.plots.canvas import drawn
from nexplain_cli.render.plots.figures import example_figure
from nexplain_cli.render.tables.examples import example_table
from nexplain_cli.render.tables.page import Screen

_random = np.random.default_rng(1)
TRAIN = list(
    dict.fromkeys(
        " ".join(_random.choice(["the", "plot", "was", "good", "badly", "acting"], _random.integers(1, 6)))
        for _ in range(40)
    )
)
LABELS = ["liked" if "good" in text else "disliked" for text in TRAIN]
QUERIES = ["the plot was bad", "good", "acting was good, badly"]


def named(model):
    return model.with_head(output_names=("disliked", "liked"))


@pytest.fixture
def model(tmp_path):
    return named(text_model(tmp_path))


@pytest.fixture
def states(tmp_path):
    """Each text's representation, from the encoder alone."""
    encoder = text_model(tmp_path, classifies=False)
    return lambda texts: np.vstack([nx.predict(encoder, [text]) for text in texts])


def test_the_nearest_texts_are_those_of_a_plain_search(model, states):
    found = nx.example_importance(model, QUERIES, TRAIN)
    distances = np.linalg.norm(states(QUERIES)[:, None] - states(TRAIN), axis=2)
    np.testing.assert_allclose(found.distances, np.sort(distances)[:, :5])
    assert found.texts.tolist() == QUERIES
    assert found.example_texts.tolist() == np.array(TRAIN)[distances.argsort()[:, :5]].tolist()
    rebuilt = nx.example_importance(model, QUERIES, TRAIN, method="simplex")
    assert (rebuilt.relative_errors <= found.relative_errors + 1e-12).all()


@pytest.mark.parametrize("method", ["influence", "leave-one-out", "margin", "tracin"])
@pytest.mark.parametrize("queries", [QUERIES, None])
def test_the_head_scores_as_the_last_layer_of_a_padded_model_does(tmp_path, model, method, queries):
    options = {"method": method, "train_labels": LABELS}
    head = nx.example_importance(model, queries, TRAIN, **options)
    padded = named(text_model(tmp_path, bucket=None))
    whole = nx.example_importance(padded, queries, TRAIN, parameters="last", **options)
    assert head.settings["parameters"] == "head"
    np.testing.assert_allclose(head.scores, whole.scores, rtol=1e-5)
    assert head.example_texts.tolist() == whole.example_texts.tolist()
    single = nx.example_importance(model, queries, TRAIN, dtype="float32", **options)
    np.testing.assert_allclose(single.scores, head.scores, rtol=1e-3)


def test_tracin_is_the_product_of_gradients_at_each_checkpoint_with_its_own_body(tmp_path, model):
    def scaled(model):
        inputs = model.medium.with_graph(rebuilt(model.medium.graph, lambda node, key, array: array / 2))
        return replace(model, medium=inputs)

    def gradients(encoder, texts, labels):
        states = nx.predict(encoder, texts)
        odds = np.exp(states @ CLASSES)
        misses = odds / odds.sum(axis=1, keepdims=True) - np.eye(2)[[int(label == "liked") for label in labels]]
        return (states[:, :, None] * misses[:, None]).reshape(len(texts), -1)

    encoder, labels = text_model(tmp_path, classifies=False), ["liked"] * 3
    expected = sum(
        gradients(each, QUERIES, labels) @ gradients(each, TRAIN, LABELS).T for each in (encoder, scaled(encoder))
    )
    found = nx.example_importance(
        model, QUERIES, TRAIN, method="tracin", labels=labels, train_labels=LABELS, checkpoints=[model, scaled(model)]
    )
    np.testing.assert_allclose(found.scores, np.take_along_axis(expected, found.examples, axis=1))


def test_what_needs_one_length_is_refused_by_name(tmp_path, model):
    options = {"method": "tracin", "train_labels": LABELS}
    with pytest.raises(nx.InputError, match="needs rows of one length"):
        nx.example_importance(model, QUERIES, TRAIN, parameters="all", **options)
    with pytest.raises(nx.InputError, match="grows with a row's length"):
        nx.example_importance(model, QUERIES, TRAIN, layer=0)
    padded = named(text_model(tmp_path, bucket=None))
    assert nx.example_importance(padded, QUERIES, TRAIN, **options).settings["parameters"] == "all"


def test_texts_are_shown_as_text_in_every_format(model):
    train = ["=good \x1b[31m[bold]$x$", "bad\nplot"]
    found = nx.example_importance(model, ["good " * 20], train)
    assert [warning.code for warning in found.warnings] == ["truncated"]
    assert {example["text"] for example in next(found.records())["examples"]} == set(train)
    assert set(found.frame().columns()["example_text"]) == set(train)
    table = example_table([found], 5, Screen(120)).decode()
    assert r"=good \x1b[31m[bold]$x$" in table
    rows = Rows(np.arange(2), np.array(train, object)[:, None])
    figure = drawn(lambda: example_figure(found, 1, [rows], RowStore([rows]), model.schema, lambda values: None), "svg")
    assert b"[bold]$x$" in figure[0]


def judged(tmp_path, model, texts, *rules):
    (tmp_path / "gate.yaml").write_text(json.dumps({"explain": {"command": "contrib"}, "checks": rules}))
    return nx.check(tmp_path / "gate.yaml", model, texts)


def shares(model, texts):
    sizes = {}
    for part in itertools.chain(*nx.contrib(model, texts).parts):
        sizes[part["text"]] = sizes.get(part["text"], 0) + abs(part["score"])
    return {word: size / sum(sizes.values()) for word, size in sizes.items()}


def test_a_gate_judges_words(tmp_path, model):
    own, good = shares(model, TRAIN), shares(model, [text for text in TRAIN if "good" in text])["good"]
    np.savetxt(tmp_path / "expected.csv", nx.predict(model, TRAIN), delimiter=",")
    report = judged(
        tmp_path, model, TRAIN, "completeness", {"predictions": {"file": "expected.csv"}},
        {"max_share": {"feature": "Good", "share": good + 0.01}},
        {"max_share": {"feature": "good", "share": good - 0.01}},
        {"top_features": {"include": [max(own, key=own.get)]}},
        {"top_features": {"include": [min(own, key=own.get)]}},
    )  # fmt: skip
    assert [outcome.verdict.passed for outcome in report.outcomes] == [True, True, True, False, True, False]


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ({"max_share": {"feature": "dull", "share": 0.5}}, "in none of the texts"),
        ({"top_features": {"include": ["the plot"]}}, "in none of the texts"),
        ({"swap": {"feature": "text", "max_changed": 0.5}}, "swap.*reads text"),
        ({"monotonic": {"feature": "text", "direction": "increasing"}}, "monotonic.*reads text"),
    ],
)
def test_a_gate_on_words_never_passes_for_want_of_evidence(tmp_path, model, rule, words):
    with pytest.raises(nx.InputError, match=words):
        judged(tmp_path, model, TRAIN, rule)


def test_drift_counts_words_that_only_one_side_has(tmp_path, model):
    then, now = ["good", "good good plot"], ["the plot was bad", "acting"]
    (tmp_path / "approved.json").write_text(json.dumps({"summary": nx.contrib(model, then).summary()}))
    rule = {"drift": {"against": "approved.json", "max_share_change": 0.01}}
    before, after = shares(model, then), shares(model, now)
    verdict = judged(tmp_path, model, now, rule).outcomes[0].verdict
    assert verdict.measured == pytest.approx(max(abs(before.get(w, 0) - after.get(w, 0)) for w in before | after))
    assert {"good", "acting"} <= set(verdict.features)
    assert judged(tmp_path, model, then, rule).passed


def test_evaluate_names_a_cut_text_once(model):
    (warning,) = (each for each in nx.evaluate(model, ["good", "bad " * 20]).warnings if each.code == "truncated")
    assert (warning.rows, warning.count) == ((1,), 1)


def test_evaluate_really_deletes_words(model):
    text = "the acting was badly good"
    (result, chance) = sorted(
        nx.evaluate(model, [text], method="contrib", target="liked").results, key=lambda r: r["method"]
    )
    order = np.argsort([-abs(part["score"]) for part in nx.contrib(model, [text], target="liked").parts[0]])

    def shifts(order):
        texts = [" ".join(np.delete(text.split(), order[:count])) for count in (0, 1, 1, 1, 3, 4, 5)]
        logits = nx.contrib(model, texts, target="liked").values
        return abs(logits[1:] - logits[0])

    np.testing.assert_allclose(result["shifts"], shifts(order))
    assert result["least_first"] == pytest.approx(shifts(order[::-1]).mean())
    assert chance["shifts"][-1] == pytest.approx(result["shifts"][-1])


def test_every_measure_takes_texts(tmp_path, model):
    ranked = nx.evaluate(model, ["", *QUERIES])
    assert {"contrib", "integrated-gradients", "random"} <= {result["method"] for result in ranked.results}
    rates = nx.evaluate(model, QUERIES, train=TRAIN, train_labels=LABELS)
    assert len(rates.results) == 4
    agreement = nx.evaluate(model, ["", *QUERIES], train=TRAIN, compare=named(text_model(tmp_path, bucket=None)))
    assert [result["correlation"] for result in agreement.results] == pytest.approx([1, 1], abs=1e-4)


@pytest.mark.parametrize(
    ("texts", "removed", "expected"),
    [
        (["good,bad plot"], [1], ["good bad plot"]),
        (["the plot, was"], [0], ["plot, was"]),
        (["the plot, was"], [1], ["the, was"]),
        (["good plot", "bad act"], [0], ["good plot", "act"]),
    ],
)
def test_deleting_joins_no_words(model, texts, removed, expected):
    columns = ("a", "b")[: len(texts)]
    inputs = replace(model.medium, schema=replace(model.schema, columns=columns))
    parts = inputs.segmentations(Rows(np.zeros(1), np.array([texts], object)))[0].parts
    assert without_words(texts, columns, parts, np.isin(np.arange(len(parts)), removed)) == expected


def test_parts_go_to_the_baseline_where_the_medium_cannot_delete(model, monkeypatch):
    monkeypatch.setattr(type(model.medium), "deletes", False)
    rows = Rows(np.zeros(1, int), np.array([["the acting"]], object))
    removal = Masking(
        Contributions(model, ContribOptions(target="liked"), References()), Baselines.named("mask", model, None)
    )
    whole, first, both = (
        nx.contrib(token_model(5), [2, *ids, 3, *[1] * 5, *[0] * 5], target=1).values[0]
        for ids in ([5, 11, 12], [5, 4, 4], [4, 4, 4])
    )
    shifts = removal.curve([(rows, np.array([[1.0, -2.0]]))])["shifts"]
    np.testing.assert_allclose(shifts, [abs(first - whole)] * 4 + [abs(both - whole)] * 2)
