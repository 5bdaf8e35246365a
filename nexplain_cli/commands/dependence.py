from typing import Any

import click

from nexplain_cli.choices import DEPENDENCE_METHODS
from nexplain_cli.commands.common import options


@click.command(short_help="How does the output move with one feature?")
@options.model
@options.rows
@click.option("--feature", metavar="NAME", multiple=True, help="Repeats.  [default: all]")
@click.option("--target", metavar="NAME|INDEX|all", help="[default: the last of two classes, else all]")
@click.option("--grid", metavar="A,B,C", help="The feature's values.  [default: its levels, or 21 quantiles]")
@click.option(
    "--method",
    type=options.choice(*DEPENDENCE_METHODS),
    default=DEPENDENCE_METHODS[0],
    help="Partial dependence, or accumulated local effects.  [default: pdp]",
)
@click.option("--individual", is_flag=True, help="Also each row's own curve.")
@options.group_by("A curve for each value of this column.")
@options.results
@options.plot
@options.top("How many features a table or plot shows.  [default: 15]")
@options.strict
@options.config
def dependence(**given: Any) -> int:
    """Overwrite one feature at a time, and follow the mean output or probability.

    \b
    Examples:
      nexplain dependence --weights model.yaml --input rows.csv --plot curves.png
      nexplain dependence --weights model.yaml --input rows.csv --feature age --grid 20,40,60 --individual
    """
    from nexplain_cli.api.dependence import run_dependence
    from nexplain_cli.commands.common.job import Job
    from nexplain_cli.render.files.dependence import dependence_file
    from nexplain_cli.render.tables.dependence import dependence_table

    job, top = Job(given), given["top"] or 15
    job.out.check_destinations()
    result = run_dependence(job.context)
    if job.out.format == "table":
        job.out.write(lambda: [dependence_table(result, top, job.out.screen())])
    else:
        job.out.write(lambda: dependence_file(result, job.out.format, job.context.digests))
    if job.out.plot:
        from nexplain_cli.render.plots.dependence import dependence_figure

        job.out.write_plot(lambda: dependence_figure(result, top))
    return job.out.exit_status(None, result.warnings)
