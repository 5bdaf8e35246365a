"""`counterfactual`: the least change that reaches a class or a value."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from nexplain_cli.api.context.calls import Keywords, call
from nexplain_cli.api.context.context import Context
from nexplain_cli.api.context.input import Input
from nexplain_cli.api.context.models import ModelLike
from nexplain_cli.api.results import decisions as public
from nexplain_cli.api.results.result import delivered
from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.results.counterfactuals import Counterfactuals, RowAnswers
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.errors import InputError, located, option, quoted
from nexplain_cli.methods.decisions.counterfactuals.finder import PROOF_SECONDS, CounterfactualFinder
from nexplain_cli.methods.decisions.counterfactuals.goals import goal_of
from nexplain_cli.methods.decisions.counterfactuals.levers import Constraints, refuse_other_media
from nexplain_cli.methods.decisions.counterfactuals.proof import OUT_OF_TIME
from nexplain_cli.readers.tables.numbers import NumberReader

RECORDED = ("to", "target", "freeze", "only_up", "only_down", "range", "max_changes", "count")


def counterfactual(
    model: ModelLike,
    data: Any,
    *,
    to: str | int | None = None,
    target: str | int | None = None,
    freeze: str | Sequence[str] = (),
    only_up: str | Sequence[str] = (),
    only_down: str | Sequence[str] = (),
    range: Mapping[str, tuple[float | None, float | None]] | str | Sequence[str] = (),
    max_changes: int | None = None,
    count: int = 1,
    train: Any = None,
    proof_seconds: float | None = None,
    **shared: Unpack[Keywords],
) -> public.Counterfactuals:
    """Find each row's least change that reaches `to`: a class, or a value such as ">=0.8" on `target`."""
    with call(
        shared, weights=model, input=data, to=to, target=target, freeze=freeze, only_up=only_up, only_down=only_down,
        range=range, max_changes=max_changes, count=count, train=train, proof_seconds=proof_seconds,
    ) as context:  # fmt: skip
        run = Seeking(context)
        explanations = tuple(each for block in run.stream() for each in block)
        return delivered(public.Counterfactuals, Counterfactuals(explanations, run.settings(), run.warnings), context)


class Seeking:
    def __init__(self, context: Context) -> None:
        context.open_model()
        refuse_other_media(context.model.schema)
        self._context, self._source = context, Input(context)
        reference = self._source.all_rows() if context.options["train"] is None else context.training_rows()
        self._finder = counterfactual_finder_for(context, reference, context.options)

    def stream(self) -> Iterator[list[RowAnswers]]:
        done, expected, has_told = 0, self._source.expected_rows(), False
        for block in self._finder.stream(self._source.blocks()):
            self._context.progress("rows", done := done + len(block), expected)
            if not has_told and (has_told := any(row.proof == OUT_OF_TIME for row in block)):
                self._context.notify(
                    f"A proof ran out of time. Raise {option('proof_seconds')}, or give 0 to skip the wait."
                )
            yield block

    @property
    def warnings(self) -> tuple[Diagnostic, ...]:
        return self._finder.warnings

    def settings(self) -> dict[str, Any]:
        context = self._context
        given = {key: context.options[key] for key in RECORDED if context.options[key] not in (None, ())}
        return {**given, "proof_seconds": self._finder.proof_seconds, **context.model.settings, **context.digests()}


def counterfactual_finder_for(context: Context, reference: RowStore, given: Mapping[str, Any]) -> CounterfactualFinder:
    """`given` holds options, as a context does."""
    refuse_other_media((model := context.model).schema)
    ranges = [_range(text, given["decimal"]) for text in given["range"]]
    constraints = Constraints(given["freeze"], given["only_up"], given["only_down"], ranges, given["max_changes"])
    goal, values = goal_of(model.head, given["to"], given["target"]), np.vstack([rows.values for rows in reference])
    seconds = PROOF_SECONDS if given["proof_seconds"] is None else given["proof_seconds"]
    return CounterfactualFinder(model, values, goal, constraints, given["count"], seconds, given["train"] is not None)


def _range(text: str, decimal: str | None) -> tuple[str, float, float]:
    name, equals, ends = text.rpartition("=")
    low, colon, high = ends.partition(":")
    with located(f"{option('range')} {quoted(text)}"):
        if not (equals and colon and (low + high).strip()):
            raise InputError("expected NAME=LOW:HIGH, as in age=18:65. One end may be left out.")
        numbers = NumberReader(decimal if "," in ends else None)
        floor, ceiling = (
            -math.inf if low.strip() in ("", "-inf") else numbers.read(low),
            math.inf if high.strip() in ("", "inf") else numbers.read(high),
        )
        if not (floor < math.inf and ceiling > -math.inf):
            raise InputError("each end must be a number, as in age=18:65.")
        return name, floor, ceiling
