"""Opens the JSON that `save` or a command wrote."""

import os
from collections.abc import Sequence
from typing import Any

import orjson

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.comparison import Comparison
from nexplain_cli.core.results.counterfactuals import Counterfactuals
from nexplain_cli.core.results.dependence import Dependence
from nexplain_cli.core.results.evaluation import Evaluation
from nexplain_cli.core.results.example_scores import ExampleScores
from nexplain_cli.core.results.findings import CheckReport
from nexplain_cli.core.results.records import SCHEMA, Record
from nexplain_cli.core.results.result import Result
from nexplain_cli.errors import InputError, reading, refusing
from nexplain_cli.options.kinds import FILE

HOW = "Write it with save('NAME.json'), or as a command's JSON output."
RESULTS: dict[str, type[Result]] = {
    "contrib": Attributions,
    "feature-importance": Attributions,
    "example-importance": ExampleScores,
    "dependence": Dependence,
    "counterfactual": Counterfactuals,
    "check": CheckReport,
    "compare": Comparison,
    "evaluate": Evaluation,
}


def load_result(path: str | os.PathLike[str]) -> Any:
    """Reads a result back from the JSON that a command or `save` wrote."""
    with reading(path := FILE.accept("path", path)):
        try:
            record = orjson.loads(path.read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise InputError(f"is not JSON in UTF-8 ({error}). {HOW}") from None
        damage = (AttributeError, LookupError, TypeError, ValueError, OverflowError)
        with refusing(damage, lambda _: f"is not a whole result of nexplain's. {HOW}"):
            if record["schema"] != SCHEMA:
                raise InputError(f"its schema is {record['schema']!s:.20}, and this nexplain reads 1. Upgrade it.")
            if "summary" in record:
                raise InputError("holds a summary, which has no rows to load. Read it with json.load.")
            kind = RESULTS[record["command"]]
            return kind.from_record({"title": path.name, **record, **_lacking(kind, record)})


# The rest serves files without `metadata`, which earlier releases wrote. It is worked out here as well as it can be.


def _lacking(kind: type[Result], record: Record) -> Record:
    if "metadata" in record or kind not in (Attributions, Dependence):
        return {}
    settings = record["settings"]
    has_classes = settings["task"] in ("classifier", "multilabel")
    if kind is Dependence:
        return {"metadata": {"quantity": "probability" if has_classes else "output", "classes": []}}
    named = {"label-free": "label-free", "reconstruction-error": "error", "loss": "loss"}.get(settings.get("target"))
    unnamed = "output" if not has_classes else "logit" if record["command"] == "contrib" else "unit"
    quantity = "likeness" if "similar_to" in settings else named or settings.get("space") or unnamed
    records = record["explanations"]
    records, described = _with_names(records) if "parts" in records[0] else (records, _columns_of(records))
    metadata = {"quantity": quantity, "pooled": record["method"] == "permutation", "input": described}
    return {"metadata": metadata, "explanations": records}


def _columns_of(records: Sequence[Record]) -> dict[str, Any]:
    """Such a file names its groups but not their members, so each gets all the columns that have no score."""
    features = records[0]["scores"]
    cells = {name: [each["inputs"][name] for each in records] for name in records[0]["inputs"]}
    levels = {name: list(dict.fromkeys(cell for cell in own if isinstance(cell, str))) for name, own in cells.items()}
    reasons = [(each["target"], reason) for each in records for reason in each.get("reasons", ()) if "text" in reason]
    return {
        "groups": {
            name: [column for column in cells if column not in features] for name in features if name not in cells
        },
        "categories": {name: {"levels": own} for name, own in levels.items() if own},
        "indices": {},
        "gaps_allowed": [name for name, own in cells.items() if None in own],
        "series": None,
        "wording": [[target, reason["feature"], reason["text"]] for target, reason in reasons],
    }


def _with_names(records: Sequence[Record]) -> tuple[list[Record], dict[str, Any]]:
    """Returns the records with their parts' names and their texts, and the traits of their input."""
    parts = [part for each in records for part in each["parts"]]
    is_text = not parts or "text" in parts[0]
    columns = (dict.fromkeys(part.get("column", "text") for part in parts) or ["text"]) if is_text else []
    named: list[Record] = [
        {**each, "part_names": _names(each["parts"]), "texts": [_text(each["parts"], name) for name in columns]}
        for each in records
    ]
    kind = "text" if is_text else "image" if "box" in parts[0] else "series"
    return named, {"kind": kind, "numeric": kind == "series", "open_vocabulary": is_text, "columns": list(columns)}


def _names(parts: Sequence[Record]) -> list[str]:
    if across := sum(part["box"][1::2] == parts[0]["box"][1::2] for part in parts if "box" in part):
        return [f"{place // across},{place % across}" for place in range(len(parts))]
    return [part.get("name") or part["text"].casefold() for part in parts]


def _text(parts: Sequence[Record], column: str) -> str:
    """Returns its words in their places, with spaces for what lay between them."""
    text = ""
    for part in parts:
        if part.get("column", column) == column:
            text = text[: part["start"]].ljust(min(part["start"], len(text) + 10_000)) + part["text"]
    return text
