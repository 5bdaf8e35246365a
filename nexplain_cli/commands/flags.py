"""From a schema of options to a command, and from what was typed to the options."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import click
from click.core import ParameterSource

from nexplain_cli.commands.help import Command
from nexplain_cli.commands.output import Schema, say, with_format
from nexplain_cli.errors import as_flag
from nexplain_cli.options.schema import Options
from nexplain_cli.render.progress import ProgressDisplay

_configurable: list[type[Options]] = []  # one config file may serve all these commands


def command(
    schema: type[Schema], short_help: str, cls: type[Command] = Command
) -> Callable[[Callable[[Schema], int]], click.Command]:
    """Makes a command of a function that takes its options and returns the exit status."""
    _configurable.append(schema)

    def decorate(function: Callable[[Schema], int]) -> click.Command:
        @click.command(schema.command, cls, schema=schema, short_help=short_help)
        @wraps(function)
        def run(**typed: Any) -> int:
            return function(with_format(_with_config(schema, given_options(schema, typed))))

        return run

    return decorate


def given_options(schema: type[Options], typed: dict[str, Any]) -> dict[str, Any]:
    """Returns the options that were typed, and those that join a run to the terminal."""
    context, declared = click.get_current_context(), schema.declared()
    given: dict[str, Any] = {"notify": partial(say, "Note")}
    if "progress" in declared:
        given["progress"] = ProgressDisplay()
        context.call_on_close(given["progress"].clear)
    for name, value in typed.items():
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            given[name] = declared[name].kind.parse(name, value)
    return given


def _with_config(schema: type[Schema], given: dict[str, Any]) -> Schema:
    defaults = {}
    if "config" in given:
        from nexplain_cli.readers.option_files import read_config

        defaults = read_config(given["config"], schema, _configurable)
    options = schema.merged(defaults, given)
    for name, option in schema.declared().items():
        if option.required and getattr(options, name) is None:
            hint = " For a model of text, --text will do." * (name == "input")
            raise click.UsageError(f"Missing option '{as_flag(name)}'.{hint}")
    return options
