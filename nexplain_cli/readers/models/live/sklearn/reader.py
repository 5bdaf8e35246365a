"""A fitted estimator as a model: the columns that it reads, and its one head."""

import sys
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.builder import OUTPUT, GraphBuilder
from nexplain_cli.engine.graph import Graph
from nexplain_cli.errors import InputError, located, quoted
from nexplain_cli.readers.models.imported import imported_model, with_min_max
from nexplain_cli.readers.models.live.example import UsageError
from nexplain_cli.readers.models.live.sklearn.estimators import Ending, ending
from nexplain_cli.readers.models.live.sklearn.kinds import is_passed_over, unwrapped
from nexplain_cli.readers.models.live.sklearn.sheet import Sheet, floats
from nexplain_cli.readers.models.pipelines.cells import Cell, Vocabulary
from nexplain_cli.readers.models.pipelines.columns import Column, features_of, laid_out
from nexplain_cli.readers.models.pipelines.schema import settled

NO_PROBABILITIES = "Its decision_function is taken for logits, so the probabilities shown are not the estimator's own."


class Reading(NamedTuple):
    model: Model
    method: str  # of the estimator, which gives the same outputs
    names: tuple[str, ...]  # of all the columns that it was fitted on
    named: bool
    levels: dict[str, dict[str, Any]]  # for each column, its levels as the estimator has them


def read_estimator(estimator: Any) -> Reading:
    names, named = fitted_columns(estimator)
    ending(survey := Sheet(len(names)), estimator, survey.columns)
    cells = [cell for each in survey.fed.values() for cell in each]
    # Numbers in an array, whose columns have no names, stay numbers.
    categories = (survey.encoded if named else survey.texts) - {cell.column for cell in cells if not cell.is_coded}
    sheet = Sheet(len(names), set(range(len(names))) - categories)
    end = ending(sheet, estimator, sheet.columns)
    graph, schema = settled(*_on_columns(sheet, end, names, named), bool(categories), keeps_order=True)
    model = imported_model(GraphBuilder.of(graph), graph.outputs, columns=True)
    for step in sheet.min_max:
        model = with_min_max(model, floats(step.scale_), floats(step.min_), step.feature_range)
    classes = tuple(map(str, estimator.classes_)) if end.task == "classifier" else None
    model = model.with_head(declared_task=end.task, output_names=classes)
    model = model.with_medium(schema=replace(schema, wiring=model.schema.wiring))
    model = replace(model, assumptions=(*sheet.assumptions, *[NO_PROBABILITIES] * (end.method == "decision_function")))
    return Reading(model, end.method, names, named, dict(zip(names, sheet.originals, strict=True)))


def fitted_columns(estimator: Any) -> tuple[tuple[str, ...], bool]:
    """Their names, and whether those are a data frame's."""
    try:
        sys.modules["sklearn.utils.validation"].check_is_fitted(estimator)
    except (ValueError, TypeError):
        raise UsageError("it has not been fitted. Call its fit method first.") from None
    first = unwrapped(estimator)
    while hasattr(first, "steps"):
        first = unwrapped(next((step for _, step in first.steps if not is_passed_over(step)), None))
    if (names := getattr(first, "feature_names_in_", None)) is not None:
        return tuple(map(str, names)), True
    if (width := getattr(first, "n_features_in_", None)) is None:
        raise InputError(f"its first step, {type(first).__name__}, does not take a table.")
    return Schema.numbered((width,)).columns, False


def _on_columns(sheet: Sheet, end: Ending, names: tuple[str, ...], named: bool) -> tuple[Graph, Schema]:
    """The sheet's graph, fed from the raw units. Of a data frame, only the columns that some step reads are kept."""
    used: list[dict[Cell, None]] = [{} for _ in names]
    for cell in (cell for each in sheet.fed.values() for cell in each):
        used[cell.column][cell] = None
    columns: dict[str, Column] = {}
    for name, own, vocabulary in zip(names, used, sheet.vocabularies, strict=True):
        if own or not named:
            with located(f"column {quoted(name)}"):
                columns[name] = Column(list(own), vocabulary if own else Vocabulary(), False, True)
            columns[name].fill = columns[name].fill if own else 0.0
    schema = features_of(tuple(columns), list(columns.values()), named, bool(sheet.texts))
    graph = sheet.builder.graph({OUTPUT: sheet.builder.activate(end.link, end.scores)})
    builder = GraphBuilder(schema.shape)
    whole, places = laid_out(builder, list(columns.values()))
    copies = {ref: builder.selected(whole, np.array([places[c] for c in cells])) for ref, cells in sheet.fed.items()}
    return builder.graph(builder.inline(graph, copies)), schema
