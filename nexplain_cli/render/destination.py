"""Where results go: a stream whose closing cannot change the exit status, or a file written whole or not at all."""

import errno
import io
import os
import re
import shutil
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

from nexplain_cli.errors import InputError

MESSAGES = "standard error"  # losing these loses no result
MOST_LINKS, CHUNKS_BEHIND = 40, 4
# How the forms of `check` and the page of `report` begin.
VERDICT = re.compile(
    rb'Check: |### nexplain check: |\{"schema":1,"command":"check"|(<\?xml.*\?>\s*)?<testsuite'
    rb"|\s*<!DOCTYPE html>(?s:.*)<title>Model report: "
)
_partial_files: set[Path] = set()
_removed_modes: dict[Path, int] = {}  # a verdict that only its owner could read must come back that way


def unwritable(name: object, error: OSError) -> InputError:
    return InputError(f"{name}: cannot be written ({error.strerror}). Check the folder and its free space.")


class Outlet(io.FileIO):
    """Discards all that follows a failed write. A reader that has gone is no error."""

    abandoned = False

    def write(self, data: Any, /) -> int:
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


def refuse_overwriting(path: Path, inputs: Iterable[Path]) -> None:
    for source in inputs:
        with suppress(OSError):
            read = os.fstat(sys.stdin.fileno()) if str(source) == "-" else source.stat()
            if path.is_file() and os.path.samestat(read, path.stat()):
                raise InputError(f"{path}: is an input of this run and would be overwritten. Choose another name.")


def refuse_read_only(path: Path) -> None:
    """Replacing a file needs no right to write it, and root has that right anyway, so the system would not object."""
    with suppress(OSError):
        is_writable = path.stat().st_mode & 0o222 and os.access(path, os.W_OK)
        if not is_writable and path.is_file() and _descriptor(path) is None:
            raise InputError(f"{path}: is read-only. Make it writable, or choose another name.")


def remove_verdict(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Removes an earlier verdict. It goes by the content, since a run that fails early cannot know all its inputs."""
    with suppress(InputError, OSError, ValueError):  # writing there will name the cause
        refuse_overwriting(path, inputs)
        refuse_read_only(path)
        if not path.is_file() or _descriptor(path) is not None:
            return
        with (real := Path(os.path.realpath(path))).open("rb") as file:
            is_verdict = VERDICT.match(file.read(1000))
        if is_verdict:
            _removed_modes[real] = real.stat().st_mode
            real.unlink() if os.access(real.parent, os.W_OK) else os.truncate(real, 0)


def remove_partial_files() -> None:
    for partial in list(_partial_files):
        with suppress(OSError):
            partial.unlink()


@contextmanager
def writing(path: Path | None) -> Iterator[BinaryIO]:
    try:
        if path is None:
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        elif (number := _descriptor(path)) is not None:
            if not os.get_inheritable(number):  # one of this run's own files
                raise OSError(errno.EBADF, os.strerror(errno.EBADF))
            with open_descriptor(number, str(path)) as file:
                yield file
        elif path.exists() and not path.is_file():  # a device or a pipe cannot be replaced
            with io.BufferedWriter(Outlet(path, "w")) as file:
                yield file
        else:
            refuse_read_only(path)
            with _replacing(Path(os.path.realpath(path))) as replacement:
                yield replacement
    except OSError as error:
        raise unwritable(path or "standard output", error) from None


def write_behind(file: BinaryIO, chunks: Iterable[bytes]) -> None:
    """Writes in another thread while the next chunks are made. The file must be on disk, so no write waits for ever."""
    chunks = iter(chunks)
    for chunk in islice(chunks, CHUNKS_BEHIND):  # A short result is not worth a thread.
        file.write(chunk)
    if (following := next(chunks, None)) is None:
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    waiting: deque[Future[int]] = deque()
    with ThreadPoolExecutor(1, "nexplain") as writer:
        for chunk in chain([following], chunks):
            waiting.append(writer.submit(file.write, chunk))
            if len(waiting) > CHUNKS_BEHIND:
                waiting.popleft().result()
        for write in waiting:
            write.result()


def is_on_disk(file: BinaryIO) -> bool:
    """Returns False for a stream that the shell opened, wherever that leads."""
    return Path(str(getattr(file, "name", ""))) in _partial_files


def _descriptor(path: Path) -> int | None:
    """Returns the open stream that a name such as /dev/stdout or /dev/fd/3 stands for."""
    for _ in range(MOST_LINKS):
        if re.fullmatch("[0-9]{1,9}", path.name) and os.path.realpath(path.parent) == os.path.realpath("/dev/fd"):
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(f".{path.name[:100]}.{os.urandom(4).hex()}.part")
    _partial_files.add(partial)
    try:
        with partial.open("xb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            elif path in _removed_modes:
                partial.chmod(_removed_modes.pop(path))
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
        _partial_files.discard(partial)
