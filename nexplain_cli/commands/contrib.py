from typing import Any

import click

from nexplain_cli.commands.common import options


@click.command(short_help="How much of this output came from each input?")
@options.model
@options.rows
@click.option(
    "--target",
    metavar="NAME|INDEX|predicted|all",
    help="The output to explain.  [default: of two classes, the second's log-odds; of more, predicted; else all]",
)
@options.versus
@click.option(
    "--bias",
    type=options.word("bias"),
    default="separate",
    help="Send biases to the base, or share them among the inputs.  [default: separate]",
)
@click.option("--trace", is_flag=True, help="Show each layer's sums, outputs, rates and contribution matrix.")
@options.attributions
def contrib(**given: Any) -> int:
    """Split an output among the inputs, and check that the parts add up.

    \b
    Examples:
      nexplain contrib --weights w.yaml --input x.csv --trace
      nexplain contrib --weights wine.yaml --input wine.csv --target all --rows 0
      nexplain contrib --weights model.npz --activation tanh --input - --format csv
    """
    from nexplain_cli.api.contrib import start_contrib
    from nexplain_cli.commands.common.attributions import refuse_clashes, write_attributions
    from nexplain_cli.commands.common.job import Job

    job = Job(given)
    refuse_clashes(job)
    if given["trace"] and (given["summary"] or job.out.format in ("csv", "parquet")):
        raise click.UsageError("--trace goes with single rows in a table or JSON, not with CSV, Parquet or --summary.")
    return write_attributions(job, start_contrib(job.context))
