"""Choosing a benchmark's parts by the words on the command line."""

import sys
from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")


def chosen(parts: Mapping[str, T], words: list[str] | None = None) -> dict[str, T]:
    """Returns the parts whose titles hold any of the words, or all parts if there are no words."""
    words = [word.lower() for word in (sys.argv[1:] if words is None else words)]
    if unknown := [word for word in words if not any(word in title.lower() for title in parts)]:
        sys.exit(f"No part's title holds {unknown[0]!r}. The titles are:\n" + "\n".join(parts))
    return {title: part for title, part in parts.items() if any(word in title.lower() for word in words or [""])}
