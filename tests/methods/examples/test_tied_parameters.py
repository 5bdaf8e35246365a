"""A parameter that several layers use is one parameter, and its gradient the sum over its uses."""

import numpy as np
import pytest

import nexplain_cli as nx
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.parameter import Parameter
from nexplain_cli.media.table import table_model
from nexplain_cli.readers.models.yaml.export import export_model

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.normal(size=(7, 4))


def transposed(builder, matrix, first, second):
    builder.activate("tanh", builder.add("dense", [0], weights=matrix, bias=first))
    builder.add("dense", [builder.last], weights=matrix, bias=second, layout="out-in")


def repeated(builder, matrix, bias):
    for _ in range(3):
        builder.activate("tanh", builder.add("dense", [builder.last], weights=matrix, bias=bias))


def shared_bias(builder, first, second, bias):
    builder.activate("tanh", builder.add("dense", [0], weights=first, bias=bias))
    builder.add("dense", [builder.last], weights=second, bias=bias)


def convolved(builder, kernel, first, second):
    builder.activate("tanh", builder.add("conv", [builder.reshaped(0, (1, 4))], weights=kernel, bias=first))
    builder.add("conv_transpose", [builder.last], weights=kernel, bias=second)


TIES = {
    transposed: [(4, 2), (2,), (4,)],
    repeated: [(4, 4), (4,)],
    shared_bias: [(4, 4), (4, 4), (4,)],
    convolved: [(2, 1, 2), (2,), (1,)],
}


def model_of(tie, theta):
    builder, shapes = GraphBuilder((4,)), TIES[tie]
    parts = np.split(theta, np.cumsum([np.prod(shape) for shape in shapes])[:-1])
    tie(builder, *(Parameter(part.reshape(shape)) for part, shape in zip(parts, shapes, strict=True)))
    return table_model(builder.build()).with_head(declared_task="autoencoder")


def numeric(tie):
    """The model, its outputs' Jacobian in θ, and each row's gradient of the loss, by central differences."""
    theta = np.random.default_rng(1).normal(0, 0.6, sum(np.prod(shape) for shape in TIES[tie]))
    ends = [[nx.predict(model_of(tie, theta + s * move), ROWS) for s in (1e-6, -1e-6)] for move in np.eye(len(theta))]
    jacobian = np.stack([(high - low) / 2e-6 for high, low in ends], axis=2)
    model = model_of(tie, theta)
    return model, jacobian, np.einsum("no,nop->np", (nx.predict(model, ROWS) - ROWS) / 2, jacobian)


def scores(model, **options):
    found = nx.example_importance(model, ROWS, ROWS, top="all", **{"parameters": "all"} | options)
    return np.take_along_axis(found.scores, np.argsort(found.examples), axis=1)


@pytest.mark.parametrize("tie", TIES)
def test_every_loss_based_method_against_finite_differences(tie):
    model, jacobian, gradients = numeric(tie)
    np.testing.assert_allclose(scores(model, method="tracin"), gradients @ gradients.T, atol=1e-7)
    hessian = np.einsum("nop,noq->pq", jacobian, jacobian) / 2 / len(ROWS) + 0.1 * np.eye(gradients.shape[1])
    expected = gradients @ np.linalg.solve(hessian, gradients.T) / len(ROWS)
    for solver in ("exact", "cg"):
        np.testing.assert_allclose(scores(model, method="influence", solver=solver, damping=0.1), expected, atol=1e-5)
    for options in ({"method": "influence", "solver": "ekfac"}, {"method": "leave-one-out"}):
        np.testing.assert_allclose(scores(model, damping=1e6, **options) * 7e6, gradients @ gradients.T, atol=1e-3)


def test_the_encoders_matrix_counts_its_use_in_the_decoder():
    model, _, gradients = numeric(transposed)
    own = gradients[:, :10]
    np.testing.assert_allclose(scores(model, method="tracin", parameters="encoder"), own @ own.T, atol=1e-7)


@pytest.mark.parametrize("tie", TIES)
def test_ties_survive_the_model_file_and_float32(tie, tmp_path):
    model, _, gradients = numeric(tie)
    text, arrays = export_model(model, tmp_path / "m.npz")
    (tmp_path / "m.yaml").write_bytes(text)
    np.savez(tmp_path / "m.npz", **arrays)
    found = scores(nx.load_model(tmp_path / "m.yaml", dtype="float32"), method="tracin")
    np.testing.assert_allclose(found, gradients @ gradients.T, rtol=1e-4, atol=1e-5)
