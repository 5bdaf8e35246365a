from pathlib import Path
from typing import Any

import click

from nexplain_cli.commands import options
from nexplain_cli.commands.check_errors import SOURCES, ReportingCommand


def _read_file(ctx: click.Context, param: click.Parameter, path: Path) -> Any:
    """Before the options, whose defaults it gives."""
    if ctx.resilient_parsing:
        return None
    from nexplain_cli.commands.config import option_values, options_of
    from nexplain_cli.errors import located
    from nexplain_cli.readers.section import Section
    from nexplain_cli.readers.yaml_file import read_yaml

    content = read_yaml(path)
    with located(path):
        file = Section(content, [*options_of(ctx.command), "explain", "checks"])
        ctx.default_map = option_values(file, ctx, path.parent)
    return path, file


@click.command(cls=ReportingCommand, short_help="Do this model's explanations meet our rules?")
@click.argument("file", type=options.FILE, is_eager=True, callback=_read_file)
@options.model
@options.rows
@options.output("table", "json", "markdown")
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
    from nexplain_cli.commands.check_rules import Rules, read_entries
    from nexplain_cli.commands.job import Job
    from nexplain_cli.core.results.findings import CheckReport, Outcome, Verdict
    from nexplain_cli.errors import InputError, listed, located
    from nexplain_cli.render import check_report

    path, file = given["file"]
    with located(path):
        entries = read_entries(file, path.parent, given)
    is_markdown = Path(given["output"] or "").suffix.lower() == ".md"
    job = Job({**given, "config": path, "format": given["format"] or ("markdown" if is_markdown else None)})
    click.get_current_context().meta[SOURCES] = job.sources
    job.out.require_format("table", "json", "markdown")
    if job.model.assumed_activations:
        raise InputError(
            f"{path}: a gate cannot rest on assumed activations. Give 'activation' and 'output-activation'."
        )
    rules = Rules(job, path.parent, entries)
    count, prepared = len(rules.rows), []
    for entry in entries:
        with located(f"{path}: {entry.place}"):
            prepared.append(rules.prepare(entry))
    job.out.check_destinations(given["junit"], given["markdown"])
    outcomes: list[Outcome] = []
    for entry, rule in zip(entries, prepared, strict=True):
        job.progress("rules", len(outcomes), len(entries))
        with located(f"{path}: {entry.place}"):
            outcomes.append(Outcome(entry.check, entry.name, rule()))
    warnings = rules.warnings()
    if given["strict"] and warnings:
        codes = listed(warning.code for warning in warnings)
        outcomes.append(Outcome("strict", "no warnings", Verdict(False, len(warnings), 0, "count", codes)))
    report, top = CheckReport(path.name, count, outcomes, warnings), given["top"] or 5
    forms = {
        "table": lambda: [check_report.as_table(report, top, job.out.screen())],
        "json": lambda: [check_report.as_json(report)],
        "markdown": lambda: [check_report.as_markdown(report, top)],
    }
    job.out.write_beside(given["junit"], lambda: check_report.as_junit(report))
    job.out.write_beside(given["markdown"], lambda: check_report.as_markdown(report, top))
    job.out.write(forms[job.out.format])
    failed = f"{len(report.failed)} of {len(outcomes)} rules: {listed(outcome.name for outcome in report.failed)}."
    return job.out.exit_status(failed if report.failed else None, warnings)
