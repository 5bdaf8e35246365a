"""The report's figures and sentences, as people read them."""

from collections.abc import Iterator, Mapping
from typing import Any

from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.counterfactuals import RowAnswers
from nexplain_cli.core.results.performance import Performance
from nexplain_cli.core.results.report import Case
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.core.schema import Schema
from nexplain_cli.errors import counted, listed
from nexplain_cli.render.digits import number

MEASURES = {
    "accuracy": "Accuracy",
    "commonest_class": "Accuracy of always giving the commonest class",
    "balanced_accuracy": "Balanced accuracy",
    "auc": "Area under the ROC curve",
    "rows": "Rows",
    "precision": "Precision",
    "recall": "Recall",
    "mean_error": "Mean error",
    "mae": "Mean absolute error",
    "rmse": "Root mean squared error",
    "r2": "R²",
    "selection": "Predicted {}",
    "true_positive": "True-positive rate",
    "false_positive": "False-positive rate",
    "mean": "Mean prediction of {}",
}
SHARES = {"accuracy", "commonest_class", "balanced_accuracy", "precision", "recall"}
SHARES |= {"selection", "true_positive", "false_positive"}
CONSTRAINTS = {
    "freeze": "frozen",
    "only_up": "only up",
    "only_down": "only down",
    "range": "ranges",
    "max_changes": "most changes",
}


def measure(value: float | None, key: str) -> str:
    if value is None:
        return "–"
    if key in SHARES:
        return f"{value:.1%}"
    return f"{value:,}" if key == "rows" else f"{value:.3f}" if key in ("auc", "r2") else number(float(f"{value:.4g}"))


def constraints(given: Mapping[str, Any]) -> str:
    words = (
        f"{CONSTRAINTS[key]}: {', '.join(value) if isinstance(value, tuple) else value}" for key, value in given.items()
    )
    return "; ".join(words)


def rows_of(warning: Diagnostic) -> str:
    more = f" and {warning.count - 10:,} more" if warning.count > 10 else ""
    return f"{'Row' if warning.count == 1 else 'Rows'} {listed(warning.rows[:10])}{more}." if warning.rows else ""


def model_facts(model: Mapping[str, Any], medium: str) -> Iterator[tuple[str, str]]:
    yield "Task", model["task"]
    yield "Size", f"{counted(len(model['layers']), 'layer')}, {counted(model['parameters'], 'parameter')}"
    if medium == "text":
        yield "Reads", f"text, of up to {model['text']['max_tokens']:,} tokens" if "text" in model else "text"
    elif medium == "image":
        yield "Reads", "images, as " + " × ".join(map(str, model["input_shape"])) + " values"
    elif "variables" in model:
        steps = counted(model["steps"], "step") if model["steps"] else "any number of steps"
        yield "Reads", f"{steps} of {listed(model['variables'], 30)}"
    else:
        yield f"Reads {counted(len(model['features']), 'feature')}", listed(model["features"], 30)
    yield f"Gives {counted(len(model['outputs']), 'output')}", listed(model["outputs"], 12)


def outcome(case: Case) -> str:
    """What the model says of the row, and what its label does."""
    row = case.explanation
    is_predicted = row.predictions is not None and (row.targets[0] == row.predictions[0] or not _is_of_a_class(row))
    facts = [] if row.predictions is None else [f"Predicted {row.predictions[0]}"]
    if row.probabilities is not None and is_predicted:
        facts[0] += f", with probability {probability(row.probabilities[0])}"
    elif row.probabilities is not None:
        facts.append(f"The probability of {row.targets[0]} is {probability(row.probabilities[0])}")
    elif row.metadata.quantity == "output" and row.versus is None:
        facts.append(f"Predicted {row.targets[0]}: {number(row.values[0])}")
    if case.row.labels is not None and any(labels := case.row.labels[0].tolist()):
        facts.append(f"Labelled {listed(labels, 8)}")
    return "".join(f"{fact}. " for fact in facts)


def _is_of_a_class(row: Attributions) -> bool:
    return row.probabilities is not None and row.metadata.quantity in ("logit", "probability")


def probability(value: float) -> str:
    return "above 0.999" if value > 0.999 else "below 0.001" if value < 0.001 else f"{value:.3f}"


def changed_outcome(found: RowAnswers) -> str:
    if not found.found or found.already_met:
        return ""
    prediction = found.counterfactuals[0].prediction
    return f"With these values the model gives {prediction if isinstance(prediction, str) else f'{prediction:.7g}'}."


def headline(found: Performance) -> str:
    if found.overall:
        return f"Accuracy {measure(found.overall['accuracy'], 'accuracy')}"
    key = "mae" if "mae" in next(iter(found.by_output.values())) else "auc"
    each = [f"{measure(measures[key], key)} for {name}" for name, measures in found.by_output.items()]
    return f"{MEASURES[key]} {listed(each, 3)}"


def leaders(totals: Totals) -> str:
    """Not of words, where the commonest would lead."""
    if totals.metadata.schema.has_pixels or totals.metadata.schema.kind == "text":
        return ""
    first = [entry for entry in totals.rankings()[0][:3] if entry["share"]]
    return ", ".join(f"{entry['feature'][:60]} ({entry['share']:.0%})" for entry in first)


def reasons_heading(row: Attributions) -> str:
    if _is_of_a_class(row):
        if row.predictions is not None and row.predictions[0] != row.targets[0]:
            return f"What spoke for {row.targets[0]}, but was outweighed"
        return f"Principal reasons for {row.targets[0]}"
    return "Principal reasons for a higher value"


def reason(found: Mapping[str, Any], schema: Schema) -> str:
    name, value = found["feature"], found["input"]
    if value is None:
        is_gap = schema.kind == "table" and name in schema.columns and name not in schema.groups
        return f"{name} is missing" if is_gap else name
    return f"{name} = {value if isinstance(value, str) else number(value)}"
