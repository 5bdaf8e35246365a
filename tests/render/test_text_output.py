"""Parts in files, in the terminal and in pictures."""

import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, nexplain
from rich.cells import cell_len

import nexplain_cli as nx
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.core.segments import Part
from nexplain_cli.render.spans import scored_texts
from nexplain_cli.render.tables.attributions import View, attribution_table
from nexplain_cli.render.tables.page import Screen

REVIEWS = SAMPLES / "reviews" / "model.yaml"
MODEL = ["--weights", REVIEWS]
SENTENCE = "The plot was superb and the cast was dull."


def table_of(result, screen):
    totals = Totals(result.metadata)
    totals.add(result)
    return attribution_table([result], totals, View(None, False, 3), screen).decode()


def with_places(result, *places):
    parts = np.fromiter([tuple(Part("", place) for place in places)], object)
    return replace(result, row_parts=parts)


def test_flat_files_have_a_line_per_part(write):
    arguments = ["feature-importance", *MODEL, "--method", "shapley", "--text", "", "--text", "= good " * 9]
    _, parts = (each["parts"] for each in nexplain(*arguments, "--format", "json").json["explanations"])
    assert any(part["error"] for part in parts)
    nexplain(*arguments, "--output", "a.parquet")
    frame = pd.read_parquet("a.parquet")
    assert frame.row.tolist() == [0] + [1] * 18
    flat = [{key: part[key] for key in part if key not in ("drop_if_deleted", "opposite_sign")} for part in parts]
    assert frame[list(flat[0])][1:].to_dict("records") == flat
    lines = nexplain(*arguments, "--format", "csv").csv
    assert [line["text"] for line in lines[:3]] == ["", "'=", "good"]
    assert [float(line["score"]) for line in lines[1:]] == [part["score"] for part in parts]


def test_a_box_is_four_columns():
    result = with_places(nx.contrib(REVIEWS, "good"), {"box": [0, 8, 16, 24]})
    columns = result.frame().columns()
    assert [columns[key][0] for key in ("left", "top", "right", "bottom")] == [0, 8, 16, 24]


def test_the_summary_counts_words():
    texts = ["Good, good", "not good"]
    arguments = ["contrib", *MODEL, "--text", texts[0], "--text", texts[1], "--summary"]
    scores = [part["score"] for own in nx.contrib(REVIEWS, texts).parts for part in own if "ood" in part["text"]]
    (line,) = (line for line in nexplain(*arguments, "--format", "csv").csv if line["feature"] == "good")
    assert (line["count"], float(line["mean_abs"])) == ("3", pytest.approx(np.abs(scores).sum() / 2))
    assert re.search(r"^good +3 ", nexplain(*arguments).out, re.MULTILINE)


def test_signs_stand_under_their_words_without_colour():
    out = nexplain("contrib", *MODEL, "--text", "很好 " + SENTENCE, "--target", "positive").out
    lines = out.splitlines()
    text, signs = lines[(n := lines.index("  很好 " + SENTENCE))], lines[n + 1]
    for word, sign in (("superb", "+"), ("dull", "-")):
        start = cell_len(text[: text.index(word)])
        assert signs[start - 1 : start + len(word)] == " " + sign * len(word)
    assert "\x1b" not in out and len(re.findall(r"\bbase\b", out)) == 1


def test_a_terminal_gets_colours_unless_it_declines(monkeypatch):
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.delenv("NO_COLOR", raising=False)
    result = nx.contrib(REVIEWS, SENTENCE, target="positive")
    shades = {word: code for code, word in re.findall(r"48;5;(\d+)m(\w+)", table_of(result, Screen(80, True)))}
    assert shades["superb"] in ("215", "208") and shades["dull"] in ("117", "39")
    monkeypatch.setenv("NO_COLOR", "1")
    assert "48;5" not in table_of(result, Screen(80, True))


@pytest.mark.parametrize("command", ["contrib", "feature-importance", "predict"])
def test_any_text_fits_and_stays_text(command):
    texts = ["[red]good\x1b[2J\nbad\u202e", "这部电影很好" * 30, "x" * 300 + " 😀"]
    done = nexplain(command, *MODEL, *(word for text in texts for word in ("--text", text)))
    assert r"[red]good\x1b[2J\nbad\u202e" in done.out
    assert max(map(cell_len, done.out.splitlines())) <= 80
    assert "(row 1): The text is longer" in done.err


def test_the_tokens_of_one_character_show_it_once():
    result = nx.contrib(REVIEWS, "good bad")
    shared = with_places(result, *[{"text": "good", "start": 0, "end": 4}] * 2)
    assert scored_texts(shared)["text"] == [("good", pytest.approx(result.scores.sum())), (" bad", None)]


def test_a_table_says_when_its_integral_is_approximate():
    result = nx.feature_importance(REVIEWS, SENTENCE)
    assert "approximate" not in table_of(replace(result, integral_errors=np.zeros(1)), Screen())
    assert "estimated error is 0.42%" in table_of(replace(result, integral_errors=np.array([0.0042])), Screen())


def test_inspect_describes_the_tokenizer():
    assert nx.inspect(REVIEWS)["text"]["max_tokens"] == 32
    assert "WordPiece" in nexplain("inspect", *MODEL).out


@pytest.mark.parametrize(("more", "label"), [([], "superb"), (["--summary"], "was  (2)")])
def test_plots_hold_the_words(more, label, write):
    done = nexplain("contrib", *MODEL, "--text", "", "--text", SENTENCE + " $<", *more, "--plot", "a.svg")
    assert done.status == 0
    assert {label} <= {element.text for element in ElementTree.parse("a.svg").iter()}
