"""The contrastive loss (Chen et al., 2020): picking a row's second view from among a fixed bank of training rows."""

import hashlib
import pickle
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.graph import Graph, Node
from nexplain_cli.engine.layers.rearrange import flatten
from nexplain_cli.engine.walks import AuxInputs, Trace, forward
from nexplain_cli.errors import InputError, located
from nexplain_cli.methods.blocks import rows_at_once
from nexplain_cli.methods.examples.finder import ExampleOptions

BANK_ROWS = 256
DEFAULT_TEMPERATURE = 0.5
NEVER = -1e30  # a logit; minus infinity would make 0 · log 0 undefined
LEAST_LENGTH = 1e-12


def paired(rows: Rows, views: RowStore) -> Rows:
    """Returns the rows with their second views. Equal rows form a group, which tells a row from others in the bank."""
    contents = (pickle.dumps(row.tolist()) if row.dtype == object else (row + 0.0).tobytes() for row in rows.values)
    groups = np.array([[hashlib.sha256(content).hexdigest()] for content in contents])
    return replace(rows, views=views.take(rows.numbers).values, groups=groups)


class Contrast:
    """`network` gives the logits, the second view's first. It holds the encoder twice, with tied weights."""

    def __init__(
        self, model: Model, encoder: Graph, train: RowStore, options: ExampleOptions, represent: Callable[[Rows], Rows]
    ) -> None:
        """`model` and `encoder` take rows as `represent` gives them."""
        self._model, self._encoder = model, encoder
        places = np.random.default_rng(options.seed).choice(len(train), min(BANK_ROWS, len(train)), replace=False)
        bank = replace(train.take(np.sort(places)), views=None)
        assert bank.groups is not None
        self._groups = bank.groups[:, 0]
        if len(set(self._groups)) < 2:
            raise InputError(f"{options.names[1]}: contrastive needs two or more different rows to compare.")
        blocks = represent(bank).split(rows_at_once(encoder))
        with located(options.names[1]):
            points = np.concatenate([model.run(encoder, rows, keep=()).output for rows in blocks])
        temperature = options.temperature or DEFAULT_TEMPERATURE
        self._logits = _logits(points, temperature)
        self.network, self._tail = _twice(encoder, self._logits)
        self.settings = {"temperature": temperature, "bank_rows": len(bank), "seed": options.seed}

    def run(self, rows: Rows) -> tuple[Trace, Array]:
        """Returns the trace of `network`, and the targets."""
        assert rows.views is not None
        assert rows.groups is not None
        first = self._model.run(self._encoder, rows)
        with located("its second view"):
            second = self._model.run(self._encoder, replace(rows, values=rows.views))
        barred = np.where(rows.groups == self._groups, NEVER, 0).astype(first.output.dtype)
        tail = forward(
            self._logits, first.output, AuxInputs(zip(self._logits.aux_inputs, (second.output, barred), strict=True))
        )
        values = first.values | {ref + len(self._encoder.nodes): value for ref, value in second.values.items()}
        values |= {ref + self._tail: value for ref, value in tail.values.items()}
        targets = np.zeros_like(tail.output)
        targets[:, 0] = 1
        return Trace(self.network, values), targets


def _logits(bank: Array, temperature: float) -> Graph:
    """Returns the graph that gives the logits from a row's output, its view's, and a mask of the row in the bank."""
    builder, (count, size) = GraphBuilder(), bank.shape
    row, view, barred = (builder.input(*each) for each in (("row", (size,)), ("view", (size,)), ("barred", (count,))))
    row, view = (builder.add("l2_norm", [ref], epsilon=LEAST_LENGTH) for ref in (row, view))
    directions = bank / np.maximum(np.linalg.norm(bank, axis=1, keepdims=True), LEAST_LENGTH)
    summing = np.full((size, 1), 1 / temperature, bank.dtype)
    own = builder.add("dense", [builder.add("multiply", [row, view])], weights=summing)
    others = builder.add("add", [builder.add("dense", [row], weights=directions.T / temperature), barred])
    return builder.graph({"logits": builder.add("concatenate", [own, others])})


def _twice(encoder: Graph, logits: Graph) -> tuple[Graph, int]:
    """Returns one graph of the encoder, its copy for the view, and `logits`; and the ref at which the last starts."""

    def moved(nodes: tuple[Node, ...], by: int) -> list[Node]:
        return [replace(node, inputs=tuple(ref + by for ref in node.inputs)) for node in nodes]

    copy, tail = len(encoder.nodes), 2 * len(encoder.nodes)
    nodes = [*encoder.nodes, *moved(encoder.nodes, copy), *moved(logits.nodes, tail)]
    for name, end in (("row", encoder.output), ("view", encoder.output + copy)):
        nodes[tail + logits.inputs[name]] = Node(name, flatten(encoder.layer(encoder.output).shape), (end,))
    given = [*encoder.inputs.values(), *(ref + copy for ref in encoder.inputs.values()), tail + logits.inputs["barred"]]
    return Graph(tuple(nodes), {f"{ref}": ref for ref in given}, {"logits": tail + logits.output}), tail
