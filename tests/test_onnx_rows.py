"""Rows may lie on any axis of an ONNX tensor, but never mix."""

import contextlib
import math

import numpy as np
import pytest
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
