from typing import Any

import click

from nexplain_cli.commands import options
from nexplain_cli.commands.example_importance import METHODS as EXAMPLE_METHODS
from nexplain_cli.commands.feature_importance import METHODS as FEATURE_METHODS


@click.command(short_help="Which method is most faithful on my model?")
@options.model
@options.rows
@options.train()
@click.option("--compare", type=options.FILE, metavar="FILE", help="A second model, to measure how far the two agree.")
@click.option(
    "--method",
    type=options.choice(
        *(method for method in FEATURE_METHODS if method != "permutation"), "contrib", *EXAMPLE_METHODS
    ),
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
    with --compare, measure the agreement of two models.

    \b
    Examples:
      nexplain evaluate --weights encoder.onnx --input rows.csv
      nexplain evaluate --weights encoder.onnx --input rows.csv --train train.csv --label digit
      nexplain evaluate --weights encoder.onnx --input rows.csv --compare other.onnx
    """
    from nexplain_cli.commands.evaluations import Evaluator
    from nexplain_cli.commands.job import Job
    from nexplain_cli.render.evaluation_report import evaluation_file, evaluation_table

    job = Job(given)
    evaluator = Evaluator(job, given)
    job.out.check_destinations()
    measure = evaluator.agreement if given["compare"] else evaluator.similarity if given["train"] else evaluator.masking
    evaluation = measure()
    if job.out.format == "table":
        job.out.write(lambda: [evaluation_table(evaluation, job.out.screen())])
    else:
        job.out.write(lambda: evaluation_file(evaluation, job.out.format))
    if job.out.plot:
        from nexplain_cli.render.plots.evaluation import evaluation_figure

        job.out.write_plot(lambda: evaluation_figure(evaluation))
    return job.out.exit_status(None, evaluation.warnings)
