"""Imports run one way."""

import ast

import pytest
from helpers import ROOT

PACKAGE = ROOT / "nexplain_cli"
BASE = {"errors", "limits", "choices", "options", "__version__"}
MAY_IMPORT = {
    "engine": set(),
    "core": {"engine", "media"},
    "media": {"core", "engine"},
    "methods": {"media", "core", "engine"},
    "readers": {"media", "core", "engine"},
    "render": {"media", "core", "engine"},
    "checks": {"methods", "media", "core", "engine"},
    "explore": {"methods", "readers", "render", "media", "core", "engine"},
    "api": {"checks", "explore", "methods", "readers", "render", "media", "core", "engine"},
}
FOR_COMMANDS = (
    "api.",
    "commands.",
    "render.",
    "core.results.",
    "core.diagnostics.",
    "choices.",
    "options.",
    "readers.check_file.",
    "readers.option_files.",
    "errors.",
    "__version__",
)


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + alias.name).split(".") for alias in node.names)


def is_view(path, name):
    """A result's methods, such as `plot` and `save`, import its views when they are called."""
    at_top = "\nfrom nexplain_cli.render" in path.read_text()
    return path.parent == PACKAGE / "core/results" and name[:2] == ["nexplain_cli", "render"] and not at_top


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_run_one_way(package):
    names = [name for path in (PACKAGE / package).rglob("*.py") for name in imports(path) if not is_view(path, name)]
    assert {name[1] for name in names if name[0] == "nexplain_cli"} <= MAY_IMPORT[package] | BASE | {package}
    assert "click" not in {name[0] for name in names}
    assert package != "render" or not [name for name in names if name[-1] in ("Model", "Graph")]


def test_commands_call_the_api_and_nothing_below_it():
    names = [name for path in (PACKAGE / "commands").rglob("*.py") for name in imports(path)]
    ours = [".".join(name[1:]) for name in names if name[0] == "nexplain_cli"]
    assert [name for name in ours if not name.startswith(FOR_COMMANDS)] == []
    assert "numpy" not in {name[0] for name in names}


def test_the_api_neither_prints_nor_exits():
    nodes = [node for path in (PACKAGE / "api").rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]
    assert not {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)} & {"print", "sys.exit"}
