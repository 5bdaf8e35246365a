"""Steps of a pipeline that skl2onnx spells out in many nodes. Each is rewritten as one node, before translation.

The nodes inside are then never read. They need not be: they divide zero by zero, or search across the rows of a batch.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx.file import OnnxFile
from nexplain_cli.readers.models.onnx.node import OnnxNode, integer_list
from nexplain_cli.readers.models.onnx.operators.elementwise import negated, rescaled
from nexplain_cli.readers.models.onnx.patterns import Found, matches
from nexplain_cli.readers.models.onnx.values import SymbolicTensor
from nexplain_cli.readers.models.pipelines import steps

DOMAIN = "sklearn"  # of the nodes that are written here
NO_NETWORKS = {
    "TreeEnsemble": "trees",
    "SVM": "a kernel machine",
    "TopK": "nearest neighbours",
    "Scan": "distances to training rows",
}


class Producer(NamedTuple):
    type: str
    inputs: list[str]


Producers = dict[str, Producer]  # by the name of an output


def _box_cox(x: Any) -> Any:
    return "Mul", ("Imputer", ("Div", ("Sub", ("Pow", x, "powers"), "one"), "_")), "_"


BINS = ("ArgMax", ("Concat", ("Cast", ("Less", "x", "edges")), ("Add", ("Mul", "_", "_"), "_")))
BOX_COX = ("Add", _box_cox("x"), ("Mul", ("Imputer", ("Log", "x")), "_"))
NEGATIVE = ("Less", "x", ("Sub", "x", "x"))
YEO_JOHNSON = (
    "Add",
    ("Mul", ("Imputer", ("Add", _box_cox(("Add", "x", "one")), "_")), ("Cast", ("Not", NEGATIVE))),
    ("Mul", ("Imputer", "_"), ("Cast", NEGATIVE)),
)
SEARCHED = ("Where", ("GreaterOrEqual", "_", ("Gather", "keys", "_")), ("Gather", "values", "_"), "_")
COPY = ("Where", ("Not", ("IsNaN", "x")), "x", "x")
AT_END = ("Flatten", ("Equal", COPY, "_"))
AVERAGED = ("Mul", ("Sub", SEARCHED, "_"), "_")
QUANTILES = ("Reshape", ("Where", AT_END, "_", ("Where", AT_END, "_", AVERAGED)), ("Shape", COPY))
SIGMOID = ("Div", "one", ("Add", "_", ("Exp", "z")))
PAIR = ("Concat", ("Sub", "_", "p"), "p")
SHARES = ("Div", ("Add", "p", "_"), ("Add", ("ReduceSum", "p"), ("Mul", ("Cast", ("Not", "_")), "_")))
TERM = ("ReduceProd", ("ArrayFeatureExtractor", "x", "places"))
ISOTONIC = ("ArgMin", ("Abs", ("Sub", "x", "thresholds")))
REWRITES = [
    (BINS, "Bins", ["x", "edges"]),
    (BOX_COX, "BoxCox", ["x", "powers"]),
    (YEO_JOHNSON, "YeoJohnson", ["x", "powers"]),
    (QUANTILES, "Quantiles", ["x", "keys", "values"]),
    (("Div", "x", ("ReduceSum", ("Abs", "x"))), "L1", ["x"]),
    (("Div", "x", ("Sqrt", ("ReduceSumSquare", "x"))), "L2", ["x"]),
]


def rewrite_steps(file: OnnxFile) -> None:
    """Replaces the last node of each step, in the file's graph, and refuses pipelines that are no networks."""
    protos = {name: proto for proto in file.graph.node for name in proto.output}
    producers = {name: Producer(str(proto.op_type), list(proto.input)) for name, proto in protos.items()}
    for name, proto in protos.items():
        _refuse_other_models(name, producers)
        if step := next(_steps_ending_at(name, producers), None):
            proto.domain, proto.op_type, proto.input[:] = DOMAIN, *step
            del proto.attribute[:]


def _match(pattern: Any, name: str, producers: Producers) -> Found:
    return next(matches(pattern, name, producers), {})


def _inputs_of(operator: str, name: str, producers: Producers) -> list[str]:
    return producers[name].inputs if name in producers and producers[name].type == operator else []


def _steps_ending_at(name: str, producers: Producers) -> Iterator[Producer]:
    for pattern, operator, names in REWRITES:
        if found := _match(pattern, name, producers):
            yield Producer(operator, [found[each] for each in names])
    if parts := _inputs_of("Concat", name, producers):
        has_one = bool(_inputs_of("ConstantOfShape", parts[0], producers))
        terms = [_match(TERM, part, producers) for part in parts[has_one:]]
        if terms and all(terms) and len({term["x"] for term in terms}) == 1:
            yield Producer("Polynomial" if has_one else "Terms", [terms[0]["x"], *(term["places"] for term in terms)])
    if mean := _match(("Div", "total", "count"), name, producers):
        folds = [_calibrated_scores(fold, producers) for fold in _inputs_of("Sum", mean["total"], producers)]
        if all(folds) and len(set(map(len, folds))) == 1:
            yield Producer("Calibrated", [mean["count"], *(score for fold in folds for score in fold)])


def _calibrated_scores(name: str, producers: Producers) -> list[str]:
    """Returns each z of a fold's 1 / (1 + exp(z)): one for two classes, or else one for each class."""
    probabilities: list[str] = []
    if found := _match(PAIR, name, producers):
        probabilities = [found["p"]]
    elif found := _match(SHARES, name, producers):
        probabilities = _inputs_of("Concat", found["p"], producers)
    sigmoids = [_match(SIGMOID, each, producers) for each in probabilities]
    return [found["z"] for found in sigmoids] if all(sigmoids) else []


def _refuse_other_models(name: str, producers: Producers) -> None:
    for start, what in NO_NETWORKS.items():
        if producers[name].type.startswith(start):
            raise InputError(
                f"the pipeline uses {what} ({producers[name].type[:60]}), which cannot be read as a network. "
                "Export one of preprocessing steps and an MLP or a linear model."
            )
    if _match(ISOTONIC, name, producers):
        raise InputError(
            "isotonic calibration is not supported, since skl2onnx turns it into steps that are not scikit-learn's. "
            'Fit CalibratedClassifierCV with method="sigmoid", or export the classifier without it.'
        )


def bins(node: OnnxNode) -> SymbolicTensor:
    source = steps.as_precise_as(node.builder, node.table().ref, node.constant(1).array)
    return node.result(node.builder.add("bins", [source], edges=node.weights(1)))


def quantiles(node: OnnxNode) -> SymbolicTensor:
    source = steps.as_precise_as(node.builder, node.table().ref, node.constant(1).array)
    keys, values = (node.weights(index).reshape(*node.table().shape, -1) for index in (1, 2))
    return node.result(steps.quantiles(node.builder, source, keys, values))


def power_transform(node: OnnxNode) -> SymbolicTensor:
    transform = steps.box_cox if node.type == "BoxCox" else steps.yeo_johnson
    return node.result(transform(node.builder, node.table().ref, node.weights(1)))


def polynomial(node: OnnxNode) -> SymbolicTensor:
    """Translates Terms, whose further inputs each list the factors of one term, and Polynomial, which has a 1 first."""
    terms = [integer_list(node.constant(index).array.ravel()) for index in range(1, len(node.inputs))]
    return node.result(steps.polynomial(node.builder, node.table().ref, terms, node.type == "Polynomial"))


def calibrated(node: OnnxNode) -> SymbolicTensor:
    """Returns the mean of the folds' probabilities, as the softmax or the sigmoid of logits that give it."""
    scores = node.concatenate([node.batch_first(index) for index in range(1, len(node.inputs))], 0)
    folds = int(node.scalar(0, 1))
    logits = node.result(steps.calibrated_logits(node.builder, negated(node, scores).ref, scores.ref, folds))
    if scores.shape[0] // folds > 1:
        return node.activate("softmax", logits)
    positive = node.activate("sigmoid", logits)
    pair = node.add("concatenate", [rescaled(node, positive, factor=-1.0, offset=1.0), positive])
    pair.positive = positive.ref
    return pair
