"""The report's figures and sentences, as people read them."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nexplain_cli.core.diagnostics import Diagnostic, rows_named
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.counterfactuals import RowAnswers
from nexplain_cli.core.results.groups import FEWEST_ROWS, Gap
from nexplain_cli.core.results.records import Record
from nexplain_cli.core.results.report import Case, Group, Report, Statistic
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.core.rows import Rows
from nexplain_cli.errors import counted, listed, option
from nexplain_cli.render.lines import reason_value, too_few
from nexplain_cli.render.question import overall_question
from nexplain_cli.render.tables.decisions import constraints_in_words, outcome_text
from nexplain_cli.render.text import number, row_title, shortened
from nexplain_cli.render.views import Views, views_of

MEASURES = {
    "accuracy": "Accuracy",
    "commonest_class": "Share of the commonest label",
    "balanced_accuracy": "Balanced accuracy",
    "auc": "Area under the ROC curve",
    "average_precision": "Average precision",
    "brier": "Brier score",
    "constant_brier": "Brier score of a constant",
    "rows": "Labelled",
    "predicted": "Predicted",
    "precision": "Precision",
    "recall": "Recall",
    "mean_error": "Mean error",
    "mae": "Mean absolute error",
    "constant_mae": "Mean absolute error of the median",
    "naive_mae": "Mean absolute error of the last value",
    "rmse": "Root mean squared error",
    "r2": "R²",
    "selection": "Predicted {}",
    "labelled": "Labelled {}",
    "true_positive": "True-positive rate",
    "false_positive": "False-positive rate",
    "mean": "Mean prediction of {}",
}
SHARES = {"accuracy", "commonest_class", "balanced_accuracy", "precision", "recall"}
SHARES |= {"selection", "labelled", "true_positive", "false_positive"}
LONG_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]{6,}")
MOST_COLUMNS, LONGEST_CELL, LONGEST_TEXT = 10, 30, 400


def measure(value: float | None, key: str) -> str:
    if value is None:
        return "–"
    if key in SHARES:
        return share(value)
    if key in ("rows", "predicted"):
        return f"{value:,}"
    return f"{value:.3f}" if key in ("auc", "average_precision", "r2") else number(value, 4)


def share(value: float) -> str:
    """Returns a percentage that keeps its digits near 0 and 1, where rare classes are."""
    near = min(value, 1 - value)
    return f"{value:.{3 if 0 < near < 0.001 else 2 if 0 < near < 0.01 else 1}%}"


def constraints(given: Mapping[str, Any]) -> str:
    said = f"Constraints: {constraints_in_words(given)}. " if given else "No constraints were given. "
    return said + (
        ""
        if "freeze" in given
        else f"Nothing is frozen, so an answer may change what nobody can: keep a feature with {option('freeze')}, "
        "or under 'recourse' in the model file."
    )


def rows_of(warning: Diagnostic) -> str:
    return f"{rows_named(warning.rows, warning.count, 10).capitalize()}." if warning.rows else ""


def model_facts(report: Report, views: Views) -> Iterator[tuple[str, str]]:
    model, settings = report.model, report.importance.metadata.settings
    yield "Task", model["task"]
    if "black_box" in settings:
        yield "Kind", "An ensemble of trees" if "trees" in model else "A black box, known by its outputs"
    else:
        yield "Size", f"{counted(len(model['layers']), 'layer')}, {counted(model['parameters'], 'parameter')}"
    yield views.reads(model)
    yield f"Gives {counted(len(model['outputs']), 'output')}", listed(model["outputs"], 12)


def outcome(case: Case) -> str:
    """Returns what the model says of the row, and what its label does."""
    row = case.explanation
    is_predicted = row.predictions is not None and (row.targets[0] == row.predictions[0] or not _is_of_a_class(row))
    facts = [] if row.predictions is None else [f"Predicted {row.predictions[0]}"]
    if row.probabilities is not None and is_predicted:
        facts[0] += f", with probability {_probability(row)}"
    elif row.probabilities is not None:
        facts.append(f"The probability of {row.targets[0]} is {_probability(row)}")
    elif (quantity := row.metadata.quantity) in ("output", "logarithm") and row.versus is None:
        value = math.exp(row.values[0]) if quantity == "logarithm" else row.values[0]
        facts.append(f"Predicted {row.targets[0]}: {number(value)}")
    if row.metadata.of_answers:
        facts.append(f'The answer is "{" ".join(row.targets)}"')
    if case.row.labels is not None and any(labels := case.row.labels[0].tolist()):
        rounded = (number(float(each)) if LONG_DECIMAL.fullmatch(each) else each for each in labels)
        facts.append(f"Labelled {listed(rounded, 8)}")
    return "".join(f"{fact}. " for fact in facts)


def _is_of_a_class(row: Attributions) -> bool:
    return row.probabilities is not None and row.metadata.quantity in ("logit", "probability")


def _probability(row: Attributions) -> str:
    """A close call gets the digits that show its side of the threshold."""
    assert row.probabilities is not None
    value, threshold = row.probabilities[0], row.metadata.settings.get("threshold", 0.5)
    if min(abs(value - threshold), abs(1 - value - threshold)) < 0.001:
        return f"{value:.6f}"
    return "above 0.999" if value > 0.999 else "below 0.001" if value < 0.001 else f"{value:.3f}"


def changed_outcome(found: RowAnswers) -> str:
    if not found.found or found.already_met:
        return ""
    return f"With these values the model gives {outcome_text(found.counterfactuals[0].prediction)}."


def leaders(totals: Totals) -> str:
    if not views_of(totals.metadata).has_leaders:
        return ""
    first = [entry for entry in totals.rankings()[0][:3] if entry["share"]]
    return ", ".join(f"{entry['feature'][:60]} ({entry['share']:.0%})" for entry in first)


def reasons_heading(row: Attributions) -> str:
    if _is_of_a_class(row):
        if row.predictions is not None and row.predictions[0] != row.targets[0]:
            return f"What spoke for {row.targets[0]}, but was outweighed"
        return f"Principal reasons for {row.targets[0]}"
    return "Principal reasons for a higher value"


def reason(row: Attributions, found: Record) -> str:
    value = reason_value(row, found)
    return str(found["feature"]) + ("" if not value else " is missing" if found["input"] is None else f" = {value}")


def heading_of(statistic: Statistic) -> str:
    return MEASURES[statistic.measure].format(shortened(statistic.target, 20))


def interval(ends: tuple[float, float]) -> str:
    return f"{100 * ends[0]:.1f} to {ends[1]:.1%}"


def about_statistics(statistics: Sequence[Statistic]) -> str:
    kinds, notes = {each.measure: each.target for each in statistics}, []
    if "true_positive" in kinds:
        name = kinds["true_positive"]
        notes.append(
            f"The true-positive rate is how often {name} is predicted for rows with that label, and the false-positive "
            "rate how often for the others. Precision is how often that prediction is right."
        )
    notes += ["Under each rate is its 95% interval."] * any(kind in SHARES for kind in kinds)
    return " ".join([*notes, *[f"Fewer than {FEWEST_ROWS} rows are no evidence."] * bool(kinds)])


def spread(groups: Sequence[Group]) -> str:
    """Returns the range of the groups' predictions. Of several classes, it is that of the one with the widest."""
    ranges = []
    for column in zip(*(group.statistics for group in groups), strict=True):
        known = sorted(
            (own.value, group.name) for own, group in zip(column, groups, strict=True) if own.value is not None
        )
        if len(known) > 1 and (first := column[0]).measure == groups[0].statistics[0].measure:
            low, high = (f"{measure(value, first.measure)} ({name[:60]})" for value, name in (known[0], known[-1]))
            ranges.append((known[-1][0] - known[0][0], f"{heading_of(first)}: from {low} to {high}"))
    return max(ranges)[1] if ranges else ""


def gap(report: Report, widest: Gap) -> str:
    own, other = (measure(value, "mean") for value in (widest.value, widest.versus_value))
    subject = overall_question(report.importance, widest.target).subject
    return (
        f"The mean {subject} is {own} for {widest.group}, and {other} for {widest.versus}, the "
        f"largest group. {too_few(report.importance, widest)}"
    )


def neighbour_table(case: Case, views: Views) -> list[list[str]]:
    """Returns a row beside its nearest training rows, as the cells of a table with a line of headers."""
    assert case.nearest is not None
    rows, said = case.nearest.rows, case.nearest.predictions
    names = [row_title(n, None if rows.ids is None else rows.ids[k]) for k, n in enumerate(rows.numbers)]
    outcomes = [] if rows.labels is None else [["Label", _labels(case.row)[0], *_labels(rows)]]
    outcomes += [] if said is None else [["Predicted", *map(_cell, said)]]
    if views.prints_inputs:
        texts = [shortened(" | ".join(each), LONGEST_TEXT) for each in rows.values]
        columns = [["Training", *names], *([line[0], *line[2:]] for line in outcomes), ["Text", *texts]]
        return list(map(list, zip(*columns, strict=True)))
    schema = views.schema
    written = schema.as_written(np.vstack([case.row.values, rows.values]))
    leading = np.argsort(-abs(case.explanation.scores[0]), kind="stable")
    shown = [column for feature in leading for column in schema.members[feature][1]][:MOST_COLUMNS]
    lines = [[shortened(schema.columns[n], LONGEST_CELL), *(_cell(row[n]) for row in written)] for n in shown]
    return [["", "This row", *(f"Training {name[0].lower()}{name[1:]}" for name in names)], *lines, *outcomes]


def _labels(rows: Rows) -> list[str]:
    return [""] * len(rows) if rows.labels is None else [_cell(", ".join(each)) for each in rows.labels]


def _cell(value: str | float | None) -> str:
    return "missing" if value is None else shortened(value, LONGEST_CELL) if isinstance(value, str) else number(value)
