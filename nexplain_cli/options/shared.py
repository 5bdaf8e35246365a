"""The options that several commands share."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal

from nexplain_cli import limits
from nexplain_cli.choices import BASELINES, EXAMPLE_METHODS, FEATURE_METHODS, PARTS, TASKS
from nexplain_cli.options import kinds
from nexplain_cli.options.kinds import DATA, FILE, SWITCH, Each, Kind, Name, Number, Whole, Word
from nexplain_cli.options.schema import Group, Options, declare

COLUMN, COLUMNS, FEATURES = Name("COLUMN"), Each(Name("COLUMN")), Each(Name("NAME"))


def output_format(formats: Iterable[str]) -> Any:
    usual = "the extension of the output, else table"
    return declare(Group.OUTPUT, Word(formats), "Of the result.", default_text=usual, only="flag")


EXAMPLE = declare(Group.MODEL, DATA, "Some rows, for a live model.", only="keyword")
RECOURSE = declare(Group.CHANGES, kinds.Keywords(), "What counterfactuals may change.", only="keyword")
OLD_INPUT = declare(Group.ROWS, DATA, "The rows to compare with, such as last month's.")
SEED = declare(Group.RUN, Whole("N", least=0), "For sampling.", 0)
OUTPUT = declare(Group.OUTPUT, FILE, "Write here, whole or not at all.", only="flag")
STRICT = declare(Group.RUN, SWITCH, "A warning fails the run.", False, only="flag")
TOLERANCE = declare(
    Group.RUN, Number("T", least=0), "Of the completeness check.", default_text="1e-6; in float32, 1e-3"
)
GROUP_BY = declare(
    Group.OUTPUT,
    kinds.ColumnOrCells("COLUMN[:CUTS]"),
    "Compare the groups that this column's values make. A number is cut at its quartiles, or as in age:30,50.",
)
VERSUS = declare(Group.TARGET, Name("NAME|INDEX|mean"), "Explain the target minus this one.")
LAYER = declare(Group.TARGET, Name("NAME|INDEX"), "The layer whose value is the representation.")
SIMILAR_TO = declare(
    Group.TARGET, kinds.TextOrData("TEXT|FILE"), "Explain the likeness to this text or image, or to a file's first row."
)
BASELINE = declare(
    Group.METHOD,
    kinds.WordOrData(BASELINES, "WORD|FILE"),
    "What rows are compared with: zero or mean; for text, delete, mask or pad; for images, blur or black.",
    default_text="the training rows' mean; for text, delete, or mask for gradients; for image files, blur",
)


class ModelOptions(Options):
    """What every command takes."""

    weights: Any = declare(Group.MODEL, DATA, "The model: a file, a folder, or hf:OWNER/NAME.", required=True)
    activation: str | None = declare(
        Group.MODEL, Kind("A"), "Of the hidden layers, for bare weights.", default_text="relu"
    )
    output_activation: str | None = declare(
        Group.MODEL, Kind("A"), "Of the last layer, for bare weights.", default_text="identity"
    )
    layout: str | None = declare(Group.MODEL, Word(["in-out", "out-in"]), "Of the matrices, for bare weights.")
    head: str | None = declare(
        Group.MODEL, Name("NAME|INDEX"), "Of a model with several outputs.", default_text="the first"
    )
    task: str | None = declare(
        Group.MODEL, Word(TASKS, "TASK"), f"Overrides what the model suggests: {', '.join(TASKS)}."
    )
    threshold: float | None = declare(
        Group.MODEL,
        Number("P"),
        "The second of two classes, or a label, is predicted from this probability on.",
        default_text="the model's own, else 0.5",
    )
    pixels: str | None = declare(
        Group.MEDIA, Word(["0-1", "0-255", "imagenet", "caffe"]), "How image files were prepared in training."
    )
    black_box: bool | None = declare(
        Group.MODEL, SWITCH, "Whether a live model is run as it is, in place of being converted.", only="keyword"
    )
    classes: tuple[str, ...] = declare(
        Group.MEDIA, Each(Kind("TEXT")), "A class, in words, which makes CLIP a classifier of images.", flag="class"
    )
    config: Path | None = declare(Group.RUN, FILE, "YAML of defaults; flags win.", only="flag")
    notify: Callable[[str], None] | None = declare(
        Group.RUN, kinds.Callback(), "Called with the text of each notice.", only="keyword"
    )


class TableReadingOptions(Options):
    """How a table's cells and columns are read."""

    id: str | None = declare(Group.ROWS, COLUMN, "A column that names each row.")
    label: tuple[str, ...] = declare(Group.ROWS, COLUMNS, "A column of labels.")
    ignore: tuple[str, ...] = declare(Group.ROWS, COLUMNS, "A column that is not a feature.")
    delimiter: str | None = declare(Group.TABLES, kinds.Delimiter("CHAR"), "Between cells, if it is told wrongly.")
    decimal: str | None = declare(Group.TABLES, Word([".", ","]), "The decimal mark, where it is ambiguous.")
    encoding: str | None = declare(Group.TABLES, Kind("NAME"), "Of the tables' text, if not UTF-8, UTF-16 or cp1252.")
    header: bool | None = declare(Group.TABLES, SWITCH, "Whether tables have a header, if it is told wrongly.")
    footer: bool | None = declare(Group.TABLES, SWITCH, "Whether to refuse a last row that sums up the others.")
    text_column: tuple[str, ...] = declare(Group.MEDIA, COLUMNS, "The column of texts; twice for a pair.")


class ReadingOptions(TableReadingOptions, ModelOptions):
    """How tables become rows."""

    rows: str | None = declare(Group.ROWS, kinds.RowList("LIST"), "Only these rows, counted from 0, as in 0,5,10-19.")
    set: tuple[str, ...] = declare(
        Group.ROWS, kinds.Assignments("NAME=VALUE"), "What if: override a feature in every row."
    )
    parts: str | None = declare(
        Group.MEDIA,
        Word(PARTS),
        "What gets a score in a text, an image or a series.",
        default_text="for text, words; over 64 of them, sentences",
    )
    hold: str | None = declare(
        Group.MEDIA, Name("COLUMN|none"), "The text of a pair that gets no scores.", default_text="the first"
    )
    image_column: str | None = declare(Group.MEDIA, COLUMN, "The column of paths to images.")
    patch: int | None = declare(Group.MEDIA, Whole("N", positive=True), "A patch's side, in the model's pixels.")
    window: int | None = declare(
        Group.MEDIA, Whole("N", positive=True), "Tables have a line per step, and N lines make a row."
    )
    stride: int | None = declare(
        Group.MEDIA, Whole("K", positive=True), "Steps from one window to the next.", default_text="1"
    )
    sequence: str | None = declare(Group.MEDIA, COLUMN, "Tables have a line per step, and this column names its row.")
    keep_order: bool = declare(Group.MEDIA, SWITCH, "Take the steps as they stand, whatever their id says.", False)
    dtype: str | None = declare(
        Group.RUN,
        kinds.Dtype(["float64", "float32"]),
        "Of the arithmetic.",
        default_text="float64; float32 for a Hugging Face model",
    )
    progress: Callable[..., None] | bool | None = declare(
        Group.RUN,
        kinds.SwitchOrCallback(),
        "True shows progress. A function is called with a stage's name, the count done and the total.",
        only="keyword",
    )


class InputOptions(ReadingOptions):
    """The rows to explain."""

    input: Any = declare(Group.ROWS, DATA, "The rows; - is standard input.", required=True)
    text: tuple[str, ...] = declare(Group.ROWS, Each(Kind("STRING")), "A row of text.", only="flag")
    context: Any = declare(
        Group.ROWS, kinds.TextOrData("TEXT|FILE"), "The second text of a pair: a query's passage, or a prompt's source."
    )
    labels: Any = declare(Group.ROWS, DATA, "The labels of rows in memory.", only="keyword")
    generate: int | None = declare(
        Group.LANGUAGE,
        Whole("N", positive=True),
        "The model writes its own answer, of up to N tokens.",
        default_text="1; with a chat template, 64",
    )
    answer: str | None = declare(Group.LANGUAGE, Kind("TEXT"), "This answer, in place of the model's own.")
    answer_column: str | None = declare(Group.LANGUAGE, COLUMN, "The column of such answers.")
    chat: bool | None = declare(Group.LANGUAGE, SWITCH, "Whether the chat template is applied, if there is one.")


class TrainOptions(Options):
    """The training rows."""

    train: Any = declare(Group.ROWS, DATA, "The training rows.")
    train_labels: Any = declare(Group.ROWS, DATA, "The labels of training rows in memory.", only="keyword")


class ResultOptions(Options):
    """Where a command's result goes."""

    format: str | None = output_format(("table", "csv", "json", "jsonl", "parquet"))
    output: Path | None = OUTPUT
    strict: bool = STRICT


class PlotOptions(ResultOptions):
    """These options are for a result that can be drawn."""

    plot: Path | None = declare(Group.OUTPUT, FILE, "Also draw the result, as .png, .svg or .pdf.", only="flag")


class ContribMethodOptions(Options):
    """What `contrib` explains, and how. A check file's `explain` takes these too."""

    target: str | None = declare(
        Group.TARGET,
        Name("NAME|INDEX|predicted|all|sum"),
        "The output to explain.",
        default_text="of two classes, the second's log-odds; of more, predicted; else all",
    )
    versus: str | None = VERSUS
    bias: str = declare(
        Group.METHOD,
        Word(["separate", "absorb"]),
        "Send biases to the base, or share them among the inputs.",
        "separate",
    )
    tolerance: float | None = TOLERANCE
    seed: int = SEED


class FeatureMethodOptions(Options):
    """What `feature-importance` explains, and how. A check file's `explain` takes these too."""

    target: str | None = declare(
        Group.TARGET,
        Name("TARGET"),
        "An output's NAME or INDEX, predicted, all, sum, label-free or reconstruction-error.",
        default_text="by the task",
    )
    versus: str | None = VERSUS
    space: str | None = declare(
        Group.TARGET, Word(["logit", "probability"]), "Of a classifier's output.", default_text="logit"
    )
    layer: str | None = LAYER
    method: str | None = declare(
        Group.METHOD,
        Word(FEATURE_METHODS, "NAME"),
        f"One of {', '.join(FEATURE_METHODS)}.",
        default_text="integrated-gradients; for text, shapley; for image files, cam",
    )
    baseline: Any = BASELINE
    samples: int | None = declare(
        Group.METHOD, Whole("N", 2, limits.SAMPLES), "Draws for a sampled method; the budget of integrated-gradients."
    )
    tolerance: float | None = TOLERANCE
    seed: int = SEED


class AttributionOptions(PlotOptions, InputOptions):
    """What `contrib` and `feature-importance` share."""

    similar_to: Any = SIMILAR_TO
    at: str | None = declare(
        Group.TARGET,
        Name("LAYER|heads"),
        "Score this layer's units or channels, or with contrib a transformer's heads, in place of the inputs.",
    )
    step: int | None = declare(
        Group.TARGET,
        Whole("N", -limits.SERIES_STEPS, limits.SERIES_STEPS),
        "Explain the output at this step; -1 is the last.",
    )
    summary: bool = declare(
        Group.OUTPUT, SWITCH, "A ranking over all rows, in place of single rows.", False, only="flag"
    )
    group_by: str | None = GROUP_BY
    reasons: int | None = declare(
        Group.OUTPUT, Whole("K", positive=True), "Each row's K features that most raise the target."
    )
    top: int | None = declare(
        Group.OUTPUT, kinds.TOP, "How many features a table or plot shows.", default_text="15", only="flag"
    )


class LossOptions(Options):
    """These options are for the example methods that differentiate a loss."""

    loss: str | None = declare(
        Group.TARGET,
        Word(["mse", "cross-entropy", "mae", "elbo", "contrastive"]),
        "The loss that the model was trained with.",
        default_text="by the task",
    )
    beta: float | None = declare(
        Group.TARGET, Number("X", least=0), "The weight of elbo's divergence.", default_text="1"
    )
    temperature: float | None = declare(Group.TARGET, Number("X", least=1e-4), "Of contrastive.", default_text="0.5")
    views: Any = declare(Group.ROWS, DATA, "For contrastive: a second view of each row of the input.")
    train_views: Any = declare(Group.ROWS, DATA, "The same for the training rows.")
    parameters: str | None = declare(
        Group.METHOD,
        Word(["all", "encoder", "last", "head"]),
        "The weights that the loss is differentiated in.",
        default_text="encoder for an autoencoder; head for a published model; else all",
    )
    damping: float | Literal["auto"] | None = declare(
        Group.METHOD,
        Number("X|auto", positive=True, words={"auto": "auto"}),
        "Added to the curvature.",
        default_text="0.01",
    )
    solver: str | None = declare(
        Group.METHOD, Word(["auto", "exact", "ekfac", "cg"]), "Inverts the curvature.", default_text="auto"
    )
    checkpoint: tuple[Any, ...] = declare(Group.METHOD, Each(DATA), "Summed by tracin, and averaged by others.")
    learning_rate: tuple[float, ...] = declare(
        Group.METHOD, Each(Number("X", positive=True)), "One for all checkpoints, or one each."
    )


class ExampleMethodOptions(LossOptions):
    """How `example-importance` finds examples."""

    method: str | None = declare(
        Group.METHOD,
        Word(EXAMPLE_METHODS),
        "How examples are scored.",
        default_text="knn; for the training rows themselves, margin for classes and else influence",
    )
    layer: str | None = LAYER
    neighbors: int | None = declare(Group.METHOD, Whole("K", positive=True), "For knn.", default_text="5")
    kernel: str | None = declare(
        Group.METHOD, Word(["inverse-square", "rbf", "cosine"]), "For knn.", default_text="inverse-square"
    )
    bandwidth: float | None = declare(
        Group.METHOD, Number("X", positive=True), "Of the rbf kernel.", default_text="the Kth distance"
    )
    refit_steps: int | None = declare(
        Group.METHOD, Whole("N", positive=True), "Newton steps of leave-one-out.", default_text="until converged"
    )
    order: str | None = declare(
        Group.OUTPUT, Word(["magnitude", "helpful", "harmful"]), "Which examples come first.", default_text="magnitude"
    )
    top: int = declare(Group.OUTPUT, kinds.TOP, "How many examples are reported.", 5)
    seed: int = SEED


class RecourseOptions(Options):
    """What a counterfactual may change. A model may declare the same, under `recourse`."""

    freeze: tuple[str, ...] = declare(Group.CHANGES, FEATURES, "A feature or group that must not change.")
    only_up: tuple[str, ...] = declare(Group.CHANGES, FEATURES, "A feature that may only rise.")
    only_down: tuple[str, ...] = declare(Group.CHANGES, FEATURES, "A feature that may only fall.")
    range: tuple[str, ...] = declare(
        Group.CHANGES, kinds.Ranges("NAME=LOW:HIGH"), "In place of the observed range; NAME=A,B allows those levels."
    )
    cost: tuple[str, ...] = declare(Group.CHANGES, kinds.Assignments("NAME=X"), "Multiply a feature's distance by X.")


class ChangeOptions(RecourseOptions):
    """What a counterfactual must reach, and what it may change."""

    to: str | None = declare(
        Group.TARGET,
        kinds.Goal("GOAL"),
        "A class, or '>=X', '<=X' or LOW:HIGH on the target.",
        default_text="the runner-up",
    )
    max_changes: int | None = declare(Group.CHANGES, Whole("K", least=1), "Change at most this many features.")


class RunOptions(TrainOptions, InputOptions):
    """The share of any command's options that bears on how its model and its tables are opened."""

    example: Any = EXAMPLE
    old_input: Any = OLD_INPUT
    similar_to: Any = SIMILAR_TO
    layer: str | None = LAYER
    method: Any = declare(Group.METHOD, Kind(), "Of any command. Some methods ask for an image's patches.")
    baseline: Any = BASELINE
    group_by: str | None = GROUP_BY
    seed: int = SEED
