"""Shapley values of S ↦ g(x on S, x̄ elsewhere): enumerated, fitted to sampled coalitions, or taken along orders.

Interactions follow SHAP's convention: half the index on each side, and rows that sum to the values.
"""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from nexplain_cli import limits
from nexplain_cli.core.model import Model
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import arithmetic_seconds
from nexplain_cli.engine.walks import output_of
from nexplain_cli.errors import InputError, option
from nexplain_cli.methods.blocks import BLOCK_VALUES, blocks_for, chunks
from nexplain_cli.methods.cost import Meter
from nexplain_cli.methods.explainer import References, Scored
from nexplain_cli.methods.features import coalition_fit
from nexplain_cli.methods.features.against_baseline import AgainstBaseline, Pairs, Problem, Setting
from nexplain_cli.options.commands import FeatureImportanceOptions

MOST_ENUMERATED = 14
FITTED_SAMPLES, ORDERS = 32, 128  # These defaults have about the same error.
LEAST_AT_ONCE = 256  # coalitions of one pair
SECONDS_PER_ROW = 60.0  # of arithmetic by default, for the parts of a text or an image


class Shapley(AgainstBaseline):
    """A sample is a coalition and its complement for each feature, whether they are fitted or lie along an order."""

    name, options, needs, complete = "shapley", ("seed", "interactions"), ("baseline",), True

    def __init__(self, model: Model, request: FeatureImportanceOptions, references: References) -> None:
        super().__init__(model, request, references)
        if request.interactions and self.partition.count > limits.INTERACTING_FEATURES:
            raise InputError(
                f"{option('interactions')} takes at most {limits.INTERACTING_FEATURES} features, not "
                f"{self.partition.count:,}. Give 'groups' in the model file.",
                "interactions",
            )

    def default_samples(self, setting: Setting) -> int:
        count = setting.partition.count
        passes = SECONDS_PER_ROW / setting.network.seconds_per_row if setting.has_parts else math.inf
        if self.references.is_averaged:  # Errors then cancel, so all the baselines together get the passes of one.
            passes = min(passes, 2**MOST_ENUMERATED / len(setting.baselines))
        if count <= MOST_ENUMERATED and 2**count <= passes:
            return 0
        most = FITTED_SAMPLES if _can_be_fitted(setting, FITTED_SAMPLES) else ORDERS
        return int(np.clip(passes / (2 * max(1, count)), 2, most))

    def seconds(self, setting: Setting, samples: int) -> float:
        count = setting.partition.count
        coalitions = 2 * setting.width * setting.draws_per_baseline(samples) if samples else 2**count
        fitting = coalition_fit.multiplications(count, samples) if _can_be_fitted(setting, samples) else 0
        passes = count * setting.prefix.front.seconds_per_row + coalitions * setting.prefix.rest.seconds_per_row
        return passes + arithmetic_seconds(fitting)

    def estimate(self, problem: Problem) -> Scored:
        setting, count = problem.setting, problem.setting.partition.count
        if _can_be_fitted(setting, problem.samples):
            return _fitted(problem)
        scores, errors = _along_orders(problem) if problem.samples else (_enumerated(problem), None)
        if not setting.interactions:
            return Scored(scores, errors)
        shape = (*scores.shape[:2], count, count)
        scored = Scored(scores[..., :count], interactions=scores[..., count:].reshape(shape))
        if errors is None:
            return scored
        return scored._replace(errors=errors[..., :count], interaction_errors=errors[..., count:].reshape(shape))


def _can_be_fitted(setting: Setting, samples: int) -> bool:
    """A fit would take every coalition against every baseline, where orders share the baselines out among them."""
    is_plain = len(setting.baselines) == 1 and not setting.interactions
    return is_plain and coalition_fit.can_fit(setting.partition.count, samples)


def _feature_steps(setting: Setting, moves: Array, features: Array) -> Array:
    """Returns what each feature alone moves after the prefix, as (pairs, features, units)."""
    alone = moves[:, None, :] * (setting.partition.owners == features[:, None])
    return setting.prefix.jvp(alone.reshape(-1, moves.shape[1])).reshape(len(moves), len(features), -1)


class _Game:
    """One row against some baselines. A feature that moves nothing stays out of it, and scores exactly nothing."""

    def __init__(self, problem: Problem, row: int, baselines: Array) -> None:
        setting, moves = problem.setting, problem.inputs[row] - baselines
        self._problem, self._row, self._rest = problem, row, setting.prefix.rest
        self._starts = setting.prefix.at(baselines)[:, None]
        self.players = np.flatnonzero(setting.partition.gather(abs(moves)).any(axis=0))
        self.steps: Array = np.empty((len(moves), len(self.players), self._rest.input_size), setting.dtype)
        for part in chunks(len(self.players), len(moves) * setting.prefix.front.row_cost):
            self.steps[:, part] = _feature_steps(setting, moves, self.players[part])

    def _worth_at(self, points: Array) -> Array:
        """Returns (seeds, baselines × points), for (baselines, points, units)."""
        problem, row = self._problem, self._row
        points = problem.setting.landed(points, self._starts, problem.inputs[row]).reshape(-1, points.shape[2])
        return problem.seeds[:, row] @ output_of(self._rest, points, problem.aux_inputs_for(row, len(points))).T

    def worth(self, coalitions: Array, meter: Meter) -> Array:
        """Returns (seeds, coalitions) against a single baseline, for truth values of (coalitions, players)."""
        parts = meter.over(chunks(len(coalitions), self._rest.row_cost, blocks_for(self._rest)))
        members = coalitions.astype(self.steps.dtype)
        return np.hstack([self._worth_at(members[part] @ self.steps + self._starts) for part in parts], dtype=float)

    def gains(self, orders: Array, meter: Meter) -> Array:
        """Returns what each player adds in its turn, as (seeds, baselines, orders, players)."""
        rest, (baselines, number, count) = self._rest, orders.shape
        worth = np.empty((len(self._problem.seeds), baselines, number, count + 1))
        worth[..., 0] = self._worth_at(self._starts)[..., None]
        for some in chunks(number, baselines * count * rest.row_cost, blocks_for(rest)):
            reached = self._starts
            for turns in chunks(count, baselines * rest.row_cost, blocks_for(rest)):
                points = self.steps[np.arange(baselines)[:, None, None], orders[:, some, turns]]
                for turn in np.moveaxis(points, 2, 0):  # cumsum is several times slower along a middle axis.
                    turn += reached
                    reached = turn
                found = self._worth_at(points.reshape(baselines, -1, rest.input_size))
                worth[:, :, some, 1:][..., turns] = found.reshape(-1, *points.shape[:3])
                meter.advance(found.shape[1] / orders.size)
        return np.take_along_axis(np.diff(worth), np.argsort(orders)[None], axis=3)


def _fitted(problem: Problem) -> Scored:
    setting = problem.setting
    scores, errors = np.zeros((2, *problem.seeds.shape[:2], setting.partition.count))
    baseline = next(setting.baselines.blocks(1))
    for row in range(len(problem.inputs)):
        game = _Game(problem, row, baseline)
        # A feature that the first layer ignores would only collect the fit's noise.
        is_heard = game.steps[0].any(axis=1)
        game.players, game.steps = game.players[is_heard], game.steps[:, is_heard]
        if count := len(game.players):
            worth = partial(game.worth, meter=problem.meter.part(1 / len(problem.inputs)))
            found = coalition_fit.shapley_values(worth, count, problem.samples * count, setting.seed, game.steps[0])
            scores[:, row, game.players], errors[:, row, game.players] = found
    return Scored(scores, errors)


def _along_orders(problem: Problem) -> tuple[Array, Array]:
    setting, rest = problem.setting, problem.setting.prefix.rest

    def draw(row: int, baselines: Array, count: int, generator: np.random.Generator, whole: Meter) -> Array:
        scores = np.zeros((len(problem.seeds), len(baselines), count, setting.partition.count))
        pairs = np.zeros((*scores.shape, scores.shape[-1] * setting.interactions))
        # Baselines share a pass where their orders fit in one.
        per_baseline = BLOCK_VALUES if setting.interactions else 2 * count * setting.partition.count * rest.row_cost
        for some in chunks(len(baselines), per_baseline):
            game, meter = _Game(problem, row, baselines[some]), whole.part(len(baselines[some]) / len(baselines))
            if not len(players := game.players):
                continue
            orders = generator.permuted(np.tile(np.arange(len(players)), (len(game.steps), count, 1)), axis=2)
            orders = np.concatenate([orders, orders[..., ::-1]], axis=1)
            gains = game.gains(orders, meter.part(setting.partition.count / setting.width))
            scores[:, some][..., players] = _with_opposites(gains)
            if setting.interactions:
                worth = partial(game.worth, meter=meter.part(0))
                found = np.stack([_interactions_along(worth, order) for order in meter.over(orders[0])], axis=1)
                pairs[:, some][..., players[:, None], players] = _with_opposites(found[:, None])
        return _beside_scores(scores, pairs) if setting.interactions else scores

    return problem.sampled(draw, 4 * setting.width)


def _with_opposites(by_order: Array) -> Array:
    forward_orders, opposites = np.split(by_order, 2, axis=2)
    return (forward_orders + opposites) / 2


def _interactions_along(worth: Callable[[Array], Array], order: Array) -> Array:
    """Returns what each player adds in its turn with another present, less without it: (seeds, players, players)."""
    count, turns = len(order), np.argsort(order)
    prefixes = turns < np.arange(count + 1)[:, None]
    toggled = worth((prefixes ^ np.eye(count, dtype=bool)[:, None]).reshape(-1, count)).reshape(-1, count, count + 1)
    effects = (toggled - worth(prefixes)[:, None]) * np.where(prefixes.T, -1, 1)  # of each player, on each prefix
    halves = np.diff(effects)[..., turns] * (1 - np.eye(count)) / 2
    return (halves + halves.mT) / 2


def _beside_scores(scores: Array, pairs: Array) -> Array:
    """Returns the scores and then, along the last axis, their matrix with the diagonal that makes each row add up."""
    count = scores.shape[-1]
    matrix = pairs.reshape(*scores.shape, count)
    matrix = matrix + np.eye(count) * (scores - matrix.sum(axis=-1))[..., None]
    return np.concatenate([scores, matrix.reshape(*scores.shape[:-1], -1)], axis=-1)


def _every_coalition(count: int) -> Array:
    """Returns (coalitions, features), in which bit n of a coalition's number stands for feature n."""
    return (np.arange(2**count)[:, None] >> np.arange(count)) & 1


@cache
def _coalitions(count: int, dtype: type) -> tuple[Array, Array]:
    """Returns every coalition, with a last column of ones, and its worth's weight in each score."""
    members = _every_coalition(count)
    by_others = np.array([1 / (count * math.comb(count - 1, size)) for size in range(count)])
    weights = (2 * members - 1) * by_others[members.sum(axis=1, keepdims=True) - members]
    return np.column_stack([members, np.ones(len(members))]).astype(dtype), weights


@cache
def _pair_weights(count: int) -> Array:
    """Returns the weight of every coalition's worth in each interaction, as (coalitions, features²)."""
    members = _every_coalition(count)
    by_others = np.array([1 / (2 * (count - 1) * math.comb(count - 2, size)) for size in range(count - 1)] + [0.0, 0.0])
    others = members.sum(axis=1)[:, None, None] - members[:, :, None] - members[:, None]
    weights = (2 * members[:, :, None] - 1) * (2 * members[:, None] - 1) * by_others[others]
    return (weights * (1 - np.eye(count))).reshape(len(members), -1)


def _enumerated(problem: Problem) -> Array:
    setting, rest = problem.setting, problem.setting.prefix.rest
    count, targets = setting.partition.count, len(problem.seeds)
    members, weights = _coalitions(count, setting.dtype)

    def score(pairs: Pairs) -> Array:
        steps = np.concatenate([_feature_steps(setting, pairs.moves, np.arange(count)), pairs.starts[:, None]], axis=1)
        seeds = problem.seeds[:, pairs.rows].transpose(1, 0, 2)
        worth = np.empty((len(steps), targets, len(members)))
        for part in pairs.meter.over(chunks(len(members), len(steps) * rest.row_cost, 2 * blocks_for(rest))):
            points = setting.landed(members[part] @ steps, pairs.starts[:, None], problem.inputs[pairs.rows, None])
            points = points.reshape(-1, rest.input_size)
            outputs = output_of(rest, points, problem.aux_inputs.take(pairs.rows.repeat(len(members[part]))))
            worth[..., part] = seeds @ outputs.reshape(len(steps), -1, rest.output_size).transpose(0, 2, 1)
        # A feature that moves nothing scores exactly nothing.
        gains, moved = worth - worth[..., :1], np.asarray(steps[:, None, :-1].any(axis=3))
        scores = gains @ weights * moved
        if setting.interactions:
            both = (moved[..., None] & moved[..., None, :]).reshape(*moved.shape[:2], -1)
            scores = _beside_scores(scores, gains @ _pair_weights(count) * both)
        return scores.transpose(1, 0, 2)

    # Coalitions run in parts, so several pairs can share the work around them.
    per_pair = min(len(members), LEAST_AT_ONCE) * rest.row_cost
    per_pair += len(members) * targets + count * setting.network.input_size
    return problem.averaged(per_pair, score)
