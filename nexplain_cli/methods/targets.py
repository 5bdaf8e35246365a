"""What is explained. Every target is the inner product of a seed with some network's output."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.head import Head
from nexplain_cli.core.model import Model
from nexplain_cli.core.names import NameIndex, find_name_or_index, plain
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.graph import Graph
from nexplain_cli.engine.layers.activations import activation_layer
from nexplain_cli.engine.layers.arithmetic import add, multiply, rescale
from nexplain_cli.engine.layers.dense import dense
from nexplain_cli.engine.layers.normalisation import l2_norm
from nexplain_cli.engine.layers.rearrange import reshape
from nexplain_cli.engine.parameter import Parameter
from nexplain_cli.engine.walks import Trace
from nexplain_cli.errors import InputError, listed, located, option, quoted
from nexplain_cli.methods.cost import Meter
from nexplain_cli.methods.plausibility import refuse_raw_reconstruction
from nexplain_cli.options.methods import AttributionOptions, FeatureMethodOptions

LABEL_FREE, RECONSTRUCTION, SUM = "label-free", "reconstruction-error", "sum"


class Seed(NamedTuple):
    """One target for the rows of a block. Each array has a line for every row."""

    names: Array
    vectors: Array  # (rows, outputs)
    units: Array | None = None  # Which class or output each row's target is.
    versus: Array | None = None
    positions: Array | int | None = None  # Where the target lies, if that is at one of a head's positions.
    present: Array | None = None  # Which rows have this target, if not all. The others' vectors are zero.


class Target(ABC):
    network: Graph
    quantity: str  # What the explained number is, in words.
    name: str  # As settings record it.
    versus_name: str | None = None
    count = 1  # The seeds of a row or, where their number varies, of a typical one.
    ragged = False  # Their number varies, so a summary is over explanations and not by target.
    is_by_row = False  # Each row has a model of its own, which `model_for` gives.
    absence = ""  # Why a row has no explanation.
    step: int | None = None

    @abstractmethod
    def seeds(self, trace: Trace) -> list[Seed]:
        """Returns one seed or more for a pass of `network`. Each row is explained for those that are present in it."""

    def model_for(self, row: Rows) -> Model:
        raise NotImplementedError

    def outputs_of(self, rows: Rows, meter: Meter | None = None) -> Array | None:
        """Returns the network's outputs for shorter copies of one row, where it has a quicker way than a pass each."""
        return None

    def located(self, model: Model, rows: Rows) -> tuple[Rows, tuple[Diagnostic, ...]]:
        """Returns the rows to explain, which for spans are a copy for each, and warnings about those left out."""
        return rows, ()

    def seeds_for(self, rows: Rows, trace: Trace) -> list[Seed]:
        """Returns the seeds of rows that `located` gave."""
        return self.seeds(trace)

    def at_spans(self, outputs: Array, rows: Rows) -> Array:
        """Returns the part of (..., rows, outputs) that the target reads, which keeps its size as words are deleted."""
        return outputs

    def seed_of(self, vectors: Array) -> Seed:
        return Seed(np.full(len(vectors), self.name, object), vectors)


class UnitTarget(Target):
    """One unit, every unit or the predicted class; alone, or minus another or their mean."""

    def __init__(
        self,
        network: Graph,
        names: Sequence[str],
        quantity: str,
        target: str | int,
        versus: str | int | None,
        classifier: Head | None = None,
        other_words: Sequence[str] = (),
    ) -> None:
        self.network, self.quantity, self._classifier = network, quantity, classifier
        self._names = np.array(names, object)
        self._one_logit = len(names) > network.output_size
        word = keyword(target, names)
        if word == "predicted" and not classifier:
            raise InputError(
                "the target 'predicted' needs a classifier's output. Name a target, or pass "
                f"{option('task', 'classifier')} if the model outputs logits."
            )
        if word == "predicted":
            self.name, self._units = word, []
        elif word == "all":
            self.name, self._units = word, list(range(len(names)))
        else:
            words = [*other_words, *(["predicted"] if classifier else []), "all"]
            self._units = [find_name_or_index("target", target, names, words, "target")]
            self.name = names[self._units[0]]
        self.count = len(self._units) or 1
        self._rival: int | None = None
        if versus is not None:
            self._set_versus(versus, names)

    def _set_versus(self, versus: str | int, names: Sequence[str]) -> None:
        if len(names) == 1:
            raise InputError(f"{option('versus')} compares two outputs, but there is only one. Leave it out.", "versus")
        if keyword(versus, names) == "mean":
            self.versus_name = "mean"
            return
        self._rival = find_name_or_index(option("versus"), versus, names, ["mean"], "versus")
        self.versus_name = names[self._rival]
        if self.versus_name == self.name:
            raise InputError(
                f"{option('target')} and {option('versus')} are both {quoted(self.name)}. Name two different ones."
            )

    def seeds(self, trace: Trace) -> list[Seed]:
        return self.seeds_among(trace.output)

    def seeds_among(self, outputs: Array) -> list[Seed]:
        if self._units:
            return [self._seed(np.full(len(outputs), unit), outputs) for unit in self._units]
        assert self._classifier is not None
        logits = outputs if self.quantity == "logit" else self._classifier.logits(outputs)
        return [self._seed(self._classifier.predicted(logits), outputs)]

    def _seed(self, units: Array, outputs: Array) -> Seed:
        if self._one_logit:
            outputs = np.hstack([-outputs, outputs])
        every_row = np.arange(len(outputs))
        vectors = np.zeros_like(outputs)
        vectors[every_row, units] = 1
        versus = None
        if self._rival is not None:
            # A target compared with itself says nothing: it meets the strongest of the others instead.
            runner_up = np.where(vectors == 1, -np.inf, outputs).argmax(axis=1)
            rivals = np.where(units == self._rival, runner_up, self._rival)
            vectors[every_row, rivals] = -1
            versus = self._names[rivals]
        elif self.versus_name:
            vectors -= 1 / vectors.shape[1]
            versus = np.full(len(outputs), "mean", object)
        if self._one_logit:
            # A single logit is already the difference between its two classes.
            vectors = (vectors[:, 1:] - vectors[:, :1]) / (2 if self.versus_name else 1)
        return Seed(self._names[units], vectors, units, versus)


class OutputSum(Target):
    """The sum of the outputs in their own units, as over a forecast's horizon."""

    name, quantity = SUM, "output"

    def __init__(self, head: Head) -> None:
        self.network = head.output_network

    def seeds(self, trace: Trace) -> list[Seed]:
        return [self.seed_of(np.ones_like(trace.output))]


class LabelFree(Target):
    """⟨f(x), f(x̃)⟩ with f(x) held fixed (Crabbé and van der Schaar, 2022)."""

    name = quantity = LABEL_FREE

    def __init__(self, network: Graph) -> None:
        self.network = network

    def seeds(self, trace: Trace) -> list[Seed]:
        return [self.seed_of(trace.output)]


class Likeness(LabelFree):
    """The similarity of f(x̃) to another row's f(x′), which is held fixed. A distance counts as negative."""

    name = quantity = "likeness"

    def __init__(self, model: Model, layer: str | int | None, other: Rows | Array) -> None:
        """`other` is the row x′, or f(x′)."""
        super().__init__(label_free_network(model, layer)[0])
        if isinstance(other, Rows):
            with located(option("similar_to"), "similar_to"):
                _, sized = next(model.by_size(first := other.take(slice(1))))
                other = sized.run(label_free_network(sized, layer)[0], first).output
        if self.network.output_size != other.shape[1]:
            raise InputError(
                f"{option('similar_to')} needs a representation of one size for all rows. Use another "
                f"{option('layer')}.",
                "similar_to",
            )
        self.fixed = self._seed = other
        self.similarity = model.similarity or ("dot" if model.schema.numeric else "cosine")
        if self.similarity == "dot":
            return
        network = _reshaped(self.network, shape := other.shape[1:])
        if self.similarity == "cosine":
            self.network = network.then("direction", l2_norm(shape))
            self._seed = other / max(np.linalg.norm(other), np.finfo(other.dtype).tiny)
            return
        network, self._seed = network.then("difference", rescale(shape, offset=-other[0])), -np.ones_like(other)
        # A length is the vector's product with its own direction, whose slope stays finite at zero.
        if self.similarity == "euclidean":
            direction = network.then("direction", l2_norm(shape, epsilon=1e-6))
            self.network = direction.then("lengths", multiply(shape, shape), network.output)
        else:
            size = activation_layer("abs", shape)
            assert size is not None
            self.network = network.then("lengths", size)

    def seeds(self, trace: Trace) -> list[Seed]:
        return [self.seed_of(self._seed.repeat(len(trace.output), axis=0))]


class ReconstructionError(Target):
    name, quantity = RECONSTRUCTION, "error"

    def __init__(self, model: Model) -> None:
        network, shape = model.network, model.network.input_shape
        if network.output_size != network.input_size:
            raise InputError(
                f"{RECONSTRUCTION} needs as many outputs as inputs, but the model has {network.output_size:,} and "
                f"{network.input_size:,}. Choose another {option('target')}."
            )
        network = _reshaped(network, shape).then("difference", add(shape, shape, coefficients=(1, -1)), network.source)
        self.network, self._model = network.then("square", multiply(shape, shape), network.output), model

    def seeds_for(self, rows: Rows, trace: Trace) -> list[Seed]:
        refuse_raw_reconstruction(self._model, rows)
        return self.seeds(trace)

    def seeds(self, trace: Trace) -> list[Seed]:
        return [self.seed_of(np.full_like(trace.output, 1 / self.network.output_size))]


def keyword(key: str | int, names: Sequence[str]) -> str | None:
    """Returns the key as a word such as `all`, or None if an output has that name."""
    return None if NameIndex(names).matches(str(key)) else plain(str(key))


def asks_for_sum(head: Head, target: str | int | None) -> bool:
    """Returns whether the target is the sum of the outputs, and refuses that of classes."""
    is_sum = target is not None and keyword(target, head.classes) == SUM
    if is_sum and head.has_logits:
        raise InputError(
            f"{option('target', SUM)} adds up a regressor's outputs, and this is a {head.task} model. Use one of: "
            f"{listed(head.classes)}.",
            "target",
        )
    return is_sum


def summed_if_asked(head: Head, target: str | int | None) -> Head:
    """Returns the head or, for the target `sum`, one whose only output is that sum."""
    if not asks_for_sum(head, target):
        return head
    shape = (head.network.output_size,)
    adding = dense(shape, weights=Parameter(np.ones((*shape, 1), head.dtype)))
    network = _reshaped(head.output_network, shape).then(SUM, adding)
    return Head(head.name, network, (SUM,), "regression", dtype=head.dtype)


def target_class(head: Head, target: str | int, words: Sequence[str] = ()) -> int:
    """Returns a place in `head.classes`. An index counts outputs, which may be one fewer than the classes."""
    names = head.outputs if str(target).strip().isdecimal() else head.classes
    return len(head.classes) - len(names) + find_name_or_index("target", target, names, words, "target")


def output_target(
    model: Model,
    target: str | int,
    versus: str | int | None,
    other_words: Sequence[str] = (),
    probabilities: Graph | None = None,
) -> UnitTarget:
    """Returns a target among the model's outputs: the logits where it has them, unless `probabilities` are given."""
    head = model.head
    assert head.class_axis is None, "A head with positions needs a target that chooses among them."
    network, quantity = (head.logit_network, "logit") if head.has_logits else (head.output_network, "output")
    if probabilities is not None:
        network, quantity = probabilities, "probability"
    if len(head.classes) > len(head.outputs):  # the one output is the second class
        target = head.outputs[0] if keyword(target, head.classes) in ("all", "0") else target
    return UnitTarget(
        network, head.classes, quantity, target, versus, head if model.task == "classifier" else None, other_words
    )


def _reshaped(network: Graph, shape: Shape) -> Graph:
    own = network.layer(network.output).shape
    return network if own == shape else network.then("reshaped", reshape(own, shape=shape))


def probability_network(model: Model) -> Graph:
    """Returns the network that gives a probability for each class. A single logit gives [1 - p, p]."""
    network = _reshaped(model.head.logit_network, (model.network.output_size,))
    if model.head.is_binary:
        network = network.then("classes", dense((1,), weights=Parameter(np.array([[-1.0, 1.0]], model.dtype))))
    link = activation_layer("sigmoid" if model.head.has_own_sigmoids else "softmax", (network.output_size,))
    assert link is not None
    return network.then("probabilities", link)


def label_free_network(model: Model, layer: str | int | None) -> tuple[Graph, str]:
    """Returns f and the name of its layer: the representation that is named, a bottleneck, or else the outputs.

    At a classifier's output, f gives the probabilities.
    """
    stages = model.network.stages
    if layer is None:
        layer = model.representation
    stage = (
        model.stage(layer) if layer is not None else model.head.narrowest if model.task == "autoencoder" else stages[-1]
    )
    if stage != stages[-1]:
        return model.graph.until(stage.last), stage.name
    return probability_network(model) if model.head.has_logits else model.head.output_network, stage.name


def at_positions(model: Model, options: FeatureMethodOptions | AttributionOptions) -> bool:
    """Returns whether the target is at the output of a head with positions."""
    layer = getattr(options, "layer", None)
    return model.head.class_axis is not None and (layer is None or model.stage(layer) == model.network.stages[-1])


def feature_target(
    model: Model, options: FeatureMethodOptions, similar_to: Rows | Array | None, default: tuple[str, str | None]
) -> tuple[Target, str]:
    """Returns the target, and the name of the layer that it is taken at. `default` is a target and its rival."""
    layer, target, versus, space = options.layer, options.target, options.versus, options.space
    last = model.network.stages[-1]
    stage = last if layer is None else model.stage(layer)
    if similar_to is not None:
        if any(each is not None for each in (target, versus, space)):
            raise InputError(
                f"{option('similar_to')} is a target of its own. Leave out {option('target')}, {option('versus')} and "
                f"{option('space')}.",
                "similar_to",
            )
        return Likeness(model, layer, similar_to), label_free_network(model, layer)[1]
    if target is None and (versus is not None or space):
        of_classes = default[0] if model.head.is_binary else "predicted"
        target = of_classes if model.task == "classifier" else "all"
    elif target is None:
        target, versus = default if layer is None else (LABEL_FREE, None)
    word = (keyword(target, model.outputs) or "").replace("_", "-")
    if word in (LABEL_FREE, RECONSTRUCTION) and (versus is not None or space == "logit"):
        raise InputError(
            f"{option('versus')} and {option('space', 'logit')} do not go with the target {word}. Name an output with "
            f"{option('target')}."
        )
    if space and (stage != last or not model.head.has_logits or word == RECONSTRUCTION):
        raise InputError(
            f"{option('space')} applies to a classifier's outputs only. Leave it out, or check {option('task')} and "
            f"{option('layer')}.",
            "space",
        )
    if word == LABEL_FREE:
        network, name = label_free_network(model, layer)
        return LabelFree(network), name
    if word == RECONSTRUCTION:
        if stage != last:
            raise InputError(
                f"{RECONSTRUCTION} is taken at the output, not at {quoted(stage.name)}. Leave out {option('layer')}."
            )
        return ReconstructionError(model), last.name
    words = [LABEL_FREE, RECONSTRUCTION]
    if stage != last:
        network = model.graph.until(stage.last)
        units = [str(unit) for unit in range(network.output_size)]
        return UnitTarget(network, units, "unit", target, versus, other_words=words[:1]), stage.name
    if model.margin_link:
        margin = model.graph.until(model.graph.order[0])
        quantity = "logarithm" if model.margin_link == "exp" else "raw margin"
        return UnitTarget(margin, model.outputs, quantity, target, versus, other_words=words), last.name
    if asks_for_sum(model.head, target):
        if versus is not None:
            raise InputError(f"{option('versus')} does not go with the target {SUM}. Leave it out.", "versus")
        return OutputSum(model.head), last.name
    is_chance = space == "probability" or model.hides_logits
    words += [SUM] * (not model.head.has_logits)
    return output_target(model, target, versus, words, probability_network(model) if is_chance else None), last.name
