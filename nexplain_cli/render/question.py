"""What a result explains and what it is compared with, in the words and colours that every view shares."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from nexplain_cli.core.head import EXTRACTIVE, LANGUAGE_MODEL
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.dependence import Curve, Dependence
from nexplain_cli.core.results.metadata import Metadata
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.errors import counted, quoted
from nexplain_cli.render.text import row_title, shortened

LONGEST_NAME = 60
EACH_ROWS_OWN = ("other class", "predicted class")
EACH = {
    "answer": "each sentence of the answer",
    "entities": "each entity's type",
    "all": "each class",
    "best-span": "",
}  # By its name, a ragged target's words for all its explanations.
SUBJECTS = {
    "output": "output {target}",
    "logarithm": "logarithm of {target}",
    "raw margin": "raw margin of {target}",
    "logit": "logit of {target}",
    "log-odds": "log-odds of {target}",
    "probability": "probability of {target}",
    "log-probability": "log-probability of {target}",
    "margin": "margin of {target} over other tokens",
    "region": "mean logit of {target}",
    "span": "log-probability of the answer {target}",
    "unit": "unit {target} of layer {layer}",
    "label-free": "representation f(x){at_layer}, label-free",
    "likeness": "likeness to {similar_to}{at_layer}",
    "cosine": "cosine similarity to {similar_to}{at_layer}",
    "-distance": "negative {similarity} distance to {similar_to}{at_layer}",
    "error": "reconstruction error",
    "loss": "loss against the labels",
}
WORDS = {"region": "mean logit", "span": "log-probability"}
CURVE_METHODS = {"pdp": "Partial dependence", "ale": "Accumulated local effects"}
CURVE_MEANINGS = {
    "pdp": "Mean {}, with one feature set to each value",
    "ale": "How far the {} lies from its mean, adding up each row's change across its own bin",
}


class Question(NamedTuple):
    subject: str  # the number that the scores add up to, as in "log-odds of accept"
    quantity: str  # the same in a word
    comparison: str
    ends: tuple[str, ...]  # the classes that low and high scores speak for, if any
    side: int  # a score times this is orange above 0 and blue below; scores without a direction have 0
    cut: float | None = None  # the subject's value at which the decision changes, where a threshold is set

    def __str__(self) -> str:
        return self.subject[0].upper() + self.subject[1:] + (f", {self.comparison}" if self.comparison else "")


def question(metadata: Metadata, target: str, versus: str | None) -> Question:
    """Words the question behind scores of `target`, less `versus`."""
    classes, settings, quantity = two_classes(metadata), metadata.settings, metadata.quantity
    side = 0 if metadata.method == "saliency" else class_side(classes, target)
    rival = None if versus in (None, "mean") else shortened(str(versus), LONGEST_NAME)
    less = f" minus {rival}" if rival else f" minus the mean{' logit' * (quantity == 'logit')}" if versus else ""
    where = " where it wins" if quantity == "region" else _at_step(settings.get("step"))
    is_duel = bool(rival) and settings["task"] == "classifier" and quantity != "unit"
    if quantity == "logit" and (is_duel or (metadata.own_sigmoids and not versus)):
        quantity, less = "log-odds", f" against {rival}" if rival and not metadata.classes else ""
    ends: tuple[str, ...] = (rival, target) if rival and is_duel and side else ()
    # One logit of two says nothing about the other class.
    if classes and (quantity != "logit" or versus):
        ends = classes[::side] if target in classes else EACH_ROWS_OWN
    layer, similarity = settings.get("layer"), settings.get("similarity", "dot")
    if similarity != "dot":
        quantity = "cosine" if similarity == "cosine" else "-distance"
    named = shortened(target, LONGEST_NAME)
    is_written = metadata.task in (LANGUAGE_MODEL, EXTRACTIVE) and metadata.ragged and target not in EACH.values()
    subject = SUBJECTS[quantity].format(
        target=f'"{named}"' if is_written else named,
        layer=layer,
        at_layer=f" at layer {layer}" if layer else "",
        similar_to=quoted(settings["similar_to"]) if "similar_to" in settings else "the other row",
        similarity=similarity,
    )
    word = "|f(x)|^2" if quantity == "label-free" else "difference" if less and quantity != "log-odds" else quantity
    is_decisive = (target in classes or metadata.task == "multilabel") and not less
    cut = _cut(settings.get("threshold"), quantity, side) if is_decisive else None
    subject = subject.rstrip() + (where + less if quantity == "region" else less + where)
    return Question(subject, WORDS.get(word, word), _comparison(metadata), ends, side, cut)


def _cut(threshold: float | None, quantity: str, side: int) -> float | None:
    """Returns the threshold in the units of a class's log-odds or probability. `side` is -1 for the first of two."""
    if threshold is None or quantity not in ("log-odds", "probability"):
        return None
    own = 1 - threshold if side < 0 else threshold
    return own if quantity == "probability" else math.log(own / (1 - own))


def decision_rule(threshold: float, task: str, classes: Sequence[str]) -> str:
    subject = "each label" if task == "multilabel" else shortened(classes[-1], 30) if classes else "the second class"
    return f"{subject} is predicted from a probability of {threshold:g}"


def _at_step(step: int | None) -> str:
    return "" if step is None else " at the last step" if step == -1 else f" at step {step}"


def row_question(rows: Attributions, index: int = 0) -> Question:
    return question(rows.metadata, str(rows.targets[index]), None if rows.versus is None else rows.versus[index])


def overall_question(result: Attributions | Totals, target: str | None = None) -> Question:
    """Words the question of many rows, or of one of their targets."""
    metadata, versus = result.metadata, result.metadata.settings.get("versus")
    if metadata.ragged:
        own = metadata.settings["target"]
        return question(metadata, EACH.get(own, own), versus)
    first, *others = dict.fromkeys([target] if target else result.targets)
    if others or (isinstance(result, Totals) and result.mixed):
        first = "each row's predicted class" if metadata.settings["target"] == "predicted" else "each class"
        first = "each output" if metadata.quantity in ("logarithm", "raw margin") else first
        first = f"by {metadata.quantity}" if metadata.quantity in ("output", "unit") else first
    return question(metadata, first, "its strongest rival" if first == versus != "mean" else versus)


def two_classes(metadata: Metadata) -> tuple[str, ...]:
    """Returns the classes of blue and of orange, where the scores speak for one or the other."""
    is_directed = metadata.quantity in ("logit", "probability") and metadata.method != "saliency"
    return metadata.classes if is_directed else ()


def class_side(classes: tuple[str, ...], target: str) -> int:
    """Returns -1 for the first of two classes, whose colour is blue whichever class is explained."""
    return -1 if target in classes[:1] else 1


def _comparison(metadata: Metadata) -> str:
    settings = metadata.settings
    if "compared_with" in settings and metadata.traces_sources:
        return "compared with no context"
    if "compared_with" in settings:
        return f"compared with {settings['compared_with']}"
    if metadata.by_head:
        return "split by head and MLP"
    if metadata.method == "cam" or (metadata.command == "contrib" and "grid" in settings):
        return "split by region"
    if metadata.command == "contrib":
        inputs = "units" if "at" in settings else "embeddings" if metadata.schema.open_vocabulary else None
        return f"counted from {inputs} of zero" if inputs else "counted from inputs of zero after any scaler"
    # Older saved results have only the baseline's name, and have it even where it is not used.
    is_used = "baseline" in settings and metadata.method not in ("saliency", "input-x-gradient")
    return f"compared with the {settings['baseline']} baseline" if is_used else ""


def explained(row: Attributions) -> str:
    """Words what one row's scores add up to, with its class's probability."""
    text = f"the {row_question(row).subject}"
    if row.spans is not None:
        is_answer, words = row.metadata.quantity == "span", quoted(row.spans[0]["text"])
        text += f" (probability {math.exp(row.values[0]):.4g})" if is_answer else f" at {words}"
    if row.metadata.quantity == "label-free" and row.metadata.schema.open_vocabulary:
        text += ": its dot product with the whole text's"
    if row.probabilities is not None and row.metadata.quantity == "logit":
        text += f" (probability {row.probabilities[0]:.4g})"
    return text


def title_of(row: Attributions, with_prediction: bool = False) -> str:
    title = row_title(row.rows[0], None if row.ids is None else row.ids[0])
    return f"{title}, predicted {row.predictions[0][:30]}" if with_prediction and row.predictions is not None else title


def how(metadata: Metadata) -> str:
    """Names the method, with the choices that change its scores."""
    settings = metadata.settings
    text = f"Method: {'contributions' if metadata.command == 'contrib' else metadata.method}"
    text += f", for the units of layer {settings['at']}" if metadata.by_unit else ""
    if not metadata.by_head:
        text += f", holding {quoted(held)}" if (held := settings.get("hold", "none")) != "none" else ""
        text += ", scoring each span's context, since its own words stay" * metadata.has_spans
    text += ", with the biases absorbed" * (settings.get("bias") == "absorb")
    if "black_box" in settings:
        text += ", exact from the trees" if "from_trees" in settings else ", from the model's outputs alone"
    if "threshold" in settings:
        text += f"; {decision_rule(settings['threshold'], metadata.task, metadata.classes)}"
    return text


def approximate(integral_error: float) -> str:
    size = f"{float(f'{100 * integral_error:.2g}'):g}%" if integral_error >= 0.0001 else "under 0.01%"
    return f"The integral is approximate: its estimated error is {size} of the scores."


def curves_question(result: Dependence) -> Question:
    (target, *others), classes = dict.fromkeys(curve.target for curve in result.curves), result.classes
    name = (
        ("each class" if result.quantity == "probability" else "by output")
        if others
        else shortened(target, LONGEST_NAME)
    )
    subject, side = SUBJECTS[result.quantity].format(target=name), class_side(classes, target)
    cut = None if others and classes else _cut(result.settings.get("threshold"), result.quantity, side)
    return Question(subject, result.quantity, "", () if others else classes[::side], side, cut)


def method_of(result: Dependence) -> str:
    return f"{CURVE_METHODS[result.method]} over {counted(result.settings['rows'], 'row')}"


def curve_name(curve: Curve, result: Dependence) -> str:
    one_target = all(other.target == curve.target for other in result.curves)
    return curve.target if curve.group is None else curve.group if one_target else f"{curve.target}, {curve.group}"
