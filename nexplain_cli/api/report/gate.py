"""A check file's rules, judged on a report's model and rows."""

from pathlib import Path

from nexplain_cli.api.check.run import Checking
from nexplain_cli.api.context.context import DEFAULTS, Context
from nexplain_cli.errors import InputError, option
from nexplain_cli.readers.check_file import OPTIONS, CheckFile

SHARED = {key.replace("-", "_") for key in OPTIONS}.intersection(DEFAULTS) - {"top", "strict", "seed"}
SHARED |= {"labels", "group_by"}  # they say how to read the rows


def _context_for(report: Context, file: CheckFile) -> Context:
    """The report's options win over the file's, as flags do in `check`."""
    if report.opened[0].table.pipe is not None:
        raise InputError(
            f"{option('check')} reads the rows again, which a pipe does not allow. Give {option('input')} as a file."
        )
    own = {key: report.options[key] for key in SHARED & report.given if report.options[key] not in (None, ())}
    for key, what in (("weights", "model"), ("input", "rows")):
        if key in file.options and not _is_same(file.options[key], own[key]):
            report.notify(f"{file.path}: its rules are judged on the report's {what}, in place of {file.options[key]}.")
    return Context({**file.options, "text": (), **own}, report.notify, report.progress)


def prepared_gate(report: Context) -> Checking:
    file = CheckFile(Path(report.options["check"]))
    context = _context_for(report, file)
    context.files.append(file.path)
    try:
        gate = Checking(context, file)
    finally:
        context.close()  # its rows are stored by now
    report.files += context.files
    return gate


def _is_same(path: Path, given: object) -> bool:
    return isinstance(given, str | Path) and Path(path).resolve() == Path(given).resolve()
