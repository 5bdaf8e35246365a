"""Counterfactuals as CSV, JSON and JSON Lines."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from nexplain_cli.core.results.counterfactuals import Answer, RowAnswers
from nexplain_cli.render.files.encoding import csv_records, json_document, json_lines

CHANGE_COLUMNS = ("counterfactual", "distance", "prediction", "probability", "feature", "from", "to")


def counterfactual_file(
    blocks: Iterable[Sequence[RowAnswers]], form: str, tail: Callable[[], Mapping[str, Any]]
) -> Iterable[bytes]:
    if form == "csv":
        tables = (csv_records([line for each in block for line in counterfactual_lines(each)]) for block in blocks)
        return (table.partition(b"\n")[2] if n else table for n, table in enumerate(tables))
    batches = (map(counterfactual_record, block) for block in blocks)
    if form == "jsonl":
        return json_lines(batches)
    return json_document({"command": "counterfactual"}, "explanations", batches, tail)


def counterfactual_record(row: RowAnswers) -> dict[str, Any]:
    now = _present(row.now._asdict())
    return _status(row) | now | {"counterfactuals": list(map(_answer_record, row.counterfactuals))}


def _present(record: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if value is not None}


def _status(row: RowAnswers) -> dict[str, Any]:
    keys = ("row", "id", "goal", "found", "already_met", "optimal", "proof")
    return _present({key: getattr(row, key) for key in keys})


def _answer_record(answer: Answer) -> dict[str, Any]:
    changes = {name: {"from": before, "to": after} for name, (before, after) in answer.changes.items()}
    return _present(answer._asdict() | {"changes": changes})


def counterfactual_lines(row: RowAnswers) -> Iterator[dict[str, Any]]:
    """A line for each change, and one for a row that has none."""
    lines: list[Sequence[Any]] = [
        (n, *answer[1:], name, *change)
        for n, answer in enumerate(row.counterfactuals, 1)
        for name, change in answer.changes.items()
    ]
    for line in lines or [(None, 0.0 if row.found else None, *row.now, None, None, None)]:
        yield _status(row) | dict(zip(CHANGE_COLUMNS, line, strict=True))
