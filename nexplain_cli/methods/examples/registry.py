"""The table of example methods."""

from dataclasses import replace

from nexplain_cli.core.model import Model
from nexplain_cli.core.results.example_scores import ExampleScores
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.errors import InputError, listed, option
from nexplain_cli.methods.examples.finder import BY_LOSS, USED_BY, ExampleOptions, Finder
from nexplain_cli.methods.examples.loss.checkpoints import Averaged
from nexplain_cli.methods.examples.loss.contrast import paired
from nexplain_cli.methods.examples.loss.finder import LossFinder
from nexplain_cli.methods.examples.loss.influence import Influence, Margin
from nexplain_cli.methods.examples.loss.leave_one_out import LeaveOneOut
from nexplain_cli.methods.examples.loss.objective import has_margins, with_task_of_loss
from nexplain_cli.methods.examples.loss.tracin import TracIn
from nexplain_cli.methods.examples.representation.knn import Knn
from nexplain_cli.methods.examples.representation.simplex import Simplex

FINDERS: dict[str, type[Finder]] = {
    "knn": Knn,
    "simplex": Simplex,
    "influence": Influence,
    "leave-one-out": LeaveOneOut,
    "tracin": TracIn,
    "margin": Margin,
}


def example_finder(model: Model, train: RowStore, options: ExampleOptions) -> Finder:
    model.require_layers("example-importance")
    labels = next(iter(train)).labels
    model = with_task_of_loss(model, options.loss, 0 if labels is None else labels.shape[1])
    method = options.method or ("margin" if has_margins(model, options) else "influence")
    options = replace(options, method=method)
    if (views := options.train_views) and method in BY_LOSS:
        train = RowStore(paired(rows, views) for rows in train)
    kind = FINDERS[method]
    if options.checkpoint and method in USED_BY["checkpoint"] and issubclass(kind, Influence):
        return Averaged(kind, model, train, options)
    return kind(model, train, options)


def self_importance(finder: Finder) -> ExampleScores:
    if not isinstance(finder, LossFinder):
        raise InputError(f"{option('self')} needs a method that uses the loss. Use one of: {listed(BY_LOSS)}.")
    finder.refuse_if_too_costly(None)
    return finder.against_itself()
