"""A run's summary as a file: how it is written, and how `drift` reads it."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from nexplain_cli import limits
from nexplain_cli.core.results.directions import Directions
from nexplain_cli.core.results.explanations import Explanations
from nexplain_cli.core.results.groups import gaps_between, pair_summary, ranking_summary
from nexplain_cli.core.results.records import Digests, Document, Frame, Record
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.errors import InputError, option, reading

HOW = "Save a summary of feature-importance or contrib as JSON."


class Summary(NamedTuple):
    """A summary that was written earlier."""

    name: str
    settings: dict[str, Any]  # with the command and the method
    rankings: dict[str | None, dict[str, Any]]  # its entries by target, then by feature
    directions: list[dict[str, Any]]  # empty in a summary that has only shares


class Ranking(NamedTuple):
    entries: Sequence[Record]

    def records(self) -> Sequence[Record]:
        return self.entries

    def frame(self) -> Frame:
        return Frame.of_records(self.entries)


def summary_document(blocks: Iterable[Explanations], totals: Totals, form: str, digests: Digests) -> Document:
    """Reads all the blocks, which `totals` must follow. Only JSON holds more than one list."""
    metadata, directions = totals.metadata, Directions()
    has_pairs = "interactions" in metadata.settings
    for block in blocks:
        if form == "json" and "group_by" not in metadata.settings:
            directions.add(block)
    if not totals.count and form not in ("json", "jsonl"):
        raise nothing_explained(totals)
    entries = pair_summary(totals) if has_pairs and form != "json" else ranking_summary(totals)
    if not entries and form not in ("json", "jsonl"):
        no_pair = InputError(f"one feature makes no pair to rank. Leave out {option('interactions')}.")
        raise no_pair if totals.names else nothing_to_rank()

    def head() -> Record:
        settings = {**metadata.settings_with(totals.integral_error), **metadata.stored_baseline, **digests()}
        settings |= {"parts": totals.scored} if metadata.has_parts else {}
        return {"command": metadata.command, "method": metadata.method, "settings": settings}

    def tail() -> Record:
        gaps = [gap._asdict() for gap in gaps_between(totals)]
        lists: dict[str, Any] = {"gaps": gaps} if totals.groups else {"directions": directions.records()}
        return {**lists, **({"pairs": pair_summary(totals)} if has_pairs else {}), **totals.verdict()}

    return Document(head, "summary", [Ranking(entries)], tail)


def nothing_explained(totals: Totals) -> InputError:
    return InputError(" ".join(["no row has anything to explain.", *(each.message for each in totals.warnings)]))


def nothing_to_rank() -> InputError:
    return InputError(f"there are no words to rank, since every text is empty. Check {option('text_column')}.")


def read_summary(path: Path) -> Summary:
    with reading(path):
        with path.open(encoding="utf-8-sig") as file:
            try:
                content = orjson.loads(file.read(limits.YAML_BYTES))
            except ValueError as error:
                raise InputError(
                    f"is not JSON in UTF-8, of at most {limits.YAML_BYTES >> 20} MB ({error}). {HOW}"
                ) from None
        try:
            if content.get("schema", 1) != 1:
                raise InputError(f"its schema is {content['schema']!s:.20}, and this nexplain reads 1. Upgrade it.")
            rankings: dict[str | None, dict[str, Any]] = {}
            directions = list(map(_direction, content.get("directions", ())))
            for entry in content["summary"]:
                numbers = {key: entry[key] + 0.0 for key in ("share", *["mean_abs"] * bool(directions))}
                rankings.setdefault(entry.get("target"), {})[str(entry["feature"])] = numbers
            settings = {key: content[key] for key in ("command", "method") if key in content}
            settings |= content.get("settings") or {}
        except (AttributeError, KeyError, TypeError, ValueError):
            raise InputError(f"holds no 'summary' of features and their shares. {HOW}") from None
        if settings.get("method") == "shapley-regression":  # This was shapley's fit, with another unit of samples.
            settings = {key: value for key, value in settings.items() if key not in ("samples", "seed")}
            settings["method"] = "shapley"
        if "parts" in settings:
            settings.setdefault("hold", "none")
        if "group_by" in settings:
            raise InputError(f"ranks each group apart, not all the rows. Write it again without {option('group_by')}.")
        if not any(entry["share"] for ranking in rankings.values() for entry in ranking.values()):
            raise InputError(f"every share in it is zero, so there is nothing to compare with. {HOW}")
        rows, source = settings.get("baseline_values"), settings.get("baseline_source")
        is_rows = isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows)
        is_source = isinstance(source, dict) and isinstance(source.get("seed"), int) and source["seed"] >= 0
        if not (rows is None or is_rows) or not (source is None or is_source):
            raise InputError(f"its stored baseline is damaged. {HOW}")
        return Summary(str(path), settings, rankings, directions)


def _direction(record: Record) -> dict[str, Any]:
    """Returns the record, or raises on a value of the wrong type."""
    shares = {
        name: {level: each + 0.0 for level, each in own.items()} if isinstance(own, dict) else own + 0.0
        for name, own in record["signed_shares"].items()
    }
    rows = max(1, record["rows"])
    return {"target": str(record["target"]), "rows": rows, "mean": record["mean"] + 0.0, "signed_shares": shares}
