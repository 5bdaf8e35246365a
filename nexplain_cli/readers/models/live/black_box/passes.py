"""One pass of a model of transformers, and what its outputs are."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nexplain_cli.core.head import EXTRACTIVE, SEGMENTATION, TAGGING
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.hub.config import Config
from nexplain_cli.readers.models.hub.published import HEADLESS, labels_in
from nexplain_cli.readers.models.live.black_box.call import Declared
from nexplain_cli.readers.models.live.black_box.modules import precision_of, run, unwrapped
from nexplain_cli.readers.models.live.example import cause_of
from nexplain_cli.readers.tables.frames import as_array

# By how a class's name ends. Other heads' logits have these shapes too.
BY_POSITION = {"ForTokenClassification": TAGGING, "ForSemanticSegmentation": SEGMENTATION}


def outputs_of(live: Any, inputs: Mapping[str, Any]) -> Array:
    """Returns the logits or, as an encoder's files give, the mean of a text's states or an image's pooled vector."""
    found = _run(live, inputs)
    if "start_logits" in found:
        return np.stack([as_array(found[f"{end}_logits"]) for end in ("start", "end")], axis=-1)
    if "logits" in found:
        logits = as_array(found["logits"])
        return np.moveaxis(logits, 1, -1) if logits.ndim == 4 else logits  # A black box has its classes last.
    if "pixel_values" not in inputs:
        return as_array(found["last_hidden_state"].float().mean(1))
    return as_array(found.get("pooler_output", found["last_hidden_state"][:, 0]).flatten(1))


def declared_by(live: Any, inputs: Mapping[str, Any]) -> Declared:
    """Returns what its outputs are, from one pass."""
    try:
        found = _run(live, inputs)
        keys = set(found.keys())
    except Exception as error:  # the model's own code may raise anything
        raise InputError(f"it does not run as a model of transformers does ({cause_of(error)}).") from error
    name = type(unwrapped(live)).__name__
    task = next((task for ending, task in BY_POSITION.items() if name.endswith(ending)), None)
    if "start_logits" in keys:
        return Declared(EXTRACTIVE, ("start", "end"), precision_of(live))
    if "logits" in keys and (task or found["logits"].ndim == 2):
        return with_labels(live, task)
    if "logits" in keys or "last_hidden_state" not in keys:
        raise InputError("its kind of head is not supported. Give a function of a list of texts or images instead.")
    return Declared("encoder", None, precision_of(live))


def with_labels(live: Any, task: str | None = None) -> Declared:
    names = {str(number): name for number, name in live.config.id2label.items()}
    settings = {"id2label": names, "problem_type": getattr(live.config, "problem_type", None)}
    labels = labels_in(Config("its config", settings))
    return Declared(task or labels.task, labels.names, precision_of(live))


def _run(live: Any, inputs: Mapping[str, Any]) -> Any:
    inner = unwrapped(live)
    return run(inner.base_model if type(inner).__name__.endswith(HEADLESS[1:]) else live, **inputs)
