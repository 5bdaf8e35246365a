"""Any function of rows, as a model with one opaque layer."""

import math
import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nexplain_cli.core.inputs.categories import Category
from nexplain_cli.core.inputs.encoding import Inputs
from nexplain_cli.core.inputs.features import Features
from nexplain_cli.core.model import Model
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.graph import Graph, Node
from nexplain_cli.engine.layers.opaque import Opaque
from nexplain_cli.errors import InputError, counted, listed, located, quoted
from nexplain_cli.readers.models.live.agreement import rows_compared
from nexplain_cli.readers.models.live.example import Example, as_array, cause_of, columns_of, spread
from nexplain_cli.readers.models.live.forms import Form, form_of
from nexplain_cli.readers.models.pipelines.steps import gaps, imputed
from nexplain_cli.readers.models.separation import picked
from nexplain_cli.readers.tables.in_memory import rows_from

NAME = "black_box"
LEAST_PROBABILITY = 1e-300  # a forest's may be 0, which has no logarithm
ONE_AT_A_TIME = threading.RLock()  # blocks are explained in threads, which the function may not expect
ONLY_CALLED = "The model is a black box: only its outputs are known."
WHAT_IT_GETS = "It is called with some rows in the data's own form, such as a frame, an array or a tensor."
MIXED_ROWS = (
    "It must take any number of rows, mixed from the data and the baseline. "
    "If it takes only values that occur, give rows as --baseline."
)
TAKEN_FOR_CLASSES = "Its outputs are taken for a classifier's probabilities, since they add up to 1 (set --task)."


@dataclass(frozen=True, eq=False)
class Call:
    """From the layer's input, which is the raw units and then a flag for each of the `gappy` ones, to the outputs."""

    function: Callable[[Any], Any]
    form: Form
    layout: Features
    gappy: Array
    size: int | None = None
    gives_probabilities: bool = False

    def __call__(self, points: Array) -> Array:
        outputs = self.on_rows(self._decoded(points)).astype(float) if len(points) else np.empty((0, self.size or 1))
        if outputs.shape[1] != self.size:
            raise InputError(f"the black box gave {counted(outputs.shape[1], 'output')}, and earlier {self.size}.")
        if not self.gives_probabilities:
            return outputs
        if not _are_probabilities(outputs):
            raise InputError("the black box gave outputs that are no probabilities. Pass --task regression.")
        outputs = np.hstack([1 - outputs, outputs]) if self.size == 1 else outputs
        return np.log(outputs.clip(LEAST_PROBABILITY))

    def on_rows(self, values: Array) -> Array:
        data = self.form.of(values)
        try:
            with ONE_AT_A_TIME, sys.modules["torch"].no_grad() if self.form.kind == "tensor" else nullcontext():
                outputs = as_array(self.function(data))
        except Exception as error:  # the function's own
            raise InputError(
                f"the black box failed ({cause_of(error)}). {WHAT_IT_GETS if self.size is None else MIXED_ROWS}"
            ) from error
        if outputs.dtype.kind not in "fiub":
            raise InputError("the black box gives no numbers. Give a function of scores, such as predict_proba.")
        if outputs.shape[:1] != (len(values),) or not outputs.size:
            raise InputError(
                f"the black box gave shape {list(outputs.shape)} for {counted(len(values), 'row')}. "
                "It must give a number, or a line of numbers, for each."
            )
        if not np.isfinite(outputs).all():
            raise InputError("the black box gave NaN or infinity for some rows. It must give finite numbers.")
        return outputs.reshape(len(values), -1)

    @cached_property
    def _starts(self) -> Array:
        return np.searchsorted(self.layout.unit_columns, range(len(self.layout.columns)))

    def _decoded(self, points: Array) -> Array:
        """In a mean of rows, a category takes its commonest level, and a number is missing only if all are."""
        units = points[:, : self.layout.width].astype(float)
        units[:, self.gappy] = np.where(points[:, self.layout.width :] > 1 - 1e-9, np.nan, units[:, self.gappy])
        values = units[:, self._starts] if self.layout.categories else units
        for column, category in self.layout.categories.items():
            shares = units[:, self._starts[column] :][:, : len(category.levels)]
            if not (shares.max(axis=1) > 0).all():
                raise InputError(
                    f"a black box needs a level for {quoted(self.layout.columns[column])}, and zero is none. "
                    "Use --baseline mean, or rows."
                )
            values[:, column] = shares.argmax(axis=1)
        return values


def _are_probabilities(outputs: Array) -> bool:
    add_up = outputs.shape[1] == 1 or bool((abs(outputs.sum(axis=1) - 1) < 1e-5).all())
    return add_up and bool(((outputs >= 0) & (outputs <= 1 + 1e-6)).all())


def black_box(function: Callable[[Any], Any], example: Example, task: str | None) -> Model:
    table, form = example.first("to learn their columns from"), form_of(example.tables)
    layout = _layout(form)
    # Any column of numbers may have gaps, since only the function knows whether it takes them.
    numbers = [column for column in range(len(layout.columns)) if column not in layout.categories]
    open_layout = replace(layout, fills=dict.fromkeys(numbers, 0.0))
    values = rows_from(columns_of(table) or as_array(table), open_layout)[0].values
    may_have_gaps = np.array(numbers if form.columns or np.isnan(values).any() else [], np.intp)
    call = Call(function, form, layout, np.searchsorted(layout.unit_columns, may_have_gaps))
    outputs = call.on_rows(layout.filled(values[spread(len(values), rows_compared(len(layout.columns)))]))
    classes, size = _classes(function, outputs.shape[1]), outputs.shape[1]
    is_guess = task is None and not classes and size > 1 and _are_probabilities(outputs)
    task = task or ("classifier" if classes or is_guess else "regression")
    if task not in ("classifier", "regression", "encoder"):
        raise InputError(f"a black box's --task is one of: {listed(['classifier', 'regression', 'encoder'])}.")
    call = replace(call, size=size, gives_probabilities=task == "classifier" and _are_probabilities(outputs))
    names = classes or (tuple(map(str, range(max(size, 2)))) if task == "classifier" else None)
    model = _model(call, values, outputs.dtype.kind == "f" and outputs.dtype.itemsize < 8)
    return replace(
        model.with_head(declared_task=task, output_names=names),
        baseline="mean" if layout.categories else None,
        assumptions=(*[TAKEN_FOR_CLASSES] * is_guess, ONLY_CALLED),
        settings={"black_box": True},
    )


def _layout(form: Form) -> Features:
    layout, categories = Features.numbered(form.shape), {}
    names = layout.columns if form.names is None else tuple(map(str, form.names))
    for place, column in enumerate(form.columns):
        if column.levels is not None:
            with located(f"column {quoted(names[place])}"):
                categories[place] = Category(column.levels)
    if not form.columns:
        return layout
    layout = Features(names, categories=categories, names_optional=form.names is None)
    return replace(layout, shape=(layout.width,))


def _classes(function: Any, size: int) -> tuple[str, ...] | None:
    classes = getattr(getattr(function, "__self__", None), "classes_", ())
    is_named = getattr(function, "__name__", "") == "predict_proba" and len(classes) == size
    return tuple(map(str, classes)) if is_named else None


def _model(call: Call, values: Array, is_single: bool) -> Model:
    layout, size = call.layout, max(call.size or 1, 1 + call.gives_probabilities)
    builder = GraphBuilder((layout.width + len(call.gappy),) if len(call.gappy) else (math.prod(layout.shape),))
    ref = builder.copy(Node(NAME, Opaque(NAME, (size,), call, is_single), ()), [0])
    builder.activate("softmax" if call.gives_probabilities else "identity", ref, NAME)
    network = builder.build()
    if not len(call.gappy):
        return Model.of(network, Inputs(layout))
    inputs = Inputs.through(_with_flags(call, values), network)
    return Model.of(network, replace(inputs, layout=replace(layout, wiring=inputs.layout.wiring)))


def _with_flags(call: Call, values: Array) -> Graph:
    """A gap holds its column's mean meanwhile, so that it does not move the mean baseline."""
    known = ~np.isnan(values)
    means = np.where(known, values, 0).sum(axis=0) / known.sum(axis=0).clip(1)
    builder = GraphBuilder((call.layout.width,))
    flags = gaps(builder, picked(builder, 0, call.gappy))
    builder.add("concatenate", [imputed(builder, 0, means[call.layout.unit_columns]), flags])
    return builder.build()
