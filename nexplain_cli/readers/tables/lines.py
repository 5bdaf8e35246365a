"""A byte stream as lines of text, a block at a time, and what the tables that are read from lines share."""

import codecs
import gzip
import io
import zlib
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from nexplain_cli import limits
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.errors import InputError, option, quoted, reading
from nexplain_cli.readers.file_kinds import refuse_binary
from nexplain_cli.readers.tables.columns import TableOptions
from nexplain_cli.readers.tables.table import Table

BLOCK_BYTES = 1 << 20
WIDE = ["utf_16", "utf_16_le", "utf_16_be"]
FEWEST_FIRST_LINES = 4  # a header is told by the rows below it, even where one line fills a block


class Lines:
    """Gives a file's lines without their ends. A pipe has no `size`."""

    def __init__(self, file: Any, size: int | None = None, encoding: str | None = None) -> None:
        self.file, self._size, self._encoding = file, size, encoding
        self._decoder: codecs.IncrementalDecoder | None = None
        self.notices: list[str] = []
        self.note: Callable[[str], None] = self.notices.append  # until a table takes them
        self.count = 0  # of the lines given so far
        self.expected: int | None = None  # in the whole file, as judged from the first block
        self._blocks, self._waiting = filter(None, self._read()), deque[str]()

    def block(self) -> list[str]:
        """Returns the next block of lines, which is empty at the end of the file."""
        lines, self._waiting = list(self._waiting) or next(self._blocks, []), deque()
        self.count += len(lines)
        return lines

    def first(self) -> str:
        """Returns the first line, and leaves it to be read."""
        self._waiting = self._waiting or deque(next(self._blocks, []))
        return self._waiting[0] if self._waiting else ""

    def one_by_one(self) -> Iterator[str]:
        while waiting := self._waiting or deque(next(self._blocks, [])):
            self._waiting, self.count = waiting, self.count + 1
            yield waiting.popleft()

    def _read(self) -> Iterator[list[str]]:
        rest, newlines = "", io.IncrementalNewlineDecoder(None, translate=True)
        for data in self._bytes():
            is_last = len(data) < BLOCK_BYTES
            text = rest + newlines.decode(self._decode(data, is_last), is_last)
            if "\0" in text:
                line = self.count + text.partition("\0")[0].count("\n") + 1
                raise InputError(
                    f"line {line}: holds a NUL character. Remove it, or give the file's {option('encoding')}."
                )
            *lines, rest = (text if self.count else text.removeprefix("\ufeff")).split("\n")
            if len(rest) > limits.LINE_CHARACTERS:
                raise InputError(f"has a line of over {limits.LINE_CHARACTERS:,} characters, the limit. Split it.")
            lines += [rest] if is_last and rest else []
            self.expected = self.expected or (self._size and len(lines) * self._size // self.file.tell())
            del text  # the parser is quicker with less memory in use
            yield lines

    def _decode(self, data: bytes, is_last: bool) -> str:
        """ASCII is the same in UTF-8 and cp1252, so the first block that is not ASCII chooses the encoding."""
        if not self._encoding and data.isascii() and 0 not in data:
            return data.decode()
        try:
            if self._decoder is None:
                self._encoding = self._encoding or self._encoding_of(data)
                io.TextIOWrapper(io.BytesIO(), self._encoding)  # refuses a codec that is not for text
                self._decoder = codecs.getincrementaldecoder(self._encoding)()
            return self._decoder.decode(data, is_last)
        except LookupError:
            raise InputError(f"unknown {option('encoding')} {quoted(self._encoding)}. Try utf-8 or cp1252.") from None
        except UnicodeError:
            remedy = f"Give its {option('encoding')}, or save it in UTF-8."
            raise InputError(f"is not {self._encoding} text. {remedy}") from None

    def _bytes(self) -> Iterator[bytes]:
        """Yields the file in blocks, unpacked if it is gzip. Only the last is short, and it may be empty."""
        stream = gzip.open(self.file) if self.file.peek().startswith(b"\x1f\x8b") else self.file  # noqa: SIM115
        try:
            refuse_binary(stream.peek(1))
            while len(data := stream.read(BLOCK_BYTES)) == BLOCK_BYTES:
                refuse_bomb(stream.tell(), self.file.tell(), limits.GZIP_RATIO, "Unpack it first.")
                yield data
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"is a damaged gzip file ({error}). Compress it again.") from None
        yield data

    def _encoding_of(self, data: bytes) -> str:
        """Returns the encoding.

        Text that is mostly sound as UTF-8 is taken for that, since the library rejects short UTF-8 that is rich in
        accents, and since one damaged byte must not garble the rest.
        """
        text = codecs.utf_8_decode(data, "replace", len(data) < BLOCK_BYTES)[0]
        is_wide = 20 * data.count(0) > len(data) or data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        if not is_wide and 2 * text.count("\ufffd") <= len(text) - len(text.encode("ascii", "ignore")):
            return "utf-8"
        from charset_normalizer import from_bytes

        match = from_bytes(data, cp_isolation=WIDE if is_wide else ["cp1252"], enable_fallback=False).best()
        if match and not is_wide:
            self.note(
                f"Reading it as cp1252, since it is not UTF-8. If it has another encoding, give {option('encoding')}."
            )
        return match.encoding if match else "utf-8"


def refuse_bomb(unpacked: int, packed: int, ratio: int, remedy: str) -> None:
    if unpacked > max(limits.FREELY_UNPACKED_BYTES, ratio * packed):
        raise InputError(f"unpacks to over {ratio} times its size, the limit. {remedy}")


class LinesTable(Table):
    def __init__(self, name: str, lines: Lines, schema: Schema, options: TableOptions) -> None:
        super().__init__(name, schema)
        self._lines, self._format_notices, lines.note = lines, lines.notices, self.note
        with reading(name):
            first = lines.block()
            first += islice(lines.one_by_one(), max(0, FEWEST_FIRST_LINES - len(first)))
            self._first_lines = self._start(first, options)
        self._skipped = len(first) - len(self._first_lines)

    @abstractmethod
    def _start(self, lines: list[str], options: TableOptions) -> list[str]:
        """Finds the `columns` from the first lines, and returns those below the header."""

    def _read_lines(self, lines: list[str], first: int) -> Rows | None:
        """Returns the rows of the lines just read, numbered from `first`, if they hold any."""
        raise NotImplementedError

    def _read_blocks(self) -> Iterator[Rows]:
        count, lines, self._first_lines = 0, self._first_lines, []
        with reading(self.name):
            while lines := lines or self._lines.block():
                rows, lines = self._read_lines(lines, count), []
                if rows is not None:
                    count += len(rows)
                    yield rows
            if not count:
                raise InputError("has a header but no rows. Give at least one.")

    def estimated_rows(self) -> int | None:
        return self._lines.expected and max(1, self._lines.expected - self._skipped)

    def close(self) -> None:
        self._lines.file.close()
