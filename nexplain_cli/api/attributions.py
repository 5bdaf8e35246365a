"""What `contrib` and `feature-importance` share once their explainer is made."""

from collections.abc import Iterable, Iterator

from nexplain_cli.api.context.context import Context
from nexplain_cli.api.context.input import Input
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.core.rows import Rows
from nexplain_cli.methods.explainer import Explainer


class Explaining:
    """Ask once, for `stream` or for `collect`."""

    def __init__(self, context: Context, source: Input, explainer: Explainer) -> None:
        self._context, self._explainer = context, explainer
        self._blocks, expected = source.blocks(), source.expected_rows()
        self._done = 0
        self.totals = Totals(explainer.metadata)  # of what `stream` has given so far
        explainer.pulse = lambda: context.progress("rows", self._done, expected)

    def stream(self) -> Iterator[Attributions]:
        for block in self._explained(self._blocks):
            self.totals.add(block)
            yield block

    def collect(self) -> Attributions:
        self._context.check_columns_exist()
        rows = Rows.join(list(self._blocks))
        return Attributions.collect(self._explained([rows]), rows.values)

    def _explained(self, blocks: Iterable[Rows]) -> Iterator[Attributions]:
        for block in self._explainer.stream(blocks):
            self._done += len(block) // self._explainer.target.count
            self._explainer.pulse()
            yield block
