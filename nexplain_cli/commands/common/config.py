"""Options from YAML: `--config`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from nexplain_cli.api.option_files import read_config
from nexplain_cli.errors import InputError
from nexplain_cli.readers.option_values import Kind


def read_defaults(path: Path, ctx: click.Context) -> dict[str, Any]:
    root = ctx.find_root().command
    assert isinstance(root, click.Group)
    commands = {
        name: {key: _kind(option, ctx) for key, option in options_of(command).items()}
        for name, command in root.commands.items()
        if any(param.name == "config" for param in command.params)
    }
    own = options_of(ctx.command)
    return {str(own[key].name): value for key, value in read_config(path, str(ctx.command.name), commands).items()}


def options_of(command: click.Command) -> dict[str, click.Option]:
    options = (param for param in command.params if isinstance(param, click.Option))
    return {option.opts[0].lstrip("-"): option for option in options if option.name != "config"}


def _kind(option: click.Option, ctx: click.Context) -> Kind:
    return Kind(partial(_checked, option, ctx), option.is_flag, isinstance(option.type, click.Path), option.multiple)


def _checked(option: click.Option, ctx: click.Context, written: Any) -> Any:
    """Now, while an error can still name its line."""
    try:
        option.process_value(ctx, written)
    except click.BadParameter as error:
        raise InputError(error.message) from None
    return written
