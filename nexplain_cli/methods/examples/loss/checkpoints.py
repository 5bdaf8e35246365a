"""Checkpoints: the same model with other weights, and the mean of a method's scores over several such."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Node
from nexplain_cli.errors import InputError, counted, located, quoted
from nexplain_cli.methods.examples.finder import ExampleOptions
from nexplain_cli.methods.examples.loss.finder import LossFinder


class Averaged(LossFinder):
    """The mean over checkpoints, each with its own curvature. The losses and predictions shown are the model's."""

    def __init__(self, kind: type[LossFinder], model: Model, train: RowStore, options: ExampleOptions) -> None:
        super().__init__(model, train, options)
        self._members = [kind(in_place_of(model, each), train, self.options) for each in options.checkpoint]
        self.notices, self.is_first_order = self._members[0].notices, self._members[0].is_first_order
        self._report()

    @property
    def cheaper(self) -> str:
        return f"{self._members[0].cheaper} Or give fewer checkpoints."

    def scoring_seconds(self, queries: int | None) -> float:
        return sum(member.scoring_seconds(queries) for member in self._members)

    def block_size(self) -> int:
        return max(1, self._members[0].block_size() // len(self._members))

    def scores(self, queries: Rows) -> Iterator[tuple[Array, Array]]:
        for blocks in zip(*(member.scores(queries) for member in self._members), strict=True):
            yield blocks[0][0], np.mean([scores for _, scores in blocks], axis=0)
        self._report()

    def self_scores(self) -> Iterator[Array]:
        for blocks in zip(*(member.self_scores() for member in self._members), strict=True):
            yield np.mean(blocks, axis=0)
        self._report()

    def whole_scores(self, queries: Rows) -> Array:
        return np.mean([member.whole_scores(queries) for member in self._members], axis=0)

    def _report(self) -> None:
        """A setting on which the checkpoints differ becomes a list, but for the residual, which is the largest."""
        for key in dict.fromkeys(key for member in self._members for key in member.settings):
            each: list[Any] = [member.settings.get(key) for member in self._members]
            worst = key == "residual" and None not in each
            self.settings[key] = max(each) if worst else each[0] if each.count(each[0]) == len(each) else each
        self.settings["checkpoints"] = [each.files[0].name for each in self.options.checkpoint if each.files]
        self.trouble = next(filter(None, (member.trouble for member in self._members)), None)


def in_place_of(model: Model, checkpoint: Model) -> Model:
    """Returns the model with the checkpoint's weights. A checkpoint of bare weights need not repeat the rest."""
    with located(f"checkpoint {checkpoint.files[0]}" if checkpoint.files else "checkpoint"):
        ours, theirs = (
            [each.written.nodes[ref] for ref in each.written.order if each.written.layer(ref).parameters]
            for each in (model, checkpoint)
        )
        if len(ours) != len(theirs):
            raise InputError(
                f"has {counted(len(theirs), 'layer')} with weights, but the model has {len(ours)}. "
                "Use a checkpoint of the same model."
            )
        for node, other in zip(ours, theirs, strict=True):
            if _form(node) != _form(other):
                raise InputError(
                    f"has another shape: layer {quoted(node.name)} is {_form(other)} there, and {_form(node)} in the "
                    "model. Use a checkpoint of the same model."
                )
        kinds = [[layer.kind for layer in each.written.layers] for each in (model, checkpoint)]
        if not checkpoint.assumed_activations and kinds[0] != kinds[1]:
            raise InputError("has other layers or activations than the model. Use a checkpoint of the same model.")
        if checkpoint.schema.named and checkpoint.features != model.features:
            raise InputError("has other features than the model, or another order. Use a checkpoint of the same model.")
        if len({(each.schema.width, each.graph.input_size, each.resize is None) for each in (model, checkpoint)}) > 1:
            raise InputError("has other inputs than the model. Use a checkpoint of the same model.")
    swapped = dict(zip(ours, theirs, strict=True))
    nodes = tuple(replace(node, layer=swapped.get(node, node).layer) for node in model.written.nodes)
    inputs = {
        "scaler": checkpoint.medium.scaler or model.medium.scaler,
        "preprocessing": checkpoint.medium.preprocessing,
    }
    model = model.with_graph(replace(model.written, nodes=nodes)).with_medium(**inputs)
    own = checkpoint.medium.graph
    return replace(model, medium=model.medium.with_graph(own) if own else model.medium, resize=checkpoint.resize)


def _form(node: Node) -> str:
    weights = sum(parameter.array.size for parameter in node.layer.parameters)
    return f"{node.layer.kind} of {node.layer.size:,} units and {weights:,} weights"
