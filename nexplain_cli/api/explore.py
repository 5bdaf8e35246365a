"""`explore`: the what-if page's server."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nexplain_cli.api.baselines import baseline_reader
from nexplain_cli.api.run import open_run
from nexplain_cli.core.head import LANGUAGE_MODEL
from nexplain_cli.explore.command_lines import CommandLines
from nexplain_cli.explore.server import Server
from nexplain_cli.explore.what_if import WhatIf, WhatIfAnswer
from nexplain_cli.methods.contributions import contributions
from nexplain_cli.methods.defaults import default_target
from nexplain_cli.methods.explainer import Explainer, References
from nexplain_cli.methods.registry import feature_explainer
from nexplain_cli.methods.targets import LABEL_FREE
from nexplain_cli.options.commands import ContribOptions, ExploreOptions, FeatureImportanceOptions


@contextmanager
def start_explore(options: ExploreOptions) -> Iterator[Server]:
    def explainer_for(method: str, target: str | None, versus: str | None) -> Explainer:
        if method == "contrib":
            return contributions(model, ContribOptions(target=target, versus=versus), References())
        asked = FeatureImportanceOptions.of(options, method=method, target=target, versus=versus)
        explainer = feature_explainer(model, asked, References(baselines, run.input.all_rows))
        explainer.refuse_if_too_costly(1)
        return explainer

    with open_run(options) as run:
        model, lines = run.model, CommandLines(options, run.input.table.columns.found)
        train = run.train.rows() if run.train else None
        kind = WhatIfAnswer if model.task == LANGUAGE_MODEL else WhatIf
        page = kind(model, run.input.all_rows(), explainer_for, train, lines, Path(options.weights).name)
        baselines = baseline_reader(run, options.baseline, model)
        baselines(default_target(model, "")[0] == LABEL_FREE)  # A bad one is refused at once.
        with Server(page, options.port) as server:
            yield server
