"""Which picture fits a run of `contrib` or `feature-importance`, and the rows that it is drawn from."""

from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.errors import InputError
from nexplain_cli.render.photographs import has_boxes
from nexplain_cli.render.plots import images, many_rows, one_row, words
from nexplain_cli.render.plots.canvas import MOST_LINES
from nexplain_cli.render.plots.groups import groups_figure
from nexplain_cli.render.plots.pairs import pairs_figure
from nexplain_cli.render.plots.photographs import patch_maps
from nexplain_cli.render.plots.series import series_figure
from nexplain_cli.render.question import how
from nexplain_cli.render.tables.waterfall import FEATURES_SHOWN

MOST_ROWS, MOST_SCORES = 2000, 4_000_000
MOST_WATERFALLS = 3


class Sample:
    """Every row while they are few; then every second, every fourth and so on."""

    def __init__(self) -> None:
        self._blocks: list[Attributions] = []
        self._places: list[np.ndarray] = []
        self._seen, self._stride = 0, 1

    def add(self, block: Attributions) -> None:
        block = replace(block, interactions=None, interaction_errors=None)  # their picture needs only totals
        places = self._seen + np.unique(block.rows, return_inverse=True)[1]
        self._seen = int(places.max()) + 1
        self._blocks.append(block.take(places % self._stride == 0))
        self._places.append(places[places % self._stride == 0])
        most = max(images.MOST_IMAGES, min(MOST_ROWS, MOST_SCORES // (block.scores[places == places[0]].size or 1)))
        if self._seen > most * self._stride:
            while self._seen > most * self._stride:
                self._stride *= 2
            places = np.concatenate(self._places)
            self._blocks, self._places = (
                [self.rows.take(places % self._stride == 0)],
                [places[places % self._stride == 0]],
            )

    @property
    def rows(self) -> Attributions:
        return Attributions.join(self._blocks)


def attribution_figure(
    sample: Sample, totals: Totals, top: int | None, summary: bool, kind: str | None = None
) -> Figure:
    """`kind` is one of `PLOTS`; without it, the model and the number of rows decide."""
    top, kept = min(top or FEATURES_SHOWN, MOST_LINES), sample.rows
    metadata, summary = totals.metadata, summary or totals.metadata.pooled
    one_target = totals.count == totals.row_count
    about = f"{how(metadata)}." + " Completeness FAILED." * bool(totals.failures)
    about += " The integral is approximate." * bool(totals.integral_error)
    if kind is not None:
        return _of_kind(kind, kept, totals, top, about)
    if "interactions" in metadata.settings:
        return pairs_figure(totals, top, about)
    if totals.groups and totals.names:
        return groups_figure(totals, top, about)
    if metadata.schema.kind == "text" and not summary and totals.row_count <= words.MOST_TEXTS:
        return words.coloured_texts(kept.take(slice(words.MOST_TEXTS)), totals, about)
    if over_time := series_figure(kept, totals, summary, about):
        return over_time
    rows = [kept.take(kept.rows == row) for row in np.unique(kept.rows)[: images.MOST_IMAGES]]
    if has_boxes(kept) and kept.inputs.size:  # a saved result has no pixels
        return images.mean_heat_maps(totals, about) if summary else patch_maps(rows, totals, about)
    if metadata.has_parts:
        return many_rows.ranked_bars(totals, top, about)
    if metadata.schema.image and len(metadata.schema.reported) == len(metadata.schema.owners):
        return images.mean_heat_maps(totals, about) if summary else images.heat_maps(rows, totals, about)
    if not summary and totals.row_count <= (MOST_WATERFALLS if one_target else 1):
        return one_row.waterfalls(rows, totals, top, about) if one_target else one_row.side_by_side(rows[0], top, about)
    if one_target and not summary:
        return many_rows.beeswarm(kept, totals, top, about)
    return many_rows.ranked_bars(totals, top, about)


def _of_kind(kind: str, kept: Attributions, totals: Totals, top: int, about: str) -> Figure:
    if kind == "bar":
        return many_rows.ranked_bars(totals, top, about)
    if totals.metadata.has_parts or totals.metadata.pooled:
        raise InputError(
            f'a {kind} needs each row\'s scores by feature, which this result lacks. Use "bar", or no kind.'
        )
    if kind == "beeswarm" and totals.count > totals.row_count:
        raise InputError("a beeswarm shows one target. Take one, as in result[result.targets == NAME].")
    if kind == "beeswarm":
        return many_rows.beeswarm(kept, totals, top, about)
    if totals.count > MOST_WATERFALLS:
        raise InputError(f"waterfalls show up to {MOST_WATERFALLS} explanations. Take one, as in result[0].")
    return one_row.waterfalls([kept.take(slice(n, n + 1)) for n in range(len(kept))], totals, top, about)
