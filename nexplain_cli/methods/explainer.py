"""What every method that scores features shares: from its options and a block of rows to their Attributions."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.head import LANGUAGE_MODEL, PER_STEP, SEGMENTATION
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.metadata import Metadata
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows, in_blocks
from nexplain_cli.core.segments import Partition, Segmentation
from nexplain_cli.engine.arrays import Array, stacked
from nexplain_cli.engine.graph import Graph, Ref, arithmetic_seconds
from nexplain_cli.engine.walks import Trace
from nexplain_cli.errors import InputError, counted, option
from nexplain_cli.methods.answers.targets import reply_target
from nexplain_cli.methods.assembly import assembled
from nexplain_cli.methods.blocks import SORTED_ROWS, blocks_for, by_size, in_parallel, rows_at_once
from nexplain_cli.methods.cost import Advance, Meter, no_advance, refuse_if_too_long, typical_row
from nexplain_cli.methods.defaults import default_target
from nexplain_cli.methods.features.baselines import Baselines
from nexplain_cli.methods.position_targets import position_target
from nexplain_cli.methods.taps import LayerTap
from nexplain_cli.methods.targets import Likeness, Target, at_positions, feature_target
from nexplain_cli.options.commands import FeatureImportanceOptions
from nexplain_cli.options.methods import AttributionOptions

SECONDS_PER_BLOCK = 0.5  # This keeps results flowing.
EVERY_ROW = range(sys.maxsize)
SECONDS_SHARED, MOST_SHARED = 0.04, 8
# However few its rows, a block takes the interpreter as long for each layer as this many values take.
VALUES_PER_LAYER = 16_000


class References(NamedTuple):
    """The rows that options name. The functions are called only if the method needs them."""

    baselines: Callable[[bool], Baselines] | None = None  # It is told whether the default is zero.
    all_rows: Callable[[], RowStore] | None = None
    similar_to: Rows | Array | None = None
    has_labels: bool = False
    is_averaged: bool = False  # The scores serve for means over many rows.


class Block(NamedTuple):
    """Rows of one length, to be scored."""

    rows: Rows
    trace: Trace  # From the tap on, if there is one.
    seeds: Array  # (seeds, rows, outputs)
    segmentations: list[Segmentation] | None  # None where the scores are for features or a layer's units.
    meter: Meter


class Scored(NamedTuple):
    """A block's result. Rows that have fewer parts than the others end in zeros."""

    scores: Array  # (seeds, rows, features)
    errors: Array | None = None  # As the scores.
    bases: Array | None = None  # (seeds, rows); zero by default.
    values: Array | None = None  # (seeds, rows), where they are not the target's own.
    drops: Array | None = None  # As the scores: how far the target falls when each part alone is deleted.
    interactions: Array | None = None  # (seeds, rows, features, features)
    interaction_errors: Array | None = None
    integral_errors: Array | None = None  # For each row, relative to its scores; 0 where the integral is exact.
    traces: Array | None = None  # For each row, a list of LayerTrace.
    warnings: tuple[Diagnostic, ...] = ()


class Explainer(ABC):
    """A method, set up for one model and one request. A subclass declares its facts, and gives `score`."""

    name: ClassVar[str]
    options: ClassVar[Collection[str]] = ()  # Which of "seed" and "interactions" it takes.
    needs: ClassVar[Collection[str]] = ()  # Which of "layers" and "baseline" it cannot do without.
    complete: ClassVar[bool] = False  # The base and the scores add up to the value.
    pooled: ClassVar[bool] = False  # Only the mean over all rows has a meaning.
    baselines: Baselines | None = None
    notes: tuple[str, ...] = ()  # These tell a reader what the scores mean.
    shown: Container[int] = ()  # The numbers of the rows that are shown in full, whose leading parts are also deleted.

    def __init__(self, model: Model, request: AttributionOptions, references: References) -> None:
        self.model, self.given, self.references = model, request, references
        self.whole = model  # It keeps the models of every length, which the resized explainers share.
        self.request = request = FeatureImportanceOptions.of(request)
        self._check_request()
        self.tolerance = model.default_tolerance if request.tolerance is None else request.tolerance
        self._default = default_target(model, self.name, request.reasons is not None)
        self.target, self.layer = self._target(model)
        if isinstance(self.target, Likeness):  # The other row need not run again for each length.
            self.references = references._replace(similar_to=self.target.fixed)
        self.tap = None if request.at is None else LayerTap.at(model, self.target.network, request.at)
        self.scored_network = self.tap.after if self.tap else self.target.network

    def _target(self, model: Model) -> tuple[Target, str | None]:
        if model.task == LANGUAGE_MODEL:
            return reply_target(model, self.request, self.name), None
        if at_positions(model, self.request):
            return position_target(model, self.request), model.network.stages[-1].name
        return feature_target(model, self.request, self.references.similar_to, self._default)

    def _check_request(self) -> None:
        request = self.request
        for purpose, needs_layers in (
            (self.name, "layers" in self.needs),
            (option("layer"), request.layer is not None),
            (option("at"), request.at is not None),
            (option("space", "logit"), request.space == "logit" and not self.model.gives_margin),
        ):
            if needs_layers:
                self.model.require_layers(purpose)
        if request.step is not None and self.model.task != LANGUAGE_MODEL and not at_positions(self.model, request):
            raise InputError(
                f"{option('step')} needs an output at each step. If the model has one, give "
                f"{option('task', PER_STEP)}, or {option('task', SEGMENTATION)} for classes.",
                "step",
            )
        has_parts = self.model.medium.parts and request.at is None
        if request.interactions and ("interactions" not in self.options or has_parts):
            raise InputError(
                f"{option('interactions')} goes with {option('method', 'shapley')}, on features and not on parts.",
                "interactions",
            )

    @abstractmethod
    def score(self, block: Block) -> Scored: ...

    def cost(self, partition: Partition) -> float:
        """Returns the seconds of arithmetic for one row that is divided so; by default, a pass and a walk per seed."""
        return (1 + self.target.count) * self.target.network.seconds_per_row

    def settings(self) -> dict[str, Any]:
        """Returns what a result records, besides its target and its model."""
        quantity = self.target.quantity
        space = quantity if quantity in ("logit", "probability") else None
        return {"layer": self.layer, "space": space, **self.place_settings()}

    def unused_options(self) -> list[str]:
        """Returns the names of the given options that make no difference to this method."""
        settings = self.metadata.settings
        used = {"baseline": "baseline" in settings, "samples": "seed" in self.options or settings.get("samples")}
        return [name for name, is_used in used.items() if not is_used and getattr(self.request, name) is not None]

    def place_settings(self) -> dict[str, Any]:
        """Returns the settings that say where the scores lie, unless that is on a table's features."""
        return {"at": self.tap.name} if self.tap else {"parts": parts} if (parts := self.model.medium.parts) else {}

    def traced_network(self) -> Graph:
        """Returns the target's network, or the same function in a quicker form."""
        return self.target.network

    def values_read(self) -> Collection[Ref] | None:
        """Returns the values that `score` reads in its trace besides the inputs and the output, or None for all."""
        return None

    def path_starts(self) -> Array:
        """Returns some of the points that the scores are measured from, as (points, inputs)."""
        return np.zeros((1, self.scored_network.input_size), self.model.dtype)

    def segmentations(self, rows: Rows) -> list[Segmentation] | None:
        return self.model.medium.segmentations(rows) if self.model.medium.parts and not self.tap else None

    def block_size(self) -> int:
        """Returns few enough rows to share among the cores, unless a row is quick or a pass is dear in itself."""
        shared = max(MOST_SHARED, blocks_for(self.target.network), int(SECONDS_SHARED / self.seconds_per_row))
        return max(1, min(self.rows_that_fit(), shared, int(SECONDS_PER_BLOCK / self.seconds_per_row)))

    def rows_that_fit(self, fewest_blocks: int = 1) -> int:
        network = self.target.network
        per_row = self.target.count * (self.model.network.input_size + network.output_size)
        return rows_at_once(network, per_row, fewest_blocks)

    def gathered(self, block: Block, scores: Array) -> Array:
        """Returns scores of (rows, inputs), summed by feature or by each row's own parts."""
        if block.segmentations is None:
            return self.partition.gather(scores)
        if self.model.medium.shares_parts:
            return block.segmentations[0].partition.gather(scores)
        own = zip(block.segmentations, scores, strict=True)
        return stacked([segmentation.partition.gather(row[None]) for segmentation, row in own])

    @cached_property
    def metadata(self) -> Metadata:
        model, target = self.model, self.target
        settings = {"task": model.task, "target": target.name, "versus": target.versus_name, **self.settings()}
        settings |= {"similarity": target.similarity} if isinstance(target, Likeness) else {}
        settings |= {} if target.step is None else {"step": target.step}
        return Metadata(
            command="contrib" if self.name == "contrib" else "feature-importance",
            method="nexplainer" if self.name == "contrib" else self.name,
            task=model.task,
            settings={**settings, **model.settings},
            schema=self.tap.schema if self.tap else model.schema,
            quantity=target.quantity,
            complete=self.complete,
            tolerance=self.tolerance,
            notes=self.notes,
            pooled=self.pooled,
            ragged=target.ragged,
            classes=model.head.two_classes,
            own_sigmoids=model.head.has_own_sigmoids,
        )

    @cached_property
    def partition(self) -> Partition:
        """What gets the scores. Where each row has its own parts, this has only their typical number."""
        return self.tap.partition if self.tap else self.model.medium.typical_partition

    @cached_property
    def seconds_per_row(self) -> float:
        return self.cost(self.partition)

    def seconds_for(self, first_rows: Callable[[], Rows]) -> float:
        """Returns the seconds for a row that is typical of these in length and parts, with its share of a block's."""
        sized, partition = self, self.partition
        if self.model.rows_differ:
            row = typical_row(self.model, first_rows())
            sized = self if self.model.resize is None else self.resized(next(self.model.by_size(row))[1])
            partition = own[0].partition if (own := sized.segmentations(row)) else sized.partition
        per_block = arithmetic_seconds(0, VALUES_PER_LAYER * len(sized.target.network.order))
        share = 1 / sized.block_size()
        if self.model.resize and share < 1:  # Only rows of one length share a block.
            lengths = np.asarray(self.model.medium.sizes(first_rows().take(slice(SORTED_ROWS))))
            share = max(share, len(np.unique(lengths)) / len(lengths))
        return sized.cost(partition) + per_block * share

    def refuse_if_too_costly(self, count: int | None, first_rows: Callable[[], Rows] | None = None) -> None:
        """Refuses to explain `count` rows, which begin with `first_rows`, if that would take too long."""
        work = f"{self.name} on about {counted(count or 1, 'row')}"
        cheaper = f"Use fewer {option('rows')}" + (f" or {option('samples')}" if "seed" in self.options else "")
        if self.baselines is not None:
            work += f" against {counted(len(self.baselines), 'baseline')}"
            cheaper += f", fewer baseline rows, or {option('method', 'deeplift')}"
        elif self.model.medium.deletes and "baseline" in self.needs and not self.model.is_black_box:
            cheaper += ", shorter texts, or contrib"
        seconds = self.seconds_per_row if first_rows is None else self.seconds_for(first_rows)
        refuse_if_too_long((count or 1) * seconds, work, f"{cheaper}.")

    def resized(self, model: Model) -> Self:
        """Returns the same method, for the model at another length."""
        request = self.given.of(self.given, at=self.tap.name if self.tap else self.given.at)
        resized = type(self)(model, request, self.references)
        resized.metadata, resized.whole, resized.shown = self.metadata, self.whole, self.shown
        return resized

    def target_at(self, sized: Model) -> Target:
        """Returns the target for the model at any length."""
        return self.target if sized is self.model else self._target(sized)[0]

    def outputs_of(self, rows: Rows, size: int, meter: Meter | None = None) -> Array:
        """Returns the outputs of the target's network as (rows, size), for rows of any lengths, batched by length."""
        if (own := self.target.outputs_of(rows, meter)) is not None:
            return own

        def work_for(sized: Model) -> tuple[Callable[[Rows], Array], int]:
            target = self.target_at(sized)
            return partial(run, sized, target), rows_at_once(target.network)

        def run(sized: Model, target: Target, alike: Rows) -> Array:
            outputs = target.at_spans(sized.run(target.network, alike, keep=()).output, alike)
            if outputs.shape[1] != size:
                raise InputError(
                    f"the target grows with a text's length, so words cannot be deleted. Use a later "
                    f"{option('layer')}, or {option('baseline', 'mask')}."
                )
            if meter:
                meter.advance(len(alike) / len(rows))
            return outputs

        outputs, order = by_size(self.whole, rows, work_for)
        return np.concatenate(outputs)[order]

    def stream(self, blocks: Iterable[Rows], advance: Advance = no_advance) -> Iterator[Attributions]:
        """Yields the explanations in order. `advance` is told of the rows done, from any thread."""
        explain = partial(self.explain, advance=advance)
        if self.target.is_by_row:
            return in_parallel(explain, in_blocks(blocks, 1))
        if self.model.resize is not None and self.block_size() > 1:
            return map(explain, in_blocks(blocks, SORTED_ROWS))
        return in_parallel(explain, in_blocks(blocks, self.block_size()))

    def explain(self, rows: Rows, advance: Advance = no_advance) -> Attributions:
        if self.target.is_by_row:
            own = ((self.resized(self.sized_for(self.target.model_for(row), row)), row) for row in rows.split(1))
            return Attributions.join([explainer._explain_alike(advance, row)[0] for explainer, row in own])
        located, warnings = self.target.located(self.model, rows)
        if not len(located):
            advance(len(rows))
            return replace(Attributions.empty(self.metadata, located.ids), warnings=warnings)
        found = self._explain_by_size(located, lambda done: advance(done * len(rows) / len(located)))
        return replace(found, warnings=(*found.warnings, *warnings)) if warnings else found

    def _explain_by_size(self, rows: Rows, advance: Advance) -> Attributions:
        if self.model.resize is None:
            return self._explain_alike(advance, rows)[0]

        def work_for(sized: Model) -> tuple[Callable[[Rows], tuple[Attributions, Array]], int]:
            explainer = self.resized(sized)
            return partial(explainer._explain_alike, advance), explainer.block_size()

        results, order = by_size(self.model, rows, work_for)
        blocks, counts = zip(*results, strict=True)
        owners = np.argsort(order).repeat(np.concatenate(counts))
        return Attributions.join(blocks).take(np.argsort(owners, kind="stable"))

    @cached_property
    def _kept(self) -> frozenset[Ref] | None:
        if (read := self.values_read()) is None:
            return None
        logits = [self.model.head.logit_network.output] if self.model.head.has_logits else []
        return frozenset((*read, *logits, *(self.tap.after.inputs.values() if self.tap else ())))

    def sized_for(self, model: Model, row: Rows) -> Model:
        """Returns one row's own model at the length that the method needs."""
        return next(model.by_size(row))[1]

    def traced(self, rows: Rows) -> Trace:
        return self.model.run(self.traced_network(), rows, self._kept)

    def _explain_alike(self, advance: Advance, rows: Rows) -> tuple[Attributions, Array]:
        """Returns the explanations of rows that have the model's length, and how many each row has."""
        trace = self.traced(rows)
        with np.errstate(all="ignore"):
            seeds = self.target.seeds_for(rows, trace)
            vectors, meter = np.stack([seed.vectors for seed in seeds]), Meter(advance, len(rows))
            block = Block(rows, self.tap.inside(trace) if self.tap else trace, vectors, self.segmentations(rows), meter)
            explained = assembled(self, block, trace, seeds, self.score(block))
        meter.finish()
        present = np.stack([np.full(len(rows), True if seed.present is None else seed.present) for seed in seeds], 1)
        if not present.all():
            absent = Diagnostic.about("absent", self.target.absence, rows.numbers[~present.any(axis=1)])
            explained = replace(explained.take(present.ravel()), warnings=(*explained.warnings, *absent))
        return explained, present.sum(axis=1)
