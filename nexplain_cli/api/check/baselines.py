"""The baseline that a summary stores, and the way back to it for `drift`."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from nexplain_cli.api.context.baselines import named_baseline
from nexplain_cli.api.context.context import Context
from nexplain_cli.api.context.input import Input
from nexplain_cli.choices import WORDS
from nexplain_cli.core.medium import TrainingMean
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.groups import FEWEST_ROWS
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.errors import InputError
from nexplain_cli.methods.features.baselines import Baselines
from nexplain_cli.methods.features.population import Population
from nexplain_cli.methods.features.stored_baseline import APPROVED, fingerprint, recorded, restored
from nexplain_cli.readers.digests import sha256_of

MEANS = ("mean", "train")  # of the input and of the training rows; a black box takes a sample of them


def stored_baseline(context: Context, baselines: Baselines) -> dict[str, Any]:
    """Returns a summary's own settings: what it may hold of the baseline and, if that is not all, its source."""
    own = context.model.baseline
    is_of_few = baselines.name == "train" and isinstance(own, TrainingMean) and own.rows < FEWEST_ROWS
    if context.model.schema.kind in ("text", "image") or is_of_few:
        return {}
    values, is_whole = recorded(baselines, context.model.schema)
    if is_whole or (rows := baselines.rows) is None:
        return {"baseline_values": values}
    source = {"rows": len(rows), "rows_sha256": fingerprint(rows, context.model.schema)}
    options, named = context.options, named_baseline(context.options["baseline"], context.model)
    given = {"mean": options["input"], "train": options["train"]}.get(baselines.name, named)
    if isinstance(given, str | os.PathLike) and Path(given).is_file():
        source |= {"file": Path(given).name, "file_sha256": sha256_of([Path(given)])}
    return {"baseline_values": values, "baseline_source": source | {"seed": options["seed"]}}


def approved_baseline(
    context: Context, data: Input, given: Any, settings: Mapping[str, Any], folders: list[Path]
) -> Baselines | None:
    """Returns the summary's baseline, or None if it stores none. `given` is the one that the gate names, if any."""
    model, name = context.model, str(settings.get("baseline"))
    values, source, named = (
        settings.get("baseline_values"),
        settings.get("baseline_source"),
        named_baseline(given, model),
    )
    if isinstance(named, Path):
        context.files.append(named)  # no report may overwrite it
    if given is not None and (isinstance(named, str) or source is None):
        name = named if named in WORDS["baseline"] else named.name  # another is then refused, as any other setting is
    if source is not None:
        for rows in _rows_at_hand(context, data, named, given is not None, source, folders):
            if found := _if_same(name, model, rows, source):
                return found
        if values is None:
            key = "'train'" if name in MEANS else "'baseline' under 'explain'"
            raise InputError(
                f"its baseline comes from {source.get('file', 'rows that were given in Python')}, and a summary holds "
                f"no rows. Give the same rows, unchanged, as {key}."
            )
    return None if values is None else restored(name, model, values)


def _if_same(name: str, model: Model, rows: RowStore, source: Mapping[str, Any]) -> Baselines | None:
    population = Population(model, lambda: rows, True, source["seed"])
    used = population.sample() if name in MEANS and model.is_black_box else rows
    if len(used) != source.get("rows") or fingerprint(used, model.schema) != source.get("rows_sha256"):
        return None
    if name in MEANS and not model.is_black_box:
        return Baselines.at(name, APPROVED, model, population.tally.mean)
    return Baselines(name, APPROVED, model, used)


def _rows_at_hand(
    context: Context, data: Input, named: Any, is_given: bool, source: Mapping[str, Any], folders: list[Path]
) -> Iterator[RowStore]:
    if isinstance(named, Path):
        yield context.store(context.open(named, "baseline"))
        if is_given:
            return
    if isinstance(context.model.baseline, RowStore):
        yield context.model.baseline
    if context.options["train"] is not None:
        yield context.training_rows()
    yield data.all_rows()
    for path in (folder / Path(str(source["file"])).name for folder in folders if "file" in source):
        if path.is_file() and sha256_of([path]) == source.get("file_sha256"):
            yield context.store(context.open(path, "baseline"))
