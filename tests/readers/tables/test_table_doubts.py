"""A table that may be meant otherwise is refused, and a plain one is read."""

import bz2
import hashlib
import io
import pickle
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import nexplain

import nexplain_cli as nx
from nexplain_cli.core.categories import Category
from nexplain_cli.core.schema import Schema
from nexplain_cli.readers.inputs import sources
from nexplain_cli.readers.tables import lines
from nexplain_cli.readers.tables.columns import TableOptions
from nexplain_cli.readers.tables.csv.table import CsvTable

NAMELESS = "layers: [{weights: [[1], [1], [1]]}]\n"
NAMED = NAMELESS + "features: [age, income, debt]\n"
GRADES = "features: [grade]\ncategories: {grade: [A, top grade, B+, w, x]}\n"
GRADES += "layers: [{weights: [[1], [2], [3], [4], [5]]}]"
CLEAN = "age,income,debt\n30,100,2\n40,200,4\n25,150,1\n"
PEOPLE = "id,name,age,income,debt\n1,Ann,30,100,2\n2,Bo,40,200,4\n3,Cy,25,150,1\n"
THOUSANDS = "age\tincome\tdebt\n42\t52.100\t3.600\n44\t42.900\t7.300\n"


@pytest.fixture
def run(write):
    def run(table, *options, model=NAMED, command="predict"):
        if not isinstance(table, str | bytes):
            pq.write_table(table, "t.parquet")
        name = write("t.csv", table) if isinstance(table, str | bytes) else "t.parquet"
        return nexplain(command, "--weights", write("m.yaml", model), "--input", name, "--format", "json", *options)

    return run


def sums(result):
    return [row["outputs"]["y"] for row in result.json["predictions"]]


def codes(result):
    return [warning["code"] for warning in result.json["warnings"]]


@pytest.mark.parametrize("block", [30, 1 << 20])
@pytest.mark.parametrize(
    ("table", "words"),
    [
        (THOUSANDS, ["line 2", "'52.100'", "52100", "--decimal"]),
        (THOUSANDS.replace("\t", "|"), ["line 2"]),
        (THOUSANDS.replace("52.100", '"52.100"'), ["line 2"]),
        ("age income debt\n1 2 3\n42 52.000 3\n", ["line 3"]),
        (PEOPLE + ",Total,95,450,7\n", ["line 5", "remove", "--no-footer"]),
        (PEOPLE + '\n,"Average",31.67,150,2.33\n\n', ["line 6"]),
        (PEOPLE + ",Gesamt,95,450,7\n", ["line 5"]),
        (PEOPLE + ",Total,0,450,0\n", ["line 5"]),
        (CLEAN + "95,450,7\n", ["line 5"]),
        (CLEAN + "32,150,2\n", ["line 5"]),
        (PEOPLE + ",Mittelwert,32,150,2\n", ["line 5"]),
        (PEOPLE + ",平均,32,150,2\n", ["line 5"]),
        ("name,age,income,debt\nAnn,30,100,2\nBo,40,200,4\nCy,26,150,3\nMittelwert,32,150,3\n", ["line 5"]),
        ('age,income,debt,note\n1,2,3,"big\n4,5,6,x\n7,8,9,5"\n', ["line 2", "line 4", "quotes"]),
        ('name,age,income,debt\n"Ann,1,2,3\nBo",4,5,6\n', ["line 2"]),
        ("age,income,debt,note\n7,30,5,2,\n3,40,6,1,\n", ["line 2", "separator"]),
    ],
)
def test_a_doubt_is_refused_with_its_line(run, monkeypatch, block, table, words):
    monkeypatch.setattr(lines, "BLOCK_BYTES", block)
    run(table).refused("t.csv", *words)


@pytest.mark.parametrize(
    "table",
    [
        THOUSANDS + "1\t0.5\t2\n",
        THOUSANDS.replace("\t", ","),
        "age\tincome\tdebt\tversion\n1\t2\t3\t1.200\n",
        PEOPLE + "4,Total Recall,33,120,9\n",
        PEOPLE + "4,All Saints,32,150,9\n",
        "name,age,income,debt\n" + "".join(f"{name},0,{int(name == 'c')},0\n" for name in "abcdef"),
        "age,income,debt\n0,0,0\n0,1,0\n1,0,0\n1,1,0\n",
        CLEAN + "95,450,7\n" + "1,2,3\n" * 3,
        'age,income,debt,note\n1,2,3,"one, two\nthree, four, 5"\n',
        "id,age,income,debt\n1,30,5,2,\n2,40,6,1,\n",
        "id,age,income,debt,note\n1,30,5,2,x,\n2,40,6,1,y,\n",
        "1,2,3\n4,5,6\n7,8,9\n",
        "2019,2020,2021\n2018,2020,2024\n2001,2005,2030\n",
    ],
)
def test_a_plain_table_is_read(run, table):
    assert codes(run(table)) == []


def test_random_tables_rarely_raise_a_doubt():
    random, doubted = np.random.default_rng(0), 0
    for n in range(600):
        shape = random.integers(2, 30), random.integers(1, 7)
        values = random.integers(0, [2, 6, 100][n % 3], shape) if n % 2 else random.lognormal(size=shape).round(2)
        text = "\n".join(",".join(map(str, row)) for row in values.tolist())
        table = CsvTable(
            "t",
            lines.Lines(io.BufferedReader(io.BytesIO(text.encode()))),
            Schema.numbered((shape[1],)),
            TableOptions(),
        )
        try:
            list(table.blocks())
        except nx.InputError:
            doubted += 1
    assert doubted <= 3


def test_the_decimal_mark_settles_it(run):
    assert sums(run(THOUSANDS, "--decimal", ".")) == pytest.approx([97.7, 94.2])
    assert sums(run(THOUSANDS, "--decimal", ",")) == [55742, 50244]


def test_a_last_row_is_kept_by_flag_config_keyword_and_check_file(run, write):
    table, wanted = CLEAN + "95,450,7\n", [132, 244, 176, 552]
    assert sums(run(table, "--no-footer")) == sums(run(table, "--config", write("c.yaml", "footer: false"))) == wanted
    assert nx.predict("m.yaml", "t.csv", footer=False).ravel().tolist() == wanted
    with pytest.raises(nx.InputError, match=r"line 5.*footer=False"):
        nx.predict("m.yaml", "t.csv")
    gate = "weights: m.yaml\ninput: t.csv\nchecks: [completeness]\n"
    assert [nexplain("check", write("g.yaml", gate + more)).status for more in ("", "footer: false")] == [2, 0]


def test_a_total_with_a_mean_below_it_is_found(run):
    assert "line 5" in run(PEOPLE + ",Total,95,450,7\n,Mean,31.7,150,2.3\n").err


@pytest.mark.parametrize("header", ["2019,2020,2021", "2,0,1", "1,2,3", "1400,1410,1425"])
def test_a_header_of_numbers(run, header):
    table = CLEAN.replace("age,income,debt", header)
    run(table, model=NAMELESS).refused("line 1", "--header", "--no-header")
    assert len(sums(run(table, "--no-header", model=NAMELESS))) == 4
    assert sums(run(table, "--header", model=NAMELESS)) == [132, 244, 176]


def test_row_names_are_not_read_as_a_feature(run):
    table = "age,income,debt,note\n1,30,5,2,\n2,40,6,1,\n"
    run(table).refused("line 2", "row name")
    assert sums(run("," + table)) == [37, 47]


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("contrib", None),
        ("feature-importance", None),
        ("evaluate", None),
        ("feature-importance", "--baseline"),
        ("evaluate", "--baseline"),
        ("example-importance", "--train"),
    ],
)
def test_every_command_doubts_every_table(run, write, command, option):
    other = [option, write("other.tsv", THOUSANDS)] if option else []
    run(CLEAN if option else THOUSANDS, *other, command=command).refused("other.tsv" if option else "t.csv", "line 2")
    result = run(THOUSANDS, "--decimal", ".", "--rows", "1", *other, command=command)
    assert result.json["settings"]["model_sha256"] == hashlib.sha256(NAMED.encode()).hexdigest()
    assert result.json["settings"]["input_sha256"] == hashlib.sha256(THOUSANDS.encode()).hexdigest()


@pytest.mark.parametrize("command", ["predict", "contrib"])
def test_a_pipe_is_hashed_to_its_end_or_not_at_all(write, monkeypatch, command):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 4000)
    data = (CLEAN + "1,2,3\n" * 5000).encode()
    arguments = [command, "--weights", write("m.yaml", NAMED), "--input", "-", "--format", "json"]
    assert nexplain(*arguments, stdin=data).json["settings"]["input_sha256"] == hashlib.sha256(data).hexdigest()
    assert nexplain(*arguments, "--rows", "0", stdin=data).json["settings"]["input_sha256"] is None


def test_a_few_rows_do_not_wait_for_a_huge_file_to_be_hashed(run, monkeypatch):
    monkeypatch.setattr(sources, "MOST_HASHED_FOR_SOME_ROWS", 10)
    assert run(CLEAN, "--rows", "0").json["settings"]["input_sha256"] is None
    assert run(CLEAN).json["settings"]["input_sha256"] == hashlib.sha256(CLEAN.encode()).hexdigest()


@pytest.mark.parametrize("bad", ["1,x,3", "1,,3", "1,2", "1,2,3,4", '1,"1,234",3'])
def test_a_fault_matters_only_in_a_chosen_row(run, bad):
    table = f"age,income,debt\n1,2,3\n{bad}\n4,5,6\n"
    assert sums(run(table, "--rows", "0,2")) == [6, 15]
    run(table, "--rows", "1").refused("line 3")


def test_no_row_is_numbered_past_a_broken_quote(run):
    table = 'age,income,debt\n1,2,3\n1,"2,3\n4,5,6\n'
    assert sums(run(table, "--rows", "0")) == [6]
    run(table, "--rows", "1").refused("line 3", "quote")


def test_chosen_rows_of_parquet_and_npy(run):
    frame = pd.DataFrame({"age": [1, np.nan, 4], "income": [2, 0, 5], "debt": [3, 0, 6]})
    assert sums(run(pa.table(frame), "--rows", "2")) == [15]
    run(pa.table(frame), "--rows", "1-2").refused("row 1", "'age'")
    np.save("t.npy", frame.to_numpy())
    assert sums(nexplain("predict", "--weights", "m.yaml", "--input", "t.npy", "--rows", "2", "--format", "json")) == [
        15
    ]


@pytest.mark.parametrize("note", ["n", '"n"'], ids=["plain", "quoted"])
def test_levels(run, note):
    def read(*cells):
        return run("note,grade\n" + "".join(f"{note},{cell}\n" for cell in cells), model=GRADES)

    exact, loose = read("A", "w", "x"), read("a", "Top_Grade", "a", " B+")
    assert (sums(exact), exact.err) == ([1, 4, 5], "")
    assert (sums(loose), codes(loose)) == ([1, 2, 1, 3], [])
    assert [loose.err.count(text) for text in ("'a'", "'Top_Grade'", "' B+'")] == [1, 1, 1]
    for cell in ("A-", "-A", "A_", "B"):
        read(cell).refused("line 2", "unknown level")


@pytest.mark.parametrize("note", ["n", '"n"'], ids=["plain", "quoted"])
def test_an_exact_level_wins_over_a_padded_one(note):
    schema = Schema(("grade",), categories={0: Category((" x", "x"))})
    text = f"note,grade\n{note},x\n{note}, x\n"
    table = CsvTable("t", lines.Lines(io.BufferedReader(io.BytesIO(text.encode()))), schema, TableOptions())
    assert next(table.blocks()).values.tolist() == [[1], [0]]


def test_levels_in_parquet_and_set(run):
    result = run(pa.table({"grade": ["a", "w"]}), model=GRADES)
    assert (sums(result), result.err.count("Note")) == ([1, 4], 1)
    assert run("grade\nx\n", "--set", "grade=a", model=GRADES).err.count("'a'") == 1
    run("grade\nx\n", "--set", "grade=A-", model=GRADES).refused("unknown level")


def test_a_summary_with_no_level_and_a_stray_nul_are_named(run):
    run("name,grade\nAnn,A\nTotal,\n", model=GRADES).refused("line 3", "summary")
    run(PEOPLE.replace("Bo", "B\0o")).refused("line 3", "NUL")


def zipped():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("t.csv", CLEAN)
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "PNG"),
        (b"\xff\xd8\xff\xe0\0\x10JFIF\0", "JPEG"),
        (bz2.compress(CLEAN.encode()), "compressed"),
        (zipped(), "zip"),
        (pickle.dumps([1]), "pickle"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_binary_file_is_refused_for_what_it_is(run, data, kind):
    run(data).refused("t.csv", kind)
    nexplain("predict", "--weights", "m.yaml", "--input", "-", stdin=data).refused(kind)


def arrow(**more):
    return pa.table({"age": [1, 4], "income": [2, 5], "debt": [3, 6], **more})


def test_parquet_ids_of_bytes(run):
    assert [row["id"] for row in run(arrow(id=[b"0", b"\xff\x01"]), "--id", "id").json["predictions"]] == ["0", "ff01"]


def test_parquet_lists_and_tensors(run):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 3)))
    assert sums(run(arrow(id=tensors))) == [6, 15]
    run(arrow(id=tensors), "--id", "id").refused("'id' holds lists")
    for model in (NAMED, NAMELESS):
        run(pa.table({"features": [[1, 2, 3]]}), model=model).refused("'features' holds lists")


def test_a_parquet_footer_that_says_no_rows(run, write, tmp_path):
    run(arrow())
    data = (tmp_path / "t.parquet").read_bytes()
    total = b"\x16\x04\x19\x1c\x19\x3c"  # Thrift: 2 rows, then one row group of three columns
    assert data.count(total) == 1
    write("t.parquet", data.replace(total, b"\x16\x00" + total[2:]))
    assert pq.read_metadata("t.parquet").num_rows == 0
    assert sums(nexplain("predict", "--weights", "m.yaml", "--input", "t.parquet", "--format", "json")) == [6, 15]


def test_a_summary_row_in_parquet(run):
    frame = pd.read_csv(io.StringIO(CLEAN), dtype=float)
    frame.loc[3] = frame.mean()
    run(pa.table(frame)).refused("row 3", "--no-footer")


def test_a_gate_doubts_its_expected_file(write):
    write("e.txt", "y\n132.000\n244.000\n176.000\n")
    write("gate.yaml", "checks: [{predictions: {file: e.txt}}]")
    command = ["check", "gate.yaml", "--weights", write("m.yaml", NAMED), "--input", write("t.csv", CLEAN)]
    nexplain(*command).refused("e.txt", "line 2", "--decimal")
    assert nexplain(*command, "--decimal", ".").status == 0


def test_two_orders_of_columns_are_refused_unless_the_model_names_its_features(write):
    tables = [
        "--input",
        write("x.csv", "b,a\n1,2\n"),
        "--train",
        write("t.csv", "a,note,b\n0,x,0\n"),
        "--ignore",
        "note",
    ]
    command = ["feature-importance", *tables, "--format", "csv", "--weights"]
    nexplain(*command, write("m.yaml", "layers: [{weights: [1, 10]}]")).refused("t.csv", "another order than x.csv")
    (line,) = nexplain(*command, write("m.yaml", "features: [a, b]\nlayers: [{weights: [1, 10]}]")).csv
    assert float(line["value"]) == 12
    write("m.yaml", "input_shape: [1, 2]\nlayers: [{type: flatten}, {weights: [1, 10]}]")
    nexplain(*command, "m.yaml", "--window", 1).refused("t.csv", "another order than x.csv")
    write("x.csv", "b,a/c\n1,2\n"), write("t.csv", "b,note,a/c\n0,x,0\n")
    (line,) = nexplain(*command, write("m.yaml", "features: [a_c, b]\nlayers: [{weights: [1, 10]}]")).csv
    assert float(line["value"]) == 12


def test_a_list_of_columns_in_one_option_is_named_as_the_fault(write):
    flags = [
        "--weights",
        write("m.yaml", "layers: [{weights: [1, 10]}]"),
        "--input",
        write("x.csv", "a,b,c,d\n1,2,3,4\n"),
    ]
    nexplain("predict", *flags, "--ignore", "c,d").refused("no column 'c,d'", "each on its own")
