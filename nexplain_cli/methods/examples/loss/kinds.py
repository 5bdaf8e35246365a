"""`--loss`: each loss as a function of some network's outputs."""

from collections.abc import Callable
from typing import NamedTuple

from nexplain_cli.choices import WORDS
from nexplain_cli.core.model import Model
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layers.rearrange import Reshape, concatenate, flatten
from nexplain_cli.errors import InputError, choose, option
from nexplain_cli.methods.examples.request import ExampleOptions
from nexplain_cli.methods.loss import AbsoluteError, CrossEntropy, Elbo, Loss, SquaredError, cross_entropy_for

DEFAULT_BETA = 1.0
# The options that only one loss takes.
OWNERS = {"beta": "elbo", "temperature": "contrastive", "views": "contrastive", "train_views": "contrastive"}


class ChosenLoss(NamedTuple):
    loss: Loss
    network: Graph
    settings: dict[str, str | float]


def loss_name(model: Model, request: ExampleOptions) -> str:
    is_variational = model.head.latent and model.task == "autoencoder"
    default = "elbo" if is_variational else "cross-entropy" if model.head.has_logits else "mse"
    name = choose("loss", request.loss or ("contrastive" if request.train_views else default), WORDS["loss"])
    for key, owner in OWNERS.items():
        if getattr(request, key) is not None and name != owner:
            raise InputError(f"{option(key)} goes with {option('loss')} {owner}, and the loss is {name}.")
    return name


def has_margins(model: Model, request: ExampleOptions) -> bool:
    return model.head.has_logits and loss_name(model, request) == "cross-entropy"


def _cross_entropy(model: Model, request: ExampleOptions) -> ChosenLoss:
    if not model.head.has_logits and model.head.link != "sigmoid":
        raise InputError(
            f"cross-entropy needs logits, but this {model.task} model has none. Use {option('loss', 'mse')}, or "
            f"{option('task')}."
        )
    return ChosenLoss(cross_entropy_for(model), model.head.logit_network, {})


def _elbo(model: Model, request: ExampleOptions) -> ChosenLoss:
    if model.head.latent is None or model.task != "autoencoder":
        raise InputError(
            "elbo needs a variational autoencoder. Name its three outputs in a model file, as in "
            "'variational: {reconstruction: rebuilt, mean: mu, log_variance: logvar}', "
            f"and leave out {option('head')}."
        )
    graph, end = model.graph, model.network.output
    while isinstance(graph.layer(end), Reshape):
        end = graph.nodes[end].inputs[0]
    is_binary = graph.layer(end).kind == "sigmoid"
    ends = [graph.nodes[end].inputs[0] if is_binary else end, *(graph.outputs[name] for name in model.head.latent)]
    loss = Elbo(model.network.output_size, DEFAULT_BETA if request.beta is None else request.beta, is_binary)
    error = "cross-entropy" if is_binary else "squared error"
    return ChosenLoss(loss, _end_to_end(graph, ends), {"beta": loss.beta, "reconstruction": error})


def _end_to_end(graph: Graph, ends: list[Ref]) -> Graph:
    flattened = []
    for end in ends:
        graph = graph.until(end).then("flattened", flatten(graph.layer(end).shape))
        flattened.append(graph.output)
    joined = concatenate(*(graph.layer(ref).shape for ref in flattened))
    return graph.until(flattened[0]).then("heads", joined, *flattened[1:])


def _contrastive(model: Model, request: ExampleOptions) -> ChosenLoss:
    """Its network is the encoder, which `Contrast` takes on to the logits."""
    if request.train_views is None:
        raise InputError(
            f"contrastive needs a second view of each training row, in the same order. Give {option('train_views')}."
        )
    if model.network.output_size < 2:
        raise InputError("contrastive compares the directions of the model's outputs, so it needs two or more.")
    return ChosenLoss(CrossEntropy(), model.head.output_network, {})


LOSSES: dict[str, Callable[[Model, ExampleOptions], ChosenLoss]] = {
    "mse": lambda model, request: ChosenLoss(SquaredError(), model.network, {}),
    "mae": lambda model, request: ChosenLoss(AbsoluteError(), model.network, {}),
    "cross-entropy": _cross_entropy,
    "elbo": _elbo,
    "contrastive": _contrastive,
}
