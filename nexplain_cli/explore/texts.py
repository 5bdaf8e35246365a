"""Rows of text on the page: their edits, their scored words, and the command that repeats an edited row."""

import csv
import io
import shlex
from collections.abc import Sequence

from nexplain_cli.core.rows import Rows

GIVE_ROWS = ("--input", "--text")
SWITCHES = ("--header", "--no-header", "--footer", "--no-footer", "--keep-order")
READ_TABLES = ("--delimiter", "--decimal", "--encoding", "--id", "--label", "--ignore", *SWITCHES)


def edited_command(words: Sequence[str], row: Rows, columns: Sequence[str]) -> str:
    """The command with this row in place of its input. A pair has no flag, so it is piped in as a table."""
    has_train, is_pair = words[0] == "example-importance", len(columns) > 1
    dropped = GIVE_ROWS if has_train else (*GIVE_ROWS, *READ_TABLES, *["--text-column"] * (not is_pair))
    kept, rest = ["nexplain", words[0]], iter(words[1:])
    for flag in rest:
        option = [flag] if flag in SWITCHES else [flag, next(rest)]
        kept += option * (flag not in dropped)
    if not is_pair:
        return shlex.join([*kept, "--text", row.values[0, 0]])
    table = io.StringIO()
    csv.writer(table, lineterminator="\n", quoting=csv.QUOTE_ALL).writerows([columns, row.values[0]])
    return f"printf %s {shlex.quote(table.getvalue())} | {shlex.join([*kept, '--input', '-'])}"
