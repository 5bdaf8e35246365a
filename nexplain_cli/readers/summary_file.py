"""A summary that `--summary --format json` wrote."""

from pathlib import Path
from typing import Any

import orjson

from nexplain_cli import limits
from nexplain_cli.errors import InputError, option, reading

HOW = "Save a summary of feature-importance or contrib as JSON."
Record = dict[str, Any]


def read_summary(path: Path) -> tuple[Record, dict[str | None, dict[str, Record]], list[Record]]:
    """Returns what it records of its settings, its entries by target and feature, and its directions."""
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
            rankings: dict[str | None, dict[str, Record]] = {}
            directions = list(map(_direction, content.get("directions", ())))
            for entry in content["summary"]:
                numbers = {key: entry[key] + 0.0 for key in ("share", *["mean_abs"] * bool(directions))}
                rankings.setdefault(entry.get("target"), {})[str(entry["feature"])] = numbers
            settings = {key: content[key] for key in ("command", "method") if key in content}
            settings |= content.get("settings") or {}
        except (AttributeError, KeyError, TypeError, ValueError):
            raise InputError(f"holds no 'summary' of features and their shares. {HOW}") from None
        if "group_by" in settings:
            raise InputError(f"ranks each group apart, not all the rows. Write it again without {option('group_by')}.")
        if not any(entry["share"] for ranking in rankings.values() for entry in ranking.values()):
            raise InputError(f"every share in it is zero, so there is nothing to compare with. {HOW}")
        rows, source = settings.get("baseline_values"), settings.get("baseline_source")
        is_rows = isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows)
        is_source = isinstance(source, dict) and isinstance(source.get("seed"), int) and source["seed"] >= 0
        if not (rows is None or is_rows) or not (source is None or is_source):
            raise InputError(f"its stored baseline is damaged. {HOW}")
        return settings, rankings, directions


def _direction(record: Record) -> Record:
    """Returns the record, or raises on a value of the wrong type."""
    shares = {
        name: {level: each + 0.0 for level, each in own.items()} if isinstance(own, dict) else own + 0.0
        for name, own in record["signed_shares"].items()
    }
    rows = max(1, record["rows"])
    return {"target": str(record["target"]), "rows": rows, "mean": record["mean"] + 0.0, "signed_shares": shares}
