from nexplain_cli.commands.common.flags import command
from nexplain_cli.options.commands import DependenceOptions


@command(DependenceOptions, "How does the output move with one feature?")
def dependence(options: DependenceOptions) -> int:
    """Overwrite one feature at a time, and follow the mean output or probability.

    \b
    Examples:
      nexplain dependence --weights model.yaml --input rows.csv --plot curves.png
      nexplain dependence --weights model.yaml --input rows.csv --feature age --grid 20,40,60 --individual
    """
    from nexplain_cli.api.dependence import dependence_of
    from nexplain_cli.api.run import open_run
    from nexplain_cli.commands.common.output import Output, checked_format
    from nexplain_cli.render.files import document_file
    from nexplain_cli.render.tables.decisions import dependence_table

    form = checked_format(options)
    with open_run(options) as run:
        out = Output(options, run.files)
        result = dependence_of(run, options)
    if form == "table":
        out.write(lambda: [dependence_table(result, options.top, out.screen())])
    else:
        out.write(lambda: document_file(result.document(run.digests), form))
    if out.plot:
        from nexplain_cli.render.plots.dependence import dependence_figure

        out.write_plot(lambda: dependence_figure(result, options.top))
    return out.exit_status(None, result.warnings)
