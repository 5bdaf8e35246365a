"""Entities and extracted answers."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers import nexplain
from hub_models import WORDS, arrays_of, recorded, write_model
from safetensors.numpy import save_file
from scipy.special import log_softmax

import nexplain_cli as nx

LABELS = ["O", "B-MOOD", "I-MOOD", "B-PART"]
TAGS = {"good": 1, "bad": 2, "plot": 3, "act": 3, "##ly": 3}  # The last never begins a word.
TEXT = "the acting was good badly , good plot"


def write_head(folder, head, key, labels):
    """A BERT in which a word's own vector outweighs its context, and points at its label."""
    shapes = recorded("bertForSequenceClassification")["shapes"]
    shapes = {name: shape for name, shape in shapes.items() if name.startswith("bert.")}
    arrays = {name: array / 4 for name, array in arrays_of(shapes).items()}
    arrays |= {name: np.ones_like(array) for name, array in arrays.items() if name.endswith("LayerNorm.weight")}
    arrays["bert.embeddings.word_embeddings.weight"] += 3 * np.eye(8)[[TAGS.get(word, 0) for word in WORDS]]
    arrays |= {f"{key}.weight": np.eye(8, dtype=np.float32)[labels], f"{key}.bias": np.zeros(len(labels), np.float32)}
    write_model(folder, head=head, shapes=shapes, id2label=dict(enumerate(LABELS)))
    save_file(arrays, folder / "model.safetensors")
    return folder


@pytest.fixture
def tagger(write, tmp_path):
    return write_head(tmp_path / "m", "ForTokenClassification", "classifier", [0, 1, 2, 3])


@pytest.fixture
def reader(write, tmp_path):
    """An answer starts at "good" and ends at "bad"."""
    return write_head(tmp_path / "m", "ForQuestionAnswering", "qa_outputs", [1, 2])


def logits_of(folder, *texts):
    """Returns (tokens, outputs), from a plain pass over the written texts."""
    model = nx.load_model(folder)
    rows = nx.core.rows.Rows(np.arange(1), np.array([texts], object))
    sized = next(model.by_size(rows))[1]
    return sized.run(sized.network, rows).output.reshape(-1, len(model.outputs))


def test_words_are_grouped_into_entities(tagger):
    found = nx.contrib(tagger, [TEXT, "the was", "bad"])
    entities = [("acting", "PART"), ("good badly", "MOOD"), ("good", "MOOD"), ("plot", "PART"), ("bad", "MOOD")]
    assert [(span["text"], name) for span, name in zip(found.spans, found.targets, strict=True)] == entities
    assert found.rows.tolist() == [0, 0, 0, 0, 2] and found.passed.all()
    assert [(each.code, each.rows) for each in found.warnings] == [("no-span", (1,))]
    assert found.spans[1] == {"text": "good badly", "start": 15, "end": 25}
    logits = logits_of(tagger, TEXT)[[2, 5, 9, 10]]
    np.testing.assert_allclose(found.values[:4], logits.max(axis=1) - logits.mean(axis=1), atol=1e-5)
    predicted = nx.predict(tagger, [TEXT, "the was", "bad"])
    assert [(each["text"], each["type"]) for own in predicted for each in own] == entities
    assert nx.contrib(tagger, [TEXT], target="part").targets.tolist() == ["PART", "PART"]


def test_an_entity_moves_as_the_words_before_it_go(tagger):
    def margin(text, place):
        return (logits := logits_of(tagger, text)[place])[1] - logits.mean()

    found = nx.explain(tagger, ["the acting good was"], target="MOOD", method="occlusion")
    whole = margin("the acting good was", 4)
    drops = [whole - margin(*each) for each in [("acting good was", 3), ("the good was", 2), ("the acting good", 4)]]
    assert found.names() == ["the", "acting", "was"] and min(map(abs, drops)) > 1e-3
    np.testing.assert_allclose(found.scores[0], drops, atol=1e-5)
    assert found.bases[0] == pytest.approx(margin("good", 1), abs=1e-5)


@pytest.mark.parametrize("method", ["shapley", "integrated-gradients", "deeplift"])
def test_the_best_span_lies_within_the_context(reader, method):
    question, context = "good bad", "the good plot was bad ,"
    found = nx.explain(reader, [question], context=context, method=method)
    starts, ends = log_softmax(logits_of(reader, question, context), axis=0).T
    assert found.spans[0] == {"text": "good plot was bad", "start": 4, "end": 21} and found.names() == ["the", ","]
    assert found.passed.all() and found.values[0] == pytest.approx(starts[5] + ends[8], abs=1e-5)
    bare = "good plot was bad" if method == "shapley" else "[MASK] good plot was bad [MASK]"
    (starts, ends), first = log_softmax(logits_of(reader, question, bare), axis=0).T, 4 + (method != "shapley")
    assert found.bases[0] == pytest.approx(starts[first] + ends[first + 3], abs=1e-5)


def test_an_answer_needs_a_context_and_never_ends_before_it_starts(reader):
    nexplain("predict", "--weights", reader, "--text", "good").refused("--context")
    [[answer]] = nx.predict(reader, ["the"], context="bad the good")
    assert answer["text"] in ("bad", "good")
    shown = nexplain("contrib", "--weights", reader, "--text", "the", "--context", "the good bad plot").out
    assert "the [good bad] plot" in shown and "scoring each span's context" in " ".join(shown.split())


def test_spans_reach_every_output(tagger, write, plot):
    write("x.txt", "the was\nthe good\nthe was\nplot was bad\n")
    given = ("--weights", tagger, "--input", "x.txt")
    lines = nexplain("contrib", *given, "--format", "csv").csv
    assert [(each["row"], each["span_text"], each["text"]) for each in lines[:2]] == [
        ("1", "good", "the"),
        ("3", "plot", "was"),
    ]
    assert [each["text"] for each in nexplain("predict", *given, "--format", "csv").csv] == ["good", "plot", "bad"]
    assert "[good]" in plot("contrib", *given)[2]
    assert nexplain("contrib", *given, "--output", "r.json").status == 0
    assert nexplain("contrib", *given, "--output", "r.parquet").status == 0
    loaded = nx.load_result("r.json")
    assert loaded.to_frame().span_text.tolist() == pd.read_parquet("r.parquet").span_text.tolist()
    assert "Ranking over 3 explanations" in nexplain("contrib", *given, "--summary").out
    frame = dd.from_pandas(pd.DataFrame({"text": ["the was", "the good", "was", "the"]}), npartitions=2)
    assert nx.explain_partitions(nx.contrib, tagger, frame).compute().span_text.to_dict() == {1: "good"}
    nexplain("explore", *given).refused("each position")


def test_a_text_with_no_entity_says_so(tagger):
    given = ("feature-importance", "--weights", tagger, "--text", "the was")
    shown = nexplain(*given)
    assert shown.status == 0 and "finds no entity" in shown.err
    assert nexplain(*given, "--format", "json").json["explanations"] == nexplain(*given, "--format", "csv").csv == []
    found = nx.explain(tagger, ["the was"])
    assert len(found) == len(found.to_frame()) == len(found.summary()) == 0 and "no entity" in found._repr_html_()


@pytest.mark.parametrize("at", [None, "block0"])
def test_a_result_with_no_explanation_opens_again(tagger, tmp_path, at):
    found = nx.contrib(tagger, ["the was"], at=at)
    found.save(tmp_path / "none.json")
    loaded = nx.load_result(tmp_path / "none.json")
    assert len(loaded) == 0 and loaded.warnings[0].code == "no-span" and loaded.to_record() == found.to_record()
    assert at or list(loaded.to_frame()) == list(found.to_frame())
