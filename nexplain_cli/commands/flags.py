"""From a schema of options to a command's flags, and from what was typed to the options."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import click
from click.core import ParameterSource

from nexplain_cli.commands.help import Command
from nexplain_cli.commands.output import Schema, say, with_format
from nexplain_cli.errors import as_flag
from nexplain_cli.options import kinds
from nexplain_cli.options.schema import Option, Options
from nexplain_cli.render.progress import ProgressDisplay

_configurable: list[type[Options]] = []  # one config file may serve all these commands


def command(
    schema: type[Schema], short_help: str, cls: type[Command] = Command
) -> Callable[[Callable[[Schema], int]], click.Command]:
    """Makes a command of a function that takes its options and returns the exit status."""
    _configurable.append(schema)

    def decorate(function: Callable[[Schema], int]) -> click.Command:
        @click.command(schema.command, cls, schema=schema, params=flags_of(schema), short_help=short_help)
        @wraps(function)
        def run(**typed: Any) -> int:
            return function(with_format(_with_config(schema, given_options(schema, typed))))

        return run

    return decorate


def flags_of(schema: type[Options]) -> list[click.Parameter]:
    return [_flag(flag, name, schema.declared()[name]) for flag, name in schema.flags().items()]


def _flag(flag: str, name: str, option: Option) -> click.Option:
    """Click is told only what its help and its completion need. The option's kind reads the value."""
    kind, repeats = option.kind, isinstance(option.kind, kinds.Each)
    text = (
        option.described(lists_words=bool(kind.metavar))
        + " You may repeat it." * repeats
        + " Required." * option.required
    )
    if isinstance(kind, kinds.Switch):
        return click.Option([f"--{flag}" + f"/--no-{flag}" * (option.default is None), name], is_flag=True, help=text)
    item = kind.item if isinstance(kind, kinds.Each) else kind
    completed: Any = None
    if option.words:
        completed = click.Choice(option.words, case_sensitive=False)
    elif isinstance(item, kinds.File):
        completed = click.Path(readable=False)
    return click.Option([f"--{flag}", name], type=completed, metavar=kind.metavar, multiple=repeats, help=text)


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
