"""Archives of arrays, as people save them from each framework."""

import io
import os
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import nexplain

from nexplain_cli import limits

RANDOM = np.random.default_rng(0)
W0, W1, B0, B1, X = (RANDOM.normal(size=shape) for shape in [(3, 4), (4, 2), 4, 2, (5, 3)])
SQUARES = RANDOM.normal(size=(12, 3, 3))


def archive(*arrays, **named):
    file = io.BytesIO()
    np.savez(file, *arrays, **named)
    return file.getvalue()


def zipped(content, compression=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as members:
        members.writestr("W0.npy", content)
    return file.getvalue()


def npy_header(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": shape})
    return file.getvalue()


def outputs(result):
    return np.array([list(row.values())[1:] for row in result.csv], float)


@pytest.fixture
def predict(write):
    np.savetxt("x.csv", X, delimiter=",")

    def predict(content, *options):
        return nexplain(
            "predict", "--weights", write("m.npz", content), "--input", "x.csv", "--format", "csv", *options
        )

    return predict


WITH_BIASES = {
    "from 0": archive(W0=W0, b0=B0, W1=W1, b1=B1),
    "from 1, shuffled": archive(b2=B1, w2=W1, w1=W0, b1=B0),
    "words": archive(weights_hidden=W0, bias_hidden=B0, weights_out=W1, bias_out=B1),
    "columns, as in textbooks": archive(W1=W0.T, b1=B0[:, None], W2=W1.T, b2=B1[:, None]),
    "rows": archive(W1=W0, b1=B0[None], W2=W1, b2=B1[None]),
    "PyTorch": archive(**{"0.weight": W0.T, "0.bias": B0, "2.weight": W1.T, "2.bias": B1}),
    "PyTorch, named": archive(**{"stem.weight": W0.T, "stem.bias": B0, "head.weight": W1.T, "head.bias": B1}),
    "Keras": archive(W0, B0, W1, B1),
    "Keras, enumerated": archive(weight_0=W0, weight_1=B0, weight_2=W1, weight_3=B1),
    "Keras, named": archive(**{"dense/kernel:0": W0, "dense/bias:0": B0, "dense_1/kernel:0": W1, "dense_1/bias:0": B1}),
    "scikit-learn": archive(W0, W1, B0, B1),
    "scikit-learn, named": archive(coef_0=W0, coef_1=W1, intercept_0=B0, intercept_1=B1),
}
WITHOUT_BIASES = {
    "numbered": archive(W0=W0, W1=W1),
    "positional": archive(W0, W1),
    "any word": archive(layer1=W0, layer2=W1),
    "PyTorch": archive(**{"fc1.weight": W0.T, "fc2.weight": W1.T}),
}


@pytest.mark.parametrize("form", WITH_BIASES)
def test_with_biases(predict, form):
    np.testing.assert_allclose(outputs(predict(WITH_BIASES[form])), np.maximum(X @ W0 + B0, 0) @ W1 + B1)


@pytest.mark.parametrize("form", WITHOUT_BIASES)
def test_without_biases(predict, form):
    np.testing.assert_allclose(outputs(predict(WITHOUT_BIASES[form])), np.maximum(X @ W0, 0) @ W1)


def test_a_bias_in_some_layers_only(predict):
    np.testing.assert_allclose(outputs(predict(archive(W0, B0, W1))), np.maximum(X @ W0 + B0, 0) @ W1)
    np.testing.assert_allclose(outputs(predict(archive(W0, W1, B1))), np.maximum(X @ W0, 0) @ W1 + B1)


def test_a_linear_regression(predict):
    np.testing.assert_allclose(outputs(predict(archive(coef=W0[:, 0], intercept=2.0))), X @ W0[:, :1] + 2)


def test_half_precision_is_widened(predict):
    np.testing.assert_allclose(outputs(predict(archive(W0.astype("f2")))), X @ W0.astype("f2").astype(float))


def test_assumed_activations_are_announced(predict):
    assert "assuming relu" in predict(archive(W0, W1)).err
    result = predict(archive(W0, W1), "--activation", "tanh", "--output-activation", "relu", "--layout", "in-out")
    assert result.err == ""
    np.testing.assert_allclose(outputs(result), np.maximum(np.tanh(X @ W0) @ W1, 0))


def test_a_square_matrix_is_not_oriented_in_silence(predict):
    result = predict(archive(W=SQUARES[0]))
    assert "in-out, although their shapes fit either way" in result.err
    np.testing.assert_allclose(outputs(result), X @ SQUARES[0])
    np.testing.assert_allclose(outputs(predict(archive(W=SQUARES[0]), "--layout", "out-in")), X @ SQUARES[0].T)


def test_numbered_layers_run_in_numeric_order(predict):
    alphabetical = dict(sorted((f"W{number}", matrix) for number, matrix in enumerate(SQUARES)))
    result = predict(archive(**alphabetical), "--activation", "identity")
    assert "order of their numbers: W0, W1, W2" in result.err
    np.testing.assert_allclose(outputs(result), np.linalg.multi_dot([X, *SQUARES]))


def test_named_layers_run_in_the_order_saved_with_a_notice(predict):
    result = predict(archive(**{"stem.weight": SQUARES[0], "head.weight": SQUARES[1]}))
    assert "order saved: stem, head" in result.err
    np.testing.assert_allclose(outputs(result), np.maximum(X @ SQUARES[0].T, 0) @ SQUARES[1].T)


REFUSED = {
    "no arrays": (archive(), ["no arrays"]),
    "widths": (archive(W0=W0, W1=np.ones((5, 2))), ["'W1'", "5 values", "receives 4", "either"]),
    "bias length": (archive(W0=W0, b0=B1), ["'W0'", "4 units", "[2]"]),
    "stray bias": (archive(W0=W0, b1=B0), ["'b1'", "no weights"]),
    "stray array": (archive(W0=W0, b0=B0, mean=B0), ["'mean'", "YAML"]),
    "two biases": (archive(W0, B0, B0), ["'arr_2'", "YAML"]),
    "bias or flat weights": (archive(W0=W0, W1=B0), ["'W1'", "bias or"]),
    "a scale, not a Linear": (archive(**{"fc.weight": W0.T, "norm.weight": B0}), ["'norm.weight'", "vector"]),
    "not finite": (archive(W0=np.array([[1, np.inf]])), ["'W0'", "[0, 1]"]),
    "complex": (archive(W0=W0 * 1j), ["'W0'", "complex"]),
    "text": (archive(W0=np.array([["a"]])), ["'W0'", "not real numbers"]),
    "empty array": (archive(W0=np.ones((0, 3))), ["'W0'", "empty"]),
    "empty file": (b"", ["not an .npz"]),
    "cut short": (archive(W0)[:-30], ["damaged"]),
    "another kind of zip": (zipped(b"a pickle, perhaps"), ["not an .npz"]),
    "huge declared shape": (zipped(npy_header((10**6, 10**6))), ["cut short"]),
    "huge declared header": (zipped(b"\x93NUMPY\x02\x00\xff\xff\xff\x7f" + bytes(1 << 20)), ["damaged"]),
    "unbounded compression": (zipped(npy_header((1, 1)) + bytes(8), zipfile.ZIP_BZIP2), ["compression"]),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_refusals(predict, fault):
    content, words = REFUSED[fault]
    predict(content).refused("m.npz", *words)


def test_the_wrong_layout_is_named(predict):
    predict(archive(W0, B0), "--layout", "out-in").refused("m.npz", "The other --layout fits")


def test_object_arrays_are_never_unpickled(predict):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, ("unpickled",)

    predict(archive(np.array([MakesFolder()]))).refused("m.npz", "object array")
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(("limit", "value"), [("WEIGHT_COUNT", 19), ("ARRAY_COUNT", 1)])
def test_limits_apply_before_anything_is_unpacked(predict, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    monkeypatch.delattr(np.lib.format, "read_array")
    predict(archive(W0, W1)).refused("m.npz", f"the limit is {value}")


def test_recurrent_weights_are_sent_to_an_export(predict):
    predict(archive(**{"rnn.weight_ih_l0": W0.T, "rnn.weight_hh_l0": W1 @ W1.T})).refused("recurrent layer", "ONNX")


def test_a_damaged_byte_is_refused_or_harmless(predict):
    file = io.BytesIO()
    np.savez_compressed(file, W0=W0, b0=B0)
    choices = random.Random(0)
    for _ in range(100):
        content = bytearray(file.getvalue())
        content[choices.randrange(len(content))] ^= 1 << choices.randrange(8)
        result = predict(bytes(content))
        if result.status:
            result.refused("m.npz")
        else:
            np.testing.assert_allclose(outputs(result), X @ W0 + B0)
