import sys
from pathlib import Path
from typing import Any

import click

from nexplain_cli.choices import CHECK_FORMATS
from nexplain_cli.commands.common import options
from nexplain_cli.commands.common.verdicts import JudgingCommand


def _read_file(ctx: click.Context, param: click.Parameter, path: Path) -> Any:
    """Before the options, whose defaults it gives."""
    if ctx.resilient_parsing:
        return None
    from nexplain_cli.readers.check_file import CheckFile

    file = CheckFile(path)
    ctx.default_map = dict(file.options)
    if "top" in file.options:  # as the flag is written
        ctx.default_map["top"] = "all" if file.options["top"] == sys.maxsize else str(file.options["top"])
    return file


@click.command(cls=JudgingCommand, short_help="Do this model's explanations meet our rules?")
@click.argument("file", type=options.FILE, is_eager=True, callback=_read_file)
@options.model
@options.rows
@options.train()
@options.parts
@options.output(*CHECK_FORMATS)
@click.option("--junit", type=options.FILE, metavar="FILE", help="Also write JUnit XML here.")
@click.option("--markdown", type=options.FILE, metavar="FILE", help="Also write Markdown here, for a job summary.")
@options.top("How many offending rows a table lists.  [default: 5]")
@options.tolerance
@options.strict
@options.seed
def check(**given: Any) -> int:
    """Run the rules in a check file. Flags win over the file. Exits 1 if a rule fails, and 2 if one cannot be judged.

    \b
    Examples:
      nexplain check configs/credit-gate.yaml
      nexplain check gate.yaml --weights candidate.onnx --junit report.xml --markdown summary.md
    """
    from nexplain_cli.api.check.run import Checking
    from nexplain_cli.commands.common.job import Job
    from nexplain_cli.errors import listed
    from nexplain_cli.render import check_report

    file, is_markdown = given["file"], Path(given["output"] or "").suffix.lower() == ".md"
    job = Job({**given, "config": file.path, "format": given["format"] or ("markdown" if is_markdown else None)})
    job.out.require_format(*CHECK_FORMATS)
    run = Checking(job.context, file)
    job.out.check_destinations(given["junit"], given["markdown"])
    report, top = run.report(), given["top"] or 5
    forms = {
        "table": lambda: [check_report.as_table(report, top, job.out.screen())],
        "json": lambda: [check_report.as_json(report)],
        "markdown": lambda: [check_report.as_markdown(report, top)],
    }
    job.out.write_beside(given["junit"], lambda: check_report.as_junit(report))
    job.out.write_beside(given["markdown"], lambda: check_report.as_markdown(report, top))
    job.out.write(forms[job.out.format])
    names = listed(outcome.name for outcome in report.failed)
    failed = f"{len(report.failed)} of {len(report.outcomes)} rules: {names}."
    return job.out.exit_status(failed if report.failed else None, report.warnings)
