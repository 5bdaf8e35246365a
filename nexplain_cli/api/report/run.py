"""`report`: one page for a review board."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from nexplain_cli.api.context.calls import Keywords, call
from nexplain_cli.api.context.keywords import path_of
from nexplain_cli.api.context.models import ModelLike
from nexplain_cli.api.results.decisions import Dependence
from nexplain_cli.api.results.findings import CheckReport
from nexplain_cli.api.results.report import Report, page_renderer
from nexplain_cli.api.results.result import delivered, published
from nexplain_cli.render.destination import refuse_overwriting, remove_verdict


def report(
    model: ModelLike,
    data: Any,
    output: str | os.PathLike[str] | None = None,
    *,
    labels: Any = None,
    train: Any = None,
    train_labels: Any = None,
    group_by: str | None = None,
    check: str | os.PathLike[str] | None = None,
    explain: str | int | Sequence[int] | None = None,
    reasons: int | None = None,
    method: str | None = None,
    target: str | int | None = None,
    versus: str | int | None = None,
    baseline: Any = None,
    to: str | int | None = None,
    freeze: str | Sequence[str] = (),
    only_up: str | Sequence[str] = (),
    only_down: str | Sequence[str] = (),
    range: Mapping[str, tuple[float | None, float | None]] | str | Sequence[str] = (),
    max_changes: int | None = None,
    proof_seconds: float | None = None,
    seed: int = 0,
    **shared: Unpack[Keywords],
) -> Report:
    """Describe the model on these rows, and write the page to `output`. A rule that fails raises nothing."""
    own: dict[str, Any] = {
        "labels": labels, "train": train, "train_labels": train_labels, "group_by": group_by, "check": check,
        "explain": explain, "reasons": reasons, "method": method, "target": target, "versus": versus,
        "baseline": baseline, "to": to, "freeze": freeze, "only_up": only_up, "only_down": only_down, "range": range,
        "max_changes": max_changes, "proof_seconds": proof_seconds, "seed": seed or None,
    }  # fmt: skip
    if (path := None if output is None else path_of("output", output)) is not None:
        remove_verdict(path, [Path(each) for each in (model, data, train) if isinstance(each, str | os.PathLike)])
    with call(shared, weights=model, input=data, **own) as context:
        page_renderer(path)
        from nexplain_cli.api.report.gathering import Reporting  # it needs the extra

        run = Reporting(context, _as_written(model, data, {**own, **shared}))
        if path is not None:
            refuse_overwriting(path, context.files)
        found = run.report()
        gate = None if found.gate is None else published(CheckReport, found.gate)
        curves = None if found.dependence is None else published(Dependence, found.dependence)
        failure = "".join(f"Failed: {each} " for each in found.failures).strip()
        result = delivered(Report, found, context, failure, gate=gate, dependence=curves)
        if path is not None:
            result.save(path)
        return result


def _as_written(model: ModelLike, data: Any, keywords: Mapping[str, Any]) -> str:
    """The call, with what is held in memory named by its type."""

    def written(key: str, value: Any) -> str:
        if isinstance(value, os.PathLike):
            return repr(os.fspath(value))
        is_held = key in ("model", "data", "labels", "train", "train_labels", "baseline") and not isinstance(value, str)
        return f"<{type(value).__name__}>" if is_held else repr(value)

    given = (
        f"{key}={written(key, value)}"
        for key, value in keywords.items()
        if value is not None and key not in ("notify", "progress") and not (isinstance(value, tuple) and not value)
    )
    return f"nexplain_cli.report({', '.join([written('model', model), written('data', data), *given])})"
