"""One call on a data frame, and what its result can do."""

import html
import inspect
import json
import pickle
import warnings
from html.parser import HTMLParser
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import ROOT, SAMPLES, nexplain, sample
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from PIL import Image
from scipy import sparse

import nexplain_cli as nx
from nexplain_cli.core.results.attributions import Attributions

WINE, RENTS, REVIEWS, SHAPES, DIABETES = (
    nx.load_model(SAMPLES / name / "model.yaml") for name in ("wine", "rents", "reviews", "shapes", "diabetes")
)
WINES, FLATS = (pd.read_csv(SAMPLES / name / "test.csv")[:30] for name in ("wine", "rents"))
FLATS = FLATS[list(RENTS.features)[::-1]].set_axis([f"flat {n * 7 % 30}" for n in range(30)])
TEXTS = pd.Series(["A superb, warm film!", "", "dull <b>plot</b>"], index=[7, 3, 7], name="review")
PICTURES = sorted((SAMPLES / "shapes/test").rglob("*.png"))[:2]


@pytest.mark.parametrize(
    ("model", "rows", "options"),
    [(WINE, WINES, {"target": "predicted", "versus": "mean", "baseline": "mean"}),
     (RENTS, FLATS, {"target": "all", "baseline": "mean"}),
     (SAMPLES / "digits/model.yaml", pd.read_csv(SAMPLES / "digits/test.csv")[:3],
      {"target": "label-free", "baseline": "zero"})],
)  # fmt: skip
def test_explain_integrates_from_the_usual_baseline_to_what_the_model_predicts(model, rows, options):
    found, expected = nx.explain(model, rows), nx.feature_importance(model, rows, **options)
    assert found.settings == expected.settings and found.passed.all()
    np.testing.assert_array_equal(found.scores, expected.scores)


def test_one_row_is_never_its_own_baseline():
    with pytest.raises(nx.InputError, match=r"single row.*`train`"):
        nx.explain(RENTS, FLATS.iloc[4], baseline="mean")
    np.testing.assert_allclose(nx.explain(RENTS, FLATS.iloc[4]).bases, nx.explain(RENTS, FLATS[:2]).bases[0])
    alone = nx.explain(RENTS, FLATS.iloc[4], baseline=FLATS[:2]).to_frame()
    pd.testing.assert_frame_equal(alone, nx.explain(RENTS, FLATS, baseline=FLATS[:2]).to_frame()[4:5])


@given(st.permutations(list(FLATS.columns)), st.lists(st.integers(0, 29), min_size=1, max_size=6))
@settings(max_examples=15, deadline=None, derandomize=True)
def test_a_frame_keeps_its_index_and_its_order_of_columns(columns, places):
    whole = nx.contrib(RENTS, FLATS)
    expected = pd.DataFrame(whole.scores, FLATS.index, list(whole.features)).iloc[places][columns]
    pd.testing.assert_frame_equal(nx.contrib(RENTS, FLATS.iloc[places][columns]).to_frame(), expected)
    pd.testing.assert_frame_equal(nx.contrib(RENTS, FLATS[columns])[places].to_frame(), expected)


def test_any_index_is_kept_and_several_targets_add_a_level():
    index = pd.MultiIndex.from_arrays([pd.date_range("2024-01-01", periods=30), [1, 2] * 15], names=["day", "batch"])
    rows = WINES.set_axis(index)
    assert nx.explain(WINE, rows, rows=[5, 2]).to_frame().index.sort_values().equals(index[[2, 5]])
    frame = nx.contrib(WINE, rows, target="all").to_frame()
    assert frame.index.names == ["day", "batch", "target"] and list(frame.columns) == list(WINE.features)
    one = nx.contrib(WINE, rows, target=WINE.outputs[1]).to_frame()
    pd.testing.assert_frame_equal(frame.xs(WINE.outputs[1], level="target"), one, check_freq=False)


LEVELS = list(FLATS.select_dtypes(exclude="number"))
HELD_AS = {
    "nullable": lambda: FLATS.convert_dtypes(),
    "arrow-backed": lambda: FLATS.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": lambda: FLATS.astype(dict.fromkeys(LEVELS, "category")),
    "polars": lambda: pl.from_pandas(FLATS),
    "polars categorical": lambda: pl.from_pandas(FLATS.convert_dtypes()).cast(dict.fromkeys(LEVELS, pl.Categorical)),
    "lazy": lambda: pl.from_pandas(FLATS).lazy(),
    "arrow": lambda: pa.Table.from_pandas(FLATS),
    "arrow dictionary": lambda: pa.Table.from_pandas(FLATS.astype(dict.fromkeys(LEVELS, "category"))),
}


@pytest.mark.parametrize("kind", HELD_AS)
def test_every_library_gives_the_scores_of_the_file(kind):
    assert LEVELS and FLATS.isna().any(axis=None)
    expected = nx.contrib(RENTS, SAMPLES / "rents/test.csv", rows="0-29").to_frame()
    found = nx.contrib(RENTS, HELD_AS[kind]()).to_frame()
    assert list(found.columns) == list(FLATS.columns)
    np.testing.assert_allclose(found, expected[found.columns], atol=1e-12)


@pytest.mark.parametrize("hold", [list, np.array, pl.Series, pa.chunked_array, pa.array, tuple])
def test_texts_and_labels_come_in_any_container(hold):
    def aux_inputs(values):
        return hold([list(values)] if hold is pa.chunked_array else list(values))

    assert nx.contrib(REVIEWS, aux_inputs(TEXTS)).parts == nx.contrib(REVIEWS, TEXTS).parts
    found = nx.example_importance(WINE, None, WINES, train_labels=aux_inputs(WINES.cultivar))
    assert found.labels.tolist() == WINES.cultivar[found.rows].astype(str).tolist()


def test_parts_have_a_line_each_under_their_rows_index():
    frame = (result := nx.explain(REVIEWS, TEXTS)).to_frame()
    assert frame.index.tolist() == [7] * len(result.parts[0]) + [3] + [7] * len(result.parts[2])
    assert frame.text[:2].tolist() == ["A", "superb"]
    assert frame.score.sum() == pytest.approx((result.values - result.bases).sum(), abs=1e-4)
    with Image.open(PICTURES[0]) as image:
        assert list(nx.contrib(SHAPES, [image]).to_frame()) == ["left", "top", "right", "bottom", "score"]


def test_results_are_taken_by_position():
    result = nx.explain(RENTS, FLATS)
    for key in (3, -1, np.int64(2), slice(2, 9, 3), [4, 1], result.values > result.values.mean()):
        np.testing.assert_array_equal(result[key].scores, np.atleast_2d(result.scores[key]))
    assert result[FLATS.index == "flat 7"].rows.tolist() == [1] and [each.rows[0] for each in result[:3]] == [0, 1, 2]
    for key in (30, "flat 7", 1.5, slice(4, 4), [[0, 1]], (slice(None), 0)):
        with pytest.raises(nx.InputError):
            result[key]
    ragged = nx.contrib(WINE, WINES, target="all")[:4]
    with pytest.raises(nx.InputError, match="differ in their targets"):
        ragged.summary()
    assert len(ragged.to_frame()) == 4


def test_a_waterfall_draws_its_rows_scores_largest_first():
    row = nx.explain(RENTS, FLATS)[3]
    figure = row.plot()
    assert isinstance(figure, Figure) and figure._repr_png_().startswith(b"\x89PNG")
    expected = sorted(row.scores[0], key=abs, reverse=True)
    np.testing.assert_allclose([bar.get_width() for bar in figure.axes[0].patches], expected, atol=1e-9)


def test_a_beeswarm_has_a_dot_for_each_score_and_bars_their_mean_size():
    result = nx.explain(WINE, WINES, target=0)
    dots = np.concatenate([each.get_offsets()[:, 0] for each in result.plot("beeswarm").axes[0].collections])
    np.testing.assert_allclose(np.sort(dots), np.sort(result.scores, axis=None))
    bars = [bar.get_width() for bar in result.plot("bar", top=4).axes[0].patches]
    np.testing.assert_allclose(bars[:4], np.sort(abs(result.scores).mean(axis=0))[:-5:-1])
    for kind, words in (("waterfall", r"result\[0\]"), ("swarm", "Did you mean 'beeswarm'")):
        with pytest.raises(nx.InputError, match=words):
            result.plot(kind)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_jupyter_gets_a_short_table_in_which_text_stays_text():
    result = nx.explain(RENTS, FLATS.set_axis([f"<script>{n}" for n in range(30)]))
    page = Page(result._repr_html_())
    assert "table" in page.tags and "script" not in page.tags
    assert "<script>9" in page.text and "20 more lines" in page.text and "Completeness passed" in page.text
    assert f"{result.scores[3, 0]:+.4g}" in Page(result[3]._repr_html_()).text
    page = Page(nx.explain(REVIEWS, TEXTS)._repr_html_())
    assert "dull <b>plot</b>" in page.text and "b" not in page.tags


TRAIN = {"train": SAMPLES / "wine/train.csv", "label": "cultivar"}
RUNS = [
    ("contrib", "wine", {"target": "all", "trace": True}),
    ("contrib", "rents", {"reasons": 2}),
    ("contrib", "reviews", {"text_column": "text"}),
    ("contrib", "pump", {"parts": "variable", "sequence": "run"}),
    ("feature-importance", "rents", {"method": "shapley", "interactions": True, "baseline": "mean"}),
    ("feature-importance", "digits", {"method": "gradient-shap", "dtype": "float32"}),
    ("example-importance", "wine", {**TRAIN, "method": "influence"}),
    ("example-importance", "wine", {**TRAIN, "method": "simplex"}),
    ("dependence", "rents", {"individual": True}),
    ("counterfactual", "wine", {"proof_seconds": 0}),
    ("evaluate", "wine", {"method": "deeplift"}),
]


def without_timings(text):
    return json.loads(text, object_hook=lambda found: {key: found[key] for key in found if key != "seconds"})


@pytest.mark.parametrize(("command", "name", "options"), RUNS)
def test_save_writes_what_the_command_writes_and_it_loads_again(tmp_path, command, name, options):
    model, table = sample(name)[1::2]
    flags = [f"--{key.replace('_', '-')}" + f"={value}" * (value is not True) for key, value in options.items()]
    result = getattr(nx, command.replace("-", "_"))(model, table, rows="0-2", **options)
    for form in ("json", "csv")[: 1 if "trace" in options else 2]:
        result.save(saved := tmp_path / f"why.{form}")
        written = nexplain(command, *sample(name), "--rows=0-2", *flags, "--format", form).out
        nx.load_result(tmp_path / "why.json").save(again := tmp_path / f"again.{form}")
        if form == "json":
            assert without_timings(saved.read_text()) == without_timings(written) == without_timings(again.read_text())
        else:
            assert saved.read_text() == again.read_text() and (command == "evaluate" or saved.read_text() == written)
    loaded = nx.load_result(tmp_path / "why.json")
    assert type(loaded) is type(result) and "<table>" in loaded._repr_html_()
    pd.testing.assert_frame_equal(loaded.to_frame(), pickle.loads(pickle.dumps(result)).to_frame())
    if hasattr(result, "plot"):
        result.save(tmp_path / "why.svg")
        assert "<svg" in (tmp_path / "why.svg").read_text()
    if isinstance(result, nx.Attributions):
        assert loaded.passed is None or loaded.passed.all()
        assert loaded.summary() == result.summary()
        assert loaded.plot().axes and loaded.metadata.quantity == result.metadata.quantity


@pytest.mark.parametrize("content", ["", "[]", '{"schema": 2}', '{"schema": 1, "command": "contrib"}', "row,x\n"])
def test_other_files_are_refused(tmp_path, content):
    (tmp_path / "why.json").write_text(content)
    with pytest.raises(nx.InputError, match=r"why\.json"):
        nx.load_result(tmp_path / "why.json")


def test_save_keeps_the_inputs_and_names_the_endings(tmp_path):
    WINES.to_csv(table := tmp_path / "rows.csv", index=False)
    result = nx.explain(WINE, table)
    with pytest.raises(nx.InputError, match="is an input"):
        result.save(table)
    with pytest.raises(nx.InputError, match=r"\.json, "):
        result.save(tmp_path / "why.xlsx")


def test_a_saved_model_is_what_the_command_line_runs_and_outlives_its_files(tmp_path):
    paths = RENTS.save(tmp_path / "model.yaml")
    document = nexplain("contrib", "--weights", paths[0], *sample("rents")[2:], "--rows=0", "--format=json").json
    model = nx.load_model(paths[0])
    for path in paths:
        path.unlink()
    nx.contrib(model, SAMPLES / "rents/test.csv", rows=0).save(tmp_path / "why.json")
    assert json.loads((tmp_path / "why.json").read_text()) == document


def test_a_gate_is_an_assertion():
    assert nx.check(ROOT / "configs/credit-gate.yaml")
    report = nx.check(ROOT / "configs/credit-gate.yaml", SAMPLES / "credit/biased.yaml")
    assert not report and report.failed[0].name in repr(report)
    assert report.to_frame().passed.tolist() == [each.verdict.passed for each in report.outcomes]


def test_warnings_and_failed_checks_go_through_warnings_at_the_callers_line():
    far = WINES.assign(**{WINE.features[0]: [1e6, *WINES[WINE.features[0]][1:]]})
    for function in (nx.predict, nx.contrib):
        with pytest.warns(nx.ExplanationWarning, match=r"\(row 0\)") as caught:
            result = function(WINE, far)
        assert caught[0].filename == __file__
    assert result[0].warnings and not result[1:].warnings
    with warnings.catch_warnings(action="error"):
        nx.explain(WINE, WINES)
        with (
            mock.patch.object(Attributions, "residuals", property(lambda self: abs(self.values) + 1)),
            pytest.raises(nx.ExplanationWarning, match="30 explanations of 30 did not add up"),
        ):
            nx.contrib(WINE, WINES)


def test_progress_can_be_shown(capsys):
    nx.explain(WINE, WINES, progress=True)
    assert "Progress: " in capsys.readouterr().err


FUNCTIONS = [nx.contrib, nx.feature_importance, nx.example_importance, nx.dependence, nx.counterfactual, nx.evaluate]


@pytest.mark.parametrize("function", [*FUNCTIONS, nx.explain, nx.predict], ids=lambda function: function.__name__)
def test_a_bad_argument_is_an_input_error_that_names_its_keyword(function):
    parameters = inspect.signature(function).parameters.values()
    keywords = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    data = [WINES[:4]] * (1 + (function is nx.example_importance))
    for keyword in [*keywords, "tolerence"]:
        with pytest.raises(nx.InputError, match=keyword.replace("_", ".").removeprefix("train.")):
            function(WINE, *data, **{keyword: object()})
    for wrong in (None, object(), 3, {}, [], [[1], [1, 2]], {"a": None}, b"x"):
        with pytest.raises(nx.InputError):
            function(wrong, *data)
        if wrong is not None or function is not nx.example_importance:
            with pytest.raises(nx.InputError):
                function(WINE, wrong, *data[1:])


def test_a_saved_check_loads_with_its_title_its_rows_and_its_units(tmp_path):
    report = nx.check(ROOT / "configs/credit-gate.yaml", SAMPLES / "credit/biased.yaml")
    report.save(tmp_path / "gate.json")
    loaded = nx.load_result(tmp_path / "gate.json")
    for name, each in {"before.md": report, "after.md": loaded}.items():
        each.save(tmp_path / name)
    assert (tmp_path / "before.md").read_text() == (tmp_path / "after.md").read_text()
    assert (loaded.title, repr(loaded)) == ("credit-gate.yaml", repr(report)) and loaded.row_count > 0


def test_one_row_is_compared_with_the_model_files_own_baseline(tmp_path):
    RENTS.save(path := tmp_path / "model.yaml")
    FLATS[:5].to_csv(tmp_path / "typical.csv", index=False)
    lines = [line for line in path.read_text().splitlines() if not line.startswith("baseline")]
    path.write_text("\n".join([*lines, "baseline: typical.csv"]))
    expected = nx.explain(RENTS, FLATS[7:8], baseline=FLATS[:5])
    np.testing.assert_allclose(nx.explain(path, FLATS[7:8]).scores, expected.scores, atol=1e-9)


def test_records_and_batches_are_tables():
    import pyarrow

    frame = FLATS[FLATS.columns[::-1]].reset_index(drop=True)
    expected = nx.explain(RENTS, frame).to_frame()
    for data in (frame.to_dict("records"), frame.to_records(index=False), pyarrow.RecordBatch.from_pandas(frame)):
        pd.testing.assert_frame_equal(nx.explain(RENTS, data).to_frame(), expected, check_names=False)


@pytest.mark.parametrize(
    "form",
    [
        lambda frame: list(frame.itertuples()),
        lambda frame: list(frame.itertuples(index=False)),
        lambda frame: [row for _, row in frame.iterrows()],
        lambda frame: {name: frame[[name]].to_numpy() for name in frame},
        lambda frame: (frame.iloc[:, :2], frame.iloc[:, 2:]),
    ],
)
def test_data_in_parts_goes_by_its_names(form):
    np.testing.assert_array_equal(nx.predict(RENTS, form(FLATS)), nx.predict(RENTS, FLATS))


def test_one_named_tuple_goes_by_its_names():
    np.testing.assert_array_equal(nx.predict(RENTS, next(FLATS.itertuples())), nx.predict(RENTS, FLATS[:1]))


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.coo_array, sparse.dok_matrix])
def test_a_sparse_matrix_is_its_array(kind):
    rows = WINES[list(WINE.features)].to_numpy() * (np.arange(13) % 3 > 0)
    with warnings.catch_warnings(action="ignore"):
        np.testing.assert_array_equal(nx.explain(WINE, kind(rows)).scores, nx.explain(WINE, rows).scores)
    with pytest.raises(nx.InputError, match=r"data: a sparse matrix .* over the limit"):
        nx.explain(WINE, kind((10**5, 10**5)))


@pytest.mark.parametrize("data", [None, iter([]), {1, 2}])
def test_what_is_no_table_is_refused_by_its_type(data):
    with pytest.raises(nx.InputError, match=f"data: takes .* not a value of type {type(data).__name__}"):
        nx.explain(WINE, data)


def test_a_row_may_be_taken_twice():
    result = nx.explain(WINE, WINES)
    ranking = result[[1, 1, 2]].summary()
    assert ranking[0]["mean_abs"] == pytest.approx(abs(result.scores[[1, 1, 2]]).mean(axis=0).max())


def test_notices_stay_with_the_result_and_are_shown():
    result = nx.explain(RENTS, FLATS.assign(heating=FLATS.heating.str.upper()))
    (notice,) = (each for each in result[:2].notices if FLATS.heating.dropna().iloc[0].upper() in each)
    assert html.escape(notice) in result._repr_html_()


def test_pictures_and_tables_name_rows_by_the_frames_index():
    flats = FLATS.set_axis([f"flat <{n}>" for n in range(len(FLATS))])
    result = nx.explain(RENTS, flats, reasons=2)
    figure = result[3].plot()
    assert any("flat <3>" in each.get_text() for each in figure.findobj(lambda part: hasattr(part, "get_text")))
    reasons = "; ".join(each.get("text") or each["feature"] for each in result.reasons[3])
    for page in (result._repr_html_(), result[3]._repr_html_()):
        assert "flat &lt;3&gt;" in page and html.escape(reasons) in page and reasons
    assert "flat &lt;1&gt;" in nx.example_importance(RENTS, flats[1:2], FLATS)._repr_html_()
