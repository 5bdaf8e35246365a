"""The commands that score each feature or part of a row."""

import sys
from collections.abc import Iterator

import click

from nexplain_cli.commands.flags import command
from nexplain_cli.commands.output import CHOSEN_ROWS_IN_FULL, Output, rows_in_full, say
from nexplain_cli.options.commands import ContribOptions, FeatureImportanceOptions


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
