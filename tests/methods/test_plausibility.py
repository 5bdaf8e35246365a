"""Mistakes whose results would add up, and be wrong."""

import numpy as np
import pandas as pd
import pytest
from helpers import DATA, SAMPLES, nexplain, sample

import nexplain_cli as nx
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.readers.models.imported import imported_model


@pytest.mark.parametrize("command", ["predict", "contrib", "feature-importance"])
def test_columns_in_another_order_are_noticed(write, command):
    pd.read_csv(SAMPLES / "wine/test.csv").iloc[:2, 12::-1].to_csv("x.csv", index=False, header=False)
    result = nexplain(command, *sample("wine")[:2], "--input", "x.csv", "--strict")
    assert result.status == 1 and "(rows 0, 1): 'alcohol' is over 100 scales" in result.err
    assert nexplain(command, *sample("wine"), "--strict").status == 0


def test_a_wrapper_cannot_swap_a_models_own_names(write):
    onnx = DATA / "exports/onnx_sklearn_mlp_binary/model.onnx"
    nexplain("inspect", "--weights", write("m.yaml", f"from: {onnx}\noutputs: [1, 0]")).refused("Keep its order")
    assert nexplain("inspect", "--weights", write("m.yaml", f"from: {onnx}\noutputs: [bad, 1]")).status == 0
    write("inner.yaml", "features: [a, b]\nlayers: [{weights: [1, 2]}]")
    nexplain("inspect", "--weights", write("m.yaml", "from: inner.yaml\nfeatures: [b, a]")).refused(
        "'b' in another place"
    )


def autoencoder(ends_in_rescale):
    """Both of its columns are rebuilt as their mean in scaled units, and then made raw again."""
    mean, scale, builder = np.array([50.0, 9000]), np.array([10.0, 2000]), GraphBuilder((2,))
    builder.add("rescale", [0], factor=1 / scale, offset=-mean / scale)
    builder.add("dense", [1], weights=np.full((2, 1), 0.5))
    if ends_in_rescale:
        builder.add("rescale", [builder.add("dense", [2], weights=np.ones((1, 2)))], factor=scale, offset=mean)
    else:
        builder.add("dense", [2], weights=scale[None], bias=mean)
    return imported_model(builder, {"y": builder.last})


def test_an_autoencoder_that_undoes_its_scaler_has_its_error_in_scaled_units():
    model, rows = autoencoder(ends_in_rescale=True), [[60, 9000], [50, 9000]]
    np.testing.assert_allclose(nx.predict(model, rows)[0], [55, 10000])
    assert nx.feature_importance(model, rows, target="reconstruction-error").values == pytest.approx([0.25, 0])
    assert nx.example_importance(model, None, rows).losses == pytest.approx([0.25, 0])


def test_one_that_rebuilds_raw_values_is_refused():
    model, rows = autoencoder(ends_in_rescale=False), [[60, 9000], [50, 9000]]
    for method in ("integrated-gradients", "saliency", "permutation"):
        with pytest.raises(nx.InputError, match="raw values"):
            nx.feature_importance(model, rows, target="reconstruction-error", method=method)
    with pytest.raises(nx.InputError, match="raw values"):
        nx.example_importance(model, None, rows)


def test_files_that_are_not_what_their_name_says(write, tmp_path):
    nexplain("contrib", *sample("wine"), "--output", "out.xlsx").refused("out.xlsx", ".csv")
    nexplain("contrib", *sample("wine")[:2], "--input", write("x.csv.gz", b"\x1f\x8b")).refused("damaged gzip")
    nexplain("contrib", *sample("wine")[:2], "--input", tmp_path).refused("folder")
