"""Options from YAML: `--config`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from nexplain_cli.errors import InputError, located
from nexplain_cli.readers.section import Section, relative_path
from nexplain_cli.readers.yaml_file import read_yaml

NOT_PATHS = {"input": ("-",), "train": ("-",), "output": ("-",), "baseline": ("zero", "mean", "-")}


def read_defaults(path: Path, ctx: click.Context) -> dict[str, Any]:
    """Shared keys apply to every command that has the option; a command's own section wins over them."""
    root = ctx.find_root().command
    assert isinstance(root, click.Group)
    commands = {name: command for name, command in root.commands.items() if _takes_config(command)}
    every_key = dict.fromkeys(key for command in commands.values() for key in options_of(command))
    content = read_yaml(path)
    with located(path):
        file = Section(content, [*every_key, *commands])
        sections = {
            name: file.section(name, list(options_of(command))) for name, command in commands.items() if name in file
        }
        defaults = option_values(file, ctx, path.parent)
        if ctx.command.name in sections:
            defaults |= option_values(sections[ctx.command.name], ctx, path.parent)
    return defaults


def _takes_config(command: click.Command) -> bool:
    return any(param.name == "config" for param in command.params)


def options_of(command: click.Command) -> dict[str, click.Option]:
    options = (param for param in command.params if isinstance(param, click.Option))
    return {option.opts[0].lstrip("-"): option for option in options if option.name != "config"}


def option_values(section: Section, ctx: click.Context, folder: Path) -> dict[str, Any]:
    """The section's values for this command's options, as the command line would give them."""
    return {name: written for name, written, _ in _values(section, ctx, folder)}


def converted_values(section: Section, ctx: click.Context, folder: Path) -> dict[str, Any]:
    """The same, as the command's function would receive them."""
    return {name: converted for name, _, converted in _values(section, ctx, folder)}


def _values(section: Section, ctx: click.Context, folder: Path) -> Iterator[tuple[str, Any, Any]]:
    for key, option in options_of(ctx.command).items():
        if key in section:
            written = _value(section, key, option, folder)
            with section.at(key):
                try:
                    converted = option.process_value(ctx, written)
                except click.BadParameter as error:
                    raise InputError(error.message) from None
            yield str(option.name), written, converted


def _value(section: Section, key: str, option: click.Option, folder: Path) -> Any:
    if option.is_flag:
        return section.flag(key)
    if key == "set" and isinstance(section[key], dict):
        changes = section.section(key, None)
        return [f"{name}={changes.text(name)}" for name in changes.written_keys()]
    if key == "rows":
        return ",".join(section.texts(key))
    if key == "delimiter" and section[key] in (" ", "\t"):
        return section[key]
    texts = list(section.texts(key)) if option.multiple else [section.text(key)]
    if isinstance(option.type, click.Path):
        texts = [text if text.lower() in NOT_PATHS.get(key, ()) else str(relative_path(text, folder)) for text in texts]
    return texts if option.multiple else texts[0]
