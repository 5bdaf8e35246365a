"""`predict`: the model's outputs."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nexplain_cli.api.loading import ModelLike
from nexplain_cli.api.run import Run, open_run, takes
from nexplain_cli.core.diagnostics import Diagnostic, merge_warnings
from nexplain_cli.core.head import LANGUAGE_MODEL
from nexplain_cli.core.results.predictions import Predictions
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, option, warn_caller
from nexplain_cli.methods.prediction import predictions, written_answers
from nexplain_cli.options.commands import PredictOptions


@takes(PredictOptions)
def predict(model: ModelLike, data: Any, *, reconstruction_error: bool = False, **options: Any) -> Array:
    """Returns an array of the model's outputs, as (rows, outputs).

    Entities, extracted answers and the steps of sequences come as a list of dictionaries for each row. A language
    model's one column holds its answers, as text. With `reconstruction_error`, an autoencoder's error for each row is
    returned instead, as (rows,).
    """
    with open_run(PredictOptions.from_keywords(model=model, data=data, **options), every_head=True) as run:
        predicting = Predicting(run)
        outputs = np.concatenate([_array(block, reconstruction_error) for block in predicting.stream()])
        for warning in predicting.warnings:  # an array has no place for them
            run.notify(warning.message)
        for warning in predicting.warnings:
            warn_caller(warning.message + warning.rows_in_words)
        return outputs


def _array(block: Predictions, of_errors: bool) -> Array:
    if not of_errors:
        return block.listed.records() if block.listed and not block.names else block.outputs
    if block.errors is None:
        raise InputError(
            f"only an autoencoder has a reconstruction error, and this model's task is {block.task}. If it rebuilds "
            f"its input, give {option('task', 'autoencoder')}.",
            "reconstruction_error",
        )
    return block.errors


class Predicting:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.warnings: tuple[Diagnostic, ...] = ()  # of what has been given so far

    def stream(self) -> Iterator[Predictions]:
        done, expected = 0, self.run.input.expected_rows()

        def report(more: int) -> None:
            self.run.progress("rows", done + more, expected)

        model, rows = self.run.model, self.run.input.blocks()
        for block in written_answers(model, rows) if model.task == LANGUAGE_MODEL else predictions(model, rows, report):
            self.run.progress("rows", done := done + len(block.rows), expected)
            self.warnings = merge_warnings([*self.warnings, *block.warnings])
            yield block

    def closing(self) -> tuple[dict[str, Any], tuple[Diagnostic, ...]]:
        """Returns the settings and the warnings, which end a file."""
        return {**self.run.model.settings, **self.run.digests()}, self.warnings
