from collections.abc import Iterable, Iterator
from dataclasses import replace

import click

from nexplain_cli.commands.common.flags import command
from nexplain_cli.commands.common.messages import say
from nexplain_cli.options.commands import ExampleImportanceOptions


@command(ExampleImportanceOptions, "Which training rows does this result rest on?")
def example_importance(options: ExampleImportanceOptions) -> int:
    """Find the training rows behind a representation or a loss. A positive score means that a row helps.

    \b
    Examples:
      nexplain example-importance --weights encoder.yaml --input rows.csv --train train.csv
      nexplain example-importance --weights wine.yaml --input rows.csv --train train.csv \\
        --label cultivar --method influence
      nexplain example-importance --weights wine.yaml --train train.csv --label cultivar --self
    """
    from nexplain_cli.api.example_importance import start_example_importance
    from nexplain_cli.commands.common.attributions import rows_in_full
    from nexplain_cli.commands.common.output import Output, checked_format
    from nexplain_cli.core.results.example_scores import ExampleScores
    from nexplain_cli.render.files import document_file

    if not options.against_itself and options.input is None:
        raise click.UsageError("Missing option '--input' (or pass --self).")
    if options.against_itself and options.input is not None:
        say("Note", "--self scores the training rows, so --input is not read.")
        options = replace(options, input=None)
    first: list[ExampleScores] = []
    last: list[ExampleScores] = []
    counts: list[int] = []

    def found() -> Iterator[ExampleScores]:
        for block in finding.stream():
            first[:], last[:] = first or [block], [block]
            counts.append(len(block))
            yield block

    def render() -> Iterable[bytes]:
        if form != "table":
            return document_file(ExampleScores.document_of(found(), finding.run.digests), form)
        from nexplain_cli.render.tables.examples import example_table

        return [example_table(found(), rows_in_full(options), out.screen())]

    form = checked_format(options)
    with start_example_importance(options, draws=options.plot is not None) as finding:
        out = Output(options, finding.run.files)
        out.write(render)
    if out.plot:
        out.write_plot(lambda: finding.drawing()(first[0], sum(counts)))
    return out.exit_status(finding.trouble, [each for each in last[0].warnings if each.code != "not-converged"])
