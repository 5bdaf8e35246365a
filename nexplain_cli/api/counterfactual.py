"""`counterfactual`: the least change that reaches a class or a value."""

from collections.abc import Iterator
from typing import Any

from nexplain_cli.api.loading import ModelLike
from nexplain_cli.api.run import Run, open_run, takes
from nexplain_cli.core.model import Model
from nexplain_cli.core.recourse import KEYS
from nexplain_cli.core.results.counterfactuals import Counterfactuals, RowAnswers
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.errors import option
from nexplain_cli.methods.decisions.counterfactuals.finder import CounterfactualFinder
from nexplain_cli.methods.decisions.counterfactuals.proof import OUT_OF_TIME
from nexplain_cli.options.commands import CounterfactualOptions
from nexplain_cli.options.methods import ChangeOptions
from nexplain_cli.readers.recourse import read_recourse

ALTERNATIVES = 3


@takes(CounterfactualOptions)
def counterfactual(model: ModelLike, data: Any, **options: Any) -> Counterfactuals:
    """Finds each row's least change that reaches `to`, and returns `Counterfactuals`.

    `to` is a class, or a bound such as ">=0.8" or (0.2, 0.4). `range` maps a feature to its two ends, with None for an
    open one, or to its allowed levels.
    """
    with open_run(asked := CounterfactualOptions.from_keywords(model=model, data=data, **options)) as run:
        seeking = Seeking(run, asked)
        explanations = tuple(each for block in seeking.stream() for each in block)
        return run.delivered(Counterfactuals(explanations, seeking.settings(), warnings=seeking.finder.warnings))


class Seeking:
    def __init__(self, run: Run, options: CounterfactualOptions) -> None:
        self.run, self._options = run, options
        reference = run.train.rows() if run.train else run.input.all_rows()
        self.finder = counterfactual_finder_for(run.model, reference, options)

    def alternatives(self) -> Iterator[list[RowAnswers]]:
        """Yields answers for a person. With no constraints, the nearest may be of no use, so others follow."""
        if self._options.count is None and not self.finder.constraints.keys() & KEYS:
            self.finder.count = ALTERNATIVES
        return self.stream()

    def stream(self) -> Iterator[list[RowAnswers]]:
        run, done, expected = self.run, 0, self.run.input.expected_rows()
        for block in self.finder.stream(run.input.blocks()):
            run.progress("rows", done := done + len(block), expected)
            if any(row.proof == OUT_OF_TIME for row in block):
                run.notify(f"A proof ran out of time. Raise {option('proof_seconds')}, or give 0 to skip the wait.")
            yield block

    def settings(self) -> dict[str, Any]:
        given, run = self._options.given(), self.run
        asked = {name: given[name] for name in given if name in ("target", *ChangeOptions.declared())}
        usual = {"count": self.finder.count, "proof_seconds": self._options.proof_seconds}
        asked |= {"recourse": declared} if (declared := run.model.recourse.to_record()) else {}
        return {**asked, **usual, **run.model.settings, **run.digests()}


def counterfactual_finder_for(
    model: Model, reference: RowStore, options: CounterfactualOptions
) -> CounterfactualFinder:
    asked = read_recourse(options, model.schema, options.decimal)
    return CounterfactualFinder(model, reference, options.train is not None, options, asked)
