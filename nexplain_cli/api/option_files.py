"""Files that hold a command's options: config files and check files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nexplain_cli.errors import located
from nexplain_cli.readers.check_file import CheckFile, named_files, texts_in
from nexplain_cli.readers.option_values import Kind, option_values
from nexplain_cli.readers.section import Section
from nexplain_cli.readers.yaml_file import read_yaml

__all__ = ["CheckFile", "Kind", "named_files", "read_config", "texts_in"]


def read_config(path: Path, command: str, commands: Mapping[str, Mapping[str, Kind]]) -> dict[str, Any]:
    """Shared keys apply to every command that has the option; a command's own section wins over them."""
    every_key = dict.fromkeys(key for kinds in commands.values() for key in kinds)
    content = read_yaml(path)
    with located(path):
        file = Section(content, [*every_key, *commands])
        sections = {name: file.section(name, list(kinds)) for name, kinds in commands.items() if name in file}
        values = option_values(file, commands[command], path.parent)
        if command in sections:
            values |= option_values(sections[command], commands[command], path.parent)
    return values
