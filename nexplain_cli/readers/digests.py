"""SHA-256 of the files that a result came from."""

import hashlib
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from nexplain_cli.errors import reading
from nexplain_cli.readers.file_kinds import is_published


def sha256_of(paths: Iterable[Path]) -> str:
    """Returns the digest of the files' bytes, one file after another."""
    digest = hashlib.sha256()
    for path in paths:
        with reading(path), path.open("rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    return digest.hexdigest()


def model_sha256(paths: Sequence[Path]) -> str | None:
    """Returns the digest of a model's files.

    A published model's is that of its files' own digests, a line each, since the hub's cache has those at hand.
    """
    if not any(map(is_published, paths)):
        return sha256_of(paths) if paths else None
    lines = (f"{_name_in_cache(path) or sha256_of([path])}\n" for path in paths if not is_published(path))
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def _name_in_cache(path: Path) -> str | None:
    blob = path.resolve()
    return blob.name if blob.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", blob.name) else None


class Pipe(io.RawIOBase):
    """A stream that can be read only once, and so is hashed as it passes."""

    def __init__(self, file: Any) -> None:
        self._file, self._digest, self._count = file, hashlib.sha256(), 0
        self.sha256: str | None = None  # known at its end

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._file.readinto1(buffer)
        self._digest.update(buffer[:count])
        self._count += count
        if not count:
            self.sha256 = self._digest.hexdigest()
        return count

    def tell(self) -> int:
        return self._count

    def close(self) -> None:
        self._file.close()
        super().close()
