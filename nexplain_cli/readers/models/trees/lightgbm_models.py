"""LightGBM's boosters and estimators."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nexplain_cli.core.trees import LEAF, Tree
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, import_extra
from nexplain_cli.readers.models.trees.fitted import UNNAMED, Fitted, link_of, set_bits

LINKS = {
    "identity": (
        "regression", "regression_l1", "huber", "fair", "quantile", "mape", "lambdarank", "rank_xendcg", "custom",
    ),
    "sigmoid": ("binary", "cross_entropy", "multiclassova"),
    "softmax": ("multiclass",),
    "exp": ("poisson", "gamma", "tweedie"),
    "softplus": ("cross_entropy_lambda",),
}  # fmt: skip
ZERO = float(np.float32(1e-35))  # LightGBM takes any smaller number for zero.
IS_CATEGORY, DEFAULT_LEFT, ZERO_IS_GAP, NAN_IS_GAP = 1, 2, 4, 8  # the bits of a split's decision_type


@dataclass(eq=False, kw_only=True)
class LightGBM(Fitted):
    booster: Any
    factor: float  # from its raw score to the margin: the sigmoid's slope, over the rounds of a forest
    zero_is_gap: list[int]  # the columns where it is
    own_codes: dict[int, Array] = field(default_factory=dict)  # of the categories that it was given as numbers

    def margin(self, data: Any) -> Array:
        return self.factor * self.booster.predict(data, raw_score=True, verbose=-1)

    def columns(self, data: Any) -> Array:
        cells = self.coded(data)
        cells[abs(cells) <= ZERO] = 0
        cells[:, self.zero_is_gap] = np.where(cells[:, self.zero_is_gap] == 0, np.nan, cells[:, self.zero_is_gap])
        return cells

    def data_of(self, codes: Array) -> Array:
        for place, own in self.own_codes.items():
            codes[:, place] = np.append(own, np.nan)[np.nan_to_num(codes[:, place], nan=-1).astype(np.intp)]
        return codes


def from_bytes(content: bytes) -> Fitted:
    if b"\nend of parameters" not in content:  # LightGBM would read on, without the names of the levels.
        raise ValueError("it ends too soon")
    text = content.decode()
    return _fitted(import_extra("lightgbm", "trees").Booster(model_str=text), text, None)


def from_live(given: Any) -> Fitted:
    """The text holds the rounds that `predict` uses, which after early stopping end at the best."""
    booster = getattr(given, "booster_", given)
    return _fitted(booster, booster.model_to_string(), getattr(given, "classes_", None))


def _fitted(booster: Any, text: str, classes: Any) -> Fitted:
    start, *sections = re.split(r"\nTree=\d+\n", text.partition("\nend of trees")[0])
    header, *saved = (dict(line.partition("=")[::2] for line in each.split("\n")) for each in (start, *sections))
    objective, outputs = header.get("objective", "custom"), int(header["num_tree_per_iteration"])
    width = int(header["max_feature_idx"]) + 1
    in_leaves = (int(column) for each in saved for column in each.get("leaf_features", "").split())
    if outputs != int(header["num_class"]) or not all(0 <= column < width for column in in_leaves):
        raise ValueError("its counts disagree")
    link = link_of(re.sub(r" \w+:\S+", "", objective).strip(), LINKS)
    factor = float(slope[1]) if (slope := re.search(r"sigmoid:(\S+)", objective)) else 1.0
    factor /= max(1, len(saved) // outputs) if "average_output" in header else 1
    if classes is None and objective.startswith(("binary", "multi")):
        classes = range(max(2, outputs))
    trees, zero_is_gap = [], set[int]()
    for number, each in enumerate(saved):
        tree, zeros = _tree(each, number % outputs, factor)
        trees.append(tree)
        zero_is_gap.update(zeros.tolist())
    names, ranges = header["feature_names"].split(" "), header["feature_infos"].split(" ")
    codes = {n: sorted({*map(int, each.split(":"))} - {-1}) for n, each in enumerate(ranges) if each[0] not in "[n"}
    levels = _placed(booster.pandas_categorical or [], ranges, codes, text)
    own_codes = {} if levels is None else {place: own for place, own in codes.items() if place not in levels}
    fitted = LightGBM(
        booster=booster,
        factor=factor,
        zero_is_gap=sorted(zero_is_gap),
        own_codes={place: np.array(own, float) for place, own in own_codes.items()},
        width=width,
        names=None if names == [f"Column_{n}" for n in range(len(names))] else names,
        spaces_lost=True,
        trees=trees,
        outputs=outputs,
        link=link,
        classes=classes if link in ("sigmoid", "softmax") else None,
        levels=own_codes | (levels or {}),
        assumptions=(UNNAMED,) * (levels is None),
    )
    if any(each.get("is_linear") == "1" for each in saved):
        fitted.trees = ()
    return fitted


def _tree(saved: dict[str, str], output: int, factor: float) -> tuple[Tree, Array]:
    """Returns the tree with its leaves after its splits, and the columns in which it takes zero for a gap."""

    def read(key: str, kind: type = int) -> Array:
        return np.array(saved.get(key, "").split(), kind)

    kinds, columns, thresholds = read("decision_type"), read("split_feature"), read("threshold", float)
    leaves, is_category = factor * read("leaf_value", float), kinds & IS_CATEGORY > 0
    children = np.array([read("left_child"), read("right_child")])
    if int(saved["num_leaves"]) != len(kinds) + 1 or (children >= len(kinds)).any():
        raise ValueError("its nodes form no tree")
    left, right = np.where(children < 0, len(kinds) + ~children, children)
    # A split that knows of no gap takes one for zero, and a category sends it right.
    gaps_go_left = np.where(kinds & (ZERO_IS_GAP | NAN_IS_GAP), kinds & DEFAULT_LEFT > 0, thresholds >= 0)
    sets = np.split(read("cat_threshold"), read("cat_boundaries")[1:-1])
    levels = {node: set_bits(sets[int(thresholds[node])]) for node in np.flatnonzero(is_category).tolist()}
    of_splits = left, right, columns, thresholds, gaps_go_left & ~is_category
    of_nodes = [np.append(each, np.full(len(leaves), LEAF).astype(each.dtype)) for each in of_splits]
    tree = Tree(output, *of_nodes, np.append(np.zeros(len(kinds)), leaves), levels)  # type: ignore[call-arg,arg-type]
    return tree, columns[(kinds & ZERO_IS_GAP > 0) & ~is_category]


def _placed(
    lists: list[list[Any]], ranges: list[str], codes: dict[int, list[int]], text: str
) -> dict[int, list[Any]] | None:
    """Returns pandas' levels by column, or None if they fit in several ways. LightGBM stores them only in order."""
    named = re.search(r"^\[categorical_feature: ([\d,]+)\]", text, re.MULTILINE)
    declared = sorted({*codes, *map(int, named[1].split(",") if named else ())})

    def fits(place: int, levels: list[Any]) -> bool:
        if place in declared:
            return max(codes.get(place, [0])) < len(levels)
        return ranges[place] == (f"[0:{len(levels) - 1}]" if len(levels) > 1 else "none")  # It is an ordered one.

    def first_fits(places: Iterable[int], each: list[list[Any]]) -> list[int | None]:
        left = iter(places)
        return [next((place for place in left if fits(place, levels)), None) for levels in each]

    for places in (declared, range(len(ranges))):
        forward, backward = first_fits(places, lists), first_fits(reversed(places), lists[::-1])[::-1]
        if forward == backward and None not in forward:
            return {place: levels for place, levels in zip(forward, lists, strict=True) if place is not None}
    if not all(isinstance(level, str) for levels in lists for level in levels):
        raise InputError(
            "it does not say which columns are its categories, and their levels could be taken for codes. "
            "Fit it with all of them, and no other column, in `categorical_feature`."
        )
    return None
