"""From a command's options to its explainer."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from nexplain_cli.commands.job import Job
from nexplain_cli.commands.messages import say
from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.errors import listed
from nexplain_cli.methods.examples.finders import example_finder
from nexplain_cli.methods.examples.request import ExampleOptions, Finder
from nexplain_cli.methods.features.baselines import Baselines
from nexplain_cli.methods.features.importance import METHODS, FeatureImportance, FeatureOptions, feature_explainer
from nexplain_cli.methods.features.stored_baseline import without_level
from nexplain_cli.readers.tables.selection import with_changes


class Input:
    """`--input`: streamed, unless something asks for the whole of it first."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.table = job.open(job.options["input"])
        self._stored: RowStore | None = None
        self._started: Iterator[Rows] | None = None

    def all_rows(self) -> RowStore:
        """Before `--rows` and `--set`."""
        if self._stored is None:
            self._stored = self._job.store(self.table)
        return self._stored

    def changed(self) -> RowStore:
        """After `--set`, but before `--rows`."""
        changes = self._job.changes()
        return RowStore(with_changes(rows, changes) for rows in self.all_rows()) if changes else self.all_rows()

    def blocks(self) -> Iterator[Rows]:
        return self._started or self._job.selected(self.table, self._stored)

    def first_rows(self) -> Rows:
        """The first of `blocks`, which will still give it. Ask for `whole` before, if at all."""
        blocks = self.blocks()
        first = next(blocks)
        if self._stored is None:
            self._started = chain([first], blocks)
        return first

    def expected_rows(self) -> int | None:
        if self._stored is not None and self._job.options["rows"] is None:
            return len(self._stored)
        return self._job.expected_rows(self.table)


def baseline_name(given: str | Path | None, model: Model) -> str:
    baseline = str(given or model.baseline or "zero")
    return baseline.lower() if baseline.lower() in ("zero", "mean") else Path(baseline).name


def baselines_for(job: Job, source: Input, given: str | Path | None, model: Model, is_used: bool = True) -> Baselines:
    baseline = given or model.baseline or "zero"
    if str(baseline).lower() not in ("zero", "mean"):
        return Baselines(baseline_name(given, model), model, job.store(job.open(Path(baseline))))
    baselines = Baselines.named(str(baseline), model, source.all_rows)
    if is_used and baselines.name == "zero" and (columns := without_level(baselines, model.layout)):
        say("Note", f"the zero baseline means no level at all for {listed(columns, 5)}. Consider --baseline mean.")
    return baselines


def feature_request(given: Mapping[str, Any], has_labels: bool) -> FeatureOptions:
    keys = ("method", "layer", "target", "versus", "space", "samples", "seed", "tolerance")
    return FeatureOptions(**{key: given[key] for key in keys}, has_labels=has_labels)


def feature_explainer_for(
    job: Job, source: Input, given: Mapping[str, Any], baselines: Callable[[], Baselines] | None = None
) -> FeatureImportance:
    model, stores_baseline = job.model, bool(given["summary"]) and job.out.format == "json"
    request = replace(feature_request(given, bool(source.table.columns.labels)), stores_baseline=stores_baseline)
    if request.method == "permutation":
        source.all_rows()

    def own_baselines() -> Baselines:
        return baselines_for(job, source, given["baseline"], model, METHODS[request.method].uses_baseline)

    explainer = feature_explainer(model, request, baselines or own_baselines, source.changed)
    explainer.refuse_if_too_costly(source.expected_rows(), source.first_rows)
    return explainer


def example_finder_for(
    job: Job, source: Input | None, train: RowStore, given: Mapping[str, Any], model: Model | None = None
) -> Finder:
    keys = (
        "layer",
        "neighbors",
        "kernel",
        "bandwidth",
        "loss",
        "parameters",
        "damping",
        "solver",
        "refit_steps",
        "order",
    )
    request = ExampleOptions(
        given["method"],
        given["top"] or 5,
        **{key: given.get(key) for key in keys},
        checkpoints=tuple(map(job.load_checkpoint, given["checkpoint"])),
        learning_rates=tuple(given["learning_rate"]),
        seed=given["seed"],
        progress=job.progress,
        names=(source.table.name if source else "", str(job.options["train"])),
    )
    finder = example_finder(model or job.model, train, request)
    if source:
        finder.refuse_if_too_costly(source.expected_rows() or 1)
    return finder
