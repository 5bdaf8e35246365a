"""The steps that `contrib` and `feature-importance` share once their explainer is made."""

import sys
from collections.abc import Iterable, Iterator

from nexplain_cli.commands.job import Job
from nexplain_cli.commands.messages import say
from nexplain_cli.core.results.attributions import Attributions, Totals
from nexplain_cli.core.rows import Rows
from nexplain_cli.errors import counted, listed
from nexplain_cli.methods.explainer import Explainer
from nexplain_cli.render.files.attributions import attribution_file

ROWS_IN_FULL, CHOSEN_ROWS_IN_FULL = 3, 25


def rows_in_full(job: Job) -> int:
    return CHOSEN_ROWS_IN_FULL if job.options["rows"] else ROWS_IN_FULL


def explain_and_write(job: Job, explainer: Explainer, blocks: Iterable[Rows], expected_rows: int | None) -> int:
    totals = Totals(explainer.metadata)
    if job.options["top"] not in (None, sys.maxsize) and job.out.format != "table" and not job.out.plot:
        say("Note", f"--top shortens only tables and plots, so this {job.out.format} output has every feature.")
    if job.out.plot:
        from nexplain_cli.render.plots.attributions import Sample, attribution_figure

        sample = Sample()
    explainer.pulse = lambda: job.progress("rows", totals.row_count, expected_rows)

    def explained() -> Iterator[Attributions]:
        for block in explainer.stream(blocks):
            totals.add(block)
            if job.out.plot:
                sample.add(block)
            explainer.pulse()
            yield block

    def render() -> Iterable[bytes]:
        if job.out.format != "table":
            return attribution_file(explained(), totals, job.out.format, job.options["summary"], job.digests)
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
