"""Predictions for the terminal."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from rich.cells import cell_len

from nexplain_cli.core.results.predictions import Predictions
from nexplain_cli.render.digits import Digits
from nexplain_cli.render.files.predictions import prediction_records
from nexplain_cli.render.tables.page import Page, Screen
from nexplain_cli.render.tables.photographs import CLASSES_SHOWN, show_likeliest

ROWS_SHOWN, IMAGES_SHOWN = 20, 5
COLUMN_WIDTH = 11


def prediction_table(blocks: Iterable[Predictions], screen: Screen) -> bytes:
    records: list[dict[str, Any]] = []
    sentences: list[str] = []
    first: list[Predictions] = []
    count = 0
    for block in blocks:
        first += [block] * (count < ROWS_SHOWN)
        if block.medium == "text":
            sentences += map(" | ".join, block.rows.values[: ROWS_SHOWN - len(records)])
        records += islice(prediction_records(block), ROWS_SHOWN - len(records))
        count += len(block.outputs)
    page = Page(screen)
    page.heading(f"Predictions: {block.task} model", {})
    if block.probabilities is not None and len(block.names) > CLASSES_SHOWN:
        shown = f"{show_likeliest(page, first, IMAGES_SHOWN)} of {count:,} rows, and the {CLASSES_SHOWN} likeliest"
        page.line(f"Showing {shown} of {len(block.names):,} classes. Get all with --format csv.", "dim")
        return page.finish()
    headers = [key for key in records[0] if key != "outputs"]
    widths = {"id": 16 if sentences else max(16, screen.width // 3)}  # room for a sequence and a time
    texts = [[page.name(str(record[key]), widths.get(key, 16)) for key in headers] for record in records]
    if sentences:
        headers.insert(1, "text")
        for cells, sentence in zip(texts, sentences, strict=True):
            cells.insert(1, page.start(sentence, max(12, screen.width - 34 - 12 * (len(headers) - 2))))
    used = sum(max(map(cell_len if sentences else len, column)) + 2 for column in zip(headers, *texts, strict=True))
    names = block.names[: max(1, (screen.width - used) // (COLUMN_WIDTH + 2))]
    digits = Digits(record["outputs"][name] for record in records for name in names)
    body = [
        [*text, *(digits.plain(record["outputs"][name]) for name in names)]
        for text, record in zip(texts, records, strict=True)
    ]
    align = "r" + "b" * (len(headers) - 1) + "r" * len(names)
    page.table([*headers, *(page.name(name, COLUMN_WIDTH) for name in names)], [body], align)
    if len(records) < count or len(names) < len(block.names):
        shown = f"{len(records)} of {count:,} rows and {len(names)} of {len(block.names):,} outputs"
        page.line(f"Showing {shown}. Get all with --format csv.", "dim")
    return page.finish()
