"""A summary that `--summary --format json` wrote."""

from pathlib import Path
from typing import Any

import orjson

from nexplain_cli import limits
from nexplain_cli.errors import InputError, reading

HOW = "Write it with --summary --format json."


def read_summary(path: Path) -> tuple[dict[str, Any], dict[str | None, dict[str, float]], list[Any] | None]:
    """What it records of its settings, its shares by target and feature, and its baseline's rows."""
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
            shares: dict[str | None, dict[str, float]] = {}
            for entry in content["summary"]:
                shares.setdefault(entry.get("target"), {})[str(entry["feature"])] = entry["share"] + 0.0
            settings = {key: content[key] for key in ("command", "method") if key in content}
            settings |= content.get("settings") or {}
        except (AttributeError, KeyError, TypeError):
            raise InputError(f"holds no 'summary' of features and their shares. {HOW}") from None
        if "group_by" in settings:
            raise InputError("ranks each group apart, not all the rows. Write it again without --group-by.")
        if not any(share for ranking in shares.values() for share in ranking.values()):
            raise InputError(f"every share in it is zero, so there is nothing to compare with. {HOW}")
        baseline = settings.pop("baseline_values", None)
        is_rows = isinstance(baseline, list) and baseline and all(isinstance(row, dict) for row in baseline)
        if baseline is not None and not is_rows:
            raise InputError(f"its 'baseline_values' is not a list of rows. {HOW}")
        return settings, shares, baseline
