"""`report`: one page for a review board."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nexplain_cli.api.loading import ModelLike
from nexplain_cli.api.run import open_run, takes
from nexplain_cli.core.results.report import Report, page_renderer
from nexplain_cli.options.commands import ReportOptions
from nexplain_cli.options.kinds import FILE, Data, PythonValue
from nexplain_cli.render.destination import refuse_overwriting, remove_verdict

if TYPE_CHECKING:
    from nexplain_cli.api.report.gathering import Reporting


@takes(ReportOptions)
def report(model: ModelLike, data: Any, output: str | os.PathLike[str] | None = None, **options: Any) -> Report:
    """Returns a `Report` on the model, and writes its HTML page to `output`.

    A rule that fails raises nothing, so read `passed`.
    """
    if (path := None if output is None else FILE.accept("output", output)) is not None:
        inputs = (model, data, *map(options.get, ("train", "old_model", "old_data")))
        remove_verdict(path, [Path(each) for each in inputs if isinstance(each, str | os.PathLike)])
    given = ReportOptions.from_keywords(model=model, data=data, output=path, **options)
    with start_report(given, _as_called(given)) as reporting:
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


def _as_called(options: ReportOptions) -> str:
    """Returns the call that has these options. Models and rows in memory are named by their types."""
    given, declared, arguments = options.given(), options.declared(), []
    for keyword, name in options.keywords().items():
        if name in given and not isinstance(declared[name].kind, PythonValue):
            value = os.fspath(given[name]) if isinstance(given[name], os.PathLike) else given[name]
            is_held = isinstance(declared[name].kind, Data) and not isinstance(value, str)
            arguments.append(f"{keyword}=<{type(value).__name__}>" if is_held else f"{keyword}={value!r}")
    return f"nexplain_cli.report({', '.join(arguments)})"
