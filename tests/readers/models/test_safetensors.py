"""Bare weights with norms, with their order lost, shared, and in shards."""

import json

import numpy as np
import pytest
from helpers import nexplain
from safetensors.numpy import save_file

import nexplain_cli as nx

random = np.random.default_rng(0)
X = random.normal(size=(5, 4))


class Linear:
    def __init__(self, inputs, units):
        self.arrays = {"weight": random.normal(size=(units, inputs)), "bias": random.normal(size=units)}

    def __call__(self, x):
        return x @ self.arrays["weight"].T + self.arrays["bias"]


class Norm:
    def __init__(self, size, running=True):
        self.arrays = {"weight": random.normal(size=size), "bias": random.normal(size=size)}
        if running:
            self.arrays |= {"running_mean": random.normal(size=size), "running_var": random.uniform(0.01, 1, size)}

    def __call__(self, x):
        mean = self.arrays.get("running_mean", x.mean(axis=1, keepdims=True))
        variance = self.arrays.get("running_var", x.var(axis=1, keepdims=True))
        return (x - mean) / np.sqrt(variance + 1e-5) * self.arrays["weight"] + self.arrays["bias"]


def saved(path, modules):
    arrays = {
        f"{name}.{key}": array for name, each in modules.items() for key, array in getattr(each, "arrays", {}).items()
    }
    save_file(arrays, path) if path.suffix == ".safetensors" else np.savez(path, **arrays)
    return path


def numbered(*modules):
    return dict(enumerate(modules))


act = np.tanh
MODELS = {
    "norm first": (numbered(Linear(4, 4), Norm(4), act, Linear(4, 2)), "before the activation"),
    "activation first": (numbered(Linear(4, 4), act, Norm(4), Linear(4, 2)), "after the activation"),
    "layer norm": (numbered(Linear(4, 5), Norm(5, running=False), act, Linear(5, 2)), "layer norm"),
    "leading norm": (numbered(Norm(4), Linear(4, 4), act, Linear(4, 2)), "batch norm"),
    "named norms": (
        {"fc1": Linear(4, 4), "bn1": Norm(4), 0: act, "fc2": Linear(4, 4), "bn2": Norm(4), 1: act, "out": Linear(4, 2)},
        "fc1, bn1, fc2, bn2, out",
    ),
    "autoencoder": (
        {"encoder.0": Linear(4, 3), 0: act, "encoder.2": Linear(3, 2), 1: act, "decoder.0": Linear(2, 4)},
        "encoder.0, encoder.2, decoder.0",
    ),
    "by shapes": ({"z": Linear(4, 6), 0: act, "m": Linear(6, 3), 1: act, "a": Linear(3, 2)}, "z, m, a"),
}  # fmt: skip


@pytest.mark.parametrize("suffix", [".safetensors", ".npz"])
@pytest.mark.parametrize("name", MODELS)
def test_layers_run_in_order_and_what_was_inferred_is_said(name, suffix, tmp_path):
    modules, notice = MODELS[name]
    model, expected = nx.load_model(saved(tmp_path / f"m{suffix}", modules), activation="tanh"), X
    for module in modules.values():
        expected = module(expected)
    np.testing.assert_allclose(nx.predict(model, X), expected, atol=1e-10)
    assert notice in " ".join(model.assumptions)


def test_an_order_that_cannot_be_told_is_refused_and_a_model_file_settles_it(write, tmp_path):
    modules = {"red": Linear(4, 4), "blue": Linear(4, 4)}
    nexplain("inspect", "--weights", saved(tmp_path / "m.safetensors", modules)).refused("more than one fits", "arrays")
    layers = ", ".join(f"{{weights: {name}.weight, bias: {name}.bias, layout: out-in}}" for name in modules)
    model = nx.load_model(write("m.yaml", f"arrays: m.safetensors\nlayers: [{layers}]"))
    np.testing.assert_allclose(nx.predict(model, X), modules["blue"](modules["red"](X)))


def test_a_norm_that_fits_two_places_is_refused(tmp_path):
    modules = {"fc1": Linear(4, 3), "fc2": Linear(3, 3), "norm": Norm(3), "out": Linear(3, 1)}
    nexplain("inspect", "--weights", saved(tmp_path / "m.safetensors", modules)).refused("'norm' follows")


def test_damaged_files_are_refused(write, tmp_path):
    whole = saved(tmp_path / "whole.safetensors", {"fc": Linear(4, 2)}).read_bytes()
    for content in (b"", whole[:-3], b"\xff" * 8 + whole[8:]):
        nexplain("inspect", "--weights", write("m.safetensors", content)).refused("m.safetensors", "damaged")


def chain(*modules):
    rows = X
    for module in modules[:-1]:
        rows = act(module(rows))
    return modules[-1](rows)


def keyed(**modules):
    return {f"{name[1:]}.{key}": array for name, each in modules.items() for key, array in each.arrays.items()}


FIRST, TWICE, LAST = Linear(4, 3), Linear(3, 3), Linear(3, 2)
SHARED = {"4.weight": "2.weight", "4.bias": "2.bias"}


def sharded(folder, metadata=None, names=("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors")):
    shards = dict(zip(names, (keyed(_0=FIRST, _2=TWICE), keyed(_6=LAST)), strict=True))
    for name, arrays in shards.items():
        save_file(arrays, folder / name)
    weight_map = {key: name for name, arrays in shards.items() for key in arrays}
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {"total_size": 1, **(metadata or {})}, "weight_map": weight_map}))
    return index


def predicted(path):
    return nx.predict(nx.load_model(path, activation="tanh"), X)


def test_a_layer_that_is_stored_once_runs_at_each_use(tmp_path):
    metadata = SHARED | {"format": "pt", "largest": "0.weight"}
    save_file(keyed(_0=FIRST, _2=TWICE, _6=LAST), tmp_path / "m.safetensors", metadata)
    for path in (tmp_path / "m.safetensors", sharded(tmp_path, SHARED)):
        np.testing.assert_allclose(predicted(path), chain(FIRST, TWICE, TWICE, LAST))


def test_an_index_is_read_through_links_and_from_a_model_file(write, tmp_path):
    index, shard = sharded(tmp_path), tmp_path / "model-00002-of-00002.safetensors"
    (tmp_path / "blobs").mkdir()
    shard.symlink_to(shard.rename(tmp_path / "blobs" / "abc"))
    for path in (index, write("wrap.yaml", f"from: {index.name}")):
        np.testing.assert_allclose(predicted(path), chain(FIRST, TWICE, LAST))
    model = write("m.yaml", f"arrays: {index.name}\nlayers: [{{weights: 0.weight, bias: 0.bias, layout: out-in}}]")
    np.testing.assert_allclose(nx.predict(nx.load_model(model), X), FIRST(X))


def test_one_shard_is_not_a_model(tmp_path):
    sharded(tmp_path, names=("front.safetensors", "back.safetensors"))
    nexplain("inspect", "--weights", tmp_path / "front.safetensors").refused("2 shards", "index.json")
    sharded(tmp_path).unlink()
    nexplain("inspect", "--weights", tmp_path / "model-00001-of-00002.safetensors").refused("2 shards", "index")


@pytest.mark.parametrize(
    ("shard", "words"),
    [
        ("../other.safetensors", "outside its folder"),
        ("{}/other.safetensors", "outside its folder"),
        ("..\\other.safetensors", "outside its folder"),
        ("absent.safetensors", "missing"),
        ("model-00001-of-00002.safetensors", "disagree about '6.bias'"),
        (7, "damaged"),
    ],
)
def test_an_index_that_is_wrong_is_refused(tmp_path, shard, words):
    (tmp_path / "model").mkdir()
    index = sharded(tmp_path / "model")
    save_file(keyed(_6=LAST), tmp_path / "other.safetensors")
    content = json.loads(index.read_text())
    shard = shard.format(tmp_path) if isinstance(shard, str) else shard
    content["weight_map"] |= {"6.weight": shard, "6.bias": shard}
    index.write_text(json.dumps(content))
    nexplain("inspect", "--weights", index).refused(words)
