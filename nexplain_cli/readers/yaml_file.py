"""YAML as plain data, within limits. Every scalar stays text until its reader knows what it is for.

That is why `1e-3` can be a number while `no` and `007` are names.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from nexplain_cli import limits
from nexplain_cli.errors import InputError, quoted, reading
from nexplain_cli.readers.section import Mapping

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = ("", "~", "null", "Null", "NULL")


def read_yaml(path: Path) -> Any:
    with reading(path):
        with path.open("rb") as file:
            data = file.read(limits.YAML_BYTES + 1)
        if len(data) > limits.YAML_BYTES:
            raise InputError(
                f"is larger than {limits.YAML_BYTES >> 20} MB, the limit for YAML. "
                "Move the weights into an .npz file and name it under 'arrays'."
            )
        return parse_yaml(data)


def parse_yaml(data: bytes) -> Any:
    try:
        return _Composer(yaml.parse(data, Loader=_Loader)).document()
    except yaml.reader.ReaderError:
        raise InputError("is not UTF-8 text. Save YAML files as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(
            f"{line}not valid YAML ({error.problem}). Check brackets and quotes, and use plain spaces, not tabs."
        ) from None


class _Composer:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._count = 0
        self._deepest = 0

    def document(self) -> Any:
        documents = []
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                first = next(self._events)
                if (content := self._value(first, 0)) != "":
                    documents.append(content)
                if len(documents) > 1:
                    raise _at(first, "a second YAML document starts here. Keep one per file.")
        if not documents:
            raise InputError("is empty. Check the path.")
        return documents[0]

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _at(event, f"the alias {quoted(event.anchor)} has no finished anchor above it. Define it first.")
            value, count, height = self._anchors[event.anchor]
            self._grow(event, count, depth + height)
            return value
        if event.tag and (not event.tag.startswith("tag:yaml.org,2002:") or "python" in event.tag):
            raise _at(event, f"the tag {quoted(event.tag)} is not plain data. Write lists with .tolist().")
        count_before, deepest_before = self._count, self._deepest
        self._deepest = depth
        self._grow(event, 1, depth)
        if isinstance(event, yaml.ScalarEvent):
            value = event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, depth + 1) for item in self._until(yaml.SequenceEndEvent)]
        else:
            value = self._mapping(event, depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._count - count_before, self._deepest - depth
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _mapping(self, start: Any, depth: int) -> Mapping:
        mapping, merged = Mapping(start.start_mark.line + 1), []
        for key_event in self._until(yaml.MappingEndEvent):
            key = self._value(key_event, depth)
            if not isinstance(key, str):
                raise _at(key_event, "a key is a list or a mapping. Use a name.")
            if key in mapping:
                raise _at(key_event, f"the key {quoted(key)} appears twice. Keep one.")
            event = next(self._events)
            value = self._value(event, depth)
            if key == "<<":
                merged += value if isinstance(value, list) else [value]
                continue
            is_null = isinstance(event, yaml.ScalarEvent) and not event.style and value in _NULLS
            mapping[key], mapping.lines[key] = None if is_null else value, key_event.start_mark.line + 1
        for other in merged:
            if not isinstance(other, Mapping):
                raise _at(start, "'<<' merges mappings only. Point it at one.")
            for key in other:
                if key not in mapping:
                    mapping[key], mapping.lines[key] = other[key], other.lines[key]
        return mapping

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _grow(self, event: Any, count: int, depth: int) -> None:
        self._count += count
        if depth > self._deepest:
            self._deepest = depth
        if self._count > limits.YAML_VALUES:
            raise _at(
                event,
                f"more than {limits.YAML_VALUES:,} values once aliases are written out, which is the limit. "
                "Move the weights into an .npz file and name it under 'arrays'.",
            )
        if depth > limits.YAML_DEPTH:
            raise _at(event, f"nested more than {limits.YAML_DEPTH} deep, which is the limit. Flatten it.")


def _at(event: Any, message: str) -> InputError:
    return InputError(f"line {event.start_mark.line + 1}: {message}")
