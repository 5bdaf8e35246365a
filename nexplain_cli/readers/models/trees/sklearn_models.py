"""scikit-learn's trees, forests and gradient boosting."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nexplain_cli.core.trees import LEAF, Tree
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, import_extra
from nexplain_cli.readers.models.trees.fitted import Fitted, set_bits


@dataclass(eq=False, kw_only=True)
class Estimator(Fitted):
    estimator: Any
    factor: float = 1.0  # from its decision function to the log-odds

    def margin(self, data: Any) -> Array:
        if self.link is None:
            return self.estimator.predict_proba(data)
        if self.classes is not None:
            return self.factor * self.estimator.decision_function(data)
        return np.log(self.estimator.predict(data)) if self.link == "exp" else self.estimator.predict(data)

    def columns(self, data: Any) -> Array:
        if not hasattr(self.estimator, "_predictors"):
            return self.coded(data).astype(np.float32).astype(float)
        return self.estimator._preprocess_X(data, reset=False)  # It encodes the categories, and moves them first.

    def data_of(self, codes: Array) -> Any:
        if self.names is None and not self.levels:
            return codes
        frame = import_extra("pandas", "trees").DataFrame(codes)
        for place, levels in self.levels.items():
            frame[place] = np.array([*levels, np.nan], object)[np.nan_to_num(codes[:, place], nan=-1).astype(np.intp)]
        return frame.to_numpy() if self.names is None else frame.set_axis(self.names, axis=1)


def from_live(given: Any) -> Fitted:
    classes, link, factor, levels = getattr(given, "classes_", None), "identity", 1.0, {}
    if classes is not None and getattr(given, "n_outputs_", 1) > 1:
        raise InputError("it predicts several classes for a row. Give a function of one output's probabilities.")
    if is_boosted := hasattr(given, "n_trees_per_iteration_"):
        outputs = given.n_trees_per_iteration_
        link = "exp" if given.loss in ("poisson", "gamma") else link
        link = link if classes is None else "sigmoid" if outputs == 1 else "softmax"
        factor = 2.0 if given.loss == "exponential" else 1.0
    if hasattr(given, "_predictors"):
        trees = [_of_histograms(each, output) for some in given._predictors for output, each in enumerate(some)]
        if given.is_categorical_ is not None:
            known = given._preprocessor.named_transformers_["encoder"].categories_
            for place, own in zip(np.flatnonzero(given.is_categorical_).tolist(), known, strict=True):
                levels[place] = [level for level in own.tolist() if level == level]
    elif is_boosted:
        rate = factor * given.learning_rate
        trees = [_tree(each.tree_, n, 0, rate) for some in given.estimators_ for n, each in enumerate(some)]
        trees = trees if given.init in (None, "zero") else []  # It may start from any other model.
    else:
        members, outputs = getattr(given, "estimators_", [given]), given.n_outputs_ if classes is None else len(classes)
        trees = [_tree(each.tree_, n, n, 1 / len(members)) for each in members for n in range(outputs)]
    names = getattr(given, "feature_names_in_", None)
    return Estimator(
        estimator=given,
        factor=factor,
        width=given.n_features_in_,
        names=None if names is None else list(names),
        trees=trees,
        outputs=outputs,
        link=link if is_boosted or classes is None else None,
        classes=classes,
        levels=levels,
        takes_gaps=given.__sklearn_tags__().input_tags.allow_nan,
    )


def _tree(own: Any, output: int, place: int, factor: float) -> Tree:
    values, gaps_go_left = factor * own.value.reshape(own.node_count, -1)[:, place], own.missing_go_to_left > 0
    return Tree(output, own.children_left, own.children_right, own.feature, own.threshold, gaps_go_left, values)


def _of_histograms(predictor: Any, output: int) -> Tree:
    nodes, sets = predictor.nodes, predictor.raw_left_cat_bitsets
    of_categories = np.flatnonzero(nodes["is_categorical"]).tolist()
    levels = {node: set_bits(sets[nodes["bitset_idx"][node]]) for node in of_categories}
    left, right = (np.where(nodes["is_leaf"], LEAF, nodes[side].astype(np.intp)) for side in ("left", "right"))
    gaps_go_left = nodes["missing_go_to_left"] > 0
    return Tree(output, left, right, nodes["feature_idx"], nodes["num_threshold"], gaps_go_left, nodes["value"], levels)
