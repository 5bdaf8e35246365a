"""How options are declared, and how a set of them is made from what a user gave."""

import shlex
from collections.abc import Mapping
from dataclasses import field
from enum import Enum
from functools import cache
from typing import Any, ClassVar, Literal, NamedTuple, Self, dataclass_transform

from nexplain_cli.errors import KEYWORDS, InputError, as_flag, option, suggestion
from nexplain_cli.frozen import Frozen
from nexplain_cli.options.kinds import Each, KeywordError, Kind, Word


class Group(Enum):
    """The headings that options are listed under, in their order."""

    MODEL = "The model"
    ROWS = "The rows"
    TARGET = "What is explained"
    METHOD = "The method"
    CHANGES = "What may change"
    MEDIA = "Text and images"
    SERIES = "Time series"
    LANGUAGE = "Language models"
    TABLES = "Reading tables"
    OUTPUT = "The output"
    RUN = "The run"


class Option(NamedTuple):
    group: Group
    kind: Kind
    help: str  # Its first sentence stands alone, in the short help and in the manual.
    default: Any
    default_text: str | None  # what holds when it is not given, in words
    required: bool  # of its flag
    only: Literal["flag", "keyword"] | None
    flag: str | None  # where that is not the option's name

    @property
    def summary(self) -> str:
        return self.help.split(". ")[0].removesuffix(".") + "."

    @property
    def words(self) -> tuple[str, ...]:
        """The words that it takes, if it takes nothing else."""
        item = self.kind.item if isinstance(self.kind, Each) else self.kind
        return item.words if isinstance(item, Word) else ()

    def described(self, lists_words: bool) -> str:
        """Returns the whole help, with the default."""
        words = f" One of: {', '.join(self.words)}." * (lists_words and bool(self.words))
        default = f" Default: {self.default_text}." * bool(self.default_text)
        return self.summary + words + self.help.removeprefix(self.summary) + default


def declare(
    group: Group,
    kind: Kind,
    help: str,
    default: Any = None,
    *,
    default_text: str | None = None,
    required: bool = False,
    only: Literal["flag", "keyword"] | None = None,
    flag: str | None = None,
) -> Any:
    """Returns a field for a subclass of `Options`. Several classes may share it, under one name."""
    if default_text is None and default is not None and default is not False:
        default_text = str(default)
    default = () if isinstance(kind, Each) else default
    declared = Option(group, kind, help, default, default_text, required, only, flag)
    return field(default=default, metadata={"option": declared})


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Options(Frozen):
    """The values have been checked, and words are in their usual spelling."""

    command: ClassVar[str]
    common: ClassVar[tuple[str, ...]] = ()  # the few that most people need, which the short help lists
    no_flags: ClassVar[tuple[str, ...]] = ()  # inherited options that this command offers only to programs

    @classmethod
    @cache
    def declared(cls) -> dict[str, Option]:
        """Returns the options by their names, group by group, with those that are required first."""
        found = {name: each.metadata["option"] for name, each in cls.__dataclass_fields__.items() if each.metadata}
        return dict(sorted(found.items(), key=lambda item: (list(Group).index(item[1].group), not item[1].required)))

    @classmethod
    def flags(cls) -> dict[str, str]:
        """Returns the name of each option that has a flag, by that flag without its dashes, as files write it too."""
        return {
            each.flag or name.replace("_", "-"): name
            for name, each in cls.declared().items()
            if each.only != "keyword" and name not in cls.no_flags
        }

    @classmethod
    def keywords(cls) -> dict[str, str]:
        """Returns the name of each option that a program can give, by its keyword."""
        return {KEYWORDS.get(name, name): name for name, each in cls.declared().items() if each.only != "flag"}

    @classmethod
    def accepted(cls, keywords: Mapping[str, Any]) -> dict[str, Any]:
        """Returns a program's values, checked, by the options' names. One that is None has not been given."""
        names, declared = cls.keywords(), cls.declared()
        for keyword in keywords.keys() - names.keys():
            raise KeywordError(f"unexpected keyword argument {keyword!r}.{suggestion(keyword, names)}")
        given = {names[keyword]: value for keyword, value in keywords.items() if value is not None}
        return {name: declared[name].kind.accept(name, value) for name, value in given.items()}

    @classmethod
    def from_keywords(cls, **keywords: Any) -> Self:
        return cls(**cls.accepted(keywords))

    @classmethod
    def merged(cls, *layers: Mapping[str, Any]) -> Self:
        """Returns the options of a file and then of its user, who wins. Texts take the place of the input's file."""
        values: dict[str, Any] = {}
        for layer in layers:
            if (texts := layer.get("text")) and layer.get("input", texts) is not texts:
                raise InputError(f"{option('text')} and {option('input')} both give the rows. Leave one out.")
            values |= layer
            if texts:
                values["input"] = texts
            elif "input" in layer:
                values.pop("text", None)
        return cls(**values)

    @classmethod
    def of(cls, other: "Options | Mapping[str, Any]", **changes: Any) -> Self:
        """Returns this class's share of another's options. Those that the other lacks keep their defaults."""
        values = vars(other) if isinstance(other, Options) else other
        return cls(**{name: value for name, value in values.items() if name in cls.declared()} | changes)

    def given(self) -> dict[str, Any]:
        """Returns the values that are not the defaults, by the options' names."""
        values = ((name, getattr(self, name), each.default) for name, each in self.declared().items())
        # Rows in memory are given where the default is None or (), and cannot be compared with either.
        return {
            name: value
            for name, value, default in values
            if value is not default and (type(value) is not type(default) or value != default)
        }

    def command_line(self) -> str:
        """Returns the command that has these options, quoted for a shell. A config file's options are written out."""
        words, given = ["nexplain", self.command], self.given()
        for flag, name in self.flags().items():
            if name not in given or name == "config" or (name == "input" and "text" in given):
                continue
            if isinstance(value := given[name], bool):
                words.append(as_flag(flag, value))
            else:
                for each in value if isinstance(value, tuple) else [value]:
                    words += [as_flag(flag), str(each)]
        return shlex.join(words)
