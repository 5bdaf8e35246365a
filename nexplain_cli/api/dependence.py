"""`dependence`: how a target moves with one feature."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Unpack

import numpy as np

from nexplain_cli.api.context.calls import Keywords, call
from nexplain_cli.api.context.context import Context
from nexplain_cli.api.context.input import Input
from nexplain_cli.api.context.models import ModelLike
from nexplain_cli.api.results import decisions as public
from nexplain_cli.api.results.result import delivered
from nexplain_cli.choices import DEPENDENCE_METHODS
from nexplain_cli.core.diagnostics import merge_warnings
from nexplain_cli.core.names import find_name
from nexplain_cli.core.results.dependence import Curve, Dependence
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, choose, located, option
from nexplain_cli.methods.decisions.dependence import Sweeper
from nexplain_cli.methods.decisions.grids import Grid, column_grid, default_values, one_hot_grid
from nexplain_cli.methods.decisions.one_hot import OneHots
from nexplain_cli.methods.prediction import predictions
from nexplain_cli.readers.tables.numbers import NumberReader


def dependence(
    model: ModelLike,
    data: Any,
    *,
    feature: str | Sequence[str] = (),
    target: str | int | None = None,
    grid: str | Sequence[float | str] | None = None,
    method: str = DEPENDENCE_METHODS[0],
    individual: bool = False,
    group_by: str | None = None,
    **shared: Unpack[Keywords],
) -> public.Dependence:
    """A curve for each feature and target, over the rows of `data`. A classifier's target is its probability."""
    with call(
        shared,
        weights=model,
        input=data,
        feature=feature,
        target=target,
        grid=grid,
        method=method,
        individual=individual,
        group_by=group_by,
    ) as context:
        return delivered(public.Dependence, run_dependence(context), context)


def run_dependence(context: Context) -> Dependence:
    context.open_model()
    source = Input(context)
    context.check_columns_exist()
    table = source.all_rows()
    return dependence_of(context, RowStore(source.blocks()), table, context.options)


def dependence_of(
    context: Context, rows: RowStore, table: RowStore, given: Mapping[str, Any], most: int | None = None
) -> Dependence:
    """The curves of the first `most` features over `rows`. The whole `table` shows which columns are one-hot."""
    model, method = context.model, choose("method", given["method"], DEPENDENCE_METHODS)
    schema, sweeper = model.schema, Sweeper(model, rows, given["target"], context.progress)
    if schema.kind != "table":
        raise InputError(f"dependence overwrites a table's column, and this model reads {schema.kind} data.")
    if method == "ale" and given["individual"]:
        raise InputError(
            f"{option('individual')} goes with {option('method', 'pdp')}, since a local effect has no curve for one "
            "row."
        )
    if given["grid"] is not None and not given["feature"]:
        raise InputError(f"{option('grid')} gives values of a feature. Name it with {option('feature')}.")
    grids = list({grid.feature: grid for grid in islice(_grids(schema, rows, table, given, method), most)}.values())
    grids = [grid for grid in grids if given["feature"] or method == "pdp" or len(grid.values) > 1]
    passes = sum(len(grid.values) for grid in grids) if method == "pdp" else 2 * len(grids)
    sweeper.refuse_if_too_costly(passes, given["individual"])
    curves: list[Curve] = []
    for grid in grids:
        curves += (
            sweeper.partial_dependence(grid, given["individual"]) if method == "pdp" else sweeper.local_effects(grid)
        )
    if not curves:
        raise InputError("every feature has one value in these rows, so none has a local effect. Give more rows.")
    warnings = merge_warnings([warning for block in predictions(model, rows) for warning in block.warnings])
    settings = {"task": model.task, "rows": len(rows), "group_by": given.get("group_by"), **model.settings}
    quantity = "probability" if model.head.has_logits else "output"
    return Dependence(method, quantity, settings, curves, warnings, model.head.two_classes)


def _grids(schema: Schema, rows: RowStore, table: RowStore, given: Mapping[str, Any], method: str) -> Iterator[Grid]:
    """One-hot columns are one feature with levels. Any other group stands for each of its columns."""
    chosen, one_hots = given["grid"], OneHots(schema, (block.values for block in table))
    texts = None if chosen is None else chosen.split(",") if isinstance(chosen, str) else list(map(str, chosen))
    done: set[int] = set()
    for _, columns in list(map(one_hots.find, given["feature"])) or schema.members:
        for column in (column for column in columns if column not in done):
            one_hot = one_hots.by_column.get(column)
            done.update(one_hot.columns if one_hot and texts is None else [column])
            if one_hot is None:
                values = (
                    _values(texts, schema, column, method)
                    if texts is not None
                    else default_values(schema, column, rows)
                )
                yield column_grid(schema, column, values)
            elif texts is None:
                yield one_hot_grid(schema, one_hot)
            elif len(columns) == len(unset := one_hot.against(column)) == 1 and set(texts) == {"0", "1"}:
                grid = one_hot_grid(schema, one_hot).take([*unset, one_hot.columns.index(column)])
                yield grid._replace(feature=schema.columns[column], labels=[0.0, 1.0])
            else:
                yield _chosen_levels(texts, one_hot_grid(schema, one_hot))


def _chosen_levels(texts: list[str], grid: Grid) -> Grid:
    with located(f"{option('grid')} for {grid.feature}"):
        labels = list(map(str, grid.labels))
        return grid.take(list(dict.fromkeys(find_name("level", text, labels) for text in texts or [""])))


def _values(texts: list[str], schema: Schema, column: int, method: str) -> Array:
    with located(f"{option('grid')} for {schema.columns[column]}"):
        category = schema.categories.get(column)
        values = [
            category.code(text) if category else schema.check(column, NumberReader(".").read(text), text)
            for text in texts
        ]
        if not values or np.isnan(values).any():
            raise InputError("expected values between commas, as in 0,2.5,5.")
    return np.unique(values) if method == "ale" and not category else np.array(list(dict.fromkeys(values)), float)
