"""Each command's options."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nexplain_cli.choices import EVALUATED_METHODS, REPORT_METHODS
from nexplain_cli.options import kinds, shared
from nexplain_cli.options.inputs import InputOptions, ModelOptions, ReadingOptions, TrainOptions
from nexplain_cli.options.kinds import DATA, FILE, SWITCH, TOP, Each, Name, Number, RowList, Values, Whole, Word
from nexplain_cli.options.methods import (
    AttributionOptions,
    ChangeOptions,
    ContribMethodOptions,
    ExampleMethodOptions,
    FeatureMethodOptions,
    LossOptions,
)
from nexplain_cli.options.schema import Group, Options, declare
from nexplain_cli.options.shared import PlotOptions, ResultOptions

PARTS = ("parts", "patch", "hold")
ANSWERS = ("generate", "answer", "answer_column", "chat")


def _proof_seconds(default: float) -> Any:
    return declare(
        Group.METHOD,
        Number("S", least=0),
        "The time for proving each counterfactual the nearest. With 0, there is only the search, which suits a large "
        "file.",
        default,
        default_text=f"{default:g}",
    )


class OldOptions(Options):
    """The old side of a comparison."""

    old_weights: Any = declare(Group.MODEL, DATA, "The old model, to compare with.")
    old_threshold: float | None = declare(
        Group.MODEL,
        Number("P"),
        "The old model's decision threshold. By default, a threshold that you give holds for both models, or else "
        "each has its own.",
    )
    old_input: Any = shared.OLD_INPUT


class ContribOptions(AttributionOptions, ContribMethodOptions):
    command = "contrib"
    common = ("weights", "input", "target", "rows", "summary", "plot", "output")
    trace: bool = declare(
        Group.OUTPUT,
        SWITCH,
        "Show the working at each layer. That is its sums, outputs, rates and matrix of contributions.",
        False,
    )


class FeatureImportanceOptions(TrainOptions, AttributionOptions, FeatureMethodOptions):
    command = "feature-importance"
    common = ("weights", "input", "train", "target", "method", "summary", "plot", "output")
    interactions: bool = declare(Group.METHOD, SWITCH, "Also score pairs of features, by Shapley interactions.", False)


class ExampleImportanceOptions(PlotOptions, ExampleMethodOptions, TrainOptions, InputOptions):
    command, no_flags = "example-importance", (*PARTS, *ANSWERS)
    common = ("weights", "input", "train", "label", "method", "against_itself", "plot")
    input: Any = declare(
        Group.ROWS, DATA, "The rows: a table, texts or images. Examples are found for each, and - is standard input."
    )
    train: Any = declare(Group.ROWS, DATA, "The training rows. The examples are found among them.", required=True)
    against_itself: bool = declare(
        Group.ROWS,
        SWITCH,
        "Look for wrong labels among the training rows. No input is then needed.",
        False,
        only="flag",
        flag="self",
    )


class CounterfactualOptions(ResultOptions, ChangeOptions, TrainOptions, InputOptions):
    command, no_flags = "counterfactual", (*PARTS, *ANSWERS)
    common = ("weights", "input", "train", "rows", "to", "freeze", "only_up")
    target: str | None = declare(
        Group.TARGET,
        Name("TARGET"),
        "The output or class to explain. It is the one that a numeric goal bounds, and sum stands for the sum of a "
        "regressor's outputs.",
    )
    count: int | None = declare(
        Group.METHOD,
        Whole("N", least=1),
        "How many counterfactuals to find for each row. They differ in which features they change.",
        default_text="1; 3 for a printed table with no constraints",
    )
    proof_seconds: float = _proof_seconds(5.0)
    format: str | None = shared.output_format(("table", "csv", "json", "jsonl"))


class CheckOptions(ResultOptions, TrainOptions, InputOptions):
    """A check file takes these options too, and stands in for a config file."""

    command, no_flags = "check", ("config",)
    common = ("weights", "input", "junit", "markdown", "strict")
    format: str | None = shared.output_format(["table", "json", "markdown"])
    junit: Path | None = declare(Group.OUTPUT, FILE, "Also write the verdicts as JUnit XML.", only="flag")
    markdown: Path | None = declare(
        Group.OUTPUT, FILE, "Also write the verdicts as Markdown. That suits a CI job's summary.", only="flag"
    )
    top: int = declare(Group.OUTPUT, TOP, "How many offending rows are listed.", 5, only="flag")
    tolerance: float | None = shared.TOLERANCE
    strict: bool = declare(Group.RUN, SWITCH, "Make any warning fail the run.", False)
    seed: int = shared.SEED


class CompareOptions(PlotOptions, OldOptions, FeatureMethodOptions, TrainOptions, InputOptions):
    command, no_flags = "compare", ("patch", "hold", "text", "context", "layer", "set", *ANSWERS)
    common = ("weights", "input", "old_weights", "old_input", "plot", "output")
    target: str | None = declare(
        Group.TARGET,
        Name("TARGET"),
        "The output or class to explain. By default it is the second of two classes, the one of several that moved "
        "most, or a regressor's first output.",
    )
    method: str | None = declare(
        Group.METHOD,
        Word(["integrated-gradients", "deeplift", "shapley"], "NAME"),
        "The attribution method. Trees and black boxes always get Shapley values.",
        default_text="integrated-gradients; beside trees or black boxes, shapley",
    )
    format: str | None = shared.output_format(("table", "csv", "json", "jsonl", "parquet", "markdown"))
    top: int = shared.top_features(15)


class ReportOptions(OldOptions, ChangeOptions, TrainOptions, InputOptions):
    command = "report"
    common = ("weights", "input", "output", "label", "train", "group_by", "check")
    target: str | None = declare(
        Group.TARGET,
        Name("TARGET"),
        "The output or class to explain. By default it is as in feature-importance, but the first of several "
        "outputs, and an autoencoder's reconstruction error. You may also give sum.",
    )
    versus: str | None = shared.VERSUS
    method: str | None = declare(
        Group.METHOD,
        Word(REPORT_METHODS, "NAME"),
        "The attribution method. Where that would be slow, the ranking uses deeplift and says so.",
        default_text="as in feature-importance",
    )
    baseline: Any = shared.BASELINE
    proof_seconds: float = _proof_seconds(1.0)
    output: Path | None = declare(Group.OUTPUT, FILE, "The HTML file to write.", required=True)
    group_by: str | None = shared.GROUP_BY
    check: Path | None = declare(
        Group.OUTPUT,
        FILE,
        "A check file whose verdicts the report shows. Its rules are judged on this model and these rows.",
    )
    explain: str | None = declare(
        Group.OUTPUT,
        RowList("LIST"),
        "The rows to explain one by one, as in 3,17. By default, the report picks typical rows, the closest call and "
        "the most confident mistake.",
    )
    reasons: int | None = declare(
        Group.OUTPUT, Whole("K", positive=True), "Give each row's K strongest reasons.", default_text="3"
    )
    strict: bool = shared.STRICT
    seed: int = shared.SEED


class DependenceOptions(PlotOptions, InputOptions):
    command, no_flags = "dependence", (*PARTS, *ANSWERS)
    common = ("weights", "input", "feature", "target", "group_by", "plot")
    feature: tuple[str, ...] = declare(Group.TARGET, shared.FEATURES, "A feature to vary.", default_text="all")
    target: str | None = declare(
        Group.TARGET,
        Name("TARGET"),
        "The output or class to explain. By default it is the second of two classes, or else all of them. You may "
        "also give sum.",
    )
    method: str = declare(
        Group.METHOD,
        Word(["pdp", "ale"]),
        "Partial dependence (pdp), or accumulated local effects (ale). The second suits correlated features.",
        "pdp",
    )
    grid: tuple[str, ...] | None = declare(
        Group.METHOD, Values("A,B,C"), "The feature's values to try.", default_text="its levels, or 21 quantiles"
    )
    individual: bool = declare(Group.OUTPUT, SWITCH, "Also give each row's own curve (ICE).", False)
    group_by: str | None = shared.GROUP_BY
    top: int = shared.top_features(15)


class EvaluateOptions(PlotOptions, LossOptions, FeatureMethodOptions, TrainOptions, InputOptions):
    command, no_flags = "evaluate", ANSWERS
    common = ("weights", "input", "train", "label", "method", "plot")
    compare: Any = declare(Group.MODEL, DATA, "A second model, whose scores are correlated with these.")
    units: bool = declare(
        Group.TARGET,
        SWITCH,
        "Measure how alike a layer's units are. They are compared by their attribution maps.",
        False,
    )
    method: Any = declare(
        Group.METHOD, Each(Word(EVALUATED_METHODS, "NAME")), "A method to evaluate.", default_text="all that apply"
    )
    top: int = declare(Group.METHOD, TOP, "How many training rows count as most and least important.", 5)


class ExploreOptions(TrainOptions, InputOptions):
    command, no_flags = "explore", ("patch", "rows", "set", "dtype")
    common = ("weights", "input", "text", "train", "port", "no_browser")
    baseline: Any = shared.BASELINE
    port: int = declare(
        Group.OUTPUT, Whole("N", 0, 65535), "The page's port on this machine.", 0, default_text="any free one"
    )
    no_browser: bool = declare(Group.OUTPUT, SWITCH, "Only print the page's address.", False)
    seed: int = shared.SEED


class PredictOptions(ResultOptions, InputOptions):
    command, no_flags = "predict", (*PARTS, "answer", "answer_column")
    common = ("weights", "input", "text", "rows", "set", "output")


class InspectOptions(ModelOptions):
    command = "inspect"
    common = ("weights", "task", "activation", "format")
    format: str | None = shared.output_format(("table", "json"))
    output: Path | None = shared.OUTPUT


class ConvertOptions(TrainOptions, ReadingOptions):
    command, no_flags = "convert", (*PARTS, "rows", "set", "dtype")
    common = ("weights", "output", "train", "activation")
    output: Path = declare(Group.OUTPUT, FILE, "The YAML file to write.", required=True)


class LoadOptions(TrainOptions, ReadingOptions):
    """These are the keywords of `load_model`, which has no command."""

    example: Any = shared.EXAMPLE
    outputs: tuple[str, ...] = declare(
        Group.MODEL, Each(Name("NAME")), "The names of the classes or outputs, for load_model.", only="keyword"
    )
    recourse: Any = declare(
        Group.CHANGES,
        kinds.PythonValue("a dictionary", Mapping),
        "The model's own constraints on counterfactuals, for load_model. It is a dictionary of freeze, only_up, "
        "only_down, range and cost.",
        only="keyword",
    )
