from nexplain_cli.commands.common.flags import command
from nexplain_cli.options.commands import EvaluateOptions


@command(EvaluateOptions, "Which method is most faithful on my model?")
def evaluate(options: EvaluateOptions) -> int:
    """Rank the feature methods by masking; with --train and --label, the example methods by their similarity rates;
    with --compare, measure the agreement of two models; with --units, the correlation between the units' maps.

    \b
    Examples:
      nexplain evaluate --weights encoder.onnx --input rows.csv
      nexplain evaluate --weights encoder.onnx --input rows.csv --train train.csv --label digit
      nexplain evaluate --weights encoder.onnx --input rows.csv --compare other.onnx
    """
    from nexplain_cli.api.evaluate import start_evaluate
    from nexplain_cli.commands.common.output import Output, checked_format
    from nexplain_cli.render.files import document_file
    from nexplain_cli.render.tables.evaluation import evaluation_table

    form = checked_format(options)
    with start_evaluate(options) as evaluator:
        out = Output(options, evaluator.run.files)
        evaluation = evaluator.measure()
    if form == "table":
        out.write(lambda: [evaluation_table(evaluation, out.screen())])
    else:
        out.write(lambda: document_file(evaluation.document(evaluator.run.digests), form))
    if out.plot:
        from nexplain_cli.render.plots.evaluation import evaluation_figure

        out.write_plot(lambda: evaluation_figure(evaluation))
    return out.exit_status(None, evaluation.warnings)
