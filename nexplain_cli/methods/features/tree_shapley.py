"""Exact Shapley values of an ensemble of trees, by WOODELF (Nadel and Wettenstein, 2026).

Its own readers take no category, and give each one-hot column a score. So it gets nodes that are named after the
feature that is scored, and that ask our `Tree` which way a row goes.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from types import SimpleNamespace
from typing import Any

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.segments import Partition
from nexplain_cli.core.trees import Ensemble, Tree
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import arithmetic_seconds
from nexplain_cli.errors import import_extra
from nexplain_cli.methods.blocks import BLOCK_VALUES
from nexplain_cli.methods.explainer import References, Scored
from nexplain_cli.methods.features.against_baseline import Problem, Setting
from nexplain_cli.methods.features.shapley import Shapley
from nexplain_cli.methods.targets import OutputSum, UnitTarget
from nexplain_cli.options.commands import FeatureImportanceOptions

LONGEST_PATH = 62  # WOODELF keeps a bit for each feature on the way to a leaf.
MOST_ROWS, BLOCKS = 16_384, 16  # Each block visits every leaf, so blocks are large.
NODES_AT_ONCE = 2000
VALUES_PER_SPLIT = 16  # that a row makes, whatever the number of baselines


class TreeShapley(Shapley):
    """Where the target is no sum of leaves, as a boosted model's probability is not, this is the general method."""

    def __init__(self, model: Model, request: FeatureImportanceOptions, references: References) -> None:
        super().__init__(model, request, references)
        assert model.ensemble is not None
        self._ensemble = ensemble = model.ensemble
        opaque = model.graph.order[0]
        is_sum = (
            self.target.network.output == opaque if ensemble.gives_margin else self.target.quantity == "probability"
        )
        depth = max((len(tree.splits) for tree in ensemble.trees), default=0)
        fits = depth > 0 and min(depth, self.partition.count) <= LONGEST_PATH
        self._is_exact = (
            is_sum and fits and isinstance(self.target, UnitTarget | OutputSum) and not self.setting.has_parts
        )

    def default_samples(self, setting: Setting) -> int:
        return 0 if self._is_exact else super().default_samples(setting)

    def settings(self) -> dict[str, Any]:
        return super().settings() | ({"from_trees": True} if self._is_exact else {})

    def cost(self, partition: Partition) -> float:
        splits = sum(len(tree.left) // 2 for tree in self._ensemble.trees)
        return arithmetic_seconds(0, VALUES_PER_SPLIT * splits) if self._is_exact else super().cost(partition)

    def block_size(self) -> int:
        if not self._is_exact:
            return super().block_size()
        width = self._background.shape[1] + self.scored_network.input_size
        width += self.scored_network.output_size * self.setting.width
        return max(1, min(MOST_ROWS, BLOCKS * BLOCK_VALUES // width))

    @cached_property
    def _baseline_points(self) -> Array:
        return np.concatenate(list(self.setting.baselines.blocks(MOST_ROWS)))

    @cached_property
    def _background(self) -> Array:
        return self._ensemble.columns_of(self._baseline_points)

    def estimate(self, problem: Problem) -> Scored:
        if not self._is_exact:
            return super().estimate(problem)
        sparse, metrics = (import_extra(f"woodelf.{name}", "trees") for name in ("woodelf_sparse", "core.cube_metric"))
        ensemble, count, seeds = self._ensemble, self.partition.count, problem.seeds
        owners = _owners(ensemble, self.partition, np.concatenate([self._baseline_points, problem.inputs]))
        tables = [_table(cells, count) for cells in (ensemble.columns_of(problem.inputs), self._background)]
        scores = np.zeros((*seeds.shape[:2], count))
        pairs = np.zeros((*scores.shape, count * self.setting.interactions))
        wanted = [(scores, metrics.ShapleyValues())]
        wanted += [(pairs, metrics.ShapleyInteractionValues())] * self.setting.interactions
        trees = [tree for tree in ensemble.trees if tree.splits and seeds[..., tree.output].any()]
        for some in problem.meter.over(_batches(trees)):
            forest = SimpleNamespace(trees=[_root(tree, owners) for tree in some])
            forest.max_depth = max(root.depth for root in forest.trees)
            for total, metric in wanted:
                found = sparse.woodelf_sparse(forest, *tables, metric, model_was_loaded=True, verbose=False)
                for features, values in found.items():
                    total[..., *np.atleast_1d(features)] += seeds[..., some[0].output] * values
        if not self.setting.interactions:
            return Scored(scores)
        return Scored(scores, interactions=pairs + np.eye(count) * (scores - pairs.sum(axis=-1))[..., None])


def _owners(ensemble: Ensemble, partition: Partition, points: Array) -> list[int]:
    """Returns the feature behind each column that the trees read. One that is constant here may go to any.

    Each bit of the features' numbers is found at once, by holding the features that lack it.
    """
    owners: Any = 0
    for bit in range(partition.count.bit_length()):
        cells = ensemble.columns_of(np.where(partition.owners >> bit & 1, points, points[0]))
        is_same = (cells == cells[0]) | (np.isnan(cells) & np.isnan(cells[0]))
        owners = owners + (~is_same.all(axis=0) << bit)
    return owners.tolist()


def _batches(trees: list[Tree]) -> Iterator[list[Tree]]:
    """Yields a few trees at a time, which add to the same output."""
    trees = sorted(trees, key=lambda tree: tree.output)
    places = np.cumsum([len(tree.left) for tree in trees]) // NODES_AT_ONCE
    for _, some in groupby(zip(trees, places, strict=True), lambda each: (each[0].output, each[1])):
        yield [tree for tree, _ in some]


def _table(cells: Array, features: int) -> SimpleNamespace:
    """Returns what WOODELF reads of a data frame, with the cells column by column."""
    return SimpleNamespace(index=range(len(cells)), columns=range(features), cells=np.ascontiguousarray(cells.T))


class _Truths(np.ndarray[Any, Any]):
    """An array that stands in for a series of pandas, which would take longer to make than the comparison does."""

    def to_numpy(self) -> Array:
        return np.asarray(self)


def _root(tree: Tree, owners: list[int]) -> Any:
    kind = import_extra("woodelf.core.trees.decision_trees_ensemble", "trees").DecisionTreeNode
    nodes = [kind(None, value, None, None, index=index) for index, value in enumerate(tree.values.tolist())]
    for index in np.concatenate(tree.splits).tolist():
        node, column = nodes[index], tree.columns[index]
        node.feature_name, node.left, node.right = owners[column], nodes[tree.left[index]], nodes[tree.right[index]]
        node.left.parent = node.right.parent = node
        node.shall_go_left = lambda table, _, at=index, own=column: tree.goes_left(at, table.cells[own]).view(_Truths)
    nodes[0].depth = len(tree.splits)
    return nodes[0]
