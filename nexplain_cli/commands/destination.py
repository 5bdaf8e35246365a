"""Where results go: stdout, or a file that is written whole or not at all."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from nexplain_cli.errors import InputError


def refuse_overwriting(path: Path, inputs: Iterable[Path]) -> None:
    for source in inputs:
        with suppress(OSError):
            read = os.fstat(sys.stdin.fileno()) if str(source) == "-" else source.stat()
            if path.is_file() and os.path.samestat(read, path.stat()):
                raise InputError(f"{path}: is an input of this run and would be overwritten. Choose another name.")


def abandon_stdout() -> None:
    """After its reader has gone. Python flushes it again on exit, and would complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def writing(path: Path | None) -> Iterator[BinaryIO]:
    try:
        if path is None:
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        elif path.exists() and not path.is_file():  # a device or a pipe cannot be replaced
            with path.open("wb") as file:
                yield file
        else:
            with _replacing(Path(os.path.realpath(path))) as file:
                yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(
            f"{path or 'standard output'}: cannot be written ({error.strerror}). Check the folder and its free space."
        ) from None


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(f".{path.name[:100]}.{os.urandom(4).hex()}.part")
    try:
        with partial.open("xb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
