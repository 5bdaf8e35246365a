"""The commands that judge a model, or the methods on it."""

from pathlib import Path
from typing import Any

import click

from nexplain_cli.commands.flags import command, given_options
from nexplain_cli.commands.output import Output, with_format
from nexplain_cli.commands.verdicts import JudgingCommand
from nexplain_cli.errors import listed
from nexplain_cli.options.commands import CheckOptions, CompareOptions, EvaluateOptions, ReportOptions


@click.command(
    cls=JudgingCommand,
    schema=CheckOptions,
    short_help="Do this model's explanations meet our rules?",
)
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
    failed = f"{len(report.failed)} of {len(report.outcomes)} rules: {names}."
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
    from nexplain_cli.api.evaluate import start_evaluate
    from nexplain_cli.render.tables.evaluation import evaluation_table

    with start_evaluate(options) as evaluator:
        out = Output(options, evaluator.run.files)
        result = evaluator.measure()
    out.write_result(lambda: [evaluation_table(result, out.screen())], lambda: result.document(evaluator.run.digests))
    if options.plot:
        from nexplain_cli.render.plots.evaluation import evaluation_figure

        out.write_plot(lambda: evaluation_figure(result))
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
    if options.plot:
        from nexplain_cli.render.plots.comparison import comparison_figure

        out.write_plot(lambda: comparison_figure(result, options.top))
    return out.exit_status(result.failure, result.warnings)
