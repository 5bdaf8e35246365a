"""Refusing work that cannot finish, and reporting on work that can."""

from collections.abc import Callable

from nexplain_cli import limits
from nexplain_cli.errors import InputError

# Called with the name of a stage, how much of it is done, and how much there is.
Progress = Callable[[str, int, int | None], None]


def no_progress(stage: str, done: int, total: int | None) -> None:
    pass


def refuse_if_too_long(seconds: float, work: str, cheaper: str) -> None:
    hours = seconds / 3600
    if hours > limits.ESTIMATED_HOURS:
        raise InputError(
            f"{work} would take about {hours:,.0f} hours, and the limit is {limits.ESTIMATED_HOURS}. {cheaper}"
        )
