"""`contrib`: an output, split among the inputs."""

from collections.abc import Mapping
from typing import Any, Unpack

from nexplain_cli.api.attributions import Explaining
from nexplain_cli.api.context.calls import Keywords, call
from nexplain_cli.api.context.context import Context
from nexplain_cli.api.context.input import Input
from nexplain_cli.api.context.models import ModelLike
from nexplain_cli.api.results.attributions import Attributions
from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.methods.contributions import Contributions


def contrib(
    model: ModelLike,
    data: Any,
    *,
    target: str | int | None = None,
    versus: str | int | None = None,
    similar_to: Any = None,
    at: str | int | None = None,
    bias: str = "separate",
    tolerance: float | None = None,
    trace: bool = False,
    reasons: int | None = None,
    group_by: str | None = None,
    **shared: Unpack[Keywords],
) -> Attributions:
    """Split each row's output among its features. `data` is a path, an array, a data frame or a mapping of columns."""
    with call(
        shared, weights=model, input=data, target=target, versus=versus, bias=bias, tolerance=tolerance, trace=trace,
        similar_to=similar_to, at=at, reasons=reasons, group_by=group_by,
    ) as context:  # fmt: skip
        return start_contrib(context).result()


contributions = contrib


def start_contrib(context: Context) -> Explaining:
    context.open_model()
    source, similar_to = Input(context), context.similar_row()
    explainer = contributions_for(context.model, context.options, similar_to)
    explainer.refuse_if_too_costly(source.expected_rows(), source.first_rows)
    return Explaining(context, source, explainer)


def contributions_for(model: Model, given: Mapping[str, Any], similar_to: Rows | None = None) -> Contributions:
    options = given["target"], given["versus"], given["bias"], given.get("trace", False), given["tolerance"]
    return Contributions(model, *options, similar_to, given.get("at"), given.get("reasons") is not None)
