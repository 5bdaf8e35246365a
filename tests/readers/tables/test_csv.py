"""A table as people save it reads as the clean one does, or is refused with the cause."""

import csv
import io
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from helpers import nexplain
from hypothesis import given
from hypothesis import strategies as st

from nexplain_cli import limits
from nexplain_cli.core.schema import Schema
from nexplain_cli.readers.tables import lines
from nexplain_cli.readers.tables.columns import TableOptions
from nexplain_cli.readers.tables.csv.table import CsvTable

ROWS = [[34, 1200.5], [-2, 0.25]]
NAMED = ["age", "debt"]
either_model = pytest.mark.parametrize("features", [NAMED, 2], ids=["named", "unnamed"])


@pytest.fixture
def predict(write):
    """Runs a model that outputs its inputs. `features` is their names, or their count."""

    def predict(table, features, *options):
        is_named = isinstance(features, list)
        weights = np.eye(len(features) if is_named else features).tolist()
        write("m.yaml", f"layers: [{{weights: {weights}}}]\n" + (f"features: {features}" if is_named else ""))
        return nexplain("predict", "--weights", "m.yaml", "--input", write("t.csv", table), "--format", "csv", *options)

    return predict


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 40)


def values(result):
    return [[float(cell) for name, cell in row.items() if name not in ("row", "id")] for row in result.csv]


def ids(result):
    return [row["id"] for row in result.csv]


def read(text, schema, **options):
    return list(
        CsvTable(
            "t.csv", lines.Lines(io.BufferedReader(io.BytesIO(text.encode()))), schema, TableOptions(**options)
        ).blocks()
    )


SAME_TABLE = {
    "clean": "age,debt\n34,1200.5\n-2,0.25\n",
    "no header or last newline": "34,1200.5\n-2,0.25",
    "Excel": "\ufeffage,debt\r\n34,1200.5\r\n-2,0.25\r\n,\r\n",
    "old Mac": "age,debt\r34,1200.5\r-2,0.25\r",
    "semicolons": "age;debt\n34;1.200,5\n-2;0,25\n",
    "semicolons, no header": "34;1200,5\n-2;0,25\n",
    "declared separator": "sep=;\nage;debt\n34;1200.5\n-2;0.25\n",
    "tabs": "age\tdebt\n34\t1,200.5\n-2\t.25\n",
    "aligned": "age    debt\n 34  1200.5\n -2    0.25\n",
    "typed": " Age , DEBT \n\n+34, 1200.5,\n\n-2 , 2.5e-1\n\n",
    "typographic": "age;debt\n３４;1\N{NO-BREAK SPACE}200,5\n\N{MINUS SIGN}2;0,25\n",
    "Swiss": "age;debt\n34;1’200.5\n-2;0.25\n",
    "quoted": '"age","debt"\n"34","1,200.5"\n"-2","0.25"\n',
    "trailing separators": "age,debt,\n34,1200.5,\n-2,0.25,\n",
    "title": "Loans in 2024,\n\nage,debt\n34,1200.5\n-2,0.25\n",
    "comments": "# by me, today\nage,debt\n34,1200.5\n# checked\n-2,0.25\n",
    "prose above savetxt": "# made in 2024\n34 1200.5\n-2 0.25\n# end of run 2\n",
    "hash without a space": "#age,debt\n34,1200.5\n-2,0.25\n",
    "R's write.csv": '"","age","debt"\n"1",34,1200.5\n"2",-2,0.25\n',
    "R's write.csv2": '"";"age";"debt"\n"1";34;1200,5\n"2";-2;0,25\n',
    "pandas": pd.DataFrame(ROWS, columns=NAMED).to_csv(),
    "pandas, saved twice": ",Unnamed: 0,age,debt\n0,0,34,1200.5\n1,1,-2,0.25\n",
    "pandas without names": pd.DataFrame(ROWS).to_csv(),
    "pandas without names or index": pd.DataFrame(ROWS).to_csv(index=False),
}


@either_model
@pytest.mark.parametrize("form", SAME_TABLE)
def test_forms_of_one_table(predict, features, form):
    assert values(predict(SAME_TABLE[form], features)) == ROWS


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
@pytest.mark.parametrize("header", ["debt age", "debt,age", "debt, age", "by me, today\ndebt,age"])
def test_savetxt_header_names_the_columns_whatever_its_separator(predict, header, delimiter):
    file = io.StringIO()
    np.savetxt(file, np.fliplr(ROWS), delimiter=delimiter, header=header)
    assert values(predict(file.getvalue(), NAMED)) == ROWS


@pytest.mark.parametrize(
    ("table", "features"),
    [
        ("note,DEBT,age\nx,1200.5,34\n,0.25,-2\n", NAMED),
        ("Year,2024\ndebt,age\n1200.5,34\n0.25,-2\n", NAMED),
        ("2024,2023\n1200.5,34\n0.25,-2\n", ["2023", "2024"]),
        ("# of rooms,age\n1200.5,34\n0.25,-2\n", ["age", "# of rooms"]),
        ("Total Debt,x\n1200.5,34\n0.25,-2\n", ["x", "total_debt"]),
    ],
)
def test_columns_are_found_by_name(predict, table, features):
    assert values(predict(table, features)) == ROWS


def test_a_name_may_spell_a_missing_value(predict):
    assert values(predict("Na,Mg,Al\n1,2,3\n", 3)) == [[1, 2, 3]]


def test_true_and_false(predict):
    assert values(predict("True,false\nFALSE,3\n", 2)) == [[1, 0], [0, 3]]


@pytest.mark.parametrize(
    ("table", "options"),
    [
        ("a,b\nYes,no\nNO, yes\n", []),
        ("yes,no\nno,yes\n", []),
        ("yes,no\n1,0\n0,1\n", []),
        ("No,a,b\n1,yes,no\n2,no,yes\n", ["--id", "No"]),
        ("Ann,yes,no\nBo,no,yes\n", ["--id", "0"]),
    ],
)
def test_yes_and_no(predict, table, options):
    assert values(predict(table, 2, *options)) == [[1, 0], [0, 1]]


@pytest.mark.parametrize("features", [["x"], 1], ids=["named", "unnamed"])
@pytest.mark.parametrize(
    "table",
    ["1.5\n2\n", "x\n1.5\n2\n", "# x\n1.5\n2\n", "My data\nx\n1.5\n\n2\n", ",x\n0,1.5\n1,2\n", ",0\n0,1.5\n1,2\n"],
)
def test_one_column(predict, table, features):
    assert values(predict(table, features)) == [[1.5], [2]]


@pytest.mark.parametrize("cell", ["1O", "1.2.3", "5%", "$5", "-", "n/a", "NaN", "#DIV/0!", "10²"])
@pytest.mark.parametrize(
    ("table", "width", "line"),
    [("{}\n2\n", 1, 1), ("x\n{}\n2\n", 1, 2), ("{},1\n2,3\n", 2, 1), ("{0},{0}\n2,3\n", 2, 1)],
)
def test_a_bad_first_row_is_never_a_header(predict, table, width, line, cell):
    predict(table.format(cell), width).refused("t.csv", f"line {line},", cell)


@pytest.mark.parametrize(
    ("table", "rows", "notice"),
    [
        ("0,1\n1,0\n", [[1, 0]], "--no-header"),
        ("oops,\n1,0\n", [[1, 0]], "starts at line 2"),
        ("x\noops\n1\n", [[1]], "starts at line 2"),
    ],
)
def test_a_line_that_may_be_a_row_is_not_skipped_in_silence(predict, table, rows, notice):
    result = predict(table, len(rows[0]))
    assert values(result) == rows
    assert notice in result.err


@either_model
@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("", ["no rows"]),
        ("age,debt\n", ["no rows"]),
        ("abc,1\n2,3\n", ["line 1", "'abc'", "--header"]),
        ("1\n2,3\n4,5\n", ["line 1", "1 cell"]),
        ("age,debt\nyears,euros\n1,2\n", ["line 2", "'years'"]),
        ("age,debt\n1,2\n\n3,\n", ["line 4", "'debt'", "empty"]),
        ("age,debt\n1,inf\n", ["line 2", "'inf'"]),
        ("age,debt\n1,1e999\n", ["line 2", "finite"]),
        ("age,debt\n1,1_0\n", ["line 2", "'1_0'"]),
        ("age,debt\n1,2\n3\n4,5\n", ["line 3", "1 cell"]),
        ("age,debt\n1,2\n3,4,5\n6,7\n", ["line 3", "3 cells"]),
        ("age,debt\n1,2\nage,debt\n3,4\n", ["line 3", "'age'"]),
        ('age,debt\n1,2\n"3,4\n5,6\n', ["line 3", "quote"]),
        ("age;debt\n1.234;2\n", ["line 2", "1.234 or 1234", "--decimal"]),
        ('age,debt\n"1,234",2\n', ["line 2", "1.234 or 1234", "--decimal"]),
        ("age;debt\n\N{MINUS SIGN}1,234;2\n", ["line 2", "--decimal"]),
        ("age;debt\n1,5;2.5\n1,234;2\n", ["line 3", "--decimal"]),
        ("age\tdebt\n1.234\t2\n", ["line 2", "1.234 or 1234", "--decimal"]),
        ("возраст,долг клиента\n1,2\n".encode("cp1251"), ["--encoding"]),
        ("âge,dépôt\n1,2\n".encode() + b"\xe9", ["not utf-8", "--encoding"]),
    ],
)
def test_refusals(predict, features, table, words):
    predict(table, features).refused("t.csv", *words)


@pytest.mark.parametrize(
    ("table", "features", "options", "words"),
    [
        ("age,dept\n1,2\n", NAMED, [], ["debt", "Did you mean 'dept'"]),
        ("age,debt,age\n1,2,3\n", NAMED, [], ["'age'", "2 times"]),
        ("a,a\n1,2\n", 2, [], ["'a'", "twice"]),
        ("a,b,c\n1,2,3\n", 2, [], ["3 feature columns", "--ignore"]),
        ("1,5\n2,5\n", 1, [], ["2 feature columns", "--decimal"]),
        ("age,debt\n1,2\n", NAMED, ["--id", "name"], ["no column 'name'"]),
        ("age,debt\n1,2\n", NAMED, ["--ignore", "age"], ["'age' is a feature"]),
        ("age,debt\n1,2\n", 2, ["--encoding", "nope"], ["--encoding 'nope'"]),
        ("age;debt\n1.5;2\n", 2, ["--decimal", ","], ["line 2", "--decimal"]),
        ("# age debt\n1 2 3\n", NAMED, [], ["line 2", "3 cells"]),
        ('"age","debt"\n"1",2,3\n', NAMED, [], ["line 2", "header cell"]),
        ("age,debt,note\n1,2,x\n3,4,5,\n", NAMED, [], ["line 3", "4 cells"]),
        ('age,debt,note\n1,2,"a\n3,4,b\n5,6,"c"\n', NAMED, [], ["line 2", "quote"]),
        ("id,age,debt\n# 1,x,2\n# 2,3,4\n", NAMED, [], ["line 2", "'x'"]),
        ("id,age,debt\na,1,2\nb,3,4\nTotal,4,6\n\n", NAMED, [], ["line 4", "total"]),
    ],
)
def test_refusals_that_depend_on_the_model(predict, table, features, options, words):
    predict(table, features, *options).refused("t.csv", *words)


@pytest.mark.parametrize(
    ("table", "options", "rows"),
    [
        ("a;b\n1.234;2\n", ["--decimal", "."], [[1.234, 2]]),
        ("a;b\n1.234;2\n", ["--decimal", ","], [[1234, 2]]),
        ("a;b\n1.234;2,5\n", [], [[1234, 2.5]]),
        ("a\tb\n1.234\t0.5\n", [], [[1.234, 0.5]]),
        ("a\tb\n1.234\t1.234.567\n", [], [[1234, 1234567]]),
        ("1,5\n2,5\n", ["--decimal", ","], [[1.5], [2.5]]),
        ("a:b\n1:2\n", ["--delimiter", ":"], [[1, 2]]),
        ("â,b\n1,2\n".encode("cp1252"), ["--encoding", "cp1252"], [[1, 2]]),
        ("a\tb\n1\t2\n".encode("utf-16"), ["--encoding", "utf-16"], [[1, 2]]),
        ("400,410\n1,2\n", ["--header"], [[1, 2]]),
        ("0,1\n1,0\n", ["--no-header"], [[0, 1], [1, 0]]),
        ("0,1,y\n3,4,cat\n", ["--label", "y"], [[3, 4]]),
        ("a,y,b,z\n1,cat,2,\n", ["--label", "Y", "--ignore", "z"], [[1, 2]]),
        ("x,1,2\ny,3,4\n", ["--ignore", "0"], [[1, 2], [3, 4]]),
    ],
)
def test_options_and_decimal_marks(predict, table, options, rows):
    assert values(predict(table, len(rows[0]), *options)) == rows


@either_model
@pytest.mark.parametrize(
    ("table", "column", "expected"),
    [
        ("age,name,debt\n34,007,1200.5\n-2, Bo ,0.25\n", "name", ["007", "Bo"]),
        ('name,age,debt\n"Lee, ""Al""",34,1200.5\n# 2,-2,0.25\n', "name", ['Lee, "Al"', "# 2"]),
        ("Name\nname,age,debt\na,34,1200.5\ntotal,-2,0.25\n", "name", ["a", "total"]),
        (",age,debt\na,34,1200.5\nb,-2,0.25\n", "", ["a", "b"]),
        ("a,34,1200.5\nb,-2,0.25\n", "0", ["a", "b"]),
    ],
)
def test_ids_stay_text(predict, features, table, column, expected):
    result = predict(table, features, "--id", column)
    assert (ids(result), values(result)) == (expected, ROWS)


def test_numeric_labels_follow_the_decimal_mark():
    (rows,) = read("x;y\n1;1,250\n2;2,5\n3;a,b\n", Schema(("x",)), label=("y",))
    assert rows.labels.tolist() == [["1.25"], ["2.5"], ["a,b"]]


def test_standard_input(write):
    model = ["predict", "--weights", write("m.yaml", "layers: [{weights: [[1], [10]]}]"), "--input", "-"]
    assert values(nexplain(*model, "--format", "csv", stdin=b"\xef\xbb\xbfa;b\r\n1,5;2\r\n")) == [[21.5]]
    nexplain(*model, stdin=b"a,b\n1,x\n").refused("standard input", "line 2")


def test_line_numbers_count_across_blocks_and_quoted_newlines(predict, small_blocks):
    table = "age,debt,note\n" + '1,2,"two\nlines"\n' * 30 + "3,x,\n"
    predict(table, NAMED).refused("line 62,", "'x'")


def test_a_later_block_cannot_change_what_a_point_means(predict, small_blocks):
    predict("a,b\n" + "1.234,2\n" * 20 + '1.234,"2,5"\n', 2).refused("--decimal")


def test_a_header_longer_than_a_block(predict, small_blocks):
    assert values(predict(pd.DataFrame(np.ones((2, 30))).to_csv(index=False), 30)) == [[1] * 30] * 2


def test_overlong_lines_and_cells(predict, small_blocks, monkeypatch):
    predict(f'age,debt,note\n1,2,"{"x" * 200_000}"\n', NAMED).refused("line 2", "131,072")
    monkeypatch.setattr(limits, "LINE_CHARACTERS", 100)
    predict("1," * 200, 2).refused("100 characters")


def test_too_many_columns(predict, monkeypatch):
    monkeypatch.setattr(limits, "CSV_COLUMNS", 3)
    assert predict("age,debt,a\n1,2,3\n", NAMED).status == 0
    predict("age,debt,a,b\n1,2,3,4\n", NAMED).refused("line 1", "over 3 cells")


@st.composite
def tables(draw):
    width = draw(st.integers(1, 4))
    numbers = st.floats(allow_nan=False, allow_infinity=False) | st.integers(-5000, 5000).map(lambda n: n / 1000)
    names = st.text('ab1 ,;"\n#é', min_size=1, max_size=8).map(lambda text: f"r{text}.")
    return draw(st.lists(st.tuples(names, *[numbers] * width), min_size=1, max_size=30))


@given(
    rows=tables(),
    dialect=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", "|."]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    above=st.sampled_from(["", "\ufeff", "My table\n\n", "# a note\n"]),
    is_named=st.booleans(),
    block=st.sampled_from([60, 200, 1 << 20]),
)
def test_any_table_in_any_dialect_reads_back_exactly(rows, dialect, quoting, line_end, above, is_named, block):
    delimiter, decimal = dialect
    names = tuple("wxyz"[: len(rows[0]) - 1])
    file = io.StringIO()
    writer = csv.writer(file, delimiter=delimiter, quoting=quoting, lineterminator=line_end)
    writer.writerow(["name", *names])
    writer.writerows([name, *(repr(number).replace(".", decimal) for number in numbers)] for name, *numbers in rows)
    schema = Schema(names) if is_named else Schema.numbered((len(names),))
    given_decimal = decimal if delimiter == ";" or decimal == "," else None  # where 1.234 is ambiguous
    with mock.patch.object(lines, "BLOCK_BYTES", block):
        blocks = read(above + file.getvalue(), schema, id="name", decimal=given_decimal)
    found = [(name, *numbers) for part in blocks for name, numbers in zip(part.ids, part.values.tolist(), strict=True)]
    assert found == rows
    assert [number for part in blocks for number in part.numbers] == list(range(len(rows)))


@pytest.mark.parametrize("rows", ["1,2,3\n4", "1\n2,3,4", "1,null\n3,4", "1,2,null,3,4", "1,[2]\n3,4", "1,{}\n3,4"])
def test_what_json_would_accept_is_still_checked_as_a_table(write, rows):
    model = write("m.yaml", "features: [a, b]\nlayers: [{weights: [1, 1]}]")
    nexplain("predict", "--weights", model, "--input", write("x.csv", f"a,b\n5,6\n{rows}\n")).refused("line 3")
