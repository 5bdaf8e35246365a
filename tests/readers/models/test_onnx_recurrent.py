import numpy as np
import pytest
from onnx_graphs import build, loaded, op, weights

import nexplain_cli as nx

GATES, UNITS, STEPS = {"LSTM": 4, "GRU": 3, "RNN": 1}, 4, 5
ROWS = weights(2, STEPS, 3)


def graph(kind, output, ways=1, layout=0, lengths=None, start=False, extra=(), steps=STEPS, **attributes):
    """A graph of two rows, which gives one of the node's outputs with its rows first."""
    size = GATES[kind] * UNITS
    state = np.repeat(weights(ways, 1, UNITS), 2, axis=1).transpose((1, 0, 2) if layout else (0, 1, 2))
    states = [each if start else None for each in (state, -state)[: 1 + (kind == "LSTM")]]
    trained = weights(ways, size, 3), weights(ways, size, UNITS), weights(ways, 2 * size)
    source = "x" if layout else op("Transpose", "x", perm=[1, 0, 2])
    attributes |= {"hidden_size": UNITS, "layout": layout, "outputs": output + 1}
    result = op(kind, source, *trained, lengths, *states, *extra, **attributes)
    result = result if layout else op("Transpose", result, perm=[1, 0, 2] if output else [2, 0, 1, 3])
    model = build(op("Flatten", result), (steps, 3), batch=2)
    model.ir_version = 9
    return model


@pytest.mark.frameworks
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("kind", "attributes"), [("LSTM", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("RNN", {})]
)
def test_every_output_matches_onnx_runtime(tmp_path, kind, attributes, direction, masked):
    runtime = pytest.importorskip("onnxruntime")
    options = {"ways": 1 + (direction == "bidirectional"), "direction": direction, "start": True, **attributes}
    options["lengths"] = np.int32([3, 3]) if masked else None
    for output in range(2 + (kind == "LSTM")):
        session = runtime.InferenceSession(graph(kind, output, **options).SerializeToString())
        (wanted,) = session.run(None, {"x": ROWS})
        for layout in (0, 1):
            model = loaded(graph(kind, output, layout=layout, **options), tmp_path)
            np.testing.assert_allclose(nx.predict(model, ROWS), wanted, atol=1e-5)


def test_a_cell_that_is_spelled_out_gets_the_operators_contributions(tmp_path):
    matrices = weights(1, 3 * UNITS, 3), weights(1, 3 * UNITS, UNITS)
    whole = op("GRU", "x", *matrices, hidden_size=UNITS, layout=1, linear_before_reset=1, outputs=2)
    incoming, recalled = ([op("Transpose", part) for part in np.split(matrix[0], 3)] for matrix in matrices)
    state = None
    for step in range(STEPS):
        z, r, n = (op("MatMul", op("Gather", "x", step, axis=1), matrix) for matrix in incoming)
        if state:
            past = [op("MatMul", state, matrix) for matrix in recalled]
            z, n = op("Add", z, past[0]), op("Add", n, op("Mul", op("Sigmoid", op("Add", r, past[1])), past[2]))
        new = op("Mul", op("Tanh", n), op("Sub", 1.0, keep := op("Sigmoid", z)))
        state = op("Add", new, op("Mul", keep, state)) if state else new
    wanted, found = (nx.contrib(loaded(build(each, (STEPS, 3)), tmp_path), ROWS, target=0) for each in (whole, state))
    np.testing.assert_allclose(found.scores, wanted.scores, atol=1e-9)


def test_a_dynamic_step_axis_reads_any_length_and_survives_convert(tmp_path):
    lines = {"unit": [1] * 5 + [2] * 2, **dict(zip("abc", ROWS.reshape(-1, 3)[:7].T, strict=True))}
    options = {"ways": 2, "direction": "bidirectional"}
    fixed = [loaded(graph("GRU", 1, steps=n, **options), tmp_path) for n in (5, 2)]
    wanted = np.vstack([nx.predict(fixed[0], ROWS[0]), nx.predict(fixed[1], ROWS[1, :2])])
    free = loaded(graph("GRU", 1, steps="time", **options), tmp_path)
    for model in (free, nx.convert(free, tmp_path / "again.yaml")[0]):
        np.testing.assert_allclose(nx.predict(model, lines, sequence="unit"), wanted)
    with pytest.raises(nx.InputError, match="any number of steps"):
        nx.predict(free, ROWS.reshape(2, -1))


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"clip": 1.0}, "clip"),
        ({"input_forget": 1}, "input_forget"),
        ({"extra": [weights(1, 3 * UNITS)]}, "peepholes"),
        ({"activations": ["HardSigmoid", "Tanh", "Tanh"]}, "hardsigmoid"),
        ({"lengths": np.int32([3, 4])}, "mixes the rows"),
    ],
)
def test_variants_are_refused_by_name(tmp_path, options, named):
    with pytest.raises(nx.InputError, match=named):
        loaded(graph("LSTM", 0, **options), tmp_path)


def test_a_cell_state_of_another_size_is_refused(tmp_path):
    """As PyTorch exports an LSTM with proj_size, whose projection it leaves out."""
    trained, state = (weights(1, 4 * UNITS, 3), weights(1, 4 * UNITS, UNITS)), np.zeros((2, 1, UNITS), np.float32)
    lstm = op("LSTM", "x", *trained, None, None, state, np.tile(state, 2), hidden_size=UNITS, layout=1)
    with pytest.raises(nx.InputError, match="proj_size"):
        loaded(build(lstm, (STEPS, 3), batch=2), tmp_path)
