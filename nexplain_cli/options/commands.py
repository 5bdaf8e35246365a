"""Each command's options."""

from pathlib import Path
from typing import Any

from nexplain_cli.choices import EVALUATED_METHODS, REPORT_METHODS
from nexplain_cli.options import shared
from nexplain_cli.options.kinds import DATA, FILE, SWITCH, TOP, Each, Name, Number, RowList, Values, Whole, Word
from nexplain_cli.options.schema import Group, Options, declare
from nexplain_cli.options.shared import (
    AttributionOptions,
    ChangeOptions,
    ContribMethodOptions,
    ExampleMethodOptions,
    FeatureMethodOptions,
    InputOptions,
    LossOptions,
    ModelOptions,
    PlotOptions,
    ReadingOptions,
    ResultOptions,
    TrainOptions,
)

PARTS = ("parts", "patch", "hold")
ANSWERS = ("generate", "answer", "answer_column", "chat")


def _proof_seconds(default: float) -> Any:
    return declare(
        Group.METHOD, Number("S", least=0), "For each row's proof; 0 skips it.", default, default_text=f"{default:g}"
    )


class OldOptions(Options):
    """The old side of a comparison."""

    old_weights: Any = declare(Group.MODEL, DATA, "The model to compare with.")
    old_threshold: float | None = declare(
        Group.MODEL, Number("P"), "The old model's threshold.", default_text="that given for both, else its own"
    )
    old_input: Any = shared.OLD_INPUT


class ContribOptions(AttributionOptions, ContribMethodOptions):
    command = "contrib"
    trace: bool = declare(
        Group.OUTPUT, SWITCH, "Show each layer's sums, outputs, rates and contribution matrix.", False
    )


class FeatureImportanceOptions(TrainOptions, AttributionOptions, FeatureMethodOptions):
    command = "feature-importance"
    interactions: bool = declare(
        Group.METHOD, SWITCH, "With shapley: also how each pair of features acts together.", False
    )


class ExampleImportanceOptions(PlotOptions, ExampleMethodOptions, TrainOptions, InputOptions):
    command, no_flags = "example-importance", (*PARTS, *ANSWERS)
    input: Any = declare(Group.ROWS, DATA, "The rows to find examples for; - is standard input.")
    train: Any = declare(Group.ROWS, DATA, "The training rows, among which the examples are found.", required=True)
    against_itself: bool = declare(
        Group.ROWS,
        SWITCH,
        "Score each training row against itself, to find wrong labels.",
        False,
        only="flag",
        flag="self",
    )


class CounterfactualOptions(ResultOptions, ChangeOptions, TrainOptions, InputOptions):
    command, no_flags = "counterfactual", (*PARTS, *ANSWERS)
    target: str | None = declare(
        Group.TARGET, Name("NAME|INDEX|sum"), "The output, or the class's probability, that must reach X."
    )
    count: int | None = declare(
        Group.METHOD,
        Whole("N", least=1),
        "Answers that differ in what they change.",
        default_text="1; in a table with no constraints, 3",
    )
    proof_seconds: float = _proof_seconds(5.0)
    format: str | None = shared.output_format(("table", "csv", "json", "jsonl"))


class CheckOptions(ResultOptions, TrainOptions, InputOptions):
    """A check file takes these options too, and stands in for a config file."""

    command, no_flags = "check", ("config",)
    format: str | None = shared.output_format(["table", "json", "markdown"])
    junit: Path | None = declare(Group.OUTPUT, FILE, "Also write JUnit XML here.", only="flag")
    markdown: Path | None = declare(Group.OUTPUT, FILE, "Also write Markdown here, for a job summary.", only="flag")
    top: int = declare(Group.OUTPUT, TOP, "How many offending rows a table lists.", 5, only="flag")
    tolerance: float | None = shared.TOLERANCE
    strict: bool = declare(Group.RUN, SWITCH, "A warning fails the gate.", False)
    seed: int = shared.SEED


class CompareOptions(PlotOptions, OldOptions, FeatureMethodOptions, TrainOptions, InputOptions):
    command, no_flags = "compare", ("patch", "hold", "text", "context", "layer", "set", *ANSWERS)
    target: str | None = declare(
        Group.TARGET,
        Name("NAME|INDEX"),
        "The output or class to explain.",
        default_text="of two classes, the second; of more, the one that moved most",
    )
    method: str | None = declare(
        Group.METHOD,
        Word(["integrated-gradients", "deeplift", "shapley"]),
        "How a network's features are scored.",
        default_text="integrated-gradients; beside trees or a black box, shapley",
    )
    format: str | None = shared.output_format(("table", "csv", "json", "jsonl", "parquet", "markdown"))
    top: int = declare(Group.OUTPUT, TOP, "How many features a table or plot shows.", 15, only="flag")


class ReportOptions(OldOptions, ChangeOptions, TrainOptions, InputOptions):
    command = "report"
    target: str | None = declare(
        Group.TARGET, Name("NAME|INDEX|sum"), "The output or class to explain.", default_text="by the task"
    )
    versus: str | None = shared.VERSUS
    method: str | None = declare(
        Group.METHOD,
        Word(REPORT_METHODS),
        "How features are scored.",
        default_text="as in feature-importance; to rank slow models, deeplift",
    )
    baseline: Any = shared.BASELINE
    proof_seconds: float = _proof_seconds(1.0)
    output: Path | None = declare(Group.OUTPUT, FILE, "The page, as HTML.", required=True)
    group_by: str | None = shared.GROUP_BY
    check: Path | None = declare(Group.OUTPUT, FILE, "A check file, judged on this model and these rows.")
    explain: str | None = declare(
        Group.OUTPUT, RowList("LIST"), "The rows to explain one by one.", default_text="a few telling ones"
    )
    reasons: int | None = declare(Group.OUTPUT, Whole("K", positive=True), "For each explained row.", default_text="3")
    strict: bool = shared.STRICT
    seed: int = shared.SEED


class DependenceOptions(PlotOptions, InputOptions):
    command, no_flags = "dependence", (*PARTS, *ANSWERS)
    feature: tuple[str, ...] = declare(Group.TARGET, shared.FEATURES, "A feature to vary.", default_text="all")
    target: str | None = declare(
        Group.TARGET,
        Name("NAME|INDEX|all|sum"),
        "The output to follow.",
        default_text="the last of two classes, else all",
    )
    method: str = declare(
        Group.METHOD, Word(["pdp", "ale"]), "Partial dependence, or accumulated local effects.", "pdp"
    )
    grid: tuple[str, ...] | None = declare(
        Group.METHOD, Values("A,B,C"), "The feature's values.", default_text="its levels, or 21 quantiles"
    )
    individual: bool = declare(Group.OUTPUT, SWITCH, "Also each row's own curve.", False)
    group_by: str | None = shared.GROUP_BY
    top: int = declare(Group.OUTPUT, TOP, "How many features a table or plot shows.", 15, only="flag")


class EvaluateOptions(PlotOptions, LossOptions, FeatureMethodOptions, TrainOptions, InputOptions):
    command, no_flags = "evaluate", ANSWERS
    compare: Any = declare(Group.MODEL, DATA, "A second model, to measure how far the two agree.")
    units: bool = declare(Group.TARGET, SWITCH, "Measure how alike the maps of the representation's units are.", False)
    method: Any = declare(Group.METHOD, Each(Word(EVALUATED_METHODS, "NAME")), "Only this feature or example method.")
    top: int = declare(Group.METHOD, TOP, "How many examples count as the most, and the least, important.", 5)


class ExploreOptions(TrainOptions, InputOptions):
    command, no_flags = "explore", ("patch", "rows", "set", "dtype")
    baseline: Any = shared.BASELINE
    port: int = declare(Group.OUTPUT, Whole("N", 0, 65535), "Of the page's address.", 0, default_text="any free one")
    no_browser: bool = declare(Group.OUTPUT, SWITCH, "Only print the page's address.", False)
    seed: int = shared.SEED


class PredictOptions(ResultOptions, InputOptions):
    command, no_flags = "predict", (*PARTS, "answer", "answer_column")


class InspectOptions(ModelOptions):
    command = "inspect"
    format: str | None = shared.output_format(("table", "json"))
    output: Path | None = shared.OUTPUT


class ConvertOptions(TrainOptions, ReadingOptions):
    command, no_flags = "convert", (*PARTS, "rows", "set", "dtype")
    output: Path = declare(Group.OUTPUT, FILE, "The YAML file to write.", required=True)


class LoadOptions(TrainOptions, ReadingOptions):
    """These are the keywords of `load_model`, which has no command."""

    example: Any = shared.EXAMPLE
    outputs: tuple[str, ...] = declare(Group.MODEL, Each(Name("NAME")), "A class's or output's name.", only="keyword")
    recourse: Any = shared.RECOURSE
