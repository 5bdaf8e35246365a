import click

from nexplain_cli.commands.common.flags import command
from nexplain_cli.options.commands import ContribOptions


@command(ContribOptions, "How much of this output came from each input?")
def contrib(options: ContribOptions) -> int:
    """Split an output among the inputs, and check that the parts add up.

    \b
    Examples:
      nexplain contrib --weights w.yaml --input x.csv --trace
      nexplain contrib --weights wine.yaml --input wine.csv --target all --rows 0
      nexplain contrib --weights model.npz --activation tanh --input - --format csv
    """
    from nexplain_cli.api.attributions import start_contrib
    from nexplain_cli.commands.common.attributions import refuse_clashes, write_attributions
    from nexplain_cli.commands.common.output import checked_format

    refuse_clashes(options, form := checked_format(options))
    if options.trace and (options.summary or form in ("csv", "parquet")):
        raise click.UsageError("--trace goes with single rows in a table or JSON, not with CSV, Parquet or --summary.")
    with start_contrib(options) as explaining:
        return write_attributions(explaining, options, form)
