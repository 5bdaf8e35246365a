"""Progress, on stderr."""

import math
import sys
import threading
import time
from typing import Any

from nexplain_cli.render.text import printable

QUIET_SECONDS = 1.0
LOG_SECONDS = 5.0


class ProgressDisplay:
    """A bar on a terminal, a line now and then in a log, and nothing for work that ends soon."""

    def __init__(self, at_once: bool = False) -> None:
        self._on_terminal = sys.stderr.isatty()
        self._next = time.monotonic() + (0 if at_once else QUIET_SECONDS if self._on_terminal else LOG_SECONDS)
        self._bar: Any = None
        self._first = "", 0.0, 0.0  # the stage in hand, and its count and time when it was first reported
        self._lock = threading.Lock()  # blocks report from several threads

    def __call__(self, stage: str, done: float, total: int | None) -> None:
        if stage != self._first[0] or done < self._first[1]:
            self._first = stage, done, time.monotonic()
        if time.monotonic() >= self._next:
            with self._lock:
                self._show(stage, done, total)

    def _show(self, stage: str, done: float, total: int | None) -> None:
        total = total and max(total, math.ceil(done))
        # Of a few long rows, the count would stand still.
        amount = f"{int(100 * done / total)}%" if total and total < 100 and done % 1 else f"{int(done):,}"
        words = f"{printable(stage)}: {amount}"
        words += f" of about {total:,}{self._time_left(done, total)}" if total else ""
        if not self._on_terminal:
            print(f"Progress: {words}", file=sys.stderr, flush=True)
            self._next = time.monotonic() + 2 * LOG_SECONDS
            return
        from rich.markup import escape

        if self._bar is None:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TaskProgressColumn

            columns = BarColumn(), TaskProgressColumn(), "{task.description}"
            self._bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._bar.add_task("", total=total)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], description=escape(words), completed=done, total=total)

    def _time_left(self, done: float, total: int) -> str:
        """Returns words for the end of a line, at the stage's pace so far, or none if that is not known yet."""
        _, first, started = self._first
        if not first < done < total:
            return ""
        seconds = (time.monotonic() - started) * (total - done) / (done - first)
        size, unit = (3600, "h") if seconds >= 7200 else (60, "min") if seconds >= 120 else (1, "s")
        return f", {math.ceil(seconds / size):,} {unit} left"

    def clear(self) -> None:
        with self._lock:
            if self._bar is not None:
                self._bar.stop()
                self._bar = None
