"""The names that options share with other packages. Help imports this, so it imports nothing heavy."""

# A test ties these names to the registries in `methods`. The first of each list is the default.
AGAINST_BASELINE = (
    "integrated-gradients", "deeplift", "shapley", "gradient-shap", "occlusion", "saliency", "input-x-gradient",
)  # fmt: skip
EXAMPLE_METHODS = ("knn", "simplex", "influence", "leave-one-out", "tracin", "margin")
FEATURE_METHODS = (*AGAINST_BASELINE, "cam", "grad-cam", "permutation")
SCORING_FEATURES = (*AGAINST_BASELINE, "cam", "grad-cam", "contrib")  # row by row
EVALUATED_METHODS = (*SCORING_FEATURES, *EXAMPLE_METHODS)
REPORT_METHODS = ("integrated-gradients", "deeplift", "shapley", "cam")  # those whose scores add up
EXTENSIONS = {
    ".csv": "csv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
}
PICTURES = (".png", ".svg", ".pdf")
SIMILARITIES = ("cosine", "dot", "euclidean", "manhattan")  # as sentence-transformers names them
TASKS = (
    "classifier", "autoencoder", "multilabel", "regression", "encoder",
    "segmentation", "per-step", "token-classification", "question-answering",
)  # fmt: skip
PLOTS = ("waterfall", "beeswarm", "bar")
BASELINES = ("zero", "mean", "delete", "mask", "pad", "blur", "black")
HEADS = "heads"  # `at` takes it in place of a layer's name.
PARTS = ("word", "token", "sentence", "patch", "pixel", "step", "variable")
