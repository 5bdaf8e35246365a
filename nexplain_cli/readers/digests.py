"""SHA-256 of the files that a result came from."""

import hashlib
import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nexplain_cli.errors import reading


def sha256_of(paths: Iterable[Path]) -> str:
    """Of their bytes, one file after another."""
    digest = hashlib.sha256()
    for path in paths:
        with reading(path), path.open("rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    return digest.hexdigest()


class Pipe(io.RawIOBase):
    """A stream that can be read only once, and so is hashed as it passes."""

    def __init__(self, file: Any) -> None:
        self._file, self._digest = file, hashlib.sha256()
        self.sha256: str | None = None  # known at its end

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._file.readinto1(buffer)
        self._digest.update(buffer[:count])
        if not count:
            self.sha256 = self._digest.hexdigest()
        return count

    def close(self) -> None:
        self._file.close()
        super().close()
