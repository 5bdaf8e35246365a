"""The public function of `evaluate`."""

from collections.abc import Sequence
from typing import Any, Literal, Unpack

from nexplain_cli.api.context.calls import Keywords, call
from nexplain_cli.api.context.models import ModelLike
from nexplain_cli.api.evaluate.measures import Evaluator
from nexplain_cli.api.results.findings import Evaluation
from nexplain_cli.api.results.result import delivered
from nexplain_cli.errors import InputError


def evaluate(
    model: ModelLike,
    data: Any,
    *,
    train: Any = None,
    compare: ModelLike | None = None,
    units: bool = False,
    method: str | Sequence[str] = (),
    labels: Any = None,
    train_labels: Any = None,
    layer: str | int | None = None,
    target: str | int | None = None,
    versus: str | int | None = None,
    space: str | None = None,
    baseline: Any = None,
    samples: int | None = None,
    loss: str | None = None,
    beta: float | None = None,
    temperature: float | None = None,
    views: Any = None,
    train_views: Any = None,
    parameters: str | None = None,
    damping: float | Literal["auto"] | None = None,
    solver: str | None = None,
    checkpoints: Sequence[ModelLike] = (),
    learning_rates: Sequence[float] = (),
    top: int | Literal["all"] = 5,
    tolerance: float | None = None,
    seed: int = 0,
    **shared: Unpack[Keywords],
) -> Evaluation:
    """Rank the feature methods; with `train`, the example methods; with `compare`, measure two models' agreement;
    with `units`, how alike the maps of the representation's units are.
    """
    methods = [method] if isinstance(method, str) else method
    with call(
        shared, weights=model, input=data, train=train, compare=compare, method=methods, labels=labels,
        train_labels=train_labels, layer=layer, target=target, versus=versus, space=space, baseline=baseline,
        samples=samples, loss=loss, parameters=parameters, damping=damping, solver=solver, checkpoint=checkpoints,
        learning_rate=learning_rates, top=top, tolerance=tolerance, seed=seed,
        beta=beta, temperature=temperature, views=views, train_views=train_views, units=units,
    ) as context:  # fmt: skip
        if train is None and (train_labels is not None or context.options["checkpoint"]):
            raise InputError("`train_labels` and `checkpoints` serve the example methods. Give `train` too.")
        if train is None and (views is not None or train_views is not None):
            raise InputError("`views` and `train_views` serve the example methods. Give `train` too.")
        return delivered(Evaluation, Evaluator(context).measure(), context)
