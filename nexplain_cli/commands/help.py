"""A command's flags, and its help. `-h` fits one screen, and `--help` goes on from there to every option."""

from functools import cached_property
from typing import Any

import click

from nexplain_cli.options import kinds
from nexplain_cli.options.schema import Group, Option, Options


class Command(click.Command):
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
