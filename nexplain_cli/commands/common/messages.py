"""Notices and warnings, on stderr."""

import click

from nexplain_cli.render.safe_text import printable


def say(kind: str, message: str) -> None:
    click.echo(f"{kind}: {printable(message)}", err=True)
