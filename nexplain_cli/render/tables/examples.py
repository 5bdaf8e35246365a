"""Example scores for the terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

from nexplain_cli.core.results.example_scores import ExampleScores
from nexplain_cli.core.results.records import Record
from nexplain_cli.errors import option
from nexplain_cli.render.tables.page import Column, Page, Screen, get_all
from nexplain_cli.render.text import Digits, number, row_title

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
        records += (block if block.against_itself else block.take(slice(most_rows - len(records)))).records()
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
        page.left_out(count, settings["training_rows"], "training rows", f"Get more with {option('top')}.")
        return page.finish()
    for record in records:
        page.line()
        page.line(_title(page, record), "bold")
        if "text" in record:
            page.line(page.name(text_of(record), LONGEST_TEXT))
        _show_examples(page, record["examples"], signed=block.method not in MEANINGS)
    page.left_out(len(records), count, "rows", get_all(first=f"Choose others with {option('rows')}"))
    return page.finish()


def meaning_of(found: ExampleScores) -> str:
    if found.method == "margin":
        return OF_MARGINS[found.against_itself]
    return AGAINST_ITSELF if found.against_itself else MEANINGS.get(found.method, BY_LOSS)


def text_of(record: Record) -> str:
    return " | ".join(record[key] or "(empty)" for key in ("text", "text_pair") if key in record)


def _title(page: Page, record: Record) -> str:
    facts = [f"label {page.name(record['label'])}"] if record.get("label") else []
    if "loss" in record:
        facts.append(f"loss {record['loss']:.4g}")
    if "relative_error" in record:
        facts.append(f"rebuilt with a relative error of {record['relative_error']:.3g}")
    return f"{row_title(record['row'], record.get('id'))}: {', '.join(facts)}"


def _show_examples(page: Page, examples: Sequence[Record], signed: bool) -> None:
    column = {key: [entry[key] for entry in examples] for key in examples[0]}
    scores, digits, has_text = column["score"], Digits(column["score"]), "text" in column
    names = [key for key in ("label", "prediction") if key in column]
    used = sum(min(NAME_WIDTH, max(map(len, [key, *column[key]]))) + 2 for key in names)
    # An id may be a long path, so it takes the room that is left.
    room = max(NAME_WIDTH, 0 if has_text else page.screen.width - 45 - used)
    effects = ["helps" if score > 0 else "harms" if score < 0 else "none" for score in scores]
    page.columns(
        Column("example", map(str, column["row"])),
        Column("id", [page.name(each, room) for each in column["id"]], "b") if "id" in column else None,
        *(Column(key, [page.name(each, NAME_WIDTH) for each in column[key]], "b") for key in names),
        Column("score", map(digits.signed if signed else digits.plain, scores)),
        *(Column(key, [number(each, 4) for each in column[key]]) for key in ("distance", "loss") if key in column),
        Column("effect", effects, "b") if signed else None,
        Column("text", [page.name(text_of(entry), LONGEST_TEXT) for entry in examples], "l") if has_text else None,
        None if has_text else page.bars(scores, 7 if signed else 14, signed),
    )
