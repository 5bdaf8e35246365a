"""One declaration gives an option its flag, its key in a config file and its keyword."""

import ast
import dataclasses
import inspect
import pickle
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, SAMPLES, nexplain, sample

import nexplain_cli as nx
from nexplain_cli.commands import flags
from nexplain_cli.commands.main import cli
from nexplain_cli.options import kinds
from nexplain_cli.options.inputs import ModelOptions
from nexplain_cli.options.schema import Group, declare

WINE = SAMPLES / "wine/model.yaml", SAMPLES / "wine/test.csv"


class TrialOptions(ModelOptions):
    """Of a command that exists only here."""

    command, common = "trial", ("weights",)
    cut_off: float = declare(Group.METHOD, kinds.Number("X", 0, 1), "Of the decision.", 0.5)
    most: int | None = declare(Group.METHOD, kinds.TOP, "How many.")
    tone: str | None = declare(Group.METHOD, kinds.Word(["dry", "semi-sweet"]), "Which.")
    chat: bool | None = declare(Group.METHOD, kinds.SWITCH, "Whether.")
    hold: tuple[str, ...] = declare(Group.ROWS, kinds.Each(kinds.Name("NAME")), "What stays.")
    cost: tuple[str, ...] = declare(Group.ROWS, kinds.Assignments("NAME=X"), "What a change costs.")
    old_input: Path | None = declare(Group.ROWS, kinds.FILE, "Last month's rows.")


@pytest.fixture
def typed(monkeypatch):
    """Returns the options that the trial command gets from these words."""
    seen = []
    monkeypatch.setattr(flags, "_configurable", [])
    monkeypatch.setitem(cli.commands, "trial", flags.command(TrialOptions, "A trial.")(seen.append))

    def run(*words):
        result = nexplain("trial", *words)
        assert result.status == 0, result.err
        return dataclasses.replace(seen.pop(), notify=None, config=None)

    return run


def test_flags_a_config_file_and_keywords_give_the_same_options(typed, write):
    expected = {
        "weights": Path("in/m.yaml"), "cut_off": 0.25, "most": sys.maxsize, "tone": "semi-sweet", "chat": False,
        "hold": ("a", "2"), "cost": ("age=3",), "old_input": Path("in/x.csv"),
    }  # fmt: skip
    words = "--weights in/m.yaml --cut-off .25 --most all --tone Semi-Sweet --no-chat --hold a --hold 2 --cost age=3"
    config = "weights: m.yaml\ncut-off: .25\nmost: ALL\ntone: semi_sweet\nchat: no\nhold: [a, 2]\ncost: {age: 3}\n"
    from_flags = typed(*words.split(), "--old-input", "in/x.csv")
    from_file = typed("--config", write("in/c.yaml", config + "trial: {old_input: x.csv}"))
    from_keywords = TrialOptions.from_keywords(
        model=Path("in/m.yaml"), cut_off=np.float32(0.25), most="all", tone="SEMI_SWEET", chat=np.False_,
        hold=np.array(["a", 2]), cost={"age": 3}, old_data="in/x.csv",
    )  # fmt: skip
    assert from_flags.given() == from_file.given() == from_keywords.given() == expected
    with pytest.raises(dataclasses.FrozenInstanceError):
        from_flags.cut_off = 1


def test_options_are_written_back_as_the_command_that_gives_them(typed):
    options = typed("--weights", "my model.yaml", "--no-chat", "--hold", "a b", "--hold", "-c", "--cut-off", "0.5")
    words = shlex.split(line := options.command_line())
    assert words[:2] == ["nexplain", "trial"] and "--cut-off" not in line
    assert typed(*words[2:]).given() == options.given()


def test_a_flag_at_its_default_still_wins_over_the_config(typed, write):
    config = write("c.yaml", "weights: m.yaml\ncut-off: 0.9\nchat: yes")
    assert (typed("--config", config).cut_off, typed("--config", config, "--cut-off", "0.5").cut_off) == (0.9, 0.5)
    assert typed("--config", config, "--no-chat").chat is False


def test_help_has_each_flag_with_its_default(typed):
    text = " ".join(nexplain("trial", "--help").out.split())
    assert "The method: --cut-off X Of the decision. Default: 0.5." in text
    assert "--hold NAME What stays. You may repeat it." in text
    assert "--tone [dry|semi-sweet]" in text and "--chat / --no-chat" in text and "notify" not in text


@pytest.mark.parametrize(
    ("keyword", "value", "words"),
    [("seed", -1, "must be 0 or more"), ("samples", 1, "must be from 2 to"), ("samples", "many", "a whole number"),
     ("samples", 2.5, "a whole number"), ("tolerance", np.nan, "must be 0 or more"), ("reasons", 0, "must be above 0"),
     ("delimiter", "ab", "one character")],
)  # fmt: skip
def test_a_bad_value_is_refused_alike_wherever_it_is_given(write, keyword, value, words):
    with pytest.raises(nx.InputError, match=f"`{keyword}`.*{words}") as caught:
        nx.explain(*WINE, **{keyword: value})
    assert caught.value.option == pickle.loads(pickle.dumps(caught.value)).option == keyword
    nexplain("feature-importance", *sample("wine"), f"--{keyword}={value}").refused(f"--{keyword}", words)
    config = write("c.yaml", f"\n{keyword}: {value}")
    nexplain("feature-importance", *sample("wine"), "--config", config).refused("c.yaml", "line 2", words)


@pytest.mark.parametrize(
    ("function", "options"),
    [(nx.contrib, {"rows": "3-1"}), (nx.contrib, {"set": {"colour": 1}}), (nx.contrib, {"stride": 2}),
     (nx.explain, {"method": "lime"}), (nx.dependence, {"grid": [1, 2]}), (nx.counterfactual, {"range": "ash=1"}),
     (nx.explain, {"target": "rosé"}), (nx.evaluate, {"learning_rates": [0]})],
)  # fmt: skip
def test_an_error_says_which_keyword_it_is_about(function, options):
    with pytest.raises(nx.InputError) as caught:
        function(*WINE, **options)
    assert [caught.value.option] == list(options)


def test_a_signature_lists_the_keywords_and_no_other_is_taken():
    parameters = inspect.signature(nx.example_importance).parameters
    assert list(parameters)[:3] == ["model", "data", "train"]
    assert [parameters[name].default for name in ("top", "checkpoints", "window")] == [5, (), None]
    assert all(each.kind is each.KEYWORD_ONLY for each in list(parameters.values())[3:])
    for keyword in ("format", "checkpoint", "against_itself", "weights"):
        assert keyword not in parameters
        with pytest.raises(TypeError, match=f"unexpected keyword argument '{keyword}'"):
            nx.example_importance(*WINE, WINE[1], **{keyword: None})


def test_pythons_help_describes_each_keyword():
    text = inspect.getdoc(nx.explain)
    assert "\nspace: Whether to explain a classifier's logit or probability. One of: logit, probability." in text
    assert [name for name in list(inspect.signature(nx.explain).parameters)[2:] if f"\n{name}: " not in text] == []


def test_a_column_may_be_in_the_baseline_alone(write):
    model = write("m.yaml", "features: [a, b]\nlayers: [{weights: [[2], [-1]]}]")
    options = {"baseline": write("typical.csv", "a,b,y\n1,1,0\n"), "label": "y"}
    assert nx.explain(model, {"a": [3], "b": [2]}, **options).scores.tolist() == [[4, -1]]
    with pytest.raises(nx.InputError, match="has no column 'z'"):
        nx.explain(model, {"a": [3], "b": [2]}, **options, ignore="z")


def test_no_string_below_the_commands_holds_a_flag():
    """A program would be told of a flag that it cannot give. Docstrings count too."""
    package, found = ROOT / "nexplain_cli", []
    for path in set(package.rglob("*.py")) - set((package / "commands").rglob("*.py")):
        texts = (node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant))
        found += [
            (path.name, text) for text in texts if isinstance(text, str) and re.search(r"(?<![\w-])--[a-z]", text)
        ]
    assert found == []
