"""The targets of `feature-importance`, each as a network and a seed."""

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.graph import Graph
from nexplain_cli.engine.layers.activations import activation_layer
from nexplain_cli.engine.layers.arithmetic import add, multiply
from nexplain_cli.engine.layers.dense import dense
from nexplain_cli.engine.layers.rearrange import reshape
from nexplain_cli.engine.parameter import Parameter
from nexplain_cli.errors import InputError, choose, located, option, quoted
from nexplain_cli.methods.targets import LABEL_FREE, RECONSTRUCTION, Seed, Target, UnitTarget, keyword, output_target


class LabelFree(Target):
    """⟨f(x), f(x̃)⟩ with f(x) held fixed (Crabbé and van der Schaar, 2022)."""

    name = quantity = LABEL_FREE

    def __init__(self, network: Graph) -> None:
        self.network = network

    def picks(self, outputs: Array, predicted: Array | None) -> list[Seed]:
        return [Seed(np.full(len(outputs), self.name, object), outputs)]


class Likeness(LabelFree):
    """⟨f(x′), f(x̃)⟩: the label-free target with another row held fixed."""

    name = quantity = "likeness"

    def __init__(self, model: Model, layer: str | int | None, other: Rows | Array) -> None:
        """`other` is the row, or its representation."""
        super().__init__(representation_network(model, layer)[0])
        if isinstance(other, Rows):
            with located(option("similar_to")):
                _, sized = next(model.by_size(first := other.take(slice(1))))
                other = sized.run(representation_network(sized, layer)[0], first).output
        if self.network.output_size != other.shape[1]:
            raise InputError(
                f"{option('similar_to')} needs a representation of one size for all rows. Use another "
                f"{option('layer')}."
            )
        self.fixed = other

    def picks(self, outputs: Array, predicted: Array | None) -> list[Seed]:
        return super().picks(self.fixed.repeat(len(outputs), axis=0), predicted)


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
        self.network = network.then("square", multiply(shape, shape), network.output)

    def picks(self, outputs: Array, predicted: Array | None) -> list[Seed]:
        return [Seed(np.full(len(outputs), self.name, object), np.full_like(outputs, 1 / outputs.shape[1]))]


def _reshaped(network: Graph, shape: Shape) -> Graph:
    own = network.layer(network.output).shape
    return network if own == shape else network.then("reshaped", reshape(own, shape=shape))


def probability_network(model: Model) -> Graph:
    """A single logit gives [1 - p, p]."""
    network = _reshaped(model.head.logit_network, (model.network.output_size,))
    if model.head.is_binary:
        network = network.then("classes", dense((1,), weights=Parameter(np.array([[-1.0, 1.0]], model.dtype))))
    link = activation_layer("sigmoid" if model.head.has_own_sigmoids else "softmax", (network.output_size,))
    assert link is not None
    return network.then("probabilities", link)


def representation_network(model: Model, layer: str | int | None) -> tuple[Graph, str]:
    """f, and the name of its layer. At a classifier's output, f gives the probabilities."""
    stages = model.network.stages
    if layer is None:
        layer = model.representation
    stage = (
        model.stage(layer) if layer is not None else model.head.narrowest if model.task == "autoencoder" else stages[-1]
    )
    if stage != stages[-1]:
        return model.graph.until(stage.last), stage.name
    return probability_network(model) if model.head.has_logits else model.head.output_network, stage.name


def feature_target(
    model: Model,
    layer: str | int | None,
    target: str | int | None,
    versus: str | int | None,
    space: str | None,
    similar_to: Rows | Array | None,
    default: tuple[str, str | None],
) -> tuple[Target, str]:
    """Returns the target, and the name of the layer that it is taken at. `default` is a target and its rival."""
    space = space and choose("space", space, ["logit", "probability"])
    last = model.network.stages[-1]
    stage = last if layer is None else model.stage(layer)
    if similar_to is not None:
        if any(each is not None for each in (target, versus, space)):
            raise InputError(
                f"{option('similar_to')} is a target of its own. Leave out {option('target')}, {option('versus')} and "
                f"{option('space')}."
            )
        return Likeness(model, layer, similar_to), representation_network(model, layer)[1]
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
            f"{option('layer')}."
        )
    if word == LABEL_FREE:
        network, name = representation_network(model, layer)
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
    is_chance = space == "probability" or (model.is_black_box and model.head.link)  # a black box has no logits
    return output_target(model, target, versus, words, probability_network(model) if is_chance else None), last.name
