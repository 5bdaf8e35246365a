"""The commands that change a row's features."""

from nexplain_cli.commands.flags import command
from nexplain_cli.commands.output import Output
from nexplain_cli.options.commands import CounterfactualOptions, DependenceOptions


@command(CounterfactualOptions, "What is the least change that alters the decision?")
def counterfactual(options: CounterfactualOptions) -> int:
    """Find the least change to each row that gives another class or value. It stays within the ranges of --train, or
    else of --input, and within the model file's 'recourse'.

    \b
    Examples:
      nexplain counterfactual --weights model.yaml --input rows.csv --rows 3 \\
        --to accept --freeze age
    """
    from nexplain_cli.api.counterfactual import start_counterfactual
    from nexplain_cli.core.results.counterfactuals import Counterfactuals
    from nexplain_cli.render.tables.decisions import counterfactual_tables

    with start_counterfactual(options) as seeking:
        out, threshold = Output(options, seeking.run.files), seeking.run.model.head.threshold
        out.write_result(
            lambda: counterfactual_tables(seeking.alternatives(), seeking.constraints, threshold, out.screen()),
            lambda: Counterfactuals.document_of(seeking.stream(), lambda: (seeking.settings(), seeking.warnings)),
        )
    return out.exit_status(None, seeking.warnings)


@command(DependenceOptions, "How does the output move with one feature?")
def dependence(options: DependenceOptions) -> int:
    """Vary one feature at a time, and show how the mean output, or a classifier's probability, moves with it.

    \b
    Examples:
      nexplain dependence --weights model.onnx --input rows.csv --plot curves.png
      nexplain dependence --weights model.onnx --input rows.csv --feature age
    """
    from nexplain_cli.api.dependence import dependence_of
    from nexplain_cli.api.run import open_run
    from nexplain_cli.render.tables.decisions import dependence_table

    with open_run(options) as run:
        out = Output(options, run.files)
        result = dependence_of(run, options)
    out.write_result(
        lambda: [dependence_table(result, options.top, out.screen())], lambda: result.document(run.digests)
    )
    if options.plot:
        from nexplain_cli.render.plots.dependence import dependence_figure

        out.write_plot(lambda: dependence_figure(result, options.top))
    return out.exit_status(None, result.warnings)
