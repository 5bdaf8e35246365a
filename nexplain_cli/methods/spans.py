"""The entities that a token classifier finds, and the answer that a model extracts from a context."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from nexplain_cli.core.diagnostics import Diagnostic, merge_warnings
from nexplain_cli.core.head import EXTRACTIVE, TAGGING, Head
from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.words import TextSpan, Token, trimmed
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.layers.activations import log_softmax
from nexplain_cli.errors import InputError, option
from nexplain_cli.methods.blocks import by_size, rows_at_once

OUTSIDE = "O"  # The label of a word that belongs to no entity.
NONE_FOUND = {TAGGING: "The model finds no entity in the text.", EXTRACTIVE: "The context has no word to answer with."}


def find_spans(model: Model, rows: Rows) -> tuple[list[list[TextSpan]], tuple[Diagnostic, ...]]:
    """Returns the spans in each row's last text, in reading order, and a warning about the rows that have none."""
    if model.task == EXTRACTIVE and len(model.features) < 2:
        raise InputError(
            f"the model finds a question's answer in a context. Give {option('context')}, or two names as "
            f"{option('text_column')}."
        )

    def work_for(sized: Model) -> tuple[Callable[[Rows], list[list[TextSpan]]], int]:
        return partial(_spans_in, sized), rows_at_once(sized.network)

    blocks, order = by_size(model, rows, work_for)
    unordered = [spans for block in blocks for spans in block]
    found = [unordered[place] for place in order]
    bare = rows.take(np.array([not spans for spans in found]))
    warnings = Diagnostic.about("no-span", NONE_FOUND[model.task], bare.numbers)
    return found, merge_warnings([*warnings, *(model.medium.warnings(bare) if len(bare) else ())])


def entity_type(label: str) -> str:
    return label.split("-", 1)[-1]


def _spans_in(model: Model, rows: Rows) -> list[list[TextSpan]]:
    head, find = model.head, _entities if model.task == TAGGING else _best_answer
    logits = head.by_position(model.run(head.logit_network, rows, keep=()).output)
    pairs = zip(rows.split(1), logits, strict=True)
    return [list(find(head, row.values[0, -1], model.medium.last_tokens(row), own)) for row, own in pairs]


def _entities(head: Head, text: str, tokens: Sequence[Token], logits: Array) -> Iterator[TextSpan]:
    """A word has the label of its first token, and joins the word before if that has its tag and it is no B-."""
    probabilities = head.probabilities(logits)
    units, tag, groups = head.predicted(logits), None, list[list[Token]]()
    for token in tokens:
        if not (token.continues_word and groups):
            label, before = head.classes[units[token.place]], tag
            tag = label[2:] if label.startswith(("B-", "I-")) else label
            groups += [[]] * (tag != before or label.startswith("B-"))
        groups[-1].append(token)
    for group in groups:
        unit, (start, end) = units.item(first := group[0].place), trimmed(text, group[0].start, group[-1].end)
        name = entity_type(head.classes[unit])
        if name != OUTSIDE and start < end and (unit or not head.is_binary):
            yield TextSpan(text[start:end], start, end, first, group[-1].place, name, unit, probabilities[first, unit])


def _best_answer(head: Head, text: str, tokens: Sequence[Token], logits: Array) -> Iterator[TextSpan]:
    """Yields the likeliest start and end within the context, of which the start is not the later."""
    if tokens := [token for token in tokens if text[token.start : token.end].strip()]:
        starts, ends = log_softmax(logits.T)[:, [token.place for token in tokens]]
        last = int((np.maximum.accumulate(starts) + ends).argmax())
        first = int(starts[: last + 1].argmax())
        start, end = trimmed(text, tokens[first].start, tokens[last].end)
        answer, probability = text[start:end], np.exp(starts[first] + ends[last])
        yield TextSpan(answer, start, end, tokens[first].place, tokens[last].place, answer, 0, probability)
