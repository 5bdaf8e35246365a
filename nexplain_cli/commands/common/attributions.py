"""The steps that `contrib` and `feature-importance` share to write their results."""

import sys
from collections.abc import Iterable, Iterator

import click

from nexplain_cli.api.attributions import Explaining
from nexplain_cli.commands.common.job import Job
from nexplain_cli.commands.common.messages import say
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.groups import why_no_gap
from nexplain_cli.render.files.attributions import attribution_file

ROWS_IN_FULL, CHOSEN_ROWS_IN_FULL = 3, 25


def rows_in_full(job: Job) -> int:
    return CHOSEN_ROWS_IN_FULL if job.options["rows"] else ROWS_IN_FULL


def refuse_clashes(job: Job) -> None:
    given = job.options
    if given["group_by"] is not None and not given["summary"]:
        raise click.UsageError("--group-by compares rankings, so it goes with --summary. Add that.")
    if given["reasons"] and given["summary"]:
        raise click.UsageError("--reasons are for single rows, so they do not go with --summary. Leave one out.")
    for other in ("interactions", "trace"):
        if given["reasons"] and given.get(other) and job.out.format not in ("json", "jsonl"):
            raise click.UsageError(
                f"only JSON holds both --reasons and --{other}. Leave one out, or add --format json."
            )


def write_attributions(job: Job, run: Explaining) -> int:
    totals = run.totals
    if job.options["top"] not in (None, sys.maxsize) and job.out.format != "table" and not job.out.plot:
        say("Note", f"--top shortens only tables and plots, so this {job.out.format} output has every feature.")
    if job.out.plot:
        from nexplain_cli.render.plots.attributions import Sample, attribution_figure

        sample = Sample()

    def explained() -> Iterator[Attributions]:
        for block in run.stream():
            if job.out.plot:
                sample.add(block)
            yield block

    def render() -> Iterable[bytes]:
        if job.out.format != "table":
            return attribution_file(explained(), totals, job.out.format, job.options["summary"], job.context.digests)
        from nexplain_cli.render.tables.attributions import View, attribution_table

        view = View(job.options["top"], job.options["summary"] or totals.metadata.pooled, rows_in_full(job))
        return [attribution_table(explained(), totals, view, job.out.screen())]

    job.out.write(render)
    if totals.groups and job.out.format != "table" and (why := why_no_gap(totals)):
        say("Note", why)
    if job.out.plot:
        job.out.write_plot(lambda: attribution_figure(sample, totals, job.options["top"], job.options["summary"]))
    return job.out.exit_status(totals.failure, totals.warnings)
