"""The options that only a model of text, or only a language model, takes."""

import os
import sys
from dataclasses import replace
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from nexplain_cli.core.head import LANGUAGE_MODEL
from nexplain_cli.core.model import Model
from nexplain_cli.core.names import find_name_or_index, plain
from nexplain_cli.errors import InputError, located, option, reading
from nexplain_cli.options.inputs import RunOptions
from nexplain_cli.options.kinds import names_file
from nexplain_cli.readers.file_kinds import binary_kind
from nexplain_cli.readers.tables.lines import Lines

FILE_ENDINGS = (".txt", ".csv", ".tsv", ".parquet", ".pq", ".npy", ".gz", ".jsonl", ".ndjson", ".xlsx")
DOCUMENT_ENDINGS = (".md", ".rst", ".html", ".json", ".log", ".pdf", ".docx")
ANSWERS = ("answer", "answer_column", "generate")


def is_text(given: str) -> bool:
    """Returns whether it is a text and not a file's name, since a mistyped name must not be explained."""
    is_file = given.lower().endswith(FILE_ENDINGS) and (len(given.split()) == 1 or os.access(given, os.F_OK))
    return given != "-" and not is_file


def _is_path(context: str) -> bool:
    """A folder or a mistyped document must be refused, since an answer would seem not to rest on it."""
    is_document = len(context.split()) == 1 and context.lower().endswith(DOCUMENT_ENDINGS)
    is_folder = any(map(str.isalnum, context)) and os.path.isdir(context)  # noqa: PTH112
    return is_document or is_folder or names_file(context) or not is_text(context)


def with_context(options: RunOptions) -> tuple[RunOptions, list[Path]]:
    """Returns the options with the context as each row's second text, and its file if it has one."""
    context = options.context
    if context is None:
        return options, []
    remedy = f"For other pairs, give a table, and name its two columns with {option('text_column')}."
    if not isinstance(context, str | os.PathLike):
        raise InputError(f"{option('context')} is one text, or a file's path. {remedy}", "context")
    texts: Any = [options.input] if isinstance(options.input, str) and is_text(options.input) else options.input
    if np.asarray(texts, object).ndim != 1 or len(options.text_column) == 1:
        raise InputError(f"{option('context')} goes with texts that are given as they are. {remedy}", "context")
    files = [] if isinstance(context, str) and not _is_path(context) else [Path(context)]
    for path in files:
        with reading(path):
            content = sys.stdin.buffer.read() if context == "-" else path.read_bytes()
            if (kind := binary_kind(content)) and kind != "compressed":
                raise InputError(f"is {kind}, and {option('context')} takes plain text. Save its text as a .txt file.")
            context = "\n".join(Lines(BufferedReader(BytesIO(content)), encoding=options.encoding).one_by_one())
    first, second, *_ = columns = options.text_column or ("text", "context")
    has_index = hasattr(texts, "to_frame") and hasattr(texts, "index")
    pairs = texts.to_frame(first).assign(**{second: context}) if has_index else [(text, context) for text in texts]
    return replace(options, input=pairs, text_column=columns), files


def with_text_options(model: Model, options: RunOptions) -> Model:
    columns = options.text_column
    if model.schema.kind != "text":
        if given := [name for name in ("text", "context", "text_column", "hold") if name in options.given()]:
            raise InputError(
                f"{option(given[0])} needs a model that reads text, and this one "
                f"reads {'images' if model.schema.kind == 'image' else 'numbers'}. Give its rows with "
                f"{option('input')} or, if it takes token ids, add 'tokenizer' to its model file."
            )
        return model
    if len(columns) > 2:
        raise InputError(
            f"{option('text_column')} names {len(columns)} columns, but a row is one text or a pair. Name fewer.",
            "text_column",
        )
    with located(option("text_column"), "text_column"):
        model = model.with_medium(schema=replace(model.schema, columns=columns)) if columns else model
    return holding(model, options.hold)


def holding(model: Model, name: str | None) -> Model:
    """Returns the model that holds this text of a pair, by default the first."""
    columns, is_none = model.schema.columns, name is not None and plain(name) == "none"
    if len(columns) == 1:
        if name is None or is_none:
            return model
        raise InputError(
            f"{option('hold')} is for pairs, and these rows have one text. Give {option('context')}, or two names as "
            f"{option('text_column')}.",
            "hold",
        )
    held = None if is_none else find_name_or_index(option("hold"), name or 0, columns, ["none"], "hold")
    settings = {**model.settings, "hold": "none" if held is None else columns[held]}
    return replace(model.with_medium(held=held), settings=settings)


def with_prompt_options(model: Model, options: RunOptions) -> Model:
    """Returns the model for these answers. It has its columns of text already, and a second one is the context."""
    given = {name: value for name, value in options.given().items() if name in (*ANSWERS, "chat")}
    if model.task != LANGUAGE_MODEL:
        for name in given:
            written = option(name, options.chat if name == "chat" else None)
            raise InputError(f"{written} needs a language model, and this is not one. Leave it out.", name)
        return model
    if options.similar_to is not None:
        raise InputError(f"{option('similar_to')} is not for a language model. Leave it out.", "similar_to")
    if options.answer_column is not None and (options.text or options.context is not None):
        raise InputError(f"{option('answer_column')} is for a table. Give {option('answer')} instead.", "answer_column")
    if len(both := [name for name in ANSWERS if name in given]) > 1:
        raise InputError(f"{option(both[0])} and {option(both[1])} both give the answer. Leave one out.", both[1])
    if options.chat and not model.medium.description()["text"]["chat"]:
        raise InputError(f"the model has no chat template. Leave out {option('chat', True)}.", "chat")
    model = model.with_medium(template=None) if options.chat is False else model
    model = model.with_parts("sentence") if len(model.features) > 1 else model
    if options.answer_column is not None:
        with located(option("answer_column"), "answer_column"):
            schema = replace(model.schema, columns=(*model.features, options.answer_column))
        model = model.with_medium(schema=schema, has_answers=True)
    model = model.with_medium(given=options.answer, generate=options.generate)
    return replace(model, settings={**model.settings, **given})
