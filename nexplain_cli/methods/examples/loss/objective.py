"""The loss that the loss-based methods differentiate, and the weights that they differentiate it in."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.walks import Trace
from nexplain_cli.errors import InputError, located, option
from nexplain_cli.media.table import TableMedium
from nexplain_cli.methods.blocks import BLOCK_VALUES, blocks_for
from nexplain_cli.methods.examples.loss.contrast import Contrast, paired
from nexplain_cli.methods.examples.loss.jacobian import Factors, Jacobian
from nexplain_cli.methods.examples.loss.kinds import LOSSES, has_margins, loss_name
from nexplain_cli.methods.examples.loss.parameters import chosen_parameters
from nexplain_cli.methods.examples.loss.theta import Theta
from nexplain_cli.methods.examples.request import ExampleOptions
from nexplain_cli.methods.loss import Elbo, Loss, label_targets
from nexplain_cli.methods.plausibility import refuse_raw_reconstruction
from nexplain_cli.methods.prediction import predictions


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
        """The columns of R, where R Rᵀ is the loss's Hessian in the outputs."""
        for unit in range(self.outputs.shape[1]):
            column = np.zeros_like(self.outputs)
            column[:, unit] = 1
            yield self.loss.root_times(self.outputs, column)


def with_task_of_loss(model: Model, loss: str | None, label_columns: int) -> Model:
    """Cross-entropy against one column of labels makes a classifier, unless the task is declared."""
    implied = loss is not None and loss.lower().replace("_", "-") == "cross-entropy" and label_columns == 1
    return model.with_head(declared_task="classifier").checked() if implied and not model.head.declared_task else model


class Objective:
    def __init__(self, model: Model, request: ExampleOptions, train: RowStore) -> None:
        self.model, self._train, self._request, self._names = model, train, request, request.names
        name = loss_name(model, request)
        self.loss, network, of_loss = LOSSES[name](model, request)
        rebuilds = model.task == "autoencoder" and name != "contrastive"
        self.has_margins = has_margins(model, request)
        self.is_label_free = rebuilds or name == "contrastive"
        if not self.is_label_free and next(iter(train)).labels is None:
            cause = "a bare encoder has no loss" if model.task == "encoder" else "its rows have no labels"
            may_rebuild = model.task == "encoder" and network.output_size == network.input_size
            raise InputError(
                f"{request.names[1]}: {request.method} needs a loss, but {cause}. Name the labels with "
                f"{option('label')}, give {option('train_views')} for a contrastive loss, or use "
                f"{option('method', 'knn')} or simplex."
                + f" If the model rebuilds its input, pass {option('task', 'autoencoder')}, with its code as "
                f"{option('layer')}." * may_rebuild
            )
        self.theta, self._body, chosen = chosen_parameters(model, network, request.parameters, request.layer, rebuilds)
        self.settings = {"loss": name, **of_loss, **chosen, "parameter_count": self.theta.size}
        # A head is small, so it runs in float64 whatever the body does.
        head_inputs = TableMedium(Schema.numbered(self.theta.network.input_shape)) if self._body else model.medium
        self._head, self.dtype = replace(model, medium=head_inputs), head_inputs.dtype
        self._contrast: Contrast | None = None
        if name == "contrastive":
            represent = partial(self._represented, table=request.names[1])
            self._contrast = Contrast(self._head, self.theta.network, train, request, represent)
            self.theta = Theta(self._contrast.network, self.theta.chosen)
            self.settings |= self._contrast.settings
        # A pass through unrolled layers spends its time on their number, unless it takes many rows.
        blocks = 4 if model.graph is model.written else max(4, blocks_for(self.theta.network))
        self.block_size = max(1, blocks * BLOCK_VALUES // self.theta.row_cost)
        self.outputs = self.theta.network.output_size
        if rebuilds:
            refuse_raw_reconstruction(model, next(iter(train)).take(slice(self.block_size)))
        elif not self.is_label_free:
            # Before any long work.
            with located(request.names[1]):
                for rows in train:
                    label_targets(model, rows)

    def labelled(self, queries: Rows) -> Rows:
        """A classifier's row without a label takes its predicted class. A contrastive row's label is its view."""
        if self._contrast:
            if self._request.views is None:
                raise InputError(
                    f"{self._names[0]}: contrastive needs a second view of each row. Give {option('views')}."
                )
            return paired(queries, self._request.views)
        if self.is_label_free:
            return queries
        if self.model.task == "classifier" and (queries.labels is None or queries.labels.shape[1] == 1):
            classes = np.concatenate([np.asarray(block.classes) for block in predictions(self.model, [queries])])[
                :, None
            ]
            given = queries.labels
            return replace(queries, labels=classes if given is None else np.where(given == "", classes, given))
        if queries.labels is None:
            raise InputError(
                f"{self._names[0]}: its rows have no labels, so they have no loss. Add the {option('label')} columns."
            )
        return queries

    def body_seconds(self, queries: int) -> float:
        """The body meets each training row once, and each query for its class, its loss and its gradient."""
        rows = (len(self._train) + 3 * queries) * (2 if self._contrast else 1)
        return self._body.seconds_per_row(self._train) * rows if self._body else 0.0

    def batch(self, queries: Rows, table: str) -> Batch:
        return self.linearised(self._represented(queries, table), table)

    def linearised(self, rows: Rows, table: str, first_place: int = 0) -> Batch:
        """`rows` are as θ's network takes them."""
        with located(table):
            trace, targets = self._contrast.run(rows) if self._contrast else self._run(rows)
        return Batch(first_place + np.arange(len(rows)), Jacobian(self.theta, trace), targets, self.loss)

    @cached_property
    def training_rows(self) -> RowStore:
        """As θ's network takes them."""
        if self._body is None:
            return self._train
        represent = partial(self._represented, table=self._names[1])
        return self._body.stored(self._train, represent, self._request.progress, 1 + len(self._request.checkpoints))

    def training_batches(self, size: int | None = None) -> Iterator[Batch]:
        done = 0
        for rows in self.training_rows.blocks(size or self.block_size):
            yield self.linearised(rows, self._names[1], done)
            done += len(rows)

    def _run(self, rows: Rows) -> tuple[Trace, Array]:
        """The trace, and the targets."""
        trace = self._head.run(self.theta.network, rows)
        if isinstance(self.loss, Elbo):
            self.loss.check(trace.inputs, rows.numbers)
        return trace, trace.inputs if self.is_label_free else label_targets(self.model, rows).astype(trace.output.dtype)

    def _represented(self, rows: Rows, table: str) -> Rows:
        if self._body is None:
            return rows
        if rows.views is not None:
            rows = replace(rows, views=self._body.represent(replace(rows, values=rows.views), f"{table}'s views"))
        return replace(rows, values=self._body.represent(rows, table))
