"""A transformer's final state, split into what each block added (Elhage et al., 2021; Gandelsman et al., 2024).

The split is by head and by attended token. Its users sum the terms by whichever they need.
"""

from typing import NamedTuple

import numpy as np

from nexplain_cli.engine.arrays import Array, row_products
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layer import Affine
from nexplain_cli.engine.layers.activations import Activation
from nexplain_cli.engine.layers.arithmetic import Add, Multiply
from nexplain_cli.engine.layers.dense import Dense
from nexplain_cli.engine.walks import Trace, forward
from nexplain_cli.methods.rules.rates import LinearMap, is_attention


class AttentionValues(NamedTuple):
    ref: Ref  # What the attention weights mix, as (heads, tokens, width).
    tokens: Ref  # What they are projected from.
    bias: Array  # The projection's, as it lies among them.


class Terms(NamedTuple):
    """These add up to ⟨seed, output⟩. Attention weights and the norms' divisors are held."""

    embedding: Array  # (rows,)
    attentions: list[Array]  # For each block, (rows, heads, tokens).
    mlps: list[Array]  # For each block, (rows,).
    biases: Array  # (rows,): those of the values, of the attentions' outputs, and of norms on the stream itself.


class ResidualStream(NamedTuple):
    embeddings: list[Ref]
    attentions: list[AttentionValues]
    mlps: list[Ref]
    others: list[Ref]  # What else makes a term of its sums, such as a norm after a block.

    @classmethod
    def of(cls, network: Graph) -> "ResidualStream | None":
        """Returns the stream that ends in the network's output, or None unless each attention projects its tokens."""
        mixes = [ref for ref in network.order if ref in network.varying and is_attention(network, ref)]
        attentions = [values for mix in mixes if (values := _values_of(network, mix))]
        if not mixes or len(attentions) < len(mixes):
            return None
        blocks = network.downstream(mixes)
        sums = [ref for ref in residual_sums(network) if ref in blocks]
        added = [each for ref in sums for each in network.nodes[ref].inputs]
        embeddings = [ref for ref in added if ref not in blocks]
        makers = {ref: _affine_chain(network, ref)[-1] for ref in added if ref in blocks}
        mlps = [ref for ref, maker in makers.items() if isinstance(network.layer(maker), Activation | Multiply)]
        others = [maker for ref, maker in makers.items() if ref not in mlps and maker not in (*sums, *mixes)]
        return cls(embeddings, attentions, mlps, others)

    @property
    def refs(self) -> list[Ref]:
        """The values at which the split ends."""
        return [*self.embeddings, *self.mlps, *(each.ref for each in self.attentions)]

    def split(self, trace: Trace, seed: Array) -> Terms:
        multipliers, biases = LinearMap(trace).until(seed, self.refs)
        embedding = sum((row_products(multipliers[ref], trace.values[ref]) for ref in self.embeddings), 0 * biases)
        attentions = []
        for ref, _, bias in self.attentions:
            by_token = np.vecdot(multipliers[ref], trace.values[ref] - bias)
            attentions.append(by_token.reshape(len(seed), -1, by_token.shape[-1]))
            biases += row_products(multipliers[ref], bias)
        mlps = [row_products(multipliers[ref], trace.values[ref]) for ref in self.mlps]
        return Terms(embedding, attentions, mlps, biases)


def residual_sums(network: Graph) -> list[Ref]:
    """Returns the sums of values that all depend on the input."""
    sums = (ref for ref in network.order if isinstance(network.layer(ref), Add))
    return [ref for ref in sums if network.varying.issuperset(network.nodes[ref].inputs)]


def _affine_chain(network: Graph, ref: Ref) -> list[Ref]:
    """Returns the value and those before it, back to the first that is not an affine map of one other."""
    chain = [ref]
    while isinstance(network.layer(chain[-1]), Affine):
        if len(sources := network.varying.intersection(network.nodes[chain[-1]].inputs)) != 1:
            break
        chain += sources
    return chain


def _values_of(network: Graph, mix: Ref) -> AttentionValues | None:
    values = network.nodes[mix].inputs[1]
    for ref in _affine_chain(network, values):
        if isinstance(layer := network.layer(ref), Dense):
            shift = np.zeros((1, *layer.shape), layer.matrix.dtype) + (0 if layer.shift is None else layer.shift)
            bias = forward(network.between(ref, values), shift, keep=()).values[values]
            return AttentionValues(values, network.nodes[ref].inputs[0], bias[0])
    return None
