"""Options, written back as the words of a command."""

from collections.abc import Mapping
from typing import Any

import click


def as_words(command: click.Command, given: Mapping[str, Any]) -> list[str]:
    """Those of `given` that differ from their defaults. A config file's stand in its place."""
    words = []
    for option in command.params:
        value = given.get(str(option.name))
        if value in (None, (), option.default) or option.name == "config" or (option.name == "input" and given["text"]):
            continue
        if isinstance(value, bool):
            words += (option.opts if value else option.secondary_opts)[:1]
        else:
            words += [word for each in (value if option.multiple else [value]) for word in (option.opts[0], str(each))]
    return words
