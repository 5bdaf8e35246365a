"""What `contrib` and `feature-importance` share once their explainer is made."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from weakref import proxy

from nexplain_cli.api.context.context import Context
from nexplain_cli.api.context.input import Input
from nexplain_cli.api.reasons import with_reasons
from nexplain_cli.api.results import attributions as public
from nexplain_cli.api.results.result import delivered
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.core.rows import Rows
from nexplain_cli.methods.explainer import Explainer


class Explaining:
    """Ask once, for `stream`, `collect` or `result`."""

    def __init__(self, context: Context, source: Input, explainer: Explainer) -> None:
        self._context, self._explainer = context, explainer
        if (column := context.options["group_by"]) is not None:
            explainer.metadata = replace(
                explainer.metadata, settings={**explainer.metadata.settings, "group_by": column}
            )
        if context.options["reasons"] is not None:
            explainer.metadata = with_reasons(context, explainer)
        self._blocks, expected = source.blocks(), source.expected_rows()
        self._done, self._has_failed = 0, False
        self._within = 0  # of the block in hand
        self.totals = Totals(explainer.metadata)  # of what `stream` has given so far
        run = proxy(self)  # a cycle would keep the model and the rows until the next collection
        explainer.pulse = lambda: context.progress("rows", run._done + run._within, expected)
        explainer.report = lambda done: run._report(done)

    def _report(self, done: int) -> None:
        self._within = done
        self._explainer.pulse()

    def stream(self) -> Iterator[Attributions]:
        for block in self._explained(self._blocks):
            self.totals.add(block)
            yield block

    def collect(self) -> Attributions:
        self._context.check_columns_exist()
        rows = Rows.join(list(self._blocks))
        return Attributions.collect(self._explained([rows]), rows.values)

    def result(self) -> public.Attributions:
        whole = self.collect()
        if self._has_failed:
            self.totals.add(whole)
        return delivered(public.Attributions, whole, self._context, self.totals.failure)

    def _explained(self, blocks: Iterable[Rows]) -> Iterator[Attributions]:
        for block in self._explainer.stream(blocks):
            self._done += len(block) // self._explainer.target.count
            self._has_failed |= block.passed is not None and not block.passed.all()
            self._report(0)
            yield block
