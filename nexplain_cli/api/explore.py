"""`explore`: the what-if page's server."""

from collections.abc import Callable, Collection
from pathlib import Path

from nexplain_cli.api.context.baselines import baseline_reader
from nexplain_cli.api.context.context import Context
from nexplain_cli.api.context.input import Input
from nexplain_cli.errors import InputError, option
from nexplain_cli.explore.server import Server
from nexplain_cli.explore.what_if import WhatIf
from nexplain_cli.methods.defaults import default_target
from nexplain_cli.methods.examples.finders import example_finder
from nexplain_cli.methods.examples.request import ExampleOptions
from nexplain_cli.methods.explainer import Explainer
from nexplain_cli.methods.features.explainers import feature_explainer
from nexplain_cli.methods.features.importance import FeatureOptions
from nexplain_cli.methods.targets import LABEL_FREE


def what_if_server(context: Context, port: int, arguments: Callable[[Collection[str]], dict[str, list[str]]]) -> Server:
    """`arguments` gives each command's options for the page to show, from the other columns that the input has."""
    context.open_model()
    source, given = Input(context), context.options
    if context.model.schema.series and context.model.resize:
        raise InputError(
            f"the page has a field for each step, so its rows need one length. Give {option('window')} too."
        )
    if context.model.schema.kind not in ("text", "image") and (context.model.medium.parts or context.model.resize):
        raise InputError(
            f"the page shows tables, texts and images, and this model reads {context.model.schema.kind} data. "
            f"Use contrib or feature-importance with {option('plot')}."
        )
    finder = None
    if given["train"] is not None:
        finder = example_finder(context.model, context.training_rows(), ExampleOptions())
    baselines = baseline_reader(context, source, given["baseline"], context.model)
    baselines(default_target(context.model, "")[0] == LABEL_FREE)  # so that a bad one is refused at once
    context.check_columns_exist()

    def explainer_for(method: str, target: str, versus: str | None) -> Explainer:
        request = FeatureOptions(method, target=target, versus=versus, seed=given["seed"])
        explainer = feature_explainer(context.model, request, baselines, source.all_rows)
        explainer.refuse_if_too_costly(1)
        return explainer

    words, title = arguments(source.table.columns.found), Path(given["weights"]).name
    return Server(WhatIf(context.model, source.all_rows(), explainer_for, finder, words, title), port)
