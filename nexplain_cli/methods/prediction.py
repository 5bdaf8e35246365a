"""`predict`: the model's outputs, in blocks."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from nexplain_cli.core.head import Head
from nexplain_cli.core.model import Model, check_finite
from nexplain_cli.core.results.predictions import Predictions
from nexplain_cli.core.rows import Rows, in_blocks
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.walks import Trace
from nexplain_cli.methods.explainer import BLOCK_VALUES
from nexplain_cli.methods.plausibility import input_warnings


def predictions(model: Model, blocks: Iterable[Rows]) -> Iterator[Predictions]:
    """Every head's outputs, in order. The task and the classes are the first head's."""
    heads = model.predicted_heads
    network = replace(model.graph, outputs={head.name: head.network.output for head in heads})
    for rows in in_blocks(blocks, max(1, BLOCK_VALUES // network.row_cost)):
        trace = model.run(network, rows)
        with np.errstate(all="ignore"):
            outputs, classes = zip(*(_of_head(head, trace) for head in heads), strict=True)
        check_finite(values := np.hstack(outputs) + 0.0, rows.numbers, "the outputs")
        yield Predictions(model.task, model.outputs, rows, values, classes[0], input_warnings(model, rows, trace))


def _of_head(head: Head, trace: Trace) -> tuple[Array, Array | None]:
    outputs = trace.flat(head.network.output)
    if head.task != "classifier":
        return head.unscaled(outputs), None
    probabilities = head.probabilities(trace.flat(head.logit_network.output))
    classes = np.array(head.classes, object)[probabilities.argmax(axis=1)]
    return probabilities if len(head.outputs) > outputs.shape[1] else outputs, classes
