"""What options accept. `--help` imports this, so it imports nothing heavy."""

import sys

from nexplain_cli.errors import InputError

# Each method's name, and where it is under `methods.features` or `methods.examples`. The first is the default.
AGAINST_BASELINE = {
    "integrated-gradients": "integrated_gradients:INTEGRATED_GRADIENTS",
    "deeplift": "deeplift:DEEPLIFT",
    "shapley": "shapley:SHAPLEY",
    "shapley-regression": "shapley_regression:SHAPLEY_REGRESSION",
    "gradient-shap": "gradient_shap:GRADIENT_SHAP",
    "occlusion": "occlusion:OCCLUSION",
    "saliency": "gradients:SALIENCY",
    "input-x-gradient": "gradients:INPUT_X_GRADIENT",
}
EXAMPLE_METHODS = {
    "knn": "representation.knn:Knn",
    "simplex": "representation.simplex:Simplex",
    "influence": "loss.influence:Influence",
    "leave-one-out": "loss.leave_one_out:LeaveOneOut",
    "tracin": "loss.tracin:TracIn",
    "margin": "loss.influence:Margin",
}
FEATURE_METHODS = (*AGAINST_BASELINE, "grad-cam", "permutation")
SCORING_FEATURES = (*AGAINST_BASELINE, "grad-cam", "contrib")  # row by row
EVALUATED_METHODS = (*SCORING_FEATURES, *EXAMPLE_METHODS)
REPORT_METHODS = ("integrated-gradients", "deeplift", "shapley")  # those whose scores add up
DEPENDENCE_METHODS = ("pdp", "ale")
CHECK_FORMATS = ("table", "json", "markdown")
EXTENSIONS = {
    ".csv": "csv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
}
PICTURES = (".png", ".svg", ".pdf")
PLOTS = ("waterfall", "beeswarm", "bar")
WORDS = {
    "layout": ("in-out", "out-in"),
    "task": ("classifier", "autoencoder", "multilabel", "regression", "encoder"),
    "dtype": ("float64", "float32"),
    "decimal": (".", ","),
    "baseline": ("zero", "mean", "mask", "pad", "blur", "black"),  # or a file
    "parts": ("word", "token", "patch", "pixel", "step", "variable"),
    "pixels": ("0-1", "0-255", "imagenet", "caffe"),
    "bias": ("separate", "absorb"),
    "space": ("logit", "probability"),
    "kernel": ("inverse-square", "rbf", "cosine"),
    "loss": ("mse", "cross-entropy", "mae", "elbo", "contrastive"),
    "parameters": ("all", "encoder", "last", "head"),
    "solver": ("auto", "exact", "ekfac", "cg"),
    "order": ("magnitude", "helpful", "harmful"),
}
DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}


def delimiter_of(text: str) -> str:
    mark = DELIMITER_NAMES.get(text.lower(), text)
    if len(mark) != 1 or mark in '"\r\n\0':
        raise InputError("give one character, or 'tab' or 'space'.")
    return mark


def damping_of(text: str) -> float | str:
    try:
        return "auto" if text.strip().lower() == "auto" else float(text)
    except ValueError:
        raise InputError("give a number above 0, or 'auto'.") from None


def top_of(text: str) -> int:
    if text.strip().lower() == "all":
        return sys.maxsize
    if not (text.strip().isdecimal() and len(text) < 16 and int(text)):
        raise InputError("give a number from 1, or 'all'.")
    return int(text)
