"""A model that begins with a batch or layer norm: its centre, and a wrapper's scaler before it."""

import json
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import nexplain_cli as nx

pytestmark = pytest.mark.filterwarnings("ignore")

GAIN, BIAS, MEAN, VARIANCE = np.array([[2, -0.5], [0.75, -1], [3, -2], [4, 0.25]])
WEIGHTS = np.array([[1.5], [-2]])
OUTER = {"mean": [40, 900], "scale": [10, 300]}
ROWS = np.random.default_rng(0).normal(*OUTER.values(), (40, 2))
SCALED = (ROWS - OUTER["mean"]) / OUTER["scale"]


def normed(rows):
    return (rows - MEAN) / np.sqrt(VARIANCE + 1e-5) * GAIN + BIAS


def onnx_file(write, *steps):
    """Each step is an operator and its constants. A product with WEIGHTS comes last."""
    nodes, constants = [], []
    for n, (operator, *arrays) in enumerate([*steps, ("MatMul", WEIGHTS)]):
        own = [numpy_helper.from_array(np.array(each, float), f"c{n}.{k}") for k, each in enumerate(arrays)]
        nodes.append(helper.make_node(operator, [f"v{n}", *(each.name for each in own)], [f"v{n + 1}"]))
        constants += own
    first, last = (
        helper.make_tensor_value_info(f"v{n}", TensorProto.DOUBLE, ["n", size]) for n, size in ((0, 2), (len(nodes), 1))
    )
    return write(
        "m.onnx", helper.make_model(helper.make_graph(nodes, "g", [first], [last], constants)).SerializeToString()
    )


BATCH_NORM = ("BatchNormalization", GAIN, BIAS, MEAN, VARIANCE)


@pytest.fixture(params=["onnx", "folded", "in steps", "bare", "converted", "written"])
def model(request, write):
    if request.param == "folded":
        return onnx_file(write, ("Mul", normed(1) - normed(0)), ("Add", normed(0)))
    if request.param == "in steps":
        return onnx_file(write, ("Sub", MEAN), ("Mul", normed(1) - normed(0)), ("Add", BIAS))
    if request.param == "bare":
        norm = dict(zip(("0.weight", "0.bias", "0.running_mean", "0.running_var"), BATCH_NORM[1:], strict=True))
        np.savez("m.npz", **norm, **{"1.weight": WEIGHTS.T, "1.bias": [0.0]})
        return "m.npz"
    if request.param == "written":
        norm = {
            key: each.tolist() for key, each in zip(("gain", "bias", "mean", "variance"), BATCH_NORM[1:], strict=True)
        }
        return write("m.yaml", json.dumps({"layers": [{"type": "batch_norm", **norm}, {"weights": WEIGHTS.tolist()}]}))
    exported = onnx_file(write, BATCH_NORM)
    return exported if request.param == "onnx" else str(nx.convert(exported, "m.yaml")[0])


def wrapped(model, scaler=OUTER, **keys):
    Path("outer.yaml").write_text(json.dumps({"from": str(model), "scaler": scaler, **keys}))
    return "outer.yaml"


def base(model, rows, **options):
    return nx.feature_importance(model, rows, target=0, **options).bases[0]


def test_a_wrappers_scaler_comes_first(model):
    outer = wrapped(model)
    for each in (outer, nx.convert(outer, "again.yaml")[0]):
        np.testing.assert_allclose(nx.predict(each, ROWS), normed(SCALED) @ WEIGHTS, atol=1e-6)
        # The scaler's mean stands in for few rows, and for rows that are unlike it.
        for rows in (ROWS[:3], ROWS * 2):
            assert base(each, rows) == pytest.approx((normed(0) @ WEIGHTS).item())
        assert base(each, ROWS, baseline="zero") == pytest.approx((normed(0) @ WEIGHTS).item())
        assert base(each, ROWS) == pytest.approx((normed(SCALED) @ WEIGHTS).mean())


def test_the_norms_mean_is_the_centre(model, request):
    """A folded norm has lost its mean, and the nearest to it is where the norm gives zero."""
    centre = 0 * BIAS if "folded" in request.node.name else BIAS
    assert base(model, SCALED[:3]) == pytest.approx((centre @ WEIGHTS).item(), abs=1e-9)
    assert base(model, SCALED) == pytest.approx((normed(SCALED) @ WEIGHTS).mean())
    partly = wrapped(model, {"mean": {"x1": 40}, "scale": {"x1": 10}})
    assert base(partly, ROWS[:3]) == pytest.approx((np.array([normed(0)[0], centre[1]]) @ WEIGHTS).item())


@pytest.mark.parametrize(("more", "centre"), [([], 0), ([BATCH_NORM], BIAS), ([("Mul", GAIN), ("Add", BIAS)], 0)])
def test_a_fitted_scaler_is_never_scaled_again(write, more, centre):
    model = onnx_file(write, ("Sub", [40, 900]), ("Div", [10, 300]), *more)
    for each in (model, nx.convert(model, "m.yaml")[0]):
        assert base(each, ROWS[:3]) == pytest.approx(np.sum(centre * WEIGHTS.T), abs=1e-9)
        with pytest.raises(nx.InputError, match="twice"):
            nx.load_model(wrapped(each))


def trained(norm):
    norm.set_weights([GAIN, BIAS, MEAN, VARIANCE][: len(norm.weights)])


@pytest.mark.frameworks
@pytest.mark.parametrize("kind", ["BatchNormalization", "LayerNormalization"])
@pytest.mark.parametrize("shape", [(2,), (5, 2), (None, 2)])
def test_keras(write, kind, shape):
    keras = pytest.importorskip("keras")
    norm, steps = getattr(keras.layers, kind)(), [keras.layers.GRU(3)] * (len(shape) - 1)
    live = keras.Sequential([keras.Input(shape), norm, *steps, keras.layers.Dense(1)])
    trained(norm)
    live.save("m.keras")
    rows, scaled = (each.reshape(8, 5, 2)[:3] if steps else each[:3] for each in (ROWS, SCALED))
    for each in ("m.keras", nx.convert("m.keras", "m.yaml")[0]):
        outer = wrapped(each, **{"variables" if steps else "features": ["age", "debt"]})
        for own in (outer, nx.convert(outer, "again.yaml")[0]):
            np.testing.assert_allclose(nx.predict(own, rows), live(scaled), atol=1e-5)
            assert base(own, rows) == pytest.approx(float(live(0 * scaled)[0, 0]), abs=1e-5)
        if kind == "BatchNormalization":
            assert base(each, scaled) == pytest.approx(float(live(0 * scaled + MEAN)[0, 0]), abs=1e-5)


@pytest.mark.frameworks
def test_keras_with_an_embedding_beside_the_norm(write):
    keras = pytest.importorskip("keras")
    layers, numbers, level = keras.layers, keras.Input((2,)), keras.Input((1,), dtype="int32")
    both = [(norm := layers.BatchNormalization())(numbers), layers.Flatten()(layers.Embedding(3, 2)(level))]
    live = keras.Model([numbers, level], layers.Dense(1)(layers.Concatenate()(both)))
    trained(norm)
    live.save("m.keras")
    levels = np.arange(3)[:, None]
    expected, rows = live([SCALED[:3], levels]), np.hstack([ROWS[:3], levels])
    np.testing.assert_allclose(nx.predict(wrapped("m.keras"), rows), expected, atol=1e-5)
    scores = nx.feature_importance("m.keras", np.hstack([0 * SCALED[:3] + MEAN, levels])).scores
    np.testing.assert_allclose(scores[:, :2], 0, atol=1e-6)


@pytest.mark.frameworks
def test_keras_normalization_is_a_fitted_scaler(write):
    keras = pytest.importorskip("keras")
    layers = [keras.Input((2,)), keras.layers.Normalization(mean=[1, 2], variance=[3, 4]), keras.layers.Dense(1)]
    keras.Sequential(layers).save("m.keras")
    with pytest.raises(nx.InputError, match="twice"):
        nx.load_model(wrapped("m.keras"))


@pytest.mark.frameworks
@pytest.mark.parametrize("shape", [(2,), (2, 5)])
def test_pytorch(write, shape):
    torch = pytest.importorskip("torch")
    norm, rows = torch.nn.BatchNorm1d(2), np.random.default_rng(0).normal(size=(3, *shape))
    live = torch.nn.Sequential(norm, torch.nn.Flatten(), torch.nn.Linear(rows[0].size, 1)).double().eval()
    for tensor, array in zip(
        (norm.weight, norm.bias, norm.running_mean, norm.running_var), BATCH_NORM[1:], strict=True
    ):
        tensor.data = torch.tensor(array)
    centre = torch.tensor(0 * rows + MEAN.reshape(2, *[1] * (len(shape) - 1)))
    torch.onnx.export(live, (centre,), "m.onnx", dynamo=True, verbose=False)
    nx.load_model(live, example=rows).save("m.yaml")
    for each in (live, "m.onnx", "m.yaml"):
        assert base(each, rows) == pytest.approx(live(centre)[0].item(), abs=1e-6)
    for each in ("m.onnx", "m.yaml"):
        outer = wrapped(each, {"mean": 5, "scale": 2})
        np.testing.assert_allclose(nx.predict(outer, 2 * rows + 5), live(torch.tensor(rows)).detach(), atol=1e-6)
