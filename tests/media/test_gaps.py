"""Raw tables: missing values, unseen levels, indices, and names that an exporter changed."""

import numpy as np
import pytest
from helpers import nexplain

import nexplain_cli as nx
from nexplain_cli.core import categories
from nexplain_cli.readers.tables.csv.table import CsvTable

NUMBERS = "features: [a, b, c]\nfill: {a: 7, c: 9}\nlayers: [{weights: [1, 10, 100]}]"
LEVELS = """
features: [a, region]
categories: {region: {levels: [%s], unseen: ignore}}
layers: [{weights: [1, 10, 20, 30]}]
"""
INDEXED = """
inputs: {shop: [1], age: [1]}
layers:
  - {type: embedding, inputs: shop, weights: [[1], [3], [5]]}
  - {name: vector, type: flatten}
  - {type: concatenate, inputs: [vector, age]}
  - {weights: [10, 1]}
"""


def contrib(write, model, table, *options):
    path = write("x.csv", table) if isinstance(table, str) else table
    return nexplain("contrib", "--weights", write("m.yaml", model), "--input", path, "--format", "json", *options)


def column(run, key):
    return [each[key] for each in run.json["explanations"]]


@pytest.mark.parametrize("gap", ["", " ", "NA", "NaN", "nan", "null", "None", "#N/A", '""'])
@pytest.mark.parametrize("mark", [",", ";", "\t"])
def test_a_gap_takes_its_fill(write, gap, mark):
    run = contrib(write, NUMBERS, "a,b,c\n?,1,?\n2,3,4\n5,6,?\n".replace(",", mark).replace("?", gap))
    assert column(run, "value") == [917, 432, 965]
    assert column(run, "inputs")[0] == {"a": None, "b": 1, "c": None}
    assert "fills 3 missing values in 2 rows: a (1), c (2)" in run.err


@pytest.mark.parametrize("with_text", [False, True])
def test_gaps_stay_on_the_fast_path(write, monkeypatch, with_text):
    generator = np.random.default_rng(0)
    values = generator.normal(size=(200, 3)).round(4)
    gaps = (generator.random(values.shape) < 0.4) & [True, False, True]
    cells = np.where(gaps, generator.choice(["", "NA", "NaN"], values.shape), values.astype(str))
    lines = [",".join([*row, "x" if with_text else "1"]) for row in cells]
    monkeypatch.delattr(CsvTable, "_read_carefully")
    run = contrib(write, NUMBERS, "\n".join(["a,b,c,note", *lines]))
    assert column(run, "value") == pytest.approx(np.where(gaps, [7, 0, 9], values) @ [1, 10, 100])


def test_a_short_line_is_not_taken_for_gaps(write):
    contrib(write, NUMBERS, "a,b,c\n1,2\n1,2,3,4\n").refused("line 2", "2 cells")


def test_gaps_in_arrays_and_settings(write, tmp_path):
    np.save(tmp_path / "x.npy", [[np.nan, 1, 2]])
    assert column(contrib(write, NUMBERS, tmp_path / "x.npy"), "value") == [217]
    assert column(contrib(write, NUMBERS, "a,b,c\n1,1,1", "--set", "c=NA"), "value") == [911]
    assert column(contrib(write, NUMBERS, "1,1,\n2,2,\n"), "value") == [911, 922]
    masked = np.ma.masked_equal([[0, 1, 2]], 0)
    for data in ([[None, 1, 2]], {"a": ["NA"], "b": [1], "c": [2]}, masked):
        assert nx.predict(nx.load_model("m.yaml"), data).tolist() == [[217]]


def test_nulls_in_frames_and_parquet(write, tmp_path):
    pandas, _ = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    frame = pandas.DataFrame({"a": pandas.array([None, 2], "Int64"), "region": ["NA", None]})
    frame.to_parquet(tmp_path / "x.parquet")
    run = contrib(write, LEVELS % "EU, NA, nan" + "fill: {a: 7}", tmp_path / "x.parquet")
    assert column(run, "inputs") == [{"a": None, "region": "NA"}, {"a": 2, "region": None}]
    assert nx.predict(nx.load_model("m.yaml"), frame)[:, 0].tolist() == column(run, "value") == [27, 32]


def test_a_gap_without_a_fill_is_refused(write):
    contrib(write, NUMBERS, "a,b,c\n1,2,3\n1,,3\n").refused("line 3, column 'b'", "'fill'")
    contrib(write, NUMBERS, "a,b,c\n1,2,3\n", "--set", "b=NA").refused("--set", "'fill'")
    contrib(write, NUMBERS, "a,b,c\ninf,2,3\n").refused("line 2, column 'a'", "finite")
    contrib(write, LEVELS % "EU, US, JP", "a,region\n1,EU\n1,NA\n").refused("line 3, column 'region'", "'fill'")
    with pytest.raises(nx.InputError, match=r"row 1, column 'region'.*'fill'"):
        nx.predict(nx.load_model("m.yaml"), [[1, "EU"], [1, None]])


@pytest.mark.parametrize(
    ("levels", "fill", "expected"),
    [
        ("EU, NA, nan", "", [30, 20, 30]),
        ("EU, US, None", "", [30, 30, 30]),
        ("EU, US, ''", "", [30, 30, 30]),
        ("EU, NA, None", "fill: {region: EU}", [10, 20, 30]),
    ],
)
def test_a_real_level_wins_over_a_gap(write, levels, fill, expected):
    run = contrib(write, LEVELS % levels + fill, "a,region\n0,\n0,NA\n0,None\n")
    assert column(run, "value") == expected
    assert column(run, "inputs")[0]["region"] is None


def test_an_unseen_level_goes_where_the_encoder_says(write, monkeypatch):
    table = "a,region\n1,EU\n2,Mars\n3,Moon\n"
    run = contrib(write, LEVELS % "EU, US, JP", table)
    assert column(run, "value") == [11, 2, 3]
    assert [inputs["region"] for inputs in column(run, "inputs")] == ["EU", "Mars", "Moon"]
    assert [(each["code"], each["rows"]) for each in run.json["warnings"]] == [("unseen-level", [1, 2])]
    monkeypatch.setattr(categories, "UNSEEN_KEPT", 1)
    run = contrib(write, (LEVELS % "EU, US, JP").replace("ignore", "JP"), table)
    assert column(run, "value") == [11, 32, 33]
    assert column(run, "inputs")[2]["region"] == "(unseen)"
    named = INDEXED + "categories: {shop: {levels: [a, b], unseen: {index: 2}}}"
    assert column(contrib(write, named, "shop,age\nb,1\nz,1\n"), "value") == [31, 51]


@pytest.mark.parametrize("index", [3, -1, 0.5])
def test_an_index_must_be_whole_and_in_range(write, index):
    run = contrib(write, INDEXED, f"shop,age\n2,1\n{index},1\n")
    run.refused("line 3, column 'shop'", f"from 0 to 2, found {index}")
    contrib(write, INDEXED, "shop,age\n2,1\n", "--set", f"shop={index}").refused("from 0 to 2")
    with pytest.raises(nx.InputError, match="row 0, column 'shop'"):
        nx.predict(nx.load_model("m.yaml"), [[index, 1]])


def test_inputs_of_one_value_go_by_name_or_else_in_order(write):
    assert column(contrib(write, INDEXED, "age,shop\n2,1\n"), "scores") == [{"shop": 30, "age": 2}]
    run = contrib(write, INDEXED, "store,years\n1,2\n")
    assert column(run, "scores") == [{"store": 30, "years": 2}]
    assert "taken in order" in run.err
    contrib(write, INDEXED, "store,age\n1,2\n").refused("lacks: shop")
    contrib(write, INDEXED + "features: [shop, age]", "store,years\n1,2\n").refused("lacks: shop, age")


def test_columns_match_the_names_that_skl2onnx_gives_them(write):
    model = "features: [debt_income, _2nd__, loan_size]\nlayers: [{weights: [1, 10, 100]}]"
    run = contrib(write, model, "loan size,2nd %,debt/income\n1,1,1\n", "--set", "debt_income=2")
    assert column(run, "scores") == [{"debt/income": 2, "2nd %": 10, "loan_size": 100}]
    model = "features: [a_b, a_b1, c]\nlayers: [{weights: [1, 10, 100]}]"
    run = contrib(write, model, "c,a.b,a_b\n1,2,3\n")
    assert column(run, "scores") == [{"a.b": 2, "a_b": 30, "c": 100}]
    assert "order that training had" in run.err
    contrib(write, model.replace("a_b1", "d"), "c,d,a.b,a/b\n1,2,3,4\n").refused("appears 2 times")


def test_a_line_of_empty_cells_is_skipped_with_a_notice(write):
    run = contrib(write, NUMBERS.replace("a: 7", "a: 7, b: 8"), "a,b,c\n1,1,1\n,,\nNA,,\n")
    assert column(run, "value") == [111, 987]
    assert "such as line 3" in run.err


def test_text_that_is_spelt_as_a_gap_survives_the_fast_path(write, monkeypatch):
    monkeypatch.delattr(CsvTable, "_read_carefully")
    run = contrib(write, LEVELS % "EU, NA, nan" + "fill: {a: 7}", "key,a,region\nNA,,NA\n,7,\n", "--id", "key")
    assert (column(run, "id"), column(run, "value")) == (["NA", ""], [27, 37])
