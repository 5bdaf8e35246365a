"""Synthetic flats to let, as listings come: some cells are empty, and later ones name a new district."""

from typing import Any, NamedTuple

import numpy as np
from training import Array

COLUMNS = ["district", "area", "age", "floor", "heating"]
PREMIUMS = {
    "centre": 0.35, "harbour": 0.22, "old town": 0.28, "campus": 0.05, "park": 0.12,
    "station": -0.08, "mills": -0.2, "airport": -0.3,
}  # fmt: skip
DISTRICTS, NEW_DISTRICT = list(PREMIUMS), "new quay"
HEATING = ["gas", "electric", "heat pump"]
FILL = {"age": 40, "floor": 2, "heating": "gas"}
FACTOR, OFFSET = [2.5, 0.04, 0.5, 1, 1, 1], [-10.5, -1.6, -1, 0, 0, 0]  # for log(area), age, floor and the heatings


class Flats(NamedTuple):
    values: Array  # a level is its place, the new district is one past the others, and a gap is NaN
    rent: Array

    @classmethod
    def drawn(cls, count: int, seed: int, new_share: float = 0) -> "Flats":
        random = np.random.default_rng(seed)
        district = np.where(random.random(count) < new_share, len(DISTRICTS), random.integers(0, len(DISTRICTS), count))
        area, age = random.lognormal(4.2, 0.4, count).round(), random.integers(0, 90, count)
        floor, heating = random.poisson(2.5, count), random.choice(3, count, p=[0.55, 0.25, 0.2])
        level = np.array([*PREMIUMS.values(), 0.1])[district] + np.array([0, -0.07, 0.08])[heating]
        level += 0.8 * np.log(area / 67) - 0.004 * (age - 40) + 0.025 * (floor - 2) + random.normal(0, 0.06, count)
        values = np.column_stack([district, area, age, floor, heating])
        values[random.random(values.shape) < [0, 0, 0.12, 0.06, 0.05]] = np.nan
        return cls(values, (900 * np.exp(level)).round())

    def inputs(self, seed: int) -> Array:
        """For training. A few districts are hidden, so that the embedding learns its last row, for new ones."""
        district, area, age, floor, heating = self.values.T
        hidden = np.random.default_rng(seed).random(len(district)) < 0.05
        numbers = [np.log(area), np.nan_to_num(age, nan=FILL["age"]), np.nan_to_num(floor, nan=FILL["floor"])]
        kinds = np.eye(3)[np.nan_to_num(heating, nan=HEATING.index(FILL["heating"])).astype(int)]
        scaled = np.column_stack([*numbers, kinds]) * FACTOR + OFFSET
        return np.column_stack([np.where(hidden, len(DISTRICTS), district), scaled])

    def table(self) -> list[list[Any]]:
        levels = [[*DISTRICTS, NEW_DISTRICT], None, None, None, HEATING, None]
        return [
            [
                "" if np.isnan(cell) else names[int(cell)] if names else cell
                for cell, names in zip(row, levels, strict=True)
            ]
            for row in np.column_stack([self.values, self.rent])
        ]
