"""`check` and `report` remove their earlier verdicts first, or CI could publish a pass after a run that failed."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from nexplain_cli.commands.help import Command
from nexplain_cli.errors import InputError
from nexplain_cli.render.destination import remove_verdict, writing

VERDICTS = ("output", "junit", "markdown")


class JudgingCommand(Command):
    """Parses its words only when it is invoked, so that one handler sees every error."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing or set(args) & set(ctx.help_option_names):
            super().parse_args(ctx, list(args))
        ctx.args = args
        return []

    def invoke(self, ctx: click.Context) -> Any:
        title, verdicts = self._verdict_files(ctx)
        for path in verdicts.values():
            remove_verdict(path)
        try:
            super().parse_args(ctx, ctx.args)
            return super().invoke(ctx)
        except (click.exceptions.Exit, BrokenPipeError):
            raise
        except BaseException as error:  # signals too
            for option, path in verdicts.items():
                remove_verdict(path)  # this run may have written one before it failed
                _write_error(option, path, title, error)
            raise

    def _verdict_files(self, ctx: click.Context) -> tuple[str, dict[str, Path]]:
        """Returns the name of the file of options and each verdict's path, however wrong the rest of the options is."""
        from nexplain_cli.readers.option_files import named_files, texts_in

        lenient = click.Context(self, ctx.parent, resilient_parsing=True, ignore_unknown_options=True)
        flags, rest, _ = self.make_parser(lenient).parse_args(list(ctx.args))
        # An unknown option, and its value, may stand where the check file would.
        words = [word for word in texts_in([flags.get("config"), flags.get("file"), rest]) if not word.startswith("-")]
        file = Path(next(filter(os.path.isfile, words), words[0] if words else "no file"))
        named = named_files(file, str(self.name))
        inputs = [path for key, paths in named.items() if key not in VERDICTS for path in paths]
        named |= {key: list(map(Path, texts_in(value))) for key, value in flags.items()}
        inputs += [file, *(path for key in flags.keys() - VERDICTS for path in named[key])]
        own = {param.name for param in self.params}.intersection(VERDICTS)
        verdicts = {key: named[key][0] for key in own if named.get(key)}
        kept = set(map(os.path.realpath, inputs))
        return file.name, {key: path for key, path in verdicts.items() if os.path.realpath(path) not in kept}


def _write_error(option: str, path: Path, title: str, error: BaseException) -> None:
    from nexplain_cli.render import check_report

    if isinstance(error, click.UsageError):
        message = error.format_message()
    elif isinstance(error, Exception):
        message = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    else:
        message = "the run was stopped."
    forms = {"junit": check_report.error_as_junit, "markdown": check_report.error_as_markdown}
    with suppress(InputError, OSError):  # the first error is the one to tell
        if option in forms and not (path.is_file() and path.stat().st_size):  # what is left there is no verdict
            with writing(path) as file:
                file.write(forms[option](title, message))
