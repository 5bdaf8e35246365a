"""The options that only a model of text takes, and those that it cannot."""

import os
from dataclasses import replace

from nexplain_cli.core.model import Model
from nexplain_cli.errors import InputError, located, option
from nexplain_cli.options.shared import RunOptions

FILE_ENDINGS = (".txt", ".csv", ".tsv", ".parquet", ".pq", ".npy", ".gz", ".jsonl", ".ndjson", ".xlsx")


def is_text(given: str) -> bool:
    """Returns whether it is a text and not a file's name, since a mistyped name must not be explained."""
    is_file = given.lower().endswith(FILE_ENDINGS) and (len(given.split()) == 1 or os.access(given, os.F_OK))
    return given != "-" and not is_file


def with_text_options(model: Model, options: RunOptions) -> Model:
    columns = options.text_column
    if model.schema.kind != "text":
        if options.text or columns:
            raise InputError(
                f"{option('text' if options.text else 'text_column')} needs a model that reads text, and this one "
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
        return model.with_medium(schema=replace(model.schema, columns=columns)) if columns else model
