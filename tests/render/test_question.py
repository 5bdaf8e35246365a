"""Every view words the same question, and a colour means one class in all of them."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import COMMAND, SAMPLES, nexplain, sample
from matplotlib.colors import to_hex

import nexplain_cli as nx

CREDIT, PUMP = sample("credit", "holdout.csv"), [*sample("pump"), "--sequence", "run"]
BLUE, ORANGE = "#0072b2", "#d55e00"
SIDES = [
    ["--target", "no", "--versus", "yes"],
    ["--target", "yes", "--versus", "no"],
    ["--target", "predicted", "--versus", "no"],
]


@pytest.fixture
def votes(write):
    """In every row, `pro` speaks for yes and `con` for no. Row 0 is a yes, and row 1 a no."""
    write(
        "m.yaml",
        "features: [pro, con]\noutputs: ['no', 'yes']\nlayers: [{weights: [[0, 1], [1, 0]], activation: softmax}]",
    )
    write("x.csv", "pro,con,team\n" + "3,1,a\n1,2,b\n" * 10)
    return ["--weights", "m.yaml", "--input", "x.csv", "--ignore", "team"]


@pytest.mark.parametrize(
    ("arguments", "heading"),
    [
        ([*CREDIT, "--target", "accept", "--versus", "reject"], "Log-odds of accept, compared with "),
        ([*CREDIT, "--target", "accept"], "Logit of accept, compared with "),
        ([*CREDIT, "--target", "reject", "--space", "probability"], "Probability of reject, compared with "),
        ([*PUMP, "--target", "blocked"], "Log-odds of blocked, compared with "),
        ([*sample("wine"), "--target", 0, "--versus", 1], "Log-odds of class_0 against class_1, compared"),
        (
            [*sample("wine"), "--target", "predicted", "--versus", "mean"],
            "Logit of each row's predicted class minus the mean",
        ),
        ([*sample("diabetes"), "--target", "all"], "Output progression, compared with "),
        ([*sample("diabetes"), "--target", "all", "--method", "input-x-gradient"], "Output progression\n"),
    ],
)
def test_a_heading_says_what_is_explained_and_names_no_layer(arguments, heading):
    printed = nexplain("feature-importance", *arguments).out
    assert printed.startswith(heading)
    assert not re.search(r"layer|b0|f\(x\)|space|versus|target:", printed)


def test_a_representation_is_named_by_its_layer():
    printed = nexplain("feature-importance", *sample("wine"), "--layer", "hidden1", "--rows", 0).out
    assert printed.startswith("Representation f(x) at layer hidden1") and "|f(x)|^2 - b0" in printed


def test_the_table_the_plot_the_notebook_and_the_report_agree(write):
    options = ["--target", "reject", "--versus", "accept", "--baseline", "mean"]
    heading = nexplain("feature-importance", *CREDIT, *options).out.splitlines()[0]
    result = nx.feature_importance(CREDIT[1], CREDIT[3], target="reject", versus="accept", baseline="mean")
    assert result.plot().texts[0].get_text() == heading
    assert heading in result._repr_html_() and heading in result[0]._repr_html_()
    assert nexplain("report", *CREDIT, *options, "--explain", 0, "--output", "r.html").status == 0
    assert re.search(f"{heading}.*blue is reject.*orange is accept", Path("r.html").read_text("utf-8"))


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("row", [0, 1])
def test_a_bar_points_to_its_class_and_has_its_colour(plot, votes, side, row):
    lines = nexplain("contrib", *votes, *side, "--rows", row).out.splitlines()
    left, right = re.search(r"← (\w+)│(\w+) →", "\n".join(lines)).groups()
    towards = {line.split()[0]: right if "│█" in line else left for line in lines if "█" in line}
    assert towards == {"pro": "yes", "con": "no"}
    assert len({line.index("│") for line in lines if "│" in line}) == 1

    (axes,) = plot("contrib", *votes, *side, "--rows", row)[1].axes
    names = [label.get_text().split()[0] for label in axes.get_yticklabels()[1:-1]]
    assert dict(zip(names, (to_hex(bar.get_facecolor()) for bar in axes.patches), strict=True)) == {
        "pro": ORANGE,
        "con": BLUE,
    }
    colours = {"no": BLUE, "yes": ORANGE}
    ends = {text.get_text(): text.get_color() for text in axes.texts if re.search("[←→]", text.get_text())}
    assert ends == {f"← {left}": colours[left], f"{right} →": colours[right]}


@pytest.mark.parametrize("side", SIDES)
def test_a_notebook_tints_each_row_by_class(votes, side):
    result = nx.contrib("m.yaml", np.array([[3.0, 1], [1, 2]]), target=side[1], versus=side[3])
    assert re.findall(r"rgba\((\d+,\d+,\d+)", result._repr_html_()) == ["213,94,0", "0,114,178"] * 2


@pytest.mark.parametrize("side", SIDES[:2])
def test_a_gap_has_the_colour_of_the_class_that_it_favours(plot, votes, side):
    """Team b has less `pro` and more `con` than team a."""
    figure = plot("contrib", *votes[:4], *side, "--summary", "--group-by", "team")[1]
    assert figure.axes[1].get_title("left").startswith("b minus a")
    assert [to_hex(bar.get_facecolor()) for bar in figure.axes[1].patches] == [BLUE, BLUE]
    assert not {to_hex(bar.get_facecolor()) for bar in figure.axes[0].patches} & {BLUE, ORANGE}


@pytest.mark.parametrize(("target", "colour"), [("no", BLUE), ("yes", ORANGE)])
def test_a_curve_has_its_classes_colour(plot, votes, target, colour):
    _, figure, texts = plot("dependence", *votes, "--target", target)
    assert figure.axes[0].lines[0].get_color() == colour and f"↑ {target}" in texts


@pytest.mark.parametrize("target", ["negative", "positive"])
def test_praise_is_orange_whichever_class_is_explained(plot, target):
    model = SAMPLES / "reviews/model.yaml"
    text = "The plot was superb and the cast was dull."
    boxes = (
        plot("contrib", "--weights", model, "--text", text, "--target", target, "--versus", "mean")[1].axes[0].patches
    )
    superb, dull = boxes[3].get_facecolor(), boxes[8].get_facecolor()
    assert superb[0] > superb[2] and dull[0] < dull[2]


@pytest.mark.parametrize("target", ["no", "yes"])
def test_a_map_is_orange_where_it_speaks_for_the_second_class(plot, write, target):
    layers = "[{type: flatten}, {weights: [[-1, 1], [1, -1], [0, 0], [0, 0]], activation: softmax}]"
    write("m.yaml", f"input_shape: [1, 2, 2]\noutputs: ['no', 'yes']\nlayers: {layers}")
    write("x.csv", "1,1,0,0\n")
    heat = plot("contrib", "--weights", "m.yaml", "--input", "x.csv", "--target", target)[1].axes[1].images[0]
    first, second = heat.to_rgba(heat.get_array())[0]
    assert (to_hex(first), to_hex(second)) == (ORANGE, BLUE)


def test_names_too_long_for_the_bars_get_a_line_of_their_own(votes, write):
    write("long.yaml", "from: m.yaml\noutputs: [stays for another year, leaves within a month]")
    printed = nexplain("contrib", "--weights", "long.yaml", *votes[2:], "--rows", 0).out
    assert "+ is towards leaves within a month, - towards stays for another year\n" in printed


def test_a_result_with_only_its_baselines_name_still_draws(votes):
    nx.feature_importance("m.yaml", np.array([[3.0, 1]]), target="yes", versus="no", baseline="zero").save("r.json")
    record = json.loads(Path("r.json").read_text())
    del record["settings"]["compared_with"], record["metadata"]
    Path("r.json").write_text(json.dumps(record))
    title = nx.load_result("r.json").plot().texts[0].get_text()
    assert title == "Log-odds of yes against no, compared with the zero baseline"


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_message_wraps_on_a_terminal_and_is_one_line_in_a_log():
    import termios

    command = [*COMMAND, "contrib", *map(str, CREDIT), "--target", "nobody"]
    (logged,) = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    reader, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 40))
    subprocess.run(command, stderr=terminal)
    lines = os.read(reader, 4096).decode().splitlines()
    os.close(reader)
    os.close(terminal)
    assert len(logged) > 40 >= max(map(len, lines))
    assert " ".join(lines).split() == logged.split()
