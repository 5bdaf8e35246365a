"""Standard streams, pipes and devices whose closing cannot change a run's exit status."""

import io
import os
import sys
from typing import TYPE_CHECKING, BinaryIO

from nexplain_cli.errors import InputError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

MESSAGES = "standard error"  # losing these loses no result


def unwritable(name: object, error: OSError) -> InputError:
    return InputError(f"{name}: cannot be written ({error.strerror}). Check the folder and its free space.")


class Outlet(io.FileIO):
    """Discards all that follows a failed write. A reader that has gone is no error."""

    abandoned = False

    def write(self, data: "ReadableBuffer", /) -> int:
        if not self.abandoned:
            try:
                return super().write(data)
            except OSError as error:
                self.abandoned = True
                if not isinstance(error, BrokenPipeError) and self.name != MESSAGES:
                    raise unwritable(self.name, error) from None
        return memoryview(data).nbytes


def reader_has_gone(file: BinaryIO) -> bool:
    return isinstance(file, io.BufferedWriter) and isinstance(file.raw, Outlet) and file.raw.abandoned


def open_descriptor(number: int, name: str) -> io.BufferedWriter:
    """Writes go where the shell left it: after `>>`, to the end of the file."""
    outlet = Outlet(number, "w", closefd=False)
    outlet.name = name
    return io.BufferedWriter(outlet)


def guard_standard_streams() -> None:
    """A closed stream becomes the null device, or the next file to be opened would take its number."""
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    sys.stdin = sys.stdin or io.TextIOWrapper(io.BufferedReader(io.FileIO(0, closefd=False)))
    for number, key, name in ((1, "stdout", "standard output"), (2, "stderr", MESSAGES)):
        old = getattr(sys, key)
        if os.name == "posix" or not os.isatty(number):  # a Windows console does not take bytes
            encoding, errors = (old.encoding, old.errors) if old else ("utf-8", "replace")
            setattr(sys, key, io.TextIOWrapper(open_descriptor(number, name), encoding, errors, line_buffering=True))
