"""Progress, on stderr."""

import sys
import threading
import time
from typing import Any

from nexplain_cli.render.safe_text import printable

QUIET_SECONDS = 1.0
LOG_SECONDS = 5.0


class ProgressDisplay:
    """A bar on a terminal, a line now and then in a log, and nothing for work that ends soon."""

    def __init__(self, at_once: bool = False) -> None:
        self._on_terminal = sys.stderr.isatty()
        self._next = time.monotonic() + (0 if at_once else QUIET_SECONDS if self._on_terminal else LOG_SECONDS)
        self._bar: Any = None
        self._lock = threading.Lock()  # blocks report from several threads

    def __call__(self, stage: str, done: int, total: int | None) -> None:
        if time.monotonic() >= self._next:
            with self._lock:
                self._show(stage, done, total)

    def _show(self, stage: str, done: int, total: int | None) -> None:
        total = total and max(total, done)
        if not self._on_terminal:
            line = f"Progress: {printable(stage)}: {done:,}" + (f" of about {total:,}" if total else "")
            print(line, file=sys.stderr, flush=True)
            self._next = time.monotonic() + 2 * LOG_SECONDS
            return
        from rich.markup import escape

        if self._bar is None:
            from rich.console import Console
            from rich.progress import MofNCompleteColumn, Progress

            columns = (*Progress.get_default_columns(), MofNCompleteColumn())
            self._bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._bar.add_task("", total=total)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], description=escape(printable(stage)), completed=done, total=total)

    def clear(self) -> None:
        with self._lock:
            if self._bar is not None:
                self._bar.stop()
                self._bar = None
