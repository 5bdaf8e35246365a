"""The JSON of `contrib` and `feature-importance`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nexplain_cli.core.categories import Category
from nexplain_cli.core.results.attributions import Attributions, LayerTrace, Metadata
from nexplain_cli.core.schema import Schema
from nexplain_cli.core.segments import Part
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError
from nexplain_cli.readers.saved.records import Record, column_of, padded, warnings_of

NUMBERS = ("score", "error")


@dataclass(frozen=True, eq=False)
class SavedSchema(Schema):
    """A file names its groups, but not their members, so each has all the columns without a score of their own."""

    scored: tuple[str, ...] = ()

    @cached_property
    def members(self) -> list[tuple[str, list[int]]]:
        places, scored = {name: n for n, name in enumerate(self.columns)}, set(self.scored)
        others = [n for name, n in places.items() if name not in scored]
        return [(name, [places[name]] if name in places else others) for name in self.scored]

    @cached_property
    def reported(self) -> tuple[str, ...]:
        return self.scored


def read_attributions(document: Record, settings: dict[str, Any]) -> Attributions:
    if "summary" in document:
        raise InputError("holds a summary, which has no rows to load. Read it with json.load.")
    records, completeness = document["explanations"], document["completeness"]
    dtype = np.float32 if settings.get("dtype") == "float32" else np.float64
    schema, scored = (_by_part if "parts" in records[0] else _by_feature)(records, dtype)
    integral_error = settings.pop("integral_error", None)
    metadata = Metadata(
        document["command"], document["method"], settings["task"], settings, schema, _quantity(document, settings),
        completeness["checked"], completeness["tolerance"], pooled=document["method"] == "permutation",
    )  # fmt: skip
    # The rounding that the run allowed for is not in the file, but its verdicts are.
    allowed = [abs(record["residual"]) * (2 if record["passed"] else 0) for record in records]
    return Attributions(
        metadata,
        rows=np.array([record["row"] for record in records], np.int64),
        targets=np.array([record["target"] for record in records], object),
        values=_numbers([record["value"] for record in records], dtype),
        bases=_numbers([record["base"] for record in records], dtype),
        ids=column_of(records, "id"),
        versus=column_of(records, "versus"),
        predictions=column_of(records, "prediction"),
        probabilities=column_of(records, "probability", float),
        integral_errors=None if integral_error is None else np.full(len(records), float(integral_error)),
        noise=np.array(allowed, dtype),
        warnings=warnings_of(document),
        **scored,
    )


def _numbers(cells: Sequence[Any], dtype: type) -> Array:
    """A float32 run sums some in float64."""
    numbers = np.array(cells, float)
    return numbers.astype(dtype) if (numbers.astype(dtype) == numbers).all() else numbers


def _quantity(document: Record, settings: Mapping[str, Any]) -> str:
    named = {"label-free": "label-free", "reconstruction-error": "error", "loss": "loss"}
    if "similar_to" in settings:
        return "likeness"
    if word := named.get(settings.get("target", "")) or settings.get("space"):
        return word
    if settings["task"] in ("classifier", "multilabel"):
        return "logit" if document["command"] == "contrib" else "unit"
    return "output"


def _by_feature(records: Sequence[Record], dtype: type) -> tuple[Schema, dict[str, Any]]:
    names, columns = tuple(records[0]["scores"]), tuple(records[0]["inputs"])
    cells = [[record["inputs"][name] for record in records] for name in columns]
    categories = {
        n: Category(levels)
        for n, own in enumerate(cells)
        if (levels := tuple(dict.fromkeys(cell for cell in own if isinstance(cell, str))))
    }
    for n, category in categories.items():
        codes = {level: code for code, level in enumerate(category.levels)}
        cells[n] = list(map(codes.get, cells[n]))
    reasons = [(record["target"], reason) for record in records for reason in record.get("reasons", ())]
    schema = SavedSchema(
        columns,
        categories=categories,
        fills={n: np.nan for n, own in enumerate(cells) if None in own},
        wording={(target, reason["feature"]): reason["text"] for target, reason in reasons if "text" in reason},
        scored=names,
    )

    def in_order(by_name: Any) -> Any:
        return [in_order(by_name[name]) for name in names] if isinstance(by_name, dict) else by_name

    scored: dict[str, Any] = {
        key: _numbers([in_order(record[key]) for record in records], dtype)
        for key in ("scores", "errors", "interactions", "interaction_errors")
        if key in records[0]
    }
    if "trace" in records[0]:
        scored["traces"] = np.fromiter((list(map(_layer_trace, record["trace"])) for record in records), object)
    return schema, {**scored, "inputs": np.array(cells, float).T}


def _layer_trace(record: Record) -> LayerTrace:
    return LayerTrace(record["layer"], *(np.array(record[key], float) for key in LayerTrace._fields[1:]))


def _by_part(records: Sequence[Record], dtype: type) -> tuple[Schema, dict[str, Any]]:
    every = [record["parts"] for record in records]
    first = next((parts[0] for parts in every if parts), {"text": "", "score": 0})
    scored: dict[str, Any] = {
        f"{key}s": padded([[part[key] for part in parts] for parts in every], 0, dtype if key == "score" else float)
        for key in NUMBERS
        if key in first
    }
    scored["row_parts"] = np.fromiter(map(_parts, every), object)
    if "text" not in first:
        return Schema(("input",)), {**scored, "inputs": np.empty((len(records), 0))}
    columns = tuple(dict.fromkeys(part.get("column", "text") for parts in every for part in parts)) or ("text",)
    texts: Array = np.array([[_text(parts, column) for column in columns] for parts in every], object)
    return Schema.of_texts(columns), {**scored, "inputs": texts}


def _parts(records: Sequence[Record]) -> tuple[Part, ...]:
    across = sum(part["box"][1::2] == records[0]["box"][1::2] for part in records if "box" in part)

    def name(place: int, part: Record) -> str:
        return f"{place // across},{place % across}" if across else part.get("name") or part["text"].casefold()

    return tuple(
        Part(name(place, part), {key: value for key, value in part.items() if key not in NUMBERS})
        for place, part in enumerate(records)
    )


def _text(parts: Sequence[Record], column: str) -> str:
    """Its words in their places. What lay between them comes back as spaces."""
    text = ""
    for part in parts:
        if part.get("column", column) == column:
            text = text[: part["start"]].ljust(min(part["start"], len(text) + 10_000)) + part["text"]
    return text
