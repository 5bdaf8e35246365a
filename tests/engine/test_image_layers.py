"""The layers of image models, against ONNX's reference and against the frameworks themselves."""

from functools import partial

import numpy as np
import pytest

from nexplain_cli import feature_importance, load_model, predict

pytest.importorskip("onnx")
from onnx.reference import ReferenceEvaluator
from onnx_graphs import build, loaded, op, weights

IMAGE = (4, 6, 4)
MODES = ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "asymmetric", "align_corners"]
RESIZES = [
    op("Resize", "x", None, *amount, coordinate_transformation_mode=coordinates, **way)
    for coordinates in MODES
    for amount in ([np.float32([1, 1, 1.75, 0.875])], [None, [3, 4, 1, 9]])
    for way in (
        {"mode": "nearest", "nearest_mode": "floor"},
        {"mode": "linear"},
        {"mode": "linear", "antialias": 1},
        {"mode": "cubic"},
        {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1, "antialias": 1},
    )
]
PADS = [op("Pad", "x", [0, 0, 2, 1, 0, 0, 0, 3], mode=mode) for mode in ("reflect", "edge", "wrap")]
PADS.append(op("Pad", "x", [0, 0, 2, 1, 0, 0, 0, 3], 1.5))
GROUPED = op("InstanceNormalization", op("Reshape", "x", [0, 2, -1]), np.ones(2, "f"), np.zeros(2, "f"))
GROUP_NORM = op("Add", op("Mul", op("Reshape", GROUPED, op("Shape", "x")), weights(4, 1, 1)), weights(1, 4, 1, 1))
OTHERS = [
    *(op("Conv", pad, weights(2, 4, 3, 3)) for pad in PADS),
    op("PRelu", "x", weights(4, 1, 1)),
    op("InstanceNormalization", "x", weights(4), -weights(4), epsilon=0.01),
    op("GroupNormalization", "x", weights(4), -weights(4), num_groups=2),
    GROUP_NORM,
    op("DepthToSpace", op("Concat", "x", op("Relu", "x"), axis=1), blocksize=2),
    op("DepthToSpace", op("Concat", "x", op("Relu", "x"), axis=1), blocksize=2, mode="CRD"),
    op("SpaceToDepth", "x", blocksize=2),
]


@pytest.mark.parametrize("expression", RESIZES + OTHERS, ids=lambda expression: expression[0])
def test_operators_match_the_reference(expression, tmp_path):
    model, x = build(expression, IMAGE, opset=21, batch=3), weights(3, *IMAGE)
    (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
    found = predict(loaded(model, tmp_path), x.reshape(3, -1))
    np.testing.assert_allclose(found, expected.reshape(3, -1), rtol=1e-5, atol=1e-5)


def test_a_spelled_out_group_norm_keeps_its_parameters(tmp_path):
    (layer,) = loaded(build(GROUP_NORM, IMAGE), tmp_path).written.layers
    assert (layer.kind, len(layer.parameters)) == ("group_norm", 2)


DENSE = op("MatMul", "x", weights(4, 3))
RAMP = op("Clip", op("Add", DENSE, 3.0), 0.0, 6.0)


@pytest.mark.parametrize(
    "expression",
    [
        op("Mul", DENSE, op("HardSigmoid", DENSE, alpha=1 / 6)),
        op("Mul", op("Div", RAMP, 6.0), DENSE),
        op("Mul", op("Mul", DENSE, RAMP), 1 / 6),
    ],
)
def test_hard_swish_is_recognised(expression, tmp_path):
    assert [layer.kind for layer in loaded(build(expression), tmp_path).written.layers] == ["dense", "hard_swish"]


def test_prelu_is_integrated_exactly(tmp_path):
    first, bias, slopes, last = weights(4, 5), weights(5), np.float32([0.1, -0.5, 2, 0, 0.3]), weights(5, 1)
    hidden = op("PRelu", op("Gemm", "x", first, bias), slopes)
    model, x = loaded(build(op("MatMul", hidden, last)), tmp_path), 3 * weights(1, 4)
    sums = (np.arange(200_000)[:, None] + 0.5) / 200_000 * (x @ first) + bias
    expected = x * (first @ (np.where(sums > 0, 1, slopes.astype(float)).mean(axis=0) * last[:, 0]))
    for method in ("integrated-gradients", "deeplift"):  # which agree for one hidden layer
        np.testing.assert_allclose(
            feature_importance(model, x, method=method, target=0).scores.ravel(), expected[0], atol=1e-4
        )


def keras_cases(layers, ops):
    return [
        partial(ops.pad, pad_width=[[0, 0], [2, 1], [0, 3], [0, 0]], mode="reflect"),
        partial(ops.pad, pad_width=[[0, 0], [1, 0], [0, 0], [0, 1]], constant_values=2),
        partial(ops.image.resize, size=(9, 4), data_format="channels_last"),
        layers.Softmax(axis=1),
        layers.UpSampling2D((2, 3), interpolation="bilinear"),
        layers.UpSampling2D(2, interpolation="bicubic", data_format="channels_first"),
        layers.Resizing(4, 11, interpolation="nearest"),
        layers.Resizing(3, 4, antialias=True),
        layers.Resizing(5, 3, crop_to_aspect_ratio=True),
        layers.CenterCrop(4, 3),
        layers.CenterCrop(9, 4),
        layers.GroupNormalization(2),
        layers.GroupNormalization(-1, axis=1, center=False),
        layers.PReLU(shared_axes=[1, 2]),
        layers.AdaptiveAveragePooling2D((3, 4)),
        layers.AdaptiveMaxPooling2D((3, 4)),
        layers.RandomFlip(),
        layers.RandomRotation(0.2),
    ]


@pytest.mark.frameworks
def test_keras_layers(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    keras = pytest.importorskip("keras")
    source, x = keras.Input((7, 6, 4)), weights(2, 7, 6, 4)
    parts = [keras.layers.Flatten()(layer(source)) for layer in keras_cases(keras.layers, keras.ops)]
    original = keras.Model(source, keras.layers.Concatenate()(parts))
    original.set_weights([weights(*each.shape) + n for n, each in enumerate(original.get_weights())])
    original.save(tmp_path / "model.keras")
    model = load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(predict(model, x.reshape(2, -1)), original.predict(x, verbose=0), atol=2e-5)
    assert sum("backend" in notice for notice in model.assumptions) == 2
