"""The steps that `contrib` and `feature-importance` share to write their results."""

import sys
from collections.abc import Iterable, Iterator

from nexplain_cli.api.attributions import Explaining
from nexplain_cli.commands.common.job import Job
from nexplain_cli.commands.common.messages import say
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.errors import counted, listed
from nexplain_cli.render.files.attributions import attribution_file

ROWS_IN_FULL, CHOSEN_ROWS_IN_FULL = 3, 25


def rows_in_full(job: Job) -> int:
    return CHOSEN_ROWS_IN_FULL if job.options["rows"] else ROWS_IN_FULL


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
    if job.out.plot:
        job.out.write_plot(lambda: attribution_figure(sample, totals, job.options["top"], job.options["summary"]))
    failure = (
        f"{counted(totals.failures, 'explanation')} of {totals.count:,} did not add up within the tolerance "
        f"(rows {listed(totals.failed_rows, 5)}; largest residual {totals.max_residual:.2g})."
    )
    return job.out.exit_status(failure if totals.failures else None, totals.warnings)
