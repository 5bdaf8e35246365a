"""Shapley values of S ↦ g(x on S, x̄ elsewhere): enumerated, or sampled in pairs of opposite orders."""

import math
from functools import cache

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.walks import output_of
from nexplain_cli.methods.blocks import blocks_for, chunks
from nexplain_cli.methods.features.interactions import along_order, beside_scores, pair_weights
from nexplain_cli.methods.features.problem import Estimate, Method, Pairs, Problem, Setting
from nexplain_cli.methods.features.sampling import draws_per_baseline, sampled

MOST_ENUMERATED = 14
LEAST_AT_ONCE = 256  # coalitions of one pair
SECONDS_PER_ROW = 60.0  # of arithmetic by default, for the parts of a text or an image


def _is_enumerated(setting: Setting) -> bool:
    count = setting.partition.count
    return count <= MOST_ENUMERATED and 2**count <= affordable_passes(setting)


def affordable_passes(setting: Setting) -> float:
    return SECONDS_PER_ROW / setting.network.seconds_per_row if setting.has_parts else math.inf


def _default_samples(setting: Setting) -> int | None:
    pairs = affordable_passes(setting) / (2 * max(1, setting.partition.count))
    return None if _is_enumerated(setting) else int(np.clip(pairs, 2, 128))


def _shapley(problem: Problem) -> Estimate:
    return _enumerated(problem) if _is_enumerated(problem.setting) else _sampled(problem)


def feature_steps(setting: Setting, moves: Array, features: Array) -> Array:
    """What each feature alone moves at the cut: (pairs, features, units)."""
    alone = moves[:, None, :] * (setting.partition.owners == features[:, None])
    return setting.cut.push(alone.reshape(-1, moves.shape[1])).reshape(len(moves), len(features), -1)


@cache
def _coalitions(count: int, dtype: type) -> tuple[Array, Array]:
    """Every coalition, bit n for feature n, with a last column of ones; and its worth's weight in each score."""
    members = (np.arange(2**count)[:, None] >> np.arange(count)) & 1
    by_others = np.array([1 / (count * math.comb(count - 1, size)) for size in range(count)])
    weights = (2 * members - 1) * by_others[members.sum(axis=1, keepdims=True) - members]
    return np.column_stack([members, np.ones(len(members))]).astype(dtype), weights


def _enumerated(problem: Problem) -> Estimate:
    setting, rest = problem.setting, problem.setting.cut.rest
    count, targets = setting.partition.count, len(problem.seeds)
    members, weights = _coalitions(count, setting.dtype)

    def score(pairs: Pairs) -> Array:
        steps = np.concatenate([feature_steps(setting, pairs.moves, np.arange(count)), pairs.starts[:, None]], axis=1)
        seeds = problem.seeds[:, pairs.rows].transpose(1, 0, 2)
        worth = np.empty((len(steps), targets, len(members)))
        for part in chunks(len(members), len(steps) * rest.row_cost, 2 * blocks_for(rest)):
            points = setting.landed(members[part] @ steps, pairs.starts[:, None], problem.inputs[pairs.rows, None])
            points = points.reshape(-1, rest.input_size)
            outputs = output_of(rest, points, problem.aux_inputs.take(pairs.rows.repeat(len(members[part]))))
            worth[..., part] = seeds @ outputs.reshape(len(steps), -1, rest.output_size).transpose(0, 2, 1)
            problem.pulse()
        # A feature that moves nothing scores exactly nothing.
        gains, moved = worth - worth[..., :1], np.asarray(steps[:, None, :-1].any(axis=3))
        scores = gains @ weights * moved
        if setting.interactions:
            both = (moved[..., None] & moved[..., None, :]).reshape(*moved.shape[:2], -1)
            scores = beside_scores(scores, gains @ pair_weights(count) * both)
        return scores.transpose(1, 0, 2)

    # Coalitions run in parts, so several pairs can share the work around them.
    per_pair = min(len(members), LEAST_AT_ONCE) * rest.row_cost
    per_pair += len(members) * targets + count * setting.network.input_size
    return Estimate(problem.averaged(per_pair, score))


def _sampled(problem: Problem) -> Estimate:
    setting, rest = problem.setting, problem.setting.cut.rest

    def gains(row: int, steps: Array, start: Array, orders: Array) -> Array:
        """What each feature adds in its turn: (targets, orders, features)."""
        worth = np.empty((len(problem.seeds), len(orders), len(steps) + 1))
        worth[..., 0] = problem.seeds[:, row] @ output_of(rest, start, problem.aux_inputs_for(row, 1)).T
        for some in chunks(len(orders), len(steps) * rest.row_cost, blocks_for(rest)):
            reached = start
            for turns in chunks(len(steps), rest.row_cost, blocks_for(rest)):
                points = steps[orders[some, turns]]
                points[:, 0] += reached
                reached = np.cumsum(points, axis=1, out=points)[:, -1]
                points = setting.landed(points, start, problem.inputs[row])
                outputs = output_of(
                    rest, points.reshape(-1, rest.input_size), problem.aux_inputs_for(row, points[..., 0].size)
                )
                worth[:, some, 1:][..., turns] = (problem.seeds[:, row] @ outputs.T).reshape(-1, *points.shape[:2])
                problem.pulse()
        return np.take_along_axis(np.diff(worth), np.argsort(orders)[None], axis=2)

    def pairs_of(row: int, steps: Array, start: Array, orders: Array) -> Array:
        """(targets, orders, features, features)"""

        def worth(coalitions: Array) -> Array:
            points = (
                setting.landed(start + coalitions[part].astype(steps.dtype) @ steps, start, problem.inputs[row])
                for part in chunks(len(coalitions), rest.row_cost)
            )
            outputs = (output_of(rest, some, problem.aux_inputs_for(row, len(some))) for some in points)
            return np.hstack([problem.seeds[:, row] @ each.T for each in outputs])

        return np.stack([along_order(worth, order) for order in orders], axis=1)

    def draw(row: int, baselines: Array, count: int, generator: np.random.Generator) -> Array:
        scores = np.zeros((len(problem.seeds), len(baselines), count, setting.partition.count))
        pairs = np.zeros((*scores.shape, scores.shape[-1] * setting.interactions))
        for index, baseline in enumerate(baselines):
            moves = (problem.inputs[row] - baseline)[None]
            # A feature equal to its baseline adds exactly nothing, wherever it comes.
            if len(moved := np.flatnonzero(setting.partition.gather(abs(moves)))):
                parts = chunks(len(moved), setting.cut.front.row_cost)
                steps = np.concatenate([feature_steps(setting, moves, moved[part])[0] for part in parts])
                orders = generator.permuted(np.tile(np.arange(len(moved)), (count, 1)), axis=1)
                walk = row, steps, setting.cut.at(baseline[None]), np.concatenate([orders, orders[:, ::-1]])
                scores[:, index][..., moved] = _with_opposites(gains(*walk))
                if setting.interactions:
                    pairs[:, index][..., moved[:, None], moved] = _with_opposites(pairs_of(*walk))
        return beside_scores(scores, pairs) if setting.interactions else scores

    return sampled(problem, draw, 4 * setting.width)


def _with_opposites(by_order: Array) -> Array:
    forward_orders, opposites = np.split(by_order, 2, axis=1)
    return (forward_orders + opposites) / 2


def _passes(setting: Setting, samples: int) -> float:
    count = setting.partition.count
    coalitions = 2**count if _is_enumerated(setting) else 2 * setting.width * draws_per_baseline(setting, samples)
    return len(setting.baselines) * (
        count + coalitions * setting.cut.rest.seconds_per_row / setting.network.seconds_per_row
    )


SHAPLEY = Method(_shapley, True, _passes, _default_samples)
