"""Comparing the scores of training rows with what retraining does."""

from typing import Any

import numpy as np
from scipy.stats import rankdata


def in_training_order(found: Any) -> np.ndarray:
    """Returns the scores of a result with `top="all"`, as (queries, training rows)."""
    return np.take_along_axis(found.scores, np.argsort(found.examples, axis=1), axis=1)


def spearman(first: np.ndarray, second: np.ndarray) -> float:
    """The mean over the columns."""
    first, second = (rankdata(each, axis=0) - (len(each) + 1) / 2 for each in (first, second))
    return float(np.mean((first * second).sum(0) / np.sqrt((first**2).sum(0) * (second**2).sum(0))))
