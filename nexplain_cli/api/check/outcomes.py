"""From an `outcome_gap` entry to its rule."""

from collections.abc import Iterator
from dataclasses import replace

from nexplain_cli.api.context.context import Context
from nexplain_cli.api.context.input import Input
from nexplain_cli.checks.explanation_rules import Judge
from nexplain_cli.checks.outcome_rules import MEASURES, Comparison, outcome_gap
from nexplain_cli.core.model import Model
from nexplain_cli.core.names import find_name_or_index
from nexplain_cli.core.rows import Rows
from nexplain_cli.errors import InputError, option
from nexplain_cli.readers.check_file import Entry
from nexplain_cli.readers.section import Section


def columns_named(entry: Entry) -> list[str]:
    """Those that the table must give as text, for this entry."""
    keys = ("by", "label") if entry.check == "outcome_gap" else ()
    return [entry.section.text(key) for key in keys if key in entry.section]


def outcome_rule(context: Context, source: Input, section: Section) -> Judge:
    limits = [key for key in ("max_difference", "min_ratio") if key in section]
    if len(limits) != 1:
        raise InputError("it takes one of 'max_difference' and 'min_ratio'. For both, write the rule twice.")
    comparison = Comparison(
        section.text("by"),
        _class_of(context.model, section),
        section.choice("measure", list(MEASURES), "selection"),
        section.share(limits[0]),
        limits[0] == "min_ratio",
        section.texts("groups") if "groups" in section else None,
    )
    if comparison.measure != "selection" and "label" not in section and not source.table.columns.labels:
        raise InputError(f"{comparison.measure} compares decisions with the truth. Name its column under 'label'.")
    place = context.table_options.groups.index

    def blocks() -> Iterator[Rows]:
        for rows in source.blocks():
            assert rows.groups is not None
            labels = rows.groups[:, [place(section.text("label"))]] if "label" in section else rows.labels
            yield replace(rows, labels=labels, groups=rows.groups[:, [place(comparison.by)]])

    return outcome_gap(context.model, blocks, comparison)


def _class_of(model: Model, section: Section) -> int | None:
    if not model.head.has_logits:
        raise InputError(
            f"it compares decisions, and this is a {model.task} model. For logits, give {option('task', 'classifier')}."
        )
    return find_name_or_index("class", section.text("class"), model.head.classes) if "class" in section else None
