"""The options that say which model and which rows a run opens, and how it reads them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from nexplain_cli.choices import PARTS, TASKS
from nexplain_cli.options import kinds, shared
from nexplain_cli.options.kinds import DATA, FILE, SWITCH, Each, Kind, Name, Number, Whole, Word
from nexplain_cli.options.schema import Group, Options, declare

COLUMN, COLUMNS = Name("COLUMN"), Each(Name("COLUMN"))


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
        "The precision of the arithmetic. With float32 it is up to twice as fast, and rows are still read and scaled "
        "in float64.",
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


class RunOptions(TrainOptions, InputOptions):
    """The share of any command's options that bears on how its model and its tables are opened."""

    example: Any = shared.EXAMPLE
    old_input: Any = shared.OLD_INPUT
    similar_to: Any = shared.SIMILAR_TO
    layer: str | None = shared.LAYER
    method: Any = declare(Group.METHOD, Kind(), "Of any command. Some methods ask for an image's patches.")
    baseline: Any = shared.BASELINE
    group_by: str | None = shared.GROUP_BY
    seed: int = shared.SEED
