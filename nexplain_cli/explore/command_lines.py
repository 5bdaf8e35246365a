"""The commands that repeat what the page shows."""

import csv
import io
import shlex
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from nexplain_cli.options.commands import ExampleImportanceOptions, ExploreOptions
from nexplain_cli.options.inputs import TableReadingOptions
from nexplain_cli.options.schema import Options


class CommandLines(NamedTuple):
    page: ExploreOptions
    found: Collection[str]  # Those of the options' columns that the input has.

    def line(self, command: type[Options], **asked: Any) -> str:
        """Returns the command with the options that the page was started with, and those of one question."""
        given = self.page.given()
        if "train" not in command.declared():  # It would refuse a column that only the training rows have.
            given |= {
                key: tuple(name for name in given.get(key, ()) if name in self.found) for key in ("label", "ignore")
            }
            given["id"] = self.page.id if self.page.id in self.found else None
        return command.of(given | asked).command_line()

    def line_for_texts(self, command: type[Options], texts: Mapping[str, str], **asked: Any) -> str:
        """Returns the command with one row in place of its input. A pair is piped in as a table."""
        if command is not ExampleImportanceOptions:  # No file is left to read.
            asked |= vars(TableReadingOptions()) | {"train": None}
        if len(texts) == 1:
            return self.line(command, text=tuple(texts.values()), **asked)
        asked |= {"text_column": tuple(texts), "context": None}
        table, delimiter = io.StringIO(), asked.get("delimiter", self.page.delimiter) or ","
        writer = csv.writer(table, delimiter=delimiter, lineterminator="\n", quoting=csv.QUOTE_ALL)
        writer.writerows([texts, texts.values()])
        return f"printf %s {shlex.quote(table.getvalue())} | {self.line(command, input=Path('-'), text=(), **asked)}"
