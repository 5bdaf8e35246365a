"""The options that say what is explained, and how."""

from typing import Any, Literal

from nexplain_cli import limits
from nexplain_cli.choices import EXAMPLE_METHODS, FEATURE_METHODS
from nexplain_cli.options import kinds, shared
from nexplain_cli.options.inputs import InputOptions
from nexplain_cli.options.kinds import DATA, SWITCH, Each, Name, Number, Whole, Word
from nexplain_cli.options.schema import Group, Options, declare
from nexplain_cli.options.shared import PlotOptions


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
    versus: str | None = shared.VERSUS
    bias: str = declare(
        Group.METHOD,
        Word(["separate", "absorb"]),
        "Whether biases stay separate or are absorbed by the inputs. With separate they count towards the base. With "
        "absorb they are shared among the inputs, as in the paper's Algorithm 1.",
        "separate",
    )
    tolerance: float | None = shared.TOLERANCE
    seed: int = shared.SEED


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
    versus: str | None = shared.VERSUS
    space: str | None = declare(
        Group.TARGET,
        Word(["logit", "probability"]),
        "Whether to explain a classifier's logit or probability.",
        default_text="logit",
    )
    layer: str | None = shared.LAYER
    method: str | None = declare(
        Group.METHOD,
        Word(FEATURE_METHODS, "NAME"),
        "The attribution method.",
        default_text="integrated-gradients; for text, trees and black boxes, shapley; for images, cam",
    )
    baseline: Any = shared.BASELINE
    samples: int | None = declare(
        Group.METHOD,
        Whole("N", 2, limits.SAMPLES),
        "How many samples a method draws. More take longer and give smaller errors. For integrated-gradients, it "
        "limits the points on the path. By default, the method and the model's size decide.",
    )
    tolerance: float | None = shared.TOLERANCE
    seed: int = shared.SEED


class AttributionOptions(PlotOptions, InputOptions):
    """What `contrib` and `feature-importance` share."""

    similar_to: Any = shared.SIMILAR_TO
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
    group_by: str | None = shared.GROUP_BY
    reasons: int | None = declare(
        Group.OUTPUT,
        Whole("K", positive=True),
        "Give each row's K strongest reasons. They are the features that most raise its predicted class, or the "
        "target if you name one.",
    )
    top: int | None = shared.top_features(None)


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
        default_text="0.01; for margin or a model that may have memorised its rows, auto",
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
        "The model at another point of training. It may be bare weights. The method tracin sums over checkpoints, "
        "while influence and margin average. The model itself counts only if you list it too.",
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
    layer: str | None = shared.LAYER
    neighbors: int | None = declare(
        Group.METHOD, Whole("K", positive=True), "How many neighbours knn weighs.", default_text="5"
    )
    kernel: str | None = declare(
        Group.METHOD,
        Word(["inverse-square", "rbf", "cosine"]),
        "How knn weighs a neighbour. At a distance d, inverse-square gives 1/d² and rbf gives exp(-d²/2σ²), where σ is "
        "the bandwidth. With cosine, a negative cosine counts as 0.",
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
    seed: int = shared.SEED


class RecourseOptions(Options):
    """What a counterfactual may change. A model may declare the same, under `recourse`."""

    freeze: tuple[str, ...] = declare(Group.CHANGES, shared.FEATURES, "A feature or group that must not change.")
    only_up: tuple[str, ...] = declare(Group.CHANGES, shared.FEATURES, "A feature that may only rise.")
    only_down: tuple[str, ...] = declare(Group.CHANGES, shared.FEATURES, "A feature that may only fall.")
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
