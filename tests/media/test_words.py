"""Words and sentences in any script, deleting them, and holding one text of a pair."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, nexplain
from hub_models import write_model
from text_models import WORDS, text_model, token_model
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

import nexplain_cli as nx
from nexplain_cli.api.report import ranking
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.rows import Rows
from nexplain_cli.media.text import TextMedium

REVIEWS = SAMPLES / "reviews" / "model.yaml"
LONG = "The plot was bad and the acting was bad. " * 4 + "The acting was good and the end was good. " * 4
FAMILY, FLAGS = "👩🏽‍👩‍👧", "🇫🇷🇮🇹"


@pytest.fixture
def bert(tmp_path):
    """Reads up to 110 tokens."""
    return write_model(tmp_path / "bert")


def row_of(*texts):
    return Rows(np.zeros(1, int), np.array([texts], object))


def texts_of(parts):
    return [part["text"] for part in parts]


def parts_under(tokenizer, text, tmp_path):
    """Returns each part's text with its tokens."""
    tokenizer.enable_truncation(500)
    divided = replace(text_model(tmp_path).medium, tokenizer=tokenizer).divided(row_of(text))
    tokens, owners = np.array(tokenizer.encode(text).tokens), divided.partition.owners
    assert owners.min() == 0
    return [(part.place["text"], tokens[owners == n].tolist()) for n, part in enumerate(divided.parts)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("यह फ़िल्म बहुत अच्छी थी।", ["यह", "फ़िल्म", "बहुत", "अच्छी", "थी", "।"]),
        ("cafe\u0301s  ferme\u0301,\nnon ", ["cafe\u0301s", "ferme\u0301", ",", "non"]),
        (f"we{FAMILY} ❤️{FLAGS}", ["we", FAMILY, "❤️", FLAGS[:2], FLAGS[2:]]),
        ("ดีที่สุด", ["ดี", "ที่", "สุ", "ด"]),
        ("iPhoneが好き", ["iPhone", "が", "好", "き"]),
        ("정말 좋아요", ["정말", "좋아요"]),
    ],
)
def test_bytes_and_marks_belong_to_their_word(tmp_path, text, words):
    tokenizer = Tokenizer(models.BPE({char: n for n, char in enumerate(pre_tokenizers.ByteLevel.alphabet())}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    assert [word for word, _ in parts_under(tokenizer, text, tmp_path)] == words
    without_tokenizer = TextMedium.token_spans(None, row_of(text))
    assert [text[slice(*span)] for _, span in without_tokenizer] == words


def test_a_script_without_spaces_has_its_tokens_and_a_space_marker_joins_the_next(tmp_path):
    pieces = ["<unk>", "▁", "とても", "良い", "映画", "。", "▁go", "od", ","]
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], 0))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    assert parts_under(tokenizer, "とても良い。 good, 映画", tmp_path) == [
        ("とても", ["▁", "とても"]),
        ("良い", ["良い"]),
        ("。", ["。"]),
        ("good", ["▁go", "od"]),
        (",", [","]),
        ("映画", ["▁", "映画"]),
    ]


def test_an_accent_that_the_tokenizer_strips_stays_in_its_word(tmp_path):
    tokenizer = Tokenizer(models.WordPiece({"[UNK]": 0, "ca": 1, "##fe": 2}))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    assert parts_under(tokenizer, "Ca\u0301fe\u0301", tmp_path) == [("Ca\u0301fe\u0301", ["ca", "##fe"])]


@pytest.mark.parametrize(
    "sentences",
    [
        ["We met Dr. Lee at 3.30 p.m. on Friday. ", "J. K. Rowling came, e.g. Harry did not! ", "So did I. ", "Why?"],
        ['"Is it good?" she asked. ', 'He said "no." ', "Well... maybe... ", "Then (at last.) it ended . ", "ok"],
        ["とても良い。", "「また来る！」", "本当？", "はい"],
        ["यह अच्छी थी। ", "फिर देखूँगा।"],
        ["Pros\n", "1. It is cheap and\nsmall.\n\n", "see example.com for the U.S. price.", "<br />Bye"],
        ["After two floods and a long petition, the new bridge was opened in\n1932. ", "It was dear."],
        ["After two floods and a long petition, there was only one choice left\n", "1. Build it."],
    ],
)
def test_sentences(bert, sentences):
    (parts,) = nx.contrib(bert, ["".join(sentences)], parts="sentence").parts
    assert texts_of(parts) == [sentence.strip() for sentence in sentences]


def test_a_long_text_is_scored_by_sentence_whatever_stands_beside_it(bert):
    texts = [LONG, "Dull plot. Superb cast.", LONG.replace(".", ","), "good " * 63 + ". good", "good " * 64 + ". good"]
    result = nx.contrib(bert, texts)
    assert result.part_kinds.tolist() == ["sentence", "word", "word", "word", "sentence"]
    for text, parts in zip(texts, result.parts, strict=True):
        assert parts == [pytest.approx(part, abs=1e-6) for part in nx.contrib(bert, [text]).parts[0]]
    words = nx.contrib(bert, [LONG], parts="word").parts[0]
    sums = [
        sum(word["score"] for word in words if own["start"] <= word["start"] < own["end"]) for own in result.parts[0]
    ]
    assert len(sums) == 8 and [part["score"] for part in result.parts[0]] == pytest.approx(sums, abs=1e-6)
    assert Attributions.from_record(result.to_record()).part_kinds.tolist() == result.part_kinds.tolist()
    with pytest.warns(UserWarning, match="scored by sentence"):
        result.summary()


def test_a_summary_and_a_gate_stay_with_words(bert, write):
    asked = ("contrib", "--weights", bert, "--text", LONG)
    assert "\nsentence " in nexplain(*asked).out
    counts = {
        each["feature"]: each["count"] for each in nexplain(*asked, "--summary", "--format", "json").json["summary"]
    }
    assert (counts["the"], counts["plot"]) == (16, 4)
    gate = write("gate.yaml", "explain: {command: contrib}\nchecks: [{max_share: {feature: plot, share: 0.01%}}]")
    assert nexplain("check", gate, *asked[1:]).status == 1


def test_a_report_ranks_words_but_shows_a_long_text_by_sentence(bert, monkeypatch):
    monkeypatch.setattr(ranking, "MOST_SECONDS", 0)
    report = nx.report(bert, [LONG], target="yes")
    assert (report.importance.metadata.method, report.importance.scored) == ("deeplift", "word")
    assert (report.cases[0].explanation.method, report.cases[0].explanation.scored) == ("shapley", "sentence")


def test_a_summary_shows_a_rare_word_that_pulls_hard():
    texts = ["The film was good."] * 9 + ["The film was awful."]
    asked = ["contrib", "--weights", REVIEWS, *(word for text in texts for word in ("--text", text)), "--summary"]
    ranked, pulls = nexplain(*asked, "--top", "1").out.split("pulls hardest")
    score = nx.contrib(REVIEWS, texts[-1:]).parts[0][3]["score"]
    (line,) = (line.split() for line in pulls.splitlines() if line.startswith("awful"))
    assert "awful" not in ranked and "good" in pulls
    assert line[1] == "1" and float(line[2]) == pytest.approx(score, abs=0.01)


@pytest.mark.parametrize(
    ("texts", "changes", "absent", "left"),
    [
        (["the acting, good"], {}, [1], "[CLS] the , good [SEP]"),
        (["the acting"], {"parts": "token"}, [1], "[CLS] the ##ing [SEP]"),
        (["good! bad plot! was"], {"parts": "sentence"}, [1], "[CLS] good [UNK] was [SEP]"),
        (["good plot"], {"prompt": "the act, "}, [0, 1], "[CLS] the act , [SEP]"),
        (["good " * 10 + "bad"], {}, range(9), "[CLS] good [SEP]"),
        (["good plot", "badly"], {}, [0], "[CLS] good plot [SEP] [SEP]"),
        (["good plot", "badly"], {"held": 1}, [0], "[CLS] plot [SEP] bad ##ly [SEP]"),
        (["good plot", "was bad"], {"held": None}, [1, 2], "[CLS] good [SEP] bad [SEP]"),
        (["good " * 8 + "bad", "was " * 4], {}, range(4), "[CLS] good good good good good [SEP] [SEP]"),
    ],
)
@pytest.mark.parametrize("bucket", [1, None])
def test_deleting_closes_up_and_brings_nothing_into_view(tmp_path, texts, changes, absent, left, bucket):
    model, row = text_model(tmp_path, bucket=bucket), row_of(*texts)
    model = model.with_medium(schema=replace(model.schema, columns=("a", "b")[: len(texts)]), **changes)
    shorter = model.medium.without(row, np.isin(np.arange(len(model.medium.parts_of(row))), absent)[None])
    _, sized = next(model.by_size(shorter))
    ids = [WORDS.index(token) for token in left.split()]
    segments = np.arange(len(ids)) > left.split().index("[SEP]")
    expected = nx.predict(token_model(len(ids)), [[*ids, *[1] * len(ids), *segments]])
    np.testing.assert_allclose(sized.run(sized.head.output_network, shorter).output, expected, atol=1e-9)


@pytest.mark.parametrize("method", ["integrated-gradients", "deeplift", "shapley"])
def test_a_held_text_stays_in_the_baseline(tmp_path, method):
    model, asked = text_model(tmp_path), {"context": "was bad", "method": method, "baseline": "mask", "target": 0}
    for hold, words, masked in (
        (None, ["was", "bad"], [8, 6, 3, 4, 4]),
        ("context", ["good", "plot"], [4, 4, 3, 7, 9]),
        ("none", ["good", "plot", "was", "bad"], [4, 4, 3, 4, 4]),
    ):
        result = nx.explain(model, "good plot", hold=hold, **asked)
        assert texts_of(result.parts[0]) == words and result.passed.all()
        base = nx.contrib(token_model(7), [2, *masked, 3, *[1] * 7, 0, 0, 0, 0, 1, 1, 1], target=0).values
        np.testing.assert_allclose(result.bases, base)


def test_contrib_gives_a_held_text_to_the_base(tmp_path):
    held, both = (
        nx.contrib(text_model(tmp_path), "good plot", context="was bad", hold=hold) for hold in (None, "none")
    )
    assert held.parts[0] == both.parts[0][2:] and held.settings["hold"] == "text"
    np.testing.assert_allclose(held.bases, both.bases + both.scores[0, :2].sum())


def test_a_context_is_a_text_or_a_whole_file(write):
    asked, passage = ("contrib", "--weights", REVIEWS, "--text", "good", "--format", "json"), "dull plot,\nbad cast"
    given = nexplain(*asked, "--context", passage).json["explanations"]
    assert given[0]["texts"] == ["good", passage]
    assert nexplain(*asked, "--context", write("notes.md", passage + "\n")).json["explanations"] == given
    assert nexplain(*asked, "--context", "-", stdin=passage.encode()).json["explanations"] == given
    assert nx.contrib(REVIEWS, pd.Series({"u": "good"}), context="dull").to_frame().index.tolist() == ["u"]
    write("in/passage.txt", passage)
    assert nexplain(*asked, "--config", write("in/c.yaml", "context: passage.txt")).json["explanations"] == given
    assert nexplain(*asked, "--context", "notes.md", "--output", "notes.md").status == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--text", "a", "--context", "missing.txt"], "missing.txt: cannot be read"),
        (["--text", "a", "--hold", "text"], "--hold is for pairs"),
        (["--text", "a", "--context", "b", "--hold", "query"], "none, text, context"),
        (["--input", SAMPLES / "reviews" / "test.csv", "--context", "b"], "name its two columns"),
    ],
)
def test_a_pair_that_is_given_wrongly_is_refused(arguments, message):
    result = nexplain("contrib", "--weights", REVIEWS, *arguments)
    assert result.status == 2 and message in " ".join(result.err.split())


def test_a_gate_holds_the_first_text_but_swaps_words_in_it(write):
    write("pairs.csv", "q,p\nsuperb,the film\nsuperb,the plot\n")
    start = f"weights: {REVIEWS}\ninput: pairs.csv\ntext-column: [q, p]\n"

    def gate(rule, more=""):
        return nexplain("check", write("gate.yaml", f"{start}{more}\nchecks: [{rule}]"))

    share = "{max_share: {feature: superb, share: 1%}}"
    assert "--hold none" in gate(share).err and gate(share, "hold: none").status == 1
    assert gate("{swap: {words: [superb, awful], max_changed: 0}}").status == 1
    nexplain("contrib", "--config", write("c.yaml", start), "--hold", "p", "--summary", "--output", "approved.json")
    drift = "{drift: {against: approved.json, max_share_change: 0.1%}}"
    assert gate(drift).status == 0 and "records hold" in gate(drift, "hold: none").err


def test_predict_shows_the_probability_beside_logits(bert):
    odds = np.exp(nx.predict(bert, ["good"])[0])
    shown = nexplain("predict", "--weights", bert, "--text", "good").out
    assert "probability" in shown and f"{odds.max() / odds.sum():.4f}" in shown
    assert "probability" not in nexplain("predict", "--weights", REVIEWS, "--text", "good").out
