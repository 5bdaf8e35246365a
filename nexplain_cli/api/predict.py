"""`predict`: the model's outputs."""

from collections.abc import Iterator
from typing import Any, Unpack

import numpy as np

from nexplain_cli.api.context.calls import Keywords, call
from nexplain_cli.api.context.context import Context
from nexplain_cli.api.context.input import Input
from nexplain_cli.api.context.models import ModelLike
from nexplain_cli.core.diagnostics import Diagnostic, merge_warnings
from nexplain_cli.core.results.predictions import Predictions
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import warn_caller
from nexplain_cli.methods.prediction import predictions


def predict(model: ModelLike, data: Any, **shared: Unpack[Keywords]) -> Array:
    """The model's outputs: a row per row of `data`, a column per name in `model.outputs`."""
    with call(shared, weights=model, input=data) as context:
        run = Predicting(context)
        outputs = np.concatenate([block.outputs for block in run.stream()])
        for warning in run.warnings:  # an array has no place for them
            context.notify(warning.message)
        for warning in run.warnings:
            warn_caller(warning.message + warning.rows_in_words)
        return outputs


class Predicting:
    def __init__(self, context: Context) -> None:
        context.open_model(every_head=True)
        self._context, self._source = context, Input(context)
        self.warnings: tuple[Diagnostic, ...] = ()  # of what has been given so far

    def stream(self) -> Iterator[Predictions]:
        done, expected = 0, self._source.expected_rows()

        def report(more: int) -> None:
            self._context.progress("rows", done + more, expected)

        for block in predictions(self._context.model, self._source.blocks(), report):
            self._context.progress("rows", done := done + len(block.rows), expected)
            self.warnings = merge_warnings([*self.warnings, *block.warnings])
            yield block

    def settings(self) -> dict[str, Any]:
        return {**self._context.model.settings, **self._context.digests()}
