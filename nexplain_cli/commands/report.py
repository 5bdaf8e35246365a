import shlex
from typing import Any

import click

from nexplain_cli.choices import REPORT_METHODS
from nexplain_cli.commands.common import options
from nexplain_cli.commands.common.command_line import as_words
from nexplain_cli.commands.common.verdicts import JudgingCommand


@click.command(cls=JudgingCommand, short_help="One page on this model, for a review board.")
@options.model
@options.rows
@click.option("--output", type=options.FILE, required=True, metavar="FILE", help="The page, as HTML.")
@options.train()
@options.group_by("Compare the groups that this column makes.")
@click.option("--check", type=options.FILE, metavar="FILE", help="A check file, judged on this model and these rows.")
@click.option("--explain", metavar="LIST", help="The rows to explain one by one.  [default: a few telling ones]")
@click.option("--reasons", type=click.IntRange(1), metavar="K", help="For each explained row.  [default: 3]")
@click.option(
    "--method",
    type=options.choice(*REPORT_METHODS),
    help="[default: integrated-gradients; to rank slow models, deeplift]",
)
@click.option("--target", metavar="NAME|INDEX", help="The output or class to explain.  [default: by the task]")
@options.versus
@click.option(
    "--baseline",
    type=click.Path(),
    metavar="WORD|FILE",
    help="What rows are compared with.  [default: the training rows' mean; for text, mask; for image files, blur]",
)
@options.parts
@options.goal
@options.constraints
@click.option("--proof-seconds", type=float, metavar="S", help="For each row's proof; 0 skips it.  [default: 1]")
@options.strict
@options.seed
@options.config
def report(**given: Any) -> int:
    """Write one self-contained HTML file: performance, importance, groups, explained rows, verdicts and warnings.

    Exits 1 if a rule fails or an explanation does not add up; the page is still written.

    \b
    Examples:
      nexplain report --weights model.yaml --input rows.csv --output report.html
      nexplain report --weights model.yaml --input rows.csv --label decision --group-by sex \\
        --train train.csv --check gate.yaml --freeze sex --only-up age --output report.html
    """
    from nexplain_cli.api.results.report import page_renderer
    from nexplain_cli.commands.common.job import Job

    render = page_renderer(given["output"])
    from nexplain_cli.api.report.gathering import Reporting

    job = Job({**given, "format": "html"})
    run = Reporting(job.context, shlex.join(["nexplain", "report", *as_words(report, given)]))
    job.out.check_destinations()
    result = run.report()
    job.out.write(lambda: [render(result)])
    return job.out.exit_status(" Also, ".join(result.failures) or None, result.warnings)
