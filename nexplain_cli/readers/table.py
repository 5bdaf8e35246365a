"""What every table reader gives: its columns, then its rows in blocks."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from nexplain_cli.core.attributions import Caution
from nexplain_cli.core.rows import Rows
from nexplain_cli.readers.columns import Columns

BLOCK_CELLS = 1 << 18


class Table(ABC):
    name: str
    columns: Columns
    notices: tuple[str, ...] = ()
    warnings: tuple[Caution, ...] = ()  # about what has been read so far; each block carries them too

    @abstractmethod
    def blocks(self) -> Iterator[Rows]:
        """May be read once."""

    @abstractmethod
    def close(self) -> None: ...

    def estimated_rows(self) -> int | None:
        """For progress and cost estimates; None for a pipe."""
        return None
