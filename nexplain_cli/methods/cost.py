"""Refusing work that cannot finish, and reporting on work that can."""

from collections.abc import Callable
from time import perf_counter

import numpy as np

from nexplain_cli import limits
from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.errors import InputError, counted, option
from nexplain_cli.methods.parallel import sharing_cores

# Called with the name of a stage, how much of it is done, and how much there is.
Progress = Callable[[str, int, int | None], None]
SLOW_PASS = 0.05  # a network's seconds per row, past which its arithmetic is nearly all that a method costs
TRIAL_SECONDS = 1.0  # long enough to hide the overhead of small blocks
MOST_OVERSTATED = 3  # times that a quick core may beat the count of the arithmetic
MEASURED_ROWS = 64


def no_progress(stage: str, done: int, total: int | None) -> None:
    pass


def is_too_long(seconds: float) -> bool:
    return seconds > 3600 * limits.ESTIMATED_HOURS


def refuse_if_too_long(seconds: float, work: str, cheaper: str) -> None:
    if is_too_long(seconds):
        raise InputError(
            f"{work} would take about {seconds / 3600:,.0f} hours, and the limit is {limits.ESTIMATED_HOURS}. {cheaper}"
        )


def is_hopeless(arithmetic: float) -> bool:
    """Whether these seconds are so far past the limit that no trial is needed."""
    with sharing_cores() as cores:
        return is_too_long(arithmetic / (MOST_OVERSTATED * cores))


def typical_row(model: Model, rows: Rows) -> Rows:
    """One of about their mean length."""
    rows = rows.take(slice(None, None, -(-len(rows) // MEASURED_ROWS)))
    sizes = model.medium.sizes(rows)
    return rows.take(np.array([0 if sizes is None else abs(sizes - sizes.mean()).argmin()]))


def refuse_hopeless_passes(model: Model, first: Rows, count: int, passes: int, command: str) -> None:
    """For a command that runs the model this often on each of `count` rows, whatever its methods."""
    if model.schema.kind != "table":
        _, sized = next(model.by_size(typical_row(model, first)))
        if is_hopeless(seconds := passes * count * sized.network.seconds_per_row):
            refuse_if_too_long(seconds, f"{command} on about {counted(count, 'row')}", f"Use fewer {option('rows')}.")


def timed(trial: Callable[[int], float], total: float) -> float:
    """Seconds for `total` work, from ever larger trials, each of which returns how much it did.

    Small trials overstate the time, so the first that comes within the limit settles it.
    """
    size, before = 1, 0.0
    while True:
        start = perf_counter()
        done = trial(size)
        taken = perf_counter() - start
        # The first trial also pays for whatever is set up once.
        is_fair = size > 1 and (taken >= TRIAL_SECONDS or done <= before)
        if is_fair or not is_too_long(taken * total / done):
            return taken * total / done
        size, before = size * (2 if taken >= TRIAL_SECONDS else 4), done


class Pace:
    """The speed of a pass over some rows, from its reports of progress."""

    def __init__(self) -> None:
        self._stage, self._first, self._last, self._start = "", 0, 0, 0.0

    def seconds_per_pass(self, stage: str, done: int, total: int) -> float | None:
        """None until this pass has gone on for long enough."""
        if stage != self._stage or done <= self._last:
            self._stage, self._first, self._start = stage, done, perf_counter()
        self._last, taken = done, perf_counter() - self._start
        return taken * total / (done - self._first) if taken >= TRIAL_SECONDS and done > self._first else None
