"""Steps of a pipeline that skl2onnx spells out in many nodes. Each is rewritten as one node, before translation.

The nodes inside are then never read. They need not be: they divide zero by zero, or search across the rows of a batch.
"""

from collections.abc import Iterator
from typing import Any

from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx.file import OnnxFile

DOMAIN = "sklearn"  # of the nodes that are written here
NO_NETWORKS = {
    "TreeEnsemble": "trees",
    "SVM": "a kernel machine",
    "TopK": "nearest neighbours",
    "Scan": "distances to training rows",
}
Found = dict[str, str]  # for each name in a pattern, the graph's name


def _box_cox(x: Any, power: str) -> Any:
    return "Mul", ("Imputer", ("Div", ("Sub", ("Pow", x, power), "one"), "_")), "_"


# A pattern is a tuple of an operator and its first inputs, or a name: the same value wherever it recurs, but for `_`.
BINS = ("ArgMax", ("Concat", ("Cast", ("Less", "x", "edges")), ("Add", ("Mul", "_", "_"), "_")))
BOX_COX = ("Add", _box_cox("x", "powers"), ("Mul", ("Imputer", ("Log", "x"))))
NEGATIVE = ("Less", "x", ("Sub", "x", "x"))
YEO_JOHNSON = (
    "Add",
    ("Mul", ("Imputer", ("Add", _box_cox(("Add", "x", "one"), "powers"))), ("Cast", ("Not", NEGATIVE))),
    ("Mul", ("Imputer", "_"), ("Cast", NEGATIVE)),
)
SEARCHED = ("Where", ("GreaterOrEqual", "_", ("Gather", "keys")), ("Gather", "values"))
COPY = ("Where", ("Not", ("IsNaN", "x")), "x", "x")
AT_END = ("Flatten", ("Equal", COPY))
QUANTILES = ("Reshape", ("Where", AT_END, "_", ("Where", AT_END, "_", ("Mul", ("Sub", SEARCHED)))), ("Shape", COPY))
SIGMOID = ("Div", "one", ("Add", "_", ("Exp", "z")))
PAIR = ("Concat", ("Sub", "_", "p"), "p")
SHARES = ("Div", ("Add", "p", "_"), ("Add", ("ReduceSum", "p"), ("Mul", ("Cast", ("Not", "_")))))
TERM = ("ReduceProd", ("ArrayFeatureExtractor", "x", "places"))
REWRITES = [
    (BINS, "Bins", ["x", "edges"]),
    (BOX_COX, "BoxCox", ["x", "powers"]),
    (YEO_JOHNSON, "YeoJohnson", ["x", "powers"]),
    (QUANTILES, "Quantiles", ["x", "keys", "values"]),
    (("Div", "x", ("ReduceSum", ("Abs", "x"))), "L1", ["x"]),
    (("Div", "x", ("Sqrt", ("ReduceSumSquare", "x"))), "L2", ["x"]),
]


def rewrite_steps(file: OnnxFile) -> None:
    makers = {name: proto for proto in file.graph.node for name in proto.output}
    for name, proto in makers.items():
        _refuse_other_models(name, makers)
        if step := next(_steps_ending_at(name, makers), None):
            proto.domain, proto.op_type, proto.input[:] = DOMAIN, *step
            del proto.attribute[:]


def _steps_ending_at(name: str, makers: dict[str, Any]) -> Iterator[tuple[str, list[str]]]:
    for pattern, kind, names in REWRITES:
        if found := _match(pattern, name, makers):
            yield kind, [found[each] for each in names]
    if _match(("Concat", "first"), name, makers):
        parts = list(makers[name].input)
        has_one = bool(_match(("ConstantOfShape", "shape"), parts[0], makers))
        terms = [_match(TERM, part, makers) for part in parts[has_one:]]
        if terms and all(terms) and len({term["x"] for term in terms}) == 1:
            yield "Polynomial" if has_one else "Terms", [terms[0]["x"], *(term["places"] for term in terms)]
    if found := _match(("Div", ("Sum", "first"), "count"), name, makers):
        folds = [_calibrated_scores(fold, makers) for fold in makers[makers[name].input[0]].input]
        if all(folds) and len(set(map(len, folds))) == 1:
            yield "Calibrated", [found["count"], *(score for fold in folds for score in fold)]


def _calibrated_scores(name: str, makers: dict[str, Any]) -> list[str]:
    """Each z of a fold's 1 / (1 + exp(z)): one for two classes, or one a class."""
    probabilities: list[str] = []
    if found := _match(PAIR, name, makers):
        probabilities = [found["p"]]
    elif (found := _match(SHARES, name, makers)) and _match(("Concat", "first"), found["p"], makers):
        probabilities = list(makers[found["p"]].input)
    sigmoids = [_match(SIGMOID, each, makers) for each in probabilities]
    return [found["z"] for found in sigmoids] if all(sigmoids) else []


def _refuse_other_models(name: str, makers: dict[str, Any]) -> None:
    proto = makers[name]
    for start, what in NO_NETWORKS.items():
        if str(proto.op_type).startswith(start):
            raise InputError(
                f"the pipeline uses {what} ({str(proto.op_type)[:60]}), which cannot be read as a network. "
                "Export one of preprocessing steps and an MLP or a linear model."
            )
    if _match(("ArgMin", ("Abs", ("Sub", "x", "thresholds"))), name, makers):
        raise InputError(
            "isotonic calibration is not supported, since skl2onnx turns it into steps that are not scikit-learn's. "
            'Fit CalibratedClassifierCV with method="sigmoid", or export the classifier without it.'
        )


def _match(pattern: Any, name: str, makers: dict[str, Any]) -> Found:
    """Empty if the pattern does not end in this value."""
    found: Found = {}
    return found if _matches(pattern, name, makers, found) else {}


def _matches(pattern: Any, name: str, makers: dict[str, Any], found: Found) -> bool:
    if isinstance(pattern, str):
        return pattern == "_" or found.setdefault(pattern, name) == name
    kind, *parts = pattern
    proto = makers.get(name)
    if proto is None or proto.op_type != kind or len(proto.input) < len(parts):
        return False
    return all(_matches(part, each, makers, found) for part, each in zip(parts, proto.input, strict=False))
