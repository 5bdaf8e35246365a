from typing import Any

import click

from nexplain_cli.choices import EVALUATED_METHODS
from nexplain_cli.commands.common import options


@click.command(short_help="Which method is most faithful on my model?")
@options.model
@options.rows
@options.parts
@options.train()
@click.option("--compare", type=options.FILE, metavar="FILE", help="A second model, to measure how far the two agree.")
@click.option("--units", is_flag=True, help="Measure how alike the maps of the representation's units are.")
@click.option(
    "--method",
    type=options.choice(*EVALUATED_METHODS),
    multiple=True,
    metavar="NAME",
    help="Only this feature or example method. Repeats.",
)
@options.feature_target
@options.by_loss
@options.results
@options.plot
@options.top("How many examples count as the most, and the least, important.  [default: 5]")
@options.tolerance
@options.strict
@options.seed
@options.config
def evaluate(**given: Any) -> int:
    """Rank the feature methods by masking; with --train and --label, the example methods by their similarity rates;
    with --compare, measure the agreement of two models; with --units, the correlation between the units' maps.

    \b
    Examples:
      nexplain evaluate --weights encoder.onnx --input rows.csv
      nexplain evaluate --weights encoder.onnx --input rows.csv --train train.csv --label digit
      nexplain evaluate --weights encoder.onnx --input rows.csv --compare other.onnx
    """
    from dataclasses import replace

    from nexplain_cli.api.evaluate.measures import Evaluator
    from nexplain_cli.commands.common.job import Job
    from nexplain_cli.render.evaluation_report import evaluation_file, evaluation_table

    job = Job(given)
    evaluator = Evaluator(job.context)
    job.out.check_destinations()
    evaluation = evaluator.measure()
    if job.out.format == "json":
        evaluation = replace(evaluation, settings={**evaluation.settings, **job.context.digests()})
    if job.out.format == "table":
        job.out.write(lambda: [evaluation_table(evaluation, job.out.screen())])
    else:
        job.out.write(lambda: evaluation_file(evaluation, job.out.format))
    if job.out.plot:
        from nexplain_cli.render.plots.evaluation import evaluation_figure

        job.out.write_plot(lambda: evaluation_figure(evaluation))
    return job.out.exit_status(None, evaluation.warnings)
