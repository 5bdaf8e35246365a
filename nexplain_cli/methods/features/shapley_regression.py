"""The values of `shapley`, estimated by a fit: a smaller error from as many passes."""

from collections.abc import Iterator

import numpy as np

from nexplain_cli import limits
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.walks import output_of
from nexplain_cli.errors import InputError, option
from nexplain_cli.methods.blocks import blocks_for, chunks
from nexplain_cli.methods.features.coalition_fit import design_for, fitted
from nexplain_cli.methods.features.problem import Estimate, Method, Problem, Setting
from nexplain_cli.methods.features.shapley import affordable_passes, feature_steps

USUAL_PAIRS, LEAST_PAIRS_PER_FEATURE = 1024, 3
FIT_SECONDS = 3e-8  # for each pair and feature


def _default_samples(setting: Setting) -> int:
    return max(2, int(min(USUAL_PAIRS + setting.partition.count, affordable_passes(setting) / 2)))


def _pairs(count: int, samples: int) -> int:
    pairs = min(max(samples, LEAST_PAIRS_PER_FEATURE * count), 2 ** max(0, count - 1) - 1)
    if count > limits.FITTED_FEATURES or pairs * count > limits.FITTED_CELLS:
        raise InputError(
            f"shapley-regression takes at most {limits.FITTED_FEATURES} features, and {limits.FITTED_CELLS:,} samples "
            f"times features, not {count:,} and {pairs * count:,}. Use {option('method', 'shapley')}."
        )
    return pairs


def _regression(problem: Problem) -> Estimate:
    scores, errors = np.zeros((2, len(problem.seeds), len(problem.inputs), problem.setting.partition.count))
    for row in range(len(problem.inputs)):
        # A feature that moves nothing stays out of the fit, and scores exactly nothing.
        overlaps = np.asarray(sum(_overlaps(steps) for _, steps in _steps(problem, row)))
        moved = np.flatnonzero(overlaps.diagonal())
        if len(moved) == 1:
            scores[:, row, moved] = _gaps(problem, row, moved, np.ones((1, 1), bool))
        elif len(moved):
            design = design_for(len(moved), _pairs(len(moved), problem.samples), problem.setting.seed)
            gaps = _gaps(problem, row, moved, np.vstack([np.ones(len(moved), bool), design.members]))
            fit = fitted(design, gaps[:, 1:], gaps[:, 0], overlaps[np.ix_(moved, moved)])
            scores[:, row, moved], errors[:, row, moved] = fit
    return Estimate(scores, errors)


def _steps(problem: Problem, row: int) -> Iterator[tuple[Array, Array]]:
    """For each baseline, its value at the cut and what each feature moves there."""
    setting, features = problem.setting, np.arange(problem.setting.partition.count)
    for baselines in setting.baselines.blocks(64):
        for start, moves in zip(setting.cut.at(baselines), problem.inputs[row] - baselines, strict=True):
            parts = chunks(len(features), setting.cut.front.row_cost)
            yield start, np.concatenate([feature_steps(setting, moves[None], features[part])[0] for part in parts])


def _overlaps(steps: Array) -> Array:
    """Relative to the largest step, so that no square overflows. A feature that moves at all has more than zero."""
    scaled = np.nan_to_num(steps.astype(float) / abs(steps).max())
    return scaled @ scaled.T + np.diag(steps.any(axis=1) * 1e-300)


def _gaps(problem: Problem, row: int, moved: Array, members: Array) -> Array:
    """Each coalition's worth less its complement's, in the mean over baselines: (targets, coalitions)."""
    rest = problem.setting.cut.rest
    both: Array = np.vstack([members, ~members]).astype(problem.setting.dtype)
    worth = np.zeros((len(problem.seeds), len(both)))
    for start, steps in _steps(problem, row):
        steps = steps[moved]
        for part in chunks(len(both), rest.row_cost, blocks_for(rest)):
            points = problem.setting.landed(both[part] @ steps + start, start, problem.inputs[row])
            worth[:, part] += (
                problem.seeds[:, row] @ output_of(rest, points, problem.aux_inputs_for(row, len(points))).T
            )
            problem.pulse()
    return (worth[:, : len(members)] - worth[:, len(members) :]) / len(problem.setting.baselines)


def _passes(setting: Setting, samples: int) -> float:
    count, seconds = setting.partition.count, setting.network.seconds_per_row
    pairs = _pairs(count, samples)
    each = 2 * count + 2 * (pairs + 1) * setting.cut.rest.seconds_per_row / seconds
    return len(setting.baselines) * each + FIT_SECONDS * pairs * count / seconds


SHAPLEY_REGRESSION = Method(_regression, True, _passes, _default_samples)
