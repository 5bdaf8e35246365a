"""Rows may lie on any axis of an ONNX tensor, but never mix."""

import contextlib
import math

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx_graphs import build, loaded, op, weights

from nexplain_cli import predict
from nexplain_cli.errors import InputError

SHAPE = (3, 4)
BATCH = op("Slice", op("Shape", "x"), [0], [1])
TIME_MAJOR = op("Transpose", "x", perm=[1, 0, 2])
HEADS = op("Transpose", op("Reshape", TIME_MAJOR, [3, -1, 2]), perm=[1, 0, 2])  # (batch x heads, time, 2)
SCORES = op("MatMul", HEADS, op("Transpose", HEADS, perm=[0, 2, 1]))
STEPS = op("Reshape", "x", [-1, 4])
BY_HEAD = op("Reshape", "x", [0, 2, 3, 2])
POSITIVE = op("Add", op("Abs", "x"), 0.5)
LARGE = op("Greater", "x", 0.1)
WHOLE = op("Cast", op("Mul", POSITIVE, 3.0), to=7)
NUMBERS = op("Range", 0, op("Squeeze", BATCH), 1)
LAST = op("Sub", op("ReduceSum", op("Cast", op("Gather", LARGE, 0, axis=2), to=7), [1], keepdims=0), 1)  # -1 to 2
LARGEST = op("ArgMax", op("Gather", "x", 0, axis=2), axis=1, keepdims=0)


def for_each_row(array):
    return op("Expand", array, op("Concat", BATCH, np.ones(np.ndim(array) - 1, np.int64), axis=0))


def paired(first, second):
    return op("Concat", op("Unsqueeze", first, [-1]), op("Unsqueeze", second, [-1]), axis=-1)


def real(expression):
    return op("Cast", expression, to=1)


def rows_first(expression):
    return op("Transpose", expression, perm=[1, 0, 2])


CASES = [
    op("Reshape", op("MatMul", op("Softmax", SCORES), HEADS), [-1, 12]),
    rows_first(op("LayerNormalization", op("Add", TIME_MAJOR, weights(3, 1, 4)), weights(4))),
    rows_first(op("Softmax", TIME_MAJOR, axis=0)),
    op("ReduceMean", op("Concat", TIME_MAJOR, op("Tanh", TIME_MAJOR), axis=0), [0], keepdims=0),
    op("Gather", TIME_MAJOR, -1, axis=0),
    op("Gemm", STEPS, weights(4, 2), weights(2)),
    op("BatchNormalization", STEPS, weights(4), weights(4), weights(4), abs(weights(4))),
    op("Transpose", op("Gemm", weights(2, 12), op("Flatten", "x"), transB=1)),
    op("Concat", op("Expand", weights(1, 1, 4), op("Concat", BATCH, [1, 1], axis=0)), "x", axis=1),
    op("MatMul", weights(2, 3), "x"),
    op("MatMul", BY_HEAD, weights(2, 2, 5)),
    op("Einsum", "x", op("Tanh", "x"), equation="bik,bjk->bji"),
    op("Einsum", "x", weights(4, 2, 5), equation="...i,ijk->...kj"),
    op("Einsum", weights(3, 4, 2), "x", equation="fio,bfi->bfo"),
    op("Attention", BY_HEAD, op("Tanh", BY_HEAD), BY_HEAD, is_causal=1),
    op("Attention", "x", "x", "x", np.eye(3) < 1, q_num_heads=2, kv_num_heads=2, scale=0.3),
    op("Attention", BY_HEAD, BY_HEAD, BY_HEAD, np.eye(3) < 1, is_causal=1),
    op("RMSNormalization", "x", weights(4)),
    op("LpNormalization", "x", axis=1),
    op("Tile", op("Trilu", "x", 1), [1, 2, 3]),
    op("CumSum", "x", 1, exclusive=1, reverse=1),
    op("Transpose", op("GatherND", op("Transpose", "x", perm=[1, 2, 0]), [[2, 1], [0, -1]])),
    op("Max", "x", op("Min", op("Tanh", "x"), weights(4)), op("Min", "x", 0.2)),
    op("Sum", op("Pow", POSITIVE, -1.5), op("Pow", 2.0, "x"), op("Div", 2.0, POSITIVE)),
    op("Where", op("Xor", LARGE, op("Not", op("LessOrEqual", "x", weights(4)))), "x", weights(3, 1)),
    real(op("Add", op("Div", WHOLE, 3), op("Mod", WHOLE, 3))),
    op("OneHot", op("ArgMin", "x", axis=1, keepdims=0, select_last_index=1), 3, np.float32([-1, 2]), axis=1),
    op("Gather", weights(20, 2, 3), op("Add", WHOLE, [0, 1, 2, 3])),
    op("GatherElements", "x", op("Mod", WHOLE, 3), axis=1),
    op("GatherElements", "x", for_each_row(np.int64([[[2, 0, 0, 1]]])), axis=1),
    op("Gather", STEPS, op("Add", op("Mod", LAST, 3), op("Mul", NUMBERS, 3))),
    op("Gather", STEPS, op("Add", op("Mul", NUMBERS, 3), 2)),
    op("GatherND", "x", paired(NUMBERS, LAST)),
    op("GatherND", "x", paired(NUMBERS, LARGEST)),
    op("Gather", STEPS, op("Add", LARGEST, op("Mul", NUMBERS, 3))),
    op("GatherElements", for_each_row(weights(1, 20)), op("Gather", WHOLE, 0, axis=1), axis=1),
    op(
        "Reshape",
        op(
            "GatherElements",
            SCORES,
            op("Expand", np.int64([[1, 0, 0], [2, 1, 0], [2, 2, 1]]), op("Shape", SCORES)),
            axis=2,
        ),
        [-1, 18],
    ),
    op("ScatterND", "x", paired(NUMBERS, for_each_row([1])), op("ReduceMax", "x", [1], keepdims=0)),
    rows_first(op("ScatterND", TIME_MAJOR, [[2], [0]], op("Tanh", op("Slice", TIME_MAJOR, [0], [2])))),
    op("ScatterElements", for_each_row(weights(1, 5, 4)), for_each_row([[[4] * 4, [0] * 4, [2] * 4]]), "x", axis=1),
    op("Add", "x", op("ScatterND", weights(3, 4), [[1]], weights(1, 4))),
    *(op(kind, POSITIVE) for kind in ("Exp", "Log", "Sqrt", "Reciprocal", "Erf", "Sin", "Cos")),
    *(op(kind, op("Mul", "x", 3.0)) for kind in ("Softsign", "Mish", "HardSigmoid", "HardSwish")),
    *(op(f"Reduce{kind}", POSITIVE, [1]) for kind in ("Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")),
]


def reference(model, x):
    return ReferenceEvaluator(model).run(None, {"x": x})[0].reshape(len(x), -1)


@pytest.mark.parametrize("batch", ["batch", 1, 5])
@pytest.mark.parametrize("expression", CASES, ids=lambda case: case[0])
def test_operators_match_the_reference_at_any_batch_size(tmp_path, expression, batch):
    model, x = build(expression, SHAPE, 23, batch), weights(5, *SHAPE)
    found = predict(loaded(model, tmp_path), x.reshape(5, -1))
    np.testing.assert_allclose(found, reference(model, x), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("batch", ["batch", 1, 4])
@pytest.mark.parametrize(
    "expression",
    [
        op("Sub", "x", op("ReduceMean", "x", [0])),
        rows_first(op("Softmax", TIME_MAJOR, axis=1)),
        op("MatMul", TIME_MAJOR, op("Transpose", "x", perm=[1, 2, 0])),
        op("Einsum", "x", "x", equation="aij,bij->ab"),
        op("CumSum", "x", 0),
        op("Concat", "x", "x", axis=0),
        op("Tile", "x", [2, 1, 1]),
        op("Gather", "x", [0], axis=0),
        op("Mul", "x", real(BATCH)),
        op("Mul", "x", real(op("Size", "x"))),
        op("Add", "x", op("Reshape", real(op("Range", 0, op("Squeeze", BATCH), 1)), [-1, 1, 1])),
    ],
    ids=lambda case: case[0],
)
def test_whatever_mixes_or_counts_rows_is_refused(tmp_path, expression, batch):
    with pytest.raises(InputError, match=r"mixes the rows|size of the batch"):
        loaded(build(expression, SHAPE, batch=batch), tmp_path)


@pytest.mark.parametrize("batch", ["batch", 4])
@pytest.mark.parametrize(
    "expression",
    [
        op("Gather", STEPS, op("Mul", NUMBERS, 2)),
        op("Gather", STEPS, op("Add", LAST, op("Mul", NUMBERS, 2))),
        op("Gather", STEPS, LAST),
        op("GatherND", "x", paired(op("Mul", NUMBERS, 0), LAST)),
        op("GatherND", "x", paired(NUMBERS, op("Mod", NUMBERS, 3))),
        op("GatherElements", "x", op("Mod", WHOLE, 2), axis=0),
        op("ScatterND", "x", paired(op("Sub", NUMBERS, 1), for_each_row([1])), op("Gather", "x", 0, axis=1)),
        op("Mul", op("ReduceMax", "x", [1, 2], keepdims=0), real(op("Add", LAST, NUMBERS))),
    ],
    ids=lambda case: case[0],
)
def test_an_index_into_another_row_is_refused(tmp_path, expression, batch):
    with pytest.raises(InputError, match=r"mixes the rows|size of the batch|by a computed index"):
        loaded(build(expression, SHAPE, batch=batch), tmp_path)


def test_a_branch_is_taken_by_a_size_but_not_by_the_rows(tmp_path):
    def branch(kind):
        return helper.make_graph([helper.make_node(kind, ["x"], ["y"])], kind, [], [helper.make_value_info("y", any_)])

    def choice(condition):
        return build(op("If", condition, then_branch=branch("Neg"), else_branch=branch("Abs")), SHAPE)

    any_, x = helper.make_tensor_type_proto(1, None), weights(2, 12)
    for size, wanted in ((3, -x), (1, abs(x))):
        model = loaded(choice(op("Equal", op("Gather", op("Shape", "x"), 1), size)), tmp_path)
        np.testing.assert_array_equal(predict(model, x), wanted)
    with pytest.raises(InputError, match="computed values"):
        loaded(choice(LARGE), tmp_path)


def random_graph(random, rows):
    """Transposes, reshapes and softmaxes, and then the transposes and reshapes undone."""
    expression, shape, undoing = "x", [rows, 2, 6], []
    for _ in range(3):
        order = random.permutation(len(shape)).tolist()
        moved = [shape[axis] for axis in order]
        first = int(random.choice([n for n in range(1, math.prod(shape) + 1) if math.prod(shape) % n == 0]))
        shape = [first, math.prod(shape) // first]
        expression = op("Reshape", op("Transpose", expression, perm=order), shape)
        undoing.append((moved, np.argsort(order).tolist()))
        if random.random() < 0.5:
            break
    expression = op("Softmax", expression, axis=int(random.integers(2)))
    for moved, order in reversed(undoing):
        expression = op("Transpose", op("Reshape", expression, moved), perm=order)
    return build(expression, (2, 6), batch=rows)


def test_any_graph_that_opens_gives_each_row_what_the_whole_batch_does(tmp_path):
    random, opened = np.random.default_rng(0), 0
    for rows in [1, 2, 3, 4] * 60:
        model, x = random_graph(random, rows), weights(rows, 2, 6)
        with contextlib.suppress(InputError):
            found = predict(loaded(model, tmp_path), x.reshape(rows, -1))
            np.testing.assert_allclose(found, reference(model, x), atol=1e-6)
            opened += rows > 1
    assert 20 < opened < 160
