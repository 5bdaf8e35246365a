"""Half-precision weights that stay on disk, against the same weights widened once, and the limits on memory."""

import ml_dtypes
import numpy as np
import pytest
from hub_models import write_model
from safetensors.numpy import load_file, save_file

import nexplain_cli as nx
from nexplain_cli import limits
from nexplain_cli.engine import replay
from nexplain_cli.engine.layers import dense
from nexplain_cli.readers.models.hub import weights

TEXTS = ["The acting was good", "bad plot, badly"]
HALVES = [np.float16, ml_dtypes.bfloat16]
QUERY = "bert.encoder.layer.0.attention.self.query.weight"


def halved(folder, dtype, **changes):
    arrays = load_file(folder / "model.safetensors") | changes
    save_file({key: array.astype(dtype) for key, array in arrays.items()}, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("family", ["bert", "roberta", "mpnet"])
def test_mapped_weights_give_what_widened_ones_give(tmp_path, monkeypatch, family, dtype):
    wide = nx.load_model(halved(write_model(tmp_path, family), dtype))
    monkeypatch.setattr(weights, "MOST_WIDENED", 0)
    monkeypatch.setattr(dense, "COPIED_WEIGHTS", 24)
    mapped = nx.load_model(tmp_path)
    for model, kinds in (wide, {np.dtype("f4")}), (mapped, {np.dtype(dtype)}):
        assert {each.array.dtype for each in model.at_length(3).graph.parameters if each.array.ndim == 2} == kinds
    assert not any(each.array.flags.writeable for each in mapped.graph.parameters if each.array.ndim == 2)
    np.testing.assert_allclose(nx.predict(mapped, TEXTS), nx.predict(wide, TEXTS), atol=1e-5)
    np.testing.assert_allclose(*(nx.contrib(each, TEXTS[:1]).scores for each in (mapped, wide)), atol=1e-5)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_mapped_matrix_must_be_finite(tmp_path, monkeypatch, dtype, bad):
    monkeypatch.setattr(weights, "MOST_WIDENED", 0)
    matrix = np.linspace(-9, 9, 64).reshape(8, 8)
    matrix[3, 3] = bad
    with pytest.raises(nx.InputError, match="holds NaN or infinity"):
        nx.load_model(halved(write_model(tmp_path), dtype, **{QUERY: matrix}))


def test_only_weights_that_are_copied_count_towards_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "WEIGHT_COUNT", 1)
    assert nx.load_model(write_model(tmp_path))
    monkeypatch.setattr(limits, "MEMORY_BYTES", 400)
    folder = halved(tmp_path, np.float64)
    monkeypatch.delattr("nexplain_cli.readers.models.weights.safetensors_file.Stored.read")  # None is read first.
    with pytest.raises(nx.InputError, match="cannot be used as they lie on disk"):
        nx.load_model(folder)


def test_a_row_is_limited_by_what_its_trace_holds(tmp_path, monkeypatch):
    model = nx.load_model(write_model(tmp_path))
    monkeypatch.setattr(limits, "MEMORY_BYTES", 4 * sum(layer.size for layer in model.at_length(10).graph.layers) - 1)
    assert nx.contrib(model, ["good " * 8]).passed.all()
    with pytest.raises(nx.InputError, match="values a row, which is the limit"):
        nx.contrib(model, ["good " * 80])


def test_a_trace_of_only_the_residual_sums_gives_the_same(tmp_path, monkeypatch):
    model = nx.load_model(write_model(tmp_path), dtype="float64")
    plain = nx.contrib(model, TEXTS[:1]).scores
    for name in ("TRACE_VALUES", "LEAST_SAVING", "COSTLY_VALUES"):
        monkeypatch.setattr(replay, name, 0)
    np.testing.assert_allclose(nx.contrib(model, TEXTS[:1]).scores, plain, atol=1e-12)
    kept = replay.costly_values(model.network, 1, None)
    assert not any(model.network.nodes[ref].name.endswith((".attention", ".expand")) for ref in kept)
