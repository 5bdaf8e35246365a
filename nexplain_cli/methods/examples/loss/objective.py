"""The loss that the loss-based methods differentiate, as a function of the chosen parameters."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layers.activations import Elementwise
from nexplain_cli.engine.layers.rearrange import Reshape, concatenate, flatten
from nexplain_cli.engine.walks import Trace
from nexplain_cli.errors import InputError, located, option, quoted
from nexplain_cli.media.table import TableMedium
from nexplain_cli.methods.blocks import BLOCK_VALUES, blocks_for
from nexplain_cli.methods.examples.backbone import Backbone, representation_of
from nexplain_cli.methods.examples.finder import ExampleOptions
from nexplain_cli.methods.examples.loss.contrast import Contrast, paired
from nexplain_cli.methods.examples.loss.jacobian import Factors, FlatParameters, Jacobian
from nexplain_cli.methods.loss import (
    AbsoluteError,
    CrossEntropy,
    Elbo,
    Loss,
    SquaredError,
    cross_entropy_for,
    label_targets,
)
from nexplain_cli.methods.plausibility import refuse_raw_reconstruction
from nexplain_cli.methods.prediction import predictions

DEFAULT_BETA = 1.0
MOST_WEIGHTS_OF_A_SMALL_MODEL = 1_000_000
INVERSE_TRANSFORMS = ("exp", "power", "erf")
# The options that only one loss takes.
OWNERS = {"beta": "elbo", "temperature": "contrastive", "views": "contrastive", "train_views": "contrastive"}


class ChosenLoss(NamedTuple):
    loss: Loss
    network: Graph
    settings: dict[str, str | float]


def loss_name(model: Model, options: ExampleOptions) -> str:
    is_variational = model.head.latent and model.task == "autoencoder"
    default = "elbo" if is_variational else "cross-entropy" if model.head.has_logits else "mse"
    name = options.loss or ("contrastive" if options.train_views else default)
    for key, owner in OWNERS.items():
        if getattr(options, key) is not None and name != owner:
            raise InputError(f"{option(key)} goes with {option('loss')} {owner}, and the loss is {name}.", key)
    return name


def _refuse_transformed_target(network: Graph) -> None:
    """A last exponential or power most likely undoes a transform of the labels, so training's error came before it."""
    after_weights = network.order[network.order.index(_trained(network)[-1]) :]
    layers = (network.layer(ref) for ref in after_weights)
    if any(isinstance(layer, Elementwise) and layer.name in INVERSE_TRANSFORMS for layer in layers):
        raise InputError(
            "the model ends by undoing a transform of its target, such as a logarithm, so it was probably not trained "
            "on the squared error of its output. Explain the model inside, such as scikit-learn's regressor_, with "
            f"transformed labels. To take that error all the same, pass {option('loss', 'mse')}."
        )


def has_margins(model: Model, options: ExampleOptions) -> bool:
    return model.head.has_logits and loss_name(model, options) == "cross-entropy"


def _cross_entropy(model: Model, options: ExampleOptions) -> ChosenLoss:
    if not model.head.has_logits and model.head.link != "sigmoid":
        raise InputError(
            f"cross-entropy needs logits, but this {model.task} model has none. Use {option('loss', 'mse')}, or "
            f"{option('task')}."
        )
    return ChosenLoss(cross_entropy_for(model), model.head.logit_network, {})


def _elbo(model: Model, options: ExampleOptions) -> ChosenLoss:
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
    loss = Elbo(model.network.output_size, DEFAULT_BETA if options.beta is None else options.beta, is_binary)
    error = "cross-entropy" if is_binary else "squared error"
    return ChosenLoss(loss, _end_to_end(graph, ends), {"beta": loss.beta, "reconstruction": error})


def _end_to_end(graph: Graph, ends: list[Ref]) -> Graph:
    flattened = []
    for end in ends:
        graph = graph.until(end).then("flattened", flatten(graph.layer(end).shape))
        flattened.append(graph.output)
    joined = concatenate(*(graph.layer(ref).shape for ref in flattened))
    return graph.until(flattened[0]).then("heads", joined, *flattened[1:])


def _contrastive(model: Model, options: ExampleOptions) -> ChosenLoss:
    """Returns a loss whose network is the encoder, which `Contrast` takes on to the logits."""
    if options.train_views is None:
        raise InputError(
            f"contrastive needs a second view of each training row, in the same order. Give {option('train_views')}."
        )
    if model.network.output_size < 2:
        raise InputError("contrastive compares the directions of the model's outputs, so it needs two or more.")
    return ChosenLoss(CrossEntropy(), model.head.output_network, {})


LOSSES: dict[str, Callable[[Model, ExampleOptions], ChosenLoss]] = {
    "mse": lambda model, options: ChosenLoss(SquaredError(), model.network, {}),
    "mae": lambda model, options: ChosenLoss(AbsoluteError(), model.network, {}),
    "cross-entropy": _cross_entropy,
    "elbo": _elbo,
    "contrastive": _contrastive,
}


def chosen_parameters(
    model: Model, network: Graph, given: str | None, layer: str | int | None, rebuilds: bool
) -> tuple[FlatParameters, Backbone | None, dict[str, str | None]]:
    """Returns the parameters, any backbone, and settings. After a backbone, their network is only the head."""
    is_large = not model.schema.numeric and network.weight_count > MOST_WEIGHTS_OF_A_SMALL_MODEL
    prefers_head = is_large or model.resize is not None
    which = given or ("encoder" if rebuilds else "head" if prefers_head else "all")
    if rebuilds and (which == "head" or model.resize):
        what = "rows of varying length" if model.resize else option("parameters", "head")
        raise InputError(
            f"an autoencoder's loss cannot be taken with {what}. Use {option('method', 'knn')} or simplex."
        )
    if model.resize and which in ("all", "encoder"):
        raise InputError(
            f"{option('parameters')} {which} needs rows of one length, and this model's vary. Use "
            f"{option('parameters', 'head')}.",
            "parameters",
        )
    encoder, name = representation_of(model, layer)
    trained = _trained(network)
    layers = {
        "all": trained,
        "last": _trained(model.network)[-1:],
        "encoder": [ref for ref in trained if ref in encoder.order],
        "head": [ref for ref in trained if ref not in encoder.order],
    }
    chosen = {parameter for ref in layers[which] for parameter in network.layer(ref).parameters}
    if not chosen:
        other = "an earlier" if which == "head" else "a later"
        raise InputError(
            f"{option('parameters')} {which} selects no weights. Choose others, or {other} {option('layer')}.",
            "parameters",
        )
    backbone = None
    if which == "head" or (which == "last" and prefers_head and not rebuilds):
        backbone = Backbone(model, partial(representation_of, layer=layer) if which == "head" else _before_last)
        network = _head_after(backbone, network)
    settings = {"parameters": which, "layer": name if which in ("encoder", "head") else None}
    return FlatParameters(network, chosen), backbone, settings


def _trained(network: Graph) -> list[Ref]:
    return [ref for ref in network.order if network.layer(ref).weight_views]


def _before_last(model: Model) -> tuple[Graph, str]:
    network = model.network
    ref = network.nodes[_trained(network)[-1]].inputs[0]
    return network.until(ref), network.nodes[ref].name


def _head_after(backbone: Backbone, network: Graph) -> Graph:
    head = network.between(backbone.network.output, network.output)
    if any(head.readers[ref] for ref in head.aux_inputs) or set(head.parameters) & set(backbone.network.parameters):
        raise InputError(
            f"the layers after {quoted(backbone.layer)} read values or share weights with those before it, so they are "
            f"no head. Use {option('parameters', 'head')} with another {option('layer')}, or {option('method', 'knn')}."
        )
    return Graph(head.nodes, {backbone.layer: head.source}, head.outputs)


class Batch(NamedTuple):
    """A block of rows, linearised."""

    places: Array
    jacobian: Jacobian
    targets: Array
    loss: Loss

    @property
    def outputs(self) -> Array:
        return self.jacobian.outputs

    def losses(self) -> Array:
        return self.loss.value(self.outputs, self.targets)

    def gradients(self) -> list[Factors]:
        return self.jacobian.factors(self.loss.gradient(self.outputs, self.targets))

    def curvature_seeds(self) -> Iterator[Array]:
        """Yields the columns of R, where R Rᵀ is the loss's Hessian in the outputs."""
        for unit in range(self.outputs.shape[1]):
            column = np.zeros_like(self.outputs)
            column[:, unit] = 1
            yield self.loss.root_times(self.outputs, column)


def with_task_of_loss(model: Model, loss: str | None, label_columns: int) -> Model:
    """Cross-entropy against one column of labels makes a classifier, unless the task is declared."""
    implied = loss == "cross-entropy" and label_columns == 1
    return model.with_head(declared_task="classifier").checked() if implied and not model.head.declared_task else model


class Objective:
    def __init__(self, model: Model, options: ExampleOptions, train: RowStore) -> None:
        self.model, self._train, self._options, self._names = model, train, options, options.names
        name = loss_name(model, options)
        self.loss, network, of_loss = LOSSES[name](model, options)
        rebuilds = model.task == "autoencoder" and name != "contrastive"
        self.has_margins = has_margins(model, options)
        self.is_label_free = rebuilds or name == "contrastive"
        if not self.is_label_free and next(iter(train)).labels is None:
            cause = "a bare encoder has no loss" if model.task == "encoder" else "its rows have no labels"
            may_rebuild = model.task == "encoder" and network.output_size == network.input_size
            raise InputError(
                f"{options.names[1]}: {options.method} needs a loss, but {cause}. Name the labels with "
                f"{option('label')}, give {option('train_views')} for a contrastive loss, or use "
                f"{option('method', 'knn')} or simplex."
                + f" If the model rebuilds its input, pass {option('task', 'autoencoder')}, with its code as "
                f"{option('layer')}." * may_rebuild
            )
        self.parameters, self._backbone, chosen = chosen_parameters(
            model, network, options.parameters, options.layer, rebuilds
        )
        if name == "mse" and not options.loss and model.task == "regression":
            _refuse_transformed_target(network)
        self.settings = {"loss": name, **of_loss, **chosen, "parameter_count": self.parameters.size}
        # A head is small, so it runs in float64 whatever the backbone does.
        medium = TableMedium(Schema.numbered(self.parameters.network.input_shape)) if self._backbone else model.medium
        self._head, self.dtype = replace(model, medium=medium), medium.dtype
        self._contrast: Contrast | None = None
        if name == "contrastive":
            represent = partial(self._represented, table=options.names[1])
            self._contrast = Contrast(self._head, self.parameters.network, train, options, represent)
            self.parameters = FlatParameters(self._contrast.network, self.parameters.chosen)
            self.settings |= self._contrast.settings
        # A pass through unrolled layers spends its time on their number, unless it takes many rows.
        blocks = 4 if model.graph is model.written else max(4, blocks_for(self.parameters.network))
        self.block_size = max(1, blocks * BLOCK_VALUES // self.parameters.row_cost)
        self.outputs = self.parameters.network.output_size
        if rebuilds:
            refuse_raw_reconstruction(model, next(iter(train)).take(slice(self.block_size)))
        elif not self.is_label_free:
            # Before any long work.
            with located(options.names[1]):
                for rows in train:
                    label_targets(model, rows)

    def labelled(self, queries: Rows) -> Rows:
        """Gives a classifier's row without a label its predicted class, and a contrastive row its view."""
        if self._contrast:
            if self._options.views is None:
                raise InputError(
                    f"{self._names[0]}: contrastive needs a second view of each row. Give {option('views')}."
                )
            return paired(queries, self._options.views)
        if self.is_label_free:
            return queries
        if self.model.task == "classifier" and (queries.labels is None or queries.labels.shape[1] == 1):
            blocks, given = predictions(self.model, [queries]), queries.labels
            classes = np.concatenate([np.asarray(block.classes) for block in blocks])[:, None]
            return replace(queries, labels=classes if given is None else np.where(given == "", classes, given))
        if queries.labels is None:
            raise InputError(
                f"{self._names[0]}: its rows have no labels, so they have no loss. Add the {option('label')} columns."
            )
        return queries

    def backbone_seconds(self, queries: int) -> float:
        """Returns the arithmetic of one pass for each training row, and three for each query."""
        rows = (len(self._train) + 3 * queries) * (2 if self._contrast else 1)
        return self._backbone.seconds_per_row(self._train) * rows if self._backbone else 0.0

    def batch(self, queries: Rows) -> Batch:
        return self._linearised(self._represented(queries, self._names[0]), self._names[0], 0)

    def query_batches(self, queries: Rows) -> Iterator[Batch]:
        return map(self.batch, queries.split(self.block_size))

    def linearised(self, rows: Rows, first_place: int = 0) -> Batch:
        """Returns the batch for some of `training_rows`."""
        return self._linearised(rows, self._names[1], first_place)

    @cached_property
    def training_rows(self) -> RowStore:
        """Returns the training rows as the parameters' network takes them: after any backbone."""
        if self._backbone is None:
            return self._train
        stores = 1 + len(self._options.checkpoint)
        return self._backbone.stored(self._train, self._names[1], self._options.progress, stores)

    def training_batches(self, size: int | None = None) -> Iterator[Batch]:
        done = 0
        for rows in self.training_rows.blocks(size or self.block_size):
            yield self.linearised(rows, done)
            done += len(rows)

    def _linearised(self, rows: Rows, table: str, first_place: int) -> Batch:
        with located(table):
            trace, targets = self._contrast.run(rows) if self._contrast else self._run(rows)
        return Batch(first_place + np.arange(len(rows)), Jacobian(self.parameters, trace), targets, self.loss)

    def _run(self, rows: Rows) -> tuple[Trace, Array]:
        """Returns the trace, and the targets."""
        trace = self._head.run(self.parameters.network, rows)
        if isinstance(self.loss, Elbo):
            self.loss.check(trace.inputs, rows.numbers)
        return trace, trace.inputs if self.is_label_free else label_targets(self.model, rows).astype(trace.output.dtype)

    def _represented(self, rows: Rows, table: str) -> Rows:
        return self._backbone.represent(rows, table) if self._backbone else rows
