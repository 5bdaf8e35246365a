"""Imports run one way."""

import ast

import pytest
from helpers import ROOT

PACKAGE = ROOT / "nexplain_cli"
BASE = {"errors", "limits"}
MAY_IMPORT = {
    "engine": set(),
    "core": {"engine"},
    "methods": {"core", "engine"},
    "readers": {"core", "engine"},
    "render": {"core", "engine"},
    "checks": {"methods", "core", "engine"},
    "explore": {"methods", "readers", "render", "core", "engine"},
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + alias.name).split(".") for alias in node.names)


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_run_one_way(package):
    names = [name for path in (PACKAGE / package).rglob("*.py") for name in imports(path)]
    assert {name[1] for name in names if name[0] == "nexplain_cli"} <= MAY_IMPORT[package] | BASE | {package}
    assert "click" not in {name[0] for name in names}
    assert package != "render" or not [name for name in names if name[-1] in ("Model", "Graph")]
