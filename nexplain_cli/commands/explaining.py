"""The commands that explain predictions."""

import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import click

from nexplain_cli.commands.flags import command
from nexplain_cli.commands.output import CHOSEN_ROWS_IN_FULL, Output, rows_in_full, say
from nexplain_cli.options.commands import (
    ContribOptions,
    CounterfactualOptions,
    DependenceOptions,
    ExampleImportanceOptions,
    ExploreOptions,
    FeatureImportanceOptions,
)
from nexplain_cli.render.progress import ProgressDisplay


@command(ContribOptions, "How much of this output came from each input?")
def contrib(options: ContribOptions) -> int:
    """Split each row's output into a contribution from each input, in one backward pass and with no baseline, and check
    that they add up.

    \b
    Examples:
      nexplain contrib --weights model.onnx --input rows.csv --rows 0
      nexplain contrib --weights model.onnx --input rows.csv --summary
    """
    if options.trace and (options.summary or options.format in ("csv", "parquet")):
        raise click.UsageError("--trace goes with single rows in a table or JSON, not with CSV, Parquet or --summary.")
    return _explain(options)


@command(FeatureImportanceOptions, "Which features drive this prediction?")
def feature_importance(options: FeatureImportanceOptions) -> int:
    """Score how far each feature, word or patch moves a prediction from that of a baseline, as SHAP does. It also
    explains encoders, without labels.

    \b
    Examples:
      nexplain feature-importance --weights model.onnx --input rows.csv
      nexplain feature-importance --weights hf:OWNER/NAME --text 'A fine film'
    """
    return _explain(options)


def _refuse_clashes(options: ContribOptions | FeatureImportanceOptions) -> None:
    if options.group_by is not None and not options.summary:
        raise click.UsageError("--group-by compares rankings, so it goes with --summary. Add that.")
    if options.reasons and options.summary:
        raise click.UsageError("--reasons are for single rows, so they do not go with --summary. Leave one out.")
    for other in options.given().keys() & {"interactions", "trace"}:
        if options.reasons and options.format not in ("json", "jsonl"):
            raise click.UsageError(
                f"only JSON holds both --reasons and --{other}. Leave one out, or add --format json."
            )


def _rows_shown(options: ContribOptions | FeatureImportanceOptions) -> int:
    """Returns how many of the first rows the output or the plot may show in full."""
    if options.summary:
        return 0
    if options.format in ("json", "jsonl"):
        return sys.maxsize
    return CHOSEN_ROWS_IN_FULL if options.plot else rows_in_full(options) * (options.format == "table")


def _explain(options: ContribOptions | FeatureImportanceOptions) -> int:
    from nexplain_cli.api.attributions import start_explaining
    from nexplain_cli.core.results.attributions import Attributions
    from nexplain_cli.core.results.groups import why_no_gap
    from nexplain_cli.core.results.records import Document
    from nexplain_cli.core.results.summary import summary_document

    def explained() -> Iterator[Attributions]:
        for block in explaining.stream():
            if options.plot:
                sample.add(block)
            yield block

    def table() -> list[bytes]:
        from nexplain_cli.render.tables.attributions import View, attribution_table

        view = View(options.top, options.summary or totals.metadata.pooled, rows_in_full(options))
        return [attribution_table(explained(), totals, view, out.screen())]

    def document() -> Document:
        if options.summary:
            return summary_document(explained(), totals, out.format, explaining.run.digests)
        return Attributions.document_of(explained(), totals, explaining.run.digests)

    _refuse_clashes(options)
    if options.plot:
        from nexplain_cli.render.plots.figures import Sample, attribution_figure

        sample = Sample()
    stores_baseline = options.summary and options.format == "json"
    with start_explaining(options, stores_baseline, _rows_shown(options)) as explaining:
        out, totals = Output(options, explaining.run.files), explaining.totals
        if options.top not in (None, sys.maxsize) and out.format != "table" and not options.plot:
            say("Note", f"--top shortens only tables and plots, so this {out.format} output has every feature.")
        out.write_result(table, document)
    if totals.groups and out.format != "table" and (why := why_no_gap(totals)):
        say("Note", why)
    out.write_plot(lambda: attribution_figure(sample, totals, options.top, options.summary))
    return out.exit_status(totals.failure, totals.warnings)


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
    return out.exit_status(finding.finder.trouble, [each for each in last[0].warnings if each.code != "not-converged"])


@command(CounterfactualOptions, "What is the least change that alters the decision?")
def counterfactual(options: CounterfactualOptions) -> int:
    """Find the least change to each row that gives another class or value. It stays within the ranges of --train, or
    else of --input, and within the model file's 'recourse'.

    \b
    Examples:
      nexplain counterfactual --weights model.yaml --input rows.csv --rows 3 \\
        --to accept --freeze age
    """
    from nexplain_cli.api.counterfactual import Seeking
    from nexplain_cli.api.run import open_run
    from nexplain_cli.core.results.counterfactuals import Counterfactuals
    from nexplain_cli.render.tables.decisions import counterfactual_tables

    with open_run(options) as run:
        finder = (seeking := Seeking(run, options)).finder
        out, threshold = Output(options, run.files), run.model.head.threshold
        out.write_result(
            lambda: counterfactual_tables(seeking.alternatives(), finder.constraints, threshold, out.screen()),
            lambda: Counterfactuals.document_of(seeking.stream(), lambda: (seeking.settings(), finder.warnings)),
        )
    return out.exit_status(None, finder.warnings)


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
    out.write_plot(lambda: result.plot(top=options.top))
    return out.exit_status(None, result.warnings)


@command(ExploreOptions, "What happens if I change this input?")
def explore(options: ExploreOptions) -> int:
    """Open a local what-if page, with a slider for each feature or a box for a text. It runs until you press Ctrl+C.

    \b
    Examples:
      nexplain explore --weights model.onnx --input rows.csv --train train.csv
    """
    import tempfile
    import webbrowser

    from nexplain_cli.api.explore import start_explore

    with start_explore(options) as server, tempfile.TemporaryDirectory() as private:
        assert isinstance(options.progress, ProgressDisplay)
        options.progress.clear()
        click.echo(server.url)
        say("Note", "The page is ready at the address above. Press Ctrl+C to stop.")
        if not options.no_browser:
            # Every user can read a browser's command line, so it gets a private file that leads to the address.
            door = Path(private, "nexplain.html")
            door.write_text(f'<meta http-equiv="refresh" content="0; url={server.url}">')
            threading.Thread(target=webbrowser.open, args=[door.as_uri()], daemon=True).start()
        with suppress(KeyboardInterrupt):
            server.serve_forever()
    return 0
