"""XGBoost's boosters and estimators."""

import json
import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from nexplain_cli.core.trees import LEAF, Tree
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, import_extra
from nexplain_cli.readers.models.trees.fitted import UNNAMED, Fitted, link_of
from nexplain_cli.readers.tables.frames import is_sparse

LINKS = {
    "identity": (
        "reg:squarederror", "reg:squaredlogerror", "reg:pseudohubererror", "reg:absoluteerror", "reg:quantileerror",
        "binary:logitraw", "rank:pairwise", "rank:ndcg", "rank:map",
    ),
    "sigmoid": ("binary:logistic", "reg:logistic"),
    "softmax": ("multi:softprob", "multi:softmax"),
    "exp": ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"),
}  # fmt: skip
# Releases before 3.4 count the letters of a level's name as bytes. This finds their number in JSON and in UBJSON.
CUTS_NAMES = rb'"version":\s*\[\s*3,\s*[1-3],|version\[#L\0{7}\x03i\x03i[\x01-\x03]'


@dataclass(eq=False, kw_only=True)
class XGBoost(Fitted):
    booster: Any
    rounds: int
    missing: float

    def margin(self, data: Any) -> Array:
        rounds = 0, self.rounds
        return self.booster.inplace_predict(data, iteration_range=rounds, predict_type="margin", missing=self.missing)

    def columns(self, data: Any) -> Array:
        cells = self.coded(data).astype(np.float32)
        is_gap = cells == np.float32(self.missing)
        if is_sparse(data):  # What a sparse matrix leaves out is a gap to XGBoost, and not a zero.
            is_left_out = np.ones(cells.shape, bool)
            is_left_out[data.tocoo().coords] = False
            is_gap |= is_left_out
        return np.where(is_gap, np.nan, cells.astype(float))


def from_bytes(content: bytes) -> Fitted:
    """A file predicts as the object that saved it did: only an estimator stops at its best round."""
    booster = import_extra("xgboost", "trees").Booster(model_file=bytearray(content))
    if b"weight_drop" in content and b"weight_drop" not in booster.save_raw():
        raise ValueError("this release would ignore the weights that dart gave its trees")
    return _fitted(booster, None, np.nan, "scikit_learn" in booster.attributes(), content)


def from_live(given: Any) -> Fitted:
    if not hasattr(given, "get_booster"):
        return _fitted(given, None, np.nan, False)
    missing = np.nan if given.missing is None else given.missing
    return _fitted(given.get_booster(), getattr(given, "classes_", None), missing, True)


def _fitted(booster: Any, classes: Any, missing: float, stops_at_best: bool, file: bytes = b"") -> Fitted:
    saved = bytes(booster.save_raw("json"))
    cuts_names = bool(re.search(CUTS_NAMES, (file or saved)[-200:]))
    learner, rounds = json.loads(saved)["learner"], booster.num_boosted_rounds()
    sizes, outer = learner["learner_model_param"], learner["gradient_booster"]
    if outer["name"] == "gblinear":
        raise InputError("its booster is gblinear, which has no trees.")
    forest, objective = outer.get("gbtree", outer)["model"], learner["objective"]["name"]
    link, outputs = link_of(objective, LINKS), max(int(sizes["num_class"]), int(sizes["num_target"]))
    if classes is None and objective.startswith(("binary", "multi")):
        classes = range(outputs if link == "softmax" else 2)
    assumptions = []
    if (best := int(learner["attributes"].get("best_iteration", rounds - 1)) + 1) < rounds:
        used = f"its best {best:,} of" if stops_at_best else f"not only its best {best:,}, but all"
        assumptions.append(f"Using {used} {rounds:,} rounds, as its own predict does.")
        rounds = best if stops_at_best else rounds
    if (starts := forest["iteration_indptr"]) != sorted(starts) or starts[0]:
        raise ValueError("its rounds are out of order")
    count = starts[rounds]
    weights = outer.get("weight_drop") or forest.get("weight_drop") or [1.0] * count
    trees = [_tree(forest["trees"][n], forest["tree_info"][n], weights[n]) for n in range(count)]
    stored = dict(enumerate(forest.get("cats", {}).get("enc", ())))
    places = [place for place, kind in enumerate(learner["feature_types"]) if kind == "c"]
    levels = {place: own for place in places if (own := _levels(stored.get(place), cuts_names))}
    fitted = XGBoost(
        booster=booster,
        rounds=rounds,
        missing=missing,
        width=int(sizes["num_feature"]),
        names=learner["feature_names"] or None,
        trees=trees,
        outputs=outputs,
        link=link,
        classes=None if link == "identity" else _of_labels(classes, link, outputs),
        levels=levels,
        takes_unseen=False,
        precision=4,
        assumptions=(*assumptions, *[UNNAMED] * (len(levels) < len(places))),
    )
    if any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in forest["trees"]):
        fitted.trees = ()
    return fitted


def _of_labels(classes: Any, link: str, outputs: int) -> Any:
    """Returns no class for several sigmoids, which are labels."""
    return () if classes is not None and link == "sigmoid" and outputs > 1 else classes


def _tree(saved: dict[str, Any], output: int, weight: float) -> Tree:
    left, right, columns = (np.array(saved[key]) for key in ("left_children", "right_children", "split_indices"))
    numbers, gaps_go_left = np.array(saved["split_conditions"], np.float32), np.array(saved["default_left"], bool)
    spans = zip(saved["categories_nodes"], saved["categories_segments"], saved["categories_sizes"], strict=True)
    levels = {node: np.array(saved["categories"][start : start + size]) for node, start, size in spans}
    # XGBoost sends the listed levels right, and a number left only if it is below the threshold.
    turned = [node for node in levels if left[node] != LEAF]
    left[turned], right[turned], gaps_go_left[turned] = right[turned], left[turned], ~gaps_go_left[turned]
    thresholds = np.nextafter(numbers.astype(float), -np.inf)
    return Tree(output, left, right, columns, thresholds, gaps_go_left, weight * numbers.astype(float), levels)


def _levels(stored: dict[str, Any] | None, cuts_names: bool) -> list[Any]:
    if stored is None or "offsets" not in stored:
        return stored["values"] if stored else []
    text = bytes(byte % 256 for byte in stored["values"])
    if cuts_names and not text.isascii():
        return []
    return [text[start:stop].decode() for start, stop in pairwise(stored["offsets"])]
