"""Writes options.md from the options' declarations, and api.md from the docstrings: python docs/generate.py"""

import inspect
import re
from collections import defaultdict
from pathlib import Path

import nexplain_cli as nx
from nexplain_cli.commands.main import cli
from nexplain_cli.core.results.result import Result
from nexplain_cli.errors import KEYWORDS
from nexplain_cli.options.commands import LoadOptions
from nexplain_cli.options.kinds import Switch
from nexplain_cli.options.schema import Group

SCHEMAS = {name: command.schema for name, command in cli.commands.items() if hasattr(command, "schema")}
NOTE = "<!-- Written by docs/generate.py. -->"
OPTIONS = """# Options

`nexplain COMMAND -h` shows the options that most people need, and `--help` says more about each than this page does.
[Files](files.md) describes config files, output formats and the exit status."""
API = """# Python API

After `import nexplain_cli as nx`, these names are the whole public API. [The notebook guide](notebook.md) has examples.

`model` is a `Model`, a path or a live model, and `data` is a path or rows in memory. Each command's function takes its
[options](options.md) as keywords, which `help(nx.explain)` describes. A keyword that is None counts as not given."""


def written(flag, option):
    if isinstance(option.kind, Switch):
        return f"`--{flag}`" + f"/`--no-{flag}`" * (option.default is None)
    return f"`--{flag}={option.kind.metavar or '|'.join(option.words)}`"


def sentences(option):
    """Returns the first sentence of its help, and those that give its words and its default."""
    first, *rest = re.split(r"(?<=\.) ", option.described(lists_words=bool(option.kind.metavar)))
    return (first, *(each for each in rest if each.startswith(("One of:", "Default:", "By default"))))


def in_words(commands):
    others = [name for name in SCHEMAS if name not in commands]
    if len(others) >= len(commands):
        return ", ".join(commands)
    return f"all but {', '.join(others)}" if others else "all commands"


def entry(flag, by_command):
    """Returns what holds in every command, above a list of what holds only in some."""
    first = next(iter(by_command.values()))
    shared = [each for each in sentences(first) if all(each in sentences(other) for other in by_command.values())]
    variants = defaultdict(list)
    for command, option in by_command.items():
        variants[" ".join(each for each in sentences(option) if each not in shared)].append(command)
    lines = [f"- *{', '.join(commands)}.* {text}" for text, commands in variants.items() if text]
    return "\n".join([" ".join([written(flag, first), *shared]), *lines])


def options_by_group():
    """Yields paragraphs. Within a group, the flags that the same commands take stand together."""
    uses, batches = defaultdict(dict), {group: defaultdict(list) for group in Group}
    for command, schema in SCHEMAS.items():
        for flag, name in schema.flags().items():
            uses[flag][command] = schema.declared()[name]
    for flag, by_command in uses.items():
        batches[next(iter(by_command.values())).group][tuple(by_command)].append(entry(flag, by_command))
    for group, own in batches.items():
        yield f"## {group.value}"
        for commands in sorted(own, key=len, reverse=True):
            yield from (f"**In {in_words(commands)}:**", *own[commands])


def options_page():
    yield from (OPTIONS, "## The commands")
    yield "\n".join(f"- `{name}`: {command.short_help}" for name, command in cli.commands.items())
    yield from options_by_group()
    renamed = ", ".join(f"`{keyword}` for `--{name.replace('_', '-')}`" for name, keyword in KEYWORDS.items())
    yield f"## In Python\n\nKeywords have underscores for hyphens. Write {renamed}. These have no flag:"
    options = {name: each for schema in (*SCHEMAS.values(), LoadOptions) for name, each in schema.declared().items()}
    yield from (f"`{name}` {option.summary}" for name, option in options.items() if option.only == "keyword")


def function_entry(name, function):
    if name != function.__name__:
        return f"`{name}` is another name for `{function.__name__}`."
    parameters = inspect.signature(function).parameters.values()
    arguments = [
        each.name + "=None" * (each.default is None) for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD
    ]
    summary = inspect.getdoc(function).split("\n\n")[0]
    return f"`{name}({', '.join(arguments)})` {summary[0].lower()}{summary[1:]}"


def api_page():
    public = {name: getattr(nx, name) for name in nx.__all__}
    yield from (API, "## Functions")
    yield from (function_entry(name, each) for name, each in public.items() if inspect.isfunction(each))
    yield from ("## Classes", inspect.getdoc(Result))
    classes = {name: each for name, each in public.items() if inspect.isclass(each)}
    for name in sorted(classes, key=lambda name: issubclass(classes[name], Exception)):
        yield f"### `{name}`\n\n{inspect.getdoc(classes[name])}"


def pages():
    """Returns each page's text by its path."""
    own = {"options.md": options_page(), "api.md": api_page()}
    return {Path(__file__).with_name(name): "\n\n".join([NOTE, *parts]) + "\n" for name, parts in own.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
