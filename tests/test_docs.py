"""The manual's commands and programs run, and print what it shows."""

import doctest
import inspect
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, nexplain

import nexplain_cli
from nexplain_cli.commands.main import cli
from nexplain_cli.engine.catalogue import TYPES, options_of
from nexplain_cli.readers.check_file import OWN_KEYS, RULE_KEYS
from nexplain_cli.readers.models.yaml.model import KEYS

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Installing and testing are what .ci/run does; the benchmarks take minutes.
RUN_ELSEWHERE = ("pip install", "python -m pytest", "python -m venv", "python -m benchmarks", ".ci/run")
ROUNDING = re.compile(r"residual (0|\d(\.\d)?e-\d\d)\b")
BLOCK = re.compile(r"(?:<!-- ([^\n]*) -->\n)?```(\w+)\n(.*?)```", re.DOTALL)
MARK = re.compile(r"^<!-- mark: (\w+) -->$", re.MULTILINE)
PLAIN_COMMAND = re.compile(r"nexplain [\w ./=,:%\"'-]*")


def shell(script, folder):
    """Returns what the script prints. Commands that need no shell run in this process, which is much quicker."""
    lines = script.replace("\\\n", "").splitlines()
    if all(map(PLAIN_COMMAND.fullmatch, lines)):
        results = [nexplain(*shlex.split(line)[1:]) for line in lines]
        assert not any(result.status for result in results), (script, [result.err for result in results])
        return "".join(result.out for result in results)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "COLUMNS": "80", "PYTHONUTF8": "1"}
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{script}\n{done.stderr}"
    return done.stdout


def prints_what_is_shown(example, folder):
    command, shown = re.fullmatch(r"\$ (.*?[^\\])\n(.*)", example, re.DOTALL).groups()
    printed = ROUNDING.sub("", shell(command, folder))
    for part in ROUNDING.sub("", shown).split("...\n"):
        assert part in printed


@pytest.mark.published
def test_the_readmes_published_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = (text for note, _, text in BLOCK.findall(PAGES[0].read_text()) if note == "published")
    prints_what_is_shown(example, tmp_path)


def marked(page):
    """A line such as `<!-- mark: frameworks -->` gives the page's test that mark."""
    return pytest.param(
        page, id=page.name, marks=[getattr(pytest.mark, name) for name in MARK.findall(page.read_text())]
    )


@pytest.mark.parametrize("page", [marked(page) for page in PAGES if "```" in page.read_text()])
def test_examples_run(page, tmp_path, monkeypatch):
    """A comment above a block may say `file: NAME`, to save it, `published`, or `not run: REASON`."""
    has_exports = "tests/data/exports" in page.read_text()
    for folder in ("sample_models", "configs", *["tests/data/exports"] * has_exports):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    names = {}
    for note, language, text in BLOCK.findall(page.read_text()):
        if note.startswith("file: "):
            (tmp_path / note.removeprefix("file: ")).write_text(text)
        elif note == "published" or note.startswith("not run: "):
            continue
        elif language == "sh":
            shell("\n".join(line for line in text.splitlines() if not line.startswith(RUN_ELSEWHERE)), tmp_path)
        elif language == "console":
            prints_what_is_shown(text, tmp_path)
        elif language == "python":
            exec(text, names)
        elif language == "pycon":
            session = doctest.DocTestParser().get_doctest(text, names, page.name, None, 0)
            assert not doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(session).failed


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(ROOT / "docs/generate.py")["pages"]().items():
        assert path.read_text(encoding="utf-8") == text, f"{path.name} is stale. Run: python docs/generate.py"


def test_the_reference_has_every_option_and_public_name():
    options, api = ((ROOT / "docs" / name).read_text() for name in ("options.md", "api.md"))
    flags = [
        flag for command in cli.commands.values() for param in command.params for flag in param.opts if flag[0] == "-"
    ]
    assert [flag for flag in flags if not re.search(f"`{flag}[`=]", options)] == []
    assert [name for name in cli.commands if f"`{name}`" not in options] == []
    assert [name for name in nexplain_cli.__all__ if not re.search(f"`{name}[`(]", api)] == []


@pytest.mark.parametrize("name", [name for name in nexplain_cli.__all__ if name[0].isupper()])
def test_a_docstring_names_only_attributes_that_exist(name):
    """They are those of the class, or of a class beside it, such as a curve of a `Dependence`."""
    public = getattr(nexplain_cli, name)
    beside = [each for each in vars(inspect.getmodule(public)).values() if inspect.isclass(each)]
    known = {key for each in beside for key in (*dir(each), *getattr(each, "__dataclass_fields__", ()))}
    assert set(re.findall(r"`([a-z_]+)[`(]", public.__doc__)) - known - {"convert", "option"} == set()


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text()):
        linked = page.parent / (name or page.name)
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_every_page_can_be_reached():
    linked = {link for page in PAGES for link in re.findall(r"([\w-]+\.md)[)#]", page.read_text())}
    assert {page.name for page in PAGES[1:]} <= linked


def test_the_model_files_page_has_every_key_and_every_type_of_layer():
    page = (ROOT / "docs/model-file.md").read_text()
    words = {word for code in re.findall(r"`([^`\n]+)`", page) for word in re.findall(r"\w+", code)}
    assert {*KEYS, *TYPES, *(key for kind in TYPES for key in options_of(kind))} - words == set()


def test_the_checks_page_has_every_key_under_its_rule():
    page = (ROOT / "docs/check.md").read_text()
    for rule, keys in RULE_KEYS.items():
        section = page.split(f"### `{rule}`")[1].split("\n#")[0]
        assert [key for key in keys if f"`{key}`" not in section] == []
    assert all(f"`{key}`" in page for key in OWN_KEYS)
