"""From a command's options to its explainer."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from nexplain_cli.commands.job import Job
from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.methods.examples.finders import example_finder
from nexplain_cli.methods.examples.request import Finder
from nexplain_cli.methods.examples.request import Request as ExampleRequest
from nexplain_cli.methods.features.importance import FeatureImportance, Request, feature_explainer
from nexplain_cli.methods.features.problem import Baselines
from nexplain_cli.readers.selection import with_changes


class Input:
    """`--input`: streamed, unless something asks for the whole of it first."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.table = job.open(job.options["input"])
        self._stored: RowStore | None = None

    def whole(self) -> RowStore:
        """Before `--rows` and `--set`."""
        if self._stored is None:
            self._stored = self._job.store(self.table)
        return self._stored

    def changed(self) -> RowStore:
        """After `--set`, but before `--rows`."""
        changes = self._job.changes()
        return RowStore(with_changes(rows, changes) for rows in self.whole()) if changes else self.whole()

    def blocks(self) -> Iterator[Rows]:
        return self._job.selected(self.table, self._stored)

    def expected_rows(self) -> int | None:
        if self._stored is not None and self._job.options["rows"] is None:
            return len(self._stored)
        return self._job.expected_rows(self.table)


def baselines_for(job: Job, source: Input, given: str | Path | None, model: Model) -> Baselines:
    baseline = given or model.baseline or "zero"
    if str(baseline).lower() in ("zero", "mean"):
        return Baselines.named(str(baseline), model, source.whole)
    return Baselines(Path(baseline).name, model, job.store(job.open(Path(baseline))))


def feature_request(given: Mapping[str, Any], has_labels: bool) -> Request:
    keys = ("method", "layer", "target", "versus", "space", "samples", "seed", "tolerance")
    return Request(**{key: given[key] for key in keys}, has_labels=has_labels)


def feature_explainer_for(job: Job, source: Input, given: Mapping[str, Any]) -> FeatureImportance:
    model = job.model
    request = feature_request(given, bool(source.table.columns.labels))
    if request.method == "permutation":
        source.whole()
    explainer = feature_explainer(
        model, request, lambda: baselines_for(job, source, given["baseline"], model), source.changed
    )
    explainer.refuse_if_too_costly(source.expected_rows())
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
    request = ExampleRequest(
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
