"""`check`: a check file, from its reading to its report."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from nexplain_cli.api.loading import HINTS, ModelLike
from nexplain_cli.api.rules import Rules, columns_named
from nexplain_cli.api.run import open_run, takes
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.findings import CheckReport
from nexplain_cli.errors import InputError, option
from nexplain_cli.options.commands import CheckOptions
from nexplain_cli.options.kinds import FILE
from nexplain_cli.readers.check_file import CheckFile


@takes(CheckOptions)
def check(
    file: str | os.PathLike[str], model: ModelLike | None = None, data: Any = None, **options: Any
) -> CheckReport:
    """Judges the rules in a check file, and returns a `CheckReport`. Arguments win over the file.

    A rule that fails raises nothing, so a gate in a test is `assert nx.check(file)`. No file is written.
    """
    given = CheckOptions.accepted({"model": model, "data": data, **options})
    rules = CheckFile(FILE.accept("file", file))
    with start_check(with_file_options(rules, given), rules) as checking:
        return checking.run.delivered(checking.report())


def with_file_options(file: CheckFile, given: Mapping[str, Any]) -> CheckOptions:
    """Returns the file's options under those given. A model that is loaded has no use for the hints to read one."""
    unused = HINTS if isinstance(given.get("weights"), Model) else ()
    own = {name: value for name, value in file.options.items() if name not in unused}
    options = CheckOptions.merged(own, {**given, "config": file.path})
    for name in ("weights", "input"):
        if getattr(options, name) is None:
            raise InputError(f"{file.path}: has no '{name}'. Add it, or give {option(name)}.", name)
    return options


@contextmanager
def start_check(options: CheckOptions, file: CheckFile, groups: Sequence[str] = ()) -> Iterator[Rules]:
    """`groups` are columns of the input that are no features, beside those that the rules name."""
    entries = file.entries(options.tolerance)
    groups = [*groups, *(name for entry in entries for name in columns_named(entry))]
    texts = [entry.section.text("passage") for entry in entries if "passage" in entry.section]
    every_head = all(entry.check == "predictions" for entry in entries)
    with open_run(options, every_head=every_head, groups=groups, texts=texts) as run:
        yield Rules(run, options, file.path, entries)
