"""What the model predicts for a training row, to stand beside its label."""

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.loss import class_indices


def predicted_labels(model: Model, train: RowStore, outputs: Array, are_logits: bool) -> Array:
    """As text, in the words and units of the labels."""
    head = model.head
    if model.task == "classifier":
        chosen = outputs[:, 0] > (0 if are_logits else 0.5) if head.is_binary else outputs.argmax(axis=1)
        return _class_names(model, train)[chosen.astype(int)]
    values = head.probabilities(outputs) if are_logits else head.unscaled(outputs)
    return np.array([", ".join(f"{value:.6g}" for value in row) for row in values.tolist()], object)


def _class_names(model: Model, train: RowStore) -> Array:
    """A table may call class y4 by its index, and `label 3, prediction y4` would look like a disagreement."""
    names = np.array(model.head.classes, object)
    for rows in train:
        if rows.labels is not None and rows.labels.shape[1] == 1:
            names[class_indices(model, rows)] = rows.labels[:, 0]
    return names
