"""From a schema of options to a command's flags and help, and from what was typed to the options."""

from collections.abc import Callable
from functools import cached_property, partial, wraps
from typing import Any

import click
from click.core import ParameterSource

from nexplain_cli.commands.output import Schema, say, with_format
from nexplain_cli.errors import as_flag
from nexplain_cli.options import kinds
from nexplain_cli.options.schema import Group, Option, Options
from nexplain_cli.render.progress import ProgressDisplay

_configurable: list[type[Options]] = []  # one config file may serve all these commands


class Command(click.Command):
    """Its `-h` fits one screen, and `--help` goes on from there to every option."""

    def __init__(self, *arguments: Any, schema: type[Options], **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.schema, self._arguments = schema, vars(self).pop("params")

    @cached_property
    def params(self) -> list[click.Parameter]:  # type: ignore[override]
        """The flags are made on first use, since a run needs those of only one command."""
        declared = self.schema.declared()
        return [*(_flag(flag, name, declared[name]) for flag, name in self.schema.flags().items()), *self._arguments]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["is_brief"] = "--help" not in args
        return super().parse_args(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        declared = self.schema.declared()
        records = {str(param.name): record for param in self.params if (record := param.get_help_record(ctx))}
        with formatter.section("Common options"):
            formatter.write_dl([(records[name][0], declared[name].summary) for name in self.schema.common])
        formatter.write_paragraph()
        formatter.write_text("-h stops here, and --help goes on to every option with its default.")
        for group in () if ctx.meta.get("is_brief") else Group:
            if own := [
                record for name, record in records.items() if name in declared and declared[name].group is group
            ]:
                with formatter.section(group.value):
                    formatter.write_dl(own, col_max=22)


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


class Commands(click.Group):
    def __init__(self, name: str, sections: dict[str, list[click.Command]], **keywords: Any) -> None:
        super().__init__(name, [each for own in sections.values() for each in own], **keywords)
        self.sections = sections

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for title, commands in self.sections.items():
            with formatter.section(title):
                formatter.write_dl([(f"{each.name:{width}}", each.short_help or "") for each in commands])
        click.Command.format_options(self, ctx, formatter)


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
