"""`report`: one page for a review board."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nexplain_cli.api.models import ModelLike
from nexplain_cli.api.run import open_run, takes
from nexplain_cli.core.results.report import Report, page_renderer
from nexplain_cli.options.commands import (
    ReportOptions,
)
from nexplain_cli.options.kinds import FILE
from nexplain_cli.render.destination import refuse_overwriting, remove_verdict

if TYPE_CHECKING:
    from nexplain_cli.api.report.gathering import Reporting


@takes(ReportOptions)
def report(model: ModelLike, data: Any, output: str | os.PathLike[str] | None = None, **options: Any) -> Report:
    """Describe the model on these rows, and write the page to `output`. A rule that fails raises nothing."""
    if (path := None if output is None else FILE.accept("output", output)) is not None:
        inputs = (model, data, options.get("train"))
        remove_verdict(path, [Path(each) for each in inputs if isinstance(each, str | os.PathLike)])
    given = ReportOptions.from_keywords(model=model, data=data, output=path, **options)
    with start_report(given, _as_written(model, data, options)) as reporting:
        if path is not None:
            refuse_overwriting(path, reporting.run.files)
        found = reporting.report()
        failure = "".join(f"Failed: {each} " for each in found.failures).strip()
        result = reporting.run.delivered(found, failure)
    if path is not None:
        result.save(path)
    return result


@contextmanager
def start_report(options: ReportOptions, command: str) -> Iterator["Reporting"]:
    """`command` is how the page says that it was made."""
    page_renderer(options.output)
    from nexplain_cli.api.report.gathering import Reporting  # it needs the extra

    with open_run(options) as run:
        yield Reporting(run, options, command)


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
