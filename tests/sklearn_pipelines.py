"""A made-up credit table, and ordinary scikit-learn pipelines for it. Importing this needs scikit-learn and pandas."""

import numpy as np
import pandas as pd
from sklearn import preprocessing as pre
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline as chain

WHOLE, GAPPY, TEXT = ["age", "debt/income"], ["income (k)", "years.employed"], ["home", "grade"]
NUMBERS = WHOLE + GAPPY


def credit(count=300, seed=0):
    """`purpose` and the GAPPY columns have gaps."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.integers(18, 75, count),
            "home": rng.choice(["own", "rent", "with parents"], count),
            "income (k)": rng.lognormal(3.5, 0.5, count).round(1),
            "grade": rng.choice(["A", "A-", "B", "C", "D"], count, p=[0.4, 0.3, 0.22, 0.04, 0.04]),
            "debt/income": rng.normal(0.3, 0.3, count).round(2),
            "years.employed": rng.poisson(3, count).astype(float),
            "term": rng.choice([12, 36, 60], count),
            "purpose": rng.choice(["car", "house", "other"], count),
        }
    )
    risk = 3 * frame["debt/income"] - frame["income (k)"] / 40 + (frame.home == "rent") + rng.normal(0, 0.5, count)
    for name in [*GAPPY, "purpose"]:
        frame[name] = frame[name].mask(rng.random(count) < 0.12)
    return frame, risk.to_numpy()


def columns(*steps, **options):
    return make_column_transformer(*steps, **options)


def filled(*steps, **options):
    return chain(SimpleImputer(strategy="median", **options), *steps), NUMBERS


def hot(names=TEXT, **options):
    return pre.OneHotEncoder(sparse_output=False, **options), names


def network():
    return MLPClassifier((6,), max_iter=40, learning_rate_init=0.02, random_state=0)


def regressor():
    return MLPRegressor(hidden_layer_sizes=(6,), max_iter=40, learning_rate_init=0.02, random_state=0)


def pipelines():
    """By name: the pipeline, and how many classes it tells apart (0 for a regressor)."""
    scaled = filled(pre.StandardScaler())
    usual = columns(scaled, hot(handle_unknown="ignore"))
    commonest = SimpleImputer(strategy="most_frequent")
    named = SimpleImputer(strategy="constant", fill_value="unknown")
    ordinal = pre.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2)
    rare = pre.OrdinalEncoder(min_frequency=30)
    bins = {"n_bins": 4, "quantile_method": "linear"}
    steps = {
        "imputed": ([usual, network()], 2),
        "indicator": ([columns(filled(pre.StandardScaler(), add_indicator=True), hot()), network()], 2),
        "text_imputer": (
            [columns(scaled, (chain(commonest, hot(handle_unknown="ignore")[0]), ["purpose", "home"])), network()],
            3,
        ),
        "text_constant": ([columns(scaled, (chain(named, pre.OrdinalEncoder()), ["purpose"])), regressor()], 0),
        "nan_level": ([columns(scaled, hot(["purpose", "home"])), LogisticRegression()], 2),
        "dropped": ([columns(scaled, hot(drop="first", handle_unknown="ignore")), LogisticRegression()], 3),
        "infrequent": ([columns(scaled, hot(min_frequency=30, handle_unknown="infrequent_if_exist")), network()], 2),
        "rare_levels": ([columns(scaled, hot(max_categories=3)), network()], 2),
        "integer_levels": ([columns(scaled, hot(["term"], handle_unknown="ignore")), regressor()], 0),
        "mixed_levels": ([columns(scaled, hot(["term", "home"])), regressor()], 0),
        "ordinal": ([columns(scaled, (ordinal, [*TEXT, "purpose"])), pre.StandardScaler(), network()], 2),
        "ordinal_rare": ([columns(scaled, (rare, TEXT), (pre.OrdinalEncoder(), ["term"])), network()], 2),
        "target": ([columns(scaled, (pre.TargetEncoder(), [*TEXT, "purpose"])), network()], 2),
        "yeo_johnson": ([columns(filled(pre.PowerTransformer()), hot()), network()], 2),
        "box_cox": ([columns((pre.PowerTransformer("box-cox"), ["age"]), hot()), Ridge()], 0),
        "power_then_imputer": ([columns((chain(pre.PowerTransformer(), SimpleImputer()), GAPPY)), Ridge()], 0),
        "quantile": ([columns(filled(pre.QuantileTransformer(n_quantiles=15)), hot()), network()], 2),
        "quantile_normal": (
            [columns(filled(pre.QuantileTransformer(n_quantiles=15, output_distribution="normal"))), network()],
            2,
        ),
        "bins": ([columns(filled(pre.KBinsDiscretizer(encode="onehot-dense", **bins)), hot()), network()], 2),
        "bins_ordinal": ([columns(filled(pre.KBinsDiscretizer(encode="ordinal", **bins))), regressor()], 0),
        "binarizer": ([columns((pre.Binarizer(threshold=0.3), ["debt/income"]), hot()), LogisticRegression()], 2),
        "scalers": (
            [
                columns(
                    (pre.RobustScaler(), ["age"]), filled(pre.MinMaxScaler(clip=True)), (pre.MaxAbsScaler(), ["term"])
                ),
                network(),
            ],
            3,
        ),
        "polynomial": ([columns(filled(pre.StandardScaler(), pre.PolynomialFeatures(3)), hot()), Ridge()], 0),
        "interactions": (
            [usual, pre.PolynomialFeatures(interaction_only=True, include_bias=False), LogisticRegression()],
            2,
        ),
        "l1": ([usual, pre.Normalizer("l1"), network()], 2),
        "l2": ([usual, pre.Normalizer("l2"), network()], 3),
        "max": ([usual, pre.Normalizer("max"), regressor()], 0),
        "pca": ([usual, PCA(5, whiten=True), network()], 2),
        "selected": ([usual, SelectKBest(k=5), network()], 2),
        "passthrough": (
            [columns(hot([*TEXT, "purpose"]), (SimpleImputer(), GAPPY), remainder="passthrough"), Ridge()],
            0,
        ),
        "used_twice": (
            [
                columns(scaled, hot(["term"]), (pre.StandardScaler(), ["term"]), hot(), (pre.TargetEncoder(), TEXT)),
                regressor(),
            ],
            0,
        ),
        "calibrated": ([usual, CalibratedClassifierCV(network(), cv=2)], 2),
        "calibrated_classes": ([usual, CalibratedClassifierCV(network(), cv=2)], 3),
        "calibrated_linear": ([usual, CalibratedClassifierCV(LogisticRegression(), cv=2, ensemble=False)], 2),
        "calibrated_whole": ([CalibratedClassifierCV(chain(usual, network()), cv=2)], 2),
        "isotonic": ([usual, CalibratedClassifierCV(network(), cv=2, method="isotonic")], 2),
    }
    return {name: (chain(*each), classes) for name, (each, classes) in steps.items()}


def targets(risk, classes):
    names = np.array(["accept", "refer", "reject"])
    return names[np.searchsorted(np.quantile(risk, np.arange(1, classes) / classes), risk)] if classes else risk
