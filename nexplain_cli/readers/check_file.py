"""A check file: the options of its run, and its entries. It needs no model, so a misspelt rule is reported at once."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

from nexplain_cli import limits
from nexplain_cli.choices import CHECK_FORMATS, FEATURE_METHODS, WORDS, delimiter_of, top_of
from nexplain_cli.errors import InputError, choose, located
from nexplain_cli.readers.option_values import Kind, number, one_of, option_values
from nexplain_cli.readers.section import Section, relative_path
from nexplain_cli.readers.yaml_file import parse_yaml, read_yaml

TEXT, TEXTS, FLAG, PATH = Kind(), Kind(tuple, repeats=True), Kind(is_flag=True), Kind(Path, is_path=True)
TOLERANCE, SEED = number(float, "float"), number(int, "integer range", least=0)
OPTIONS = {
    "weights": PATH,
    "activation": TEXT,
    "output-activation": TEXT,
    "layout": one_of(WORDS["layout"]),
    "pixels": one_of(WORDS["pixels"]),
    "head": TEXT,
    "task": one_of(WORDS["task"]),
    "input": PATH,
    "text": TEXTS,
    "delimiter": Kind(delimiter_of),
    "decimal": one_of(WORDS["decimal"]),
    "encoding": TEXT,
    "header": FLAG,
    "footer": FLAG,
    "text-column": TEXTS,
    "window": number(int, "integer"),
    "stride": number(int, "integer"),
    "sequence": TEXT,
    "keep-order": FLAG,
    "image-column": TEXT,
    "id": TEXT,
    "label": TEXTS,
    "ignore": TEXTS,
    "rows": TEXT,
    "set": TEXTS,
    "dtype": one_of(WORDS["dtype"]),
    "train": PATH,
    "parts": one_of(WORDS["parts"]),
    "patch": number(int, "integer range", least=1),
    "format": one_of(CHECK_FORMATS),
    "output": PATH,
    "junit": PATH,
    "markdown": PATH,
    "top": Kind(top_of),
    "tolerance": TOLERANCE,
    "strict": FLAG,
    "seed": SEED,
}
EXPLAIN = {
    "method": one_of(FEATURE_METHODS),
    "layer": TEXT,
    "target": TEXT,
    "versus": TEXT,
    "space": one_of(WORDS["space"]),
    "baseline": Kind(is_path=True),
    "samples": number(int, "integer"),
    "bias": one_of(WORDS["bias"]),
    "tolerance": TOLERANCE,
    "seed": SEED,
}
# The keys of `explain` that each command lacks.
LACKS = {"feature-importance": ("bias",), "contrib": ("method", "layer", "space", "baseline", "samples")}
RULE_KEYS = {
    "completeness": ["tolerance"],
    "predictions": ["file", "tolerance"],
    "max_share": ["feature", "share"],
    "top_features": ["include", "within"],
    "swap": ["feature", "words", "max_changed"],
    "monotonic": ["feature", "target", "direction", "tolerance", "max_violated"],
    "drift": ["against", "max_share_change"],
    "outcome_gap": ["by", "class", "measure", "max_difference", "min_ratio", "label", "groups"],
}
OWN_KEYS = ["name", "explain"]


class Entry(NamedTuple):
    check: str
    name: str
    place: str
    section: Section
    explain: dict[str, Any]  # only what the file names


class CheckFile:
    def __init__(self, path: Path) -> None:
        self.path, content = path, read_yaml(path)
        with located(path):
            self._file = Section(content, [*OPTIONS, "explain", "checks"])
            values = option_values(self._file, OPTIONS, path.parent)
        self.options = {key.replace("-", "_"): value for key, value in values.items()}

    def entries(self, options: Mapping[str, Any]) -> list[Entry]:
        """`options` are those of the run, which may override the file's."""
        defaults = {"tolerance": options["tolerance"]}
        with located(self.path):
            shared = self._explain(self._file, defaults, defaults)
            return [self._entry(item, shared, defaults) for item in self._file.items("checks")]

    def _entry(self, item: Any, shared: dict[str, Any], defaults: dict[str, Any]) -> Entry:
        if isinstance(item, str):
            with self._file.at("checks"):
                item = Section.of(choose("rule", item, list(RULE_KEYS)), self._file.line)
        outer = Section(item, [*RULE_KEYS, *OWN_KEYS])
        checks = [key for key in outer.written_keys() if key in RULE_KEYS]
        if len(checks) != 1:
            raise InputError(f"line {outer.line}: an entry holds one rule, not {len(checks)}. Start each with '- '.")
        check = checks[0]
        with located(check):
            section = Section(
                outer[check] if check in outer else Section.of(None, outer.line), RULE_KEYS[check] + OWN_KEYS
            )
            explain = self._explain(section, self._explain(outer, shared, defaults), defaults)
            subject = "".join(
                f" {', '.join(section.texts(key))}" for key in ("feature", "by", "words") if key in section
            )
            name = section.optional_text("name") or outer.optional_text("name") or check + subject
        return Entry(check, name, f"{check} (line {outer.line})", section, explain)

    def _explain(self, parent: Section, inherited: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
        """An `explain` that names its command stands alone; one that does not changes the file's."""
        if "explain" not in parent:
            return inherited
        section = parent.section("explain", ["command", *EXPLAIN, "summary"])
        name = section.choice("command", list(LACKS), inherited.get("command", "feature-importance"))
        for key in section.written_keys():
            if key in LACKS[name]:
                with section.at(key):
                    raise InputError(f"{name} has no such option. Remove it, or change 'command'.")
        section.flag("summary")  # allowed, so that the options of an approved run can be pasted in
        values = option_values(section, EXPLAIN, self.path.parent)
        return {**defaults, **values, "command": name} if "command" in section else inherited | values


def named_files(path: Path, command: str) -> dict[str, list[Path]]:
    """Returns what each key of a check or config file may name. Of broken YAML, each entry is read on its own."""
    content: dict[str, Any] = {}
    with suppress(OSError), path.open("rb") if path.is_file() else BytesIO() as file:
        data = file.read(limits.YAML_BYTES)
        for piece in (data, *re.split(rb"\n(?=\w)", data, maxsplit=10 * len(OPTIONS))):
            with suppress(InputError):
                if isinstance(found := parse_yaml(piece), dict):
                    content = {key.strip().lower(): value for key, value in found.items()} | content
    if isinstance(own := content.pop(command, None), dict):
        content |= own
    return {
        key: [relative_path(text.strip(), path.parent) for text in texts_in(value) if "\0" not in text]
        for key, value in content.items()
    }


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)
