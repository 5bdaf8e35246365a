import shlex

from nexplain_cli.commands.common.flags import as_words, command
from nexplain_cli.commands.common.verdicts import JudgingCommand
from nexplain_cli.options.commands import ReportOptions


@command(ReportOptions, "One page on this model, for a review board.", JudgingCommand)
def report(options: ReportOptions) -> int:
    """Write one self-contained HTML file: performance, importance, groups, explained rows, verdicts and warnings.

    Exits 1 if a rule fails or an explanation does not add up; the page is still written.

    \b
    Examples:
      nexplain report --weights model.yaml --input rows.csv --output report.html
      nexplain report --weights model.yaml --input rows.csv --label decision --group-by sex \\
        --train train.csv --check gate.yaml --freeze sex --only-up age --output report.html
    """
    from nexplain_cli.api.report.run import start_report
    from nexplain_cli.commands.common.output import Output
    from nexplain_cli.core.results.report import page_renderer

    with start_report(options, shlex.join(as_words(options))) as reporting:
        out = Output(options, reporting.run.files)
        result = reporting.report()
    out.write(lambda: [page_renderer(options.output)(result)])
    return out.exit_status(" Also, ".join(result.failures) or None, result.warnings)
