"""Decision trees in one form, whichever library grew them. That library still makes every prediction."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from functools import cached_property

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.frozen import Frozen

LEAF = -1


class Tree(Frozen):
    """Each array has an entry for every node, and the root is first."""

    output: int  # the one that its leaves add to
    left: Array  # LEAF at a leaf
    right: Array
    columns: Array
    thresholds: Array  # A number up to this goes left.
    gaps_go_left: Array
    values: Array
    levels: Mapping[int, Array] = field(default_factory=dict)  # by node: the codes that go left, at a category

    def goes_left(self, node: int, cells: Array) -> Array:
        """Returns whether each of a column's cells goes left at this node."""
        if node in self.levels:
            return np.where(np.isnan(cells), self.gaps_go_left[node], np.isin(np.floor(cells), self.levels[node]))
        return ~(cells > self.thresholds[node]) if self.gaps_go_left[node] else cells <= self.thresholds[node]

    @cached_property
    def splits(self) -> list[Array]:
        """The nodes that split, at each depth. A ValueError is raised where they form no tree."""
        splits, nodes, unseen = [], np.zeros(1, np.intp), len(self.left)
        while len(nodes):
            if (unseen := unseen - len(nodes)) < 0 or nodes.min() < 0 or nodes.max() >= len(self.left):
                raise ValueError("its nodes form no tree")
            splits.append(nodes := nodes[self.left[nodes] != LEAF])
            nodes = np.concatenate([self.left[nodes], self.right[nodes]])
        return splits[:-1]


class Ensemble(Frozen):
    """A black box whose outputs are a constant plus the leaves of some trees."""

    trees: Sequence[Tree]  # None are listed where its outputs are no such sum over the raw columns.
    columns_of: Callable[[Array], Array]  # from the network's inputs to what the trees read; each depends on one column
    gives_margin: bool  # Otherwise the leaves hold probabilities, as a forest's do.
