"""`predict`: the model's outputs, in blocks."""

from collections.abc import Iterable, Iterator

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.predictions import Predictions
from nexplain_cli.core.rows import Rows, in_blocks
from nexplain_cli.methods.explainer import BLOCK_VALUES
from nexplain_cli.methods.plausibility import scale_cautions


def predictions(model: Model, blocks: Iterable[Rows]) -> Iterator[Predictions]:
    for rows in in_blocks(blocks, max(1, BLOCK_VALUES // model.network.row_cost)):
        trace = model.run(model.output_network, rows)
        outputs, classes = trace.output, None
        if model.task == "classifier":
            with np.errstate(all="ignore"):
                probabilities = model.probabilities(trace.values[model.logit_network.output])
            classes = np.array(model.classes, object)[probabilities.argmax(axis=1)]
            if len(model.outputs) > outputs.shape[1]:
                outputs = probabilities
        yield Predictions(model.task, model.outputs, rows, outputs + 0.0, classes, scale_cautions(model, rows, trace))
