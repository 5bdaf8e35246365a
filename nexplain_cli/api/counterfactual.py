"""`counterfactual`: the least change that reaches a class or a value."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nexplain_cli.api.loading import ModelLike
from nexplain_cli.api.run import Run, open_run, takes
from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.model import Model
from nexplain_cli.core.recourse import KEYS
from nexplain_cli.core.results.counterfactuals import Counterfactuals, RowAnswers
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.errors import option
from nexplain_cli.methods.decisions.counterfactuals.finder import CounterfactualFinder
from nexplain_cli.methods.decisions.counterfactuals.proof import OUT_OF_TIME
from nexplain_cli.options.commands import CounterfactualOptions
from nexplain_cli.options.shared import ChangeOptions
from nexplain_cli.readers.recourse import read_recourse

ALTERNATIVES = 3


@takes(CounterfactualOptions)
def counterfactual(model: ModelLike, data: Any, **options: Any) -> Counterfactuals:
    """Finds each row's least change that reaches `to`, and returns `Counterfactuals`.

    `to` is a class, or a bound such as ">=0.8" or (0.2, 0.4). `range` maps a feature to its two ends, with None for an
    open one, or to its allowed levels.
    """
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

    def alternatives(self) -> Iterator[list[RowAnswers]]:
        """Yields answers for a person. With no constraints, the nearest may be of no use, so others follow."""
        if self._options.count is None and not self.constraints.keys() & KEYS:
            self._finder.count = ALTERNATIVES
        return self.stream()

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

    @property
    def constraints(self) -> dict[str, Any]:
        return self._finder.constraints

    def settings(self) -> dict[str, Any]:
        given, run = self._options.given(), self.run
        asked = {name: given[name] for name in given if name in ("target", *ChangeOptions.declared())}
        usual = {"count": self._finder.count, "proof_seconds": self._options.proof_seconds}
        asked |= {"recourse": declared} if (declared := run.model.recourse.to_record()) else {}
        return {**asked, **usual, **run.model.settings, **run.digests()}


def counterfactual_finder_for(
    model: Model, reference: RowStore, options: CounterfactualOptions
) -> CounterfactualFinder:
    asked = read_recourse(options, model.schema, options.decimal)
    return CounterfactualFinder(model, reference, options.train is not None, options, asked)
