"""Writes small Keras models, with rows and Keras's own predictions, to exports/.

Run it with Keras 3 (KERAS_BACKEND=jax), then with the argument `keras2` where tf_keras is installed.
"""

import importlib
import json
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

LEGACY = sys.argv[1:] == ["keras2"]
keras = importlib.import_module("tf_keras" if LEGACY else "keras")
L = keras.layers
EXPORTS = Path(__file__).parent / "exports"


def chain(shape, *layers, name=None):
    return keras.Sequential([keras.Input(shape), *layers], name=name)


def activations():
    """Activations as strings and layers, dropout, and an adapted Normalization."""
    scaler = L.Normalization()
    scaler.adapt(np.random.default_rng(0).normal(1, 2, (20, 5)))
    return chain(
        (5,),
        *(scaler, L.GaussianNoise(0.1), L.Dense(6), L.LeakyReLU(0.1), L.Dropout(0.5)),
        *(L.Dense(6, use_bias=False), L.BatchNormalization(scale=False), L.ELU(0.7, name="bend")),
        *(L.Dense(5, activation=L.ReLU(negative_slope=0.2)), L.Rescaling(9.0, 1.0), L.ReLU(6.0)),
        *(L.Dense(4, activation="swish"), L.LayerNormalization(center=False), L.Dense(3), L.Softmax()),
    )


def nested():
    """An autoencoder of a functional encoder and a sequential decoder, with a frozen layer."""
    rows = keras.Input((6,))
    hidden = L.BatchNormalization()(L.Dense(5, activation="tanh", trainable=False)(rows))
    encoder = keras.Model(rows, L.Dense(2, activation="selu")(hidden), name="encoder")
    decoder = chain((2,), L.Dense(4), L.BatchNormalization(), L.ReLU(), L.Dense(6, name="rebuilt"), name="decoder")
    rows = keras.Input((6,))
    return keras.Model(rows, decoder(encoder(rows)))


def shared():
    """A layer and a model that are each called twice, the merging layers, and arithmetic operators."""
    inner = keras.Input((4,))
    block = keras.Model(inner, L.Dense(4, activation="softplus")(inner), name="block")
    rows, twice = keras.Input((4,)), L.Dense(4, activation="elu", name="twice")
    first = twice((rows - 0.5) / 2.0)
    second = block(twice(first))
    mixed = L.Average()([first, second, L.Multiply()([first, second, rows])])
    joined = L.Concatenate()([L.Subtract()([mixed, first]), 1.0 - (first + second) * mixed])
    return keras.Model(rows, block(L.Dense(4)(joined * np.linspace(0.2, 1, 8, dtype="float32"))))


def conv1d():
    """Causal, dilated, grouped and separable 1-D convolutions."""
    return chain(
        (12, 2),
        L.Normalization(mean=[0.5, -1.0], variance=[2.0, 0.5]),
        L.Conv1D(4, 3, padding="causal", dilation_rate=2, activation="gelu"),
        *(L.ZeroPadding1D((1, 2)), L.Conv1D(4, 2, strides=2, padding="same", groups=2), L.PReLU(shared_axes=[1, 2])),
        *(L.AveragePooling1D(3, 2, padding="same"), L.UpSampling1D(2), L.Cropping1D((1, 0))),
        *(L.SeparableConv1D(3, 2, depth_multiplier=2), L.Permute((2, 1)), L.Dense(3), L.GlobalMaxPooling1D()),
        *(L.RepeatVector(2), L.Flatten(), L.Dense(1, activation="sigmoid")),
    )


def squeeze_excite():
    """A depthwise convolution, gates that broadcast, and a layer norm over three axes."""
    image = keras.Input((6, 5, 2))
    maps = L.DepthwiseConv2D(3, padding="same", depth_multiplier=2)(L.Rescaling([0.5, 2.0], 0.1)(image))
    maps = L.Activation("relu")(L.BatchNormalization()(maps))
    maps = L.Multiply()([maps, L.Dense(4, activation="sigmoid")(L.GlobalAveragePooling2D()(maps))])
    maps = L.Add()([maps, L.GlobalMaxPooling2D(keepdims=True)(maps)])
    maps = L.MaxPooling2D(2, padding="same")(L.Cropping2D(((1, 0), (0, 1)))(maps))
    maps = L.SeparableConv2D(3, 2, strides=2, padding="same")(L.LayerNormalization(axis=[1, 2, 3])(maps))
    return keras.Model(image, L.Dense(3, activation="softmax")(L.Flatten()(maps)))


def transposed():
    """Transposed convolutions with each padding, output padding, dilation, and strides past the kernel."""
    rows = keras.Input((8,))
    image, line = L.Reshape((2, 2, -1))(rows), L.Reshape((4, 2))(rows)
    branches = [
        L.Conv2DTranspose(2, (3, 4), strides=2, padding="same", activation="tanh")(image),
        L.Conv2DTranspose(1, (2, 3), strides=(3, 2))(image),
        L.Conv2DTranspose(1, (1, 2), strides=3, padding="same")(image),
        L.Conv2DTranspose(1, (3, 4), strides=3, padding="same", output_padding=(2, 1))(image),
        L.Conv2DTranspose(1, 2, strides=2, output_padding=1)(image),
        L.Conv1DTranspose(2, 2, dilation_rate=3, padding="same")(line),
        L.Conv1DTranspose(1, 5, strides=2, padding="same", output_padding=0)(line),
    ]
    return keras.Model(rows, L.Concatenate()([L.Flatten()(branch) for branch in branches]))


def channels_first():
    """Every spatial layer with its channels first."""
    first = {"data_format": "channels_first"}
    return chain(
        (2, 5, 4),
        *(L.ZeroPadding2D(((1, 0), (0, 2)), **first), L.Conv2D(3, (3, 2), activation="leaky_relu", **first)),
        *(L.BatchNormalization(axis=1), L.DepthwiseConv2D(2, depth_multiplier=2, **first)),
        *(L.AveragePooling2D(2, padding="same", **first), L.Conv2DTranspose(2, 2, strides=2, **first)),
        *(L.UpSampling2D((1, 2), **first), L.Cropping2D(((1, 0), (2, 1)), **first), L.Flatten(**first), L.Dense(2)),
    )


def half_precision():
    """float16 and bfloat16 weights, evaluated in float32."""
    return chain((4,), L.Dense(5, activation="tanh", dtype="float16"), L.Dense(2, dtype="bfloat16"))


def tied():
    """One layer inside two nested models."""
    layer = L.Dense(3, activation="tanh", name="tied")
    return chain((3,), chain((3,), L.Dense(3), layer), chain((3,), layer, L.Dense(2)))


def randomise(model, random):
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            randomise(layer, random)
        elif not isinstance(layer, L.Normalization):
            for weight in layer.weights:
                low = 0.5 if "variance" in weight.name or "gamma" in weight.name else -0.8
                weight.assign(random.uniform(low, 0.8, weight.shape).astype("float32"))


def save(model, path):
    """An archive is compressed, since a small HDF5 file is mostly free space."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(saved := Path(folder) / path.name)
        if path.suffix == ".keras":
            with zipfile.ZipFile(saved) as source, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as target:
                for name in source.namelist():
                    target.writestr(name, source.read(name))
        else:
            path.write_bytes(saved.read_bytes())


def write_table(path, prefix, values):
    values = np.reshape(values, (len(values), -1))
    header = ",".join(f"{prefix}{n}" for n in range(1, values.shape[1] + 1))
    np.savetxt(path, values, "%.9g", ",", header=header, comments="")


def export(build, formats):
    keras.backend.clear_session()
    random = np.random.default_rng(1)
    model = exact = build()
    randomise(model, random)
    if build is half_precision:
        exact = chain((4,), L.Dense(5, activation="tanh"), L.Dense(2))
        exact.set_weights([np.asarray(weight, "float32") for weight in model.get_weights()])
    rows = random.normal(size=(5, *model.input_shape[1:])).round(2).astype("float32")
    for suffix in formats:
        folder = EXPORTS / f"{suffix}_{'v2_' * LEGACY}{build.__name__}"
        folder.mkdir(parents=True, exist_ok=True)
        save(model, folder / f"model.{suffix}")
        write_table(folder / "input.csv", "x", rows)
        write_table(folder / "expected.csv", "y", np.asarray(exact(rows, training=False)))
        made_with = f"{keras.__name__} {keras.__version__}: model.save('model.{suffix}')"
        case = {"model": f"model.{suffix}", "made_with": made_with, "data": "random", "activation": None}
        (folder / "case.json").write_text(json.dumps({**case, "note": build.__doc__}, indent=2) + "\n")


BOTH = ("keras", "h5")
KERAS_2 = {activations: ["h5"], nested: BOTH, shared: BOTH, conv1d: ["keras"], squeeze_excite: ["h5"]}
KERAS_3 = {
    **dict.fromkeys([activations, nested, shared, squeeze_excite], BOTH),
    **{build: ["keras"] for build in (conv1d, transposed, channels_first, half_precision, tied)},
}

if __name__ == "__main__":
    for build, formats in (KERAS_2 if LEGACY else KERAS_3).items():
        export(build, formats)
