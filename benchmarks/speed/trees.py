"""Exact Shapley values of 300 trees, beside SHAP's interventional explainer.

    python -m benchmarks trees [--shap-rows N] [--library xgboost|lightgbm]

They explain 10,000 rows against 100.
Both start from the fitted model and a data frame, and are timed in processor seconds. The table has only numbers and
no gaps, which SHAP handles rightly. With --shap-rows, SHAP explains only so many rows, and its time is scaled up.
"""

import argparse
import time

import lightgbm
import numpy as np
import pandas as pd
import shap
import xgboost

import nexplain_cli as nx
from benchmarks.shared.tables import print_header, print_row

ROWS, BACKGROUND, FEATURES, TREES = 10_000, 100, 20, 300
MODELS = {
    "xgboost": lambda: xgboost.XGBClassifier(n_estimators=TREES, max_depth=6, learning_rate=0.05),
    "lightgbm": lambda: lightgbm.LGBMClassifier(n_estimators=TREES, num_leaves=31, learning_rate=0.05, verbose=-1),
}
TITLES = {"xgboost": "XGBoost, of depth 6", "lightgbm": "LightGBM, with 31 leaves"}


def table():
    random = np.random.default_rng(0)
    cells = random.normal(size=(2 * ROWS, FEATURES)).astype(np.float32).astype(float)
    risk = cells @ random.normal(size=FEATURES) / 3 + cells[:, 0] * cells[:, 1] + np.sin(2 * cells[:, 2])
    return pd.DataFrame(cells).add_prefix("x"), risk + random.logistic(size=len(risk)) > 0


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def compare(library, shap_rows):
    frame, labels = table()
    model = MODELS[library]().fit(frame[ROWS:], labels[ROWS:])
    rows, background = frame[:ROWS], frame[-BACKGROUND:]
    ours, our_seconds = timed(lambda: nx.explain(model, rows, baseline=background))
    explainer, setup = timed(lambda: shap.TreeExplainer(model, background, feature_perturbation="interventional"))
    theirs, seconds = timed(lambda: explainer.shap_values(rows[:shap_rows], check_additivity=False))
    their_seconds, difference = setup + seconds * ROWS / shap_rows, abs(ours.scores[:shap_rows] - theirs).max()
    cells = f"{our_seconds:.1f}", f"{their_seconds:.0f}", f"{their_seconds / our_seconds:.0f}×", f"{difference:.0e}"
    print_row(TITLES[library], *cells)
    return ours.passed.all() and difference < 1e-5 and our_seconds <= their_seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shap-rows", type=int, default=ROWS)
    parser.add_argument("--library", choices=MODELS)
    given = parser.parse_args()
    print_header("Model", "Processor seconds", "SHAP's", "Ratio", "Largest difference")
    passed = [compare(library, given.shap_rows) for library in ([given.library] if given.library else MODELS)]
    raise SystemExit(not all(passed))
