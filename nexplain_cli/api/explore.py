"""`explore`: the what-if page's server."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from nexplain_cli.api.baselines import baseline_reader
from nexplain_cli.api.run import Run, open_run
from nexplain_cli.errors import InputError, option
from nexplain_cli.explore.server import Server
from nexplain_cli.explore.what_if import WhatIf
from nexplain_cli.methods.defaults import default_target
from nexplain_cli.methods.examples.finder import ExampleOptions
from nexplain_cli.methods.examples.registry import example_finder
from nexplain_cli.methods.explainer import Explainer, References
from nexplain_cli.methods.registry import feature_explainer
from nexplain_cli.methods.targets import LABEL_FREE
from nexplain_cli.options.commands import (
    ExploreOptions,
    FeatureImportanceOptions,
)


@contextmanager
def start_explore(
    options: ExploreOptions, arguments: Callable[[Collection[str]], dict[str, list[str]]]
) -> Iterator[Server]:
    """`arguments` gives each command's options for the page to show, from the other columns that the input has."""
    with open_run(options) as run, Server(_what_if(run, arguments), options.port) as server:
        yield server


def _what_if(run: Run, arguments: Callable[[Collection[str]], dict[str, list[str]]]) -> WhatIf:
    source, given = run.input, run.options
    if run.model.schema.series and run.model.resize:
        raise InputError(
            f"the page has a field for each step, so its rows need one length. Give {option('window')} too."
        )
    if run.model.schema.kind not in ("text", "image") and (run.model.medium.parts or run.model.resize):
        raise InputError(
            f"the page shows tables, texts and images, and this model reads {run.model.schema.kind} data. "
            f"Use contrib or feature-importance with {option('plot')}."
        )
    finder = example_finder(run.model, run.train.rows(), ExampleOptions(method="knn")) if run.train else None
    baselines = baseline_reader(run, given.baseline, run.model)
    baselines(default_target(run.model, "")[0] == LABEL_FREE)  # so that a bad one is refused at once

    def explainer_for(method: str, target: str, versus: str | None) -> Explainer:
        request = FeatureImportanceOptions(method=method, target=target, versus=versus, seed=given.seed)
        explainer = feature_explainer(run.model, request, References(baselines, source.all_rows))
        explainer.refuse_if_too_costly(1)
        return explainer

    words, title = arguments(source.table.columns.found), Path(given.weights).name
    return WhatIf(run.model, source.all_rows(), explainer_for, finder, words, title)
