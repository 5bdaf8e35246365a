"""Saliency and input times gradient: one backward pass, and no baseline."""

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.walks import vjp
from nexplain_cli.methods.features.problem import Estimate, Method, Problem


def _gradients(problem: Problem) -> Array:
    return np.stack([vjp(problem.trace, seed) for seed in problem.seeds])


def _saliency(problem: Problem) -> Estimate:
    return Estimate(problem.setting.partition.gather(abs(_gradients(problem))))


def _input_times_gradient(problem: Problem) -> Estimate:
    return Estimate(problem.setting.partition.gather(_gradients(problem) * problem.inputs))


SALIENCY = Method(_saliency, complete=False, passes=lambda *_: 2, uses_baseline=False)
INPUT_X_GRADIENT = SALIENCY._replace(score=_input_times_gradient)
