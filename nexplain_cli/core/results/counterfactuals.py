"""The result of `counterfactual`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from nexplain_cli.core.results.records import Closing, Digests, Document, Frame, Record, present, read_warnings
from nexplain_cli.core.results.result import Result, positions
from nexplain_cli.errors import counted

Cell = float | str | None  # a number, a level, or a gap
CHANGE_COLUMNS = ("counterfactual", "distance", "prediction", "probability", "feature", "from", "to")


class Change(NamedTuple):
    before: Cell
    after: Cell


class Outcome(NamedTuple):
    """What the model says of a row. `probability` is that of the goal's class."""

    prediction: str | float
    probability: float | None = None


class Answer(NamedTuple):
    changes: Mapping[str, Change]  # by column
    distance: float
    prediction: str | float
    probability: float | None

    def to_record(self) -> Record:
        changes = {name: {"from": before, "to": after} for name, (before, after) in self.changes.items()}
        return present(self._asdict() | {"changes": changes})

    @classmethod
    def from_record(cls, record: Record) -> "Answer":
        changes = {name: Change(change["from"], change["to"]) for name, change in record["changes"].items()}
        return cls(changes, record["distance"], record["prediction"], record.get("probability"))


class RowAnswers(NamedTuple):
    row: int
    id: str | None
    goal: str
    now: Outcome
    counterfactuals: tuple[Answer, ...]  # the nearest first
    optimal: bool  # it is proved that none is nearer than the first or, if none was found, that none exists
    proof: str  # how that was proved, or why it was not

    @property
    def found(self) -> bool:
        return bool(self.counterfactuals)

    @property
    def already_met(self) -> bool:
        return self.found and not self.counterfactuals[0].changes

    @property
    def verdict(self) -> str:
        if self.already_met:
            return "It meets the goal already."
        if self.optimal:
            claim = "enough" if not self.found else "smaller" + " than the first" * (len(self.counterfactuals) > 1)
            return f"Proved by {self.proof}: no allowed change is {claim}."
        doubt = "A smaller change may exist" if self.found else "None was found, but one may exist"
        return f"{doubt} (not proved: {self.proof})."

    def status(self) -> dict[str, Any]:
        keys = ("row", "id", "goal", "found", "already_met", "optimal", "proof")
        return present({key: getattr(self, key) for key in keys})

    def to_record(self) -> Record:
        answers = [answer.to_record() for answer in self.counterfactuals]
        return self.status() | present(self.now._asdict()) | {"counterfactuals": answers}

    @classmethod
    def from_record(cls, record: Record) -> "RowAnswers":
        now = Outcome(record["prediction"], record.get("probability"))
        answers = tuple(map(Answer.from_record, record["counterfactuals"]))
        return cls(record["row"], record.get("id"), record["goal"], now, answers, record["optimal"], record["proof"])

    def lines(self) -> Iterator[Record]:
        """Yields a line for each change, and one for a row that has none."""
        lines: list[Sequence[Any]] = [
            (n, *answer[1:], name, *change)
            for n, answer in enumerate(self.counterfactuals, 1)
            for name, change in answer.changes.items()
        ]
        for line in lines or [(None, 0.0 if self.found else None, *self.now, None, None, None)]:
            yield self.status() | dict(zip(CHANGE_COLUMNS, line, strict=True))


@dataclass(frozen=True, eq=False, repr=False)
class Counterfactuals(Result):
    """This is a sequence with an item for each row, and `settings`. An item has `row`, `id`, `goal`, `found`,
    `already_met`, `optimal` and `proof`, and the row's own outcome as `now`. Each of its `counterfactuals` has
    `distance`, `prediction`, `probability` and `changes`, which gives each feature's `before` and `after`.
    """

    explanations: tuple[RowAnswers, ...]
    settings: Record

    _formats = ("json", "jsonl", "csv")
    _shown = ("row", "id", "goal", "found", "counterfactual", "feature", "from", "to", *Outcome._fields, "optimal")

    def __repr__(self) -> str:
        found = sum(row.found for row in self.explanations)
        return f"<Counterfactuals: found for {found:,} of {counted(len(self), 'row')}>"

    def __len__(self) -> int:
        return len(self.explanations)

    def __getitem__(self, key: Any) -> Any:
        """Returns by position one row's answers, or a result with some rows."""
        rows = tuple(self.explanations[place] for place in positions(key, len(self)))
        return replace(self, explanations=rows) if isinstance(key, slice | Iterable) else rows[0]

    @staticmethod
    def document_of(blocks: Iterable[Sequence[RowAnswers]], closing: Closing) -> Document:
        parts = (Counterfactuals(tuple(block), {}) for block in blocks)
        return Document.of_stream("counterfactual", "explanations", parts, closing)

    def document(self, digests: Digests) -> Document:
        return self.document_of([self.explanations], lambda: ({**self.settings, **digests()}, self.warnings))

    def records(self) -> Iterable[Record]:
        return map(RowAnswers.to_record, self.explanations)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        rows = tuple(map(RowAnswers.from_record, record["explanations"]))
        return cls(rows, record["settings"], warnings=read_warnings(record))

    def frame(self) -> Frame:
        return Frame.of_records([line for row in self.explanations for line in row.lines()])
