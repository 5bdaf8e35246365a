"""Help in sections. `-h` fits one screen, and `--help` goes on from there to every option."""

from typing import Any

import click

from nexplain_cli.options.schema import Group, Options


class Command(click.Command):
    def __init__(self, *arguments: Any, schema: type[Options], **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.schema = schema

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
