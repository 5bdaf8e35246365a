"""Where a framework saves a live model, for the reader of its format."""

import os
import re
import shutil
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from nexplain_cli.errors import InputError


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yields a temporary folder, and keeps its files, which the user never saw, out of messages."""
    with TemporaryDirectory(prefix="nexplain", ignore_cleanup_errors=True) as folder:
        try:
            yield Path(folder)
        except InputError as error:
            error.args = (re.sub(rf"{re.escape(folder)}({re.escape(os.sep)}model\.\w+)?: ", "", str(error)),)
            raise


class KeptFolder:
    """Takes over a scratch folder's files, and deletes them when nothing refers to it any more."""

    def __init__(self, scratch: Path) -> None:
        self._path = mkdtemp(prefix="nexplain")
        weakref.finalize(self, _remove, self._path, os.getpid())
        for file in scratch.iterdir():
            shutil.move(file, self._path)

    def __fspath__(self) -> str:
        return self._path


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # not a forked worker
        shutil.rmtree(path, ignore_errors=True)
