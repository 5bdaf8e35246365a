"""The command that finds training rows."""

from collections.abc import Iterator
from dataclasses import replace

import click

from nexplain_cli.commands.flags import command
from nexplain_cli.commands.output import Output, rows_in_full, say
from nexplain_cli.options.commands import ExampleImportanceOptions


@command(ExampleImportanceOptions, "Which training rows does this prediction rest on?")
def example_importance(options: ExampleImportanceOptions) -> int:
    """Find the training rows that are most like a row, or that most helped or harmed its prediction. A positive score
    means that a training row helps.

    \b
    Examples:
      nexplain example-importance --weights m.onnx --train t.csv --input x.csv
      nexplain example-importance --weights m.onnx --train t.csv --label y --self
    """
    from nexplain_cli.api.example_importance import start_example_importance
    from nexplain_cli.core.results.example_scores import ExampleScores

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

    def table() -> list[bytes]:
        from nexplain_cli.render.tables.examples import example_table

        return [example_table(found(), rows_in_full(options), out.screen())]

    with start_example_importance(options, draws=options.plot is not None) as finding:
        out = Output(options, finding.run.files)
        out.write_result(table, lambda: ExampleScores.document_of(found(), finding.run.digests))
    out.write_plot(lambda: finding.drawing()(first[0], sum(counts)))
    return out.exit_status(finding.trouble, [each for each in last[0].warnings if each.code != "not-converged"])
