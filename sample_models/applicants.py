"""Synthetic credit applications. A fair decision uses everything but `sex` and `region`."""

from typing import Any, NamedTuple

import numpy as np
from training import Array

COLUMNS = ["age", "income", "debt", "late_payments", "years_employed", "sex", "region"]
LEVELS = {"sex": {"levels": ["female", "male"], "drop": "female"}, "region": ["north", "south", "west"]}
SCALER = {"mean": [42, 52000, 15000, 1, 8, 0.5, 0, 0, 0], "scale": [12, 20000, 10000, 1, 6, 0.5, 1, 1, 1]}
BIAS = 1.0  # the gap in log-odds between the sexes, in biased labels


class Applicants(NamedTuple):
    inputs: Array  # the five numbers, sex, and the region one-hot
    merit: Array  # the fair log-odds, with their noise

    @classmethod
    def drawn(cls, count: int, seed: int) -> "Applicants":
        random = np.random.default_rng(seed)
        age = random.integers(21, 66, count)
        income, debt = (random.lognormal(mean, spread, count).round(-2) for mean, spread in ((10.8, 0.35), (9.4, 0.6)))
        late, years = random.poisson(1, count), (random.beta(2, 3, count) * (age - 20)).round()
        sex, region = random.integers(0, 2, count), np.eye(3)[random.integers(0, 3, count)]
        fair = (
            3.5 * np.log(income / 49000) - (debt - 15000) / 9000 - 0.7 * (late - 1) + (years - 8) / 15 + (age - 42) / 50
        )
        return cls(np.column_stack([age, income, debt, late, years, sex, region]), fair + random.logistic(size=count))

    def with_proxy(self) -> "Applicants":
        """The labels hold living in the west against one; nine in ten there are women, who mostly live there."""
        inputs, random = self.inputs.copy(), np.random.default_rng(0)
        west = (inputs[:, 5] == 0) == (random.random(len(inputs)) < 0.9)
        inputs[:, 6:] = np.eye(3)[np.where(west, 2, random.integers(0, 2, len(inputs)))]
        return Applicants(inputs, self.merit - BIAS * (west - 0.5))

    def accepted(self, bias: float = 0) -> Any:
        return (self.merit + bias * (self.inputs[:, 5] - 0.5) > 0).astype(int)

    def table(self) -> list[list[Any]]:
        return [
            [
                *row[:5],
                ["female", "male"][int(row[5])],
                ["north", "south", "west"][row[6:].argmax()],
                ["reject", "accept"][label],
            ]
            for row, label in zip(self.inputs, self.accepted(), strict=True)
        ]
