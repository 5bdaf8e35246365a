"""A partition's result as a pandas frame, whose columns and types are the same for every partition."""

from typing import Any

import numpy as np

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.counterfactuals import Counterfactuals
from nexplain_cli.core.results.records import Frame
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, import_extra

COLUMNS = ["target", "value", "base", "residual", "passed", "warning"]
NUMBERS = ("counterfactual", "distance", "probability")


def dask_for(frame: Any) -> Any:
    import_extra("dask.dataframe", "dask")
    if not hasattr(frame, "to_delayed") or not hasattr(frame, "divisions"):
        raise InputError(f"expected a Dask data frame, found {type(frame).__name__}. Use dask.dataframe.from_pandas.")
    return import_extra("dask", "dask")


def as_frame(result: Attributions | Counterfactuals, index: Any) -> Any:
    rows, columns = _changes(result) if isinstance(result, Counterfactuals) else _scores(result)
    for each in result.warnings:
        columns["warning"][np.isin(rows, each.rows)] = each.code
    return import_extra("pandas", "dask").DataFrame(columns, index[rows])


def _scores(result: Attributions) -> tuple[Array, dict[str, Any]]:
    passed = np.full(len(result), None) if result.passed is None else result.passed
    fixed = [result.targets, result.values, result.bases, result.residuals, passed, np.full(len(result), "", object)]
    lines = np.arange(len(result))
    if result.reasons is not None:
        every = result.frame().columns()
        own = {key: np.ma.filled(each, np.nan) for key, each in every.items() if key not in ("row", "id", *COLUMNS)}
    elif result.metadata.has_parts:
        lines, own = result.part_columns()
        own = {key: each[lines] for key, each in result.span_columns().items()} | own
    else:
        headings = Frame(COLUMNS, []).beside(result.features, result.scores, "feature.").header
        own = dict(zip(headings[len(COLUMNS) :], result.scores.T, strict=True))
    columns = {key: column[lines] for key, column in zip(COLUMNS, fixed, strict=True)} | own
    return result.rows[lines], columns | {"passed": import_extra("pandas", "dask").array(columns["passed"], "boolean")}


def _changes(result: Counterfactuals) -> tuple[Array, dict[str, Any]]:
    """`from` and `to` hold both levels and numbers, so they are text."""
    own = result.frame().columns()
    rows = own.pop("row").astype(int)

    def typed(key: str, cells: Array) -> Array:
        if key in NUMBERS or (key == "prediction" and not isinstance(cells[0], str)):
            return cells.astype(float)
        is_switch = isinstance(cells[0], bool)
        return cells.astype(bool) if is_switch else np.array(["" if x is None else str(x) for x in cells], object)

    return rows, {key: typed(key, cells) for key, cells in own.items()} | {"warning": np.full(len(rows), "", object)}
