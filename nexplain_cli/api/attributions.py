"""`contrib` and `feature-importance`: a score for each feature or part of each row."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from nexplain_cli.api.baselines import baseline_reader, stored_baseline
from nexplain_cli.api.loading import ModelLike
from nexplain_cli.api.run import Run, open_run, takes
from nexplain_cli.core.model import Model
from nexplain_cli.core.positions import pixel_assumption
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.metadata import Metadata
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.core.rows import Rows
from nexplain_cli.errors import InputError, option, quoted
from nexplain_cli.methods.contributions import contributions
from nexplain_cli.methods.cost import RowCounter
from nexplain_cli.methods.defaults import default_target
from nexplain_cli.methods.explainer import Explainer, References
from nexplain_cli.methods.features.baselines import Baselines
from nexplain_cli.methods.loss import refuse_bare_logit
from nexplain_cli.methods.targets import LABEL_FREE
from nexplain_cli.options.commands import ContribOptions, FeatureImportanceOptions
from nexplain_cli.render.question import row_question

ROWS_SHOWN = 100  # in Python, where it is not known which will be


@takes(ContribOptions)
def contrib(model: ModelLike, data: Any, **options: Any) -> Attributions:
    """Splits each row's output among its inputs, with no baseline. It returns `Attributions`.

    `model` is a `Model`, a path or a live model. `data` is a path, a data frame, an array, a mapping of columns, texts
    or images.
    """
    with start_explaining(ContribOptions.from_keywords(model=model, data=data, **options)) as explaining:
        return explaining.result()


@takes(FeatureImportanceOptions)
def feature_importance(model: ModelLike, data: Any, **options: Any) -> Attributions:
    """Scores each row's features against a baseline, as SHAP does. It returns `Attributions`.

    `model` is a `Model`, a path or a live model. `data` is a path, a data frame, an array, a mapping of columns, texts
    or images. Give `train` to compare with the training rows' mean, or `baseline` for rows of your choice. In the
    result, `scores` has a line for each row and target, and `to_frame()` and `plot()` show them.
    """
    with start_explaining(FeatureImportanceOptions.from_keywords(model=model, data=data, **options)) as explaining:
        return explaining.result()


explain = feature_importance


@contextmanager
def start_explaining(
    options: ContribOptions | FeatureImportanceOptions, stores_baseline: bool = True, shown: int = ROWS_SHOWN
) -> Iterator["Explaining"]:
    """With `stores_baseline`, a summary of the result can serve the rule `drift`.

    The first `shown` rows may be shown in full, so a text among them also has the drops of its leading parts.
    """
    with open_run(options) as run:
        if run.train:
            run.train.rows()  # A bad file is refused, whether or not the baseline needs it.
        model = run.model.for_ranking() if options.summary or options.group_by is not None else run.model
        explainer = explainer_for(run, model, options, baseline_reader(run, run.options.baseline, model))
        for name in explainer.unused_options():
            run.notify(f"{explainer.name} has no use for {option(name)}, so it is ignored.")
        if stores_baseline and explainer.baselines is not None:
            explainer.metadata = replace(explainer.metadata, stored_baseline=stored_baseline(run, explainer.baselines))
        yield Explaining(run, explainer, options.reasons, shown)


def explainer_for(
    run: Run, model: Model, options: ContribOptions | FeatureImportanceOptions, baselines: Callable[[bool], Baselines]
) -> Explainer:
    """Returns the method that the options ask for, unless it would take too long on the run's input."""
    source = run.input
    references = References(baselines, source.changed, run.similar_to, bool(source.table.columns.labels))
    layer = None if isinstance(options, ContribOptions) else options.layer
    if options.target is None and layer is None and run.similar_to is None:  # The task then chooses the target.
        is_label_free = not isinstance(options, ContribOptions) and default_target(model, "")[0] == LABEL_FREE
        assumption = pixel_assumption(model.head) or (model.head.encoder_assumption if is_label_free else None)
        if assumption and assumption not in model.assumptions:
            run.doubt(assumption)
    if isinstance(options, ContribOptions):
        explainer = contributions(model, options, references)
    else:
        from nexplain_cli.methods.registry import feature_explainer  # `contrib` starts sooner without the others.

        if options.method == "permutation":
            refuse_bare_logit(model, source.all_rows())
        explainer = feature_explainer(model, options, references)
    if model.resize:
        source.first_rows()  # The number of sequences is estimated from the first ones.
    explainer.refuse_if_too_costly(source.expected_rows(), source.first_rows)
    return explainer


def described(explainer: Explainer, group_by: str | None = None, reasons: int | None = None) -> Metadata:
    """Returns the explainer's metadata, for a result that is grouped or that gives reasons."""
    metadata, target = explainer.metadata, explainer.target.name
    if group_by is not None:
        metadata = replace(metadata, settings={**metadata.settings, "group_by": group_by})
    if reasons is None:
        return metadata
    if metadata.pooled:
        raise InputError(
            f"{metadata.method} scores no single row, so it has no {option('reasons')}. Choose another "
            f"{option('method')}.",
            "reasons",
        )
    # "Debt is too high" is no reason to accept, so wording for no one class serves only a target that is named.
    outputs, wording = explainer.model.outputs, metadata.schema.wording
    named = outputs[0] if target == "all" and len(outputs) == 1 else target
    own = {(named, name): text for (kind, name), text in wording.items() if kind is None}
    own = own if named in explainer.model.head.classes else {}
    schema = replace(metadata.schema, wording=own | {key: text for key, text in wording.items() if key[0]})
    return replace(metadata, schema=schema, settings={**metadata.settings, "reasons": reasons})


class Explaining:
    """The explanations of a run's input, as a stream or as one result."""

    def __init__(self, run: Run, explainer: Explainer, reasons: int | None, shown: int) -> None:
        self.run, self._explainer, self._shown = run, explainer, shown
        explainer.metadata = described(explainer, run.options.group_by, reasons)
        self._advance = RowCounter(explainer.model, run.progress, "rows", run.input.expected_rows())
        self._has_failed = False
        self.totals = Totals(explainer.metadata)  # of what `stream` has given so far

    def stream(self) -> Iterator[Attributions]:
        for block in self._explained(self.run.input.blocks()):
            self.totals.add(block)
            yield block

    def _noted(self, rows: Rows) -> Rows:
        """Tells the explainer which of these rows are shown. Their numbers rise."""
        if len(first := rows.numbers[: self._shown]):
            self._explainer.shown, self._shown = range(first[-1] + 1), self._shown - len(first)
        return rows

    def result(self) -> Attributions:
        rows = Rows.join(list(self.run.input.blocks()))
        whole = Attributions.collect(self._explained([rows]), rows.values)
        if self._has_failed:
            self.totals.add(whole)
        return self.run.delivered(whole, self.totals.failure)

    def _explained(self, blocks: Iterable[Rows]) -> Iterator[Attributions]:
        for block in self._explainer.stream(map(self._noted, blocks), self._advance):
            self._has_failed |= block.passed is not None and not block.passed.all()
            if "reasons" in block.settings and "threshold" in block.settings and len(block):
                self._note_moved_base(block)
            yield block

    def _note_moved_base(self, block: Attributions) -> None:
        """Says so if the threshold gives the baseline another class, whose rows then need no reason to have it too."""
        asked, metadata = row_question(block), block.metadata
        if asked.cut is None or not (metadata.classes and metadata.complete and "compared_with" in block.settings):
            return
        low, high = sorted((asked.cut, 0.5 if metadata.quantity == "probability" else 0))
        if low < block.bases[0] < high:
            own, other = map(quoted, metadata.classes[:: 1 if block.settings["threshold"] > 0.5 else -1])
            self.run.notify(
                f"At this threshold the baseline itself is predicted {own}, so a row may be {own} with slight reasons "
                f"or none. For the reasons that decide, give rows that are predicted {other} as {option('baseline')}."
            )
