"""Texts give the same rows by every route, and what is not text is refused."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, nexplain, sample
from hypothesis import given
from hypothesis import strategies as st
from text_models import save_tokenizer, text_model

import nexplain_cli as nx
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows

REVIEWS = SAMPLES / "reviews" / "model.yaml"
MODEL, LOADED = ["--weights", REVIEWS], nx.load_model(REVIEWS)
TEXTS = ["# the plot dragged", "", '  "Good", 12; total', "很好 😀 not bad", "NA"]
FLAGS = [word for text in TEXTS for word in ("--text", text)]


def explained(*arguments, **more):
    return nexplain("contrib", *MODEL, *arguments, "--format", "json", **more).json["explanations"]


def as_csv(rows, **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows(rows)
    return file.getvalue()


def test_every_route_gives_the_same_rows(write):
    lines, table = "\n".join(TEXTS) + "\n", [["n", "Review"], *enumerate(TEXTS)]
    frame, column = pd.DataFrame({"review": TEXTS}), ["--text-column", "review"]
    frame.to_parquet("a.parquet")
    expected = explained(*FLAGS)
    assert [len(each["parts"]) for each in expected] == [4, 0, 7, 5, 1]
    assert explained("--input", write("a.txt", "\ufeff" + lines.replace("\n", "\r\n"))) == expected
    assert explained("--input", "-", stdin=lines.encode()) == expected
    assert explained("--input", "-", *column, stdin=as_csv(table).encode()) == expected
    assert explained("--input", "a.parquet", *column) == expected
    for mark in ",;\t":
        assert explained("--input", write("a.csv", as_csv(table, delimiter=mark)), *column) == expected
    assert explained("--input", write("b.csv", as_csv([["text"], *zip(TEXTS)]))) == expected
    assert explained("--input", write("c.csv", as_csv(table[1:])), "--no-header", "--text-column", 1) == expected
    for result in (nx.contrib(LOADED, TEXTS), nx.contrib(LOADED, frame, text_column="review")):
        assert result.parts == [each["parts"] for each in expected]


@given(st.lists(st.text(st.sampled_from('good bad\n",;=é很😀'), max_size=12), min_size=1, max_size=4))
def test_parts_are_slices_of_their_cells_and_add_up(texts):
    table = as_csv([["id", "review"], *enumerate(texts)]).encode()
    rows = explained("--input", "-", "--text-column", "review", "--id", "id", stdin=table)
    for n, (text, row) in enumerate(zip(texts, rows, strict=True)):
        assert row["id"] == str(n) and not {"scores", "inputs"} & row.keys()
        assert all(text[part["start"] : part["end"]] == part["text"] for part in row["parts"])
        assert row["base"] + sum(part["score"] for part in row["parts"]) == pytest.approx(row["value"])


def test_rows_are_chosen_across_blocks(write):
    write("a.txt", "".join(f"{n} good\n" for n in range(3000)))
    rows = explained("--input", "a.txt", "--rows", "5,2500")
    assert [(row["row"], row["parts"][0]["text"]) for row in rows] == [(5, "5"), (2500, "2500")]


def test_a_pair_names_its_columns(tmp_path):
    model, columns = text_model(tmp_path), ["query", "passage"]
    pd.DataFrame({"passage": ["was good"], "query": ["plot"]}).to_csv(tmp_path / "a.csv")
    (parts,) = nx.contrib(model, tmp_path / "a.csv", text_column=columns, hold="none").parts
    places = [(part["column"], part["text"], part["start"]) for part in parts]
    assert places == [("query", "plot", 0), ("passage", "was", 0), ("passage", "good", 4)]
    assert nx.contrib(model, [("plot", "was good")], text_column=columns, hold="none").parts == [parts]


@pytest.mark.parametrize("baseline", ["mask", "pad"])
def test_a_baseline_is_the_text_with_its_tokens_replaced(baseline):
    options = {"target": "positive", "versus": "negative"}
    result = nx.feature_importance(LOADED, "the acting", baseline=baseline, **options)
    ((negative, positive),) = nx.predict(LOADED, f"[{baseline.upper()}] " * 3)
    assert result.settings["baseline"] == baseline
    assert result.bases[0] == pytest.approx(np.log(positive / negative))


@pytest.mark.parametrize("command", ["contrib", "feature-importance"])
def test_likeness_is_symmetric_and_recorded(command, write):
    def run(text, other):
        return nexplain(command, *MODEL, "--text", text, "--similar-to", other, "--format", "json").json

    one, other = run("not good.", "it dragged"), run("it dragged", write("a.txt", "not good.\nsuperb\n"))
    assert (one["settings"]["similar_to"], other["settings"]["similar_to"]) == ("it dragged", "a.txt")
    assert one["explanations"][0]["value"] == pytest.approx(other["explanations"][0]["value"])


def test_a_table_is_like_the_first_row_of_another():
    model, table = SAMPLES / "wine" / "model.yaml", SAMPLES / "wine" / "test.csv"
    outputs = nx.predict(model, table)
    np.testing.assert_allclose(nx.feature_importance(model, table, similar_to=table).values, outputs @ outputs[0])


def test_a_flag_wins_over_the_rows_of_a_config_file(write):
    write("a.txt", "bad\n")
    assert explained("--config", write("a.yaml", "input: a.txt"), "--text", "good")[0]["parts"][0]["text"] == "good"
    assert explained("--config", write("b.yaml", "text: good"), "--input", "a.txt")[0]["parts"][0]["text"] == "bad"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--weights", SAMPLES / "wine" / "model.yaml", "--text", "good"], "--text needs a model that reads text"),
        ([*sample("wine"), "--text-column", "ash"], "--text-column needs a model that reads text"),
        ([*sample("wine"), "--parts", "word"], "--parts is for text"),
        ([*sample("wine"), "--baseline", "mask"], "zero, mean"),
        ([*MODEL, "--input", SAMPLES / "wine" / "test.csv"], "--text-column"),
        ([*MODEL, "--input", "a.npy"], "holds numbers"),
        ([*MODEL, "--text", "good", "--set", "a=1"], "--set"),
        ([*MODEL, "--text", "good", "--parts", "patch"], "word, token"),
        ([*MODEL, "--text", "good", "--baseline", "blur"], "mask, pad"),
        ([*MODEL, "--text", "good", "--baseline", "masks"], "Did you mean 'mask'"),
        ([*MODEL, "--text", "good", "--id", "n"], "bare texts"),
        ([*MODEL, "--text", "good", "--similar-to", "lost.txt"], "lost.txt: cannot be read"),
        ([*MODEL, "--text", "caf\udce9"], "not UTF-8"),
        ([*MODEL, "--text", "good", "--input", "a.txt"], "both give the rows"),
        ([*MODEL, "--input", "a.txt", "--text-column", "review"], "has no column 'review'"),
        ([*MODEL, "--input", "a.txt", "--text-column", "a", "--text-column", "b"], "names a pair"),
        ([*MODEL, "--input", "commas.csv"], "line 3: has 2 cells"),
        ([*MODEL, "--input", "quote.csv"], "line 2: a quote"),
        ([*MODEL, "--input", "empty.txt"], "has no rows"),
        ([*MODEL, "--text", "", "--summary", "--format", "csv"], "no words"),
        (MODEL, "Missing option '--input'"),
    ],
)
def test_bad_input_gets_one_error(arguments, words, write):
    files = {
        "a.txt": "good\n",
        "commas.csv": "text\ngood\nwell, bad\n",
        "quote.csv": 'text\n"good\nbad\n',
        "empty.txt": "",
    }
    for name, content in files.items():
        write(name, content)
    nexplain("feature-importance", *arguments).refused(words)


def test_python_refuses_numbers_and_takes_nulls_as_empty():
    with pytest.raises(nx.InputError, match="row 1: the model reads text, but found int"):
        nx.predict(LOADED, ["good", 3])
    np.testing.assert_array_equal(nx.predict(LOADED, pd.Series(["good", None])), nx.predict(LOADED, ["good", ""]))


def test_stored_texts_spill():
    blocks = (Rows(np.array([n]), np.array([[str(n) * 1000]], object)) for n in range(9))
    store = RowStore(blocks, memory=2500)
    assert sum(isinstance(block, Rows) for block in store._blocks) == 2
    assert [rows.values[0, 0] for rows in store] == [str(n) * 1000 for n in range(9)]


def test_a_free_length_is_each_texts_own_and_survives_convert(write, tmp_path):
    save_tokenizer(tmp_path / "tokenizer.json")
    layers = f"[{{type: embedding, weights: {[[n] for n in range(1, 15)]}}}, {{type: sum, axes: [0]}}]"
    path = write("m.yaml", f"tokenizer: tokenizer.json\ninput_shape: [null]\nlayers: {layers}\n")
    for model in (path, nx.convert(path, tmp_path / "copy.yaml")[0]):
        # Each token counts its id plus one, and [CLS] and [SEP] make 7.
        assert nx.predict(model, ["", "the plot", "good " * 100]).ravel().tolist() == [7, 20, 907]


def test_a_fixed_length_survives_convert(tmp_path):
    path, texts = REVIEWS, ["The plot was dull.", "superb " * 40]
    own, copy = (nx.contrib(model, texts) for model in (path, nx.convert(path, tmp_path / "copy.yaml")[0]))
    assert own.parts == copy.parts


@pytest.mark.parametrize(
    "table",
    [
        "Reviews, March\n\nid,text\n1,good\n2,\n3,dull\n",
        "sep=;\nid;Text\n1;good\n2;\n3;dull\n",
        "id,text\n,\n1,good\n   \n2,\n3,dull\n,\n",
    ],
)
def test_titles_and_empty_rows_are_no_texts(write, table):
    rows = write("x.csv", table)
    np.testing.assert_array_equal(nx.predict(LOADED, rows), nx.predict(LOADED, ["good", "", "dull"]))
    rows = write("x.csv", table + "4,one;two,three;four\n")
    nexplain("predict", *MODEL, "--input", rows).refused(f"line {table.count(chr(10)) + 1}: has 3 cells")


def test_a_library_without_offsets_is_blamed_and_not_the_file(monkeypatch):
    monkeypatch.setattr("tokenizers.Encoding", object)
    result = nexplain("contrib", *MODEL, "--text", "good")
    result.refused('pip install "tokenizers<1"')
    assert "tokenizer.json" not in result.err
