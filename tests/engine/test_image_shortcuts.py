"""The shortcuts that large image models rely on give what the plain ways give."""

import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layer_cases import CASES, model_around
from networks import seeds

import nexplain_cli as nx
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.layers import normal, window
from nexplain_cli.engine.layers.convolution import conv
from nexplain_cli.engine.parameter import Parameter
from nexplain_cli.engine.walks import forward, output_of, vjp
from nexplain_cli.media.table import table_model
from nexplain_cli.methods.features.path_integral import segments

ROWS = np.random.default_rng(2).normal(size=(3, 4))


@pytest.mark.parametrize("name", CASES)
def test_a_lean_trace_gives_the_same_gradient(name):
    network, seed = model_around(name, "relu").network, np.eye(3)
    whole, lean = forward(network, ROWS), forward(network, ROWS, keep=network.for_backward)
    assert len(lean.values) < len(whole.values)
    np.testing.assert_array_equal(vjp(lean, seed), vjp(whole, seed))


def test_outputs_alone_take_memory_that_does_not_grow_with_depth():
    builder, row = GraphBuilder((100_000,)), np.ones((1, 100_000))
    for _ in range(40):
        builder.activate("tanh", builder.last)
    network = builder.build()
    tracemalloc.start()
    output_of(network, row)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * row.nbytes


@pytest.mark.parametrize("name", ["max pool", "layer norm", "prelu"])
def test_segments_in_turn_match_segments_at_once(name, monkeypatch):
    monkeypatch.setattr("nexplain_cli.methods.features.integrated_gradients._is_too_large", lambda *_: True)
    model = model_around(name, "relu")
    at_once = nx.feature_importance(model, ROWS, target=1, samples=22)
    monkeypatch.setattr(segments, "BLOCKS", 0)
    in_turn = nx.feature_importance(model, ROWS, target=1, samples=22)
    np.testing.assert_allclose(in_turn.scores, at_once.scores, atol=1e-12)
    np.testing.assert_allclose(in_turn.integral_errors, at_once.integral_errors, atol=1e-12)


@given(seeds, st.integers(1, 3), st.sampled_from(["first", "last"]))
def test_depthwise_filters_match_dense_ones_of_mostly_zeros(seed, rank, channels):
    random = np.random.default_rng(seed)
    extent, (kernel, stride, dilation) = (
        random.integers(7, 10, rank).tolist(),
        random.integers(1, 4, (3, rank)).tolist(),
    )
    options = {
        "stride": stride,
        "dilation": dilation,
        "padding": random.integers(0, 4, (rank, 2)),
        "channels": channels,
    }
    own = random.normal(size=(2, 1, *kernel))
    weights, shape = (own, own * np.eye(2).reshape(2, 2, *[1] * rank)), (2, *extent)
    if channels == "last":
        weights, shape = [np.moveaxis(each, (0, 1), (-1, -2)) for each in weights], (*extent, 2)
    depthwise, dense = (conv(shape, weights=Parameter(weights[n]), groups=2 - n, **options) for n in (0, 1))
    images, maps = random.normal(size=(2, *shape)), random.normal(size=(2, *dense.shape))
    np.testing.assert_allclose(depthwise.forward(images), dense.forward(images), atol=1e-12)
    np.testing.assert_allclose(depthwise.transpose(maps), dense.transpose(maps), atol=1e-12)


@given(seeds, st.integers(1, 3))
def test_small_maps_match_a_loop_over_their_windows(seed, rank):
    random = np.random.default_rng(seed)
    extent, (kernel, stride, padding) = random.integers(3, 7, rank), random.integers(1, 4, (3, rank))
    windows = window.Windows(window.sliding(extent.tolist(), kernel.tolist(), stride, padding, 1), 3, "first")
    images, cells = random.normal(size=(2, 3, *extent)), random.normal(size=(2, 3, *kernel, *windows.positions))
    seen, sums = np.zeros_like(cells), np.zeros_like(images)
    for cell in np.ndindex(cells.shape[2:]):
        pixel = cell[:rank] + cell[rank:] * stride - padding
        if ((pixel >= 0) & (pixel < extent)).all():
            seen[:, :, *cell] = images[:, :, *pixel]
            sums[:, :, *pixel] += cells[:, :, *cell]
    np.testing.assert_array_equal(windows.gather(images), seen)
    np.testing.assert_allclose(windows.scatter(cells), sums, atol=1e-12)


@pytest.mark.parametrize("stride", [1, 2])
def test_padded_layers_agree_whichever_way_their_channels_lie(stride):
    random, options = np.random.default_rng(0), {"stride": stride, "padding": 1}
    kernels, images = random.normal(size=(6, 2, 3, 3)), random.normal(size=(2, 4, 13, 12))
    results = []
    for channels, order, kernel_order in ("first", (0, 1, 2), (0, 1, 2, 3)), ("last", (1, 2, 0), (2, 3, 1, 0)):
        builder = GraphBuilder(images.shape[1:])
        builder.add("permute", [0], order=order)
        builder.add("conv", [1], weights=kernels.transpose(kernel_order), groups=2, channels=channels, **options)
        for kind in "max_pool", "average_pool":
            builder.add(kind, [builder.last], size=3, stride=1, padding=1, channels=channels)
        builder.add("permute", [builder.last], order=np.argsort(order).tolist())
        trace = forward(builder.build(), images)
        results.append((trace.output, vjp(trace, trace.output)))
    for first, last in zip(*results, strict=True):
        np.testing.assert_allclose(first, last, atol=1e-10)


def test_the_normal_distribution_in_single_precision():
    z = np.concatenate([np.linspace(-15, 15, 100_001), [-3e38, -1e10, 1e10, 3e38]]).astype(np.float32)
    found, expected = normal.distribution(z), [math.erfc(-each / math.sqrt(2)) / 2 for each in z.tolist()]
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-7)
    assert found[-4:].tolist() == [0, 0, 1, 1]


def test_grad_cam_follows_channels_that_are_moved_and_moved_back():
    """As in ConvNeXt, whose dense layers want them last."""
    random = np.random.default_rng(0)
    kernel, head, images = random.normal(size=(5, 1, 2, 2)), random.normal(size=(5, 2)), random.normal(size=(1, 20))
    results = []
    for orders in ([], [(1, 2, 0), (2, 0, 1)]):
        builder = GraphBuilder((1, 4, 5))
        builder.add("conv", [0], weights=kernel)
        for order in orders:
            builder.add("permute", [builder.last], order=order)
        builder.add("dense", [builder.add("global_average_pool", [builder.last])], weights=head)
        results.append(
            nx.feature_importance(table_model(builder.build()).checked(), images, method="grad-cam", target=0)
        )
    assert results[1].settings["grid"] == [3, 4]
    np.testing.assert_allclose(results[1].scores, results[0].scores)
