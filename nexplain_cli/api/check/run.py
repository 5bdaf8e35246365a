"""A check file, from its reading to its report."""

import os
from pathlib import Path
from typing import Any, Unpack

from nexplain_cli.api.check.rules import Rules
from nexplain_cli.api.context.calls import Keywords, call
from nexplain_cli.api.context.context import Context
from nexplain_cli.api.context.keywords import path_of
from nexplain_cli.api.context.models import ModelLike
from nexplain_cli.api.results import findings as public
from nexplain_cli.api.results.result import delivered
from nexplain_cli.core.results.findings import CheckReport, Outcome, Verdict
from nexplain_cli.errors import InputError, listed, located, option
from nexplain_cli.readers.check_file import CheckFile


def check(
    file: str | os.PathLike[str],
    model: ModelLike | None = None,
    data: Any = None,
    *,
    labels: Any = None,
    train: Any = None,
    tolerance: float | None = None,
    strict: bool | None = None,
    seed: int | None = None,
    **shared: Unpack[Keywords],
) -> public.CheckReport:
    """Judge the rules in a check file. Arguments win over the file. A rule that fails raises nothing."""
    with call(
        shared, weights=model, input=data, labels=labels, train=train, tolerance=tolerance, strict=strict, seed=seed
    ) as context:
        context.files.append(path_of("file", file))
        rules = CheckFile(Path(file))
        context.options |= {key: value for key, value in rules.options.items() if key not in context.given}
        if context.options["input"] is None:
            context.options["input"] = context.options["text"] or None
        for key in ("weights", "input"):
            if context.options[key] is None:
                raise InputError(f"{file}: has no '{key}'. Add it, or give {option(key)}.")
        return delivered(public.CheckReport, Checking(context, rules).report(), context)


class Checking:
    """Making it prepares every rule, so that bad input is refused before any rule runs."""

    def __init__(self, context: Context, file: CheckFile) -> None:
        self._context, self._path, self._entries = context, file.path, file.entries(context.options)
        context.open_model(every_head=all(entry.check == "predictions" for entry in self._entries))
        if context.model.assumed_activations:
            raise InputError(
                f"{file.path}: a gate cannot rest on assumed activations. Give 'activation' and 'output-activation'."
            )
        self._rules = Rules(context, file.path.parent, self._entries)
        self._count, self._judges = len(self._rules.rows), []
        for entry in self._entries:
            with located(f"{file.path}: {entry.place}"):
                self._judges.append(self._rules.prepare(entry))

    def report(self) -> CheckReport:
        outcomes: list[Outcome] = []
        for entry, judge in zip(self._entries, self._judges, strict=True):
            self._context.progress("rules", len(outcomes), len(self._entries))
            with located(f"{self._path}: {entry.place}"):
                outcomes.append(Outcome(entry.check, entry.name, judge()))
        warnings = self._rules.warnings()
        if self._context.options["strict"] and warnings:
            codes = listed(warning.code for warning in warnings)
            outcomes.append(Outcome("strict", "no warnings", Verdict(False, len(warnings), 0, "count", codes)))
        return CheckReport(self._path.name, self._count, outcomes, warnings)
