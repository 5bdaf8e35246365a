"""What rows are compared with: from the options, as a summary stores it, and back from there for `drift`."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from nexplain_cli.api.run import Run, named_baseline
from nexplain_cli.choices import BASELINES
from nexplain_cli.core.medium import TrainingMean
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.groups import FEWEST_ROWS
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.errors import InputError, counted, option
from nexplain_cli.methods.defaults import default_baseline
from nexplain_cli.methods.features.baselines import Baselines
from nexplain_cli.methods.features.population import Population
from nexplain_cli.methods.features.stored_baseline import APPROVED, fingerprint, recorded, restored
from nexplain_cli.readers.digests import sha256_of

MEANS = ("mean", "train")  # of the input and of the training rows; a black box takes a sample of them


def baseline_reader(run: Run, given: Any, model: Model) -> Callable[[bool], Baselines]:
    """Returns a function that is told whether the target is label-free, and reads no more than it must."""
    rows = Population(model, run.input.all_rows, seed=run.options.seed)
    baseline = named_baseline(given, model)

    @cache
    def named() -> Baselines:
        if isinstance(baseline, Baselines):
            return baseline
        if isinstance(baseline, str):
            return Baselines.named(baseline, model, rows)
        opened = run.open(baseline, "baseline")
        stored, title = opened.rows(), opened.source.title
        words = counted(len(stored), "baseline row") + (f" of {title}" if opened.source.files else "")
        return Baselines(title, words, model, stored)

    def read(is_label_free: bool) -> Baselines:
        if baseline is not None:
            return named()
        return default_baseline(model, is_label_free, training_population(run, model), rows, run.notify)

    return cache(read)


def training_population(run: Run, model: Model) -> Population | None:
    return Population(model, run.train.rows, True, run.options.seed) if run.train else None


def with_training_mean(run: Run) -> Model:
    """Returns the model with the baseline that `train` gives, if there are such rows."""
    if run.train is None:
        return run.model
    if run.model.medium.default_baseline:
        raise InputError(
            f"{option('train')} gives the baseline of a table or a series. Leave it out for text and images.", "train"
        )
    train = Population(run.model, run.train.rows, True)
    baseline = train.sample() if run.model.is_black_box else TrainingMean(train.tally.mean, len(train))
    return replace(run.model, baseline=baseline)


def stored_baseline(run: Run, baselines: Baselines) -> dict[str, Any]:
    """Returns a summary's own settings: what it may hold of the baseline and, if that is not all, its source."""
    own = run.model.baseline
    is_of_few = baselines.name == "train" and isinstance(own, TrainingMean) and own.rows < FEWEST_ROWS
    if not run.model.schema.numeric or is_of_few:
        return {}
    values, is_whole = recorded(baselines, run.model.schema)
    if is_whole or (rows := baselines.rows) is None:
        return {"baseline_values": values}
    source = {"rows": len(rows), "rows_sha256": fingerprint(rows, run.model.schema)}
    options, named = run.options, named_baseline(run.options.baseline, run.model)
    given = {"mean": options.input, "train": options.train}.get(baselines.name, named)
    if isinstance(given, str | os.PathLike) and Path(given).is_file():
        source |= {"file": Path(given).name, "file_sha256": sha256_of([Path(given)])}
    return {"baseline_values": values, "baseline_source": source | {"seed": options.seed}}


def approved_baseline(run: Run, given: Any, settings: Mapping[str, Any], folders: list[Path]) -> Baselines | None:
    """Returns the summary's baseline, or None if it stores none. `given` is the one that the gate names, if any."""
    model, name = run.model, str(settings.get("baseline"))
    values, source, named = (
        settings.get("baseline_values"),
        settings.get("baseline_source"),
        named_baseline(given, model),
    )
    if isinstance(named, Path):
        run.files.append(named)  # no report may overwrite it
    if given is not None and (isinstance(named, str) or source is None):
        name = named if named in BASELINES else named.name  # another is then refused, as any other setting is
    if source is not None:
        for rows in _rows_at_hand(run, named, given is not None, source, folders):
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
    run: Run, named: Any, is_given: bool, source: Mapping[str, Any], folders: list[Path]
) -> Iterator[RowStore]:
    if isinstance(named, Path):
        yield run.open(named, "baseline").rows()
        if is_given:
            return
    if isinstance(run.model.baseline, RowStore):
        yield run.model.baseline
    if run.train:
        yield run.train.rows()
    yield run.input.all_rows()
    for path in (folder / Path(str(source["file"])).name for folder in folders if "file" in source):
        if path.is_file() and sha256_of([path]) == source.get("file_sha256"):
            yield run.open(path, "baseline").rows()
