"""Notices and warnings, on stderr."""

import os
import sys
import textwrap

import click

from nexplain_cli.render.text import printable


def say(kind: str, message: str) -> None:
    """Writes one line to a log, where it can be searched for, and wraps it on a terminal."""
    text = f"{kind}: {printable(message)}"
    if sys.stderr.isatty() and (width := os.get_terminal_size(sys.stderr.fileno()).columns):
        # Paths and options stay whole, so that they can be copied.
        text = textwrap.fill(text, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
    click.echo(text, err=True)
