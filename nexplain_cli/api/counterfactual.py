"""`counterfactual`: the least change that reaches a class or a value."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nexplain_cli.api.loading import ModelLike
from nexplain_cli.api.run import Run, open_run, takes
from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.counterfactuals import Counterfactuals, RowAnswers
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.errors import InputError, located, option, quoted
from nexplain_cli.methods.decisions.counterfactuals.finder import CounterfactualFinder
from nexplain_cli.methods.decisions.counterfactuals.proof import OUT_OF_TIME
from nexplain_cli.options.commands import CounterfactualOptions
from nexplain_cli.options.shared import ChangeOptions
from nexplain_cli.readers.tables.numbers import NumberReader


@takes(CounterfactualOptions)
def counterfactual(model: ModelLike, data: Any, **options: Any) -> Counterfactuals:
    """Find each row's least change that reaches `to`: a class, or a value such as ">=0.8" on `target`."""
    with start_counterfactual(CounterfactualOptions.from_keywords(model=model, data=data, **options)) as seeking:
        explanations = tuple(each for block in seeking.stream() for each in block)
        result = Counterfactuals(explanations, seeking.settings(), warnings=seeking.warnings)
        return seeking.run.delivered(result)


@contextmanager
def start_counterfactual(options: CounterfactualOptions) -> Iterator["Seeking"]:
    with open_run(options) as run:
        yield Seeking(run, options)


class Seeking:
    def __init__(self, run: Run, options: CounterfactualOptions) -> None:
        self.run, self._options = run, options
        reference = run.train.rows() if run.train else run.input.all_rows()
        self._finder = counterfactual_finder_for(run.model, reference, options)

    def stream(self) -> Iterator[list[RowAnswers]]:
        done, expected, has_told = 0, self.run.input.expected_rows(), False
        for block in self._finder.stream(self.run.input.blocks()):
            self.run.progress("rows", done := done + len(block), expected)
            if not has_told and (has_told := any(row.proof == OUT_OF_TIME for row in block)):
                self.run.notify(
                    f"A proof ran out of time. Raise {option('proof_seconds')}, or give 0 to skip the wait."
                )
            yield block

    @property
    def warnings(self) -> tuple[Diagnostic, ...]:
        return self._finder.warnings

    def settings(self) -> dict[str, Any]:
        given, run = self._options.given(), self.run
        asked = {name: given[name] for name in given if name in ("target", *ChangeOptions.declared())}
        usual = {"count": self._options.count, "proof_seconds": self._options.proof_seconds}
        return {**asked, **usual, **run.model.settings, **run.digests()}


def counterfactual_finder_for(
    model: Model, reference: RowStore, options: CounterfactualOptions
) -> CounterfactualFinder:
    ranges = [_range(text, options.decimal) for text in options.range]
    return CounterfactualFinder(model, reference, options.train is not None, options, ranges)


def _range(text: str, decimal: str | None) -> tuple[str, float, float]:
    name, equals, ends = text.rpartition("=")
    low, colon, high = ends.partition(":")
    with located(f"{option('range')} {quoted(text)}", "range"):
        if not (equals and colon and (low + high).strip()):
            raise InputError("expected NAME=LOW:HIGH, as in age=18:65. One end may be left out.")
        numbers = NumberReader(decimal if "," in ends else None)
        floor, ceiling = (
            -math.inf if low.strip() in ("", "-inf") else numbers.read(low),
            math.inf if high.strip() in ("", "inf") else numbers.read(high),
        )
        if not (floor < math.inf and ceiling > -math.inf):
            raise InputError("each end must be a number, as in age=18:65.")
        return name, floor, ceiling
