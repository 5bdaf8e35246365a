"""A saved result of any command, as the object that it was written from."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from nexplain_cli.core.results.counterfactuals import Answer, Change, Counterfactuals, Outcome, RowAnswers
from nexplain_cli.core.results.dependence import Curve, Dependence
from nexplain_cli.core.results.example_scores import PADDING, ExampleScores
from nexplain_cli.core.results.findings import CheckReport, Evaluation, Offenders, Verdict
from nexplain_cli.core.results.findings import Outcome as RuleOutcome
from nexplain_cli.errors import InputError, reading
from nexplain_cli.readers.saved.attributions import read_attributions
from nexplain_cli.readers.saved.records import Record, column_of, padded, warnings_of

HOW = "Write it with save('NAME.json'), or as a command's JSON output."
DIGESTS = ("model_sha256", "input_sha256")
# By JSON key: the attribute, and its type.
OF_ROWS = {
    "id": ("ids", object), "label": ("labels", object), "loss": ("losses", float), "text": ("texts", object),
    "relative_error": ("relative_errors", float), "text_pair": ("text_pairs", object),
    "prediction": ("predictions", object),
}  # fmt: skip
OF_EXAMPLES = {
    "row": ("examples", np.int64), "id": ("example_ids", object), "label": ("example_labels", object),
    "score": ("scores", float), "distance": ("distances", float), "kernel": ("kernels", float),
    "text": ("example_texts", object), "text_pair": ("example_text_pairs", object),
}  # fmt: skip
OF_VERDICTS = ("passed", "measured", "limit", "unit", "message", "features", "rows", "count", "check", "name")


def read_result(path: Path) -> tuple[Any, dict[str, str | None]]:
    """The result, and the digests of the files that it came from."""
    with reading(path):
        try:
            document = orjson.loads(path.read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise InputError(f"is not JSON in UTF-8 ({error}). {HOW}") from None
        try:
            if document["schema"] != 1:
                raise InputError(f"its schema is {document['schema']!s:.20}, and this nexplain reads 1. Upgrade it.")
            settings = dict(document.get("settings", {}))
            digests = {key: settings.pop(key) for key in DIGESTS if key in settings}
            return READERS[document["command"]]({"title": path.name, **document}, settings), digests
        except InputError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
            raise InputError(f"is not a whole result of nexplain's. {HOW}") from None


def _examples(document: Record, settings: dict[str, Any]) -> ExampleScores:
    itself = "examples" in document
    records = document["examples" if itself else "explanations"]
    lines = [[{"row": each["row"], "score": each["score"]}] if itself else each["examples"] for each in records]
    first = next(line[0] for line in lines if line)
    arrays: dict[str, Any] = {name: column_of(records, key, kind) for key, (name, kind) in OF_ROWS.items()} | {
        name: padded([[example[key] for example in line] for line in lines], PADDING[name], kind)
        for key, (name, kind) in OF_EXAMPLES.items()
        if key in first
    }
    return ExampleScores(
        document["method"], settings, np.array([each["row"] for each in records], np.int64), against_itself=itself,
        converged=document["converged"], warnings=warnings_of(document),
        **{name: array for name, array in arrays.items() if array is not None},
    )  # fmt: skip


def _dependence(document: Record, settings: dict[str, Any]) -> Dependence:
    def curve(record: Record) -> Curve:
        arrays: dict[str, Any] = {key: np.array(record[key]) for key in ("mean", "rows", "individual") if key in record}
        return Curve(**{**record, **arrays})

    quantity = "probability" if settings["task"] in ("classifier", "multilabel") else "output"
    return Dependence(document["method"], quantity, settings, [*map(curve, document["curves"])], warnings_of(document))


def _counterfactuals(document: Record, settings: dict[str, Any]) -> Counterfactuals:
    def answer(record: Record) -> Answer:
        changes = {name: Change(change["from"], change["to"]) for name, change in record["changes"].items()}
        return Answer(changes, record["distance"], record["prediction"], record.get("probability"))

    def answers(row: Record) -> RowAnswers:
        now, found = Outcome(row["prediction"], row.get("probability")), tuple(map(answer, row["counterfactuals"]))
        return RowAnswers(row["row"], row.get("id"), row["goal"], now, found, row["optimal"], row["proof"])

    return Counterfactuals(tuple(map(answers, document["explanations"])), document["settings"], warnings_of(document))


def _check(document: Record, settings: dict[str, Any]) -> CheckReport:
    def outcome(rule: Record) -> RuleOutcome:
        verdict = Verdict(
            rule["passed"], rule["measured"], rule["limit"], rule.get("unit", ""), rule["message"],
            Offenders(rule["rows"], rule["count"]), rule["features"],
            {key: value for key, value in rule.items() if key not in OF_VERDICTS},
        )  # fmt: skip
        return RuleOutcome(rule["check"], rule["name"], verdict)

    outcomes = list(map(outcome, document["checks"]))
    return CheckReport(document["title"], document.get("row_count"), outcomes, warnings_of(document))


def _evaluation(document: Record, settings: dict[str, Any]) -> Evaluation:
    return Evaluation(document["measure"], settings, document["results"], document["skipped"], warnings_of(document))


READERS: dict[str, Callable[[Record, dict[str, Any]], Any]] = {
    "contrib": read_attributions,
    "feature-importance": read_attributions,
    "example-importance": _examples,
    "dependence": _dependence,
    "counterfactual": _counterfactuals,
    "check": _check,
    "evaluate": _evaluation,
}
