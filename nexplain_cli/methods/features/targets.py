"""The targets of `feature-importance`, each as a network and a seed."""

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.engine.activations import Elementwise, Softmax
from nexplain_cli.engine.dense import Dense
from nexplain_cli.engine.layer import Array
from nexplain_cli.engine.merges import Add, Multiply
from nexplain_cli.engine.network import Network
from nexplain_cli.errors import InputError, choose, quoted
from nexplain_cli.methods.targets import Pick, Target, UnitTarget, keyword, output_target

LABEL_FREE, RECONSTRUCTION = "label-free", "reconstruction-error"


class LabelFree(Target):
    """⟨f(x), f(x̃)⟩ with f(x) held fixed (Crabbé and van der Schaar, 2022)."""

    name = quantity = LABEL_FREE

    def __init__(self, network: Network) -> None:
        self.network = network

    def picks(self, outputs: Array, predicted: Array | None) -> list[Pick]:
        return [Pick(np.full(len(outputs), self.name, object), outputs)]


class ReconstructionError(Target):
    name, quantity = RECONSTRUCTION, "error"

    def __init__(self, model: Model) -> None:
        network, shape = model.network, (model.network.input_size,)
        if network.output_size != network.input_size:
            raise InputError(
                f"{RECONSTRUCTION} needs as many outputs as inputs, but the model has {network.output_size:,} and "
                f"{network.input_size:,}. Choose another --target."
            )
        network = network.then("difference", Add(shape, (1.0, -1.0)), 0)
        self.network = network.then("square", Multiply(shape), network.output)

    def picks(self, outputs: Array, predicted: Array | None) -> list[Pick]:
        return [Pick(np.full(len(outputs), self.name, object), np.full_like(outputs, 1 / outputs.shape[1]))]


def probability_network(model: Model, both_classes: bool = True) -> Network:
    """A single logit gives [1 - p, p], unless `both_classes` is off."""
    network = model.logit_network
    if model.is_binary and both_classes:
        network = network.then("classes", Dense((1,), np.array([[-1.0, 1.0]], model.dtype)))
    shape = (network.output_size,)
    each_alone = model.is_binary or model.task == "multilabel" or model.head == "sigmoid"
    return network.then("probabilities", Elementwise(shape, "sigmoid") if each_alone else Softmax(shape, "softmax"))


def representation_network(model: Model, layer: str | int | None) -> tuple[Network, str]:
    """f, and the name of its layer. At a classifier's output, f gives the probabilities."""
    stages = model.network.stages
    if layer is None:
        layer = model.representation
    stage = model.stage(layer) if layer is not None else model.narrowest if model.task == "autoencoder" else stages[-1]
    if stage != stages[-1]:
        return model.network.until(stage.last), stage.name
    return probability_network(model) if model.has_logits else model.output_network, stage.name


def feature_target(
    model: Model, layer: str | int | None, target: str | int | None, versus: str | int | None, space: str | None
) -> tuple[Target, str]:
    """The target, and the name of the layer that it is taken at."""
    space = space and choose("space", space, ["logit", "probability"])
    last = model.network.stages[-1]
    stage = last if layer is None else model.stage(layer)
    if target is None:
        # These options speak of a class, so they would mean nothing label-free.
        target = "predicted" if model.task == "classifier" and (versus is not None or space) else LABEL_FREE
    word = (keyword(target, model.outputs) or "").replace("_", "-")
    if word in (LABEL_FREE, RECONSTRUCTION) and (versus is not None or space == "logit"):
        raise InputError(f"--versus and --space logit do not go with the target {word}. Name an output with --target.")
    if space and (stage != last or not model.has_logits or word == RECONSTRUCTION):
        raise InputError("--space applies to a classifier's outputs only. Leave it out, or check --task and --layer.")
    if word == LABEL_FREE:
        network, name = representation_network(model, layer)
        return LabelFree(network), name
    if word == RECONSTRUCTION:
        if stage != last:
            raise InputError(
                f"{RECONSTRUCTION} is taken at the output, not at {quoted(stage.name)}. Leave out --layer."
            )
        return ReconstructionError(model), last.name
    words = [LABEL_FREE, RECONSTRUCTION]
    if stage != last:
        network = model.network.until(stage.last)
        units = [str(unit) for unit in range(network.output_size)]
        return UnitTarget(network, units, "unit", target, versus, other_words=words[:1]), stage.name
    if space == "probability":
        network = probability_network(model, both_classes=len(model.outputs) == 2)
        classifies = model.task == "classifier"
        return UnitTarget(network, model.outputs, space, target, versus, classifies, words, model.is_binary), last.name
    return output_target(model, target, versus, words), last.name
