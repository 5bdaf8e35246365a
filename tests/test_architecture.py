"""Imports run one way, and only readers and views ask which kind of input they have."""

import ast
import re

import pytest
from helpers import ROOT

from nexplain_cli.choices import BASELINES, PARTS
from nexplain_cli.media.image import ImageMedium
from nexplain_cli.media.series import SeriesMedium
from nexplain_cli.media.text import TokenMedium

PACKAGE = ROOT / "nexplain_cli"
BASE = {"errors", "frozen", "limits", "choices", "options", "__version__"}
MAY_IMPORT = {
    "engine": set(),
    "core": {"engine"},
    "media": {"core", "engine"},
    "methods": {"media", "core", "engine"},
    "readers": {"media", "core", "engine"},
    "render": {"media", "core", "engine"},
    "checks": {"methods", "core", "engine"},
    "explore": {"methods", "readers", "render", "core", "engine"},
    "api": {"checks", "explore", "methods", "readers", "render", "core", "engine"},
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


def questions_of_kind(source):
    """The expressions that tell one medium from another. A message or a record may still name the kind."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare | ast.Match | ast.Subscript):
            pattern = r"schema\.kind\b"
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "type", "hasattr", "getattr"):
            pattern = r"Medium\b|\bmedium[,)]"
        elif isinstance(node, ast.Attribute):
            pattern = r"schema\.(series|image|has_pixels)$"
        elif isinstance(node, ast.ImportFrom):
            pattern = r"nexplain_cli\.media(?!\.table import TableMedium$)"  # which wraps a bare graph or schema
        else:
            continue
        if re.search(pattern, text := ast.unparse(node)):
            yield text


@pytest.mark.parametrize("package", ["methods", "checks", "api", "commands"])
def test_nothing_between_readers_and_views_asks_for_the_kind_of_input(package):
    found = {path: list(questions_of_kind(path.read_text())) for path in (PACKAGE / package).rglob("*.py")}
    assert {path: questions for path, questions in found.items() if questions} == {}


@pytest.mark.parametrize(
    "source",
    [
        "model.schema.kind == 'text'",
        "DEFAULTS[schema.kind]",
        "isinstance(model.medium, TableMedium)",
        "hasattr(model.medium, 'tokenizer')",
        "1 if self.model.schema.series else 2",
        "from nexplain_cli.media.image import grid_of",
    ],
)
def test_a_question_of_kind_is_noticed(source):
    assert list(questions_of_kind(source))


def test_the_options_offer_the_parts_and_baselines_that_the_media_have():
    media = (TokenMedium, ImageMedium, SeriesMedium)
    assert set(PARTS) == {kind for medium in media for kind in medium.part_kinds}
    assert set(BASELINES) == {"zero", "mean", "delete", *(name for medium in media for name in medium.own_baselines)}
