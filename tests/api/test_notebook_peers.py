"""Results in SHAP's own plots, PyTorch's tensors as data, and the example notebook in a real kernel."""

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, SAMPLES

import nexplain_cli as nx

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]
FLATS, WINES = (pd.read_csv(SAMPLES / name / "test.csv")[:30] for name in ("rents", "wine"))
RENTS, WINE = (SAMPLES / name / "model.yaml" for name in ("rents", "wine"))


@pytest.fixture
def shap():
    import matplotlib

    matplotlib.use("agg")
    import shap

    yield shap
    matplotlib.pyplot.close("all")


def test_shap_draws_a_table_with_levels_and_gaps(shap):
    frame = FLATS.drop(columns="rent").iloc[:, ::-1]
    result = nx.explain(RENTS, frame)
    explanation = result.to_shap()
    assert list(explanation.feature_names) == list(frame.columns)
    np.testing.assert_array_equal(explanation.values, result.to_frame())
    np.testing.assert_array_equal(explanation[:, "area"].data, frame.area)
    np.testing.assert_allclose(explanation.base_values + explanation.values.sum(axis=1), nx.predict(RENTS, frame)[:, 0])
    for one in (explanation[0], result[0].to_shap()):
        labels = [label.get_text() for label in shap.plots.waterfall(one, show=False).get_yticklabels()]
        assert f"{frame.district[0]} = district" in labels
    for plot in (shap.plots.beeswarm, shap.plots.bar, shap.plots.heatmap, shap.plots.violin):
        plot(explanation, show=False)
    for name in ("area", "age", "heating"):
        shap.plots.scatter(explanation[:, name], show=False)
    assert "area" in shap.plots.force(explanation[0]).html()


def test_shap_gets_classes_on_its_last_axis(shap):
    explanation = nx.explain(WINE, WINES, target="all").to_shap()
    assert explanation.shape == (30, 13, 3) and explanation.base_values.shape == (30, 3)
    name = nx.load_model(WINE).outputs[1]
    np.testing.assert_allclose(explanation[:, :, name].values, nx.explain(WINE, WINES, target=name).scores, atol=1e-9)
    shap.plots.beeswarm(explanation[:, :, 1], show=False)


def test_shap_draws_texts_images_and_series(shap):
    texts = nx.explain(SAMPLES / "reviews/model.yaml", ["The plot was dull, sadly.", "Great music"]).to_shap()
    assert "".join(texts[0].data).strip() == "The plot was dull, sadly."
    assert "dull" in shap.plots.text(texts[0], display=False) and "music" in shap.plots.text(texts, display=False)
    result = nx.contrib(SAMPLES / "shapes/model.yaml", sorted((SAMPLES / "shapes/test").rglob("*.png"))[:2])
    np.testing.assert_allclose(result.to_shap().values.sum(axis=(1, 2, 3)), result.scores.sum(axis=1), atol=1e-4)
    shap.plots.image(result.to_shap(), show=False)
    runs = nx.contrib(SAMPLES / "pump/model.yaml", SAMPLES / "pump/test.csv", sequence="run", parts="variable")
    assert runs.to_shap().feature_names == ["pressure", "flow", "temperature"]
    shap.plots.bar(runs.to_shap(), show=False)


def test_a_tensor_is_data_even_with_a_gradient():
    import torch

    rows = torch.tensor(WINES.drop(columns="cultivar").to_numpy(), dtype=torch.bfloat16, requires_grad=True)
    np.testing.assert_array_equal(nx.predict(WINE, rows), nx.predict(WINE, rows.detach().double().numpy()))


def test_the_example_notebook_runs_and_shows_its_tables_and_pictures(tmp_path):
    import nbformat
    from nbclient import NotebookClient

    (tmp_path / "sample_models").symlink_to(SAMPLES)
    (folder := tmp_path / "docs").mkdir()
    notebook = NotebookClient(nbformat.read(ROOT / "docs/example.ipynb", 4), timeout=300).execute(cwd=str(folder))
    shown = [kind for cell in notebook.cells for output in cell.get("outputs", ()) for kind in output.get("data", ())]
    assert shown.count("image/png") == 3 and shown.count("text/html") >= 3
    assert nx.load_result(folder / "why.json").passed.all() and nx.load_model(folder / "rents.yaml").features
