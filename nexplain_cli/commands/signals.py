"""Stopping on a signal: with no traceback, and no half-written file."""

import os
import signal
import sys
from types import FrameType

from nexplain_cli.render.destination import remove_partial_files

STOPPING = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


def stop_on_signals() -> None:
    for number in STOPPING:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _stop)


def _stop(number: int, frame: FrameType | None) -> None:
    remove_partial_files()  # here, since a second signal could cut the unwinding short
    if _is_importing(frame):  # libraries swallow an exception there, or report it as a broken install
        os._exit(128 + number)
    if number == signal.SIGINT:
        raise KeyboardInterrupt
    sys.exit(128 + number)


def _is_importing(frame: FrameType | None) -> bool:
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None
