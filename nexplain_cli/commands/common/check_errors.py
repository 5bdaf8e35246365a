"""A `check` that cannot be judged writes its error into its reports, or CI would publish an earlier pass."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from nexplain_cli.errors import InputError
from nexplain_cli.render.destination import refuse_overwriting, writing

WORDS, SOURCES = "nexplain.words", "nexplain.sources"  # keys of the context's `meta`


class ReportingCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[WORDS] = list(args)
        with _reporting_errors(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _reporting_errors(ctx):
            return super().invoke(ctx)


@contextmanager
def _reporting_errors(ctx: click.Context) -> Iterator[None]:
    try:
        yield
    except (click.exceptions.Exit, click.Abort, BrokenPipeError):
        raise
    except (Exception, KeyboardInterrupt, SystemExit) as error:  # the last two come from signals
        from nexplain_cli.render import check_report

        title, reports, inputs = _named_files(ctx)
        forms = {"junit": check_report.error_as_junit, "markdown": check_report.error_as_markdown}
        for form, path in reports.items():
            with suppress(InputError, OSError):  # the first error is the one to tell
                refuse_overwriting(path, inputs)
                if _may_replace(path) and os.path.realpath(path) not in map(os.path.realpath, inputs):
                    with writing(path) as file:
                        file.write(forms[form](title, _message(error)))
        raise


def _message(error: BaseException) -> str:
    if not isinstance(error, Exception):
        return "the run was stopped."
    if isinstance(error, click.UsageError):
        return error.format_message()
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def _named_files(ctx: click.Context) -> tuple[str, dict[str, Path], list[Path]]:
    """The check file's name, the reports, and all else that may name a file, however wrong the rest is."""
    from nexplain_cli.api.option_files import REPORTS, named_files, texts_in

    lenient = click.Context(ctx.command, resilient_parsing=True, ignore_unknown_options=True)
    flags, rest, _ = ctx.command.make_parser(lenient).parse_args(list(ctx.meta[WORDS]))
    reports = {form: Path(flags.pop(form)) for form in REPORTS if isinstance(flags.get(form), str)}
    inputs = [*map(Path, texts_in([flags, rest])), *ctx.meta.get(SOURCES, ())]
    # An unknown option, and its value, may stand where the check file would.
    words = [word for word in texts_in([flags.get("file"), rest]) if not word.startswith("-")]
    path = Path(next((word for word in words if os.access(word, os.R_OK)), words[0] if words else "no file"))
    its_reports, its_inputs = named_files(path)
    return path.name, its_reports | reports, inputs + its_inputs


def _may_replace(path: Path) -> bool:
    """A broken check or model file hides which inputs it names, so only what looks like a report is replaced."""
    if not path.is_file() or path.suffix.lower() in (".xml", ".md", ".markdown"):
        return True
    with path.open("rb") as file:
        start = file.read(100)
    return not start or start.startswith((b"<?xml", b"<testsuite", b"### nexplain check"))
