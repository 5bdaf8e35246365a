import io

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, nexplain, sample

import nexplain_cli as nx

CREDIT = SAMPLES / "credit"
ROWS = pd.read_csv(CREDIT / "holdout.csv")[:40]


def test_parquet_reads_as_the_same_csv(write, monkeypatch):
    monkeypatch.setattr("nexplain_cli.readers.tables.parquet.BLOCK_CELLS", 100)
    rows = ROWS.assign(key=2**60 + np.arange(40), region=ROWS.region.astype("category")).iloc[::-1, ::-1]
    rows.set_axis(np.random.default_rng(0).permutation(40)).to_parquet("x.parquet", row_group_size=15)
    rows.to_csv("x.csv", index=False)
    for command in (["contrib"], ["example-importance", "--train", "x.csv", "--method", "tracin"]):
        options = [
            *command,
            "--weights",
            CREDIT / "model.yaml",
            "--id",
            "key",
            "--label",
            "decision",
            "--format",
            "csv",
        ]
        found, expected = (pd.DataFrame(nexplain(*options, "--input", name).csv) for name in ("x.parquet", "x.csv"))
        assert found.id.equals(expected.id)
        np.testing.assert_allclose(found.iloc[:, -2:].astype(float), expected.iloc[:, -2:].astype(float), atol=1e-12)


def test_an_unnamed_model_skips_the_stored_index(write):
    pd.DataFrame({"a": [1, 2], "b": [True, False]}, index=pd.Index([7, 3], name="key")).to_parquet("x.parquet")
    result = nexplain(
        "contrib",
        "--weights",
        write("m.yaml", "layers: [{weights: [2, 3]}]"),
        "--input",
        "x.parquet",
        "--format",
        "csv",
    )
    assert [(row["a"], row["b"]) for row in result.csv] == [("2.0", "3.0"), ("4.0", "0.0")]


@pytest.mark.parametrize(
    "command",
    [["predict"], ["contrib", "--target", "all", "--id", "cultivar"], ["feature-importance", "--summary"],
     ["example-importance", "--train", SAMPLES / "wine/train.csv"], ["evaluate", "--method", "saliency"]],
)  # fmt: skip
def test_parquet_holds_what_csv_does(write, monkeypatch, command):
    monkeypatch.setattr("nexplain_cli.methods.blocks.BLOCK_VALUES", 1000)
    monkeypatch.setattr("nexplain_cli.render.files.GROUP_BYTES", 2000)
    assert nexplain(*command, *sample("wine"), "--output", "out.parquet").status == 0
    text = nexplain(*command, *sample("wine"), "--format", "csv").out
    expected = pd.read_csv(io.StringIO(text))
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), expected, rtol=1e-13, atol=0)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (ROWS.assign(debt=ROWS.debt.where(ROWS.index != 5)), ["row 5, column 'debt'", "'fill'"]),
        (ROWS.assign(age=pd.Timestamp(0)), ["column 'age'", "real numbers"]),
        (ROWS.assign(age=[[1, 2]] * 40), ["column 'age'"]),
        (ROWS.assign(sex=None), ["row 0, column 'sex'", "'fill'"]),
        (ROWS.drop(columns="age"), ["age"]),
        (ROWS[:0], ["no rows"]),
    ],
)
def test_bad_tables(write, rows, words):
    rows.to_parquet("x.parquet")
    nexplain("predict", "--weights", CREDIT / "model.yaml", "--input", "x.parquet").refused("x.parquet", *words)


def test_a_damaged_file(write):
    for content in (b"", b"a,b\n1,2\n", ROWS.to_parquet()[:-20]):
        nexplain("predict", "--weights", CREDIT / "model.yaml", "--input", write("x.parquet", content)).refused(
            "damaged"
        )


@pytest.mark.parametrize(
    ("levels", "cells"),
    [
        ([2**60, 2**60 + 1, 3], pd.array([2**60 + 1, None, 2**60], "Int64")),
        ([2**60, 2**60 + 1, 3], pd.Categorical([2**60 + 1, None, 2**60])),
        ([0.1, 0.2, 3], np.array([0.2, np.nan, 0.1], np.float32)),
        ([float(np.float32(0.1)), float(np.float32(0.2)), 3], [0.2, np.nan, 0.1]),
    ],
)
def test_levels_that_are_numbers_are_found_in_any_type(tmp_path, levels, cells):
    model, frame = tmp_path / "model.yaml", pd.DataFrame({"code": cells})
    model.write_text(f"features: [code]\ncategories: {{code: {levels}}}\nfill: {{code: 3}}\nweights: [[[1], [2], [3]]]")
    frame.to_parquet(tmp_path / "rows.parquet")
    for data in (frame, tmp_path / "rows.parquet"):
        assert nx.predict(model, data).ravel().tolist() == [2, 3, 1]


def test_json_is_refused_for_what_it_is(tmp_path):
    ROWS.to_json(tmp_path / "rows.json", orient="records")
    with pytest.raises(nx.InputError, match=r"not a whole JSON object.*lines=True"):
        nx.predict(CREDIT / "model.yaml", tmp_path / "rows.json")
