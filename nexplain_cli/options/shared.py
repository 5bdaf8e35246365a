"""The options that several commands share."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from nexplain_cli import limits
from nexplain_cli.choices import BASELINES, EXAMPLE_METHODS, FEATURE_METHODS, PARTS, TASKS
from nexplain_cli.options import kinds
from nexplain_cli.options.kinds import DATA, FILE, SWITCH, Each, Kind, Name, Number, Whole, Word
from nexplain_cli.options.schema import Group, Options, declare

COLUMN, COLUMNS, FEATURES = Name("COLUMN"), Each(Name("COLUMN")), Each(Name("NAME"))


def output_format(formats: Iterable[str]) -> Any:
    return declare(
        Group.OUTPUT,
        Word(formats, "FORMAT"),
        "The format of the result.",
        default_text="the output's extension, else table",
        only="flag",
    )


EXAMPLE = declare(Group.MODEL, DATA, "Some rows that show a live model's inputs.", only="keyword")
RECOURSE = declare(
    Group.CHANGES,
    kinds.PythonValue("a dictionary", Mapping),
    "The model's own constraints on counterfactuals. It is a dictionary of freeze, only_up, only_down, range and cost.",
    only="keyword",
)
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


class ModelOptions(Options):
    """What every command takes."""

    weights: Any = declare(
        Group.MODEL,
        DATA,
        "The model: a file, a folder or hf:OWNER/NAME. It may be ONNX, Keras, a YAML model file, bare weights, "
        "XGBoost or LightGBM trees, or a Hugging Face model.",
        required=True,
    )
    activation: str | None = declare(
        Group.MODEL,
        Kind("A"),
        "The hidden activation of bare weights. Bare weights are arrays saved without their model, as in an .npz "
        "file. Give a name such as tanh or gelu.",
        default_text="relu",
    )
    output_activation: str | None = declare(
        Group.MODEL,
        Kind("A"),
        "The last activation of bare weights. Give a name such as sigmoid or softmax.",
        default_text="identity",
    )
    layout: str | None = declare(
        Group.MODEL,
        Word(["in-out", "out-in"]),
        "The axis order of bare weights' matrices. PyTorch saves out-in, and Keras in-out. By default, their shapes "
        "and names decide.",
    )
    head: str | None = declare(
        Group.MODEL,
        Name("NAME|INDEX"),
        "Which head of a multi-output model to use. By default it is the first, but predict, inspect and convert "
        "keep them all.",
    )
    task: str | None = declare(Group.MODEL, Word(TASKS, "TASK"), "The model's task, if it is guessed wrongly.")
    threshold: float | None = declare(
        Group.MODEL,
        Number("P"),
        "The probability at which the second class is predicted. For a multilabel model, it applies to every label.",
        default_text="the model's, else 0.5",
    )
    pixels: str | None = declare(
        Group.MEDIA,
        Word(["0-1", "0-255", "imagenet", "caffe"]),
        "How pixels were scaled in training. Image files need it unless the model says so itself.",
    )
    black_box: bool | None = declare(
        Group.MODEL,
        SWITCH,
        "Whether to run a live model without converting it. False insists on a conversion.",
        only="keyword",
    )
    classes: tuple[str, ...] = declare(
        Group.MEDIA,
        Each(Kind("TEXT")),
        "A class for CLIP, in words. Two or more make it a zero-shot classifier of images.",
        flag="class",
    )
    config: Path | None = declare(
        Group.RUN,
        FILE,
        "A YAML file of default options. Its keys are the options' names, and flags win over it.",
        only="flag",
    )
    notify: Callable[[str], None] | None = declare(
        Group.RUN,
        kinds.PythonValue("a function", Callable),
        "A function that receives the text of each notice.",
        only="keyword",
    )


class TableReadingOptions(Options):
    """How a table's cells and columns are read."""

    id: str | None = declare(
        Group.ROWS, COLUMN, "The column that names each row. In a series, it names and orders the steps."
    )
    label: tuple[str, ...] = declare(
        Group.ROWS, COLUMNS, "A column of true labels. With a window, a variable's name stands for its future values."
    )
    ignore: tuple[str, ...] = declare(
        Group.ROWS,
        COLUMNS,
        "A column that is not a feature. Like the id and the labels, it is set aside in every table that has it, and "
        "at least one table must.",
    )
    delimiter: str | None = declare(
        Group.TABLES,
        kinds.Delimiter("CHAR"),
        "The separator between cells. Give one character, tab or space. By default it is detected.",
    )
    decimal: str | None = declare(
        Group.TABLES, Word([".", ","]), "The decimal mark. It is needed only where no cell settles it, as with 1,234."
    )
    encoding: str | None = declare(
        Group.TABLES, Kind("NAME"), "The text encoding of the tables. UTF-8, UTF-16 and cp1252 are detected."
    )
    header: bool | None = declare(
        Group.TABLES, SWITCH, "Whether the tables have a header. By default this is detected."
    )
    footer: bool | None = declare(
        Group.TABLES,
        SWITCH,
        "Whether to refuse a last row of totals. By default it is refused. Turning this off keeps it as a row.",
    )
    text_column: tuple[str, ...] = declare(
        Group.MEDIA, COLUMNS, "The column of texts. Name two for a model that reads pairs.", default_text="text"
    )


class ReadingOptions(TableReadingOptions, ModelOptions):
    """How tables become rows."""

    rows: str | None = declare(
        Group.ROWS,
        kinds.RowList("LIST"),
        "Use only these rows, as in 0,5,10-19. Rows count from 0 after the header, and keep the file's order.",
    )
    set: tuple[str, ...] = declare(
        Group.ROWS, kinds.Assignments("NAME=VALUE"), "Override a feature in every row. An empty value makes it missing."
    )
    parts: str | None = declare(
        Group.MEDIA,
        Word(PARTS, "KIND"),
        "Which parts of a text, image or series get a score. Texts take word, token or sentence, images patch or "
        "pixel, and series step or variable. By default, a text is scored by word, or by sentence if it has over 64 "
        "words.",
    )
    hold: str | None = declare(
        Group.MEDIA,
        Name("COLUMN|none"),
        "Which text of a pair gets no scores. Give its column, or context. With none, both are scored.",
        default_text="the first",
    )
    image_column: str | None = declare(
        Group.MEDIA, COLUMN, "The column of image paths. They are relative to the table.", default_text="image"
    )
    patch: int | None = declare(
        Group.MEDIA,
        Whole("N", positive=True),
        "The width of an image's patches. It is measured in the pixels that the model reads.",
    )
    window: int | None = declare(
        Group.SERIES,
        Whole("N", positive=True),
        "Make each N consecutive lines one row. The tables then have a line for each time step.",
    )
    stride: int | None = declare(
        Group.SERIES, Whole("K", positive=True), "The number of steps between windows.", default_text="1"
    )
    sequence: str | None = declare(
        Group.SERIES,
        COLUMN,
        "The column that names each line's series. The lines that share a value make one row, or are cut into windows.",
    )
    keep_order: bool = declare(Group.SERIES, SWITCH, "Do not sort the steps by their id.", False)
    dtype: str | None = declare(
        Group.RUN,
        kinds.Dtype(["float64", "float32"]),
        "The precision of the arithmetic.",
        default_text="float64; for Hugging Face models, float32",
    )
    progress: Callable[..., None] | bool | None = declare(
        Group.RUN,
        kinds.PythonValue("a function", (bool, Callable)),
        "True shows progress, and a function is told of it. The function is called, from any thread, with a stage's "
        "name, the count done, and the total or None.",
        only="keyword",
    )


class InputOptions(ReadingOptions):
    """The rows to explain."""

    input: Any = declare(
        Group.ROWS,
        DATA,
        "The rows: a table, texts or images. A table may be CSV, JSON Lines, Parquet, .xlsx or .npy, and - is "
        "standard input. Images may be one file or a folder.",
        required=True,
    )
    text: tuple[str, ...] = declare(
        Group.ROWS, Each(Kind("STRING")), "A text to use in place of an input file.", only="flag"
    )
    context: Any = declare(
        Group.ROWS,
        kinds.TextOrData("TEXT|FILE"),
        "A passage that goes with the text. It is the second text of a pair, or the source from which a language "
        "model answers.",
    )
    labels: Any = declare(Group.ROWS, DATA, "The labels of rows in memory.", only="keyword")
    generate: int | None = declare(
        Group.LANGUAGE,
        Whole("N", positive=True),
        "The most tokens that the model may write. It picks the likeliest token each time.",
        default_text="1; with a chat template, 64",
    )
    answer: str | None = declare(Group.LANGUAGE, Kind("TEXT"), "Explain this answer instead of the model's own.")
    answer_column: str | None = declare(Group.LANGUAGE, COLUMN, "The column of answers to explain.")
    chat: bool | None = declare(
        Group.LANGUAGE, SWITCH, "Whether to apply the model's chat template. By default it is applied."
    )


class TrainOptions(Options):
    """The training rows."""

    train: Any = declare(
        Group.ROWS,
        DATA,
        "The training rows. Where a command needs them, they give the default baseline, the ranges of "
        "counterfactuals and the nearest examples.",
    )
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
        Name("TARGET"),
        "The output or class to explain. Give its name, or its index from 0. If any output is named by a number, "
        "numbers count only as names. You may also give predicted, all, or sum for the sum of a regressor's outputs. "
        "By default it is the log-odds of the second of two classes, the predicted class of several, or every output "
        "of a regressor.",
    )
    versus: str | None = VERSUS
    bias: str = declare(
        Group.METHOD,
        Word(["separate", "absorb"]),
        "Whether biases stay separate or are absorbed by the inputs. With separate they count towards the base. With "
        "absorb they are shared among the inputs, as in the paper's Algorithm 1.",
        "separate",
    )
    tolerance: float | None = TOLERANCE
    seed: int = SEED


class FeatureMethodOptions(Options):
    """What `feature-importance` explains, and how. A check file's `explain` takes these too."""

    target: str | None = declare(
        Group.TARGET,
        Name("TARGET"),
        "The output or class to explain. Give its name, or its index from 0. If any output is named by a number, "
        "numbers count only as names. You may also give predicted, all, sum, label-free or reconstruction-error. By "
        "default it is the log-odds of the second of two classes, the predicted class of several, or every output of "
        "a regressor. An encoder is explained label-free.",
    )
    versus: str | None = VERSUS
    space: str | None = declare(
        Group.TARGET,
        Word(["logit", "probability"]),
        "Whether to explain a classifier's logit or probability.",
        default_text="logit",
    )
    layer: str | None = LAYER
    method: str | None = declare(
        Group.METHOD,
        Word(FEATURE_METHODS, "NAME"),
        "The attribution method.",
        default_text="integrated-gradients; for text, trees and black boxes, shapley; for images, cam",
    )
    baseline: Any = BASELINE
    samples: int | None = declare(
        Group.METHOD,
        Whole("N", 2, limits.SAMPLES),
        "How many samples a method draws. More take longer and give smaller errors. For integrated-gradients, it "
        "limits the points on the path. By default, the method and the model's size decide.",
    )
    tolerance: float | None = TOLERANCE
    seed: int = SEED


class AttributionOptions(PlotOptions, InputOptions):
    """What `contrib` and `feature-importance` share."""

    similar_to: Any = SIMILAR_TO
    at: str | None = declare(
        Group.TARGET,
        Name("LAYER|heads"),
        "Score a layer's units instead of the inputs. A convolution is scored by channel. In contrib, heads scores a "
        "transformer's attention heads and MLPs.",
    )
    step: int | None = declare(
        Group.TARGET,
        Whole("N", -limits.SERIES_STEPS, limits.SERIES_STEPS),
        "The time step whose output is explained. Steps count from 0, and -1 is the last.",
    )
    summary: bool = declare(
        Group.OUTPUT, SWITCH, "Rank the features over all rows. Single rows are then left out.", False, only="flag"
    )
    group_by: str | None = GROUP_BY
    reasons: int | None = declare(
        Group.OUTPUT,
        Whole("K", positive=True),
        "Give each row's K strongest reasons. They are the features that most raise its predicted class, or the "
        "target if you name one.",
    )
    top: int | None = declare(
        Group.OUTPUT,
        kinds.TOP,
        "How many features a table or plot shows. The other formats hold every feature.",
        default_text="15",
        only="flag",
    )


class LossOptions(Options):
    """These options are for the example methods that differentiate a loss."""

    loss: str | None = declare(
        Group.TARGET,
        Word(["mse", "cross-entropy", "mae", "elbo", "contrastive"], "NAME"),
        "The training loss.",
        default_text="cross-entropy for logits, else mse",
    )
    beta: float | None = declare(
        Group.TARGET, Number("X", least=0), "The weight of the KL term in elbo.", default_text="1"
    )
    temperature: float | None = declare(
        Group.TARGET, Number("X", least=1e-4), "The temperature of the contrastive loss.", default_text="0.5"
    )
    views: Any = declare(
        Group.ROWS,
        DATA,
        "A second view of each row, for the contrastive loss. It may be an augmented copy of the input, in the same "
        "order.",
    )
    train_views: Any = declare(Group.ROWS, DATA, "A second view of each training row.")
    parameters: str | None = declare(
        Group.METHOD,
        Word(["all", "encoder", "last", "head"]),
        "Which weights the gradients cover. The head is the layers after the representation.",
        default_text="all; for autoencoders, encoder; for large models, head",
    )
    damping: float | Literal["auto"] | None = declare(
        Group.METHOD,
        Number("X|auto", positive=True, words={"auto": "auto"}),
        "The number added to the Hessian's diagonal. With auto, it follows the Hessian's eigenvalues. Giving it "
        "turns off the corrections for a model that has memorised its training rows.",
        default_text="0.01; for margin, auto",
    )
    solver: str | None = declare(
        Group.METHOD,
        Word(["auto", "exact", "ekfac", "cg"]),
        "How the Hessian is inverted. With auto, that is exact for a small problem and by EK-FAC otherwise. The "
        "solver cg is exact but slow.",
        default_text="auto",
    )
    checkpoint: tuple[Any, ...] = declare(
        Group.METHOD,
        Each(DATA),
        "The model at another point of training. The method tracin sums over checkpoints, while influence and margin "
        "average. The model itself counts only if you list it too.",
    )
    learning_rate: tuple[float, ...] = declare(
        Group.METHOD,
        Each(Number("X", positive=True)),
        "A checkpoint's weight in tracin. Give one for all checkpoints, or one for each.",
    )


class ExampleMethodOptions(LossOptions):
    """How `example-importance` finds examples."""

    method: str | None = declare(
        Group.METHOD,
        Word(EXAMPLE_METHODS, "NAME"),
        "How training rows are scored. By default it is knn, but wrong labels are found by margin for a classifier "
        "and by influence otherwise.",
    )
    layer: str | None = LAYER
    neighbors: int | None = declare(
        Group.METHOD, Whole("K", positive=True), "How many neighbours knn weighs.", default_text="5"
    )
    kernel: str | None = declare(
        Group.METHOD,
        Word(["inverse-square", "rbf", "cosine"]),
        "How knn weighs a neighbour.",
        default_text="inverse-square",
    )
    bandwidth: float | None = declare(
        Group.METHOD,
        Number("X", positive=True),
        "The width of the rbf kernel.",
        default_text="the farthest neighbour's distance",
    )
    refit_steps: int | None = declare(
        Group.METHOD,
        Whole("N", positive=True),
        "How many Newton steps leave-one-out takes.",
        default_text="until converged",
    )
    order: str | None = declare(
        Group.OUTPUT,
        Word(["magnitude", "helpful", "harmful"]),
        "Which training rows come first.",
        default_text="magnitude",
    )
    top: int = declare(Group.OUTPUT, kinds.TOP, "How many training rows are listed.", 5)
    seed: int = SEED


class RecourseOptions(Options):
    """What a counterfactual may change. A model may declare the same, under `recourse`."""

    freeze: tuple[str, ...] = declare(Group.CHANGES, FEATURES, "A feature or group that must not change.")
    only_up: tuple[str, ...] = declare(Group.CHANGES, FEATURES, "A feature that may only rise.")
    only_down: tuple[str, ...] = declare(Group.CHANGES, FEATURES, "A feature that may only fall.")
    range: tuple[str, ...] = declare(
        Group.CHANGES,
        kinds.Ranges("NAME=LOW:HIGH"),
        "The values that a feature may take. This replaces its observed range, and one end may be left out. NAME=A,B "
        "allows only those levels of a category.",
    )
    cost: tuple[str, ...] = declare(
        Group.CHANGES,
        kinds.Assignments("NAME=X"),
        "Make a feature X times as costly to change. X may be from 0.001 to 1,000,000.",
    )


class ChangeOptions(RecourseOptions):
    """What a counterfactual must reach, and what it may change."""

    to: str | None = declare(
        Group.TARGET,
        kinds.Goal("GOAL"),
        "The goal: a class, '>=X', '<=X' or LOW:HIGH. Numbers bound an output or a class's probability. A regressor "
        "has no default.",
        default_text="the runner-up",
    )
    max_changes: int | None = declare(Group.CHANGES, Whole("K", least=1), "The most features that may change.")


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
