"""The steps that `contrib` and `feature-importance` share to write their results."""

import sys
from collections.abc import Iterable, Iterator

import click

from nexplain_cli.api.attributions import Explaining
from nexplain_cli.commands.common.messages import say
from nexplain_cli.commands.common.output import Output
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.groups import why_no_gap
from nexplain_cli.core.results.summary import summary_document
from nexplain_cli.options.shared import AttributionOptions, InputOptions
from nexplain_cli.render.files import document_file

ROWS_IN_FULL, CHOSEN_ROWS_IN_FULL = 3, 25


def rows_in_full(options: InputOptions) -> int:
    return CHOSEN_ROWS_IN_FULL if options.rows else ROWS_IN_FULL


def refuse_clashes(options: AttributionOptions, form: str) -> None:
    if options.group_by is not None and not options.summary:
        raise click.UsageError("--group-by compares rankings, so it goes with --summary. Add that.")
    if options.reasons and options.summary:
        raise click.UsageError("--reasons are for single rows, so they do not go with --summary. Leave one out.")
    for other in options.given().keys() & {"interactions", "trace"}:
        if options.reasons and form not in ("json", "jsonl"):
            raise click.UsageError(
                f"only JSON holds both --reasons and --{other}. Leave one out, or add --format json."
            )


def write_attributions(explaining: Explaining, options: AttributionOptions, form: str) -> int:
    out, totals = Output(options, explaining.run.files), explaining.totals
    if options.top not in (None, sys.maxsize) and form != "table" and not out.plot:
        say("Note", f"--top shortens only tables and plots, so this {form} output has every feature.")
    if out.plot:
        from nexplain_cli.render.plots.figures import Sample, attribution_figure

        sample = Sample()

    def explained() -> Iterator[Attributions]:
        for block in explaining.stream():
            if out.plot:
                sample.add(block)
            yield block

    def render() -> Iterable[bytes]:
        if form != "table":
            if options.summary:
                return document_file(summary_document(explained(), totals, form, explaining.run.digests), form)
            return document_file(Attributions.document_of(explained(), totals, explaining.run.digests), form)
        from nexplain_cli.render.tables.attributions import View, attribution_table

        view = View(options.top, options.summary or totals.metadata.pooled, rows_in_full(options))
        return [attribution_table(explained(), totals, view, out.screen())]

    out.write(render)
    if totals.groups and form != "table" and (why := why_no_gap(totals)):
        say("Note", why)
    if out.plot:
        out.write_plot(lambda: attribution_figure(sample, totals, options.top, options.summary))
    return out.exit_status(totals.failure, totals.warnings)
