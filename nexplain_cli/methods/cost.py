"""The limit on hours, which is judged by a count of arithmetic, and the progress of work that is within it.

Every figure in seconds comes from `arithmetic_seconds`, and so is the same on every machine and every run.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from time import monotonic
from typing import TypeVar

import numpy as np

from nexplain_cli import limits
from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.errors import InputError, counted, option
from nexplain_cli.methods.blocks import sharing_cores

Item = TypeVar("Item")
# It is called with the name of a stage, how much of it is done, and how much there is.
Progress = Callable[[str, float, int | None], None]
# It is called with how much more has been done.
Advance = Callable[[float], None]
MEASURED_ROWS = 64
SETTLING_SECONDS = 10  # A black box runs for this long before its pace is believed.


def no_progress(stage: str, done: float, total: int | None) -> None:
    pass


def no_advance(amount: float) -> None:
    pass


def typical_row(model: Model, rows: Rows) -> Rows:
    """Returns one of the rows, of about their mean length."""
    rows = rows.take(slice(None, None, -(-len(rows) // MEASURED_ROWS)))
    sizes = model.medium.sizes(rows)
    return rows.take(np.array([0 if sizes is None else abs(sizes - sizes.mean()).argmin()]))


def at_typical_size(model: Model, rows: Rows) -> Model:
    """Returns the model for about the rows' mean length."""
    return next(model.by_size(typical_row(model, rows)))[1]


def refuse_if_too_long(seconds: float, work: str, cheaper: str) -> None:
    """Refuses work whose arithmetic, shared among the cores, would pass the limit. `cheaper` says what to try."""
    if seconds > 3600 * limits.ESTIMATED_HOURS:
        with sharing_cores() as cores:
            _refuse_past_limit(seconds / cores, work, cheaper)


def refuse_hopeless_passes(model: Model, first: Rows, count: int, passes: int, command: str) -> None:
    """Refuses a command that would run the model `passes` times on each of `count` rows, which begin with `first`."""
    seconds = passes * count * at_typical_size(model, first).network.seconds_per_row
    refuse_if_too_long(seconds, f"{command} on about {counted(count, 'row')}", f"Use fewer {option('rows')}.")


def _refuse_past_limit(seconds: float, work: str, cheaper: str) -> None:
    if seconds > 3600 * limits.ESTIMATED_HOURS:
        raise InputError(
            f"{work} would take about {seconds / 3600:,.0f} hours, and the limit is {limits.ESTIMATED_HOURS}. {cheaper}"
        )


class RowCounter:
    """An `Advance` that adds up rows, or fractions of one, from any thread, and reports them as a stage's progress.

    A black box has no arithmetic to count, so its run is stopped here once the time left passes the limit.
    """

    def __init__(self, model: Model, progress: Progress, stage: str, total: int | None) -> None:
        self._progress, self._stage, self._total = progress, stage, total
        self._is_black_box, self._started = model.is_black_box, monotonic()
        self._done, self._lock = 0.0, threading.Lock()

    def __call__(self, rows: float) -> None:
        with self._lock:
            self._done += rows
            done = round(self._done, 9)
        self._progress(self._stage, done, self._total)
        if self._is_black_box and self._total and done and (taken := monotonic() - self._started) > SETTLING_SECONDS:
            left = taken * (self._total - done) / done
            _refuse_past_limit(left, "at the black box's pace, the rest", f"Use fewer {option('rows')} or baselines.")


class Meter:
    """A piece of work of some size. It is advanced by shares of itself, and never reports more than its size."""

    def __init__(self, report: Advance = no_advance, size: float = 1) -> None:
        self._report, self._size, self._done = report, size, 0.0

    def advance(self, share: float) -> None:
        share = max(0.0, min(share, 1 - self._done))
        self._done += share
        self._report(share * self._size)

    def finish(self) -> None:
        self.advance(1)

    def part(self, share: float) -> "Meter":
        return Meter(self.advance, share)

    def over(self, items: Iterable[Item]) -> Iterator[Item]:
        """Yields the items, and advances by an equal share after each."""
        for item in (items := list(items)):
            yield item
            self.advance(1 / len(items))
