"""`max_share`: a feature's part of the scores, taken so that a rare level or word cannot hide it."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from nexplain_cli.checks.evidence import Evidence
from nexplain_cli.checks.explanation_rules import Judge, name_finder
from nexplain_cli.checks.words import require_read
from nexplain_cli.core.names import loose
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.directions import known_inputs, part_values
from nexplain_cli.core.results.findings import Verdict
from nexplain_cli.core.results.groups import FEWEST_ROWS
from nexplain_cli.core.results.metadata import Metadata
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.core.rows import by_group
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, counted, quoted
from nexplain_cli.methods.decisions.one_hot import OneHot, OneHots, level_places


class Levels:
    """Keeps the totals within each level of a feature, for as long as its values look like levels.

    Where the feature is one of some `dummies`, it takes the scores of them all, as their category would.
    """

    def __init__(self, metadata: Metadata, feature: str, dummies: OneHot | None) -> None:
        self._metadata, self._feature, schema = metadata, feature, metadata.schema
        self._columns = dummies.columns if dummies else [] if metadata.has_parts else dict(schema.members)[feature]
        self._summed = [schema.reported.index(schema.columns[n]) for n in dummies.columns] if dummies else []
        # Several columns have levels only if they are one-hot, and one number only if it has two values.
        self._is_category = len(self._columns) > 1 or bool({*schema.categories, *schema.indices} & {*self._columns})
        self.totals: dict[str, Totals] | None = {}
        self.unknown: Counter[int] = Counter()  # by column, the explanations with a gap or an unseen level

    def add(self, block: Attributions) -> None:
        if (cells := self._cells(block)) is None:
            self.totals = None
            return
        self.unknown.update(np.nonzero(np.isnan(cells))[1].tolist())
        known = np.flatnonzero(np.isfinite(cells).all(axis=1))
        levels = level_places(cells[known]) if cells.shape[1] > 1 else cells[known, 0] + 0.0
        if self.totals is None:
            return
        if np.isnan(levels).any() or not (self._is_category or len({*self.totals, *levels.tolist()}) <= 2):
            self.totals = None
            return
        if self._summed:
            scores = block.scores.copy()
            scores[:, self._summed] = 0
            scores[:, self._summed[0]] = block.scores[:, self._summed].sum(axis=1)
            block = replace(block, scores=scores)
        for level, places in by_group(levels):
            self.totals.setdefault(level, Totals(self._metadata)).add(block.take(known[places]))

    def _cells(self, block: Attributions) -> Array | None:
        """Returns a line for each explanation: the feature's values, 1 for a word, or infinity if it lacks the part."""
        if block.row_parts is None:
            return known_inputs(block)[:, self._columns]
        cells, are_words = np.full((len(block), 1), np.inf), block.metadata.schema.open_vocabulary
        spelling = str.casefold if are_words else loose
        for place, parts in enumerate(block.row_parts):
            values = np.ones(len(parts)) if are_words else part_values(block, place)
            if values is None:
                return None
            if (wanted := spelling(self._feature)) in (names := [spelling(part.name) for part in parts]):
                cells[place] = values[names.index(wanted)]
        return cells


def max_share(evidence: Evidence, feature: str, limit: float, one_hots: Callable[[], OneHots]) -> Judge:
    metadata = evidence.metadata
    dummies = None if metadata.has_parts or metadata.by_unit else _dummies(metadata.schema, one_hots(), feature)
    find = name_finder(evidence, metadata.schema.columns[dummies.columns[0]] if dummies else feature)
    levels = evidence.watch(Levels(metadata, feature if metadata.has_parts else find(), dummies))
    if is_word := metadata.schema.open_vocabulary and metadata.has_parts:
        require_read(evidence.model, evidence.rows, feature)

    def run() -> Verdict:
        scored = find()
        name = dummies.name if dummies else scored
        evidence.require_scores()
        if 2 * max(levels.unknown.values(), default=0) > evidence.totals.count:
            raise InputError(
                f"{quoted(name)} is filled in or unseen in most rows, which is no evidence. Give rows that have it."
            )
        if levels.totals is None:
            judged, within = [evidence.totals], ""
        elif is_word:
            judged = list(levels.totals.values())
            within = f" in the {counted(judged[0].row_count, 'text')} with it"
        else:
            judged = [each for each in levels.totals.values() if each.row_count >= FEWEST_ROWS]
            if len(judged) < 2:
                raise InputError(
                    f"{quoted(name)} has {'only one value' if judged else 'no value'} with {FEWEST_ROWS} rows or more, "
                    "which is no evidence. Give more rows."
                )
            rare = len(levels.totals) - len(judged)
            within = f", as the mean of {len(judged):,} levels" + f" ({rare:,} too rare to count)" * bool(rare)
        shares = np.mean([_shares(each, scored) for each in judged], axis=0)
        share, target = float(shares.max()), evidence.totals.rankings()[shares.argmax()][0]["target"]
        passed, message = share <= limit, f"{name} has {share:.1%} of the scores for {target}{within}"
        details = {"feature": name, "target": target}
        return Verdict(passed, share, limit, "share", message, features=[name][passed:], details=details)

    return run


def _dummies(schema: Schema, one_hots: OneHots, feature: str) -> OneHot | None:
    """Returns the category of dummy columns that this column or prefix belongs to, if each has a score of its own."""
    with suppress(InputError):  # The ranking's own lookup says better what is wrong with a name.
        columns = one_hots.find(feature)[1]
        if (found := one_hots.by_column.get(columns[0])) and {*columns} <= {*found.columns}:
            return found if {schema.columns[n] for n in found.columns} <= {*schema.reported} else None
    return None


def _shares(totals: Totals, name: str) -> list[float]:
    """Returns the feature's share for each target."""
    return [entry["share"] for entry in totals.summary() if entry["feature"] == name]
