"""What is explained. Every target is the inner product of a seed with some network's output."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nexplain_cli.core.head import Head
from nexplain_cli.core.model import Model
from nexplain_cli.core.names import NameIndex, find_name_or_index, plain
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph
from nexplain_cli.errors import InputError, option, quoted

LABEL_FREE, RECONSTRUCTION = "label-free", "reconstruction-error"


class Seed(NamedTuple):
    """One target for each row of a block."""

    names: Array
    seed: Array
    units: Array | None = None  # which class or output each row's target is
    versus: Array | None = None


class Target(ABC):
    network: Graph
    quantity: str  # what the explained number is, in words
    name: str  # as settings record it
    versus_name: str | None = None
    count = 1  # explanations per row

    @abstractmethod
    def picks(self, outputs: Array, predicted: Array | None) -> list[Seed]:
        """Given the network's outputs at the rows and, for a classifier, their predicted classes."""


class UnitTarget(Target):
    """One unit, every unit or the predicted class; alone, or minus another or their mean."""

    def __init__(
        self,
        network: Graph,
        names: Sequence[str],
        quantity: str,
        target: str | int,
        versus: str | int | None,
        classifies: bool = False,
        other_words: Sequence[str] = (),
    ) -> None:
        self.network, self.quantity = network, quantity
        self._names = np.array(names, object)
        self._one_logit = len(names) > network.output_size
        word = keyword(target, names)
        if word == "predicted" and not classifies:
            raise InputError(
                "the target 'predicted' needs a classifier's output. Name a target, or pass "
                f"{option('task', 'classifier')} if the model outputs logits."
            )
        if word == "predicted":
            self.name, self._units = word, []
        elif word == "all":
            self.name, self._units = word, list(range(len(names)))
        else:
            words = [*other_words, *(["predicted"] if classifies else []), "all"]
            self._units = [find_name_or_index("target", target, names, words)]
            self.name = names[self._units[0]]
        self.count = len(self._units) or 1
        self._rival: int | None = None
        if versus is not None:
            self._set_versus(versus, names)

    def _set_versus(self, versus: str | int, names: Sequence[str]) -> None:
        if len(names) == 1:
            raise InputError(f"{option('versus')} compares two outputs, but there is only one. Leave it out.")
        if keyword(versus, names) == "mean":
            self.versus_name = "mean"
            return
        self._rival = find_name_or_index(option("versus"), versus, names, ["mean"])
        self.versus_name = names[self._rival]
        if self.versus_name == self.name:
            raise InputError(
                f"{option('target')} and {option('versus')} are both {quoted(self.name)}. Name two different ones."
            )

    def picks(self, outputs: Array, predicted: Array | None) -> list[Seed]:
        if not self._units:
            assert predicted is not None
            return [self._pick(predicted, outputs)]
        return [self._pick(np.full(len(outputs), unit), outputs) for unit in self._units]

    def _pick(self, units: Array, outputs: Array) -> Seed:
        if self._one_logit:
            outputs = np.hstack([-outputs, outputs])
        every_row = np.arange(len(outputs))
        seed = np.zeros_like(outputs)
        seed[every_row, units] = 1
        versus = None
        if self._rival is not None:
            # A target compared with itself says nothing: it meets the strongest of the others instead.
            runner_up = np.where(seed == 1, -np.inf, outputs).argmax(axis=1)
            rivals = np.where(units == self._rival, runner_up, self._rival)
            seed[every_row, rivals] = -1
            versus = self._names[rivals]
        elif self.versus_name:
            seed -= 1 / seed.shape[1]
            versus = np.full(len(outputs), "mean", object)
        if self._one_logit:
            # A single logit is already the difference between its two classes.
            seed = (seed[:, 1:] - seed[:, :1]) / (2 if self.versus_name else 1)
        return Seed(self._names[units], seed, units, versus)


def keyword(key: str | int, names: Sequence[str]) -> str | None:
    """The key as a word such as `all`, unless an output has that name."""
    return None if NameIndex(names).matches(str(key)) else plain(str(key))


def target_class(head: Head, target: str | int, words: Sequence[str] = ()) -> int:
    """Its place in `head.classes`. An index counts outputs, and a single logit may have one fewer than classes."""
    names = head.outputs if str(target).strip().isdecimal() else head.classes
    return len(head.classes) - len(names) + find_name_or_index("target", target, names, words)


def output_target(
    model: Model,
    target: str | int,
    versus: str | int | None,
    other_words: Sequence[str] = (),
    probabilities: Graph | None = None,
) -> UnitTarget:
    """Returns a target among the model's outputs: the logits where it has them, unless `probabilities` are given."""
    head, classifies = model.head, model.task == "classifier"
    network, quantity = (head.logit_network, "logit") if head.has_logits else (head.output_network, "output")
    if probabilities is not None:
        network, quantity = probabilities, "probability"
    if len(head.classes) > len(head.outputs):  # the one output is the second class
        target = head.outputs[0] if keyword(target, head.classes) in ("all", "0") else target
    return UnitTarget(network, head.classes, quantity, target, versus, classifies, other_words)
