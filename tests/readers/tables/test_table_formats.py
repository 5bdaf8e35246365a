"""Each way to save a table gives the clean CSV's result, and a damaged or swollen file is refused."""

import gzip
import io
import re
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import SAMPLES, nexplain

import nexplain_cli as nx
from nexplain_cli import limits
from nexplain_cli.readers.tables import lines

MODEL = "features: [size, town, lift]\ncategories: {town: [Köln, Orléans]}\nlayers: [{weights: [1, 10, 20, 100]}]\n"
FLATS = pd.DataFrame(
    {"name": ["a", "b\nc", "d"], "size": [1.125, 2, 7], "town": ["Köln", "Orléans", "Köln"], "lift": [1, 0, 1]}
)
WANTED = [111.125, 22, 117]
REVIEWS = SAMPLES / "reviews" / "model.yaml"


def encoded(encoding):
    return lambda frame: frame.to_csv(index=False).encode(encoding)


def as_json_lines(frame):
    return frame.to_json(orient="records", lines=True).encode()


def as_workbook(frame):
    frame.to_excel(file := io.BytesIO(), index=False)
    return file.getvalue()


FORMS = {
    "utf-16.csv": encoded("utf-16"),
    "utf-16-be.csv": encoded("utf-16-be"),
    "cp1252.csv": encoded("cp1252"),
    "x.csv.gz": lambda frame: gzip.compress(encoded("cp1252")(frame)),
    "x.jsonl": as_json_lines,
    "x.jsonl.gz": lambda frame: gzip.compress(as_json_lines(frame)),
    "x.xlsx": as_workbook,
}


def predicted(*arguments, **more):
    result = nexplain("predict", *arguments, "--format", "json", **more)
    return [list(row["outputs"].values())[-1] for row in result.json["predictions"]]


@pytest.fixture
def files(write):
    return lambda name, data: ["--weights", write("m.yaml", MODEL), "--input", write(name, data)]


@pytest.mark.parametrize("lift", [[1, 0, 1], ["Yes", "no", "yes"], [True, False, True]])
@pytest.mark.parametrize("name", FORMS)
def test_a_table_by_file_and_by_pipe(files, name, lift):
    given = files(name, data := FORMS[name](FLATS.assign(lift=lift)))
    assert predicted(*given) == WANTED
    assert nx.contrib("m.yaml", name, id="name").ids.tolist() == FLATS.name.tolist()
    assert name == "x.xlsx" or predicted(*given[:3], "-", stdin=data) == WANTED


@pytest.mark.parametrize("name", FORMS)
def test_training_baseline_and_expected_rows(files, write, name):
    given = files("clean.csv", FLATS.to_csv(index=False))
    write(name, FORMS[name](FLATS))
    for option in ("train", "baseline"):
        assert nx.feature_importance("m.yaml", "clean.csv", **{option: name}).bases == pytest.approx(np.mean(WANTED))
    write("gate.yaml", f"checks: [{{predictions: {{file: {name}}}}}]")
    for shift, status in ((0, 0), (1, 1)):
        write(name, FORMS[name](pd.DataFrame({"row": range(3), "y": np.add(WANTED, shift)})))
        assert nexplain("check", "gate.yaml", *given).status == status


@pytest.mark.parametrize("name", FORMS)
def test_texts(write, name):
    texts = ["The café was “great”.", "dull,\nflat", "no"]
    data = FORMS[name](pd.DataFrame({"n": range(3), "text": texts}))
    wanted = nx.predict(REVIEWS, texts)[:, -1].tolist()
    assert nx.predict(REVIEWS, write(name, data))[:, -1].tolist() == wanted
    assert name == "x.xlsx" or predicted("--weights", REVIEWS, "--input", "-", stdin=data) == wanted


def test_a_piped_table_whose_texts_have_another_name_is_refused():
    given, table = ["--weights", REVIEWS, "--input", "-"], b'review,label\ngood,1\n"dull, flat",0\n'
    nexplain("predict", *given, stdin=table).refused("review, label", "--text-column", "--no-header")
    assert len(predicted(*given, "--text-column", "review", stdin=table)) == 2
    assert len(predicted(*given, "--no-header", stdin=table)) == 3
    for prose in (b"dull, flat\ngood, great\n", b"dull,flat\ngood\n", b"dull,flat\n"):
        assert len(predicted(*given, stdin=prose)) == prose.count(b"\n")


@pytest.mark.parametrize("name", FORMS)
def test_pixels_for_a_model_of_image_files(write, name):
    model, pixels = SAMPLES / "shapes" / "model.yaml", np.random.default_rng(0).normal(size=(2, 3072)).round(2)
    table = write(name, FORMS[name](pd.DataFrame(pixels).add_prefix("pixel")))
    np.testing.assert_array_equal(nx.predict(model, table), nx.predict(model, pixels))


def test_a_formula_counts_only_if_it_was_computed(write):
    model = write("m.yaml", "features: [a, b]\nfill: {b: 7}\nlayers: [{weights: [1, 10]}]")
    pd.DataFrame({"a": [4], "b": ["=A2/2"]}).to_excel("x.xlsx", index=False)
    nexplain("predict", "--weights", model, "--input", "x.xlsx").refused("line 2", "=A2/2")
    with zipfile.ZipFile("x.xlsx") as source, zipfile.ZipFile("saved.xlsx", "w") as copy:
        for name in source.namelist():
            part = source.read(name).replace(b'fullCalcOnLoad="1"', b"")
            copy.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>2</v>", part))
    assert nx.predict(model, "saved.xlsx").item() == 24


def test_a_piped_header_and_last_blank_lines_are_no_texts(write):
    given, wanted = ["--weights", REVIEWS, "--input"], nx.predict(REVIEWS, ["good", "", "dull"])[:, -1].tolist()
    for table in ('text\ngood\n""\ndull\n \n', "label;Text\na;good\nb;\nc;dull\n", "good\n\ndull\n\n  \r\n"):
        assert predicted(*given, "-", stdin=table.encode()) == wanted
    assert predicted(*given, "-", stdin=b"March\n\nn,text\n1,good\n2,\n3,dull\n") == wanted
    assert len(predicted(*given, "-", stdin=b"good\ntext\nThe plot, text, and cast\n")) == 3
    assert predicted(*given, write("x.txt", "good\n\ndull\n\n")) == wanted
    assert len(predicted(*given, "-", "--no-header", stdin=b"text\ngood\n")) == 2
    assert len(predicted(*given, write("x.txt", "text\ngood\n"))) == 2
    nexplain("predict", *given, write("x.txt", "\n \n")).refused("no rows")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
def test_the_first_accent_may_come_late_and_blocks_may_cut_it(files, monkeypatch, encoding):
    table = "size,lift,town\r\n" + "\r\n" * 40 + "1,1,Köln\r\n2,0,Orléans\r\n"
    for size in range(60, 110, 2):
        monkeypatch.setattr(lines, "BLOCK_BYTES", size)
        assert nx.predict(*files("x.csv", table.encode(encoding))[1::2]).ravel().tolist() == [111, 22]


def test_yes_and_no_as_levels_labels_and_in_frames(write):
    frame = FLATS.assign(lift=["yes", "No", "YES"])
    assert nx.predict(write("m.yaml", MODEL), frame).ravel().tolist() == WANTED
    model = write("n.yaml", "features: [lift]\ncategories: {lift: [0, 1]}\noutputs: [0, 1]\n"
                  "layers: [{weights: [[1, 0], [0, 1]], activation: softmax}]")  # fmt: skip
    assert nx.predict(model, frame).argmax(axis=1).tolist() == [1, 0, 1]
    words, digits = (
        nx.feature_importance(model, frame, labels=labels, method="permutation").values
        for labels in (["no", "no", "yes"], [0, 0, 1])
    )
    assert words.tolist() == digits.tolist()


def test_json_lines_may_lack_keys_and_order_them_freely(write):
    model = write("m.yaml", MODEL + "fill: {size: 5}")
    rows = '{"lift": 1, "town": "Köln"}\n\n{"size": NaN, "town": "Köln", "lift": 0, "more": [1]}\n'
    assert nx.predict(model, write("x.jsonl", rows)).ravel().tolist() == [115, 15]


def test_a_sheet_with_a_title_a_total_and_a_wrong_size(files):
    book = openpyxl.Workbook()
    for row in [["Flats"], [], FLATS.columns.tolist(), *FLATS.to_numpy().tolist()]:
        book.active.append(row)
    book.create_sheet("Notes")
    book.save(file := io.BytesIO())
    with zipfile.ZipFile(file) as source, zipfile.ZipFile("x.xlsx", "w") as copy:
        for name in source.namelist():
            copy.writestr(name, re.sub(rb'<dimension ref="[^"]*"', b'<dimension ref="A1:B4"', source.read(name)))
    given = files("x.xlsx", Path("x.xlsx").read_bytes())
    assert predicted(*given) == predicted(*given, "--decimal", ",") == WANTED
    assert "first sheet, 'Sheet'" in nexplain("predict", *given).err
    book.move_sheet("Notes", -1), book.save("y.xlsx"), book.move_sheet("Notes", 1)
    nexplain("predict", *given[:3], "y.xlsx").refused("first sheet, 'Notes'")
    book.active.append(["Summe", 10.125, "Köln", 2])
    book.save("x.xlsx")
    nexplain("predict", *given).refused("line 7", "--no-footer")


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("x.csv.gz", FORMS["x.csv.gz"](FLATS)[:-12], "damaged gzip"),
        ("x.csv.gz", b"\x1f\x8bnothing of the kind", "damaged gzip"),
        ("x.csv.gz", gzip.compress(gzip.compress(b"a")), "compressed"),
        ("x.xlsx", as_workbook(FLATS)[:-50], "damaged"),
        ("x.xlsx", as_workbook(pd.DataFrame()), "no rows"),
        ("x.jsonl", b"", "no rows"),
        ("x.jsonl", as_json_lines(FLATS) + b'{"size": 1,', "line 4"),
        ("x.jsonl", b'{"town": "\\ud83d"}', "line 1"),
        ("x.jsonl", b"[" * 100_000, "line 1"),
        ("x.jsonl", b'{"size": [1], "town": "K\\u00f6ln", "lift": 1}', "column 'size'"),
        ("x.jsonl", b'{"size": "big", "town": "K\\u00f6ln", "lift": 1}', "the text 'big'"),
        ("x.jsonl", b'{"size": 1%s, "town": "K\\u00f6ln", "lift": 1}' % (b"0" * 400), "column 'size'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_gets_one_error(files, name, data, words):
    nexplain("predict", *files(name, data)).refused(name, words)


def test_a_file_that_swells_is_refused(files, monkeypatch):
    monkeypatch.setattr(limits, "FREELY_UNPACKED_BYTES", 200_000)
    bomb = gzip.compress(b"size,town,lift\n" + b"\n" * 9_000_000)
    nexplain("predict", *files("x.csv.gz", bomb)).refused("300 times")
    nexplain("predict", "--weights", "m.yaml", "--input", "-", stdin=bomb).refused("300 times")
    with zipfile.ZipFile(file := io.BytesIO(as_workbook(FLATS)), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/more.xml", b" " * 9_000_000)
    nexplain("predict", *files("x.xlsx", file.getvalue())).refused("50 times")
    book = openpyxl.Workbook()
    book.active["XFD1"] = book.active["A1048576"] = 1
    book.save("x.xlsx")
    nexplain("predict", "--weights", "m.yaml", "--input", "x.xlsx").refused("50 times")


IDS = "input_shape: [%s]\nlayers: [{type: embedding, weights: [[0], [1], [20], [300]]}, {type: sum, axes: [0]}]\n"


def test_an_array_of_token_ids_says_how_long_its_rows_are(write):
    model, ids = write("m.yaml", IDS % "null"), np.array([[1, 2, 0], [3, 3, 1]])
    np.save("x.npy", ids)
    for rows in (ids, ids.tolist(), "x.npy"):
        assert nx.predict(model, rows).ravel().tolist() == [21, 601]
    assert nx.predict(model, ids[1]).item() == 601


@pytest.mark.parametrize("length", ["null", 3])
def test_raw_text_needs_a_tokenizer(write, length):
    for rows in (["a good film"], "a good film", pd.DataFrame({"text": ["good"]}), write("x.txt", "a film\nbad\n")):
        with pytest.raises(nx.InputError, match=r"takes token ids.*'tokenizer'"):
            nx.predict(write("m.yaml", IDS % length), rows)


@pytest.mark.parametrize("text", ["1_0", "5%"])
def test_a_text_among_typed_numbers_is_refused_with_its_row(write, text):
    model, frame = write("m.yaml", MODEL), FLATS.assign(size=["1", text, "7"])
    message = f"row 1, column 'size' holds the text '{text}'"
    Path("x.jsonl").write_bytes(as_json_lines(frame))
    nexplain("predict", "--weights", model, "--input", "x.jsonl").refused(message)
    with pytest.raises(nx.InputError, match=message):
        nx.predict(model, frame)


def test_a_mistyped_path_is_no_cell_of_a_model_of_one_feature(write):
    with pytest.raises(nx.InputError, match=r"rows\.csv: cannot be read"):
        nx.predict(write("m.yaml", "layers: [{weights: [[2]]}]"), "rows.csv")
