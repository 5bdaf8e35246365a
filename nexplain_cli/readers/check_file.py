"""A check file: the options of its run, and its entries. It needs no model, so a misspelt rule is reported at once."""

from pathlib import Path
from typing import Any, NamedTuple

from nexplain_cli.errors import InputError, choose, located
from nexplain_cli.options.commands import CheckOptions
from nexplain_cli.options.methods import ContribMethodOptions, FeatureMethodOptions
from nexplain_cli.options.schema import Options
from nexplain_cli.readers.option_files import keys_of, option_values
from nexplain_cli.readers.section import Section
from nexplain_cli.readers.yaml_file import read_yaml

# What `explain` takes, by its `command`.
EXPLAIN: dict[str, type[Options]] = {"feature-importance": FeatureMethodOptions, "contrib": ContribMethodOptions}
RULE_KEYS = {
    "completeness": ["tolerance"],
    "predictions": ["file", "tolerance"],
    "max_share": ["feature", "share"],
    "top_features": ["include", "within"],
    "swap": ["feature", "words", "max_changed"],
    "monotonic": ["feature", "target", "direction", "tolerance", "max_violated"],
    "drift": ["against", "max_share_change"],
    "outcome_gap": ["by", "class", "measure", "max_difference", "min_ratio", "label", "groups"],
    "flips": ["old_weights", "old_threshold", "max_share"],
    "grounded": ["passage", "min_support", "min_drop", "max_violated"],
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
            self._file = Section(content, [*keys_of(CheckOptions), "explain", "checks"])
            self.options = option_values(self._file, CheckOptions, path.parent)

    def entries(self, tolerance: float | None) -> list[Entry]:
        """`tolerance` is that of the run, which may override the file's."""
        defaults = {"tolerance": tolerance}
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
        keys = dict.fromkeys(key for schema in EXPLAIN.values() for key in keys_of(schema))
        section = parent.section("explain", ["command", *keys, "summary"])
        name = section.choice("command", list(EXPLAIN), inherited.get("command", "feature-importance"))
        for key in section.written_keys():
            if key in keys and key not in keys_of(EXPLAIN[name]):
                with section.at(key):
                    raise InputError(f"{name} has no such option. Remove it, or change 'command'.")
        section.flag("summary")  # allowed, so that the options of an approved run can be pasted in
        values = option_values(section, EXPLAIN[name], self.path.parent)
        return {**defaults, **values, "command": name} if "command" in section else inherited | values
