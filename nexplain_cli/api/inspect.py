"""`inspect`: a model, loaded and described."""

from typing import Any, Unpack

from nexplain_cli.api.context.baselines import store_training_mean
from nexplain_cli.api.context.calls import Keywords, ModelKeywords, call
from nexplain_cli.api.context.context import Context
from nexplain_cli.api.context.models import ModelLike
from nexplain_cli.api.results.model import Model
from nexplain_cli.api.results.result import published
from nexplain_cli.core.results.description import describe_model


def load_model(path: ModelLike, *, example: Any = None, train: Any = None, **shared: Unpack[Keywords]) -> Model:
    """Read a model file, a Hugging Face folder, `hf:OWNER/NAME` or a live model, which may need `example` rows.

    The mean of `train` becomes the model's baseline.
    """
    with call(shared, weights=path, example=example, train=train) as context:
        context.open_model(every_head=True)
        store_training_mean(context)
        return published(Model, context.model, sha256=context.digests()["model_sha256"])


def inspect(model: ModelLike, **shared: Unpack[ModelKeywords]) -> dict[str, Any]:
    """A model's task, features, outputs, heads and layers, and whatever had to be assumed, as plain data."""
    with call(shared, ModelKeywords, weights=model) as context:
        return description(context)


def description(context: Context) -> dict[str, Any]:
    context.open_model(every_head=True, announce=False)  # it lists the assumptions itself
    return describe_model(context.model)
