"""The boundary that every public function goes through: keywords in, and messages that name keywords out."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any, TypedDict

from nexplain_cli.api.context.context import Context
from nexplain_cli.api.context.models import HINTS
from nexplain_cli.api.context.wording import in_keywords
from nexplain_cli.choices import WORDS, delimiter_of, top_of
from nexplain_cli.core.model import Model
from nexplain_cli.errors import InputError, choose, located, suggestion
from nexplain_cli.methods.cost import Progress, no_progress


class ModelKeywords(TypedDict, total=False):
    activation: str | None
    output_activation: str | None
    layout: str | None
    head: str | int | None
    task: str | None
    notify: Callable[[str], None] | None


class Keywords(ModelKeywords, total=False):
    """Of every function that takes rows."""

    dtype: str | None
    delimiter: str | None
    decimal: str | None
    encoding: str | None
    header: bool | None
    id: str | None
    label: str | Sequence[str] | None
    ignore: str | Sequence[str] | None
    text_column: str | Sequence[str] | None
    image_column: str | None
    parts: str | None
    window: int | None
    stride: int | None
    sequence: str | None
    patch: int | None
    rows: str | int | Iterable[int] | None
    set: Mapping[str, Any] | None
    progress: Progress | None


def _several(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


def _assignments(given: Any) -> tuple[str, ...]:
    return tuple(f"{name}={value}" for name, value in given.items()) if isinstance(given, Mapping) else _several(given)


def _ranges(given: Any) -> tuple[str, ...]:
    def text(ends: Any) -> str:
        return ":".join("" if end is None else str(end) for end in _several(ends))

    return _assignments({name: text(ends) for name, ends in given.items()} if isinstance(given, Mapping) else given)


def _baseline(given: Any) -> Any:
    is_meant_as_word = isinstance(given, str) and not Path(given).suffix and not os.access(given, os.R_OK)
    return choose("baseline", given, WORDS["baseline"]) if is_meant_as_word else given


def _parsed(key: str, parse: Callable[[str], Any], given: Any) -> Any:
    with located(f"--{key}"):
        return parse(str(given))


def _top(given: Any) -> Any:
    if isinstance(given, Integral) and int(given) < 1:
        raise InputError(f"--top must be above 0, not {given}.")
    return _parsed("top", top_of, given)


# From a keyword's value to what the command line would give.
CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "label": lambda given: tuple(map(str, _several(given))),
    "ignore": lambda given: tuple(map(str, _several(given))),
    "text_column": lambda given: tuple(map(str, _several(given))),
    "id": str,
    "group_by": str,
    "sequence": str,
    "image_column": str,
    "rows": lambda given: ",".join(map(str, _several(given))),
    "set": _assignments,
    **dict.fromkeys(("freeze", "only_up", "only_down"), lambda given: tuple(map(str, _several(given)))),
    "range": _ranges,
    "delimiter": lambda given: _parsed("delimiter", delimiter_of, given),
    "decimal": lambda given: choose("decimal mark", given, WORDS["decimal"]),
    "baseline": _baseline,
    "top": _top,
    "checkpoint": _several,
    "learning_rate": lambda given: tuple(map(float, _several(given))),
}


@contextmanager
def call(shared: Mapping[str, Any], known: type = Keywords, /, **own: Any) -> Iterator[Context]:
    """A context for one public function. A keyword that is None has not been given."""
    for key in shared.keys() - known.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {key!r}.{suggestion(key, known.__annotations__)}")
    given = {key: value for key, value in {**shared, **own}.items() if value is not None}
    notify, progress = given.pop("notify", None), given.pop("progress", no_progress)

    def worded(message: str) -> str:
        return in_keywords(message, _users_texts(context, given)) if "--" in message else message

    context = Context({}, lambda notice: notify(worded(notice)) if notify else None, progress)
    try:
        with closing(context):
            context.options |= {
                key: CONVERSIONS[key](value) if key in CONVERSIONS else value for key, value in given.items()
            }
            others = (given.get("compare"), *context.options["checkpoint"])
            reads_a_file = any(isinstance(each, str | os.PathLike) for each in others)
            if isinstance(given.get("weights"), Model) and not reads_a_file and given.keys() & set(HINTS):
                raise InputError(
                    "--activation, --output-activation and --layout are for reading a file. Give them to load_model."
                )
            context.given = set(given)
            yield context
            context.check_columns_exist()
    except InputError as error:
        error.args = (worded(str(error)),)
        raise


def _users_texts(context: Context, given: Mapping[str, Any]) -> Iterator[str]:
    """Names and paths, which may look like flags."""
    yield from (str(value) for value in given.values() if isinstance(value, str | os.PathLike))
    yield from map(str, context.files)
    for data in (given.get("input"), given.get("train"), given.get("baseline")):
        yield from map(str, data if isinstance(data, Mapping) else getattr(data, "columns", ()))
    for opened in context.opened:
        yield from opened.table.columns.header
    if (model := getattr(context, "model", None)) is not None:
        yield from (*model.features, *model.outputs, *(head.name for head in model.heads))
        yield from (level for category in model.layout.categories.values() for level in category.levels)
