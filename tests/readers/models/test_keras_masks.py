"""Whether a mask passes each layer, and what the layer does with it, against Keras itself."""

import numpy as np
import pytest

import nexplain_cli as nx

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]

IDS = np.array([[1, 2, 3, 4, 0, 0], [2, 1, 0, 0, 0, 0]], "int32")
# Each is given x, which is masked, and may use y, which has another mask, or z, which has none.
STEPS = """
Dense(4) | EinsumDense('abc,cd->abd', (6, 4)) | Masking(0.0) | TimeDistributed(Dense(4))
LSTM(4, return_sequences=True) | GRU(4, return_sequences=True) | SimpleRNN(4, return_sequences=True)
Bidirectional(GRU(2, return_sequences=True))
Conv1D(4, 1) | Conv1DTranspose(4, 1) | DepthwiseConv1D(1) | SeparableConv1D(4, 1)
BatchNormalization() | LayerNormalization() | GroupNormalization(2) | RMSNormalization() | UnitNormalization()
Normalization(mean=1.0, variance=2.0) | Rescaling(2.0) | Activation('tanh') | Activation('linear') | ReLU()
LeakyReLU() | ELU() | PReLU() | MaxPooling1D(1) | AveragePooling1D(1) | AdaptiveAveragePooling1D(6)
AdaptiveMaxPooling1D(6) | Reshape((4, 6)) | Permute((2, 1)) | ZeroPadding1D(0) | Cropping1D(1) | UpSampling1D(1)
Identity() | Dropout(0.5) | SpatialDropout1D(0.5) | AlphaDropout(0.5) | GaussianDropout(0.5) | GaussianNoise(1.0)
ActivityRegularization(0.1) | RandomFlip() | RandomBrightness(0.1) | Sequential([Dense(4)]) | Sequential([Conv1D(4, 1)])
"""
JOINS = [
    "Add()",
    "Subtract()",
    "Average()",
    "Concatenate()",
    "Concatenate(1)",
    "Dot(-1)",
    "Attention()",
    "AdditiveAttention()",
]
HEADS = ["MultiHeadAttention(2, 2)", "GroupQueryAttention(2, 2, 1)"]
CASES = [
    *(f"{step.strip()}(x)" for line in STEPS.strip().splitlines() for step in line.split("|")),
    *(f"{join}([{pair}])" for join in JOINS for pair in ("x, y", "x, z", "z, x")),
    *(f"{kind}({pair})" for kind in HEADS for pair in ("x, y", "z, x")),
    "GroupQueryAttention(2, 4, 2, dropout=0.5)(z, x, y, use_causal_mask=True)",
    "MultiHeadAttention(2, 2, value_dim=3)(x, y, z, return_attention_scores=True)[1][:, 1]",
    "x + 1", "x * y", "ops.tanh(x)", "x[:, 1:]", "ops.cast(x, 'float32')", "ops.reshape(x, (-1, 4, 6))",
    "RepeatVector(6)(GlobalMaxPooling1D()(x))", "GlobalAveragePooling1D(keepdims=True)(x)",
]  # fmt: skip


def masked(case):
    keras = pytest.importorskip("keras")
    keras.utils.set_random_seed(0)
    ids, embedding = keras.Input((6,), dtype="int32"), keras.layers.Embedding
    turned = keras.ops.concatenate([ids[:, 3:], ids[:, :3]], 1)
    x, y = (embedding(5, 4, "normal", mask_zero=True)(each) for each in (ids, turned))
    z = embedding(5, 4, "normal")(ids)
    made = eval(case, {**vars(keras), **vars(keras.layers), "x": x, "y": y, "z": z})
    return keras.Model(ids, keras.layers.GlobalAveragePooling1D()(made))


@pytest.mark.parametrize("case", CASES)
def test_a_mask_travels_as_in_keras(write, case):
    (live := masked(case)).save("m.keras")
    np.testing.assert_allclose(nx.predict("m.keras", IDS), live.predict(IDS, verbose=0), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("case", ["Reshape((6, 4))(x)", "Permute((1, 2))(x)", "Cropping1D(0)(x)", "x[:, :, :]"])
def test_a_step_on_which_backends_differ_is_named(write, case):
    masked(case).save("m.keras")
    assert "JAX alone keeps it" in nx.load_model("m.keras").assumptions[0]


@pytest.mark.parametrize("case", ["Softmax()(x)", "Multiply()([x, y])", "Maximum()([x, y])", "Minimum()([x, z])"])
def test_a_layer_whose_use_of_a_mask_is_not_read_is_refused(write, case):
    masked(case).save("m.keras")
    with pytest.raises(nx.InputError, match="on a masked sequence"):
        nx.load_model("m.keras")
