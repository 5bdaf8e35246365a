"""Example scores for the terminal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nexplain_cli.core.results.example_scores import ExampleScores
from nexplain_cli.media.photographs import SUFFIXES
from nexplain_cli.render.digits import Digits, number, row_title
from nexplain_cli.render.files.examples import example_records
from nexplain_cli.render.tables.page import Cell, Page, Screen

MEANINGS = {
    "knn": "Scores are the weights with which the examples rebuild the representation.",
    "simplex": "Scores are the weights with which the examples best rebuild the representation.",
}
BY_LOSS = "A positive score means that the example helps: without it, this row's loss would be higher."
AGAINST_ITSELF = "A high score means that a row rests on itself, as wrong labels and outliers do."
OF_MARGINS = {
    False: "A positive score means that the example helps: without it, this row's label would lead by less.",
    True: "A high score means that the other rows, and the model, speak against a row's label.",
}
LONGEST_TEXT, NAME_WIDTH = 200, 14
UNSHOWN = ("task", "seed", "estimate", "parameter_count")


def example_table(blocks: Iterable[ExampleScores], most_rows: int, screen: Screen) -> bytes:
    records: list[dict[str, Any]] = []
    count = 0
    for block in blocks:
        records += example_records(block if block.against_itself else block.take(slice(most_rows - len(records))))
        count += len(block)
    page, settings = Page(screen), block.settings
    facts = {key: value for key, value in settings.items() if key not in UNSHOWN}
    page.heading(f"Example importance: {settings['task']} model, {block.method}", facts)
    page.line(meaning_of(block))
    if settings.get("estimate"):
        page.line("The scores are estimates: the refits are linearised, or stop early.")
    if block.against_itself:
        page.line()
        _show_examples(page, records, signed=False)
        if count < settings["training_rows"]:
            page.line(f"Showing {count:,} of {settings['training_rows']:,} training rows. Get more with --top.", "dim")
        return page.finish()
    for record in records:
        page.line()
        page.line(_title(page, record), "bold")
        if "text" in record:
            page.line(page.name(text_of(record), LONGEST_TEXT))
        _show_examples(page, record["examples"], signed=block.method not in MEANINGS)
    if len(records) < count:
        page.line(
            f"Showing {len(records)} of {count:,} rows. Choose others with --rows, or get all with --format csv.", "dim"
        )
    return page.finish()


def meaning_of(found: ExampleScores) -> str:
    if found.method == "margin":
        return OF_MARGINS[found.against_itself]
    return AGAINST_ITSELF if found.against_itself else MEANINGS.get(found.method, BY_LOSS)


def text_of(record: Mapping[str, Any]) -> str:
    return " | ".join(record[key] or "(empty)" for key in ("text", "text_pair") if key in record)


def _title(page: Page, record: Mapping[str, Any]) -> str:
    facts = [f"label {page.name(record['label'])}"] if record.get("label") else []
    if "loss" in record:
        facts.append(f"loss {record['loss']:.4g}")
    if "relative_error" in record:
        facts.append(f"rebuilt with a relative error of {record['relative_error']:.3g}")
    return f"{row_title(record['row'], record.get('id'))}: {', '.join(facts)}"


def _id_width(page: Page, examples: Sequence[Mapping[str, Any]]) -> int:
    """An image's path takes the room that the labels and the screen leave."""
    if not str(examples[0].get("id")).lower().endswith(SUFFIXES):
        return NAME_WIDTH
    keys = [key for key in ("label", "prediction") if key in examples[0]]
    used = sum(2 + min(NAME_WIDTH, max(len(key), *(len(entry[key]) for entry in examples))) for key in keys)
    return max(NAME_WIDTH, page.screen.width - 45 - used)


def _show_examples(page: Page, examples: Sequence[Mapping[str, Any]], signed: bool) -> None:
    texts = [key for key in ("id", "label", "prediction") if key in examples[0]]
    figures = [key for key in ("distance", "loss") if key in examples[0]]
    has_text = "text" in examples[0]
    digits, largest = Digits(entry["score"] for entry in examples), max(abs(entry["score"]) for entry in examples)
    widths = {key: _id_width(page, examples) if key == "id" else NAME_WIDTH for key in texts}
    body: list[list[Cell]] = [
        [
            str(entry["row"]),
            *(page.name(entry[key], widths[key]) for key in texts),
            digits.signed(entry["score"]) if signed else digits.plain(entry["score"]),
            *(number(float(f"{entry[key]:.4g}")) for key in figures),
            *["helps" if entry["score"] > 0 else "harms" if entry["score"] < 0 else "none"][:signed],
            page.name(text_of(entry), LONGEST_TEXT)
            if has_text
            else page.bar(entry["score"], largest, 7 if signed else 14, signed, side=0),
        ]
        for entry in examples
    ]
    headers = ["example", *texts, "score", *figures, *["effect"][:signed], "text" * has_text]
    align = "r" + "b" * len(texts) + "r" * (1 + len(figures)) + "b" * signed + ("l" if has_text else "b")
    page.table(headers, [body], align)
