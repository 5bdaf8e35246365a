"""A tiny Llama in NumPy: its config, its first weights, and the gradients of its loss.

Each step returns its output, with a function that takes the gradient there and returns the gradient at its input.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from training import Array, Weights, softmax_of

WIDTH, HEADS, INNER, DEPTH, EPSILON, THETA = 48, 4, 48, 2, 1e-5, 10_000.0
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "max_position_embeddings": 256,
    "num_attention_heads": HEADS,
    "num_hidden_layers": DEPTH,
    "rms_norm_eps": EPSILON,
    "rope_theta": THETA,
    "tie_word_embeddings": True,
}
WORDS = "model.embed_tokens.weight"
Step = tuple[Array, Callable[[Array], Array]]


def first_weights(vocabulary: int, hints: int, random: np.random.Generator) -> Weights:
    shapes = {f"self_attn.{role}_proj": (WIDTH, WIDTH) for role in "qkvo"}
    shapes |= {"mlp.gate_proj": (INNER, WIDTH), "mlp.up_proj": (INNER, WIDTH), "mlp.down_proj": (WIDTH, INNER)}
    weights = {WORDS: random.normal(0, 0.4, (vocabulary, WIDTH)), "model.norm.weight": np.full(WIDTH, 0.5)}
    weights |= {"probe": random.normal(0, 0.15, (hints, WIDTH)), "probe.norm": np.ones(WIDTH)}
    for block in (f"model.layers.{n}" for n in range(DEPTH)):
        weights |= {f"{block}.{key}.weight": random.normal(0, 0.07, shape) for key, shape in shapes.items()}
        weights |= {f"{block}.{key}_layernorm.weight": np.ones(WIDTH) for key in ("input", "post_attention")}
    # The last attention starts by copying the tokens that it looks at, which it is slow to find by itself.
    weights |= {f"{block}.self_attn.{role}_proj.weight": np.eye(WIDTH) for role in "vo"}
    return {key: array.astype(np.float32) for key, array in weights.items()}


class Pass:
    """One batch, forward and back. States have the shape (texts, tokens, width)."""

    def __init__(self, weights: Weights) -> None:
        self.weights, self.gradients = weights, Weights()

    def loss(self, ids: Any, wanted: Any, hints: Any) -> float:
        """Returns the cross-entropy of the tokens `wanted` next, and fills in `gradients`. A label of -1 is none.

        The gradients also teach the first block to tell the `hints`, through a probe that is no part of the model.
        """
        states, branches = self.weights[WORDS][ids], []
        for block in (f"model.layers.{n}" for n in range(DEPTH)):
            for norm, step, key in (("input", self.attention, "self_attn"), ("post_attention", self.mlp, "mlp")):
                normed, before_norm = self.norm(states, f"{block}.{norm}_layernorm.weight")
                added, before_step = step(normed, f"{block}.{key}")
                states = states + added
                hinted = self.scored(states, hints, "probe.norm", "probe")[1] if len(branches) == 1 else 0
                branches.append((before_norm, before_step, hinted))
        loss, back = self.scored(states, wanted, "model.norm.weight", WORDS)
        for before_norm, before_step, hinted in reversed(branches):
            back += 0.1 * hinted
            back += before_norm(before_step(back))
        self.gradients[WORDS] += _one_hot(ids.ravel(), len(self.weights[WORDS])).T @ back.reshape(-1, WIDTH)
        return loss

    def scored(self, states: Array, labels: Any, norm: str, key: str) -> tuple[float, Array]:
        """Returns the mean cross-entropy of the labels, and its gradient at the states."""
        normed, before_norm = self.norm(states[labels >= 0], norm)
        logits, before_logits = self.dense(normed, key)
        shares, wanted, back = softmax_of(logits), _one_hot(labels[labels >= 0], logits.shape[1]), np.zeros_like(states)
        back[labels >= 0] = before_norm(before_logits((shares - wanted) / len(wanted)))
        return float(-np.log(shares[wanted > 0]).mean()), back

    def dense(self, inputs: Array, key: str) -> Step:
        matrix, lines = self.weights[key], inputs.reshape(-1, inputs.shape[-1])

        def back(gradient: Array) -> Array:
            gradient = gradient.reshape(len(lines), -1)
            self.gradients[key] = gradient.T @ lines
            return (gradient @ matrix).reshape(inputs.shape)

        return (lines @ matrix.T).reshape(*inputs.shape[:-1], -1), back

    def norm(self, inputs: Array, key: str) -> Step:
        size = np.sqrt(np.vecdot(inputs, inputs)[..., None] / WIDTH + EPSILON)
        unit = inputs / size

        def back(gradient: Array) -> Array:
            self.gradients[key] = (gradient * unit).reshape(-1, WIDTH).sum(axis=0)
            gradient = gradient * self.weights[key]
            return (gradient - unit * (np.vecdot(gradient, unit)[..., None] / WIDTH)) / size

        return unit * self.weights[key], back

    def mlp(self, inputs: Array, key: str) -> Step:
        (gate, before_gate), (up, before_up) = (self.dense(inputs, f"{key}.{n}_proj.weight") for n in ("gate", "up"))
        sigmoid = (1 + np.tanh(gate / 2)) / 2
        output, before_output = self.dense((silu := gate * sigmoid) * up, f"{key}.down_proj.weight")

        def back(gradient: Array) -> Array:
            inner = before_output(gradient)
            return before_up(inner * silu) + before_gate(inner * up * (sigmoid + silu * (1 - sigmoid)))

        return output, back

    def attention(self, inputs: Array, key: str) -> Step:
        (count, length, _), half = inputs.shape, WIDTH // HEADS // 2
        angles = np.outer(np.arange(length), THETA ** -(np.arange(half) / half))[:, None].astype(np.float32)
        cos, sin = np.tile(np.cos(angles), 2), np.concatenate([-np.sin(angles), np.sin(angles)], axis=-1)

        def turned(values: Array, way: int) -> Array:
            by_head = values.reshape(count, length, HEADS, -1)
            return by_head * cos + np.roll(by_head, half, axis=-1) * (way * sin)

        def split(values: Array) -> Array:
            return values.reshape(count, length, HEADS, -1).swapaxes(1, 2)

        def joined(values: Array) -> Array:
            return values.swapaxes(1, 2).reshape(inputs.shape)

        (q, before_q), (k, before_k), (v, before_v) = (self.dense(inputs, f"{key}.{n}_proj.weight") for n in "qkv")
        scale = (2 * half) ** -0.5
        queries, keys, values = split(turned(q, 1)) * scale, split(turned(k, 1)), split(v)
        # Within these bounds, the powers need no largest logit taken from them.
        shares = np.exp(np.clip(queries @ keys.mT, -30, 30)) * np.tri(length, dtype=np.float32)
        shares /= shares @ np.ones((length, 1), np.float32)
        output, before_output = self.dense(joined(read := shares @ values), f"{key}.o_proj.weight")

        def back(gradient: Array) -> Array:
            at_read = split(before_output(gradient))
            at_logits = shares * (at_read @ values.mT - np.vecdot(at_read, read)[..., None])
            at_q, at_k = turned(joined(at_logits @ keys) * scale, -1), turned(joined(at_logits.mT @ queries), -1)
            return before_q(at_q) + before_k(at_k) + before_v(joined(shares.mT @ at_read))

        return output, back


def _one_hot(labels: Any, count: int) -> Array:
    return np.eye(count, dtype=np.float32)[labels]
