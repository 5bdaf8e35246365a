"""Recurrent layers and attention, against loops that follow their papers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from networks import seeds

import nexplain_cli as nx
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.readers.models.imported import imported_model

STEPS, WIDTH, UNITS = 5, 2, 3


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def recurrent_model(kind, arrays, masked=False, **options):
    builder = GraphBuilder()
    inputs = [builder.input("x", (STEPS, WIDTH)), *([builder.input("keep", (STEPS,))] if masked else [])]
    builder.add(kind, inputs, **arrays, **options, given=["mask"] * masked)
    return imported_model(builder, {"y": builder.last}).with_head(declared_task="regression")


def arrays_for(kind, random):
    columns = UNITS * {"lstm": 4, "gru": 3, "rnn": 1}[kind]
    shapes = {"weights": (WIDTH, columns), "recurrent": (UNITS, columns), "bias": columns, "recurrent_bias": columns}
    return {key: random.normal(0, 0.7, shape) for key, shape in shapes.items()}


def one_step(kind, arrays, x, h, c, reset_after):
    incoming, recalled = x @ arrays["weights"] + arrays["bias"], h @ arrays["recurrent"] + arrays["recurrent_bias"]
    if kind == "rnn":
        return np.tanh(incoming + recalled), c
    if kind == "lstm":
        i, f, g, o = np.split(incoming + recalled, 4)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        return sigmoid(o) * np.tanh(c), c
    r, z, _ = np.split(sigmoid(incoming + recalled), 3)
    past = r * recalled[-UNITS:] if reset_after else ((r * h) @ arrays["recurrent"] + arrays["recurrent_bias"])[-UNITS:]
    return (1 - z) * np.tanh(incoming[-UNITS:] + past) + z * h, c


@given(seeds, st.sampled_from(["lstm", "gru", "rnn"]), *[st.booleans()] * 3)
def test_against_a_loop(seed, kind, reverse, reset_after, zero_when_masked):
    random = np.random.default_rng(seed)
    arrays, x, mask = arrays_for(kind, random), random.normal(size=(STEPS, WIDTH)), random.random(STEPS) < 0.7
    h, c, outputs = np.zeros(UNITS), np.zeros(UNITS), np.zeros((STEPS, UNITS))
    for step in range(STEPS)[:: -1 if reverse else 1]:
        h, c = one_step(kind, arrays, x[step], h, c, reset_after) if mask[step] else (h, c)
        outputs[step] = h * (mask[step] or not zero_when_masked)
    options = {"reverse": reverse, "reset_after": reset_after, "zero_when_masked": zero_when_masked}
    model = recurrent_model(kind, arrays, masked=True, returns="all", **options)
    row, expected = np.append(x, mask), np.vstack([outputs, h, *[c] * (kind == "lstm")])
    np.testing.assert_allclose(nx.predict(model, row)[0], expected.ravel(), atol=1e-12)
    scores = nx.contrib(model, row, target=STEPS * UNITS).scores.reshape(STEPS, WIDTH)
    assert not scores[~mask].any()


def test_an_lstms_gates_are_held():
    """The cell is then a sum over steps and inputs, which is carried forward here term by term."""
    random = np.random.default_rng(0)
    arrays, x = arrays_for("lstm", random), random.normal(size=(STEPS, WIDTH))
    h, c = np.zeros((2, x.size + 1, UNITS))  # a term for each input, and one for the base
    for step in range(STEPS):
        terms = h @ arrays["recurrent"]
        terms[step * WIDTH : (step + 1) * WIDTH] += x[step, :, None] * arrays["weights"]
        terms[-1] += arrays["bias"] + arrays["recurrent_bias"]
        i, f, g, o = np.split(terms.sum(axis=0), 4)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g) / g * terms[:, 2 * UNITS : 3 * UNITS]
        h = sigmoid(o) * np.tanh(c.sum(axis=0)) / c.sum(axis=0) * c
    result = nx.contrib(recurrent_model("lstm", arrays, returns="last"), x.ravel())
    np.testing.assert_allclose(np.column_stack([result.scores, result.bases]), h.T, atol=1e-12)
    assert not result.warnings


@pytest.mark.parametrize("kind", ["lstm", "gru", "rnn"])
def test_a_weights_gradient_is_the_sum_over_the_steps(kind):
    random = np.random.default_rng(0)
    arrays, rows, labels = arrays_for(kind, random), random.normal(size=(4, STEPS * WIDTH)), random.normal(size=(4, 3))

    def losses(key, step):
        model = recurrent_model(kind, arrays | {key: arrays[key] + step}, returns="last")
        return ((nx.predict(model, rows) - labels) ** 2).mean(axis=1)

    steps = [(key, 1e-6 * one.reshape(array.shape)) for key, array in arrays.items() for one in np.eye(array.size)]
    gradients = np.array([(losses(key, step) - losses(key, -step)) / 2e-6 for key, step in steps])
    model = recurrent_model(kind, arrays, returns="last")
    found = nx.example_importance(model, rows, rows, method="tracin", labels=labels, train_labels=labels, top="all")
    np.testing.assert_allclose(found.scores, np.take_along_axis(gradients.T @ gradients, found.examples, 1), atol=1e-6)


@given(seeds, st.booleans())
def test_attention_against_a_loop(seed, causal):
    random = np.random.default_rng(seed)
    arrays = {key: random.normal(size=(4, 4)) for key in ("query", "key", "value", "output")}
    x, mask = random.normal(size=(STEPS, 4)), random.random(STEPS) < 0.5
    weights, mixed = np.zeros((2, STEPS, STEPS)), np.zeros((STEPS, 4))
    for head, own in enumerate([slice(2), slice(2, 4)]):
        q, k, v = (x @ arrays[key][:, own] for key in ("query", "key", "value"))
        for step in range(STEPS):
            powers = np.exp(k @ q[step] / 2**0.5) * mask * (np.arange(STEPS) <= step if causal else 1)
            weights[head, step] = powers / (powers.sum() or 1)
            mixed[step, own] = weights[head, step] @ v
    builder = GraphBuilder()
    inputs = [builder.input("x", x.shape), builder.input("keep", mask.shape)]
    model = imported_model(
        builder, {"y": builder.add("attention", inputs, heads=2, causal=causal, given=["mask"], **arrays)}
    )
    np.testing.assert_allclose(nx.predict(model, np.append(x, mask))[0], (mixed @ arrays["output"]).ravel(), atol=1e-9)
    # With the weights held, each input passes through the values alone.
    through = arrays["value"].reshape(4, 2, 2) * arrays["output"][:, 0].reshape(2, 2)
    expected = np.einsum("hs,si,ihd->si", weights[:, -1], x, through)
    scores = nx.contrib(model, np.append(x, mask), target=(STEPS - 1) * 4).scores
    np.testing.assert_allclose(scores[0], expected.ravel(), atol=1e-9)
