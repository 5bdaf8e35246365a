"""Finding a name that a user typed."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from nexplain_cli.errors import InputError, counted, listed, quoted, unknown


def plain(name: str) -> str:
    """Returns a name without what people do not see or mean: letter case, padding and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def loose(name: str) -> str:
    """Returns the `plain` name, with spaces in place of hyphens and underscores."""
    return plain(name.replace("_", " ").replace("-", " "))


def loose_inside(name: str) -> str:
    """Returns the `loose` name, but keeps a mark at either end: the grade `A-` is not `A`."""
    return re.sub(r"(?<=[^ _-])[ _-]+(?=[^ _-])", " ", plain(name))


def prefixes(name: str) -> list[str]:
    """Returns each start of a name that a separator follows, as `job` and `job_type` of `job_type_full`."""
    return [name[: match.start()] for match in re.finditer(r"(?<=.)[-_.:=/|#~\[ ]+", name)]


def as_identifier(name: str) -> str:
    """Returns skl2onnx's name for a column: marks other than `+` become `_`, which also precedes a first digit."""
    return re.sub(r"[^\w+]|^(?=[0-9])", "_", name.strip())


class NameIndex:
    """Looks names up by the strictest spelling that matches, so `X` and `x` may both exist."""

    def __init__(self, names: Sequence[str], loosest: Callable[[str], str] = loose) -> None:
        self._names = tuple(names)
        self._spellings = str.strip, plain, partial(_keeping_sign, loosest)
        self._tables: dict[Callable[[str], str], dict[str, list[int]]] = {}

    def matches(self, name: str) -> list[int]:
        for spelling in self._spellings:
            if found := self._table(spelling).get(spelling(name)):
                return found
        return []

    def _table(self, spelling: Callable[[str], str]) -> dict[str, list[int]]:
        """Each is made when it is first needed, since a million names take seconds and hundreds of megabytes."""
        if spelling not in self._tables:
            table: dict[str, list[int]] = {}
            for position, name in enumerate(self._names):
                table.setdefault(spelling(name), []).append(position)
            self._tables[spelling] = table
        return self._tables[spelling]


def _keeping_sign(spelling: Callable[[str], str], name: str) -> str:
    """A leading minus is a sign, not a separator: class -1 is not class 1."""
    return plain(name) if is_number(name) else spelling(name)


def is_number(text: str) -> bool:
    return text.strip().lstrip("+-").replace(".", "", 1).isdecimal()


def in_order(names: Iterable[str]) -> list[str]:
    """Returns the numbers and their bands by size, and then the words."""

    def key(name: str) -> tuple[bool, float, bool, str]:
        match = re.fullmatch(r"(under )?(-?[0-9]+(?:\.[0-9]+)?(?:e[-+][0-9]+)?)(?: to under \S+| and over)?", name)
        return (False, float(match[2]), not match[1], name) if match else (True, 0, False, name)

    return sorted(names, key=key)


def find_name(what: str, name: str, names: Sequence[str]) -> int:
    matches = NameIndex(names).matches(name)
    if len(matches) != 1:
        raise unknown(what, name, names)
    return matches[0]


def synonym_matches(text: str, names: Sequence[str]) -> list[int]:
    """Returns the places of the names that list this word, as ImageNet's "tabby, tabby cat" lists two."""
    wanted = loose_inside(text)
    return [n for n, name in enumerate(names) if ", " in name and wanted in map(loose_inside, name.split(", "))]


def find_name_or_index(
    what: str, key: str | int, names: Sequence[str], words: Sequence[str] = (), option: str | None = None
) -> int:
    """Returns the place of a name, or of an index from 0. Where any name is a number, numbers are names only."""
    text = str(key).strip()
    if len(matches := NameIndex(names).matches(text)) == 1:
        return matches[0]
    if text.isdecimal() and len(text) < 12 and int(text) < len(names) and not any(map(is_number, names)):
        return int(text)
    if len(matches := matches or synonym_matches(text, names)) == 1:
        return matches[0]
    raise unknown(what, text, [*words, *names], option)


def check_distinct(what: str, names: Iterable[str], may_be_empty: bool = False) -> None:
    seen: set[str] = set()
    for name in names:
        if not name.strip() and not may_be_empty:
            raise InputError(f"one {what} has an empty name. Give it one.")
        if name in seen:
            raise InputError(f"the {what} {quoted(name)} appears twice. Give each its own name.")
        seen.add(name)


def check_order(names: Sequence[str], own: Sequence[str], owner: str) -> None:
    """New names go by position, so one of a model's own in another place would swap their meanings."""
    old = NameIndex(own)
    for place, name in enumerate(names):
        if (matches := old.matches(name)) and place not in matches:
            raise InputError(f"{owner} has {quoted(name)} in another place. Keep its order: {listed(own)}.")


def check_count(subject: str, found: int, expected: int, noun: str) -> None:
    if found != expected:
        raise InputError(
            f"{subject} {counted(found, noun)}, but the network has {expected:,}. Give one for each, in order."
        )
