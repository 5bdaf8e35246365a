"""One run of a command: the API's context, joined to the terminal and to the run's output."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import click

from nexplain_cli.api.context.context import Context
from nexplain_cli.commands.common.messages import say
from nexplain_cli.commands.common.output import Output
from nexplain_cli.render.progress import ProgressDisplay


class Job:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options, self.progress = options, ProgressDisplay()
        self.context = Context(options, partial(say, "Note"), self.progress)
        click.get_current_context().call_on_close(self.progress.clear)
        click.get_current_context().call_on_close(self.context.close)
        if options.get("config"):
            self.context.files.append(options["config"])
        self.out = Output(options, self.context.files, self.progress, self.context.check_columns_exist)
