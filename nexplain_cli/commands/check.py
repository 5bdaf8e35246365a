from pathlib import Path
from typing import Any

import click

from nexplain_cli.commands.common.flags import flags_of, given_options
from nexplain_cli.commands.common.verdicts import JudgingCommand
from nexplain_cli.errors import listed
from nexplain_cli.options.commands import CheckOptions


@click.command(
    cls=JudgingCommand, params=flags_of(CheckOptions), short_help="Do this model's explanations meet our rules?"
)
@click.argument("file", type=click.Path(path_type=Path, readable=False))
def check(file: Path, **typed: Any) -> int:
    """Run the rules in a check file. Flags win over the file. Exits 1 if a rule fails, and 2 if one cannot be judged.

    \b
    Examples:
      nexplain check configs/credit-gate.yaml
      nexplain check gate.yaml --weights candidate.onnx --junit report.xml --markdown summary.md
    """
    from nexplain_cli.api.check import start_check, with_file_options
    from nexplain_cli.commands.common.output import Output, checked_format
    from nexplain_cli.readers.check_file import CheckFile
    from nexplain_cli.render import check_report
    from nexplain_cli.render.files import document_file

    rules = CheckFile(file)
    options = with_file_options(rules, given_options(CheckOptions, typed))
    form = checked_format(options)
    with start_check(options, rules) as checking:
        out = Output(options, checking.run.files, options.junit, options.markdown)
        report = checking.report()
    forms = {
        "table": lambda: [check_report.as_table(report, options.top, out.screen())],
        "json": lambda: document_file(report.document(), "json"),
        "markdown": lambda: [check_report.as_markdown(report, options.top)],
    }
    out.write_beside(options.junit, lambda: check_report.as_junit(report))
    out.write_beside(options.markdown, lambda: check_report.as_markdown(report, options.top))
    out.write(forms[form])
    names = listed(outcome.name for outcome in report.failed)
    failed = f"{len(report.failed)} of {len(report.outcomes)} rules: {names}."
    return out.exit_status(failed if report.failed else None, report.warnings)
