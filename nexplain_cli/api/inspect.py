"""`inspect`: a model, loaded and described."""

from typing import Any, Unpack

from nexplain_cli.api.context.calls import ModelKeywords, call
from nexplain_cli.api.context.context import Context
from nexplain_cli.api.context.models import ModelLike
from nexplain_cli.api.results.model import Model
from nexplain_cli.api.results.result import published
from nexplain_cli.core.results.description import describe_model


def load_model(
    path: ModelLike,
    *,
    example: Any = None,
    activation: str | None = None,
    output_activation: str | None = None,
    layout: str | None = None,
    task: str | None = None,
    dtype: str | None = None,
    head: str | int | None = None,
) -> Model:
    """Read a model file, a Hugging Face folder, `hf:OWNER/NAME` or a live model, which may need `example` rows.

    Activations and layout are for bare weights.
    """
    with call(
        {}, weights=path, activation=activation, output_activation=output_activation, layout=layout, task=task,
        dtype=dtype, head=head, example=example,
    ) as context:  # fmt: skip
        context.open_model(every_head=True)
        return published(Model, context.model, sha256=context.digests()["model_sha256"])


def inspect(model: ModelLike, **shared: Unpack[ModelKeywords]) -> dict[str, Any]:
    """A model's task, features, outputs, heads and layers, and whatever had to be assumed, as plain data."""
    with call(shared, ModelKeywords, weights=model) as context:
        return description(context)


def description(context: Context) -> dict[str, Any]:
    context.open_model(every_head=True, announce=False)  # it lists the assumptions itself
    return describe_model(context.model)
