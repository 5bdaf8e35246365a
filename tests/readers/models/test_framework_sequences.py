"""Recurrent and attention models that PyTorch and Keras write afresh, against their own outputs."""

import numpy as np
import pytest

import nexplain_cli as nx

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]
RANDOM = np.random.default_rng(0)
SHORT, LONG = (RANDOM.normal(size=(4, steps, 4)).astype(np.float32) for steps in (6, 9))
MASKS = np.array([[1] * 6, [1, 1, 1, 0, 0, 0], [0, 0, 1, 1, 1, 1], [0] * 6])
both_exporters = pytest.mark.parametrize("dynamo", [False, True])


def exported(path, dynamo, modules, forward, *rows, free_axes=(0,)):
    """`modules` makes the parts from `torch.nn`. Gives the file's model, and PyTorch's as a function of arrays."""
    import torch

    class Network(torch.nn.ModuleList):
        def forward(self, x, mask=None):
            return forward(torch, *self, x, *[mask] * (mask is not None))

    torch.manual_seed(0)
    network, names = Network(modules(torch.nn)).eval(), ["x", "mask"][: len(rows)]
    free = (
        {"dynamic_shapes": [dict.fromkeys(free_axes, torch.export.Dim.AUTO)] * len(rows)}
        if dynamo
        else {"dynamic_axes": {name: {axis: f"axis{axis}" for axis in free_axes} for name in names}}
    )
    torch.onnx.export(
        network, tuple(map(torch.tensor, rows)), path / "m.onnx", input_names=names, dynamo=dynamo, **free
    )
    return nx.load_model(path / "m.onnx"), lambda *arrays: network(*map(torch.tensor, arrays)).detach().numpy()


def assert_same(model, rows, wanted):
    np.testing.assert_allclose(nx.predict(model, rows), wanted, atol=1e-5)
    assert nx.contrib(model, rows, target=0).passed.all()


def encoder(nn):
    return [nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)]


@both_exporters
def test_a_query_with_no_key_attends_to_nothing(tmp_path, dynamo):
    def forward(torch, block, x, mask):
        h = block(x, src_key_padding_mask=mask == 0)[:, None]
        allowed = mask.bool()[:, None, None] & torch.ones(6, 6).tril().bool()
        return (h + torch.nn.functional.scaled_dot_product_attention(h, h, h, allowed)).flatten(1)

    model, theirs = exported(tmp_path, dynamo, encoder, forward, SHORT, MASKS)
    assert_same(model, np.hstack([SHORT.reshape(4, -1), MASKS]), theirs(SHORT, MASKS))


def test_a_length_that_the_exporter_baked_in_is_found(tmp_path):
    model, theirs = exported(tmp_path, False, encoder, lambda _, block, x: block(x).mean(1), SHORT, free_axes=(0, 1))
    assert "baked in 6" in model.assumptions[-1]
    assert_same(model, SHORT, theirs(SHORT))


@both_exporters
def test_a_cell_in_a_loop(tmp_path, dynamo):
    def forward(torch, cell, x):
        state = (torch.zeros(x.shape[0], 3),) * 2
        for step in range(3):
            state = cell(x[:, step], state)
        return state[0]

    model, theirs = exported(tmp_path, dynamo, lambda nn: [nn.LSTMCell(4, 3)], forward, SHORT)
    assert_same(model, SHORT, theirs(SHORT))
    assert len(model.graph.parameters) == 4


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_keras_distributes_any_layer_over_time(tmp_path, name):
    from keras import Input, Sequential, layers

    inner = Sequential([layers.Dense(3, "relu"), layers.Dense(2)])
    each = [layers.Conv1D(2, 2), layers.BatchNormalization(), layers.MaxPooling1D(), layers.Flatten(), inner]
    theirs = Sequential([Input((6, 4)), layers.Reshape((2, 6, 2)), *map(layers.TimeDistributed, each), layers.GRU(1)])
    theirs.set_weights([RANDOM.uniform(0.1, 1, array.shape) - 0.4 * (array.ndim > 1) for array in theirs.get_weights()])
    theirs.save(tmp_path / name)
    assert_same(tmp_path / name, SHORT, theirs.predict_on_batch(SHORT))
    assert nx.load_model(tmp_path / name).graph.weight_count <= theirs.count_params()  # the steps share them


def test_keras_reads_any_length(tmp_path):
    from keras import Input, Model, layers

    x = Input((None, 4))
    h = layers.Bidirectional(layers.GRU(2, return_sequences=True))(x)
    h = layers.AdditiveAttention()([layers.MultiHeadAttention(2, 3)(h, h, use_causal_mask=True), h])
    theirs = Model(x, layers.Dense(1)(layers.LSTM(3)(h)))
    theirs.save(tmp_path / "m.keras")
    assert_same(tmp_path / "m.keras", LONG, theirs.predict_on_batch(LONG))
