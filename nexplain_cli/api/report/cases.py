"""The rows that a report explains one by one."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from nexplain_cli import limits
from nexplain_cli.api.counterfactual import counterfactual_finder_for
from nexplain_cli.api.example_importance import example_finder_for
from nexplain_cli.api.run import Run
from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.head import Head
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.example_scores import NO_EXAMPLE, ExampleScores
from nexplain_cli.core.results.report import Case, Neighbours
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, counted, option
from nexplain_cli.methods.decisions.counterfactuals.features import NoRangesError
from nexplain_cli.methods.decisions.counterfactuals.finder import CounterfactualFinder
from nexplain_cli.methods.decisions.counterfactuals.goals import written_ends
from nexplain_cli.methods.explainer import Explainer
from nexplain_cli.methods.performance import Answers
from nexplain_cli.methods.prediction import predictions
from nexplain_cli.methods.targets import SUM
from nexplain_cli.options.commands import CounterfactualOptions, ReportOptions
from nexplain_cli.options.methods import ChangeOptions, ExampleMethodOptions
from nexplain_cli.readers.tables.selection import parse_rows

UNLABELLED = ("encoder", "autoencoder")
MOST_CLASSES, FEW_ROWS = 3, 4
SPREAD = {"A low": 0.05, "A middling": 0.5, "A high": 0.95}
NEAREST = 3


class Cases:
    """Making it refuses bad constraints, before the report's work begins."""

    def __init__(self, run: Run, options: ReportOptions, target: str) -> None:
        train = run.train.rows() if run.train else None
        self._run, self._options, self._train, self._target = run, options, train, target
        self.left_out: dict[str, str] = {}
        self.warnings: list[Diagnostic] = []
        self._seeker = self._counterfactual_finder(train or run.input.all_rows(), target)
        self.constraints = self._seeker.constraints if self._seeker else {}
        if train is None:
            self.left_out["Nearest training rows"] = f"No training rows were given ({option('train')})."
        elif run.model.is_black_box:
            why = f"{run.model.box_name.capitalize()} has no layer to compare rows in."
            self._train, self.left_out["Nearest training rows"] = None, why

    def _counterfactual_finder(self, reference: RowStore, target: str) -> CounterfactualFinder | None:
        model, to = self._run.model, self._options.to
        if not ChangeOptions.of(self._options).given():  # nobody asked for them
            if not has_columns_to_vary(model):
                return None
            if model.task != "classifier":
                self.left_out["Counterfactuals"] = f"No value to reach was given ({option('to')})."
                return None
            if len(model.features) > limits.CHANGEABLE_FEATURES and not model.recourse.freeze:
                self.left_out["Counterfactuals"] = (
                    f"The model has too many features that could change ({option('freeze')})."
                )
                return None
        is_value = written_ends(model.head, to) is not None
        options = CounterfactualOptions.of(
            self._options, target=target if is_value and target in (*model.outputs, SUM) else None
        )
        try:
            return counterfactual_finder_for(model, reference, options)
        except NoRangesError:
            self.left_out["Counterfactuals"] = f"The rows give the features no range to change in ({option('train')})."
            return None

    def of(self, rows: Rows, whys: list[str], explainer: Explainer, for_reasons: Explainer | None) -> list[Case]:
        """Reasons are for the class that a row was given, which need not be the target of its scores."""
        # All rows go together, since each call visits every leaf of a forest.
        explained = Attributions.join(list(explainer.stream([replace(rows, groups=None)])))
        reasoned = None if for_reasons is None else Attributions.join(list(for_reasons.stream([rows])))
        answers, nearest = self._seeker and self._seeker.answers(rows), self._nearest(rows)
        self.warnings += [*explained.warnings, *(self._seeker.warnings if self._seeker else ())]
        cases = []
        for n, why in enumerate(whys):
            row, own = rows.take(slice(n, n + 1)), explained.take(explained.rows == rows.numbers[n])
            reasons = None if reasoned is None else reasoned.take(reasoned.rows == rows.numbers[n])
            cases.append(Case(why, row, own, reasons, answers[n] if answers else None, nearest[n] if nearest else None))
        return cases

    def _nearest(self, rows: Rows) -> list[Neighbours]:
        if (train := self._train) is None:
            return []
        count = min(NEAREST, len(train))
        options = ExampleMethodOptions.of(self._options, method="knn", top=count, neighbors=count)
        finder = example_finder_for(self._run, self._run.model, options, None)
        found = ExampleScores.join(list(finder.stream([rows])))
        self.warnings += found.warnings
        nearest = []
        for n, numbers in enumerate(found.examples):
            examples = train.numbered(numbers[numbers != NO_EXAMPLE])
            said = self._said(rows.take(slice(n, n + 1)), examples)
            nearest.append(Neighbours(found.take(slice(n, n + 1)), examples, said))
        return nearest

    def _said(self, *blocks: Rows) -> list[str | float] | None:
        """Returns each row's class, or its value of the target."""
        model = self._run.model
        if model.task == "classifier":
            return [name for block in predictions(model, blocks) for name in np.asarray(block.classes)]
        if model.task != "regression" or self._target not in (*model.outputs, SUM):
            return None
        outputs = [model.outputs.index(self._target)] if self._target in model.outputs else slice(None)
        return [value for block in predictions(model, blocks) for value in block.outputs[:, outputs].sum(1).tolist()]


def has_columns_to_vary(model: Model) -> bool:
    """Returns whether curves and counterfactuals would say something."""
    return model.medium.has_free_columns and not model.schema.has_axes and model.task not in UNLABELLED


def named_rows(text: str, numbers: Array) -> dict[int, str]:
    """Returns the places of the rows that `explain` names."""
    spans = parse_rows(text, "explain")
    if (count := sum(map(len, spans))) > limits.REPORTED_ROWS:
        raise InputError(
            f"{option('explain')} names {counted(count, 'row')}, and the limit is {limits.REPORTED_ROWS}. "
            f"For more, use feature-importance with {option('reasons')}.",
            "explain",
        )
    wanted = [number for span in spans for number in span]
    if absent := [number for number in wanted if number not in numbers]:
        raise InputError(
            f"{option('explain')} asks for row {absent[0]}, which is not among the report's "
            f"{counted(len(numbers), 'row')}. Rows count from 0.",
            "explain",
        )
    return dict.fromkeys(np.searchsorted(numbers, wanted).tolist(), "")


def telling_rows(head: Head, answers: Answers | None, target: str, count: int) -> dict[int, str]:
    """Returns the places of a few rows, and why each is worth a look."""
    if count <= FEW_ROWS or answers is None:
        return dict.fromkeys(range(count if count <= FEW_ROWS else len(SPREAD)), "")
    if head.task == "classifier":
        chosen = _of_classes(head, answers)
    else:
        chosen = _of_output(*(answers.of_output(head, target) or (answers.values[:, 0], answers.wanted[:, 0])))
    return {int(place): why for place, why in chosen}


def _of_classes(head: Head, answers: Answers) -> Iterator[tuple[Any, str]]:
    values, given, wanted = answers
    with np.errstate(divide="ignore", invalid="ignore"):
        rivals = np.log(values if head.two_classes else np.sort(values)[:, -2:])
        sureness = abs(rivals[:, 1] - rivals[:, 0] - head.cut)  # How far the decision is from changing, in log-odds.
    for n in sorted(np.argsort(-given.sum(axis=0), kind="stable")[:MOST_CLASSES]):
        if len(places := np.flatnonzero(given[:, n])):
            yield places[_at_quantile(sureness[places], 0.5)], "A typical row of its predicted class"
    yield sureness.argmin(), "The closest call"
    if (wrong := wanted[given] == 0).any():
        yield np.where(wrong, sureness, -1).argmax(), "The most confident mistake"


def _of_output(values: Array, wanted: Array) -> Iterator[tuple[Any, str]]:
    for words, share in SPREAD.items():
        yield _at_quantile(values, share), f"{words} prediction"
    if not np.isnan(wanted).all():
        yield np.nanargmax(abs(values - wanted)), "The largest error"


def _at_quantile(values: Array, share: float) -> int:
    return int(np.argsort(values, kind="stable")[round(share * (len(values) - 1))])
