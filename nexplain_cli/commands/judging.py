"""The commands that judge a model, or the methods on it."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from nexplain_cli.commands.flags import Command, command, given_options
from nexplain_cli.commands.output import Output, with_format
from nexplain_cli.errors import InputError, counted, listed
from nexplain_cli.options.commands import CheckOptions, CompareOptions, EvaluateOptions, ReportOptions
from nexplain_cli.render.destination import remove_verdict, writing

VERDICTS = ("output", "junit", "markdown")


class JudgingCommand(Command):
    """Removes its earlier verdicts first, or CI could publish a pass after a run that failed.

    It parses its words only when it is invoked, so that one handler sees every error.
    """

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


@click.command(cls=JudgingCommand, schema=CheckOptions, short_help="Do this model's explanations meet our rules?")
@click.argument("file", type=click.Path(path_type=Path, readable=False))
def check(file: Path, **typed: Any) -> int:
    """Test a model against the rules in FILE, as a gate in CI. The file may also hold these options, and flags win
    over it. The exit status is 1 if a rule fails, and 2 if one cannot be judged.

    \b
    Examples:
      nexplain check configs/credit-gate.yaml
      nexplain check gate.yaml --weights candidate.onnx --junit report.xml
    """
    from nexplain_cli.api.check import start_check, with_file_options
    from nexplain_cli.readers.check_file import CheckFile
    from nexplain_cli.render.check_report import as_junit, as_markdown, as_table

    rules = CheckFile(file)
    options = with_format(with_file_options(rules, given_options(CheckOptions, typed)))
    with start_check(options, rules) as checking:
        out = Output(options, checking.run.files, options.junit, options.markdown)
        report = checking.report()
    out.write_beside(options.junit, lambda: as_junit(report))
    out.write_beside(options.markdown, lambda: as_markdown(report, options.top))
    if options.format == "markdown":
        out.write(lambda: [as_markdown(report, options.top)])
    else:
        out.write_result(lambda: [as_table(report, options.top, out.screen())], report.document)
    names = listed(outcome.name for outcome in report.failed)
    failed = f"{len(report.failed)} of {counted(len(report.outcomes), 'rule')}: {names}."
    return out.exit_status(failed if report.failed else None, report.warnings)


@command(ReportOptions, "What does a review board need to see?", JudgingCommand)
def report(options: ReportOptions) -> int:
    """Write one HTML page on a model: its performance, main features, groups and some explained rows. If a rule fails
    or scores do not add up, the page says so and the exit status is 1.

    \b
    Examples:
      nexplain report --weights model.onnx --input rows.csv --label decision \\
        --group-by sex --output report.html
    """
    from nexplain_cli.api.report.run import start_report
    from nexplain_cli.core.results.report import page_renderer

    with start_report(options, options.command_line()) as reporting:
        out = Output(options, reporting.run.files)
        result = reporting.report()
    out.write(lambda: [page_renderer(options.output)(result)])
    return out.exit_status(" Also, ".join(result.failures) or None, result.warnings)


@command(EvaluateOptions, "Which method is most faithful on my model?")
def evaluate(options: EvaluateOptions) -> int:
    """Rank the attribution methods by how far the output moves when their top features are masked. With --train and
    --label, rank the methods that find training rows, by how often those share a row's label.

    \b
    Examples:
      nexplain evaluate --weights model.onnx --input rows.csv
      nexplain evaluate --weights model.onnx --input rows.csv --compare other.onnx
    """
    from nexplain_cli.api.evaluate import Evaluator
    from nexplain_cli.api.run import open_run
    from nexplain_cli.render.tables.evaluation import evaluation_table

    with open_run(options) as run:
        evaluator, out = Evaluator(run, options), Output(options, run.files)
        result = evaluator.measure()
    out.write_result(lambda: [evaluation_table(result, out.screen())], lambda: result.document(run.digests))
    out.write_plot(result.plot)
    return out.exit_status(None, result.warnings)


@command(CompareOptions, "What changed between two models or two sets of rows?")
def compare(options: CompareOptions) -> int:
    """Compare two models, two sets of rows, or both. It counts the decisions that flipped, and splits the shift in the
    mean output among the features.

    \b
    Examples:
      nexplain compare --weights new.onnx --old-weights old.onnx --input rows.csv
      nexplain compare --weights model.onnx --input june.csv --old-input may.csv
    """
    from nexplain_cli.api.compare import comparison_of
    from nexplain_cli.api.run import open_run
    from nexplain_cli.render.comparison import as_markdown, as_table

    with open_run(options) as run:
        out = Output(options, run.files)
        result = comparison_of(run, options)
    if options.format == "markdown":
        out.write(lambda: [as_markdown(result, options.top)])
    else:
        out.write_result(lambda: [as_table(result, options.top, out.screen())], lambda: result.document(run.digests))
    out.write_plot(lambda: result.plot(top=options.top))
    return out.exit_status(result.failure, result.warnings)
