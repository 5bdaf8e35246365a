"""The options that commands share, each declared once."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from nexplain_cli.choices import WORDS, damping_of, delimiter_of, top_of
from nexplain_cli.errors import InputError

Command = TypeVar("Command", bound=Callable[..., Any])
FILE = click.Path(path_type=Path, readable=False)


def choice(*words: str) -> click.Choice[str]:
    return click.Choice(words, case_sensitive=False)


def together(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def word(key: str) -> click.Choice[str]:
    return choice(*WORDS[key])


def _parsed_by(parse: Callable[[str], Any]) -> Callable[[click.Context, click.Parameter, str | None], Any]:
    def callback(ctx: click.Context, param: click.Parameter, value: str | None) -> Any:
        try:
            return None if value is None else parse(value)
        except InputError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def _config(ctx: click.Context, param: click.Parameter, path: Path | None) -> Path | None:
    if path is not None and not ctx.resilient_parsing:
        from nexplain_cli.commands.common.config import read_defaults

        ctx.default_map = read_defaults(path, ctx)
    return path


model = together(
    click.option(
        "--weights", type=FILE, required=True, metavar="FILE", help="The model: a file, a folder, or hf:OWNER/NAME."
    ),
    click.option("--activation", metavar="A", help="Of the hidden layers, for bare weights.  [default: relu]"),
    click.option("--output-activation", metavar="A", help="Of the last layer, for bare weights.  [default: identity]"),
    click.option("--layout", type=word("layout"), help="Of the matrices, for bare weights."),
    click.option("--pixels", type=word("pixels"), help="How image files were prepared in training."),
    click.option("--head", metavar="NAME|INDEX", help="Of a model with several outputs.  [default: the first]"),
    click.option(
        "--task",
        type=word("task"),
        help="Overrides the task that the model suggests.",
    ),
)
tables = together(
    click.option(
        "--delimiter", metavar="CHAR", callback=_parsed_by(delimiter_of), help="Between cells, if it is told wrongly."
    ),
    click.option("--decimal", type=word("decimal"), help="The decimal mark, where it is ambiguous."),
    click.option("--encoding", metavar="NAME", help="Of the tables' text, if not UTF-8, UTF-16 or cp1252."),
    click.option("--header/--no-header", default=None, help="Whether tables have a header, if it is told wrongly."),
    click.option("--footer/--no-footer", default=None, help="Whether to refuse a last row that sums up the others."),
    click.option("--text-column", metavar="COLUMN", multiple=True, help="The column of texts; twice for a pair."),
    click.option("--window", type=int, metavar="N", help="Tables have a line per step, and N lines make a row."),
    click.option("--stride", type=int, metavar="K", help="Steps from one window to the next.  [default: 1]"),
    click.option("--sequence", metavar="COLUMN", help="Tables have a line per step, and this column names its row."),
    click.option("--keep-order", is_flag=True, help="Take the steps as they stand, whatever their --id says."),
    click.option("--image-column", metavar="COLUMN", help="The column of paths to images."),
    click.option("--id", metavar="COLUMN", help="A column that names each row."),
    click.option("--label", metavar="COLUMN", multiple=True, help="A column of labels. Repeats."),
    click.option("--ignore", metavar="COLUMN", multiple=True, help="A column that is not a feature. Repeats."),
)
selection = together(
    click.option("--rows", metavar="LIST", help="Only these rows, counted from 0, as in 0,5,10-19."),
    click.option(
        "--set", metavar="NAME=VALUE", multiple=True, help="What if: override a feature in every row. Repeats."
    ),
)


def input_file(required: bool = True) -> Callable[[Command], Command]:
    def rows_or_texts(ctx: click.Context, param: click.Parameter, path: Path | None) -> Any:
        """The texts of --text take the file's place. Either, as a flag, wins over the other from a config file."""
        texts = ctx.params.get("text")
        if texts and path is not None:
            if ctx.get_parameter_source("input") == ctx.get_parameter_source("text"):
                raise click.UsageError("--text and --input both give the rows. Leave one out.")
            if ctx.get_parameter_source("input") == ParameterSource.COMMANDLINE:
                texts = ctx.params["text"] = ()
        if required and not texts and path is None:
            raise click.MissingParameter("For a model of text, --text will do.", ctx, param)
        return texts or path

    return together(
        click.option(
            "--input", type=FILE, metavar="FILE", callback=rows_or_texts, help="The rows; - is standard input."
        ),
        click.option("--text", metavar="STRING", multiple=True, is_eager=True, help="A row of text. Repeats."),
    )


def train(required: bool = False) -> Callable[[Command], Command]:
    return click.option("--train", type=FILE, required=required, metavar="FILE", help="The training rows.")


def output(*formats: str) -> Callable[[Command], Command]:
    return together(
        click.option("--format", type=choice(*formats), help="[default: the extension of --output, else table]"),
        click.option("--output", type=FILE, metavar="FILE", help="Write here, whole or not at all."),
    )


def top(text: str) -> Callable[[Command], Command]:
    return click.option("--top", metavar="K|all", callback=_parsed_by(top_of), help=text)


def group_by(text: str) -> Callable[[Command], Command]:
    return click.option("--group-by", metavar="COLUMN", help=text)


dtype = click.option(
    "--dtype", type=word("dtype"), help="Of the arithmetic.  [default: float64; float32 for a Hugging Face model]"
)
rows = together(input_file(), tables, selection, dtype)
results = output("table", "csv", "json", "jsonl", "parquet")
versus = click.option("--versus", metavar="NAME|INDEX|mean", help="Explain the target minus this one.")
layer = click.option("--layer", metavar="NAME|INDEX", help="The layer whose value is the representation.")
baseline = click.option(
    "--baseline",
    type=click.Path(),
    metavar="WORD|FILE",
    help="What rows are compared with: zero or mean; for text, mask or pad; for images, blur or black.  "
    "[default: the training rows' mean; for text, mask; for image files, blur]",
)
parts = together(
    click.option("--parts", type=word("parts"), help="What gets a score in a text, an image or a series."),
    click.option("--patch", type=click.IntRange(1), metavar="N", help="A patch's side, in the model's pixels."),
)
at = click.option("--at", metavar="LAYER", help="Score this layer's units, or channels, in place of the inputs.")
similar_to = click.option(
    "--similar-to", metavar="TEXT|FILE", help="Explain the likeness to this text or image, or to a file's first row."
)
plot = click.option("--plot", type=FILE, metavar="FILE", help="Also draw the result, as .png, .svg or .pdf.")
feature_target = together(
    layer,
    click.option(
        "--target",
        metavar="TARGET",
        help="An output's NAME or INDEX, predicted, all, label-free or reconstruction-error.  [default: by the task]",
    ),
    versus,
    click.option("--space", type=word("space"), help="Of a classifier's output.  [default: logit]"),
    baseline,
    click.option(
        "--samples", type=int, metavar="N", help="Draws for a sampled method; the budget of integrated-gradients."
    ),
)
by_loss = together(
    click.option("--loss", type=word("loss"), help="[default: by the task]"),
    click.option("--beta", type=float, metavar="X", help="The weight of elbo's divergence.  [default: 1]"),
    click.option("--views", type=FILE, metavar="FILE", help="For contrastive: a second view of each row of --input."),
    click.option("--train-views", type=FILE, metavar="FILE", help="The same for --train."),
    click.option("--temperature", type=float, metavar="X", help="Of contrastive.  [default: 0.5]"),
    click.option(
        "--parameters",
        type=word("parameters"),
        help="The weights that the loss is differentiated in.  "
        "[default: encoder for an autoencoder; head for a published model; else all]",
    ),
    click.option(
        "--damping", metavar="X|auto", callback=_parsed_by(damping_of), help="Added to the curvature.  [default: 0.01]"
    ),
    click.option("--solver", type=word("solver"), help="[default: auto]"),
    click.option(
        "--checkpoint",
        type=FILE,
        metavar="FILE",
        multiple=True,
        help="Summed by tracin, and averaged by others. Repeats.",
    ),
    click.option(
        "--learning-rate", type=float, metavar="X", multiple=True, help="One for all checkpoints, or one each."
    ),
)
goal = click.option("--to", metavar="GOAL", help="A class, or '>=X' or '<=X' on --target.  [default: the runner-up]")
constraints = together(
    click.option("--freeze", metavar="NAME", multiple=True, help="A feature or group that must not change. Repeats."),
    click.option("--only-up", metavar="NAME", multiple=True, help="A feature that may only rise. Repeats."),
    click.option("--only-down", metavar="NAME", multiple=True, help="A feature that may only fall. Repeats."),
    click.option("--range", metavar="NAME=LOW:HIGH", multiple=True, help="In place of the observed range. Repeats."),
    click.option("--max-changes", type=int, metavar="K", help="Change at most this many features."),
)
strict = click.option("--strict", is_flag=True, help="A warning fails the run.")
seed = click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="For sampling.  [default: 0]")
config = click.option(
    "--config", type=FILE, metavar="FILE", is_eager=True, callback=_config, help="YAML of defaults; flags win."
)
tolerance = click.option(
    "--tolerance", type=float, metavar="T", help="Of the completeness check.  [default: 1e-6; in float32, 1e-3]"
)
attributions = together(
    similar_to,
    at,
    parts,
    results,
    plot,
    click.option("--summary", is_flag=True, help="A ranking over all rows, in place of single rows."),
    group_by("With --summary: a ranking for each value of this column, and the gap between them."),
    click.option(
        "--reasons", type=click.IntRange(1), metavar="K", help="Each row's K features that most raise the target."
    ),
    top("How many features a table or plot shows.  [default: 15]"),
    tolerance,
    strict,
    seed,
    config,
)
