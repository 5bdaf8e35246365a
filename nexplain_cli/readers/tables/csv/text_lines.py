"""A byte stream as lines of text, a block at a time."""

import io
from collections.abc import Iterator
from typing import BinaryIO

from nexplain_cli import limits
from nexplain_cli.errors import InputError, quoted

BLOCK_CHARACTERS = 1 << 20


class TextLines:
    """Lines come without their ends."""

    def __init__(self, file: BinaryIO, encoding: str) -> None:
        try:
            self._stream = io.TextIOWrapper(file, encoding)
        except LookupError:
            raise InputError(f"unknown --encoding {quoted(encoding)}. Try utf-8, utf-16 or cp1252.") from None
        self._encoding = encoding
        self.lines_read = 0

    def block(self) -> list[str]:
        """Empty at the end of the file."""
        return self._read(BLOCK_CHARACTERS)

    def one_by_one(self) -> Iterator[str]:
        while lines := self._read(0):
            yield from lines

    def _read(self, characters: int) -> list[str]:
        """This many characters, and the rest of their last line."""
        try:
            text = self._stream.read(characters)
            rest = self._stream.readline(limits.LINE_CHARACTERS)
        except UnicodeError:
            text, rest = "\0", ""
        if "\0" in text or "\0" in rest:  # UTF-16 often decodes as UTF-8 with NULs between the letters
            if 20 * (text + rest).count("\0") < len(text):
                line = self.lines_read + (text + rest).partition("\0")[0].count("\n") + 1
                raise InputError(
                    f"line {line}: holds a NUL character. Remove it or, if the file is UTF-16, give --encoding."
                )
            raise InputError(
                f"is not {self._encoding} text. Give its encoding with --encoding, such as cp1252 or utf-16, "
                "or save it as CSV in UTF-8."
            )
        if len(rest) == limits.LINE_CHARACTERS:
            raise InputError(
                f"has a line of over {limits.LINE_CHARACTERS:,} characters, the limit. Put one row on a line."
            )
        text = (text if self.lines_read else text.removeprefix("\ufeff")) + rest
        lines = text.removesuffix("\n").split("\n") if text else []
        self.lines_read += len(lines)
        return lines
