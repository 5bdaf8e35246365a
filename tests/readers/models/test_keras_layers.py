"""Layers and operations that Keras writes afresh, against its own outputs."""

import numpy as np
import pytest

import nexplain_cli as nx

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]
IMAGES = np.random.default_rng(0).normal(size=(3, 7, 6, 2)).astype(np.float32)
STEPS = {
    "backwards": lambda keras, x: x[:, ::-1, -2::-2],
    "new_axis": lambda keras, x: x[:, 1:5:2, None, -1],
    "split": lambda keras, x: keras.ops.concatenate(keras.ops.split(x, [1, 5], 1)[::-1], 1),
    "cropping": lambda keras, x: keras.layers.Cropping2D(((1, 0), (1, 2)))(x),
    "centre": lambda keras, x: keras.layers.CenterCrop(4, 3)(x),
    "broadcast": lambda keras, x: x[..., :1] * np.arange(3, dtype=np.float32),
    "least": lambda keras, x: keras.ops.min(x, (1, 2)),
    "repeat": lambda keras, x: keras.layers.RepeatVector(3)(x[:, 0, 0]),
}


def saved(tmp_path, shape, step):
    """Gives the file's model, and Keras's."""
    keras = pytest.importorskip("keras")
    x = keras.Input(shape)
    live = keras.Model(x, keras.layers.Dense(2)(keras.layers.Flatten()(step(keras, x))))
    live.save(tmp_path / "model.keras")
    return nx.load_model(tmp_path / "model.keras"), live


@pytest.mark.parametrize("name", STEPS)
def test_a_step_gives_what_keras_gives(tmp_path, name):
    model, live = saved(tmp_path, IMAGES.shape[1:], STEPS[name])
    np.testing.assert_allclose(nx.predict(model, IMAGES.reshape(3, -1)), live(IMAGES), atol=1e-5)


def test_a_recurrent_layer_stays_tied_where_one_call_has_a_mask_and_a_state(tmp_path):
    def twice(keras, x):
        shared = keras.layers.GRU(3, name="shared")
        return keras.layers.Dense(2)(shared(keras.layers.Masking()(x), initial_state=shared(x)))

    model, _ = saved(tmp_path, (5, 4), twice)
    first, second = (node for node in model.written.nodes if node.layer.kind == "gru")
    assert first.recipe.options["weights"] is second.recipe.options["weights"]
    assert {"shared", "shared.2"} <= {node.name for node in model.written.nodes}
