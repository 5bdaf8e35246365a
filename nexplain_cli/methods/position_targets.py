"""The targets of a head with positions: a class's region, one step, each entity, or an extracted answer."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.head import EXTRACTIVE, PER_STEP, TAGGING, Head
from nexplain_cli.core.model import Model
from nexplain_cli.core.names import find_name
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.words import TextSpan
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.layers.activations import Softmax
from nexplain_cli.engine.layers.rearrange import permute
from nexplain_cli.engine.walks import Trace
from nexplain_cli.errors import InputError, counted, option, quoted
from nexplain_cli.methods.spans import OUTSIDE, entity_type, find_spans
from nexplain_cli.methods.targets import Seed, Target, UnitTarget, keyword
from nexplain_cli.options.commands import FeatureImportanceOptions

TYPICAL_CLASSES = 4  # This many win somewhere in a row.


class AtPositions(UnitTarget):
    """Chooses among one position's outputs as among any, and then spreads each seed over some positions."""

    def __init__(self, head: Head, target: str | int, versus: str | int | None) -> None:
        network, quantity = (head.logit_network, "logit") if head.has_logits else (head.output_network, "output")
        if len(head.classes) > len(head.outputs) and keyword(target, head.classes) == "0":
            target = head.outputs[0]  # The one output is the second class.
        super().__init__(network, head.classes, quantity, target, versus, head if head.has_logits else None)
        self._head, self._one_logit = head, head.is_binary

    def _spread(self, seed: Seed, weights: Array) -> Seed:
        """`weights` are (rows, positions)."""
        vectors = np.empty((len(weights), self.network.output_size), seed.vectors.dtype)
        vectors[:, self._head.cells] = weights[:, :, None] * seed.vectors[:, None]
        return seed._replace(vectors=vectors)


class Regions(AtPositions):
    """A class's mean logit over the positions where it wins, which stay fixed while the input changes."""

    ragged = True

    def __init__(self, head: Head, target: str | int | None, versus: str | int | None) -> None:
        if target is None or keyword(target, head.classes) in ("all", "predicted"):
            target = head.classes[1] if head.is_binary else "all"
        super().__init__(head, target, versus)
        self.quantity, self.count = "region", min(self.count, TYPICAL_CLASSES)
        self.absence = f"{quoted(self.name) if len(self._units) == 1 else 'Each class'} wins nowhere in the row."

    def seeds(self, trace: Trace) -> list[Seed]:
        head, seeds = self._head, []
        logits = head.by_position(trace.output)
        wins = head.winners(logits)
        for unit in [each for each in self._units if wins[..., each].any()] or self._units[:1]:
            areas = wins[..., unit].sum(axis=1)
            weights = (wins[..., unit] / np.maximum(areas, 1)[:, None]).astype(logits.dtype)
            seed = self._seed(np.full(len(logits), unit), np.einsum("rp,rpc->rc", weights, logits))
            seeds.append(self._spread(seed, weights)._replace(present=areas > 0))
        return seeds


class AtStep(AtPositions):
    def __init__(self, head: Head, target: str | int | None, versus: str | int | None, step: int) -> None:
        if target is None and head.has_logits and not head.has_own_sigmoids:
            target, versus = "predicted", "mean" if versus is None else versus
        super().__init__(head, (head.classes[1] if head.is_binary else "all") if target is None else target, versus)
        self.step = step

    def seeds(self, trace: Trace) -> list[Seed]:
        outputs = self._head.by_position(trace.output)
        if not -(count := outputs.shape[1]) <= self.step < count:
            raise InputError(f"{option('step', self.step)} is past a row of {counted(count, 'step')}.", "step")
        (weights := np.zeros(outputs.shape[:2], outputs.dtype))[:, self.step] = 1
        seeds = self.seeds_among(outputs[:, self.step])
        return [self._spread(seed, weights)._replace(positions=self.step) for seed in seeds]


class AtSpans(Target):
    """Each span is explained as a row of its own, in which its words have no part and so always stay."""

    ragged = True
    _head: Head

    @abstractmethod
    def _cells(self, spans: Array) -> Array:
        """Returns the places of the outputs that each span's target reads, as (spans, outputs)."""

    @abstractmethod
    def _seed_at(self, spans: Array, outputs: Array) -> Seed:
        """Returns the seed over those outputs alone."""

    def _wants(self, span: TextSpan) -> bool:
        return True

    def located(self, model: Model, rows: Rows) -> tuple[Rows, tuple[Diagnostic, ...]]:
        every, warnings = find_spans(model, rows)
        wanted = [list(filter(self._wants, spans)) for spans in every]
        has_others = np.array([bool(spans) and not own for spans, own in zip(every, wanted, strict=True)])
        warnings += Diagnostic.about("absent", self.absence, rows.numbers[has_others])
        repeated = rows.take(np.arange(len(rows)).repeat(list(map(len, wanted))))
        return replace(repeated, spans=np.fromiter((span for own in wanted for span in own), object)), warnings

    def at_spans(self, outputs: Array, rows: Rows) -> Array:
        assert rows.spans is not None
        return outputs[..., np.arange(len(rows))[:, None], self._cells(rows.spans)]

    def seeds(self, trace: Trace) -> list[Seed]:
        raise NotImplementedError("Its seeds depend on the rows' spans.")

    def seeds_for(self, rows: Rows, trace: Trace) -> list[Seed]:
        assert rows.spans is not None
        seed, vectors = self._seed_at(rows.spans, self.at_spans(trace.output, rows)), np.zeros_like(trace.output)
        np.put_along_axis(vectors, self._cells(rows.spans), seed.vectors, axis=1)
        names, positions = zip(*((span.name, span.first) for span in rows.spans), strict=True)
        return [seed._replace(names=np.array(names, object), vectors=vectors, positions=np.array(positions))]


class Entities(AtSpans, AtPositions):
    """The logit of an entity's label at its first token, by default minus the mean logit there."""

    def __init__(self, head: Head, target: str | int | None, versus: str | int | None) -> None:
        super().__init__(head, "predicted", "mean" if versus is None and not head.is_binary else versus)
        is_every = target is None or keyword(target, head.classes) in ("all", "predicted")
        types = [name for name in dict.fromkeys(map(entity_type, head.classes)) if name != OUTSIDE]
        self._type = None if is_every else types[find_name("type of entity", str(target), types)]
        self.name = self._type or "entities"
        self.absence = f"The text has no entity of type {quoted(self.name)}."

    def _wants(self, span: TextSpan) -> bool:
        return self._type in (None, span.name)

    def _cells(self, spans: Array) -> Array:
        return self._head.cells[[span.first for span in spans]]

    def _seed_at(self, spans: Array, outputs: Array) -> Seed:
        return self._seed(np.array([span.unit for span in spans]), outputs)


class BestAnswer(AtSpans):
    """The log-probability of the answer's start plus that of its end, each among all the tokens."""

    name, quantity = "best-span", "span"

    def __init__(self, head: Head) -> None:
        self._head, self._count = head, len(head.cells)
        network = head.network if head.class_axis == 0 else head.network.then("ends", permute(head.shape, order=(1, 0)))
        self.network = network.then("log_probabilities", Softmax("log_softmax", (2, self._count)))

    def _cells(self, spans: Array) -> Array:
        return np.array([(span.first, span.last) for span in spans]) % self._count + (0, self._count)

    def _seed_at(self, spans: Array, outputs: Array) -> Seed:
        return self.seed_of(np.ones_like(outputs))


def position_target(model: Model, options: FeatureImportanceOptions) -> Target:
    head, target, versus, step = model.head, options.target, options.versus, options.step
    unfit = ["space", "similar_to", *["target", "versus"] * (model.task == EXTRACTIVE)]
    unfit += ["step"] * (head.has_spans or len(head.grid) > 1)
    if given := [name for name in unfit if getattr(options, name) is not None]:
        raise InputError(f"{option(given[0])} does not go with this {model.task} model. Leave it out.", given[0])
    if head.has_spans:
        return Entities(head, target, versus) if model.task == TAGGING else BestAnswer(head)
    if step is None and model.task != PER_STEP:
        return Regions(head, target, versus)
    return AtStep(head, target, versus, -1 if step is None else step)
