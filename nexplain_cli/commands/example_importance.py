from collections.abc import Iterable, Iterator
from typing import Any

import click

from nexplain_cli.choices import EXAMPLE_METHODS
from nexplain_cli.commands.common import options


@click.command("example-importance", short_help="Which training rows does this result rest on?")
@options.model
@options.input_file(required=False)
@options.train(required=True)
@options.tables
@options.selection
@options.dtype
@click.option(
    "--method",
    type=options.choice(*EXAMPLE_METHODS),
    help="[default: knn; with --self, margin for classes and else influence]",
)
@options.layer
@click.option("--neighbors", type=int, metavar="K", help="For knn.  [default: 5]")
@click.option("--kernel", type=options.word("kernel"), help="For knn.  [default: inverse-square]")
@click.option("--bandwidth", type=float, metavar="X", help="Of the rbf kernel.  [default: the Kth distance]")
@options.by_loss
@click.option("--refit-steps", type=int, metavar="N", help="Newton steps of leave-one-out.  [default: until converged]")
@click.option("--order", type=options.word("order"), help="[default: magnitude]")
@click.option(
    "--self", "against_itself", is_flag=True, help="Score each training row against itself, to find wrong labels."
)
@options.results
@options.plot
@options.top("How many examples are reported.  [default: 5]")
@options.strict
@options.seed
@options.config
def example_importance(**given: Any) -> int:
    """Find the training rows behind a representation or a loss. A positive score means that a row helps.

    \b
    Examples:
      nexplain example-importance --weights encoder.yaml --input rows.csv --train train.csv
      nexplain example-importance --weights wine.yaml --input rows.csv --train train.csv \\
        --label cultivar --method influence
      nexplain example-importance --weights wine.yaml --train train.csv --label cultivar --self
    """
    from nexplain_cli.api.example_importance import Finding
    from nexplain_cli.commands.common.attributions import rows_in_full
    from nexplain_cli.commands.common.job import Job
    from nexplain_cli.commands.common.messages import say
    from nexplain_cli.core.results.example_scores import ExampleScores
    from nexplain_cli.render.files.examples import example_file

    itself = given["against_itself"]
    if not itself and given["input"] is None:
        raise click.UsageError("Missing option '--input' (or pass --self).")
    if itself and (given["rows"] is not None or given["set"]):
        raise click.UsageError("--rows and --set choose from --input, which --self does not read.")
    if itself and given["input"] is not None:
        say("Note", "--self scores the training rows, so --input is not read.")
    job = Job(given)
    run = Finding(job.context, itself)
    first: list[ExampleScores] = []
    last: list[ExampleScores] = []
    counts: list[int] = []
    if job.out.plot:
        run.keep_queries()  # the picture reads its rows again

    def found() -> Iterator[ExampleScores]:
        for block in run.stream():
            first[:], last[:] = first or [block], [block]
            counts.append(len(block))
            yield block

    def render() -> Iterable[bytes]:
        if job.out.format != "table":
            return example_file(found(), run.method, itself, job.out.format, job.context.digests)
        from nexplain_cli.render.tables.examples import example_table

        return [example_table(found(), rows_in_full(job), job.out.screen())]

    job.out.write(render)
    if job.out.plot:
        job.out.write_plot(lambda: run.drawing()(first[0], sum(counts)))
    return job.out.exit_status(
        run.trouble, [warning for warning in last[0].warnings if warning.code != "not-converged"]
    )
