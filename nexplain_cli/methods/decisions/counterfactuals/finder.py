"""Counterfactuals for blocks of rows: search, prove, round, and check."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from nexplain_cli.core.diagnostics import Diagnostic, merge_warnings
from nexplain_cli.core.model import Model
from nexplain_cli.core.recourse import Recourse
from nexplain_cli.core.results.counterfactuals import Answer, Cell, Change, RowAnswers
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows, in_blocks
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.walks import forward
from nexplain_cli.errors import InputError
from nexplain_cli.methods.blocks import BLOCK_VALUES, rows_at_once
from nexplain_cli.methods.decisions.counterfactuals.boundary import tidied
from nexplain_cli.methods.decisions.counterfactuals.features import mutable_features
from nexplain_cli.methods.decisions.counterfactuals.goals import goal_of
from nexplain_cli.methods.decisions.counterfactuals.proof import Proof, prove
from nexplain_cli.methods.decisions.counterfactuals.search import RANDOM_POINTS, search, values_per_row
from nexplain_cli.methods.decisions.counterfactuals.space import Space
from nexplain_cli.methods.decisions.counterfactuals.ties import Ties
from nexplain_cli.methods.decisions.one_hot import OneHots
from nexplain_cli.methods.plausibility import input_warnings
from nexplain_cli.options.commands import CounterfactualOptions

ROWS_PROVED_AT_ONCE = 8  # so that progress shows


class CounterfactualFinder:
    def __init__(
        self,
        model: Model,
        reference: RowStore,
        is_training: bool,
        options: CounterfactualOptions,
        asked: Recourse,
    ) -> None:
        """The `reference` rows give scales, ranges and ties. What is `asked` adds to the model's own constraints."""
        model.medium.require_free_columns("counterfactuals are for tables")
        self._model, self._options, self._goal = model, options, goal_of(model.head, options.to, options.target)
        values = np.vstack([rows.values for rows in reference])
        one_hots = OneHots(model.schema, [values])
        self._ties, rules = Ties(model.schema, one_hots, values), (model.recourse, asked)
        self.features = mutable_features(model.schema, values, one_hots, self._ties, rules, is_training)
        others = {"max_changes": options.max_changes, "tied": [factor.name for factor in self._ties.factors]}
        self.constraints = model.recourse.plus(asked).to_record() | {key: each for key, each in others.items() if each}
        self._examples = values[:: max(1, 2 * len(values) // RANDOM_POINTS)]
        self.count = options.count or 1
        self.warnings: tuple[Diagnostic, ...] = ()  # of what has been given so far
        self.pulse: Callable[[], None] = lambda: None  # called before each of the search's passes

    def stream(self, blocks: Iterable[Rows]) -> Iterator[list[RowAnswers]]:
        levels = sum(len(feature.options) for feature in self.features if feature.options is not None)
        size = max(1, BLOCK_VALUES // values_per_row(len(self._model.features), levels))
        # A black box has no solver to wait for, and each call of it has a fixed cost.
        if self._options.proof_seconds and not self._model.is_black_box:
            size = min(size, ROWS_PROVED_AT_ONCE)
        return map(self.answers, in_blocks(blocks, size))

    def answers(self, rows: Rows) -> list[RowAnswers]:
        trace = self._model.run(self._goal.network, rows)
        self.warnings = merge_warnings([*self.warnings, *input_warnings(self._model, rows, trace)])
        space = Space(self.features, self._ties, self._options.max_changes, rows, self._goal, self._outputs)
        now = self._goal.outcomes(trace.output, space.units)
        is_met = self._goal.margins(trace.output, space.units) >= 0
        answers = [[Answer({}, 0.0, *outcome)] if met else [] for outcome, met in zip(now, is_met, strict=True)]
        proofs = [Proof(0.0, "the row itself")] * len(rows)
        waiting = np.flatnonzero(~is_met)
        while len(waiting) and len(space.earlier) < self.count:
            found = dict(zip(*search(space, waiting, self._examples)[::-1], strict=True))
            for row in () if space.earlier else waiting.tolist():
                proofs[row], point = prove(self._model.medium, space, row, found.get(row), self._options.proof_seconds)
                found |= {} if point is None else {row: point}
            waiting = np.array(list(found), np.intp)
            points = tidied(space, np.reshape(list(found.values()), (len(found), len(self.features))), waiting)
            for row, answer in self._checked(space, points, waiting):
                answers[row].append(answer)
            space.earlier.append(np.zeros(space.original.shape, bool))
            space.earlier[-1][waiting] = points != space.original[waiting]
        results = []
        for n, (number, own) in enumerate(zip(rows.numbers.tolist(), answers, strict=True)):
            own.sort(key=lambda answer: answer.distance)
            name, goal = None if rows.ids is None else rows.ids[n], self._goal.words(space.units[n])
            verdict = proofs[n].verdict(own[0].distance if own else np.inf)
            results.append(RowAnswers(number, name, goal, now[n], tuple(own), *verdict))
        return results

    def _outputs(self, rows: Rows) -> Array:
        blocks = rows.split(rows_at_once(self._goal.network, self._model.medium.row_cost))
        return np.concatenate(list(map(self._block_outputs, blocks)))

    def _block_outputs(self, rows: Rows) -> Array:
        """Returns the outputs, with NaN for a row that the preprocessing refuses, as a logarithm does 0."""
        self.pulse()
        network, medium = self._goal.network, self._model.medium
        try:
            return forward(network, *medium.encode(rows)).output
        except InputError:
            kept, outputs = medium.are_defined(rows), np.full((len(rows), network.output_size), np.nan)
            if kept.any():
                outputs[kept] = forward(network, *medium.encode(Rows(rows.numbers[kept], rows.values[kept]))).output
            return outputs

    def _checked(self, space: Space, points: Array, owners: Array) -> Iterator[tuple[int, Answer]]:
        """Yields the answers that keep every constraint, and meet the goal in a fresh pass on their values."""
        if not len(points):
            return
        rows, units = space.changed_rows(points, owners), space.units[owners]
        outputs = self._model.run(self._goal.network, rows).output
        is_valid = (self._goal.margins(outputs, units) >= 0) & space.allows(points, owners)
        is_valid &= (space.snapped_points(points, owners) == points).all(axis=1)
        distances, outcomes = space.distances(points, owners).tolist(), self._goal.outcomes(outputs, units)
        for n in np.flatnonzero(is_valid):
            before, after = space.rows.values[owners[n]], rows.values[n]
            columns = np.flatnonzero((before != after) & ~np.isnan(after)).tolist()
            changes = {
                self._model.features[column]: Change(self._cell(column, before), self._cell(column, after))
                for column in columns
            }
            yield owners[n], Answer(changes, distances[n], *outcomes[n])

    def _cell(self, column: int, values: Array) -> Cell:
        cell = self._model.schema.written(column, float(values[column]))
        return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53 else cell
