"""What options accept. The command line's help imports this, so it imports nothing heavy."""

# A test ties these names to the registries in `methods`. The first of each list is the default.
AGAINST_BASELINE = (
    "integrated-gradients", "deeplift", "shapley", "gradient-shap", "occlusion", "saliency", "input-x-gradient",
)  # fmt: skip
EXAMPLE_METHODS = ("knn", "simplex", "influence", "leave-one-out", "tracin", "margin")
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
