"""Which picture fits some scores or examples, and the rows that it is drawn from."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.example_scores import ExampleScores
from nexplain_cli.core.results.summary import nothing_explained
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError
from nexplain_cli.render.lines import FEATURES_SHOWN, MOST_WATERFALLS, singly
from nexplain_cli.render.plots import features, images
from nexplain_cli.render.plots.canvas import MOST_LINES
from nexplain_cli.render.plots.examples import Panel, Panels
from nexplain_cli.render.plots.groups import groups_figure, pairs_figure
from nexplain_cli.render.question import how
from nexplain_cli.render.tables.examples import meaning_of
from nexplain_cli.render.views import views_for, views_of

MOST_ROWS, MOST_SCORES = 2000, 4_000_000


class Sample:
    """Keeps every row while they are few; then every second, every fourth and so on."""

    def __init__(self, first: Attributions | None = None) -> None:
        self._blocks: list[tuple[Attributions, Array]] = []  # Each comes with its rows' places in the whole run.
        self._seen, self._stride = 0, 1
        if first is not None:
            self.add(first)

    def add(self, block: Attributions) -> None:
        if not len(block):
            return
        block = replace(block, interactions=None, interaction_errors=None)  # their picture needs only totals
        places = self._seen + np.unique(block.rows, return_inverse=True)[1]
        self._seen = int(places.max()) + 1
        self._blocks.append(self._thinned(block, places))
        most = max(images.MOST_IMAGES, min(MOST_ROWS, MOST_SCORES // (block.scores[places == places[0]].size or 1)))
        while self._seen > most * self._stride:
            self._stride *= 2
            self._blocks = [self._thinned(self.rows, np.concatenate([places for _, places in self._blocks]))]

    def _thinned(self, block: Attributions, places: Array) -> tuple[Attributions, Array]:
        return block.take(kept := places % self._stride == 0), places[kept]

    @property
    def rows(self) -> Attributions:
        return Attributions.join([block for block, _ in self._blocks])


def attribution_figure(
    sample: Sample, totals: Totals, top: int | None, summary: bool, kind: str | None = None
) -> Figure:
    """`kind` is one of `PLOTS`; without it, the model and the number of rows decide."""
    if not totals.count:
        raise nothing_explained(totals)
    top, kept = min(top or FEATURES_SHOWN, MOST_LINES), sample.rows
    metadata, summary = totals.metadata, summary or totals.metadata.pooled
    about = f"{how(metadata)}." + " Completeness FAILED." * bool(totals.failures)
    about += " The integral is approximate." * bool(totals.integral_error)
    if kind is not None:
        return _of_kind(kind, kept, totals, top, about)
    if "interactions" in metadata.settings:
        return pairs_figure(totals, top, about)
    if totals.groups and totals.names:
        return groups_figure(totals, top, about)
    return views_of(metadata).figure(kept, totals, top, summary, about)


def _of_kind(kind: str, kept: Attributions, totals: Totals, top: int, about: str) -> Figure:
    if kind == "bar":
        return features.ranked_bars(totals, top, about)
    if views_of(totals.metadata).by_part or totals.metadata.pooled:
        raise InputError(
            f'a {kind} needs each row\'s scores by feature, which this result lacks. Use "bar", or no kind.'
        )
    if kind == "beeswarm" and totals.count > totals.row_count:
        raise InputError("a beeswarm shows one target. Take one, as in result[result.targets == NAME].")
    if kind == "beeswarm":
        return features.beeswarm(kept, totals, top, about)
    if totals.count > MOST_WATERFALLS:
        raise InputError(f"waterfalls show up to {MOST_WATERFALLS} explanations. Take one, as in result[0].")
    return features.waterfalls(singly(kept), totals, top, about)


def example_figure(
    found: ExampleScores,
    count: int,
    queries: Iterable[Rows],
    train: RowStore,
    schema: Schema,
    classes_of: Callable[[Array], Sequence[str] | None],
) -> Figure:
    """`found` holds the first few of the `count` rows of `queries`."""
    views = views_for(schema)
    most_rows, most = views.most_examples
    records = list(found.take(slice(most if found.against_itself else most_rows)).records())
    if found.against_itself:
        panels = [Panel(records, train.numbered(found.rows[:most]).values)]
    else:
        panels = []
        for record, query in zip(records, (row for rows in queries for row in rows.values), strict=False):
            examples = record["examples"][:most]
            values = train.numbered(np.array([example["row"] for example in examples])).values
            panels.append(Panel([record, *examples], np.vstack([query, values])))
    title = f"Training rows {'to look into' if found.against_itself else 'behind the result'}, by {found.method}"
    title += f" (the first {len(records)} of {count:,} rows)" if len(records) < count else ""
    return views.examples(Panels(panels, schema, classes_of, next(iter(train)).values, title, meaning_of(found)))
