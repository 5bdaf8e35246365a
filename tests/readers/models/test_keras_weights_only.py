"""Files from `save_weights`. test_exports.py compares Keras 3's own with its predictions."""

import h5py
import numpy as np
import pytest
from helpers import nexplain

import nexplain_cli as nx

random = np.random.default_rng(0)
X = random.normal(size=(5, 3))


def dense(inputs, units):
    return {"kernel": random.normal(size=(inputs, units)), "bias": random.normal(size=units)}


def norm(size):
    return {name: random.uniform(0.1, 1, size) for name in ("gamma", "beta", "moving_mean", "moving_variance")}


def run(layers):
    """Every dense layer but the last has its own tanh."""
    rows, weighted = X, [layer for layer in layers.values() if layer]
    for layer in weighted:
        if "kernel" in layer:
            rows = rows @ layer["kernel"] + layer["bias"]
            rows = rows if layer is weighted[-1] else np.tanh(rows)
        else:
            standard = (rows - layer["moving_mean"]) / np.sqrt(layer["moving_variance"] + 1e-3)
            rows = standard * layer["gamma"] + layer["beta"]
    return rows


def keras_2(path, layers):
    with h5py.File(path, "w") as root:
        root.attrs["layer_names"] = np.array(list(layers), "S")
        for name, arrays in layers.items():
            group, named = root.create_group(name), {f"{name}/{key}:0": array for key, array in arrays.items()}
            group.attrs["weight_names"] = np.array(list(named), "S")
            group.update(named)
    return path


def keras_3(path, layers):
    with h5py.File(path, "w") as root:
        root.create_group("vars")
        root["optimizer/vars/0"] = np.ones((3, 3))
        for name, arrays in layers.items():
            root.create_group(f"layers/{name}/vars").update({str(n): each for n, each in enumerate(arrays.values())})
    return path


def assert_read(path, layers):
    np.testing.assert_allclose(nx.predict(nx.load_model(path, activation="tanh"), X), run(layers), atol=1e-12)


@pytest.mark.parametrize("save", [keras_2, keras_3])
def test_square_layers_keep_their_order_and_orientation(tmp_path, save):
    layers = {"dense": dense(3, 3), "dropout": {}} | {f"dense_{n}": dense(3, 3) for n in range(1, 12)}
    assert_read(save(tmp_path / "m.h5", layers), layers)


def test_keras_2_runs_as_listed_whatever_the_names(tmp_path):
    layers = {"input_1": {}, "dense_2": dense(3, 3), "dense_1": dense(3, 3), "steady": norm(3), "a": dense(3, 1)}
    assert_read(keras_2(tmp_path / "m.h5", layers), layers)


@pytest.mark.parametrize("save", [keras_2, keras_3])
@pytest.mark.parametrize(
    ("name", "arrays"),
    [
        ("add", {}),
        ("rescaling", {}),
        ("conv2d", {"kernel": np.ones((2, 2, 1, 3))}),
        ("embedding", {"embeddings": np.ones((3, 3))}),
    ],
)
def test_more_than_a_dense_chain_is_refused(tmp_path, save, name, arrays):
    path = save(tmp_path / "m.h5", {name: arrays, "dense": dense(3, 3)})
    nexplain("inspect", "--weights", path).refused(f"'{name}'", "model.save")


def test_a_norm_that_fits_two_places_is_refused_and_a_model_file_can_name_the_arrays(write, tmp_path):
    layers = {"dense": dense(3, 4), "dense_1": dense(4, 4), "batch_normalization": norm(4), "dense_2": dense(4, 1)}
    nexplain("inspect", "--weights", keras_3(tmp_path / "m.h5", layers)).refused("'batch_normalization' follows")
    model = nx.load_model(write("m.yaml", "arrays: m.h5\nlayers: [{weights: layers/dense/vars/0}]"))
    np.testing.assert_allclose(nx.predict(model, X), X @ layers["dense"]["kernel"])


def test_one_shard_and_other_hdf5_files_are_refused(write, tmp_path):
    write("m.weights.json", "{}")
    nexplain("inspect", "--weights", keras_3(tmp_path / "m_00000.weights.h5", {"dense": dense(3, 3)})).refused("shard")
    with h5py.File("table.h5", "w") as root:
        root["rows"] = X
    nexplain("inspect", "--weights", "table.h5").refused("neither a Keras model")
