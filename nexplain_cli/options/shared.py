"""Single options that several schemas share, and those that say where a result goes."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nexplain_cli.choices import BASELINES
from nexplain_cli.options import kinds
from nexplain_cli.options.kinds import DATA, FILE, SWITCH, Each, Name, Number, Whole, Word
from nexplain_cli.options.schema import Group, Options, declare

FEATURES = Each(Name("NAME"))


def output_format(formats: Iterable[str]) -> Any:
    return declare(
        Group.OUTPUT,
        Word(formats, "FORMAT"),
        "The format of the result.",
        default_text="the output's extension, else table",
        only="flag",
    )


def top_features(default: int | None) -> Any:
    """A default of None shows as many, and tells the command that the option was not given."""
    text = "How many features a table or plot shows. The other formats hold every feature."
    return declare(Group.OUTPUT, kinds.TOP, text, default, default_text="15", only="flag")


EXAMPLE = declare(Group.MODEL, DATA, "Some rows that show a live model's inputs.", only="keyword")
OLD_INPUT = declare(Group.ROWS, DATA, "The old rows, such as last month's.")
SEED = declare(
    Group.RUN, Whole("N", least=0), "The seed for sampling. On one machine, the same seed gives the same result.", 0
)
OUTPUT = declare(
    Group.OUTPUT,
    FILE,
    "The file to write. It is written whole or not at all, and never over an input or a read-only file.",
    only="flag",
    default_text="standard output",
)
STRICT = declare(Group.RUN, SWITCH, "Make any warning fail the run.", False, only="flag")
TOLERANCE = declare(
    Group.RUN,
    Number("T", least=0),
    "The relative error that the completeness check allows. The base and the scores must add up to the value within "
    "T * (|value| + |base|), plus an allowance for rounding.",
    default_text="1e-6; in float32, 1e-3",
)
GROUP_BY = declare(
    Group.OUTPUT,
    kinds.ColumnOrCells("COLUMN[:CUTS]"),
    "A column that divides the rows into groups. A number with over 10 values is cut at its quartiles, or where you "
    "say, as in age:30,50. With region:each, every value is a group. In contrib and feature-importance it needs a "
    "summary.",
)
VERSUS = declare(
    Group.TARGET,
    Name("NAME|INDEX|mean"),
    "An output to subtract from the target. This explains why the model prefers one class to another. With mean, the "
    "mean of all outputs is subtracted.",
)
LAYER = declare(
    Group.TARGET,
    Name("NAME|INDEX"),
    "The layer whose activations represent a row. Give its name, or its index from 0. By default, the model's task "
    "decides.",
)
SIMILAR_TO = declare(
    Group.TARGET,
    kinds.TextOrData("TEXT|FILE"),
    "Explain each row's similarity to this one. Give a text, an image, or a file whose first row is used.",
)
BASELINE = declare(
    Group.METHOD,
    kinds.WordOrData(BASELINES, "WORD|FILE"),
    "What each row is compared with. Give a file of rows, zero, or mean, which is the input's mean. Texts also take "
    "delete, mask or pad, and images blur or black. Gradient methods mask words, since they cannot delete them. With "
    "no training rows, the input's mean or the model's own centre stands in. Label-free scores start from zero, and "
    "trees and black boxes from up to 100 real rows.",
    default_text="the training mean; for text, delete; for images, blur",
)


class ResultOptions(Options):
    """Where a command's result goes."""

    format: str | None = output_format(("table", "csv", "json", "jsonl", "parquet"))
    output: Path | None = OUTPUT
    strict: bool = STRICT


class PlotOptions(ResultOptions):
    """These options are for a result that can be drawn."""

    plot: Path | None = declare(Group.OUTPUT, FILE, "Also draw the result, as .png, .svg or .pdf.", only="flag")
