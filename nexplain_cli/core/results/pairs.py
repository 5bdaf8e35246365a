"""Pairs of features, ranked by their interaction over all rows."""

from typing import Any

import numpy as np

from nexplain_cli.core.results.groups import ordered_groups
from nexplain_cli.core.results.totals import Totals


def pair_rankings(totals: Totals) -> list[list[dict[str, Any]]]:
    """One per target, largest first. A share counts both of the pair's cells, out of the whole matrix."""
    if not totals.metadata.settings.get("interactions"):
        return []
    names, rankings = totals.names, []
    firsts, seconds = np.triu_indices(len(names), 1)
    for target, means, sizes in zip(totals.targets, *(totals.pair_sums / totals.row_count), strict=True):
        order, total = np.argsort(-sizes[firsts, seconds], kind="stable"), float(sizes.sum())
        rankings.append(
            [
                {
                    "feature": names[first],
                    "other": names[second],
                    "target": "predicted" if totals.mixed else target,
                    "mean_abs": float(sizes[first, second]),
                    "mean": None if totals.mixed else float(means[first, second]),
                    "share": 2 * float(sizes[first, second]) / total if total else 0.0,
                }
                for first, second in zip(firsts[order], seconds[order], strict=True)
            ]
        )
    return rankings


def pair_summary(totals: Totals) -> list[dict[str, Any]]:
    if totals.groups:
        return [
            {"group": name, **entry} for name, group in ordered_groups(totals).items() for entry in pair_summary(group)
        ]
    return [entry for ranking in pair_rankings(totals) for entry in ranking]
