"""The rows that a report explains one by one."""

from dataclasses import replace

import numpy as np

from nexplain_cli import limits
from nexplain_cli.api.context.context import Context
from nexplain_cli.api.counterfactual import counterfactual_finder_for
from nexplain_cli.api.example_importance import example_finder_for
from nexplain_cli.api.report.choosing import has_columns_to_vary
from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.names import NameIndex
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.example_scores import NO_EXAMPLE, ExampleScores
from nexplain_cli.core.results.report import Case, Neighbours
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.errors import option
from nexplain_cli.methods.decisions.counterfactuals.finder import CounterfactualFinder
from nexplain_cli.methods.decisions.counterfactuals.levers import NoRangesError
from nexplain_cli.methods.explainer import Explainer
from nexplain_cli.methods.prediction import predictions

CONSTRAINTS = ("freeze", "only_up", "only_down", "range", "max_changes")
PROOF_SECONDS, NEAREST = 1.0, 3


class Cases:
    """Making it refuses bad constraints, before the report's work begins."""

    def __init__(self, context: Context, rows: RowStore, train: RowStore | None, target: str) -> None:
        self._context, self._train, self._target = context, train, target
        self.left_out: dict[str, str] = {}
        self.warnings: list[Diagnostic] = []
        self.constraints = {key: context.options[key] for key in CONSTRAINTS if context.options[key] not in (None, ())}
        self._seeker = self._counterfactual_finder(train or rows, target)
        if train is None:
            self.left_out["Nearest training rows"] = f"No training rows were given ({option('train')})."
        elif context.model.is_black_box:
            self._train, self.left_out["Nearest training rows"] = None, "A black box has no layer to compare rows in."

    def _counterfactual_finder(self, reference: RowStore, target: str) -> CounterfactualFinder | None:
        model, given = self._context.model, self._context.options
        to, seconds = given["to"], PROOF_SECONDS if given["proof_seconds"] is None else given["proof_seconds"]
        if to is None and not self.constraints:  # nobody asked for them
            if not has_columns_to_vary(model):
                return None
            if model.task != "classifier":
                self.left_out["Counterfactuals"] = f"No value to reach was given ({option('to')})."
                return None
            if len(model.features) > limits.CHANGEABLE_FEATURES:
                self.left_out["Counterfactuals"] = (
                    f"The model has too many features that could change ({option('freeze')})."
                )
                return None
        is_value = str(to).lstrip()[:1] in ("<", ">") and not NameIndex(model.head.classes).matches(str(to))
        own = {"target": target if is_value and target in model.outputs else None, "proof_seconds": seconds}
        try:
            return counterfactual_finder_for(self._context, reference, given | own)
        except NoRangesError:
            self.left_out["Counterfactuals"] = f"The rows give the features no range to change in ({option('train')})."
            return None

    def of(self, rows: Rows, whys: list[str], explainer: Explainer, for_reasons: Explainer | None) -> list[Case]:
        """Reasons are for the class that a row was given, which need not be the target of its scores."""
        explained = Attributions.join(list(explainer.stream([replace(rows, groups=None)])))
        answers, nearest = self._seeker and self._seeker.answers(rows), self._nearest(rows)
        self.warnings += [*explained.warnings, *(self._seeker.warnings if self._seeker else ())]
        cases = []
        for n, why in enumerate(whys):
            row, own = rows.take(slice(n, n + 1)), explained.take(slice(n, n + 1))
            reasons = None if for_reasons is None else for_reasons.explain(row)
            cases.append(Case(why, row, own, reasons, answers[n] if answers else None, nearest[n] if nearest else None))
        return cases

    def _nearest(self, rows: Rows) -> list[Neighbours]:
        if (train := self._train) is None:
            return []
        count = min(NEAREST, len(train))
        given = {**self._context.options, "method": "knn", "top": count, "neighbors": count}
        finder = example_finder_for(self._context, None, train, given, self._context.model)
        found = ExampleScores.join(list(finder.stream([rows])))
        self.warnings += found.warnings
        nearest = []
        for n, places in enumerate(found.examples):
            examples = train.take(places[places != NO_EXAMPLE])
            said = self._said(rows.take(slice(n, n + 1)), examples)
            nearest.append(Neighbours(found.take(slice(n, n + 1)), examples, said))
        return nearest

    def _said(self, *blocks: Rows) -> list[str | float] | None:
        """Each row's class, or its value of the target."""
        model = self._context.model
        if model.task == "classifier":
            return [name for block in predictions(model, blocks) for name in np.asarray(block.classes)]
        if model.task != "regression" or self._target not in model.outputs:
            return None
        output = model.outputs.index(self._target)
        return [value for block in predictions(model, blocks) for value in block.outputs[:, output].tolist()]
