"""The boundary that every public function goes through: keywords in."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any, TypedDict
from weakref import proxy

from nexplain_cli.api.context.context import Context
from nexplain_cli.api.context.keywords import KeywordError, checked
from nexplain_cli.api.context.models import HINTS
from nexplain_cli.core.model import Model
from nexplain_cli.errors import InputError, option, suggestion
from nexplain_cli.methods.cost import Progress, no_progress
from nexplain_cli.methods.parallel import ending_threads
from nexplain_cli.render.progress import ProgressDisplay


class ModelKeywords(TypedDict, total=False):
    activation: str | None
    output_activation: str | None
    layout: str | None
    head: str | int | None
    task: str | None
    pixels: str | None
    notify: Callable[[str], None] | None


class Keywords(ModelKeywords, total=False):
    """Of every function that takes rows."""

    dtype: str | None
    delimiter: str | None
    decimal: str | None
    encoding: str | None
    header: bool | None
    footer: bool | None
    id: str | None
    label: str | Sequence[str] | None
    ignore: str | Sequence[str] | None
    text_column: str | Sequence[str] | None
    image_column: str | None
    parts: str | None
    window: int | None
    stride: int | None
    sequence: str | None
    keep_order: bool | None
    patch: int | None
    rows: str | int | Iterable[int] | None
    set: Mapping[str, Any] | None
    progress: Progress | bool | None


@contextmanager
def call(shared: Mapping[str, Any], known: type = Keywords, /, **own: Any) -> Iterator[Context]:
    """A context for one public function. A keyword that is None has not been given."""
    for key in shared.keys() - known.__annotations__.keys():
        raise KeywordError(f"unexpected keyword argument {key!r}.{suggestion(key, known.__annotations__)}")
    given = {key: value for key, value in {**shared, **own}.items() if value is not None}
    notify, progress = checked("notify", given.pop("notify", None)), checked("progress", given.pop("progress", None))
    display = ProgressDisplay(at_once=True) if progress is True else None

    def noticed(notice: str) -> None:
        run.notices.append(notice)
        if notify:
            notify(notice)

    context = Context({}, noticed, display or progress or no_progress)
    run = proxy(context)  # a cycle would keep the rows until the next collection
    try:
        with closing(context), ending_threads():
            context.options |= {key: checked(key, value) for key, value in given.items()}
            others = (given.get("compare"), *context.options["checkpoint"])
            reads_a_file = any(isinstance(each, str | os.PathLike) for each in others)
            if isinstance(given.get("weights"), Model) and not reads_a_file and given.keys() & set(HINTS):
                raise InputError(
                    f"{option('activation')}, {option('output_activation')} and {option('layout')} are for reading a "
                    "file. Give them to load_model."
                )
            context.given = set(given)
            yield context
            context.check_columns_exist()
    finally:
        if display:
            display.clear()
