"""The result of `check`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from nexplain_cli.core.diagnostics import ROWS_LISTED
from nexplain_cli.core.results.records import Digests, Document, Frame, Record, read_warnings, write_warnings
from nexplain_cli.core.results.result import Result
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import counted

ROWS_NAMED = 5
VERDICT_COLUMNS = ("passed", "measured", "limit", "message")


@dataclass
class Offenders:
    """How many rows broke a rule, and the first thousand of them."""

    rows: list[int] = field(default_factory=list)
    count: int = 0

    def add(self, rows: Array) -> None:
        distinct = list(dict.fromkeys(rows.tolist()))
        self.rows += distinct[: ROWS_LISTED - len(self.rows)]
        self.count += len(distinct)


@dataclass(frozen=True)
class Verdict:
    passed: bool
    measured: float | None  # None where it is unbounded
    limit: float
    unit: str  # share, error, rank or count; empty if a saved report does not say
    message: str
    offenders: Offenders = field(default_factory=Offenders)
    features: Sequence[str] = ()  # those that broke the rule
    details: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    check: str
    name: str
    verdict: Verdict

    def to_record(self) -> Record:
        own = {key: getattr(self.verdict, key) for key in (*VERDICT_COLUMNS, "features")}
        own |= {"unit": self.verdict.unit} if self.verdict.unit else {}
        return {"check": self.check, "name": self.name, **own, **asdict(self.verdict.offenders), **self.verdict.details}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        rest = dict(record)
        check, name, offenders = rest.pop("check"), rest.pop("name"), Offenders(rest.pop("rows"), rest.pop("count"))
        own = {key: rest.pop(key) for key in (*VERDICT_COLUMNS, "features")}
        return cls(check, name, Verdict(**own, unit=rest.pop("unit", ""), offenders=offenders, details=rest))


@dataclass(frozen=True, eq=False, repr=False)
class CheckReport(Result):
    """It is true if every rule `passed`. `outcomes` lists the rules, and `failed` those that failed. An outcome has
    `check`, `name` and a `verdict`, with `passed`, `measured`, `limit`, `message` and `details`.
    """

    title: str
    row_count: int | None  # None if a saved report does not say
    outcomes: Sequence[Outcome]

    _formats = ("json", "markdown")

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        failures = "".join(f" {outcome.name}: {outcome.verdict.message}." for outcome in self.failed)
        return f"<CheckReport: {self.conclusion}{failures}>"

    @property
    def passed(self) -> bool:
        return not self.failed

    @property
    def failed(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if not outcome.verdict.passed]

    @property
    def conclusion(self) -> str:
        rows = "" if self.row_count is None else f" on {counted(self.row_count, 'row')}"
        rules = counted(len(self.outcomes), "rule") + rows
        return f"FAILED {len(self.failed)} of {rules}." if self.failed else f"Passed {rules}."

    def document(self, digests: Digests = dict) -> Document:
        about = {} if self.row_count is None else {"title": self.title, "row_count": self.row_count}
        head = {"command": "check", "passed": self.passed, **about}
        return Document(lambda: head, "checks", [self], lambda: {"warnings": write_warnings(self.warnings)})

    def records(self) -> Iterable[Record]:
        return map(Outcome.to_record, self.outcomes)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        outcomes = list(map(Outcome.from_record, record["checks"]))
        return cls(record["title"], record.get("row_count"), outcomes, warnings=read_warnings(record))

    def frame(self) -> Frame:
        return Frame.of_records(
            [{key: each[key] for key in ("check", "name", *VERDICT_COLUMNS)} for each in self.records()]
        )

    def _file(self, form: str) -> Iterable[bytes]:
        from nexplain_cli.render.check_report import as_markdown

        return [as_markdown(self, ROWS_NAMED)] if form == "markdown" else super()._file(form)
