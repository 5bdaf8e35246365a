import contextlib
import math
import subprocess
import sys

import numpy as np
import onnx
import pytest
from helpers import DATA, nexplain
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from onnx_graphs import build, loaded, op, weights

from nexplain_cli import contrib, feature_importance, load_model, predict
from nexplain_cli.errors import InputError

EXPORTS = DATA / "exports"
IMAGE = (2, 5, 6)


@pytest.fixture
def load(tmp_path):
    return lambda model: loaded(model, tmp_path)


def kinds(model):
    return [layer.kind for layer in model.network.layers]


TANH = op("Tanh", "x")
DENSE = op("MatMul", "x", weights(4, 3))
BATCH = op("Slice", op("Shape", "x"), [0], [1])
CENTRED = op("Sub", TANH, op("ReduceMean", TANH, [-1]))
DOUBLED = op("Mul", "x", 2.0)
KERNEL = weights(2, 2, 3, 2)
TALL, WIDE = op("ConstantOfShape", [10**6, 1]), op("ConstantOfShape", [1, 10**6])
TOO_LARGE = [
    op("Add", TALL, WIDE),
    op("Clip", TALL, None, WIDE),
    op("MatMul", TALL, WIDE),
    op("Tile", TALL, [1, 10**6]),
    op("Expand", TALL, [1, 10**6]),
    op("Range", 0, 10**12, 1),
    op("Concat", *[TALL] * 30, axis=0),
    op("Gather", WIDE, op("Cast", TALL, to=7)),
    op("GatherND", WIDE, op("Cast", TALL, to=7)),
    op("ReduceSum", np.zeros((0, 10**6, 10**6), np.float32), [0]),
]


def gelu(root=2**0.5):
    return op("Mul", op("Mul", DENSE, 0.5), op("Add", 1.0, op("Erf", op("Div", DENSE, root))))


def standardised(axis=-1):
    variance = op("ReduceMean", op("Mul", CENTRED, CENTRED), [axis])
    return op("Mul", CENTRED, op("Reciprocal", op("Sqrt", op("Add", variance, 1e-3))))


VECTOR_CASES = [
    op("Gemm", "x", weights(4, 3), weights(1, 3), alpha=0.5, beta=2.0),
    op("Gemm", "x", weights(3, 4), 1.5, transB=1),
    op("Gemm", "x", weights(4, 4), TANH, beta=0.5),
    op("MatMul", "x", weights(4)),
    op("Add", op("Add", DENSE, weights(3)), DENSE),
    op("Sub", 2.0, op("Div", TANH, weights(4))),
    op("Mean", "x", TANH, op("Neg", op("Pow", "x", 2.0))),
    op("Sum", "x", op("Selu", "x"), op("Elu", "x", alpha=0.3), op("LeakyRelu", "x"), op("Max", "x", 0.0)),
    op("Clip", op("Mul", "x", 9.0), 0.0, 6.0),
    op("Clip", op("Dropout", op("Cast", "x", to=1)), 0.0),
    op("PRelu", "x", np.float32([0.2])),
    op("Gelu", "x", approximate="tanh"),
    op("Split", TANH, axis=1, num_outputs=2, outputs=2),
    op("Split", TANH, [1, 3], axis=-1, outputs=2),
    op("MatMul", "x", op("Split", weights(4, 5), [2, 3], axis=1, outputs=2)),
    op("Gather", TANH, [[3, 0], [1, -2]], axis=1),
    op("Mul", op("Unsqueeze", "x", [1]), op("Unsqueeze", TANH, [-1])),
    op("Expand", op("Unsqueeze", TANH, [1]), op("Concat", BATCH, [3, 1], axis=0)),
    op("Relu", op("Reshape", op("Reshape", "x", [-1]), op("Concat", BATCH, [2, -1], axis=0))),
    op("Tanh", op("Scaler", "x", domain="ai.onnx.ml", offset=[1.0], scale=[1.0, 2.0, 0.0, 4.0])),
    op("Where", op("Greater", DOUBLED, 20.0), "x", op("Div", op("Softplus", DOUBLED), 2.0)),
    gelu(),
    gelu(root=1.5),
    op("Clip", "x", -1.0, 1.0),
    op("Div", "x", TANH),
    op("Div", TANH, op("ReduceSum", op("Abs", TANH), [1])),
    op("Softmax", op("Reshape", "x", [-1, 2])),
    standardised(),
]
IMAGE_CASES = [
    *(op("Conv", "x", KERNEL, auto_pad=pad, strides=[1, 1]) for pad in ("SAME_UPPER", "SAME_LOWER", "VALID")),
    op("Conv", "x", weights(4, 1, 2, 2), weights(4), group=2, pads=[0, 1, 2, 0], strides=[2, 1], dilations=[1, 2]),
    op("Add", op("Conv", "x", KERNEL), weights(3, 5)),
    op("ConvTranspose", "x", KERNEL, weights(2), strides=[2, 3], pads=[1, 0, 0, 1], output_padding=[1, 0]),
    *(op("ConvTranspose", "x", KERNEL, strides=[2, 1], auto_pad=pad) for pad in ("SAME_UPPER", "SAME_LOWER")),
    op("ConvTranspose", "x", KERNEL, strides=[2, 2], output_shape=[10, 11], auto_pad="SAME_UPPER"),
    op("MaxPool", "x", kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
    op("MaxPool", "x", kernel_shape=[2, 2], dilations=[2, 1]),
    op("AveragePool", "x", kernel_shape=[2, 2], auto_pad="SAME_LOWER"),
    *(op("AveragePool", "x", kernel_shape=[3, 3], pads=[1, 1, 1, 1], count_include_pad=n) for n in (0, 1)),
    op("Conv", op("Pad", "x", [0, 0, 1, 0, 0, 0, 0, 2]), KERNEL, auto_pad="SAME_UPPER"),
    op("GlobalMaxPool", "x"),
    op("ReduceSum", "x", [1, -1], keepdims=0),
    op("Mul", "x", op("ReduceMax", "x", [1])),
    op("BatchNormalization", TANH, weights(2), weights(2) + 1, weights(2) - 1, abs(weights(2)), epsilon=0.1),
    op("LayerNormalization", "x", weights(5, 6), weights(6), axis=2),
    op("Softmax", "x", axis=1),
    op("LogSoftmax", "x"),
    op("Transpose", op("Conv", op("Transpose", "x", perm=[0, 3, 1, 2]), weights(2, 6, 1, 2)), perm=[0, 2, 3, 1]),
    op("Slice", "x", [-1, 1], [-99, 99], [3, -2], [-2, 2]),
    op("Pad", "x", [0, 0, 1, 0, 0, 1, 0, 2]),
    op("Pad", "x", [1, 2], None, [-1]),
    op("Softmax", op("Reshape", "x", [0, 0, -1])),
    op("Softmax", op("Flatten", "x")),
    op("Resize", "x", None, np.float32([1, 1, 2, 3])),
    op("Resize", "x", None, None, op("Concat", BATCH, [2, 10, 6], axis=0)),
]


@pytest.mark.parametrize(
    ("expression", "shape"),
    [
        pytest.param(case, shape, id=case[0])
        for cases, shape in ((VECTOR_CASES, (4,)), (IMAGE_CASES, IMAGE))
        for case in cases
    ],
)
def test_operators_match_the_reference(load, expression, shape):
    model, x = build(expression, shape), weights(3, *shape)
    (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
    np.testing.assert_allclose(predict(load(model), x.reshape(3, -1)), expected.reshape(3, -1), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("constant", "opset", "expected"),
    [
        (op("Div", [-7, 7, -8, 1], 2), 20, [-3, 3, -4, 0]),
        (op("Squeeze", np.arange(4).reshape(1, 4, 1), axes=[-1, 0]), 11, [0, 1, 2, 3]),
        (op("ReduceMax", np.arange(8).reshape(4, 2), axes=[1], keepdims=0), 13, [1, 3, 5, 7]),
        (op("Slice", [5, 6], [-9], [-99], None, [-1]), 20, [5, 5, 5, 5]),
        (op("Clip", [0, 1, 2, 3], None, 2), 20, [0, 1, 2, 2]),
        (op("Add", op("CastLike", [0, 1, 2, 3], "x"), 0.5), 20, [0.5, 1.5, 2.5, 3.5]),
        (op("Cast", np.float32([1, 1.001, 257, -2]), to=TensorProto.BFLOAT16), 20, [1, 1, 256, -2]),
    ],
)
def test_constants_are_folded(load, constant, opset, expected):
    model = load(build(op("Add", op("Relu", "x"), op("Cast", constant, to=1)), opset=opset))
    assert predict(model, np.zeros((1, 4))).ravel().tolist() == expected


def test_a_file_with_nothing_to_fold_does_not_import_the_reference(write):
    flat = op("Reshape", "x", op("Constant", value_ints=[-1, 4]))
    path = write("m.onnx", build(op("MatMul", flat, weights(4, 3))).SerializeToString())
    code = "import sys, nexplain_cli; nexplain_cli.load_model(sys.argv[1]); assert 'onnx.reference' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, path], check=True)


def test_softmax_covered_all_later_axes_before_opset_13(load):
    powers = np.exp(x := weights(3, 6))
    found = predict(load(build(op("Softmax", "x"), (2, 3), opset=11)), x)
    np.testing.assert_allclose(found, powers / powers.sum(axis=1, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize(("batch", "baked"), [(1, 1), (5, 5), ("batch", 1)])
def test_a_batch_size_baked_into_a_reshape(load, batch, baked):
    model = load(build(op("MatMul", op("Reshape", "x", [baked, -1]), weights(4, 3)), (2, 2), batch=batch))
    np.testing.assert_allclose(predict(model, weights(3, 4)), weights(3, 4) @ weights(4, 3), rtol=1e-5)


@pytest.mark.parametrize(
    ("expression", "shape", "expected"),
    [
        (gelu(), (4,), ["dense", "gelu"]),
        (op("Mul", op("Sigmoid", DENSE), op("Identity", DENSE)), (4,), ["dense", "silu"]),
        (op("Mul", op("Sigmoid", "x"), TANH), (4,), ["sigmoid", "tanh", "multiply"]),
        (op("Add", op("Mul", standardised(), weights(4)), weights(4)), (4,), ["tanh", "layer_norm"]),
        (op("MaxPool", "x", kernel_shape=IMAGE[1:]), IMAGE, ["global_max_pool"]),
        (op("Add", weights(1, 3), DENSE), (4,), ["dense"]),
        (op("Add", op("Conv", "x", KERNEL), weights(2, 1, 1)), IMAGE, ["conv"]),
    ],
)
def test_patterns_become_single_layers(load, expression, shape, expected):
    assert kinds(load(build(expression, shape))) == expected


@pytest.mark.parametrize("name", ["spelled", "excited", "signal", "decoder"])
def test_every_exporter_gives_the_same_model(name):
    folders = sorted(EXPORTS.glob(f"onnx_fresh_{name}_*"))
    rows = np.loadtxt(folders[0] / "input.csv", delimiter=",", skiprows=1)
    first, *others = (load_model(folder / "model.onnx") for folder in folders)
    assert others
    for other in others:
        # The newer exporter folds batch norm into the weights before it.
        assert [kind for kind in kinds(other) if (name, kind) != ("decoder", "batch_norm")] == kinds(first)
        for explain in (contrib, lambda *given: feature_importance(*given, method="deeplift")):
            np.testing.assert_allclose(explain(other, rows).values, explain(first, rows).values, atol=1e-5)


def test_layers_take_their_modules_names():
    model = load_model(EXPORTS / "onnx_dynamo_autoencoder" / "model.onnx")
    assert [stage.name for stage in model.network.stages] == ["encoder.0", "encoder.2", "decoder.0", "decoder.2"]
    numbered = load_model(EXPORTS / "onnx_dynamo_cnn" / "model.onnx")
    assert numbered.stage(0).name == "layer0"
    assert [file.name for file in numbered.files] == ["model.onnx", "model.onnx.data"]


@pytest.mark.parametrize(
    ("folder", "classes", "logits"),
    [
        ("onnx_sklearn_mlp_binary", ("0", "1"), 1),
        ("onnx_fresh_sklearn_logistic_binary", ("no", "yes"), 1),
        ("onnx_fresh_sklearn_mlp_no_zipmap", ("a", "b", "c"), 3),
    ],
)
def test_scikit_learn_classes_and_scalers(folder, classes, logits):
    model = load_model(EXPORTS / folder / "model.onnx")
    assert (model.task, model.outputs, model.network.output_size) == ("classifier", classes, logits)
    assert model.medium.scaler is not None
    assert kinds(model)[0] == "dense"


def test_binary_logistic_regression_in_float64_has_one_logit():
    model = load_model(EXPORTS / "onnx_fresh_sklearn_logistic_binary_double" / "model.onnx")
    assert (kinds(model), model.head.is_binary, model.outputs) == (["dense", "sigmoid"], True, ("0", "1"))


ROWS = weights(3, 4)


@pytest.mark.parametrize(
    ("opset", "expression", "expected"),
    [
        (6, op("Gemm", "x", weights(4, 2), weights(2), broadcast=1), ROWS @ weights(4, 2) + weights(2)),
        (7, op("Clip", "x", min=0.0, max=6.0), ROWS.clip(0, 6)),
        (9, op("Slice", TANH, starts=[1], ends=[3], axes=[1]), np.tanh(ROWS)[:, 1:3]),
        (10, op("Pad", TANH, pads=[0, 1, 0, 2]), np.pad(np.tanh(ROWS), [(0, 0), (1, 2)])),
    ],
)
def test_old_opsets_are_raised(load, opset, expression, expected):
    np.testing.assert_allclose(predict(load(build(expression, opset=opset)), ROWS), expected, atol=1e-6)


def test_an_old_opset_keeps_its_external_data(tmp_path):
    onnx.save(build(DENSE, opset=9), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    np.testing.assert_allclose(predict(load_model(tmp_path / "m.onnx"), ROWS), ROWS @ weights(4, 3), atol=1e-6)


@pytest.mark.parametrize("element", [TensorProto.FLOAT16, TensorProto.BFLOAT16])
@pytest.mark.parametrize("adding", ["Add", "Sum"])
def test_gelu_with_its_constants_in_half_precision(load, element, adding):
    def half(number):
        return np.array(number, helper.tensor_dtype_to_np_dtype(element))

    def gated(curve):
        model = build(op("Mul", op("Mul", "x", op(adding, curve, half(1))), half(0.5)))
        model.graph.input[0].type.tensor_type.elem_type = element
        return predict(load(model), ROWS)

    x, root = ROWS.astype(float), math.sqrt(2 / math.pi)
    exact = x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2
    np.testing.assert_allclose(gated(op("Erf", op("Div", "x", half(2**0.5)))), exact, atol=1e-9)
    cubic = op("Mul", op("Add", "x", op("Mul", op("Pow", "x", half(3)), half(0.044715))), half(root))
    np.testing.assert_allclose(gated(op("Tanh", cubic)), x * (1 + np.tanh(root * (x + 0.044715 * x**3))) / 2, atol=1e-9)
    other = x * (1 + np.vectorize(math.erf)(x / float(half(1.44)))) / 2
    np.testing.assert_allclose(gated(op("Erf", op("Div", "x", half(1.44)))), other, atol=1e-9)


@pytest.mark.parametrize(
    ("shape", "arrays"),
    [((1, 4), [weights(4, 2)]), ((4,), [weights(1, 4, 2)]), ((4,), [weights(4, 2), weights(1, 1, 2)])],
)
def test_gemm_refuses_rank_3(load, shape, arrays):
    with pytest.raises(InputError, match=r"Gemm takes matrices.*3"):
        load(build(op("Gemm", "x", *arrays), shape))


def test_of_outputs_in_a_chain_the_last_is_explained(load):
    model = load(build([op("Softmax", DENSE), DENSE]))
    assert kinds(model) == ["dense", "softmax"]
    assert "Of the outputs" in model.assumptions[0]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (op("Relu", op("Tan", "x")), r"node 'n0' \(Tan\).*not supported"),
        (op("Relu", "x", domain="custom"), "custom.Relu"),
        (op("Relu", "x", leak=1), "attribute 'leak'"),
        (op("Selu", "x", gamma=2.0), "gamma=2"),
        (op("Cast", "x", to=8), "cast"),
        (op("Pad", "x", [0, 1, 0, -1], mode="reflect"), "also crops"),
        (op("Resize", "x", None, np.float32([1, 2]), coordinate_transformation_mode="tf_crop_and_resize"), "tf_crop"),
        (op("Dropout", "x", 0.5, np.True_), "training mode"),
        (op("BatchNormalization", "x", *[weights(4)] * 4, training_mode=1), "training mode"),
        (op("Softmax", "x", axis=0), "mixes the rows"),
        (op("ReduceMean", "x"), "mixes the rows"),
        (op("Transpose", "x"), "mixes the rows"),
        (op("Gemm", "x", weights(4, 4), transA=1), "mixes the rows"),
        (op("Add", "x", weights(2, 4)), "mixes the rows"),
        (op("Add", "x", op("ReduceMax", "x", [1], keepdims=0)), "mixes the rows"),
        (op("Slice", "x", [0], [1]), "mixes the rows"),
        (op("Div", TANH, op("Cast", BATCH, to=1)), "size of the batch"),
        (op("ArgMax", "x", axis=1), "without the final ArgMax"),
        (op("Gemm", "x"), "malformed"),
        (op("Gemm", "x", weights(4, 4), alpha="big"), "wrong type"),
        (op("Reshape", "x", [0, 3]), "cannot reshape"),
        (op("Gather", "x", 9, axis=1), "malformed"),
        (op("Relu", "v1_0"), "no earlier node"),
        (op("Relu", "v0_0"), "no earlier node"),
        (op("MatMul", "x", weights(4, 4) * math.inf), "NaN or infinity"),
        (op("Add", "x", op("ConstantOfShape", [10**6, 10**6])), "limit"),
        *((op("Add", "x", constant), "limit") for constant in TOO_LARGE),
        (op("Add", "x", op("Mul", np.array(["a"], object), [9])), "arithmetic on text"),
        (op("Add", "x", op("Cast", [1], to=8)), "cast to type 8"),
        (op("Add", "x", op("Concat", 1.0, 2.0, axis=0)), r"\(Concat\): it is malformed"),
        (op("Add", "x", op("Concat", [1], [2])), r"\(Concat\): it is malformed"),
        (op("Add", "x", op("Flatten", [1], axis=helper.make_graph([], "g", [], []))), "wrong type"),
        (op("Pad", "x", [0, 10**12, 0, 0]), "a layer holds"),
    ],
)
def test_refusals(load, expression, message):
    with pytest.raises(InputError, match=message):
        load(build(expression))


def test_a_lack_of_memory_is_not_blamed_on_the_file(load, monkeypatch):
    def run(*_):
        raise MemoryError

    model = build(op("Add", TANH, op("Neg", weights(4))))
    monkeypatch.setattr(ReferenceEvaluator, "run", run)
    with pytest.raises(MemoryError):
        load(model)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: setattr(model.opset_import[0], "version", 0), "opset 0"),
        (lambda model: model.graph.input.add(name="mask"), "'mask': it is not a tensor of numbers"),
        (lambda model: model.graph.input[0].type.tensor_type.shape.dim.add(dim_param="time"), "not fixed"),
        (lambda model: model.graph.input[0].type.tensor_type.shape.dim.add(dim_value=10**12), "a layer holds"),
        (lambda model: model.graph.input[0].type.tensor_type.shape.dim.pop(), "batch axis"),
        (lambda model: model.graph.initializer[0].dims.append(10**12), "the limit is"),
        (lambda model: model.graph.initializer[0].dims.append(2), "does not fit"),
    ],
)
def test_refused_graphs(load, change, message):
    change(model := build(DENSE))
    with pytest.raises(InputError, match=message):
        load(model)


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("../data", "outside"),
        ("{}/data", "outside"),
        ("link", "outside"),
        ("absent", "missing"),
        ("short", "cut short"),
    ],
)
def test_external_data_is_read_only_from_the_models_folder(tmp_path, location, message):
    model, folder = build(DENSE), tmp_path / "model"
    tensor = model.graph.initializer[0]
    folder.mkdir()
    (tmp_path / "data").write_bytes(tensor.raw_data)
    (folder / "short").write_bytes(tensor.raw_data[:-1])
    if location == "link":
        (folder / "link").symlink_to(tmp_path / "data")
    onnx.external_data_helper.set_external_data(tensor, location.format(tmp_path))
    tensor.ClearField("raw_data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    nexplain("inspect", "--weights", folder / "model.onnx").refused(message)


@pytest.mark.parametrize(
    "folder", ["onnx_fresh_signal_legacy11", "onnx_fresh_sklearn_logistic_binary", "onnx_fresh_sklearn_frame_encoded"]
)
def test_damage_is_an_input_error_or_harmless(load, folder):
    content, random = (EXPORTS / folder / "model.onnx").read_bytes(), np.random.default_rng(0)
    for damaged in (b"", b"not a model", content[: len(content) // 2]):
        with pytest.raises(InputError, match="damaged"):
            load(damaged)
    for place, byte in random.integers([len(content), 256], size=(150, 2)).tolist():
        with contextlib.suppress(InputError):
            load(content[:place] + bytes([byte]) + content[place + 1 :])


def test_without_the_extra(load, monkeypatch):
    content = build(DENSE).SerializeToString()
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(InputError, match="'onnx' extra"):
        load(content)


def test_columns_become_features_categories_and_a_scaler():
    model = load_model(EXPORTS / "onnx_fresh_sklearn_frame_encoded" / "model.onnx")
    assert model.features == ("region", "debt", "age", "plan", "rooms", "owner")
    assert {n: (each.levels, each.dropped) for n, each in model.schema.categories.items()} == {
        0: (("east", "north", "south"), 0),
        3: (("basic", "plus"), 0),
        4: (("1", "2", "10"), None),
    }
    assert kinds(model) == ["dense", "tanh", "dense", "sigmoid"]
    np.testing.assert_allclose(model.medium.scaler.mean, [0, 0, 8, 45, 0, 0, 0, 0, 0], rtol=0.1)
    np.testing.assert_allclose(model.medium.scaler.scale, [1, 1, 3, 12, 1, 1, 1, 1, 1], rtol=0.2)


def assert_same_explanations(first, second, table):
    for command in (["predict"], ["contrib"], ["feature-importance"]):
        one, other = (nexplain(*command, "--weights", m, "--input", table, "--format", "csv") for m in (first, second))
        assert (one.status, other.status) == (0, 0), one.err + other.err
        assert one.out.replace("net_income", "net income") == other.out


def test_a_frame_explains_as_an_array_does():
    frame, array = (EXPORTS / f"onnx_fresh_sklearn_{form}_scaled" for form in ("frame", "array"))
    assert load_model(frame / "model.onnx").features == ("age", "net_income", "debt")
    assert_same_explanations(frame / "model.onnx", array / "model.onnx", frame / "input.csv")


def ml(kind, *inputs, **attributes):
    return op(kind, *inputs, domain="ai.onnx.ml", **attributes)


def table_model(expression, width=1):
    """Its inputs are the floats x and z, the integers n and the text s."""
    model = build(expression, (1,))
    model.producer_name = "skl2onnx"
    for name, kind in (("z", TensorProto.FLOAT), ("n", TensorProto.INT64), ("s", TensorProto.STRING)):
        model.graph.input.append(helper.make_tensor_value_info(name, kind, [None, width]))
    return model


def joined(*parts):
    return op("Concat", *parts, axis=1)


def one_hot(*kept):
    encoded = ml("OneHotEncoder", "s", cats_strings=["a", "b", "c"])
    return op("Reshape", op("Gather", encoded, list(kept), axis=-1), [-1, len(kept)])


def test_columns_explain_as_the_same_network_in_yaml(write):
    front = joined(ml("Scaler", "z", offset=[3.0], scale=[0.5]), one_hot(0, 2), "x")
    model = table_model(op("Tanh", op("MatMul", front, np.float32([[0.5], [-1], [2], [0.25]]))))
    written = """
        features: [z, s, x]
        categories: {s: {levels: [a, b, c], drop: b}}
        scaler: {mean: [3, 0, 0, 0], scale: [2, 1, 1, 1]}
        layers: [{weights: [[0.5], [-1], [2], [0.25]], activation: tanh}]
    """
    table = write("rows.csv", "x,s,z\n1,a,2\n-2,b,5\n0.5,c,1\n")
    assert_same_explanations(write("m.onnx", model.SerializeToString()), write("m.yaml", written), table)


def test_branches_repeats_and_levels_out_of_order(write):
    expression = op("MatMul", joined(op("Tanh", op("Mul", "z", 2.0)), one_hot(2, 0, 1), "x", "x"), weights(6, 1))
    model, table = write("m.onnx", table_model(expression).SerializeToString()), write("t.csv", "z,s,x\n0.5,c,3\n")
    (row,) = nexplain("predict", "--weights", model, "--input", table, "--format", "csv").csv
    assert float(row["y"]) == pytest.approx([np.tanh(1), 1, 0, 0, 3, 3] @ weights(6, 1)[:, 0], rel=1e-5)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (joined("x", op("Mul", "x", 2.0)), [-1, -2]),
        (one_hot(1), [1]),
        (ml("LabelEncoder", "s", keys_strings=["a", "b"], values_floats=[3.0, 5.0]), [5]),
        (ml("Imputer", "x", imputed_value_floats=[4.0], replaced_value_float=-1.0), [4]),
        (ml("OneHotEncoder", op("Mul", "x", 2.0), cats_int64s=[2, -2]), [0, 1]),
        (op("Cast", op("Cast", "z", to=7), to=1), [2]),
        (op("Cast", op("Div", "n", 2), to=1), [3]),
    ],
)
def test_steps_on_one_column(write, expression, expected):
    model = write("m.onnx", table_model(op("Softsign", op("Cast", expression, to=1))).SerializeToString())
    table = write("t.csv", "x,z,n,s\n-1,2.5,7,b\n")
    (row,) = nexplain("predict", "--weights", model, "--input", table, "--format", "csv").csv
    np.testing.assert_allclose(np.array([*row.values()][1:], float), np.divide(expected, 1 + np.abs(expected)))


def test_text_needs_an_encoder(load):
    with pytest.raises(InputError, match="reads s as text"):
        load(table_model(op("Tanh", "s")))


def encoding(write, levels, kept):
    """The output is the level's place, counted from 1, or 0 for the one that is dropped."""
    encoded = op("Gather", ml("OneHotEncoder", "s", cats_strings=levels), kept, axis=-1)
    front = joined(op("Reshape", encoded, [-1, len(kept)]), "x")
    model = table_model(op("MatMul", front, np.float32([[code + 1] for code in [*kept, -1]])))
    return write("m.onnx", model.SerializeToString())


@pytest.mark.parametrize("dropped", [None, 0, 1])
def test_levels_that_are_empty_padded_or_nan_stay_apart_and_survive_convert(write, dropped):
    model = encoding(write, ["", " x", "x", "x ", "nan"], [code for code in range(5) if code != dropped])
    expected = [0 if code == dropped else code + 1 for code in range(5)]
    assert nexplain("convert", "--weights", model, "--output", "copy.yaml").status == 0
    table = write("t.csv", "x,s\n0,\n0, x\n0,x\n0,x \n0,nan\n")
    for path in (model, "copy.yaml"):
        rows = nexplain("predict", "--weights", path, "--input", table, "--format", "csv").csv
        assert [float(row["y"]) for row in rows] == expected
        found = predict(load_model(path), [[level, 0] for level in ("", " x", "x", "x ", math.nan)])
        assert found.ravel().tolist() == expected


def test_an_empty_cell_is_the_level_that_scikit_learn_calls_nan(write):
    model, table = encoding(write, ["a", "nan"], [0, 1]), write("t.csv", "x,s\n0,\n0,a\n")
    result = nexplain("predict", "--weights", model, "--input", table, "--format", "csv")
    assert [float(row["y"]) for row in result.csv] == [2, 1]
    assert "1 missing value" in result.err
