"""What holds for every explanation of a run, and how it is saved."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from nexplain_cli.core.categories import Category
from nexplain_cli.core.head import EXTRACTIVE, LANGUAGE_MODEL, TAGGING
from nexplain_cli.core.results.records import Record
from nexplain_cli.core.schema import Schema
from nexplain_cli.core.steps import Series

DEFAULT_TOLERANCE = 1e-6
SINGLE_TOLERANCE = 1e-3
# A record holds these under keys of their own. It holds every other field under `metadata`, as it is.
SAVED_APART = ("command", "method", "task", "settings", "schema", "complete", "tolerance", "stored_baseline")
TRAITS = ("kind", "numeric", "open_vocabulary", "image")  # of a schema


@dataclass(frozen=True, eq=False)
class Metadata:
    command: str
    method: str
    task: str
    settings: Mapping[str, Any]
    schema: Schema
    quantity: str = "output"  # what `value` is, in words
    complete: bool = True
    tolerance: float = DEFAULT_TOLERANCE
    notes: tuple[str, ...] = ()
    pooled: bool = False  # only the mean over all rows has a meaning
    ragged: bool = False  # the rows differ in their number of targets
    classes: tuple[str, ...] = ()  # of a classifier that has just two
    own_sigmoids: bool = False  # each logit is a log-odds on its own
    stored_baseline: Mapping[str, Any] = field(default_factory=dict)  # the settings that only a summary has

    @property
    def has_parts(self) -> bool:
        return "parts" in self.settings

    @property
    def has_spans(self) -> bool:
        """Whether each explanation is of an entity or an extracted answer, and scores the words around it."""
        return self.ragged and self.has_parts and self.task in (TAGGING, EXTRACTIVE)

    @property
    def by_unit(self) -> bool:
        """Whether the scores are for the units of a layer."""
        return "at" in self.settings and not self.has_parts

    @property
    def by_head(self) -> bool:
        """Whether the parts are a transformer's heads and MLPs, and not those of the input."""
        return self.scored == "component"

    @property
    def parts_vary(self) -> bool:
        """Whether a part may occur any number of times in a row, as a word does."""
        return self.schema.open_vocabulary and not self.by_head

    @property
    def of_answers(self) -> bool:
        """Whether each target is a sentence that a language model wrote, or was given."""
        return self.task == LANGUAGE_MODEL and self.ragged

    @property
    def traces_sources(self) -> bool:
        """Whether a language model's answers are traced to the sentences of their contexts."""
        is_held = self.settings.get("hold") in self.schema.columns[:1]
        return self.of_answers and is_held and self.scored == "sentence"

    @property
    def scored(self) -> str:
        """The word for what gets a score, such as "feature", "word" or "patch"."""
        return str(self.settings.get("parts", "feature"))

    @property
    def score_word(self) -> str:
        return "contribution" if self.command == "contrib" else "score"

    def settings_with(self, integral_error: float) -> Mapping[str, Any]:
        return {**self.settings, "integral_error": integral_error} if integral_error else self.settings

    def to_record(self) -> dict[str, Any]:
        """Returns what a record holds under `metadata`."""
        own = {each.name: getattr(self, each.name) for each in fields(self) if each.name not in SAVED_APART}
        traits = {name: getattr(self.schema, name) for name in TRAITS}
        texts = {"columns": self.schema.columns if self.schema.open_vocabulary else ()}
        return {**own, "input": traits | (texts if self.has_parts else _describe_columns(self.schema))}

    @classmethod
    def from_record(cls, record: Record, settings: Mapping[str, Any]) -> Self:
        """Reads it from the record of a whole result."""
        own, checked = _with_tuples(record["metadata"]), record["completeness"]
        schema = _read_schema(own.pop("input"), next(iter(record["explanations"]), {"inputs": {}, "scores": {}}))
        own |= {"complete": checked["checked"], "tolerance": checked["tolerance"]}
        return cls(record["command"], record["method"], settings["task"], settings, schema, **own)


class SavedSchema(Schema):
    """It is told what the model's own schema works out from the model's preprocessing."""

    features: tuple[str, ...] = ()
    spans: Mapping[int, range] = field(default_factory=dict)

    @cached_property
    def members(self) -> list[tuple[str, list[int]]]:
        places = {name: place for place, name in enumerate(self.columns)}
        return [(name, [places[column] for column in self.groups.get(name, [name])]) for name in self.features]

    @cached_property
    def reported(self) -> tuple[str, ...]:
        return self.features

    @cached_property
    def index_ranges(self) -> dict[int, range]:
        return dict(self.spans)


def _describe_columns(schema: Schema) -> dict[str, Any]:
    names, members = schema.columns, schema.members if schema.groups else []
    return {
        "groups": {name: [names[n] for n in columns] for name, columns in members if name in schema.groups},
        "categories": {
            names[n]: {"levels": each.levels, "unseen": each.unseen} for n, each in schema.categories.items()
        },
        "indices": {names[n]: [span.start, span.stop] for n, span in schema.indices.items()},
        "gaps_allowed": [names[n] for n in sorted(schema.fillable)],
        "series": schema.series and schema.series._asdict(),
        "wording": [[target, feature, text] for (target, feature), text in schema.wording.items()],
    }


def _read_schema(record: Record, explanation: Record) -> Schema:
    """Returns the schema. A table's columns and features are named by its explanations' own keys."""
    traits = _with_tuples({name: record[name] for name in TRAITS if name in record})
    if "columns" in record:
        return Schema(tuple(record["columns"]), **traits)
    columns = tuple(explanation["inputs"])
    places = {name: place for place, name in enumerate(columns)}
    return SavedSchema(
        columns,
        record["groups"],
        categories={places[name]: Category(**_with_tuples(each)) for name, each in record["categories"].items()},
        fills={places[name]: np.nan for name in record["gaps_allowed"]},
        series=record["series"] and Series(**_with_tuples(record["series"])),
        wording={(target, feature): text for target, feature, text in record["wording"]},
        features=tuple(explanation["scores"]),
        spans={places[name]: range(*ends) for name, ends in record["indices"].items()},
        **traits,
    )


def _with_tuples(record: Record) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in record.items()}
