"""`dependence`: how a target moves with one feature."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from nexplain_cli.api.loading import ModelLike
from nexplain_cli.api.run import Run, open_run, takes
from nexplain_cli.core.diagnostics import merge_warnings
from nexplain_cli.core.names import find_name
from nexplain_cli.core.results.dependence import Dependence
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, located, option
from nexplain_cli.methods.decisions.dependence import Grid, column_grid, default_values, dependence_curves, one_hot_grid
from nexplain_cli.methods.decisions.one_hot import OneHots
from nexplain_cli.methods.prediction import predictions
from nexplain_cli.options.commands import DependenceOptions
from nexplain_cli.readers.tables.numbers import NumberReader


@takes(DependenceOptions)
def dependence(model: ModelLike, data: Any, **options: Any) -> Dependence:
    """Varies one feature at a time, and returns the curves as a `Dependence`.

    A classifier's curves show its probability.
    """
    with open_run(asked := DependenceOptions.from_keywords(model=model, data=data, **options)) as run:
        return run.delivered(dependence_of(run, asked))


def dependence_of(
    run: Run, options: DependenceOptions, rows: RowStore | None = None, most: int | None = None
) -> Dependence:
    """Returns the curves of the first `most` features, over the run's input or some `rows` of it."""
    model, method, table = run.model, options.method, run.input.all_rows()
    rows = rows or run.input.chosen()
    model.medium.require_free_columns("dependence overwrites a table's column")
    if method == "ale" and options.individual:
        raise InputError(
            f"{option('individual')} goes with {option('method', 'pdp')}, since a local effect has no curve for one "
            "row.",
            "individual",
        )
    if options.grid is not None and not options.feature:
        raise InputError(f"{option('grid')} gives values of a feature. Name it with {option('feature')}.", "grid")
    grids = list({grid.feature: grid for grid in islice(_grids(model.schema, rows, table, options), most)}.values())
    grids = [grid for grid in grids if options.feature or method == "pdp" or len(grid.values) > 1]
    curves = dependence_curves(model, rows, grids, options, run.progress)
    if not curves:
        raise InputError("every feature has one value in these rows, so none has a local effect. Give more rows.")
    warnings = merge_warnings([warning for block in predictions(model, rows) for warning in block.warnings])
    settings = {"task": model.task, "rows": len(rows), "group_by": options.group_by, **model.settings}
    quantity = "probability" if model.head.has_logits else "output"
    return Dependence(method, quantity, settings, curves, model.head.two_classes, warnings=warnings)


def _grids(schema: Schema, rows: RowStore, table: RowStore, options: DependenceOptions) -> Iterator[Grid]:
    """One-hot columns are one feature with levels. Any other group stands for each of its columns."""
    texts, method, one_hots = options.grid, options.method, OneHots(schema, (block.values for block in table))
    done: set[int] = set()
    for _, columns in list(map(one_hots.find, options.feature)) or schema.members:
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


def _chosen_levels(texts: Sequence[str], grid: Grid) -> Grid:
    with located(f"{option('grid')} for {grid.feature}", "grid"):
        labels = list(map(str, grid.labels))
        return grid.take(list(dict.fromkeys(find_name("level", text, labels) for text in texts or [""])))


def _values(texts: Sequence[str], schema: Schema, column: int, method: str) -> Array:
    with located(f"{option('grid')} for {schema.columns[column]}", "grid"):
        category = schema.categories.get(column)
        values = [
            category.code(text) if category else schema.check(column, NumberReader(".").read(text), text)
            for text in texts
        ]
        if not values or np.isnan(values).any():
            raise InputError("expected values between commas, as in 0,2.5,5.")
    return np.unique(values) if method == "ale" and not category else np.array(list(dict.fromkeys(values)), float)
