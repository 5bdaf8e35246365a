"""A fitted estimator as a model, which is then compared with the estimator itself."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli.core.categories import MISSING, Category
from nexplain_cli.core.model import Model
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.builder import OUTPUT, GraphBuilder
from nexplain_cli.engine.graph import Graph
from nexplain_cli.errors import InputError, warn_caller
from nexplain_cli.readers.models.imported import imported_model
from nexplain_cli.readers.models.live.agreement import made_up_rows, require_agreement
from nexplain_cli.readers.models.live.example import (
    Example,
    UsageError,
    columns_of,
    foreign_code,
    is_frame,
    spread,
)
from nexplain_cli.readers.models.live.sklearn.classes import is_fitted, is_passthrough, unwrapped
from nexplain_cli.readers.models.live.sklearn.estimators import Predictor, read_predictor
from nexplain_cli.readers.models.live.sklearn.state import PipelineState
from nexplain_cli.readers.models.pipelines.columns import encode_columns, table_columns, table_schema
from nexplain_cli.readers.models.pipelines.schema import MinMax, as_read, with_pipeline_inputs, without_imputers
from nexplain_cli.readers.tables.frames import as_array
from nexplain_cli.readers.tables.in_memory import rows_from

MOST_ROWS = 500  # cheap, and enough to meet most levels and gaps
READ_OTHERWISE = (
    "The estimator itself gives other outputs for some of these rows, because it takes some cells for new levels: "
    "a null that is not its imputer's missing_values, or a level that is spelt otherwise. Here they are read as gaps "
    "and as the known levels. Write them as in training, before the estimator is given them."
)
NO_PROBABILITIES = "Its decision_function is taken for logits, so the probabilities shown are not the estimator's own."


class Conversion(NamedTuple):
    model: Model
    method: str  # of the estimator, which gives the same outputs
    names: tuple[str, ...]  # of all the columns that it was fitted on
    named: bool
    levels: dict[str, dict[str, Any]]  # for each column, its levels as the estimator has them
    graph: Graph  # from the raw units to the outputs
    min_max: list[MinMax]


def from_sklearn(estimator: Any, example: Example) -> Model:
    conversion = converted(estimator)
    compared(estimator, conversion, example)
    return conversion.model


def compared(estimator: Any, conversion: Conversion, example: Example) -> tuple[Array, Array]:
    """Returns the raw rows on which the conversion agrees with the estimator, and the estimator's outputs for them."""
    model, given = conversion.model, None
    # Rows that either side refuses are no evidence. If we do, the error comes when they are read.
    with suppress(Exception):
        given = _on_given_rows(estimator, conversion, example.tables[0])
    if given is None:
        values = made_up_rows(model)
        return values, _compare_as_in_training(estimator, conversion, values)
    values, outputs, is_single = given
    try:
        _compare(model, values, outputs, is_single)
    except InputError:
        if not model.schema.categories:
            raise
        outputs = _compare_as_in_training(estimator, conversion, values, is_single)
        warn_caller(READ_OTHERWISE)
    return values, outputs


def _compare(model: Model, values: Array, outputs: Array, is_single: bool) -> None:
    require_agreement(model, values, [outputs], 4 if is_single or outputs.dtype == np.float32 else 8)


def _run(estimator: Any, conversion: Conversion, data: Any) -> Array:
    with warnings.catch_warnings(action="ignore"):
        return as_array(getattr(estimator, conversion.method)(data))


def _on_given_rows(estimator: Any, conversion: Conversion, table: Any) -> tuple[Array, Array, bool]:
    table = table if is_frame(table) else as_array(table)
    some = table[spread(len(table), MOST_ROWS)]
    columns = columns_of(some)
    rows = rows_from(columns or some, conversion.model.schema)
    is_single = any(each.dtype == np.float32 for each in (columns.values() if columns else [some]))
    if columns and conversion.named:
        some = some.select(list(conversion.names))
    return rows.values, _run(estimator, conversion, some.to_native() if columns else some.copy()), is_single


def _compare_as_in_training(estimator: Any, conversion: Conversion, values: Array, is_single: bool = False) -> Array:
    """Compares the two on these rows, with each level and gap written as in training, and returns its outputs."""
    schema = conversion.model.schema
    columns: dict[str, Any] = dict.fromkeys(conversion.names, np.zeros(len(values)))
    for place, name in enumerate(schema.columns):
        columns[name] = values[:, place]
        if category := schema.categories.get(place):
            columns[name] = _original_levels(category, conversion.levels[name], columns[name])
    data = np.column_stack(list(columns.values()))
    if conversion.named and find_spec("pandas"):
        pandas = import_module("pandas")
        data = pandas.DataFrame({name: pandas.Series(cells, dtype=cells.dtype) for name, cells in columns.items()})
    elif conversion.named:
        data = import_module("polars").DataFrame({name: cells.tolist() for name, cells in columns.items()})
    with foreign_code("it could not be run, to compare its conversion with it"):
        outputs = _run(estimator, conversion, data)
    _compare(conversion.model, values, outputs, is_single)
    return outputs


def _original_levels(category: Category, originals: Mapping[str, Any], codes: Array) -> Array:
    texts = (MISSING if text is None else text for text in map(category.text, codes.tolist()))
    cells = [originals.get(text, np.nan if text == MISSING else text) for text in texts]
    return np.array(cells, object if any(isinstance(cell, str | None) for cell in cells) else None)


def converted(estimator: Any) -> Conversion:
    names, named = _fitted_columns(estimator)
    state = PipelineState(len(names))
    read_predictor(state, estimator, state.columns)
    computed_with = {cell.column for cell in state.cells_read if not cell.is_coded}
    # Numbers in an array, whose columns have no names, stay numbers.
    categories = (state.encoded if named else state.texts) - computed_with
    state = PipelineState(len(names), set(range(len(names))) - categories)
    predictor = read_predictor(state, estimator, state.columns)
    graph, schema = without_imputers(*_with_encoders(state, predictor, names, named))
    if categories:
        graph, schema = as_read(graph, schema, keeps_order=True)
    model = imported_model(GraphBuilder.of(graph), graph.outputs, columns=True)
    classes = tuple(map(str, estimator.classes_)) if predictor.task == "classifier" else None
    model = with_pipeline_inputs(model, schema, state.min_max)
    model = model.with_head(declared_task=predictor.task, output_names=classes)
    if predictor.method == "decision_function":
        state.assumptions[NO_PROBABILITIES] = None
    model = replace(model, assumptions=tuple(state.assumptions))
    levels = dict(zip(names, state.originals, strict=True))
    return Conversion(model, predictor.method, names, named, levels, graph, state.min_max)


def _fitted_columns(estimator: Any) -> tuple[tuple[str, ...], bool]:
    """Returns the columns' names, and whether those are a data frame's."""
    if not is_fitted(estimator):
        raise UsageError("it has not been fitted. Call its fit method first.")
    first = unwrapped(estimator)
    while hasattr(first, "steps"):
        first = unwrapped(next((step for _, step in first.steps if not is_passthrough(step)), None))
    if (names := getattr(first, "feature_names_in_", None)) is not None:
        return tuple(map(str, names)), True
    if (width := getattr(first, "n_features_in_", None)) is None:
        raise InputError(f"its first step, {type(first).__name__}, does not take a table.")
    return Schema.numbered((width,)).columns, False


def _with_encoders(state: PipelineState, last: Predictor, names: tuple[str, ...], named: bool) -> tuple[Graph, Schema]:
    """Returns the graph from the raw units to the prediction. A data frame's unread columns are dropped."""
    columns = table_columns(names, state.vocabularies, state.cells_read, texts=(), named=True)
    columns = {name: column for name, column in columns.items() if column.is_read or not named}
    for column in columns.values():
        column.fill = column.fill if column.is_read else 0.0
    schema = table_schema(columns, named, bool(state.texts))
    graph = state.builder.graph({OUTPUT: state.builder.activate(last.link, last.scores)})
    builder = GraphBuilder(schema.shape)
    select = encode_columns(builder, columns.values())
    inputs = {ref: select(cells) for ref, cells in state.graph_inputs.items()}
    return builder.graph(builder.inline(graph, inputs)), schema
